"""Small recordings for the tests."""

import json
import random
from itertools import takewhile

from monitor.demo.simulation import simulate

START = 1_767_225_600


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def saved(folder, predictions, actions):
    return write(folder / "first.jsonl", predictions), write(folder / "second.jsonl", actions)


def simulated(seconds, seed=0):
    streams = {"predictions": [], "actions": []}
    for sent in takewhile(lambda sent: sent.at < seconds, simulate("test", seed)):
        streams[sent.stream].append({**sent.fields, "ts": round(START + sent.at, 3)})
    return streams["predictions"], streams["actions"]


def untidy(seed, count=600):
    """Few sessions, steps and times, in no order: ties, repeats, reused ids and every outcome."""
    rng = random.Random(seed)

    def event(**more):
        session = rng.randrange(12)
        record = {"session_id": rng.choice((session, str(session))), "ts": START + 20 * rng.randrange(40)}
        step = rng.choice((None, 1, 2, 3))
        return record | {"action": rng.choice("ab"), "args": {"n": rng.randrange(2)}, "step": step, **more}

    predictions = [event(confidence=rng.choice((0.5, 0.9))) for _ in range(count)]
    predictions += [event(type=rng.choice(("session-end", "plan-revised"))) for _ in range(count // 10)]
    actions = [event() for _ in range(count)]
    rng.shuffle(predictions)
    return predictions, actions + actions[:20]


def pairs(count):
    """One session of stepped pairs, of which every fourth diverges."""
    labels = [{"session_id": "s", "agent": "steward", "step": step} for step in range(count)]
    return (
        [own | {"ts": START + 2 * n, "action": "read", "confidence": 0.75} for n, own in enumerate(labels)],
        [own | {"ts": START + 2 * n + 1, "action": "read" if n % 4 else "write"} for n, own in enumerate(labels)],
    )
