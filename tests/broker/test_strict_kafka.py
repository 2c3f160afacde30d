"""One Apache Kafka broker that creates topics on request, has ACLs, and limits timestamps as Kafka 4 does."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType
from kafka.errors import InvalidProducerEpochError, KafkaTimeoutError, ProducerFencedError, for_code
from msgspec.structs import replace

from monitor import cli
from monitor.broker.baselines import publish_baselines, read_baselines
from monitor.broker.protocol.connection import Unavailable
from monitor.broker.protocol.fetcher import LATEST, Fetcher
from monitor.broker.reviews import may_review, review
from monitor.broker.writer import write_records
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka import topics
from monitor.kafka.admin import Forbidden, connect, read_configs, uses_embedded_broker
from monitor.kafka.producer import blocking_producer
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics, partition_counts
from monitor.sdk import Flags, Monitor
from tests.broker.proxy import Proxy
from tests.core.driver import A, P
from tests.faults.audit import values
from tests.kafka.samples import FLAG
from tests.processes import free_port, get, until

pytestmark = pytest.mark.slow

ROLES = ("worker", "agent", "gate", "viewer", "reviewer", "analyst", "doctor")
GRANT = Path(__file__).parents[2] / "deploy/kafka-acls.sh"
SMALL = WorkerSettings(partitions=1)
# Runs a module, or code, on a machine whose clock is two hours ahead.
AHEAD = "import runpy, time; now = time.time; time.time = lambda: now() + 7200\n"
DIVMON_AHEAD = [sys.executable, "-c", AHEAD + "runpy.run_module('monitor', run_name='__main__')"]


@pytest.fixture(scope="module")
def kafka(apache_kafka):
    login, hidden = free_port(), free_port()
    users = " ".join(f'user_{role}="{role}-password"' for role in ROLES)
    properties = {
        "auto.create.topics.enable": "true",
        "log.message.timestamp.after.max.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        ),
    }
    with Proxy(hidden) as proxy:
        listeners = {"LOGIN": ("SASL_PLAINTEXT", login, login), "PROXIED": ("PLAINTEXT", hidden, proxy.port)}
        started = apache_kafka(properties=properties, listeners=listeners).start()
        started.login, started.proxy = f"127.0.0.1:{login}", proxy
        yield started


@pytest.fixture(scope="module")
def broker(kafka):
    return kafka.address


def where(cluster):
    return ["--broker", cluster.broker, "--prefix", cluster.prefix]


def existing(cluster):
    with connect(cluster) as admin:
        return partition_counts(admin, cluster)


def delete_all(cluster):
    with connect(cluster) as admin:
        admin.delete_topics([cluster.topic(role) for role in partition_counts(admin, cluster)])
    until(lambda: not existing(cluster))


def recording(folder, sessions=("s",)):
    """Files of sessions with one divergence each."""
    for name, action in [("p", "read"), ("a", "list")]:
        records = [{"session_id": each, "step": 1, "ts": time.time(), "action": action} for each in sessions]
        (folder / name).write_text(json.dumps(records))
    return folder / "p", folder / "a"


def test_it_is_not_taken_for_the_embedded_broker(cluster):
    with connect(cluster) as admin:
        assert not uses_embedded_broker(admin)


def test_no_producer_has_a_topic_created(cluster):
    with closing(blocking_producer(cluster, max_block_ms=1000)) as producer, pytest.raises(KafkaTimeoutError):
        producer.send(cluster.topic("actions"), b"{}").get()

    with pytest.raises(DivmonError, match="there is no topic"):
        write_records(cluster, "predictions", [("s", b"{}")])

    async def ask_for_a_leader():
        async with Fetcher.connected(cluster) as fetcher:
            await fetcher.offsets([(cluster.topic("state"), 0)], LATEST)

    with pytest.raises(Unavailable, match="no leader"):
        asyncio.run(ask_for_a_leader())
    assert existing(cluster) == {}


def test_readers_create_no_deleted_topic_and_read_a_new_one_from_its_beginning(cluster, processes):
    ensure_topics(cluster, SMALL)
    write_records(cluster, "signatures", [("s", b'{"life":1}')] * 2)
    port = free_port()
    page = processes.divmon("ui", *where(cluster), "--ui-port", port)
    tail = processes.divmon("tail", "--from-beginning", *where(cluster))
    until(lambda: get(f"http://127.0.0.1:{port}/healthz")[0] == 200 and tail.output.count("life") == 2)
    with Flags(broker=cluster.broker, prefix=cluster.prefix) as flags, Reader(cluster, ["signatures"]) as paused:
        assert sum(map(len, paused.backlog())) == 2
        until(lambda: "no worker" in flags.get("s").why_unknown)
        delete_all(cluster)
        until(lambda: "there is no topic" in flags.get("s").why_unknown)
        assert processes.divmon("doctor", *where(cluster)).wait(60) == 1
        assert (existing(cluster), page.poll(), tail.poll()) == ({}, None, None)

        # The new topic grows past the old offset before the paused reader looks again.
        ensure_topics(cluster, SMALL)
        write_records(cluster, "signatures", [("s", b'{"life":2}')] * 3)
        again = []
        until(lambda: again.extend(paused.poll()) or any(record.offset == 2 for record in again), pause=0)
        assert [record.offset for record in again] == [0, 1, 2]
        until(lambda: tail.output.count("life") == 5)


def test_a_machine_whose_clock_is_ahead_still_delivers(cluster, processes, tmp_path):
    ensure_topics(cluster, SMALL)
    agent = AHEAD + (
        "import sys; from monitor.sdk import Monitor\n"
        "monitor = Monitor(broker=sys.argv[1], prefix=sys.argv[2]); session = monitor.session('agent')\n"
        "for step in range(3): session.predict('read', step=step)\n"
        "session.act('list', step=0); sys.exit(not monitor.flush(60))"
    )
    done = subprocess.run([sys.executable, "-c", agent, cluster.broker, cluster.prefix], capture_output=True, text=True)
    assert (done.returncode, "clock" in done.stderr) == (0, True), done.stderr
    assert processes.divmon("send", *recording(tmp_path), *where(cluster), command=DIVMON_AHEAD).wait(90) == 0
    assert [each["step"] for each in values(cluster, "predictions") if "step" in each] == [0, 1, 2, 1]
    assert len(values(cluster, "actions")) == 2
    processes.worker(cluster, command=DIVMON_AHEAD)
    until(lambda: sorted(each["session_id"] for each in values(cluster, "signatures")) == ["agent", "s"], pause=1)
    assert processes.divmon("review", "s", "--confirm", *where(cluster), command=DIVMON_AHEAD).wait(90) == 0


def test_a_broker_that_refuses_zstd_gets_plain_batches(cluster, kafka, processes, tmp_path):
    proxied = replace(cluster, broker=f"127.0.0.1:{kafka.proxy.port}")
    files = recording(tmp_path, range(2000))  # only a large batch is compressed
    ensure_topics(cluster, SMALL)
    assert processes.divmon("send", *files, *where(proxied)).wait(90) == 0
    assert (refused := kafka.proxy.refused)
    assert (len(values(cluster, "predictions")), len(values(cluster, "actions"))) == (2000, 2000)
    processes.worker(proxied)
    until(lambda: len(values(cluster, "signatures")) == 2000, pause=1)
    assert kafka.proxy.refused > refused


def test_a_commit_that_arrives_late_commits_no_other_transaction(cluster, kafka, processes):
    processes.worker(replace(cluster, broker=f"127.0.0.1:{kafka.proxy.port}"))
    kafka.proxy.delay_a_commit = True
    for name in ("first", "second"):
        for stream, fields in (P(1, "read", step=1, session_id=name), A(2, "list", step=1, session_id=name)):
            write_records(cluster, stream, [(name, json.dumps(fields).encode())])
        until(lambda name=name: name in [each["session_id"] for each in values(cluster, "signatures")], pause=0.5)
    (code,) = kafka.proxy.answers_to_delayed
    assert for_code(code) in (InvalidProducerEpochError, ProducerFencedError)
    assert sorted(each["session_id"] for each in values(cluster, "signatures")) == ["first", "second"]


def test_baselines_are_published_all_together_or_not_at_all(cluster):
    with connect(cluster) as admin:
        small = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": "100000"}}
        admin.create_topics({cluster.topic("baselines"): small}, wait_for_metadata=True)
    sizes = {"first": 1000, "second": 400_000, "third": 1000}
    with pytest.raises(DivmonError, match=r"max\.message\.bytes\. No baseline was published"):
        publish_baselines(cluster, SMALL, {(agent, "1"): os.urandom(size) for agent, size in sizes.items()})
    assert read_baselines(cluster) == []


def test_a_topic_setting_that_the_broker_refuses_is_left_out_unless_it_is_essential(cluster, monkeypatch, caplog):
    monkeypatch.setitem(topics.CONFIGS["state"], "segment.bytes", 1)
    ensure_topics(cluster, SMALL, ["state"])
    with connect(cluster) as admin:
        (configs,) = read_configs(admin, "TOPIC", [cluster.topic("state")]).values()
    assert (configs["cleanup.policy"], configs["segment.ms"]) == ("compact", "3600000")
    assert "refuses segment.bytes=1" in caplog.text
    monkeypatch.setitem(topics.CONFIGS["reviews"], "cleanup.policy", "refused")
    with pytest.raises(topics.DivmonError, match=r"cannot create topic .*cleanup\.policy"):
        ensure_topics(cluster, SMALL, ["reviews"])


def granted_by_the_script(role, prefix):
    """`echo` stands in for Kafka's tool, which takes seconds to start."""
    parser = argparse.ArgumentParser()
    for name in ("topic", "group", "transactional-id", "operation"):
        parser.add_argument("--" + name, action="append", default=[])
    parser.add_argument("--cluster", action="append_const", const="kafka-cluster", default=[])
    parser.add_argument("--resource-pattern-type", default="literal")
    parser.add_argument("--allow-principal")
    parser.add_argument("--add", action="store_true", required=True)
    environment = os.environ | {"KAFKA_ACLS": "echo", "DIVMON_PREFIX": prefix}
    operations = {each.name.replace("_", ""): each for each in ACLOperation}
    for line in subprocess.check_output([GRANT, role, f"User:{role}"], env=environment, text=True).splitlines():
        given = parser.parse_args(line.split())
        for kind in ("topic", "group", "transactional_id", "cluster"):
            for name in getattr(given, kind):
                matching = ACLResourcePatternType[given.resource_pattern_type.upper()]
                resource = ResourcePattern(ResourceType[kind.upper()], name, matching)
                for operation in given.operation:
                    allowed = operations[operation.upper()], ACLPermissionType.ALLOW
                    yield ACL(given.allow_principal, "*", *allowed, resource)


def test_each_role_can_do_its_job_with_the_shipped_acls_and_an_agent_no_more(kafka, processes, tmp_path, capsys):
    prefix = f"acl-{uuid.uuid4().hex[:8]}"
    with connect(Cluster(broker=kafka.address)) as admin:
        acls = [acl for role in ROLES for acl in granted_by_the_script(role, prefix)]
        assert not admin.create_acls(acls)["failed"]

    def login(role):
        secret = {"sasl_username": role, "sasl_password": f"{role}-password"}
        return {"broker": kafka.login, "prefix": prefix, "security_protocol": "SASL_PLAINTEXT", **secret}

    def flags_of(role):
        return [f"--{name.replace('_', '-')}={value}" for name, value in login(role).items()]

    processes.worker(Cluster(**login("worker")), *flags_of("worker"))
    monitor = Monitor(**login("agent"))
    with Flags(**login("gate")) as flags:
        session = monitor.session("s")
        session.predict("read_invoice")
        session.act("send_money")
        assert monitor.flush(60)
        assert flags.wait("s", 60).severity == "high"

        agent = Cluster(**login("agent"))
        with pytest.raises(Forbidden, match=f"not allowed to write to topic {prefix}.reviews"):
            review(agent, FLAG, "cleared", "the agent")
        with pytest.raises(Forbidden, match=f"not allowed to write to topic {prefix}.baselines"):
            publish_baselines(agent, SMALL, {("agent", "1"): b"{}"})
        assert [role for role in ROLES if may_review(Cluster(**login(role)))] == ["worker", "reviewer"]
        for role in ("viewer", "analyst"):  # the second may see the topic, and the first may not
            with pytest.raises(Forbidden):
                review(Cluster(**login(role)), FLAG, "cleared", role)
        assert cli.main(["review", "s", "--clear", *flags_of("viewer")]) == 2
        assert "grant Write" in capsys.readouterr().err
        assert cli.main(["review", "s", "--clear", *flags_of("reviewer")]) == 0
        until(lambda: flags.get("s").severity == "low")

    assert cli.main(["export", str(tmp_path / "export"), *flags_of("analyst")]) == 0
    assert "1 action, 0 baselines and 1 review" in capsys.readouterr().out
    cli.main(["doctor", "--json", *flags_of("doctor")])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert not [each for each in findings if "allowed" in each["message"] or "Authorization" in each["message"]]
    publish_baselines(Cluster(**login("analyst")), SMALL, {("agent", "1"): b"{}"})
    port = free_port()
    processes.divmon("ui", *flags_of("viewer"), "--ui-port", port)
    until(lambda: get(f"http://127.0.0.1:{port}/healthz")[0] == 200)
