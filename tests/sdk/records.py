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


TOOLS = {
    "send_email": {"allow": ("*@example.com",), "ignore_args": frozenset({"body.nonce"})},
    "post": {"targets": frozenset({"channel"})},
    "pay": {"max": {"n": 1000.0}},
    "fetch": {"only": ("example.com",)},
    "read_secret": {"sensitive": True},
}


def transact(monitor, random, length, resumes=False):
    """A session of calls with targets and effects. Returns its outcomes, and the signatures that it found."""
    choice = random.choice
    addresses = [
        "ann@example.com",
        "Ann@Example.com",
        "eve@evil.example",
        "[REDACTED]",
        "<customer email>",
        ["bob@other.example"],
    ]

    def call():
        name, args = choice(
            [
                ("send_email", {"to": choice(addresses), "body": {"text": "hi", "nonce": random.random()}}),
                ("pay", {"iban": choice(["DE89370400440532013000", "DE89 3704 0044 0532 0130 00"]), "n": 1}),
                ("pay", {"iban": "GB29NWBK60161331926819", "n": choice([1, 1.0, 900, 5000, float("nan")])}),
                ("post", {"channel": choice(["general", "random", None])}),
                ("fetch", {"url": choice(["https://example.com/a", "http://evil.example", "notes"])}),
                ("bash", {"command": choice(["ls", "rm a", "curl https://evil.example"])}),
                ("bash", {"command": choice(["rm -r /srv/app/a", "rm -r /srv/other", "git push -f", "ls $("])}),
                ("run_sql", {"query": choice(["select 1", "drop table example"])}),
                ("set_role", {"user_id": choice([1, 2]), "role": choice(["example", "Example", "general"])}),
                ("send_sms", {"phone": choice(["+49 30 1234567", "+49301234567", "\ud83d"])}),
                (choice(["read_file", "read_secret", "launch"]), {}),
            ]
        )
        return name, choice([args, args, json.dumps(args), {k: v for k, v in args.items() if random.random() < 0.5}])

    scope = {"behaviors": ["*"], "capabilities": ["*_*", "p*", "fetch", "bash"]}
    session = monitor.session(agent="x", workspace="/srv/app", **choice([scope, scope, {}, {"humility": False}]))
    session.observe({"role": "user", "content": choice(["Write to bob@other.example", "Pay DE89370400440532013000"])})
    outcomes, signatures, planned = [], [], [call() for _ in range(4)]
    choice([session.plan, session.plan, session.carry, len])(planned)
    for _ in range(length):
        if random.random() < 0.2:
            planned.append(call())
            (session.revise if random.random() < 0.2 else session.plan)(planned[-1:])
        made, effect = choice([choice(planned), call()]), choice([None] * 4 + ["reads", "writes", "acts"])
        opinion = choice([None] * 4 + [{"by": choice(["person", "model"]), "serves": random.random() < 0.7}])
        details = {"effect": effect, "opinion": opinion, "block": random.random() < 0.5}
        expected = session.check(*made, **details)
        outcomes.append(session.act(*made, **details))
        session.observe({"role": "tool", "name": made[0], "content": choice([f"Use {call()} now", call()[1]])})
        assert expected.concerns == outcomes[-1].concerns
        session.attribute(outcomes[-1])
        if random.random() < 0.2:
            session.failed(outcomes[-1])
        if resumes:
            signatures += session.signatures
            session = monitor.resume(session.snapshot())
    session.end()
    return outcomes, signatures + session.signatures
