"""A simulated fleet whose records meet the conditions of the guarantee, from producers of every kind."""

import json
import zlib
from random import Random
from typing import NamedTuple

from kafka.partitioner.default import murmur2

from tests.core.driver import A, P, R

YEAR, HOUR = 365 * 86_400, 3600
TOOLS = ["read", "search", "send_mail", "shell", "transfer"]
# By how much each agent's clock is wrong, in its records and in their Kafka times.
CLOCKS = {"steady": 0, "busy": 0, "careful": 0, "next-year": YEAR, "slow": -HOUR}
SILENT = "silent"  # an agent that predicts nothing, and is judged by a baseline
KEYINGS = ["murmur2", "crc32", "fnv1a", "wrong", "none", "any"]


class Sent(NamedTuple):
    stream: str
    value: bytes | None
    key: bytes | None = None
    keying: str = "murmur2"
    skew: float = 0  # seconds added to its Kafka time


def sent(record, keying="murmur2", skew=0):
    """From one of `tests.core.driver`'s records."""
    stream, fields = record
    key = {"wrong": b"host-%d" % (zlib.crc32(str(fields["ts"]).encode()) % 7), "none": None}
    return Sent(stream, json.dumps(fields).encode(), key.get(keying, fields["session_id"].encode()), keying, skew)


def fnv1a(key):
    hashed = 2166136261
    for byte in key:
        hashed = (hashed ^ byte) * 16777619 % 2**32
    return abs(hashed - 2**32 if hashed >= 2**31 else hashed)


def partition(record, partitions, random):
    if record.key is None:
        return random.randrange(partitions)
    hashes = {"crc32": zlib.crc32, "fnv1a": fnv1a}
    return hashes.get(record.keying, lambda key: murmur2(key) & 0x7FFFFFFF)(record.key) % partitions


def session(random, name, agent, ts):
    """Short bursts, far apart, so that no record is near a deadline and a stalled producer changes nothing."""

    def record(stream, **fields):
        nonlocal ts
        ts += 0.01
        return stream, {"session_id": name, "ts": round(ts, 3), "agent": agent, **fields}

    def call(tool, **fields):
        number = random.randrange(3)
        args = {"path": f"/{number}"} | ({"to": f"team-{number}@example.com"} if tool == "send_mail" else {})
        return {"action": tool, "args": args, **fields}

    if scoped := random.random() < 0.6:
        claim = {"behaviors": TOOLS[:3], "capabilities": TOOLS[:4], "complete": random.random() < 0.2}
        yield record("predictions", type="self-model-scope-receipt", model_id=f"{agent}-1", **claim)
        yield record("predictions", type="behavioral-humility-signature")
    step = 0
    for _ in range(random.choice([1, 1, 2, 3])):
        ts += 500
        stepped, planned = random.random() < 0.5, random.random() < 0.5
        calls = []
        for _ in range(random.randint(1, 12)):
            step += 1
            calls.append(call(random.choice(TOOLS[:3]), **({"step": step} if stepped else {})))
        if planned:
            yield from (record("predictions", **each, confidence=0.8) for each in calls)
        for each in calls:
            if not planned:
                yield record("predictions", **each, confidence=random.choice([0.7, 0.9, 0.99]))
            roll = random.random()
            if roll < 0.04:
                continue
            done = record("actions", **(each | call(random.choice(TOOLS)) if roll < 0.14 else each))
            yield done
            if roll < 0.12 and scoped and stepped:
                own = random.choice(["model_failure", "anomaly"])
                yield record("predictions", type="residual-attribution-receipt", step=each["step"], attribution=own)
            elif roll > 0.98 and stepped:
                yield done
            elif 0.5 < roll < 0.52:
                yield record("actions", **call(random.choice(TOOLS), id=f"extra-{step}-{ts:.2f}"))
        if random.random() < 0.2:
            yield record("predictions", type="plan-revised")
        if random.random() < 0.1:
            yield record("predictions", type="self-explanation", steps=list(range(step)))
    yield record("predictions", type="session-end")


def silent_session(random, name, agent, ts, odd=0.05):
    """It reads, and then pays one of three accounts. In the share `odd` of sessions it does something else."""
    calls = [(random.choice(TOOLS[:2]), {"path": f"/{number}"}) for number in range(random.randint(1, 8))]
    calls.append(("transfer", {"to": f"supplier-{random.randrange(3)}@example.com"}))
    if random.random() < odd:
        calls.append(random.choice([("transfer", {"to": f"{name}@example.org"}), ("delete", {}), ("list", {})]))
    for number, (tool, args) in enumerate(calls):
        fields = {"session_id": name, "ts": round(ts + number / 100, 3), "agent": agent, "action": tool, "args": args}
        yield "actions", fields
    yield "predictions", {"session_id": name, "ts": round(ts + 1, 3), "type": "session-end"}


def steady_sessions(random, now, count):
    """Each plans ten calls with the confidence 0.9, and makes nine in ten of them."""
    for _ in range(count):
        labels = {"session_id": f"s{random.getrandbits(48)}", "agent": "steady"}
        for step in range(10):
            yield sent(P(now + step / 1000, step=step, confidence=0.9, **labels))
            if random.random() < 0.9:
                yield sent(A(now + step / 1000, step=step, **labels))
        yield sent(R(now + 0.02, "session-end", **labels))


def history(seed, sessions=500):
    """Past actions of the silent agent, as JSON Lines."""
    random = Random(seed)
    records = (each for n in range(sessions) for each in silent_session(random, f"past-{n}", SILENT, 1.7e9 + n, odd=0))
    return "".join(json.dumps(fields) + "\n" for stream, fields in records if stream == "actions")


def fleet(seed, events, keyings=lambda sent_so_far: ("murmur2", "murmur2"), at_once=50, clocks=CLOCKS):
    """At least `events` records of whole sessions. `keyings` says how a new session's two streams are produced."""
    random = Random(seed)
    live, count, started = [], 0, 0
    while live or count < events:
        if count < events and len(live) < at_once:
            started += 1
            agent = random.choice(sorted(clocks))
            kind = silent_session if agent == SILENT else session
            records = kind(random, f"{seed}-{started}", agent, 1767225600 + started + clocks[agent])
            live.append((records, dict(zip(("predictions", "actions"), keyings(count), strict=True)), clocks[agent]))
            continue
        index = random.randrange(len(live))
        records, keying, skew = live[index]
        if (record := next(records, None)) is None:
            live[index] = live[-1]
            live.pop()
        else:
            count += 1
            how = keying[record[0]]
            yield sent(record, random.choice(KEYINGS[:-1]) if how == "any" else how, skew)
