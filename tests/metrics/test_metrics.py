import gc
import json
import random
import re
import sys
from collections import Counter

import pytest

from monitor.config import settings
from monitor.core.records.outcomes import OUTCOMES
from monitor.core.results import REASONS, Count, Results
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.replay import replay
from monitor.metrics.labels import NAMES_FOR_AN_AGENT
from monitor.stats.drift.record import Drift
from tests.grafana.programs import ROOT, output_of
from tests.metrics.exporter import Exporter, kind, samples, total

AWKWARD = ['say "hi"', "back\\slash\\n", "two\nlines", "100%s %r", "{a=b},", "nul\0", "é模型🙂", "\r", " "]


def drift(agent, domain=None, state="started"):
    return Drift(1, "id", agent, domain, "confidence", "up", state, 2.0, 1.0, 0.5, 0.9, 100)


def label_values(found, name, label):
    return {dict(labels)[label] for metric, labels in found if metric == f"divmon_{name}"}


@pytest.fixture
def busy():
    """It has something in every family, under awkward names."""
    exporter = Exporter()
    for name in AWKWARD:
        exporter.settle(
            {kind(name, "different_args", name, name, name, False, version=name, unchecked="masked"): 1}, confidence=0.9
        )
        exporter.signed(name, "anomaly")
        exporter.commit(Results(counts=Counter([Count("verdict", name, "NO_SELF_MODEL")])))
        exporter.commit(Results(counts=Counter([Count("agreement", name, "agrees")])))
        exporter.metrics.drifted([drift(name, name)])
        exporter.status.open_episodes.append((name, name, "confidence", "up"))
    return exporter


def test_promtool_passes_the_metrics(busy):
    assert output_of("promtool", "check", "metrics", input=busy.text()) == ""
    assert output_of("promtool", "check", "metrics", input=Exporter().text()) == ""


def test_names_stay_text(busy):
    found = busy.scrape()
    for name, label in [
        ("outcomes_total", "domain"),
        ("uncovered_actions_total", "tool"),
        ("verdicts_total", "agent"),
        ("version_outcomes_total", "version"),
        ("unchecked_calls_total", "tool"),
    ]:
        assert label_values(found, name, label) == set(AWKWARD)


def test_the_manual_lists_every_metric(busy):
    exported = set(re.findall(r"^# TYPE (divmon_\w+)", busy.text(), re.MULTILINE))
    assert exported == set(
        re.findall(r"^\| `(divmon_\w+)", (ROOT / "docs/operations/metrics.md").read_text(), re.MULTILINE)
    )


def test_a_lone_surrogate_breaks_no_scrape():
    exporter = Exporter()
    for name in ("a\ud800", "a\\ud800"):
        exporter.settle({kind(name, domain=name, tool=name, model_id=name, covered=False): 1})
        exporter.status.open_episodes.append((name, None, "confidence", "up"))
    found = exporter.scrape()
    assert total(found, "outcomes_total", agent="a\\ud800") == total(found, "drift_open_episodes") == 2


def test_counters_are_at_zero_before_their_first_event():
    exporter = Exporter()
    found = exporter.scrape()
    for stream in ("predictions", "actions"):
        for name in ("events_total", "routed_total", "out_of_order_total", "lag_records"):
            assert total(found, name, stream=stream) == 0
        assert all(total(found, "rejected_total", stream=stream, reason=reason) == 0 for reason in REASONS)
    exporter.did("steward", matched=1)
    found = exporter.scrape()
    assert [total(found, "outcomes_total", outcome=outcome) for outcome in OUTCOMES] == [1] + [0] * 9
    assert total(found, "signatures_total", agent="steward", attribution="anomaly") == 0
    assert total(found, "failure_modes_total", agent="steward", mode="overcommitment") == 0


def test_the_pipelines_own_counts():
    exporter = Exporter()
    counts = {Count("receipt", "", "session-end"): 2, Count("out_of_order", "", "actions"): 3}
    exporter.commit(Results(read=Counter(predictions=5), counts=Counter(counts)), seconds=0.05)
    exporter.rejected(4, "too_deep")
    exporter.commit(Results(), seconds=60)
    exporter.metrics.routed("actions", 6)
    exporter.metrics.restarted("fenced")
    found = exporter.scrape()
    assert total(found, "events_total", stream="predictions") == 5
    assert total(found, "receipts_total", type="session-end") == 2
    assert total(found, "out_of_order_total", stream="actions") == 3
    assert total(found, "rejected_total", stream="actions", reason="too_deep") == 4
    assert total(found, "routed_total", stream="actions") == 6
    assert total(found, "shard_restarts_total", cause="fenced") == 1
    bounds = ("0.005", "0.025", "0.05", "10.0", "+Inf")
    assert [total(found, "commit_duration_seconds_bucket", le=bound) for bound in bounds] == [0, 1, 2, 2, 3]
    assert total(found, "commit_duration_seconds_sum") == pytest.approx(60.06)


def test_concerns_and_unchecked_calls():
    exporter = Exporter()
    exporter.settle({kind("steward", tool="pay", unchecked="open_target"): 3, kind("steward", "usual_action"): 2})
    assert total(exporter.scrape(), "concerns_total") == total(exporter.scrape(), "high_sessions_total") == 0
    exporter.flagged("steward", "unplanned_effect", "new_target")
    exporter.signed("steward", "unknown", concerns=("new_target",))
    found = exporter.scrape()
    assert [total(found, "concerns_total", concern=name) for name in ("new_target", "unplanned_effect")] == [2, 1]
    assert total(found, "high_sessions_total", agent="steward") == 1
    assert total(found, "unchecked_calls_total") == total(found, "unchecked_calls_total", reason="open_target") == 3
    assert total(found, "tool_outcomes_total", outcome="usual_action") == 2


def test_versions_past_the_limit_share_a_label_and_nothing_is_lost():
    exporter = Exporter(max_label_models=2)
    exporter.settle({kind("steward", version=version): 1 for version in (None, "v1", "v2", "v3", "v4")})
    found = exporter.scrape()
    assert label_values(found, "version_outcomes_total", "version") == {"v1", "v2", "other"}
    assert total(found, "version_outcomes_total") == 4


def test_gauges_go_with_the_shards_and_counters_stay():
    exporter = Exporter()
    exporter.metrics.drifted([drift("steward"), drift("steward", state="ended"), drift("steward", "coding")])
    exporter.status.open_episodes, exporter.status.sessions = [("steward", "coding", "confidence", "up")], 7
    assert total(exporter.scrape(), "drift_open_episodes", agent="steward", domain="coding") == 1
    exporter.status.open_episodes, exporter.status.sessions = [], 0
    found = exporter.scrape()
    assert (total(found, "drift_open_episodes"), total(found, "sessions")) == (None, 0)
    assert total(found, "drift_episodes_total", domain="") == total(found, "drift_episodes_total", domain="coding") == 1


def test_past_the_limits_names_share_a_label_and_nothing_is_lost():
    exporter = Exporter(max_label_pairs=2, max_label_tools=3, max_label_models=1)
    for n in range(10):
        exporter.settle({kind(f"a{n}", tool=f"t{n}", model_id=f"m{n}", covered=False): 1}, confidence=0.5)
        exporter.status.open_episodes.append((f"a{n}", "coding", "confidence", "up"))
    exporter.settle({kind("other", domain="other"): 1})
    found = exporter.scrape()
    assert total(found, "outcomes_total", agent="other", domain="other") == 9
    assert total(found, "drift_open_episodes", agent="other", domain="other") == 8
    assert label_values(found, "tool_outcomes_total", "tool") == {"t0", "t1", "t2", "other"}
    assert label_values(found, "scope_actions_total", "model_id") == {"m0", "other"}
    for name in ("calibration_hits_total", "scope_actions_total", "uncovered_actions_total"):
        assert label_values(found, name, "agent") == {"a0", "a1", "other"}
        assert total(found, name) == 10


def test_an_agent_that_makes_tools_up_leaves_labels_for_the_rest():
    exporter = Exporter()
    exporter.settle({kind("babbler", tool=f"tool-{n}"): 1 for n in range(6000)})
    exporter.did("steward", matched=1)
    found = exporter.scrape()
    assert total(found, "tool_outcomes_total", agent="babbler", tool="other") == 6000 - NAMES_FOR_AN_AGENT
    assert total(found, "tool_outcomes_total", agent="steward", tool="read_file") == 1


@pytest.mark.slow
def test_endless_names_take_no_more_memory_even_with_no_scrape():
    exporter, held = Exporter(max_label_pairs=20), []
    for batch in range(3):
        names = [f"{batch}-{n}" for n in range(50_000)]
        exporter.settle({kind(name, "matched", name, name, name, covered=False): 1 for name in names})
        exporter.commit(Results(counts=Counter(Count("verdict", name, "NO_SELF_MODEL") for name in names)))
        gc.collect()
        held.append(sys.getallocatedblocks())
    assert held[2] - held[0] < 5000
    assert total(exporter.scrape(), "outcomes_total") == 150_000


def test_budgets_come_from_the_config_file(tmp_path):
    config = tmp_path / "divmon.toml"
    config.write_text('surprise_budget = 0.05\n[surprise_budgets]\n"r*" = 0.2\n"rese*" = 0.3\nrest = 0\n')
    worker = settings.load(config=str(config)).worker
    exporter = Exporter(surprise_budget=worker.surprise_budget, surprise_budgets=worker.surprise_budgets)
    expected = {"steward": 0.05, "runner": 0.2, "research": 0.3, "rest": 0}
    exporter.settle({kind(agent): 1 for agent in expected})
    found = exporter.scrape()
    assert {agent: total(found, "surprise_budget_ratio", agent=agent) for agent in expected} == expected
    with pytest.raises(DivmonError, match="--surprise-budget"):
        settings.load({"surprise_budget": "10"})


@pytest.mark.parametrize("seed", range(5))
def test_sums_do_not_depend_on_workers_commits_or_scrapes(seed):
    chance = random.Random(seed)
    alone, workers = Exporter(), [Exporter() for _ in range(3)]
    for _ in range(700):
        made = kind(*map(chance.choice, ("abc", OUTCOMES, "xy", "tuv", "mn", (None, True, False))))
        batch = {made: chance.randrange(1, 9)}, chance.choice([-1.0, 0.0, 0.25, 0.875, 1.0])
        worker = chance.choice(workers)
        alone.settle(*batch)
        worker.settle(*batch)
        if chance.random() < 0.02:
            worker.text()
    summed = Counter()
    for worker in workers:
        summed.update(worker.scrape())
    expected = {key: value for key, value in alone.scrape().items() if re.fullmatch("divmon_.*_total", key[0])}
    assert {key: summed[key] for key in expected} == pytest.approx(expected)


def test_the_metrics_give_replays_figures_and_no_argument_value(tmp_path):
    chance, predictions, actions = random.Random(1), [], []
    for n in range(60):
        common = {"session_id": n, "agent": f"agent-{n % 3}", "ts": 1_767_225_600 + n}
        predictions.append({**common, "type": "self-model-scope-receipt", "model_id": "m", "behaviors": ["read", "ls"]})
        for step in range(10):
            call = {**common, "step": step, "action": "read", "args": {"path": "SECRET"}}
            predictions.append({**call, "confidence": chance.choice([0.3, 0.85, 1, "sure"])})
            actions.append({**call, **chance.choice([{}, {}, {"action": "rm"}, {"args": {"path": "SECRET-2"}}])})
    for name, records in (("p", predictions), ("a", actions)):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    exporter = Exporter()
    findings = replay(str(tmp_path / "p"), str(tmp_path / "a"), Rules(include_args=True), each=exporter.commit)
    summary, text = findings.totals.summary(), exporter.text()
    found, overall = samples(text), summary.overall

    assert "SECRET" not in text
    assert {outcome: total(found, "outcomes_total", outcome=outcome) for outcome in OUTCOMES} == overall.outcomes
    stated = total(found, "calibration_predictions_total")
    assert stated == sum(record.get("confidence") in (0.3, 0.85, 1) for record in predictions)
    assert total(found, "calibration_squared_error_total") / stated == pytest.approx(overall.brier)
    gaps = [
        total(found, "calibration_confidence_total", bin=edge) - total(found, "calibration_hits_total", bin=edge)
        for edge in ("0.3", "0.8", "0.9")
    ]
    assert sum(map(abs, gaps)) / stated == pytest.approx(overall.ece)
    outside = overall.outcomes["different_action"]
    assert total(found, "uncovered_actions_total", model_id="m", tool="rm") == outside > 0
    assert total(found, "scope_actions_total", coverage="covered") == summary.coverage[0].covered == 600 - outside
    assert total(found, "signatures_total", attribution="model_boundary") == outside
    assert total(found, "verdicts_total", verdict="RESIDUAL_INVISIBLE") == 60
