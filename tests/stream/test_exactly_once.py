"""Routing, rebalances, failed commits and restores, in memory."""

from itertools import cycle, islice
from random import Random

import pytest

from monitor.broker.protocol.connection import Unavailable
from monitor.stream.read import scheduler
from monitor.stream.state import changelog
from tests.core.driver import A, P, R
from tests.faults.traffic import KEYINGS, fleet, sent

GRACE = 4


def feed(deployment, records, seconds):
    for _ in range(round(seconds * 10)):
        deployment.send(islice(records, 12))
        deployment.advance(0.1)


def finish(deployment, records):
    while some := list(islice(records, 100)):
        deployment.send(some)
        deployment.advance(0.1)
    deployment.assert_equals_replay()


def strike(deployment, records, random):
    """One fault, at any point of a step, while traffic goes on."""
    deployment.advance(random.choice([random.uniform(0, 0.01), random.uniform(0, 0.1)]))
    victim = random.choice(deployment.members)
    match random.choice(["kill", "stop", "freeze", "commit", "outage", "join", "kill while restoring"]):
        case "kill":
            deployment.kill(victim)
            deployment.start(wait=False)
        case "stop":
            deployment.start(wait=False)
            deployment.stop(victim)
        case "freeze":
            deployment.start(wait=False)
            deployment.freeze(victim)
            feed(deployment, records, random.uniform(0, 5))
            deployment.thaw(victim)
            feed(deployment, records, random.uniform(0, 0.5))
            deployment.join(victim)
        case "commit":
            victim.client.commit_faults.append(random.choice(["before", "after"]))
        case "outage":
            deployment.broker.down = True
            feed(deployment, records, random.uniform(0, 2))
            deployment.broker.down = False
        case "join":
            deployment.start(wait=False)
        case "kill while restoring":
            newcomer = deployment.start(wait=False)
            deployment.advance(random.uniform(0, 0.25))
            deployment.kill(newcomer)
    while len(deployment.members) > 3:
        deployment.kill(random.choice(deployment.members))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 20))])
def test_workers_write_what_replay_does_whatever_strikes(deploy, seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(changelog, "SLACK_BYTES", 20_000)
    monkeypatch.setattr("monitor.stream.worker._LARGE_STEP_BYTES", random.choice([4000, 4 << 20]))
    deployment = deploy(random.choice([1, 3, 4]), grace=GRACE, topic_ids=seed % 2)
    keyings = random.choices(KEYINGS, k=2) if seed % 3 else ("murmur2", "murmur2")
    records = fleet(seed, 1200, lambda _: keyings, at_once=10)
    deployment.start()
    for _ in range(8):
        feed(deployment, records, random.uniform(0, 2))
        strike(deployment, records, random)
    finish(deployment, records)
    assert not any(each.error for each in deployment.started)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_careless_producers_are_noticed_in_the_backlog_of_a_first_start(deploy, seed):
    deployment = deploy(4, grace=GRACE)
    keyings = cycle([("murmur2", "any"), *[("murmur2", "murmur2")] * 3])
    deployment.send(fleet(seed, 1200, lambda _: next(keyings), clocks={"a": 0}))
    deployment.start()
    deployment.assert_equals_replay()


def test_the_first_session_that_is_keyed_in_two_ways_is_in_order_on_live_traffic(deploy):
    deployment = deploy(8, grace=GRACE)
    deployment.start()
    deployment.advance(5)
    keyed = [P(1, "pay"), P(3, "read"), A(4, "list"), P(5, "read"), R(6, "session-end")]
    deployment.send([sent(A(2, "pay"), "crc32"), *map(sent, keyed)])
    deployment.assert_equals_replay()


@pytest.mark.parametrize("keyings", [("crc32", "fnv1a"), ("none", "wrong"), ("any", "any")], ids=str)
@pytest.mark.parametrize("workers", [1, 2])
def test_records_reach_their_sessions_shard_in_a_backlog_and_live(deploy, keyings, workers, monkeypatch):
    monkeypatch.setattr(scheduler, "STEP_RECORDS", 100)
    deployment = deploy(3, grace=GRACE)
    deployment.send(fleet(1, 500, lambda _: keyings, at_once=10))
    running = [deployment.start() for _ in range(workers)]
    finish(deployment, fleet(2, 300, lambda _: keyings, at_once=5))
    assert sum(each.metric("divmon_routed_total") for each in running)
    assert not sum(each.metric("divmon_out_of_order_total") for each in running)


def test_one_transaction_covers_all_shards_and_touches_only_what_it_writes(deploy):
    deployment = deploy(4)
    worker = deployment.start()
    deployment.advance(2)
    deployment.broker.commits.clear()
    worker.client.fetched.clear()
    deployment.advance(3)
    assert not deployment.broker.commits
    fetches = [place[0] for place, _ in worker.client.fetched if place[1] == 0]
    assert fetches.count("divmon.routed") <= 3 < 15 < fetches.count("divmon.actions")

    deployment.send(sent(A(1, session_id=f"s{n}")) for n in range(40))
    (_, partitions), *_ = deployment.until(lambda: deployment.broker.commits)
    assert partitions == {("state", n) for n in range(4)}


def test_a_shard_that_is_released_stops_none_of_its_former_owners_others(deploy):
    deployment, records = deploy(4, grace=GRACE), fleet(3, 600, at_once=10)
    first = deployment.start()
    feed(deployment, records, 1)
    second = deployment.start()
    feed(deployment, records, 1)
    assert (first.status.shards, second.status.shards) == (2, 2)
    deployment.stop(second)
    finish(deployment, records)
    assert not first.metric("divmon_shard_restarts_total")


@pytest.mark.parametrize("trips", range(12))
def test_an_old_owner_commits_nothing_once_a_new_one_has_restored(deploy, trips):
    """It is frozen at each point of a step that has records to commit."""
    deployment, records = deploy(2, grace=GRACE), fleet(4, 300, at_once=3)
    old = deployment.start()
    deployment.send(islice(records, 30))
    fetches = len(old.client.fetched)
    deployment.until(lambda: len(old.client.fetched) > fetches, step=0.0005)
    deployment.advance(trips * 0.001)
    deployment.freeze(old)
    deployment.start(wait=False)
    feed(deployment, records, 4)
    writer = old.worker.assignment.committer.producer.id
    before = [each for each, _ in deployment.broker.commits].count(writer)
    deployment.thaw(old)
    finish(deployment, records)
    assert [each for each, _ in deployment.broker.commits].count(writer) == before
    assert old.metric("divmon_shard_restarts_total", cause="fenced") == 2
    assert old.status.shards == 0


@pytest.mark.parametrize("fault", ["before", "after"])
def test_a_commit_that_times_out_is_never_counted(deploy, fault):
    deployment = deploy()
    worker = deployment.start()
    deployment.advance(1)
    worker.client.commit_faults.append(fault)
    deployment.send(map(sent, [P(1, "a", step=1), A(2, "b", step=1)]))
    deployment.advance(5)
    assert len(deployment.values("signatures")) == 1
    assert worker.metric("divmon_events_total") == (2 if fault == "before" else 0)


def test_a_worker_whose_every_commit_fails_is_not_healthy(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.send([sent(P(1))])
    worker.client.commit_faults += ["before"] * 1000
    deployment.until(lambda: not worker.status.healthy, step=1)
    worker.client.commit_faults.clear()
    deployment.until(lambda: worker.status.healthy and deployment.values("flags"))


def test_a_shard_that_is_taken_away_as_its_restore_ends_takes_no_record(deploy):
    deployment = deploy(1)
    deployment.send([sent(P(1))])
    worker = deployment.start(wait=False)
    restoring = worker.worker.assignment.restoring
    deployment.until(lambda: restoring and restoring[0].done(), step=0.001)
    worker.worker.assignment.assign(frozenset())
    deployment.advance(1)
    assert not worker.metric("divmon_events_total")
    assert deployment.values("state")[-1]["writer"] == ""


@pytest.mark.parametrize("fault", ["quota", "expired login"])
def test_a_restore_goes_on_from_where_a_fetch_failed(deploy, fault):
    deployment, records = deploy(1, grace=GRACE), fleet(5, 500, at_once=10)
    worker = deployment.start()
    feed(deployment, records, 3)
    deployment.stop(worker)
    deployment.broker.fetch_offsets, fetches = 3, []

    def every_other(offsets):
        if ("divmon.state", 0) not in offsets:
            return False
        fetches.append(offsets)
        if len(fetches) % 2 and fault != "quota":
            raise Unavailable("KafkaConnectionError")
        return len(fetches) % 2

    worker = deployment.start(wait=False)
    worker.client.fetch_fault = every_other
    finish(deployment, records)
    assert len(fetches) > 40
    assert not worker.metric("divmon_shard_restarts_total")


def test_state_bundles_and_tallies_fit_a_topic_that_takes_only_small_records(deploy):
    deployment = deploy(capacity=64 << 10)
    deployment.broker.fetch_offsets = 1000
    names = [f"s{n}" for n in range(200)]
    deployment.send(sent(P(1, session_id=name, step=1, args={"text": name * 300}), "none") for name in names)
    worker = deployment.start()
    deployment.advance(1)
    deployment.kill(worker)
    deployment.start()
    deployment.send(sent(A(2, "b", session_id=name, step=1, agent=name * 200)) for name in names)
    deployment.until(lambda: len(deployment.values("signatures")) == len(names))
    assert not deployment.broker.read("dead-letters")
