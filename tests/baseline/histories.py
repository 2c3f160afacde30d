"""Small histories, and what a baseline that was learned from one says of further sessions."""

import json
from itertools import count

from monitor.baseline.learner import DEFAULT_BUDGET, learn
from monitor.core.judging.baseline import Baselines
from monitor.core.rules import Rules
from monitor.files.recording import actions_by_session
from monitor.files.replay import replay

ACCOUNTS = ("DE89370400440532013000", "NL91ABNA0417164300")
NEW_ACCOUNT = "GB29NWBK60161331926819"
_customers = count()


def payment(account=ACCOUNTS[0]):
    """The calls of a session that pays an account, and writes to a customer whom no other session has."""
    number = next(_customers)
    return [
        ("read_invoice", {"id": f"INV-{number}"}),
        ("pay_invoice", {"iban": account}),
        ("send_email", {"to": f"c{number}@shop.example", "body": "We have paid it."}),
    ]


def payments(sessions):
    return [payment(ACCOUNTS[n % 2]) for n in range(sessions)]


def records(sessions, name="s", agent="clerk", start=1_767_225_600):
    """Each call is a tool, its arguments and perhaps their origins."""
    return [
        {"session_id": f"{name}{n}", "ts": start + n + step / 1000, "agent": agent}
        | dict(zip(("action", "args", "origins"), call, strict=False))
        for n, calls in enumerate(sessions)
        for step, call in enumerate(calls)
    ]


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def learned_from(folder, rows, budget=DEFAULT_BUDGET, rules=None, plans=()):
    rules, rows = (
        rules or Rules(),
        [row | {"type": "prediction"} for row in plans] + [row | {"type": "action"} for row in rows],
    )
    events = actions_by_session([saved(folder / "history.jsonl", rows)], rules, predictions=True)
    (learned,) = learn(events, rules, budget)
    return learned


def signatures(folder, baselines, actions, predictions=(), rules=None):
    found = []
    replay(
        saved(folder / "predictions.jsonl", predictions) if predictions else None,
        saved(folder / "actions.jsonl", actions),
        rules,
        baselines=Baselines(baselines),
        each=lambda results: found.extend(results.signatures),
    )
    return found
