"""Drift of an agent that predicts nothing, through a baseline that `divmon learn` made. The work is simulated."""

import random

import pytest

from monitor.cli import main
from monitor.core.rules import Rules
from monitor.files.replay import replay
from tests.files.samples import START, write
from tests.stats.rows import story

OLD = (
    ["read_ticket", "search_articles", "reply_to_customer"],
    ["read_ticket", "look_up_order", "track_parcel", "reply_to_customer"],
    ["read_ticket", "look_up_order", "issue_refund", "reply_to_customer", "close_ticket"],
)
NEW = ["read_ticket", "read_policy", "file_claim", "notify_insurer", "reply_to_customer"]


def work(seed, first, shares, gap=2):
    """A session every `gap` seconds, each of new work by its chance in `shares`."""
    chance = random.Random(seed)
    return [
        {"session_id": number, "agent": "desk", "ts": START + gap * number + 3 * place, "action": tool}
        for number, share in enumerate(shares, first)
        for place, tool in enumerate(NEW if chance.random() < share else chance.choice(OLD))
    ]


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    assert (
        main(["learn", str(write(folder / "past.jsonl", work(0, 0, [0] * 500))), "--out", str(folder / "usual")]) == 0
    )
    return Rules(baseline=str(folder / "usual"))


@pytest.mark.parametrize(
    ("gap", "shares"),
    [
        (2, [0.1] * 900),
        (2, [1] * 900),
        (0.05, [0.4] * 2000),
        (0.05, [1] * 2000),
        (1, [min(n / 600, 1) for n in range(1500)]),
    ],
    ids=["a tenth", "all", "much of a busy agent's", "all of a busy agent's", "rolled out over ten minutes"],
)
def test_a_change_of_work_is_one_episode(rules, tmp_path, gap, shares):
    # It ends while sessions still begin. After that only their usual last calls would come, and the rate would fall.
    end = START + gap * (2000 + len(shares))
    calls = [call for call in work(1, 1000, [0] * 1000 + shares, gap) if call["ts"] < end]
    actions = write(tmp_path / "actions.jsonl", calls)
    records = replay(None, actions, rules).drifts
    assert story(records) == ["up"]
    assert abs(records[0].since - START - gap * 2000) < 120
    assert records[0].explanation.tools[0].name in NEW[1:4]
