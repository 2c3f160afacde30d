"""Topics that are deleted, made again, cut short, shared with another deployment or written to by others, in memory."""

import msgspec
import pytest
from msgspec.structs import replace

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.progress import WorkerProgress
from monitor.stream.state.changelog import VERSION
from tests.core.driver import A, P, R
from tests.faults.traffic import fleet, sent
from tests.stream.memory import Log


def sessions(first, count):
    """Each gives one signature."""
    for name in (f"s{n}" for n in range(first, first + count)):
        yield from map(
            sent, [P(1, "a", session_id=name), A(2, "b", session_id=name), R(3, "session-end", session_id=name)]
        )


def refusal(deployment, worker):
    error = deployment.until(lambda: worker.error)
    assert isinstance(error, DivmonError)
    return str(error)


@pytest.mark.parametrize("later", [5, 40], ids=["shorter", "longer"])
@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running"])
@pytest.mark.parametrize("topic_ids", [True, False], ids=["with ids", "without"])
def test_input_that_was_made_again_is_read_from_its_start(deploy, topic_ids, running, later):
    deployment = deploy(topic_ids=topic_ids)
    worker = deployment.start()
    deployment.send(sessions(0, 20))
    deployment.advance(1)
    if running:
        del deployment.broker.logs["divmon.actions"]
        deployment.advance(1)
    else:
        deployment.stop(worker)
    for role in ("predictions", "actions"):
        deployment.broker.create(role, 2)
    deployment.send(sessions(20, later))
    worker = worker if running else deployment.start()
    deployment.assert_equals_replay()
    assert worker.metric("divmon_input_gaps_total", topic="actions", cause="recreated") == 2


def test_input_that_is_made_again_between_two_fetches_is_noticed_by_its_id(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.send(sessions(0, 20))
    deployment.advance(1)
    worker.client.thawed.clear()
    deployment.advance(1)
    deployment.broker.create("actions", 2)
    deployment.send(sessions(20, 40))
    deployment.thaw(worker)
    deployment.assert_equals_replay()


def test_input_that_has_lost_its_newest_records_is_not_read_twice(deploy):
    deployment = deploy(1)
    worker = deployment.start()
    deployment.send(sessions(0, 20))
    deployment.advance(1)
    del deployment.broker.partitions("actions")[0].entries[-3:]
    deployment.advance(3)
    deployment.send(sessions(20, 5))
    deployment.assert_equals_replay()
    assert worker.metric("divmon_input_gaps_total", cause="truncated") == 1


def test_input_that_expired_unread_is_counted_but_not_what_expired_before_the_first_start(deploy):
    deployment = deploy(1)
    (actions,) = deployment.broker.partitions("actions")
    deployment.send(sessions(0, 10))
    actions.start = 4
    worker = deployment.start()
    deployment.advance(1)
    assert not worker.metric("divmon_input_gaps_total")
    deployment.stop(worker)
    deployment.send(sessions(10, 10))
    actions.start = 17
    worker = deployment.start()
    deployment.advance(1)
    assert (
        worker.metric("divmon_lost_records_total") == worker.metric("divmon_lost_records_total", topic="actions") == 7
    )


@pytest.mark.parametrize("topic_ids", [True, False], ids=["with ids", "without"])
def test_a_deleted_state_topic_is_refused_and_nothing_is_repeated(deploy, topic_ids):
    deployment = deploy(topic_ids=topic_ids)
    worker = deployment.start()
    deployment.send(sessions(0, 20))
    deployment.advance(8)
    del deployment.broker.logs["divmon.state"]
    assert "divmon.state was deleted" in refusal(deployment, worker)
    deployment.kill(worker)
    deployment.broker.create("state", 2)
    assert "every signature again" in refusal(deployment, deployment.start(wait=False))
    assert len(deployment.values("signatures")) == 20
    assert not deployment.broker.read("state")


@pytest.mark.parametrize("role", ["actions", "signatures", "routed", "progress"])
def test_a_topic_that_is_deleted_stops_the_worker_with_its_name(deploy, role):
    deployment = deploy()
    worker = deployment.start()
    del deployment.broker.logs[f"divmon.{role}"]
    assert f"divmon.{role} was deleted" in refusal(deployment, worker)


def test_an_internal_topic_that_is_made_again_stops_the_worker(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.broker.create("state", 2)
    assert "divmon.state was deleted and made again" in refusal(deployment, worker)


@pytest.mark.parametrize("together", [False, True], ids=["later", "together"])
@pytest.mark.parametrize("role", ["actions", "signatures"])
def test_a_second_deployment_with_the_same_prefix_is_refused(deploy, together, role):
    deployment = deploy()
    deployment.broker.logs["other"], deployment.broker.ids["other"] = [Log(), Log()], "other"
    deployment.start(wait=not together)
    other = deployment.start(replace(deployment.settings, cluster=Cluster(**{f"{role}_topic": "other"})), wait=False)
    message = refusal(deployment, other)
    assert f"{role}=other" in message and "--prefix" in message
    deployment.kill(other)
    deployment.send(sessions(0, 20))
    deployment.assert_equals_replay()


STRAYS = [
    (None, None),
    (b"", b""),
    (b"key", b'{"hello": 1}'),
    (b"\xff", b"\xff\xfe"),
    (b"1.0", b"{garbage"),
    (b"nan", b"\x01\x90"),
    (b"1.0 2.0", msgspec.msgpack.encode([99, "actions", 0, True, []])),
    (b"1 2 3", b"[" * 100_000),
    (b"worker", msgspec.json.encode(WorkerProgress(77, {}, {0: 10**9}, {}, {}, True))),
]


@pytest.mark.parametrize("role", ["routed", "tallies", "progress", "spans", "baselines", "reviews", "state"])
def test_stray_records_on_an_internal_topic_are_skipped(deploy, role):
    deployment = deploy(grace=4)
    worker = deployment.start()
    deployment.send(fleet(1, 200, lambda _: ("none", "crc32"), at_once=5))
    for key, value in STRAYS:
        deployment.put(role, key, value)
    deployment.advance(2)
    compacted = role in ("baselines", "reviews")  # there, a record without a value deletes another
    assert worker.metric("divmon_stray_records_total", topic=role) == (role != "state") * (len(STRAYS) - compacted)
    deployment.kill(worker)
    deployment.start()
    deployment.assert_equals_replay()


@pytest.mark.parametrize("role", ["routed", "tallies"])
def test_what_a_later_release_wrote_is_not_skipped_as_a_stray(deploy, role):
    deployment = deploy()
    worker, later = deployment.start(), deployment.start()
    later.client.thawed.clear()
    deployment.advance(0.1)
    deployment.broker.decide(later.worker.assignment.committer.producer.id, "aborted")
    deployment.put("state", b"head", b'{"version": %d}' % (VERSION + 1), 1)
    deployment.put(role, b"1.0", b"\x63 a later format")
    assert "upgrade" in refusal(deployment, worker)
    assert not worker.metric("divmon_stray_records_total")
