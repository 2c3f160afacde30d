"""The SDK's producer, against a real broker."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from random import Random

import pytest

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.kafka.admin import connect
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import Reader
from monitor.sdk import Monitor, signatures
from monitor.sdk.delivery import kafka_sender
from tests.processes import free_port, until
from tests.sdk.records import wander


def where(cluster):
    return {"broker": cluster.broker, "prefix": cluster.prefix}


def read(cluster, *roles):
    with Reader(cluster, roles) as reader:
        return [record for batch in reader.backlog() for record in batch]


def test_the_worker_finds_what_the_sessions_found(cluster, processes):
    monitor = Monitor(**where(cluster), partitions=3)
    sessions = [monitor.session(agent="x", behaviors=["a"], capabilities=["a", "b"]) for _ in range(12)]
    assert monitor.flush(60)  # it has created the topics, with no worker there
    processes.worker(cluster, "--grace", 3)
    for seed, session in enumerate(sessions):
        with session:
            wander(session, Random(seed), 25)
    assert monitor.flush(60) and not monitor.dropped
    for record in read(cluster, "predictions", "actions"):
        assert record.key.decode() == json.loads(record.value)["session_id"]
        assert record.partition == partition_of(3, record.key.decode())
    ours = {signature.id: signature for session in sessions for signature in session.signatures}
    theirs = signatures(timeout=30, **where(cluster))
    assert len(ours) > 20 and {s.id: s for _, s in zip(ours, theirs, strict=False)} == ours


def test_a_worker_that_starts_late_gets_the_same_over_http(cluster, processes):
    port = free_port()
    monitor = Monitor(url=f"http://127.0.0.1:{port}", http_token="s3cret")
    sessions = [monitor.session(agent="x", behaviors=["a"], capabilities=["a", "b"]) for _ in range(4)]
    for seed, session in enumerate(sessions):
        with session:
            wander(session, Random(seed), 100)
    processes.worker(cluster, "--grace", 3, "--otlp-port", port, "--http-token", "s3cret")
    assert monitor.flush(60)
    ours = {signature.id: signature for session in sessions for signature in session.signatures}
    theirs = signatures(timeout=30, **where(cluster))
    assert len(ours) > 20 and {s.id: s for _, s in zip(ours, theirs, strict=False)} == ours


@pytest.mark.parametrize("fault", ["restart", "freeze"])
def test_an_outage_loses_nothing_and_puts_no_action_before_its_prediction(tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setattr(kafka_sender, "_SILENT_SECONDS", 0.5)
    monkeypatch.setattr("monitor.throttled._logged_at", {})
    with EmbeddedBroker(tmp_path, 0) as broker:
        cluster = Cluster(broker=broker.address)
        threads = set(threading.enumerate())
        monitor = Monitor(**where(cluster))
        sessions = [monitor.session() for _ in range(5)]

        def work(steps):
            for step in steps:
                for session in sessions:
                    session.predict("a", step=step)
                    assert session.act("a", step=step).kind == "matched"

        work(range(50))
        assert monitor.flush(60)
        needed = len(set(threading.enumerate()) - threads)
        work(range(50, 100))
        broker.stop() if fault == "restart" else os.killpg(broker.keeper.pid, signal.SIGSTOP)
        try:
            work(range(100, 300))
            until(lambda: "cannot deliver records to Kafka" in caplog.text)
            assert not monitor.flush(0)
        finally:
            broker.start() if fault == "restart" else os.killpg(broker.keeper.pid, signal.SIGCONT)
        assert monitor.flush(60) and not monitor.dropped
        until(lambda: len(set(threading.enumerate()) - threads) <= needed, 10)  # no producer that was given up lives on

        first = {}
        for record in read(cluster, "predictions", "actions"):
            first.setdefault((record.role, record.key, json.loads(record.value).get("step")), record)
        for key in (session.id.encode() for session in sessions):
            assert all(first["predictions", key, n].time <= first["actions", key, n].time for n in range(300))
            for role in ("predictions", "actions"):
                offsets = [first[role, key, step].offset for step in range(300)]
                assert offsets == sorted(offsets)


AGENT = """
import multiprocessing, os, sys
from monitor.sdk import Monitor

monitor = Monitor()
monitor.session().act("parent")
if sys.argv[1:]:
    assert monitor.flush(60)
    monitor.session().act("buffered")
    if not os.fork():
        monitor.session().act("child")
        sys.exit()
    os.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: monitor.session().act("process"))
    child.start()
    child.join()
    monitor.session().act("last")
"""


def run_agent(cluster, *arguments):
    environment = {**os.environ, "DIVMON_BROKER": cluster.broker, "DIVMON_PREFIX": cluster.prefix}
    command = [sys.executable, "-W", "ignore", "-c", AGENT, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr


def test_it_flushes_at_exit_and_works_after_a_fork(cluster):
    assert run_agent(cluster, "fork") == ""
    actions = sorted(json.loads(record.value)["action"] for record in read(cluster, "actions"))
    assert actions == ["buffered", "child", "last", "parent", "process"]


def test_an_agent_with_no_broker_still_exits_and_says_what_was_lost():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        errors = run_agent(Cluster(broker=f"127.0.0.1:{dead.getsockname()[1]}"))
    assert "cannot deliver records to Kafka" in errors and "2 records were not delivered before exit" in errors
    assert "Traceback" not in errors


@pytest.mark.skipif("DIVMON_TEST_BROKER" not in os.environ, reason="the embedded broker has no limit on records")
def test_a_record_too_large_for_its_topic_does_not_hold_up_the_rest(cluster):
    with connect(cluster) as admin:
        wanted = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": "30000"}}
        admin.create_topics({cluster.topic("actions"): wanted})
    monitor = Monitor(**where(cluster))
    session = monitor.session()
    for step, text in enumerate(["x", "x" * 50_000, "x"]):
        session.act("a", {"text": text}, step=step)
    assert monitor.flush(60)
    sent = [json.loads(record.value).get("args") for record in read(cluster, "actions")]
    assert sent == [{"text": "x"}, None, {"text": "x"}]
