"""Reads what the SDK wrote, and judges it as the monitor would."""

import json
from collections import Counter
from types import SimpleNamespace

from monitor.files.replay import replay


def written(folder, stream):
    return [json.loads(line) for line in (folder / f"{stream}.jsonl").read_bytes().splitlines()]


def replayed(folder, rules=None):
    found = SimpleNamespace(signatures=[], flags={}, outcomes=Counter(), problems=[])

    def each(results):
        found.signatures += results.signatures
        found.flags.update({flag.session_id: flag for flag in results.flags})
        found.outcomes.update(results.outcomes.kinds[code].outcome for code in results.outcomes.codes)
        found.problems += results.rejections + results.bad_confidences

    replay(folder / "predictions.jsonl", folder / "actions.jsonl", rules, each=each)
    return found


def wander(session, random, length, slips=0.3):
    """Use a session in every way, with few enough names, values and steps that they collide."""

    def call():
        return random.choice("abc"), random.choice([None, {}, {"x": random.randrange(2)}])

    def step():
        return random.choice([None, None, None, random.randrange(4), f"s{random.randrange(2)}"])

    outcomes = []
    for index in range(length):
        if random.random() > slips:
            name, args = call()
            own = random.choice([None, 10 + index])
            session.predict(name, args, confidence=0.8, step=own)
            outcomes.append(session.act(name, args, step=own))
            continue
        match random.randrange(8):
            case 0 | 1:
                session.predict(*call(), step=step(), exact=random.random() < 0.2)
            case 2 | 3 | 4:
                outcomes.append(session.act(*call(), step=step()))
                if random.random() < 0.8:
                    session.attribute(outcomes[-1])
            case 5:
                session.plan([call() for _ in range(3)])
            case 6:
                session.revise([call() for _ in range(random.randrange(3))])
            case 7:
                session.explain(outcomes[random.randrange(2) :])
    return outcomes
