"""Each part of a session's state has one module that writes it, as a trace of random sessions shows."""

import sys
from collections import defaultdict
from random import Random

from msgspec import Struct

from monitor.core.pairing import plan
from monitor.core.records.flags import Review, ReviewRecord
from monitor.core.records.types import Record
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.core.session import SessionState
from monitor.engine.reorder import Order
from monitor.engine.store import Store
from tests.core.driver import Driver
from tests.core.tangles import tangle

WRITERS = {
    "clock": "core.clock",
    "seen": "core.pairing.repeats",
    "labels": "core.pairing.labels",
    "pairing": "core.pairing.pairer",
    "plan_indexes": "core.pairing.plan",
    **dict.fromkeys(("named", "displaced", "just_settled", "plan_names"), "core.judging"),
    "account": "core.flags.receipts",
    "confidences": "core.flags.overcommitment",
    "standing": "core.flags.flagger",
    "buffer": "engine.reorder",
    "wake": "engine.timers",
    "summary": "engine.store",
}


def picture(value):
    """What changes if a value does. Records and indexes are told apart only by what object they are."""
    if isinstance(value, dict):
        return [(key, picture(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return list(map(picture, value))
    if isinstance(value, Struct) and not isinstance(value, Record):
        return (
            id(value)
            if value.__struct_config__.frozen
            else [picture(getattr(value, n)) for n in value.__struct_fields__]
        )
    if isinstance(value, bytearray):
        return bytes(value)
    return value if isinstance(value, int | float | str | bytes | None) else id(value)


class Tracer:
    """Whenever control passes from one module to another, it notes what the first has changed."""

    def __init__(self, session):
        self.session, self.writers, self.running = session, defaultdict(set), None
        self.before = self.parts()

    def parts(self):
        return {name: picture(getattr(self.session, name)) for name in WRITERS}

    def __call__(self, frame, event, _):
        if event not in ("call", "return"):
            return
        module = (frame if event == "call" else frame.f_back).f_globals["__name__"].removeprefix("monitor.")
        module = "core.judging" if module.startswith("core.judging") else module
        if module != self.running:
            now = self.parts()
            for name in now:
                if now[name] != self.before[name]:
                    self.writers[name].add(self.running)
            self.before, self.running = now, module


def test_each_part_of_a_session_has_one_writer(monkeypatch):
    assert {*WRITERS, "id"} == set(SessionState.__struct_fields__)
    monkeypatch.setattr(plan, "SCAN_LIMIT", 1)
    writers = defaultdict(set)
    for seed in range(3):
        random, session, driver = Random(seed), SessionState(id="s"), Driver(Rules(grace=4, session_ttl=20))
        monkeypatch.setattr(Store, "take", lambda *_, session=session: session)
        tracer = Tracer(session)
        sys.setprofile(tracer)
        try:
            for now, record in enumerate(tangle(random, "s", 40, plans=seed % 3 == 0), 1):
                driver.push([record], now, order=random.choice(list(Order)))
            review = Review("confirmed", driver.flag.revision, 1.0)
            driver.engine.review(ReviewRecord(1, review, driver.flag), 51, Results())
        finally:
            sys.setprofile(None)
        for name, modules in tracer.writers.items():
            writers[name] |= modules - {"core.session"}  # `forget` puts new parts in the place of all
    assert writers == {name: {module} for name, module in WRITERS.items()}
