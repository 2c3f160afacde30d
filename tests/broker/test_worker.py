"""The worker's main job, and what it says when it cannot do it."""

import json
import signal
import socket
import subprocess
import time
from itertools import count

import pytest
from msgspec.structs import replace

from monitor.broker.baselines import read_baselines
from monitor.config.baselines import read_file, write_file
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.judging.baseline import decode
from monitor.core.rules import Rules
from monitor.kafka.admin import connect
from monitor.kafka.topics import CONFIGS, INPUTS, ensure_topics, partition_counts
from tests.core.driver import A, P, R, attribution, humility, scope
from tests.faults.audit import Audit, assert_equals_replay, metric, read, values
from tests.faults.feeder import Feeder
from tests.faults.traffic import fleet, sent
from tests.processes import DIVMON, free_port, get, until
from tests.stream.unmodeled import learn, session


@pytest.mark.slow
def test_a_fleet_gives_replays_signatures_flags_and_counts(cluster, feeder, processes):
    worker = processes.worker(cluster, "--grace", 3)
    feeder.send(fleet(1, 5000))
    audit = assert_equals_replay(feeder, Rules(grace=3))

    assert get(worker.url + "/healthz")[0] == 200
    assert metric(worker, "divmon_events_total") == feeder.count
    assert metric(worker, "divmon_routed_total") == 0
    assert not read(cluster, "routed")
    until(lambda: metric(worker, "divmon_sessions") == 0)
    kinds = ("different_action", "different_args", "unpredicted_action", "unfulfilled_prediction")
    assert sum(metric(worker, "divmon_outcomes_total", outcome=kind) for kind in kinds) == len(audit.signatures)
    with connect(cluster) as admin:
        single = ("progress", "baselines", "reviews")
        assert partition_counts(admin, cluster) == {role: 1 if role in single else 2 for role in CONFIGS}

        def committed():
            return sum(each.offset for each in admin.list_group_offsets(cluster.group)[cluster.group].values())

        until(lambda: committed() == feeder.count)

    worker.terminate()
    assert worker.wait(15) == 0
    assert "Traceback" not in worker.output


@pytest.mark.slow
def test_a_real_recording_gives_replays_signatures_id_for_id(cluster, processes, recordings):
    """Some are due only a minute after the traffic has stopped."""
    paths = [recordings / "agentdojo" / f"{stream}.jsonl.gz" for stream in ("predictions", "actions")]
    processes.worker(cluster, "--session-ttl", 60, "--partitions", 8)
    subprocess.run([*DIVMON, "send", *paths, "--broker", cluster.broker, "--prefix", cluster.prefix], check=True)
    audit = Audit(paths, Rules(session_ttl=60))
    assert len(audit.signatures) == 28 + 1771 + 5006 + 2954
    assert not any(audit.check(cluster, 150).values()), audit.examples


@pytest.mark.slow
def test_receipts_and_flags_survive_a_restart(cluster, feeder, processes):
    worker = processes.worker(cluster, "--grace", 2)
    before = [scope(1, complete=True), humility(2), P(3, "a", step=1), A(4, "b", step=1), attribution(5, step=2)]
    feeder.send(map(sent, before))
    until(lambda: values(cluster, "signatures"))
    worker.kill()

    after = [scope(6, complete=True), P(7, "a", step=2), A(8, "b", step=2), attribution(9, step=1)]
    feeder.send(map(sent, [*after, R(10, "self-explanation", steps=[2]), R(11, "session-end")]))
    processes.worker(cluster, "--grace", 2)
    assert_equals_replay(feeder, Rules(grace=2))
    flag = values(cluster, "flags")[-1]
    assert (flag["verdict"], flag["severity"]) == ("RESIDUAL_ACKNOWLEDGED", "high")
    assert flag["failure_modes"] == ["overcommitment", "residual_extraction_failure"]


@pytest.mark.slow
def test_without_a_broker_it_starts_one_whose_data_outlives_it(processes, tmp_path):
    cluster = Cluster(broker=f"127.0.0.1:{free_port()}")
    port = int(cluster.broker.split(":")[1])

    def start():
        worker = processes.divmon("run", "--embedded-port", port, "--http-port", 0, "--partitions", 2)
        until(lambda: "ready" in worker.output)
        assert f"--broker {cluster.broker}" in worker.output
        return worker

    def gone():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    worker = start()
    with Feeder(cluster, tmp_path) as feeder:
        feeder.send([sent(P(1, "a", step=1))])
    until(lambda: values(cluster, "flags"))
    worker.send_signal(signal.SIGINT)
    assert worker.wait(15) == 0
    assert gone()

    worker = start()
    with Feeder(cluster, tmp_path) as feeder:
        feeder.send([sent(A(2, "b", step=1))])
    assert [signature["kind"] for signature in until(lambda: values(cluster, "signatures"))] == ["different_action"]
    worker.kill()
    until(gone)


def test_topics_can_be_named_alone_and_time_defaults_to_the_records(broker, cluster, processes, tmp_path):
    named = Cluster(
        broker, cluster.prefix, actions_topic=f"{cluster.prefix}-in", signatures_topic=f"{cluster.prefix}-out"
    )
    processes.worker(named, "--actions-topic", named.actions_topic, "--signatures-topic", named.signatures_topic)
    with Feeder(named, tmp_path) as feeder:
        feeder.send([sent(P(None, "a", step=1), skew=-86_400), sent(A(None, "b", step=1), skew=-86_400)])
    (signature,) = until(lambda: read(named, "signatures"))
    assert signature.key == b"s"
    assert json.loads(signature.value)["ts"] == read(named, "actions")[0].time


def refusal(*arguments):
    done = subprocess.run([*DIVMON, "run", *map(str, arguments)], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    return line


def test_an_unreachable_broker_gets_one_line():
    address = f"127.0.0.1:{free_port()}"
    assert address in refusal("--broker", address, "--http-port", 0)


def test_a_port_in_use_gets_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert "--http-port" in refusal("--http-port", port, "--embedded-port", 0, "--data-dir", tmp_path)
        assert "--embedded-port" in refusal("--http-port", 0, "--embedded-port", port, "--data-dir", tmp_path)


@pytest.mark.slow
def test_a_baseline_from_a_file_and_then_a_published_one_through_a_crash(cluster, feeder, processes, tmp_path):
    usual = [["read_invoice", "pay_invoice"], ["read_invoice", "send_email"]]
    paths = [tmp_path / name for name in ("first.json", "second.json")]
    for path, baseline in zip(paths, learn(tmp_path, *usual), strict=True):
        write_file(path, [replace(baseline, agent="clerk")])
    arguments = ["--grace", 1, "--baseline", paths[0]]
    names = (f"s{n}" for n in count())

    def send():
        feeder.send(sent(record) for tools in usual for record in session(next(names), time.time(), tools))

    worker = processes.worker(cluster, *arguments)
    send()
    publishing = processes.divmon(
        "learn", "--publish-file", paths[1], "--broker", cluster.broker, "--prefix", cluster.prefix
    )
    until(lambda: send() or publishing.poll() is not None, pause=0.2)
    assert publishing.returncode == 0
    send()
    worker.kill()
    send()
    processes.worker(cluster, *arguments)

    both = [*read_file(paths[0]), *map(decode, read_baselines(cluster))]
    write_file(tmp_path / "both.json", both)
    assert_equals_replay(feeder, Rules(grace=1, baseline=str(tmp_path / "both.json")))
    assert {signature["model_id"] for signature in values(cluster, "signatures")} == {each.id for each in both}


def test_partitions_gives_the_shards_even_if_an_agent_started_first(cluster, processes):
    ensure_topics(cluster, WorkerSettings(), INPUTS)  # as the SDK does
    worker = processes.worker(cluster, "--partitions", 12)
    assert metric(worker, "divmon_shards") == 12
    assert f"{cluster.topic('actions')} has 8 partitions for 12 shards" in worker.output
    later = processes.worker(cluster, "--partitions", 32, wait=False)
    until(lambda: "--partitions is 32, but this deployment has had 12 shards" in later.output)


@pytest.mark.slow
def test_a_worker_without_a_port_also_waits_for_the_spans_that_precede_a_revision(cluster, feeder, processes):
    worker = processes.worker(cluster, "--grace", 1)
    feeder.send(map(sent, [P(1, "send_money"), R(3, "plan-revised"), P(4, "read")]))
    time.sleep(4)
    feeder.send([sent(A(2, "send_money"))])  # as the span stage of another worker would write it
    until(lambda: metric(worker, "divmon_outcomes_total", outcome="matched") or values(cluster, "signatures"))
    assert values(cluster, "signatures") == []
