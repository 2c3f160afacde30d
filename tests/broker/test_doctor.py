import json

import pytest
from kafka import KafkaProducer

from monitor import cli
from monitor.config.settings import WorkerSettings
from monitor.doctor import workers
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.reader import Reader
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.sdk import Monitor
from tests.processes import free_port, get, until


@pytest.fixture
def doctor(cluster, capsys):
    def run(*arguments):
        status = cli.main(["doctor", "--broker", cluster.broker, "--prefix", cluster.prefix, *arguments])
        return status, capsys.readouterr().out

    return run


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(workers, "LISTEN_SECONDS", 0.4)
    monkeypatch.setattr(workers, "OPEN_SECONDS", 0.1)


def send_pairs(cluster, count):
    producer = KafkaProducer(**client_options(cluster))
    for number in range(count):
        event = {"session_id": f"s{number % 5}", "step": number, "action": "read", "ts": 1767225600 + number}
        for role, delay in zip(INPUTS, (0, 0.5), strict=True):
            value = json.dumps(event | {"ts": event["ts"] + delay}).encode()
            producer.send(cluster.topic(role), value, event["session_id"].encode())
    producer.close()


def test_a_healthy_deployment_and_then_one_without_a_worker(cluster, processes, doctor, monkeypatch):
    worker = processes.worker(cluster)
    send_pairs(cluster, 40)
    report = json.loads(until(lambda: "all input is read" in (out := doctor("--json")[1]) and out))
    assert report["ok"]
    assert [finding for finding in report["findings"] if finding["level"] != "ok"] == []
    checks = "sessions broker transactions topics workers rules partitions retention replication lag format keys clocks"
    assert [finding["check"] for finding in report["findings"]] == [*checks.split(), "pairing", "tools"]

    worker.terminate()
    worker.wait(30)
    send_pairs(cluster, 10)
    monkeypatch.setattr(workers, "LISTEN_SECONDS", 0.6)
    status, out = doctor()
    assert status == 1
    assert "No worker has reported for" in out
    assert "about 20 input records to read" in out


def test_workers_and_agents_whose_rules_differ_are_named(cluster, processes, doctor, tmp_path):
    (config := tmp_path / "rules.toml").write_text('[tools.pay]\nallow = ["a", "b"]\ntargets = ["x", "y", "z"]\n')
    # A port decides no outcome, so it is no difference.
    alike = [processes.worker(cluster, "--config", config, *port) for port in ([], ["--otlp-port", free_port()])]
    for agent, own in {"current": {"config": str(config)}, "stale": {}}.items():
        monitor = Monitor(broker=cluster.broker, prefix=cluster.prefix, **own)
        monitor.session(agent=agent).act("read_file", block=True)
        assert monitor.flush(60)

    def said(words):
        findings = json.loads(doctor("--json")[1])["findings"]
        if any(words in each["message"] for each in findings):
            return [(each["level"], each["message"]) for each in findings if each["check"] == "rules"]
        return None

    (workers_level, message), (agents_level, stale) = until(lambda: said("2 workers on"))
    assert (workers_level, agents_level, "of agent stale" in stale) == ("ok", "warn", True)
    assert all(
        f'divmon_rules_info{{digest="{message.split()[-1]}"}}' in get(each.url + "/metrics")[1] for each in alike
    )

    alike[1].terminate()
    processes.worker(cluster, "--config", config, "--otlp-trace-wait", 5)
    assert until(lambda: said("the workers' rules differ"))[0][0] == "fail"


def test_it_creates_and_writes_nothing(cluster, doctor, impatient):
    def state():
        with connect(cluster) as admin, Reader(cluster, [*INPUTS, "progress", "dead-letters"]) as reader:
            names = sorted(name for name in admin.list_topics() if name.startswith(cluster.prefix))
            return names, reader.ends(), admin.list_group_offsets(cluster.group)

    status, out = doctor()
    assert (status, state()[0]) == (1, [])
    assert "remedy: check --prefix, or start `divmon run`" in out
    ensure_topics(cluster, WorkerSettings(partitions=2, replication=1))
    send_pairs(cluster, 500)
    before = state()
    assert "20 records sampled" in doctor("--sample", "10")[1]
    assert state() == before


def test_topics_that_would_lose_records_and_a_transaction_left_open(cluster, doctor, impatient):
    wrong = {
        "predictions": (3, {"cleanup.policy": "compact"}),
        "actions": (2, {"retention.ms": "3600000"}),
        "state": (2, {"cleanup.policy": "compact,delete"}),
        "routed": (1, {}),
        "flags": (2, {}),
        "progress": (1, {}),
    }
    with connect(cluster) as admin:
        for role, (partitions, configs) in wrong.items():
            wanted = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
            admin.create_topics({cluster.topic(role): wanted}, wait_for_metadata=True)
    ensure_topics(cluster, WorkerSettings(replication=1))
    producer = KafkaProducer(**client_options(cluster), transactional_id=cluster.prefix)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(cluster.topic("actions"), b"{}", partition=1).get(30)
    status, out = doctor("--json")
    producer.abort_transaction()
    producer.close()
    found = [
        f"{each['level']} {each['message']}".replace(cluster.prefix + ".", "") for each in json.loads(out)["findings"]
    ]
    assert status == 1
    for expected in (
        "fail predictions is compacted",
        "warn predictions has 3 partitions for 2 shards",
        "warn actions keeps records for 60 min",
        "fail state is not just compacted",
        "fail routed has 1 partition for 2 shards",
        "warn flags is not compacted",
        "fail progress is not stamped by the broker",
        "warn an open transaction holds back actions partition 1",
    ):
        assert any(line.startswith(expected) for line in found), expected


def test_an_unreachable_broker_gets_one_plain_message(processes):
    address = f"127.0.0.1:{free_port()}"
    doctor = processes.divmon("doctor", "--broker", address)
    assert doctor.wait(30) == 2
    cause = "connection refused; check --broker, and that it is up"
    assert doctor.output == f"divmon: cannot reach a Kafka broker at {address}: {cause}\n"
