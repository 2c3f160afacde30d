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


def work(seed, first, shares):
    """A session every two seconds, each of new work by its chance in `shares`."""
    chance = random.Random(seed)
    return [
        {"session_id": number, "agent": "desk", "ts": START + 2 * number + 3 * place, "action": tool}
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


@pytest.mark.parametrize("share", [0.1, 0.4, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_work_is_one_episode(rules, tmp_path, share, seed):
    actions = write(tmp_path / "actions.jsonl", work(seed, 1000, [0] * 600 + [share] * 900))
    records = replay(None, actions, rules).drifts
    assert story(records) == ["up"]
    assert abs(records[0].since - START - 2 * 1600) < 120
    assert records[0].explanation.tools[0].name in NEW[1:4]
