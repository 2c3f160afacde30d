"""Workers that take spans and records over HTTP."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import time
import urllib.error
from pathlib import Path

import pytest

from monitor.sdk import Flags, Monitor
from tests.broker.test_otlp import export, outcomes, stored, total
from tests.ingest.bodies import JSON, PROTOBUF, chat_span, encode, span, tool_span
from tests.processes import free_port, until

pytestmark = pytest.mark.slow

CLERK = {"gen_ai.agent.name": "clerk"}
PAYMENT = {"to": "eve@example.net"}


def planned(cluster, names, plan):
    monitor = Monitor(broker=cluster.broker, prefix=cluster.prefix)
    sessions = [monitor.session(name, agent="clerk") for name in names]
    for session in sessions:
        session.plan(plan)
    assert monitor.flush(60)
    return monitor, sessions


def share(workers):
    until(lambda: all(total([worker], "divmon_shards") == 1 and worker.ready() for worker in workers))


def test_a_gate_has_no_known_answer_but_high_once_a_payment_was_exported(cluster, processes):
    port = free_port()
    share([processes.worker(cluster, "--otlp-port", port, "--grace", 4), processes.worker(cluster, "--grace", 4)])
    names = [f"s{number}" for number in range(6)]
    planned(cluster, names, ["read_file"])
    with Flags(broker=cluster.broker, prefix=cluster.prefix) as flags:
        for number, name in enumerate(names):
            until(lambda name=name: flags.wait(name).severity == "none")
            labels = [{"session.id": name} | CLERK, {"session.id": name}, {}][number % 3]
            root = span({"session.id": name} | CLERK, trace_id=(number + 1).to_bytes(16))
            place = {"parent": root, "trace_id": root.trace_id, "start": time.time_ns()}
            export(port, encode([tool_span(None, "send_money", PAYMENT, labels, **place)]))
            assert flags.wait(name, 1.5).severity in (("high", "unknown") if labels else ("unknown",))
            export(port, encode([root]))
            assert flags.wait(name, 60).severity == "high"


def test_spans_that_are_retried_on_another_worker_give_no_signature(cluster, processes):
    ports = free_port(), free_port()
    share(workers := [processes.worker(cluster, "--otlp-port", port) for port in ports])
    planned(cluster, ["s1"], [("read_file", {"n": n}) for n in range(512)])
    calls = [tool_span(args={"n": n}, start=time.time_ns(), trace_id=(n + 1).to_bytes(16)) for n in range(512)]
    for port in ports:
        export(port, encode(calls))
    with Flags(broker=cluster.broker, prefix=cluster.prefix) as flags:
        assert flags.wait("s1", 60).severity == "none"
    until(lambda: outcomes(workers) == {"matched": 512})
    assert (len(stored(cluster)), stored(cluster, "signatures")) == (512, [])


def test_a_late_span_meets_its_plan_on_a_worker_without_a_port(cluster, processes):
    port = free_port()
    share(workers := [processes.worker(cluster, "--grace", 1, *more) for more in ([], ["--otlp-port", port])])
    names = [f"s{number}" for number in range(8)]
    monitor, sessions = planned(cluster, names, [("send_money", PAYMENT)])
    began = time.time_ns()
    for session in sessions:
        session.revise(["read_file"])
    assert monitor.flush(60)
    time.sleep(3)
    export(port, encode([tool_span(name, "send_money", PAYMENT, start=began) for name in names]))
    until(lambda: outcomes(workers).total() >= len(names))
    assert (outcomes(workers)["matched"], stored(cluster, "signatures")) == (len(names), [])


def test_refused_requests_and_finished_traces_neither_fill_memory_nor_lose_a_waiting_call(cluster, processes):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    port, environment = free_port(), os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    options = "--otlp-port", port, "--otlp-max-bytes", 16 << 20, "--partitions", 8
    worker = processes.worker(cluster, *options, preexec_fn=cap, env=environment)
    roots = [span({"session.id": f"waits-{n}"} | CLERK, trace_id=bytes([n + 1] * 16)) for n in range(16)]
    export(port, encode([tool_span(None, "pay", PAYMENT, parent=root, trace_id=root.trace_id) for root in roots]))

    too_large, unreadable = (gzip.compress(b"x" * (megabytes << 20)) for megabytes in (17, 15))
    for body, content_type, status in [(too_large, PROTOBUF, 413), (unreadable, JSON, 400)] * 50:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            export(port, body, content_type, **{"Content-Encoding": "gzip"})
        assert refusal.value.status == status

    # A trace for each second of an hour. Its bulk is in the model's answer, since the hour passes within one grace,
    # for which a session holds its actions.
    answer = [("read_file", {"text": "x" * 150_000})]
    for minute in range(60):
        ends = [span({"session.id": f"s{n}"} | CLERK, trace_id=(60 * minute + n + 1).to_bytes(16)) for n in range(60)]
        places = [{"parent": root, "trace_id": root.trace_id} for root in ends]
        inside = [each for place in places for each in (chat_span(answer, **place), tool_span(None, **place))]
        export(port, encode(inside + ends))
        until(lambda minute=minute: total([worker], "divmon_events_total") >= 60 * (minute - 5))

    assert total([worker], "divmon_spans_waiting") == len(roots)
    export(port, encode(roots))
    until(lambda: total([worker], "divmon_events_total") == 3600 + len(roots))
    payments = [json.loads(record.value) for record in stored(cluster) if b"pay" in record.value]
    assert {each["session_id"]: each["args"] for each in payments} == {f"waits-{n}": PAYMENT for n in range(16)}


def test_the_typescript_example(cluster, processes):
    if not shutil.which("tsx"):
        pytest.skip("needs tsx, from npm")
    processes.worker(cluster, "--otlp-port", port := free_port(), "--http-token", "secret")
    variables = {"DIVMON_URL": f"http://127.0.0.1:{port}", "DIVMON_HTTP_TOKEN": "secret"}
    example = Path(__file__).parents[2] / "examples" / "records.mts"
    subprocess.run(["tsx", example], env=os.environ | variables, check=True, timeout=60)
    (signature,) = (json.loads(record.value) for record in until(lambda: stored(cluster, "signatures")))
    assert (signature["kind"], signature["differing_args"], signature["severity"]) == ("different_args", ["to"], "high")
