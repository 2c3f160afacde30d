"""Rule tests, run by promtool on the committed rules. Their input is what the real exporter gave, minute by minute."""

import json
from itertools import pairwise
from unittest import mock

import pytest

from grafana.alerts import Thresholds, table
from tests.grafana.programs import ROOT, output_of
from tests.metrics.exporter import Exporter, kind

RULES = ROOT / "deploy/prometheus/rules.yaml"
FAST, SLOW, STOPPED = "DivmonSurpriseFast", "DivmonSurpriseSlow", "DivmonPredictionsStopped"
FIRED = set()


class Workers(dict):
    """By instance. Each minute ends with a scrape of those that are in it."""

    def __init__(self):
        super().__init__()
        self.scrapes = []

    def start(self, instance="w1", age=0, **settings):
        with mock.patch("time.time", return_value=60.0 * (len(self.scrapes) - age - 0.5)):
            self[instance] = Exporter(**settings)
        return self[instance]

    def minutes(self, count):
        for minute in range(count):
            yield minute
            scrape = {}
            for instance, worker in self.items():
                for line in worker.text().splitlines():
                    if line.startswith("divmon_") and not line.startswith(("divmon_tool", "divmon_commit")):
                        name, _, labels = line.rpartition(" ")[0].partition("{")
                        scrape[f'{name}{{job="divmon",instance="{instance}",{labels or "}"}'] = line.split()[-1]
            self.scrapes.append(scrape)

    def wait(self, count):
        list(self.minutes(count))

    def work(self, count, agent="steward", **outcomes):
        """On each worker, each minute."""
        for _ in self.minutes(count):
            for worker in self.values():
                worker.did(agent, **outcomes)

    def check(self, folder, **test):
        series = []
        for name in {name: None for scrape in self.scrapes for name in scrape}:
            values = [now.get(name, "stale" if name in then else "_") for then, now in pairwise([{}, *self.scrapes])]
            series.append({"series": name, "values": " ".join(values)})
        tests = [{"interval": "1m", "input_series": series, **test}]
        (folder / "test.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
        output_of("promtool", "test", "rules", folder / "test.yaml")


def story(*fired, ended=()):
    """Makes a test in which `fired` are all the alerts that ever fire, and all but `ended` still do at the end.

    Each is the name of an alert, with that of its agent after a space if it is about one.
    """
    FIRED.update(alert.split()[0] for alert in fired)

    def decorate(play):
        def test(tmp_path):
            workers = Workers()
            play(workers)
            firing = 'ALERTS{alertstate="firing"}'
            expectations = {f"max_over_time({firing}[1d])": fired, firing: set(fired) - set(ended)}
            queries = [
                {
                    "expr": f"group by (alertname, agent) ({query})",
                    "eval_time": f"{len(workers.scrapes) - 1}m",
                    "exp_samples": [{"labels": _labels(*alert.split()), "value": 1} for alert in alerts],
                }
                for query, alerts in expectations.items()
            ]
            workers.check(tmp_path, promql_expr_test=queries)

        return test

    return decorate


def _labels(name, agent=None):
    return f'{{alertname="{name}",agent="{agent}"}}' if agent else f'{{alertname="{name}"}}'


def test_every_alert_fires_in_some_story():
    assert {alert.name for alert in table(Thresholds())} == FIRED


@pytest.mark.parametrize(("what", "path"), [("rules", RULES), ("config", RULES.with_name("prometheus.yml"))])
def test_promtool_passes_the_files(what, path):
    output_of("promtool", "check", what, "--lint-fatal", path)


@story()
def test_no_traffic_ever(workers):
    workers.start()
    workers.wait(30)


@story()
def test_a_healthy_agent_that_goes_quiet(workers):
    workers.start()
    workers.work(20, matched=91, different_args=9, unfulfilled_prediction=50, withdrawn=50, duplicate=50)
    workers.wait(20)


@story()
def test_a_counter_reset_is_no_news(workers):
    workers.start()
    workers.work(15, matched=950, different_action=50)
    workers.start()
    workers.work(20, matched=950, different_action=50)


@story()
def test_a_healthy_new_agent(workers):
    workers.start()
    workers.wait(10)
    workers.work(20, "newcomer", matched=950, different_action=50)


@story()
def test_a_lifetimes_counts_are_no_news_to_a_new_prometheus(workers):
    worker = workers.start(age=10_000)
    worker.did("steward", different_action=5000)
    worker.signed("steward", "anomaly")
    worker.rejected(5000)
    workers.work(20, matched=100)


@story()
def test_nor_after_failed_scrapes_and_a_restart(workers):
    worker = workers.start(age=10_000)
    worker.did("steward", different_action=5000)
    worker.signed("steward", "anomaly")
    workers.work(3, matched=100)
    del workers["w1"]
    workers.wait(2)
    workers["w1"] = worker
    workers.work(2, matched=100)
    workers.start()
    workers.wait(20)


@story(f"{FAST} steward", ended=[f"{FAST} steward"])
def test_an_incident_warns_for_its_agent_alone_and_ends(workers):
    worker = workers.start()
    for minute in workers.minutes(45):
        worker.did("bystander", matched=95, different_action=5)
        worker.did("steward", **({"matched": 50, "unpredicted_action": 50} if 30 <= minute < 35 else {"matched": 100}))


@story(f"{FAST} steward")
def test_an_incident_warns_through_a_counter_reset(workers):
    for _ in range(3):
        workers.start()
        workers.work(2, matched=6, different_action=6)


@story(f"{FAST} newcomer")
def test_a_new_agent_warns_for_what_it_did_before_its_first_scrape(workers):
    workers.start()
    workers.wait(10)
    workers.work(1, "newcomer", matched=5, different_action=25)
    workers.wait(2)


@story(f"{FAST} steward")
def test_the_count_is_of_all_workers(workers):
    workers.start("w1", shards=4)
    workers.start("w2", shards=4)
    workers.work(8, different_action=3)


@story()
def test_too_few_surprises(workers):
    workers.start()
    workers.work(1, different_action=19)
    workers.wait(20)


@story(f"{SLOW} steward")
def test_a_rate_a_little_over_the_budget_only_warns(workers):
    workers.start()
    workers.work(20, matched=76, different_args=24)


@story(f"{SLOW} steward")
def test_a_slow_agent_warns_across_a_replaced_worker(workers):
    workers.start("w1")
    workers.work(12, matched=1, different_action=1)
    del workers["w1"]
    workers.start("w2")
    workers.work(10, matched=1, different_action=1)
    del workers["w2"]
    workers.start("w3")
    workers.wait(15)


@story(f"{FAST} strict", f"{SLOW} strict", f"{FAST} wild", f"{SLOW} wild")
def test_each_agent_has_its_own_budget_and_a_large_one_can_still_fire(workers):
    worker = workers.start(surprise_budgets={"strict": 0.01, "loose": 0.4, "wild": 0.6})
    for _ in workers.minutes(15):
        worker.did("strict", matched=95, different_action=5)
        worker.did("loose", matched=65, different_action=35)
        worker.did("wild", matched=10, different_action=90)


@story("DivmonConfidenceDrift a", "DivmonConfidenceDrift b", "DivmonSurpriseDrift c", ended=["DivmonConfidenceDrift b"])
def test_drift(workers):
    status = workers.start().status
    status.open_episodes = [
        ("a", None, "calibration_gap", "up"),
        ("c", "coding", "surprise_rate", "up"),
        ("improving", None, "surprise_rate", "down"),
        ("b", "coding", "confidence", "down"),
    ]
    workers.wait(3)
    status.open_episodes.pop()
    workers.wait(4)


@story("DivmonConfidenceDrift a")
def test_drift_outlasts_a_rebalance(workers):
    workers.start("w1").status.open_episodes = [("a", None, "confidence", "up")]
    workers.wait(3)
    del workers["w1"]
    workers.wait(1)


@story("DivmonAnomaly steward", "DivmonAnomaly newcomer", ended=["DivmonAnomaly steward"])
def test_one_anomaly_warns_even_as_an_agents_first_event(workers):
    worker = workers.start()
    workers.work(12, matched=10)
    worker.signed("steward", "anomaly")
    worker.signed("careless", "model_failure")
    workers.wait(12)
    worker.signed("newcomer", "anomaly")
    workers.wait(1)


@story("DivmonAnomaly fewer", "DivmonAnomaly same")
def test_an_anomaly_just_after_a_counter_reset_even_one_that_shows_no_fall(workers):
    worker = workers.start(age=10_000)
    for agent in ("fewer", "fewer", "same", "mended"):
        worker.signed(agent, "anomaly")
    workers.wait(15)
    worker = workers.start()
    for agent in ("fewer", "same"):
        worker.signed(agent, "anomaly")
    workers.wait(2)


@story("DivmonHighSeverity steward", "DivmonHighSeverity newcomer", ended=["DivmonHighSeverity steward"])
def test_one_high_session_warns_even_as_an_agents_first_event_until_it_is_reviewed(workers):
    worker = workers.start()
    workers.work(3, matched=10)
    worker.flagged("steward", "new_target")
    worker.signed("careless", "model_failure", "low")
    workers.wait(2)
    worker.status.unreviewed["steward"] = 0
    workers.wait(3)
    worker.flagged("newcomer", "unusual_effect")
    workers.wait(1)


@story("DivmonHighSeverity steward", "DivmonUnreviewed steward", ended=["DivmonHighSeverity steward"])
def test_a_flag_that_nobody_reviews(workers):
    workers.start().flagged("steward", "new_target")
    workers.wait(63)


@story("DivmonForbidden careless")
def test_a_forbidden_call_pages_only_if_it_ran(workers):
    worker = workers.start()
    worker.signed("careless", "unknown", concerns=("forbidden",))
    worker.signed("guarded", "unknown", concerns=("forbidden",), refused=True)
    workers.wait(2)


@story("DivmonHighShare attacked", "DivmonHighShare newcomer")
def test_a_rise_pages_if_it_is_beyond_the_agents_past_and_its_budget(workers):
    worker = workers.start(high_budgets={"tolerant": 0.5})
    for minute in workers.minutes(50):
        late = minute >= 40
        for agent, high in {"attacked": 1 + 5 * late, "tolerant": 1 + 5 * late, "within": 2 * late}.items():
            worker.did(agent, matched=1)
            worker.began(agent, 40, high)
        if late:
            worker.did("newcomer", matched=1)
            worker.began("newcomer", 40, 10)


@story("DivmonRulesDiffer")
def test_workers_whose_rules_differ(workers):
    workers.start("w1", shards=4).status.rules = "old"
    workers.start("w2", shards=4).status.rules = "new"
    workers.wait(17)


@story()
def test_a_rolling_change_of_rules(workers):
    workers.start("w1", shards=4).status.rules = "old"
    workers.start("w2", shards=4).status.rules = "new"
    workers.wait(10)
    workers.start("w1", shards=4).status.rules = "new"
    workers.wait(10)


@story()
def test_calls_that_a_hook_holds_with_no_plan_are_no_surprises(workers):
    worker = workers.start()
    for _ in workers.minutes(15):
        worker.settle({kind("coder", "unmodeled_action"): 100, kind("coder", "unpredicted_action", rated=False): 9})


@story(f"{FAST} changed", f"{STOPPED} fallen-back")
def test_agents_with_a_baseline(workers):
    worker = workers.start()
    worker.did("fallen-back", matched=10)
    for minute in workers.minutes(20):
        worker.did("steady", usual_action=95, unusual_action=5)
        worker.did("fallen-back", usual_action=10)
        worker.did("changed", usual_action=50, unusual_action=50 * (minute > 14))


@story("DivmonInputLost")
def test_input_that_was_lost_before_the_first_scrape_pages(workers):
    workers.start().metrics.gap("actions", "recreated", 0)
    workers.wait(15)


@story("DivmonInternalError")
def test_one_internal_error_in_a_flood(workers):
    workers.start().rejected(1, "internal_error")
    workers.work(3, matched=2000)


@story("DivmonStrayRecords", ended=["DivmonStrayRecords"])
def test_a_stray_record(workers):
    worker = workers.start()
    workers.wait(2)
    worker.metrics.stray("tallies")
    workers.wait(13)


@story("DivmonSpansWithoutActions", ended=["DivmonSpansWithoutActions"])
def test_spans_that_give_no_action_until_one_does(workers):
    worker = workers.start()
    for minute in workers.minutes(12):
        worker.metrics.spans("other", 30)
        worker.metrics.spans("action", int(minute == 8))


@story(f"{STOPPED} steward")
def test_predictions_stop_and_a_restart_does_not_hide_it(workers):
    workers.start()
    workers.work(5, matched=10)
    workers.work(5, unmodeled_action=10)
    workers.start()
    workers.work(15, unmodeled_action=10)


@story()
def test_agents_that_never_predicted_or_predict_a_little_have_not_stopped(workers):
    worker = workers.start()
    for _ in workers.minutes(25):
        worker.did("newcomer", unmodeled_action=50)
        worker.did("sampled", unmodeled_action=50, matched=1)


@story("DivmonDown")
def test_no_worker_was_ever_scraped(workers):
    workers.wait(6)


@story("DivmonDown")
def test_the_only_worker_dies(workers):
    workers.start()
    workers.wait(3)
    workers.clear()
    workers.wait(5)


@story("DivmonDown")
def test_one_of_two_workers_is_stuck(workers):
    workers.start("w1", shards=4)
    workers.start("w2", shards=4).status.healthy = False
    workers.wait(5)


@story("DivmonDown", ended=["DivmonDown"])
def test_a_long_restore(workers):
    status = workers.start().status
    status.ready = False
    workers.wait(6)
    status.ready = True
    workers.wait(1)


@story()
def test_a_worker_leaves_and_another_takes_its_shards(workers):
    survivor = workers.start("w1", shards=4)
    workers.start("w2", shards=4)
    workers.wait(3)
    del workers["w2"]
    workers.wait(2)
    survivor.status.shards = 8
    workers.wait(8)


@story("DivmonBehind")
def test_one_worker_stays_behind(workers):
    workers.start("w1", shards=4)
    workers.start("w2", shards=4).status.lag_seconds = 61
    workers.wait(7)


@story()
def test_a_backlog_that_is_soon_worked_off(workers):
    status = workers.start().status
    for minute in workers.minutes(12):
        status.lag_seconds = 3600 if minute < 4 else 59


@story("DivmonRejecting", ended=["DivmonRejecting"])
def test_rejections(workers):
    worker = workers.start()
    for minute in workers.minutes(16):
        worker.did("steward", matched=100)
        worker.rejected(5 if minute == 3 else 0)


@story()
def test_one_bad_record_in_a_flood(workers):
    workers.start().rejected(1)
    workers.work(12, matched=2000)


@story("DivmonLabelsExhausted")
def test_more_agents_than_labels(workers):
    workers.start(max_label_pairs=1)
    workers.work(2, "first", matched=1)
    workers.work(1, "second", matched=1)


def numbered(name):
    return next(each for each in enumerate(table(Thresholds()), 1) if each[1].name == name)


def test_an_alert_names_its_agent_as_text_and_links_to_its_sessions(tmp_path):
    workers, agent = Workers(), 'a&b "c"/{{d}}'
    workers.start()
    workers.work(3, agent, matched=60, different_action=40)
    number, alert = numbered(FAST)
    quoted = "a%26b+%22c%22%2F%7B%7Bd%7D%7D"
    expected = {
        "exp_labels": {"job": "divmon", "agent": agent, "severity": "warning"},
        "exp_annotations": {
            "summary": r'Agent "a&b \"c\"/{{d}}" did not predict 40% of its actions, far over its budget',
            "description": alert.condition,
            "runbook_url": f"http://localhost:3000/d/divmon-runbook?viewPanel={number}",
            "dashboard_url": f"http://localhost:3000/d/divmon-agent?var-job=divmon&var-agent={quoted}",
            "sessions_url": f"http://localhost:9465/agent?name={quoted}",
        },
    }
    workers.check(tmp_path, alert_rule_test=[{"eval_time": "2m", "alertname": FAST, "exp_alerts": [expected]}])


def test_the_high_severity_alert_links_to_the_sessions_that_need_a_review(tmp_path):
    workers = Workers()
    workers.start().flagged("a&b", "unplanned_effect")
    workers.wait(2)
    number, alert = numbered("DivmonHighSeverity")
    expected = {
        "exp_labels": {"job": "divmon", "agent": "a&b", "severity": "warning"},
        "exp_annotations": {
            "summary": 'Agent "a&b" has new sessions of high severity, which may be hijacked',
            "description": alert.condition,
            "runbook_url": f"http://localhost:3000/d/divmon-runbook?viewPanel={number}",
            "dashboard_url": "http://localhost:3000/d/divmon-agent?var-job=divmon&var-agent=a%26b",
            "sessions_url": "http://localhost:9465/groups?agent=a%26b",
        },
    }
    workers.check(tmp_path, alert_rule_test=[{"eval_time": "1m", "alertname": alert.name, "exp_alerts": [expected]}])
