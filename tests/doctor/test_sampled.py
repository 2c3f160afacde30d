"""Each fault of a producer is named, and healthy producers are left in peace."""

import json
import random
import time

import pytest
from msgspec.structs import replace

from monitor.baseline.learner import learn
from monitor.checks import pairing
from monitor.config.cluster import Cluster
from monitor.core.decode import Decoder
from monitor.core.judging.baseline import Baselines
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.doctor import behavior, records
from monitor.doctor.sample import Sample
from monitor.kafka.partitioning import partition_of

SECRET = "an argument's value"
SHARDS = 4


def fleet(seed=0, sessions=12, agent="steward"):
    """Simulated sessions as (stream, record) pairs. `key`, `partition` and `arrived` are Kafka's part of a record."""
    rng = random.Random(seed)
    events = []
    for number in range(sessions):
        ts = time.time() - 600 + number * 5
        about = {"session_id": f"{agent}-{number}", "agent": agent}
        for step in range(rng.randint(3, 9)):
            call = {"step": step, "action": rng.choice("abcdefgh"), "args": {"x": SECRET, "n": rng.randrange(1000)}}
            events.append(("predictions", about | call | {"ts": ts, "arrived": ts, "confidence": 0.9}))
            surprise = {"action": "z"} if rng.random() < 0.1 else {}
            events.append(("actions", about | call | surprise | {"ts": ts + 1, "arrived": ts + 1}))
            ts += 2
        events.append(("predictions", about | {"type": "session-end", "ts": ts, "arrived": ts}))
    return events


def sampled(events):
    sample = Sample(partitions={"predictions": SHARDS, "actions": SHARDS})
    for offset, (stream, record) in enumerate(events):
        key = record.get("key", record["session_id"].encode())
        partition = record.get("partition", partition_of(SHARDS, record["session_id"]))
        value = json.dumps({name: value for name, value in record.items() if name != "key"}).encode()
        source = Received(value, offset, key, int(record["arrived"] * 1000))
        sample.records[stream] += Decoder(Rules()).decode(stream, [source], sample.results, partition)
    return sample


def findings(events, baselines=()):
    sample = sampled(events)
    both = sample.records["predictions"] + sample.records["actions"]
    found = [*records.check(sample, Cluster(), SHARDS, 0.0), *pairing.check(both, Rules(), sample.covered_since())]
    found += behavior.check(sample, Rules(), Baselines(baselines))
    assert SECRET not in str(found)
    assert all(finding.remedy for finding in found if finding.level != "ok")
    return [f"{finding.level} {finding.message}" for finding in found if finding.level != "ok"]


def changed(events, streams, change):
    return [(stream, record | change(record) if stream in streams else record) for stream, record in events]


def stepless(events):
    return changed(events, ("predictions", "actions"), lambda _: {"step": None})


@pytest.mark.parametrize("seed", range(10))
def test_healthy_producers_have_no_findings(seed):
    events = fleet(seed)
    cut = random.Random(seed).randrange(len(events) // 2)
    assert findings(events) == findings(stepless(events)) == []
    assert findings([event for at, event in enumerate(events) if at > cut or event[0] == "actions"]) == []
    assert findings([event for at, event in enumerate(events) if at > cut or event[0] == "predictions"]) == []
    recorded_long_ago = changed(events, ("predictions", "actions"), lambda r: {"ts": r["ts"] - 1e7, "arrived": 1.8e9})
    assert findings(recorded_long_ago) == []


@pytest.mark.parametrize(
    ("stream", "change", "level", "words"),
    [
        ("actions", lambda r: {"step": f"call_{r['step']}"}, "fail", "steps never meet (predictions have 0, actions"),
        ("actions", lambda r: {"step": r["step"] + 1}, "fail", "one more than"),
        ("actions", lambda r: {"session_id": "x" + r["session_id"]}, "fail", "session ids never meet"),
        ("actions", lambda r: {"step": None, "agent": "service"}, "fail", "different agents"),
        ("actions", lambda r: {"action": "tools." + r["action"]}, "warn", "action names never meet"),
        ("actions", lambda r: {"ts": r["ts"] - 3600}, "fail", "60 min before their predictions"),
        ("actions", lambda r: {"step": None, "ts": r["ts"] - 3}, "fail", "2.0 s before their predictions"),
        ("actions", lambda r: {"ts": r["ts"] + 200}, "fail", "after their session's end"),
        ("actions", lambda r: {"arrived": r["arrived"] + 60}, "warn", "60.0 s longer than predictions"),
        ("actions", lambda r: {"ts": r["ts"] - 2.5 * (r["step"] == 2)}, "warn", "follow a later one"),
        ("actions", lambda r: {"key": None}, "warn", "divmon.actions have no key"),
        ("predictions", lambda r: {"key": b"steward"}, "warn", "a key that is not the session id"),
        ("actions", lambda r: {"partition": 0}, "warn", "not partitioned by murmur2"),
        ("actions", lambda r: {"action": [SECRET]} if r["step"] == 1 else {}, "fail", "rejected: 12 of"),
        ("predictions", lambda r: {"confidence": 90}, "fail", "confidences are not from 0 to 1"),
        ("predictions", lambda r: {"confidence": r.get("step") == 0 or 0.9}, "warn", "`confidence` is not a number"),
        ("actions", lambda r: {"args": None}, "fail", "only names were compared (agent steward)"),
    ],
)
def test_one_fault_gives_one_finding(stream, change, level, words):
    (finding,) = findings(changed(fleet(), [stream], change))
    assert finding.startswith(level)
    assert words in finding


def test_a_clock_far_ahead_on_both_topics():
    found = findings(changed(fleet(), ("predictions", "actions"), lambda r: {"ts": r["ts"] + 86_400 * 365}))
    assert ["from the future, by up to 365 days" in finding for finding in found] == [True, True]


@pytest.mark.parametrize("shape", [list, stepless])
def test_one_agent_that_copies_its_calls_is_found_among_others(shape):
    copied = []
    for stream, record in fleet(agent="copier"):
        if stream == "actions":
            copied += [("predictions", record | {"ts": record["ts"] - 0.002}), (stream, record)]
    (finding,) = findings(shape(fleet(sessions=100) + copied))
    assert finding.startswith("warn agent copier:")
    assert "within 2 ms" in finding


def test_swapped_and_empty_topics():
    other = {"predictions": "actions", "actions": "predictions"}
    assert any("state a confidence" in each for each in findings([(other[s], record) for s, record in fleet()]))
    empty, unmodeled = findings([event for event in fleet() if event[0] == "actions"])
    assert empty == "warn divmon.predictions is empty, so nothing pairs"
    assert unmodeled.endswith("had no prediction or baseline to be compared with (agent steward)")
    assert findings([]) == ["skip the input topics are empty"]


@pytest.mark.parametrize("kind", ["behavioral-humility-signature", "self-model-scope-receipt"])
def test_an_agent_that_sends_receipts_and_predicts_nothing_is_unmodeled(kind):
    receipt = {"type": kind, "model_id": "m", "behaviors": ["*"], "action": None, "step": None, "args": None}
    (finding,) = findings(changed(fleet(), ["predictions"], lambda record: {} if "type" in record else receipt))
    assert finding.endswith("had no prediction or baseline to be compared with (agent steward)")


def test_an_agent_whose_baseline_is_newer_than_the_sample_is_not_told_to_learn_one():
    actions = [event for event in fleet(sessions=30) if event[0] == "actions"]
    sources = [Received(json.dumps(record).encode()) for _, record in actions]
    (learned,) = learn(Decoder(Rules()).decode("actions", sources, Results()), Rules())
    published = replace(learned.baseline, valid_from=time.time() + 5)
    advised = [any("or baseline" in each for each in findings(actions, known)) for known in ([], [published])]
    assert advised == [True, False]


def test_a_session_counts_once_and_by_the_rules_of_its_last_call():
    calls = [("stale", "old"), ("mended", "old"), ("mended", "new"), *[("busy", "new")] * 50]
    own = {"agent": "clerk", "action": "read"}
    events = [
        ("actions", own | {"session_id": name, "rules": rules, "ts": 1.7e9 + at, "arrived": 1.7e9 + at})
        for at, (name, rules) in enumerate(calls)
    ]
    (finding,) = records.policies(sampled(events), {"new"})
    assert finding.message.startswith("1 of the newest 3 sessions of agent clerk")
    assert "the last was stale" in finding.message
    assert [each.level for each in records.policies(sampled(events[1:]), {"new"})] == ["ok"]
