"""Watermarks, the pace of steps and what a gate is told, in memory."""

import json
from random import Random

import pytest

from monitor.kafka.partitioning import partition_of
from tests.core.driver import A, P, scope
from tests.faults.traffic import sent
from tests.ingest.bodies import START, span, tool_span


def last_word(deployment, session_id):
    shard = partition_of(deployment.shard_count, session_id)
    return [report.shards[shard] for report in deployment.reports() if shard in report.shards][-1]


@pytest.mark.parametrize(("workers", "keying"), [(1, "murmur2"), (2, "murmur2"), (1, "none"), (2, "none")])
@pytest.mark.parametrize("lateness", [0, 0.5, 2])
def test_a_signature_comes_within_250_ms_plus_the_lateness_and_judged_never_before_it(
    deploy, workers, keying, lateness
):
    deployment, random = deploy(lateness=lateness, grace=5), Random(1)
    for _ in range(workers):
        deployment.start()
    sent_at = {}
    for n in range(60):
        sent_at[f"s{n}"] = deployment.broker.time
        deployment.send(
            sent(record, keying) for record in (P(1, "a", session_id=f"s{n}"), A(2, "b", session_id=f"s{n}"))
        )
        deployment.advance(random.uniform(0, 0.08))
    deployment.advance(lateness + 1)

    signed_at = {record.key.decode(): record.timestamp / 1000 for record in deployment.broker.read("signatures")}
    delays = [signed_at[name] - at for name, at in list(sent_at.items())[15:]]  # by then the workers are not idle
    assert lateness <= min(delays) and max(delays) <= lateness + 0.25
    for record, report in zip(deployment.broker.read("progress"), deployment.reports(), strict=True):
        for name, at in sent_at.items():
            if (shard := report.shards.get(partition_of(2, name))) and shard.judged > at:
                assert signed_at[name] <= record.timestamp / 1000
    assert all(last_word(deployment, name).judged > at for name, at in sent_at.items() if name < "s3")


def test_a_busy_worker_commits_about_eight_times_a_second(deploy):
    deployment = deploy(8)
    deployment.start()
    deployment.broker.commits.clear()
    for n in range(500):
        deployment.send([sent(P(n, step=n, session_id=f"s{n % 16}"))])
        deployment.advance(0.01)
    assert 5 * 6 <= len(deployment.broker.commits) <= 5 * 9


def test_a_session_is_listed_while_its_action_waits_for_a_prediction(deploy):
    deployment = deploy(grace=5)
    deployment.start()
    deployment.advance(1)
    sent_at = deployment.broker.time
    deployment.send(map(sent, [scope(1), A(2, step=1)]))
    deployment.until(lambda: last_word(deployment, "s").judged > sent_at, 3)
    assert last_word(deployment, "s").may_be_waiting("s")

    deployment.kill(deployment.members[0])
    deployment.start()
    deployment.advance(1)
    assert last_word(deployment, "s").may_be_waiting("s") and not deployment.values("signatures")
    deployment.until(lambda: not last_word(deployment, "s").may_be_waiting("s"))
    assert deployment.values("signatures")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("named", [("session", "agent"), ("session",), ()], ids=["both", "session", "neither"])
def test_a_call_that_came_as_a_span_is_not_reported_as_judged_before_it_is(deploy, workers, crash, named):
    deployment, random, sent_at, roots = deploy(4, grace=30), Random(2), {}, []
    for _ in range(workers):
        deployment.start()
    names = [f"s{n}" for n in range(12)]
    deployment.send(sent(P(START / 1e9 - 1, "read_invoice", session_id=name)) for name in names)
    deployment.advance(12)  # in which the spans topic is quiet
    for number, name in enumerate(names, 1):
        labels = {"session": ("gen_ai.conversation.id", name), "agent": ("gen_ai.agent.name", "clerk")}
        roots.append(root := span(dict(labels.values()), trace_id=number.to_bytes(16)))
        own = [labels[each] for each in named]
        sent_at[name] = deployment.broker.time
        deployment.export([tool_span(None, "send_money", {"amount": 5}, own, parent=root, trace_id=root.trace_id)])
        deployment.advance(random.uniform(0, 0.3))
    if crash:
        deployment.kill(deployment.members[0])
        deployment.start()
    deployment.advance(4)
    assert last_word(deployment, "s0").held_by_span == (not named)
    deployment.export(roots)
    deployment.advance(4)

    signed_at = {record.key.decode(): record.timestamp for record in deployment.broker.read("signatures")}
    for record, report in zip(deployment.broker.read("progress"), deployment.reports(), strict=True):
        for name, at in sent_at.items():
            shard = report.shards.get(partition_of(4, name))
            if shard and shard.judged > at and not shard.may_be_waiting(name):
                assert signed_at[name] <= record.timestamp
    for name in names:
        shard = last_word(deployment, name)
        assert shard.judged > deployment.broker.time - 2.5 and not shard.may_be_waiting(name)


@pytest.mark.parametrize("elsewhere", [False, True], ids=["at home", "routed"])
@pytest.mark.parametrize(
    "fault", [{"ts": "never"}, {"action": None}, {"args": {"text": "x" * 100_000}}], ids=["ts", "name", "size"]
)
def test_a_rejected_action_is_in_its_flag_before_it_is_reported_as_judged(deploy, fault, elsewhere):
    deployment = deploy(capacity=80_000)
    for _ in range(2):
        deployment.start()
    deployment.send(map(sent, [P(1, "read"), A(2, "read")]))
    deployment.advance(2)
    sent_at, (_, action) = deployment.broker.time, A(3, "send_money")
    deployment.put("actions", b"s", json.dumps(action | fault).encode(), partition_of(2, "s") ^ elsewhere)
    deployment.until(lambda: last_word(deployment, "s").judged > sent_at, 3, step=0.005)
    flag, fits = deployment.values("flags")[-1], "args" in fault and not elsewhere
    assert (flag["severity"], flag["unjudged"]) == (("high", None) if fits else ("none", "rejected"))
    assert len(deployment.broker.read("dead-letters")) == (not fits)


def test_no_deadline_passes_while_a_shard_has_no_owner(deploy):
    deployment = deploy()
    stayer, frozen = deployment.start(), deployment.start()
    frozen.client.thawed.clear()
    names = [f"s{n}" for n in range(20)]
    deployment.send(sent(P(1, session_id=name), "none") for name in names)
    deployment.send(sent(A(2, session_id=name)) for name in names)
    stopped_at = deployment.broker.time
    deployment.advance(20)
    assert all(shard.judged < stopped_at for report in deployment.reports() for shard in report.shards.values())
    deployment.kill(frozen)
    deployment.until(lambda: stayer.metric("divmon_outcomes_total") == 20, step=1)
    assert stayer.metric("divmon_outcomes_total", outcome="matched") == 20


def test_no_deadline_passes_while_the_broker_is_away(deploy):
    deployment = deploy(grace=10)
    worker = deployment.start()
    deployment.send(map(sent, [scope(1), A(3, step=2)]))
    deployment.advance(1)
    deployment.broker.down = True
    deployment.advance(60)
    assert (worker.status.healthy, worker.status.ready) == (False, False)
    deployment.broker.down = False
    deployment.advance(3)
    deployment.send([sent(P(2.5, step=2))])
    deployment.until(lambda: worker.metric("divmon_outcomes_total", outcome="matched"), step=1)
    assert worker.status.healthy and not deployment.values("signatures")


def test_workers_that_have_gone_are_forgotten(deploy):
    deployment = deploy()
    stayer = deployment.start()
    for _ in range(4):
        deployment.stop(deployment.start())
        deployment.advance(10)
    assert len(stayer.worker.assignment.peers._workers_heard_at) <= 2
