"""Bad records and runaway producers, with the worker's memory capped at 1 GB."""

import asyncio
import json
import os
import resource
import sys

import pytest
from aiokafka import AIOKafkaProducer

from monitor.core.rules import Rules
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.sdk import Flags
from tests.core.driver import A, P
from tests.faults.audit import metric, read, values
from tests.faults.traffic import Sent, sent
from tests.processes import get, until

pytestmark = pytest.mark.slow

PAIR = [sent(P(1, "a", step=1)), sent(A(2, "b", step=1))]


@pytest.fixture
def capped(cluster, processes):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    # numpy's linear algebra, which the monitor does not use, reserves memory for each core.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return lambda *arguments: processes.worker(cluster, *arguments, preexec_fn=cap, env=environment)


def create(cluster, role, max_bytes):
    options = {"num_partitions": 2, "replication_factor": 1, "configs": {"max.message.bytes": str(max_bytes)}}
    with connect(cluster) as admin:
        admin.create_topics({cluster.topic(role): options})


def headers(record):
    return {name: value.decode() for name, value in record.headers}


def test_a_gate_does_not_say_proceed_after_a_rejected_action_on_any_partition(cluster, feeder, processes):
    processes.worker(cluster)
    names = [f"s{n}" for n in range(8)]
    feeder.send(sent(make(1, "read", session_id=name)) for name in names for make in (P, A))
    with Flags(broker=cluster.broker, prefix=cluster.prefix) as flags:
        assert {flags.wait(name, 60).severity for name in names} == {"none"}
        feeder.send(sent(A("never", "send_money", session_id=name), "none") for name in names)
        until(lambda: all(flags.get(name).flag.unjudged for name in names))
        assert {flags.wait(name, 0.1).severity for name in names} == {"unknown"}


def test_each_bad_record_is_a_dead_letter_and_the_job_goes_on(cluster, feeder, capped):
    worker = capped()
    bad = {
        b"\xff\xfe": "not_utf8",
        b"secret words": "not_json",
        b"": "not_json",
        None: "not_json",
        sent(P(10**400)).value: "invalid_field",
        sent(P(1, ["secret"])).value: "invalid_field",
        sent(P(1, type="self-model-scope-receipt")).value: "invalid_field",
        sent(P(1, type="secretive")).value.replace(b"secretive", b"odd"): "unknown_type",
        sent(P(1, args="x" * (1 << 20))).value: "record_too_large",
        sent(P(1, "x" * 1025)).value: "name_too_long",
        b"[" * 500_000 + b"]" * 500_000: "too_deep",
    }
    feeder.send([*(Sent("predictions", value, b"key") for value in bad), *PAIR])
    until(lambda: values(cluster, "signatures"))

    letters = read(cluster, "dead-letters")
    assert {letter.value: headers(letter)["reason"] for letter in letters} == bad
    source = {(record.partition, record.offset): record for record in read(cluster, "predictions")}
    for letter in letters:
        about = headers(letter)
        assert about["topic"] == cluster.topic("predictions")
        assert source[int(about["partition"]), int(about["offset"])].value == letter.value
        assert letter.key == b"key"
    assert metric(worker, "divmon_rejected_total", stream="predictions") == len(bad)
    assert metric(worker, "divmon_events_total") == len(bad) + 2
    assert "secret" not in worker.output + get(worker.url + "/metrics")[1]


def test_what_is_too_large_for_its_topic_is_cut_and_not_lost(cluster, feeder, capped):
    for role in ("dead-letters", "signatures", "routed"):
        create(cluster, role, 100_000)
    capped("--include-args")
    noise = os.urandom(150_000)
    wide = {noise[n : n + 50].hex(): 1 for n in range(0, len(noise), 50)}
    astray = [sent(P(1, session_id=f"far-{n}", args=noise.hex()))._replace(key=b"x") for n in range(6)]
    feeder.send([Sent("actions", noise, b"key"), *astray, sent(P(1, args=wide)), sent(A(2, args={}))])

    (signature,) = until(lambda: values(cluster, "signatures"))
    assert (signature["kind"], len(signature["differing_args"])) == ("different_args", 100)
    letters = read(cluster, "dead-letters")
    (cut,) = [letter for letter in letters if letter.key == b"key"]
    assert noise.startswith(cut.value)
    assert headers(cut)["truncated"] == str(len(noise))
    assert {headers(letter)["reason"] for letter in letters if letter.key == b"x"} == {"record_too_large"}


def test_a_runaway_session_outgrows_a_record_and_meets_its_limit(cluster, feeder, capped):
    worker = capped("--grace", 1)
    feeder.send(sent(P(1, step=step, args={"text": os.urandom(500).hex()})) for step in range(10_005))
    until(lambda: metric(worker, "divmon_rejected_total", reason="too_many_open_events") == 5)
    assert [json.loads(letter.value)["step"] for letter in read(cluster, "dead-letters")] == list(range(10_000, 10_005))
    worker.terminate()
    worker.wait(15)

    worker = capped("--grace", 1)
    assert metric(worker, "divmon_open_events") == 10_000
    feeder.send([sent(A(2, step=0)), sent(A(3, "b", step=9999))])
    until(lambda: metric(worker, "divmon_outcomes_total") == 2)
    assert metric(worker, "divmon_outcomes_total", outcome="matched") == 1


@pytest.mark.skipif(
    not os.environ.get("DIVMON_TEST_BROKER"), reason="the embedded broker would answer one fetch with all 774 MB"
)
def test_a_session_of_large_predictions_meets_its_limit_of_bytes(cluster, feeder, capped):
    feeder.send((sent(P(1, step=step, args={"text": "x" * 900_000})) for step in range(860)), slab=10)
    worker = capped()
    kept = Rules().max_session_bytes // 900_000
    until(lambda: metric(worker, "divmon_rejected_total", reason="session_too_large") == 860 - kept, 240)
    worker.kill()
    assert metric(capped(), "divmon_open_events") == kept


def test_a_session_that_the_core_fails_on_stops_no_other(cluster, feeder, processes):
    failing = (
        "import runpy; from monitor.core.judging.judge import Judge; Judge.pair = lambda *_: 1 / 0\n"
        "runpy.run_module('monitor', run_name='__main__')"
    )
    worker = processes.worker(cluster, command=[sys.executable, "-c", failing])
    feeder.send(PAIR)
    until(lambda: metric(worker, "divmon_rejected_total", stream="actions", reason="internal_error"))
    feeder.send([sent(P(1, session_id="other")), sent(A(2, session_id="other"))])
    until(lambda: metric(worker, "divmon_outcomes_total", outcome="matched"))
    assert {flag["session_id"]: flag["severity"] for flag in values(cluster, "flags")} == {
        "s": "unknown",
        "other": "none",
    }
    assert "ZeroDivisionError" in worker.output


def test_confluents_framing_with_an_id_and_with_a_guid(cluster, feeder, processes):
    frames = b"\0" + (7).to_bytes(4), b"\1" + bytes(range(16))
    feeder.send(each._replace(value=frame + each.value) for frame, each in zip(frames, PAIR, strict=True))
    processes.worker(cluster)
    assert [each["kind"] for each in until(lambda: values(cluster, "signatures"))] == ["different_action"]


def test_agent_names_without_end(cluster, feeder, capped):
    """DIVMON_TEST_AGENT_NAMES raises the count."""
    agents = int(os.environ.get("DIVMON_TEST_AGENT_NAMES", 20_000))
    worker = capped()
    feeder.send(
        sent(event(n + 1, action, session_id=f"s{n % 100}", step=n, agent=f"agent-{n}"))
        for n in range(agents)
        for event, action in ((P, "a"), (A, "a" if n < agents - 1 else "b"))
    )
    until(lambda: worker.ready() and metric(worker, "divmon_outcomes_total") == agents, 200, pause=1)
    assert metric(worker, "divmon_outcomes_total", agent="other") >= agents - 1000
    assert [signature["agent"] for signature in values(cluster, "signatures")] == [f"agent-{agents - 1}"]


def test_records_without_a_kafka_time_are_paired_or_refused(cluster, feeder, capped):
    async def send():
        async with AIOKafkaProducer(**client_options(cluster, asynchronous=True)) as producer:
            for record in (*PAIR, Sent("actions", b'{"session_id":"s","action":"a"}', b"s")):
                await producer.send_and_wait(cluster.topic(record.stream), record.value, record.key, timestamp_ms=-1)

    asyncio.run(send())
    capped()
    until(lambda: values(cluster, "signatures"))
    assert [headers(letter)["detail"] for letter in read(cluster, "dead-letters")] == ["`ts` is missing"]
