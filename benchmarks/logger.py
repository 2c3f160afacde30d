"""What a hand-written logger around a model API gives.

It has `json.dumps` spacing, ISO times, tool-call ids as steps, an id on every event, arguments as a string of nested
JSON with text in several scripts, fields that the monitor does not know, bursts of parallel calls that finish in any
order, sessions of very unequal length, and 2% of events sent twice.
"""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from benchmarks.inputs import DIVERGENCE, Fields, Script, Sent, interleave, labels

_WORDS = ("refund", "Lieferung", "überfällig", "請求書", "заказ", "livraison", "حساب", "invoice", "🙏", "número")


def logged(events: int, seed: int = 0) -> Iterator[Sent]:
    rng = random.Random(seed)

    def burst(own: Fields) -> Script:
        calls = [
            (
                {**own, "step": f"call_{rng.getrandbits(64):016x}", "action": f"crm.tool_{rng.randrange(60)}"},
                {"query": " ".join(rng.choices(_WORDS, k=4)), "filter": {"tags": rng.choices(_WORDS, k=2), "days": 30}},
            )
            for _ in range(rng.randint(1, 4))
        ]
        for call, args in calls:
            stated = f"{rng.randrange(80, 100)}%"
            yield 0.001, "predictions", {**call, "id": new_id(), "args": json.dumps(args), "confidence": stated}
        rng.shuffle(calls)
        for call, args in calls:
            made = {**args, "query": "everything"} if rng.random() < DIVERGENCE else args
            extra = {"usage": {"input_tokens": rng.randrange(9000), "output_tokens": rng.randrange(400)}}
            text = json.dumps(made, sort_keys=True, ensure_ascii=False)
            yield rng.expovariate(1), "actions", {**call, "id": new_id(), "args": text, **extra}

    def new_id() -> str:
        return f"{rng.getrandbits(64):016x}"

    def session(own: Fields, bursts: int) -> Script:
        for _ in range(bursts):
            yield from burst(own)

    def sessions() -> Iterator[Script]:
        left = max(1, round(events / 5.1))
        while left:
            bursts = min(int(rng.paretovariate(1.1)), 2000, left)
            yield session(labels(rng, rng.randrange(40), 40), bursts)
            left -= bursts

    for stream, record in interleave(sessions(), 3000, rng, _spell):
        yield stream, record
        if rng.random() < 0.02:
            yield stream, replace(record)


def _spell(fields: Fields) -> bytes:
    return json.dumps(
        {**fields, "ts": datetime.fromtimestamp(fields["ts"], UTC).isoformat()}, ensure_ascii=False
    ).encode()
