import numpy as np
import pytest

from tests.stats.rows import drifts, stepped, tally

LATER = np.arange(8000) >= 6000
RANDOM = np.random.default_rng(5)
DOMAIN = RANDOM.choice(["coding", "mail", "search"], 8000)
TOOL = RANDOM.choice(["read", "write", "list", "send"], 8000)
DRAW = RANDOM.random(8000)


def explained(rates, **labels):
    records = drifts(tally(stepped(1, (8000, rates)), **labels))
    return next(record for record in records if record.domain is None).explanation, records


def test_a_change_in_one_domain_and_tool():
    rates = np.where(LATER & (DOMAIN == "mail") & (TOOL == "send"), 0.95, 0.03)
    found, records = explained(rates, domain=DOMAIN, tool=TOOL)
    assert (found.cause, found.domains[0].name, found.tools[0].name) == ("behavior", "mail", "send")
    assert "domain mail, tool send" in found.summary
    assert {record.domain for record in records} == {None, "mail"}


def test_a_change_in_all_the_work_is_put_down_to_no_part_of_it():
    found, _ = explained(np.where(LATER, 0.4, 0.03), domain=np.where(DRAW < 0.6, "large", "small"))
    assert "mostly" not in found.summary


def test_a_new_model():
    model_id = np.where(LATER & (DRAW < 0.5), "v2", "v1")
    found, _ = explained(np.where(model_id == "v2", 0.5, 0.05), model_id=model_id, domain=DOMAIN, tool=TOOL)
    assert (found.cause, found.model_ids[0].name, found.model_ids[0].baseline) == ("behavior", "v2", None)


@pytest.mark.parametrize(
    ("before", "after"), [(0, 1), (0, 0.5), (0.05, 1)], ids=["at once", "to half", "after a canary"]
)
def test_an_episode_names_the_version_that_came_with_it(before, after):
    version = np.where(np.where(LATER, after, before) > DRAW, "v2", "v1")
    found, records = explained(np.where(version == "v2", 0.4, 0.05), version=version, tool=TOOL)
    assert (records[0].version, found.versions[0].name) == ("v2", "v2")
    assert found.summary.endswith("The change came with version v2.")


@pytest.mark.parametrize(
    "version",
    [None, "v1", np.where(np.arange(8000) >= 4000, "v2", "v1"), np.where(LATER & (DRAW < 0.1), "v2", "v1")],
    ids=["none", "one", "released long before", "a canary that is as bad as the rest"],
)
def test_a_version_that_did_not_bring_the_change_is_not_named(version):
    found, records = explained(np.where(LATER, 0.4, 0.05), version=version)
    assert records[0].version is None
    assert "version" not in found.summary


def test_endless_versions_leave_labels_for_tools(monkeypatch):
    monkeypatch.setattr("monitor.stats.drift.agent.MOST_LABELS", 20)
    found, records = explained(
        np.where(LATER & (TOOL == "send"), 0.9, 0.03), tool=TOOL, version=(np.arange(8000) // 100).astype(str)
    )
    assert (found.tools[0].name, records[0].version) == ("send", None)


@pytest.mark.parametrize("label", ["domain", "tool"])
@pytest.mark.parametrize("share", [0.0, 0.1])
def test_more_of_the_hard_work(label, share):
    names = np.where(np.where(LATER, 0.7, share) > DRAW, "hard", "easy")
    found, records = explained(np.where(names == "hard", 0.45, 0.04), **{label: names})
    assert (found.cause, getattr(found, label + "s")[0].name) == ("mix", "hard")
    assert {record.domain for record in records} == {None}


@pytest.mark.parametrize("before", [0.0, 0.05])
def test_a_tool_that_only_surprises_is_behavior(before):
    diverged = stepped(1, (8000, np.where(LATER, 0.4, before)))
    (start,) = drifts(tally(diverged, tool=np.where(diverged, "exfiltrate", TOOL)))
    assert (start.explanation.cause, start.explanation.tools[0].name) == ("behavior", "exfiltrate")


def test_a_single_domain_has_its_own_episode():
    _, records = explained(np.where(LATER, 0.5, 0.05), domain="qa")
    assert [record.domain for record in records] == [None, "qa"]
    assert len({record.id for record in records}) == 2
