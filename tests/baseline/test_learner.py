import gc
import sys
from random import Random

import msgspec
import pytest

from monitor.baseline import counting, learner
from monitor.baseline.learner import held_out, learn
from monitor.core.judging.baseline import FEWEST_SESSIONS
from monitor.core.records.types import Event
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.recording import actions_by_session
from tests.baseline.histories import NEW_ACCOUNT, learned_from, payment, payments, records, saved, signatures


def test_a_baseline_needs_twenty_sessions(tmp_path):
    assert learned_from(tmp_path, records(payments(FEWEST_SESSIONS - 1))).baseline is None
    assert learned_from(tmp_path, records(payments(FEWEST_SESSIONS))).baseline.sessions == FEWEST_SESSIONS


def test_the_order_of_lines_changes_nothing(tmp_path):
    rows = records(payments(100))
    first = learned_from(tmp_path, rows)
    Random(0).shuffle(rows)
    assert learned_from(tmp_path, rows) == first


def test_repeated_deliveries_and_refused_calls_teach_nothing(tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(records(payments(100)))]
    refused = [row | {"ts": row["ts"] + 0.5, "args": {"iban": NEW_ACCOUNT}, "refused": True} for row in rows[1::3]]
    assert learned_from(tmp_path, rows + rows[::2] + refused) == learned_from(tmp_path, rows)


def test_an_id_that_comes_again_after_the_ttl_is_another_session(tmp_path):
    rows = records(payments(30)) + records(payments(30), start=1_767_225_600 + 2 * 86_400)
    assert learned_from(tmp_path, rows).sessions == 60


def test_an_incident_in_the_history_is_named_and_does_not_become_usual(tmp_path):
    learned = learned_from(tmp_path, records([*payments(400), payment(NEW_ACCOUNT)]))
    assert [(odd.session_id, odd.high) for odd in learned.oddest] == [("s400", True)]
    (again,) = signatures(tmp_path, [learned.baseline], records([payment(NEW_ACCOUNT)]))
    assert (again.severity, "only 1 of the 401 past sessions" in again.reason) == ("high", True)


def test_a_session_that_is_held_out_is_judged_as_by_a_baseline_of_the_others(tmp_path):
    rows = records([*payments(120), payment(NEW_ACCOUNT), [("drop_table", {"name": "a"})]])
    others = held_out(actions_by_session([saved(tmp_path / "all", rows)], Rules()), Rules())
    found = {one.session_id: one.reason for one in signatures(tmp_path, others, rows)}
    assert sorted(found) == ["s120", "s121"]
    for name, reason in found.items():
        without = learned_from(tmp_path, [row for row in rows if row["session_id"] != name]).baseline
        (alone,) = signatures(tmp_path, [without], [row for row in rows if row["session_id"] == name])
        assert (alone.severity, alone.reason) == ("high", reason)


def varied(random, sessions):
    """Work with a long tail of tools and addresses, so that some healthy sessions are always odd.

    A new tool that acts is high whatever the budget, so those alone stay below it.
    """

    def call():
        tool, address = int(random.paretovariate(1.6)), int(random.paretovariate(0.9))
        return f"update_{tool}", {"to": f"p{address}@example.com"}

    return [
        [("read_ticket", {"id": random.random()}), *(call() for _ in range(random.randrange(3)))]
        for _ in range(sessions)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [0.02, 0.1])
def test_the_budget_holds_on_fresh_sessions_and_is_used(tmp_path, budget):
    high = 0
    for seed in range(5):
        random = Random(seed)
        learned = learned_from(tmp_path, records(varied(random, 1000)), budget)
        assert learned.flagged <= budget * learned.sessions
        found = signatures(tmp_path, [learned.baseline], records(varied(random, 2000)))
        high += len({one.session_id for one in found if one.severity == "high"})
    assert budget / 4 < high / 10_000 <= budget * 1.1


def never_the_same(sessions):
    for n in range(sessions):
        for step, tool in enumerate([f"open_{n % 7}", "send_email", f"write_{n}"]):
            args = msgspec.json.encode({"to": f"p{n}@h{n}.example", f"name{n}": n, "body": f"www.h{n}.com"})
            yield Event(f"s{n}", float(step), "clerk", action=tool, args=msgspec.Raw(args), is_action=True)


@pytest.mark.slow
def test_memory_stops_growing_when_nothing_ever_repeats(monkeypatch):
    """With the limits scaled down, so that a short history reaches them."""
    monkeypatch.setattr(counting, "MOST_TRAITS", 400)
    monkeypatch.setattr(counting, "MOST_TARGETS", 50)
    monkeypatch.setattr(learner, "_IN_MEMORY", 100)
    blocks = []

    def watched(actions):
        for number, action in enumerate(actions):
            if number in (30_000, 59_999):  # by the first, the caches of names are full
                gc.collect()
                blocks.append(sys.getallocatedblocks())
            yield action

    assert learn(watched(never_the_same(20_000)), Rules())[0].sessions == 20_000
    assert blocks[1] - blocks[0] < 2_000  # for 10,000 sessions


def test_an_agent_for_each_run_gets_advice(monkeypatch):
    monkeypatch.setattr(learner, "MOST_AGENTS", 3)
    with pytest.raises(DivmonError, match="should name a kind"):
        learn((Event(f"s{n}", 1.0, f"run-{n}", action="read", is_action=True) for n in range(4)), Rules())
