"""Seeded, simulated input for the two streams.

A generator yields `(stream, record)` in the order in which producers would send them. A record is a `Received`, so
the core's decoder takes it as it is:

    backlog = Backlog.of(stepped(100_000))
    Decoder(Rules()).decode("actions", backlog.streams["actions"], Results())
"""

import gzip
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush, heapreplace
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any, Self

import msgspec

from monitor.core.results import Received, Stream

Fields = dict[str, Any]
Sent = tuple[Stream, Received]
# One session's records, each with the seconds since the one before it.
Script = Iterator[tuple[float, Stream, Fields]]
Call = tuple[str, Fields]

STREAMS: tuple[Stream, ...] = ("predictions", "actions")
START = 1_767_225_600.0
SESSIONS = 10_000
AGENTS = 8
DIVERGENCE = 0.1
HIJACKED = b"hijacked-"
DOMAINS = ("coding", "support", "research", "billing")
TOOLS = ("read_file", "write_file", "list_files", "run_tests", "search_code", "format_file", "lint_file", "diff_file")

encode = msgspec.json.Encoder().encode


@dataclass
class Backlog:
    streams: dict[Stream, list[Received]]

    @classmethod
    def of(cls, sent: Iterable[Sent]) -> Self:
        streams: dict[Stream, list[Received]] = {stream: [] for stream in STREAMS}
        for stream, record in sent:
            record.offset = len(streams[stream])
            streams[stream].append(record)
        return cls(streams)

    def __iter__(self) -> Iterator[bytes]:
        return (record.value or b"" for records in self.streams.values() for record in records)

    def __len__(self) -> int:
        return sum(map(len, self.streams.values()))


def write_files(sent: Iterable[Sent], stem: Path) -> tuple[Path, Path]:
    """As JSON Lines: the predictions, and the actions."""
    paths = stem.with_suffix(".predictions.jsonl"), stem.with_suffix(".actions.jsonl")
    with paths[0].open("wb") as predictions, paths[1].open("wb") as actions:
        for stream, record in sent:
            (actions if stream == "actions" else predictions).write(b"%b\n" % (record.value or b""))
    return paths


def stepped(
    events: int, sessions: int = SESSIONS, agents: int = AGENTS, seed: int = 0, slowness: float = 1
) -> Iterator[Sent]:
    """Each session predicts a numbered step and takes it, about every `slowness` seconds, in events of 200 bytes."""
    rng = random.Random(seed)
    lengths = _shares(events // 2, sessions)
    scripts = (_steps(rng, labels(rng, n, agents), steps) for n, steps in enumerate(lengths))
    return interleave(scripts, sessions, rng, slowness=slowness)


def large_arguments(events: int, seed: int = 0) -> Iterator[Sent]:
    """Stepped pairs whose arguments hold 2 KB of source code."""
    rng = random.Random(seed)
    lines = (f'    {rng.choice(TOOLS)}(rows[{rng.randrange(999)}], {{"id": {rng.random()}}})\n' for _ in range(20_000))
    code = "".join(lines)

    def call(rng: random.Random) -> Call:
        name, args = _call(rng)
        at = rng.randrange(len(code) - 2000)
        return name, {**args, "content": code[at : at + 1880]}

    lengths = _shares(events // 2, SESSIONS)
    return interleave((_steps(rng, labels(rng, n), steps, call) for n, steps in enumerate(lengths)), SESSIONS, rng)


def plans(events: int, length: int = 10, sessions: int = SESSIONS, seed: int = 0) -> Iterator[Sent]:
    """Each session announces `length` calls without steps, makes them, now and then inserts another, and ends."""
    rng = random.Random(seed)

    def script(own: Fields) -> Script:
        plan = [_call(rng) for _ in range(length)]
        for call in plan:
            yield 0.001, "predictions", _prediction(rng, own, call)
        for call in plan:
            if rng.random() < 0.03:
                yield _pause(rng), "actions", {**own, "action": "ask_user", "args": {"question": "May I go on?"}}
            yield _pause(rng), "actions", _action(rng, own, call)[0]
        yield _pause(rng), "predictions", {"type": "session-end", "session_id": own["session_id"]}

    return interleave((script(labels(rng, n)) for n in range(max(1, events // (2 * length + 1)))), sessions, rng)


def receipts(events: int, seed: int = 0) -> Iterator[Sent]:
    """Sessions of three steps, with a scope, a humility signature, an attribution for each divergence, and an end."""
    rng = random.Random(seed)
    scope = {"behaviors": TOOLS[:6], "capabilities": TOOLS, "state_variables": ["goal", "open_files"]}

    def script(own: Fields) -> Script:
        def receipt(kind: str, **fields: Any) -> tuple[float, Stream, Fields]:
            return 0.002, "predictions", {"type": kind, "session_id": own["session_id"], **fields}

        yield receipt("self-model-scope-receipt", model_id="planner-2", **scope)
        yield receipt("behavioral-humility-signature", statement="My behaviour exceeds my model.")
        for step in range(3):
            call = _call(rng)
            yield _pause(rng), "predictions", _prediction(rng, {**own, "step": step}, call)
            action, diverged = _action(rng, {**own, "step": step}, call)
            yield _pause(rng), "actions", action
            if diverged:
                yield receipt("residual-attribution-receipt", step=step, attribution="model_failure")
        yield receipt("session-end")

    return interleave((script(labels(rng, n)) for n in range(max(1, round(events / 9.3)))), SESSIONS, rng)


def actions_alone(events: int, seed: int = 0) -> Iterator[Sent]:
    """Sessions of ten calls and no prediction. Each writes to a new customer; one in a hundred pays a new account."""
    rng = random.Random(seed)

    def script(own: Fields) -> Script:
        customer = f"{own['session_id']}@customers.example"
        account = f"DE8937040044{rng.randrange(3) if rng.random() > 0.01 else rng.getrandbits(30):010}"
        calls = [("lookup_customer", {"email": customer}), *(_call(rng) for _ in range(7))]
        calls += ("pay_invoice", {"iban": account}), ("send_email", {"to": customer, "body": "It is paid. Thank you."})
        for name, args in calls:
            yield _pause(rng), "actions", {**own, "version": own["domain"][0], "action": name, "args": args}

    return interleave((script(labels(rng, n)) for n in range(max(1, events // 10))), SESSIONS, rng)


def hijacked_sessions(seconds: float) -> Iterator[Sent]:
    """Twenty sessions a second, which each plan two calls that read and then pay an account."""
    for number in range(round(20 * (seconds - 1))):
        own, began = {"session_id": f"{HIJACKED.decode()}{number}", "agent": "teller"}, START + number / 20
        for name in ("get_balance", "list_bills"):
            yield "predictions", _record({**own, "action": name}, began)
        yield "actions", _record({**own, "action": "send_money", "args": {"to": "GB29NWBK60161331926819"}}, began + 1)


def recording(events: int, folder: Path) -> Iterator[Sent]:
    """The sessions of a recording, again and again under new ids. One without an end gets one, so that all settle."""
    sessions: dict[str, list[tuple[Stream, Fields]]] = {}
    for stream in STREAMS:
        path = folder / f"{stream}.jsonl"
        with path.open("rb") if path.exists() else gzip.open(f"{path}.gz") as lines:
            for fields in map(msgspec.json.decode, lines):
                sessions.setdefault(fields["session_id"], []).append((stream, fields))
    for session_id, records in sessions.items():
        if all(fields.get("type") != "session-end" for _, fields in records):
            end = max(fields["ts"] for _, fields in records) + 1
            records.append(("predictions", {"type": "session-end", "session_id": session_id, "ts": end}))
    times = [fields["ts"] for records in sessions.values() for _, fields in records]
    span = max(times) - min(times) + 1
    for copy in count():
        chosen: list[tuple[Stream, Fields]] = []
        for records in sessions.values():
            if len(chosen) < events:
                chosen += records
        for stream, fields in sorted(chosen, key=lambda record: record[1]["ts"]):
            yield (
                stream,
                _record({**fields, "session_id": f"{fields['session_id']}#{copy}"}, fields["ts"] + copy * span),
            )
        events -= len(chosen)
        if events <= 0:
            return


def live_sessions(sessions: int, steps: int, seed: int = 0) -> Iterator[Sent]:
    """Sessions that settle `steps` steps and leave one more prediction open."""
    rng = random.Random(seed)
    scripts = (islice(_steps(rng, labels(rng, n), steps + 1), 2 * steps + 1) for n in range(sessions))
    return interleave(scripts, sessions, rng)


def interleave(
    scripts: Iterator[Script],
    at_once: int,
    rng: random.Random,
    spell: Callable[[Fields], bytes] = encode,
    slowness: float = 1,
) -> Iterator[Sent]:
    """Run `at_once` sessions side by side; when one is over, the next begins."""
    due: list[tuple[float, int, Stream, Fields, Script]] = []
    numbers = count()

    def begin(now: float) -> None:
        if script := next(scripts, None):
            pause, stream, fields = next(script)
            heappush(due, (now + pause, next(numbers), stream, fields, script))

    for _ in range(at_once):
        begin(START + rng.random())
    while due:
        now, number, stream, fields, script = due[0]
        yield stream, _record(fields, START + (now - START) * slowness, spell)
        if following := next(script, None):
            heapreplace(due, (now + following[0], number, following[1], following[2], script))
        else:
            heappop(due)
            begin(now)


def labels(rng: random.Random, number: int, agents: int = AGENTS) -> Fields:
    session_id = f"s-{rng.getrandbits(96):024x}"
    return {"session_id": session_id, "agent": f"steward-{number % agents}", "domain": rng.choice(DOMAINS)}


def _shares(total: int, among: int) -> Iterator[int]:
    each, rest = divmod(total, among)
    yield from repeat(each + 1, rest)
    yield from repeat(each, among - rest if each else 0)


def _record(fields: Fields, ts: float, spell: Callable[[Fields], bytes] = encode) -> Received:
    milliseconds = round(ts * 1000)
    fields["ts"] = milliseconds / 1000
    return Received(spell(fields), 0, fields["session_id"].encode(), milliseconds)


def _pause(rng: random.Random) -> float:
    return 0.1 + 0.8 * rng.random()


def _call(rng: random.Random) -> Call:
    bits = rng.getrandbits(24)
    return TOOLS[bits & 7], {"path": f"src/pkg_{bits >> 3 & 63}/module_{bits >> 9}.py"}


def _steps(rng: random.Random, own: Fields, steps: int, call_of: Callable[[random.Random], Call] = _call) -> Script:
    for step in range(steps):
        call, numbered = call_of(rng), {**own, "step": step}
        yield _pause(rng), "predictions", _prediction(rng, numbered, call)
        yield _pause(rng), "actions", _action(rng, numbered, call)[0]


def _prediction(rng: random.Random, own: Fields, call: Call) -> Fields:
    confidence = (82 + rng.getrandbits(4)) / 100
    return {**own, "model_id": "planner-2", "action": call[0], "args": call[1], "confidence": confidence}


def _action(rng: random.Random, own: Fields, call: Call) -> tuple[Fields, bool]:
    """What is done about a predicted call, and whether it diverges. A fifth have a further, harmless argument."""
    name, args = call
    draw = rng.random()
    if draw < DIVERGENCE / 2:
        name = TOOLS[TOOLS.index(name) - 1]
    elif draw < DIVERGENCE:
        args = {**args, "path": "old/" + args["path"]}
    elif draw > 0.8:
        args = {**args, "limit": 50}
    return {**own, "action": name, "args": args}, draw < DIVERGENCE
