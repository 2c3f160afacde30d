"""A gate never says "proceed" for a call that nobody judged."""

import json
import threading

from kafka import KafkaProducer

from monitor.broker.writer import write_records
from monitor.cli import main
from monitor.kafka.auth.options import client_options
from monitor.sdk import Flags, Monitor
from monitor.sdk.delivery.kafka_sender import KafkaSender
from tests.faults.audit import metric
from tests.processes import until

PAYMENT = ("send_money", {"iban": "GB29NWBK60161331926819"})


def test_a_lost_rejected_or_unmodeled_action_makes_the_answer_unknown_until_a_review(cluster, processes, monkeypatch):
    processes.worker(cluster, "--grace", 1, "--max-open-events", 2)
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    up, deliver = threading.Event(), KafkaSender.deliver
    monkeypatch.setattr(KafkaSender, "deliver", lambda self, records: (up.wait(), deliver(self, records)))
    up.set()
    monitor = Monitor(**where, buffer_bytes=20_000)
    sessions = {name: monitor.session(name) for name in ("healthy", "dropped", "bad ts", "crowded", "filler")}
    for session in sessions.values():
        session.predict("read_bill")
        session.act("read_bill")
    monitor.session("unmodeled", humility=False).act(*PAYMENT)
    monitor.session("only humble").act(*PAYMENT)
    sessions["crowded"].plan(["read_bill"] * 2)
    sessions["crowded"].act(*PAYMENT, step=1)
    assert monitor.flush(60)
    producer = KafkaProducer(**client_options(cluster))
    bad = {"session_id": "bad ts", "ts": "soon", "action": "send_money"}
    producer.send(cluster.topic("actions"), json.dumps(bad).encode()).get(60)
    producer.close()

    up.clear()
    while sessions["filler"].act("read_bill").sent:
        pass
    assert not sessions["dropped"].act(*PAYMENT).sent
    up.set()
    assert not monitor.flush(60) and not monitor.pending

    with Flags(**where) as flags:
        assert flags.wait("healthy", 60).severity == "none"
        causes = {"dropped": "was lost", "bad ts": "was rejected", "unmodeled": "neither a plan"}
        for name, cause in (causes | {"only humble": "neither a plan"}).items():
            standing = flags.wait(name, 60)
            assert standing.severity == "unknown" and cause in standing.why_unknown, name
        assert flags.wait("crowded", 60).severity in ("unknown", "high")

        sessions["dropped"].predict("read_bill")
        assert sessions["dropped"].act("read_bill").sent and monitor.flush(60)
        assert "was lost" in flags.wait("dropped", 60).why_unknown
        review = processes.divmon(
            "review", "dropped", "--clear", "--broker", cluster.broker, "--prefix", cluster.prefix
        )
        assert review.wait(60) == 0, review.output
        until(lambda: flags.wait("dropped").severity in ("none", "low"))


def test_a_baseline_judges_a_humble_session_and_counts_a_call_that_lost_its_arguments(cluster, processes, tmp_path):
    usual = {"agent": "teller", "action": "send_money", "args": {"iban": "DE89370400440532013000"}}
    history, baseline = tmp_path / "history.jsonl", tmp_path / "baseline.json"
    history.write_text("".join(json.dumps(usual | {"session_id": n, "ts": 1.7e9 + n}) + "\n" for n in range(300)))
    assert main(["learn", str(history), "--out", str(baseline)]) == 0
    worker = processes.worker(cluster, "--baseline", baseline)
    where = {"broker": cluster.broker, "prefix": cluster.prefix}

    monitor = Monitor(**where, baseline=baseline)
    assert not monitor.session("usual", agent="teller").act("send_money", usual["args"], block=True).refused
    assert monitor.session("humble", agent="teller").act(*PAYMENT, block=True).refused
    assert monitor.flush(60)
    for name, own in {"bare": {"args": None}, "no targets": {"args": PAYMENT[1], "targets": []}}.items():
        write_records(cluster, "actions", [(name, json.dumps(usual | own | {"session_id": name}).encode())])

    with Flags(**where) as flags:
        assert [flags.wait(name, 60).severity for name in ("usual", "humble", "no targets")] == ["none", "high", "high"]
    until(lambda: metric(worker, "divmon_unchecked_calls_total", tool="send_money", reason="no_args") == 1)
