import asyncio
import gzip
import json
import os
import socket
import subprocess
import sys
import tracemalloc
import urllib.request
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from prometheus_client.parser import text_string_to_metric_families

from monitor.broker.embedded import EmbeddedBroker
from monitor.broker.writer import Writer, write_records
from monitor.config.cluster import Cluster
from monitor.config.settings import HttpSettings, Settings, WorkerSettings
from monitor.core.results import Received
from monitor.errors import DivmonError
from monitor.garbage import uncollected
from monitor.ingest import otlp
from monitor.ingest.spans.nodes import decode_record
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics
from monitor.sdk import Monitor
from tests.ingest.bodies import JSON, PROTOBUF, START, as_protobuf, encode, one_by_one, span, tool_span
from tests.ingest.intake import Intake
from tests.processes import free_port, get, until

ROLES = ["predictions", "actions", "spans", "dead-letters"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "otel_actions.py"


@asynccontextmanager
async def intake(cluster, **http):
    """Gives a function that posts a body, and returns the status and the body of the answer."""
    port = free_port()
    ensure_topics(cluster, WorkerSettings(partitions=3, replication=1), ROLES)
    settings = Settings(cluster=cluster, http=HttpSettings(otlp_port=port, **http))
    async with otlp.serve(settings, 2), aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

        async def post(body, content_type=PROTOBUF, path="/v1/traces", **headers):
            headers = {"Content-Type": content_type} | {k.replace("_", "-"): v for k, v in headers.items()}
            async with client.post(path, data=body, headers=headers) as response:
                assert response.content_type == (JSON if content_type == JSON or path == "/v1/records" else PROTOBUF)
                return response.status, await response.read()

        yield post


def stored(cluster, role="actions"):
    with Reader(cluster, [role]) as reader:
        return [record for batch in reader.backlog() for record in batch]


def staged(cluster):
    """The actions that a worker makes of the spans topic."""
    stage = Intake()
    for record in stored(cluster, "spans"):
        stage.stage.add(Received(record.value), stage.now)
    return stage.finish()


def export(port, body, content_type=PROTOBUF, **headers):
    headers["Content-Type"] = content_type
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/traces", body, headers)
    with urllib.request.urlopen(request, timeout=30) as answer:
        assert answer.status == 200


def samples(workers, name):
    pages = ([line for line in get(each.url + "/metrics")[1].splitlines() if line.startswith(name)] for each in workers)
    families = (family for page in pages for family in text_string_to_metric_families("\n".join(page)))
    return [sample for family in families for sample in family.samples]


def total(workers, name):
    return sum(sample.value for sample in samples(workers, name))


def outcomes(workers):
    counted = (Counter({each.labels["outcome"]: each.value}) for each in samples(workers, "divmon_outcomes_total"))
    return sum(counted, Counter())


def test_spans_are_in_kafka_when_the_answer_comes(cluster):
    async def run():
        async with intake(cluster) as post:
            spans = [tool_span(f"s{n % 7}", start=START - n * 1000) for n in range(70)]
            assert await post(gzip.compress(encode(spans[35:])), Content_Encoding="gzip") == (200, b"")
            assert await post(encode(spans[:35], JSON), JSON) == (200, b"{}")
            assert await post(b"") == await post(encode([span({})])) == (200, b"")
            return staged(cluster)

    assert Counter(action["session_id"] for action in asyncio.run(run())) == {f"s{n}": 10 for n in range(7)}
    assert {record.partition for record in stored(cluster, "spans")} == {0, 1}  # the third belongs to no shard


def rows(*records):
    return b"".join(each if isinstance(each, bytes) else json.dumps(each).encode() + b"\r\n" for each in records)


def test_records_reach_their_topics_in_the_order_that_the_sdk_keeps(cluster, monkeypatch):
    writes, write = [], Writer.write

    async def noted(writer, placed):
        await write(writer, placed)
        writes.append([json.loads(value)["n"] for records in placed.values() for _, value, _ in records])

    monkeypatch.setattr(Writer, "write", noted)
    kinds = ["prediction", "prediction", "action", "prediction", "action", "action", "session-end"]
    body = rows(*({"type": kind, "session_id": 7.0, "action": "ls", "n": n} for n, kind in enumerate(kinds)))

    async def run():
        async with intake(cluster) as post:
            for attempt, headers in enumerate([{"Idempotency_Key": "a"}] * 2 + [{}] * 2):
                zipped = gzip.compress(b"\xef\xbb\xbf" + body, mtime=attempt)
                status, answer = await post(zipped, "text/plain", "/v1/records", Content_Encoding="gzip", **headers)
                assert (status, json.loads(answer)) == (
                    200,
                    {"predictions": 4, "actions": 3, "rejected": 0, "errors": []},
                )

    asyncio.run(run())
    assert writes == [[0, 1], [2], [3], [4, 5], [6]] * 3
    assert [(each.key, each.partition) for each in stored(cluster)] == [(b"7", partition_of(3, "7"))] * 9


def test_a_bad_row_is_named_and_hides_no_other(cluster, monkeypatch):
    monkeypatch.setattr(otlp.records, "MOST_ROWS", 10)
    call = {"type": "action", "session_id": "s1", "action": "pay"}
    body = rows(call, b"\n", b"{oops\n", call | {"ts": "never"}, call | {"args": {"note": "x" * (3 << 20)}}, call)

    async def run():
        async with intake(cluster, http_token="secret") as unauthorised:

            async def post(body, token="secret"):
                status, answer = await unauthorised(body, JSON, "/v1/records", Authorization=f"Bearer {token}")
                return status, json.loads(answer)

            status, answer = await post(body)
            assert (status, answer["rejected"], [each["line"] for each in answer["errors"]]) == (200, 3, [3, 4, 5])
            assert answer["predictions"] + answer["actions"] == 2
            assert (await post(body, "wrong"))[0] == 401
            assert (await post(rows(*[call] * 11)))[0] == 413
            status, answer = await post(json.dumps([call], indent=1).encode())
            assert (status, "JSON Lines" in answer["message"]) == (400, True)

    asyncio.run(run())
    own = [json.loads(record.value) for record in stored(cluster) if record.key == b"s1"]
    assert [(each.get("ts"), each.get("past_limit")) for each in own] == [
        (None, None),
        ("never", None),
        (None, True),
        (None, None),
    ]
    assert [record.value for record in stored(cluster) if not record.key] == [b"{oops"]
    (letter,) = stored(cluster, "dead-letters")
    assert dict(letter.headers)["reason"] == b"record_too_large"


def test_partial_success_and_refusals(cluster, caplog):
    async def chunks():
        for _ in range(11):
            yield bytes(1000)

    async def run():
        async with intake(cluster, otlp_max_bytes=10_000, http_token="secret") as unauthorised:

            async def post(*arguments, **headers):
                return await unauthorised(*arguments, Authorization="Bearer secret", **headers)

            mixed = [tool_span("early", start=0), tool_span("early", start=0), tool_span()]
            status, body = await post(encode(mixed))
            partial = ExportTraceServiceResponse.FromString(body).partial_success
            assert (status, partial.rejected_spans) == (200, 2)
            assert "no start time" in partial.error_message
            in_json = json.loads((await post(encode(mixed, JSON), JSON))[1])
            assert in_json == {"partialSuccess": {"rejectedSpans": "2", "errorMessage": partial.error_message}}

            good = encode([tool_span("refused")])
            for expected, word, answer in [
                (401, "--http-token", unauthorised(good)),
                (400, "Protobuf", post(good[:-1])),
                (400, "gzip", post(gzip.compress(good)[:-9], Content_Encoding="gzip")),
                (404, "/v1/traces", post(good, PROTOBUF, "/v1/logs")),
                (413, "otlp_max_bytes", post(bytes(10_001))),
                (413, "otlp_max_bytes", post(chunks())),
                (413, "otlp_max_bytes", post(gzip.compress(bytes(5_000_000)), Content_Encoding="gzip")),
                (415, "gzip", post(good, Content_Encoding="zstd")),
                (415, JSON, post(good, "text/plain")),
            ]:
                status, body = await answer
                assert status == expected
                assert word in Status.FromString(body).message
            status, body = await post(b"{", JSON)
            assert (status, list(json.loads(body))) == (400, ["message"])

    asyncio.run(run())
    assert [(each["session_id"], each.get("unjudged")) for each in staged(cluster)] == [("early", "rejected")] * 2 + [
        ("s1", None)
    ]
    assert caplog.text.count("no start time") == 1
    letters = stored(cluster, "dead-letters")
    assert [(dict(letter.headers)["reason"], b"early" in letter.value) for letter in letters] == [
        (b"bad_span", True)
    ] * 4


@pytest.mark.slow
def test_a_request_that_is_retried_through_an_outage_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setattr(otlp.receiver, "KAFKA_SECONDS", 0.3)
    long = encode([tool_span(start=START + n, trace_id=(n + 1).to_bytes(16)) for n in range(300)])

    async def run(broker, cluster):
        async with intake(cluster, otlp_max_bytes=60_000) as post:

            async def retried(body):
                async with asyncio.timeout(60):
                    while (status := (await post(body))[0]) == 503:
                        await asyncio.sleep(0.05)
                return status

            assert await retried(encode([tool_span("before")])) == 200
            await asyncio.to_thread(broker.stop)
            assert [(await post(long))[0] for _ in range(2)] == [503, 503]
            assert (await post(encode([tool_span("no room")])))[0] == 503
            await asyncio.to_thread(broker.start)
            assert [await retried(long) for _ in range(2)] == [200, 200]

    with EmbeddedBroker(tmp_path, 0) as broker:
        cluster = Cluster(broker=broker.address)
        asyncio.run(run(broker, cluster))
        fragments = [each for record in stored(cluster, "spans") for each in decode_record(record.value).fragments]
        assert (sum(each.open for each in fragments), len(staged(cluster))) == (2, 301)


@pytest.mark.parametrize("status", [400, 413, 503, "INVALID_ARGUMENT", "UNAVAILABLE"])
def test_a_refused_body_is_freed_without_the_garbage_collector(cluster, monkeypatch, status):
    async def away(*_):
        await asyncio.sleep(60)

    monkeypatch.setattr(otlp.receiver, "KAFKA_SECONDS", 0.01)
    monkeypatch.setattr(Writer, "write", away)
    size, port = 4 << 20, free_port()
    readable = encode([tool_span(extra={"padding": "x" * size})])
    body = {413: gzip.compress(readable * 3), 503: readable, "UNAVAILABLE": readable}.get(status, readable[:-1])

    def over_grpc():
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            return call.future(body).code().name

    async def run():
        async with intake(cluster, otlp_max_bytes=2 * size, otlp_grpc_port=port) as post:
            tracemalloc.start()
            for _ in range(8):
                if isinstance(status, str):
                    assert await asyncio.to_thread(over_grpc) == status
                else:
                    assert (await post(body, Content_Encoding="gzip" if status == 413 else "identity"))[0] == status
            return tracemalloc.get_traced_memory()[0]

    try:
        with uncollected():
            assert asyncio.run(run()) < 2.5 * size
    finally:
        tracemalloc.stop()


def test_it_refuses_to_start_with_one_plain_message(cluster):
    async def start(**http):
        async with otlp.serve(Settings(cluster=cluster, http=HttpSettings(**http)), 2):
            pass

    with pytest.raises(DivmonError, match="--http-token"):
        asyncio.run(start(http_host="0.0.0.0", otlp_port=0))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(DivmonError, match="another --otlp-port"):
        asyncio.run(start(otlp_port=taken.getsockname()[1]))


@pytest.mark.slow
def test_spans_of_the_real_exporter_pair_with_a_plan_and_the_example_runs(cluster, processes):
    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    worker = processes.worker(cluster, "--otlp-port", port)
    variables = {"DIVMON_BROKER": cluster.broker, "DIVMON_PREFIX": cluster.prefix}
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint
    example = subprocess.Popen([sys.executable, EXAMPLE], env=os.environ | variables, stdout=subprocess.PIPE, text=True)

    conventions = {
        "genai": (
            {"gen_ai.operation.name": "execute_tool"},
            "gen_ai.conversation.id gen_ai.tool.name gen_ai.tool.call.arguments",
        ),
        "openinference": ({"openinference.span.kind": "TOOL"}, "session.id tool.name input.value"),
    }
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(endpoint + "/v1/traces", compression=Compression.Gzip)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    monitor = Monitor(broker=cluster.broker, prefix=cluster.prefix)
    diverging = {}
    for name, (marker, keys) in conventions.items():
        with monitor.session(name, agent=name) as session, tracer.start_as_current_span("the agent's run"):
            session.plan([("search", {"q": "a"}), ("send", {"to": "ann"})])
            for tool, args in [("search", {"q": "a", "limit": 5}), ("send", {"to": "eve"})]:
                attributes = marker | dict(zip(keys.split(), (name, tool, json.dumps(args)), strict=True))
                with tracer.start_as_current_span(tool, attributes=attributes) as call:
                    diverging[name] = f"{call.get_span_context().span_id:016x}"
    assert monitor.flush()
    provider.shutdown()

    def counted(agent, outcome):
        return f'divmon_outcomes_total{{agent="{agent}",domain="unknown",outcome="{outcome}"}} 1'

    wanted = [counted(name, outcome) for name in conventions for outcome in ("matched", "different_args")]
    until(lambda: all(line in get(worker.url + "/metrics")[1] for line in wanted))
    assert "different_args: send_email" in example.communicate(timeout=60)[0]
    assert example.returncode == 0
    signatures = [json.loads(record.value) for record in stored(cluster, "signatures")]
    found = [
        (each["session_id"], each["action_id"], each["differing_args"])
        for each in signatures
        if each["agent"] in conventions
    ]
    assert sorted(found) == [(name, span_id, ["to"]) for name, span_id in diverging.items()]


def test_grpc_takes_the_real_exporters_spans_and_refuses_as_http_does(cluster):
    port = free_port()
    ensure_topics(cluster, WorkerSettings(partitions=3, replication=1), ROLES)
    token = (("authorization", "Bearer secret"),)

    def send():
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = GrpcSpanExporter(f"http://127.0.0.1:{port}", headers=token, compression=grpc.Compression.Gzip)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        attributes = {"openinference.span.kind": "TOOL", "session.id": "s1", "input.value": '{"q": "a"}'}
        provider.get_tracer("test").start_span("search", attributes=attributes).end()
        provider.shutdown()

        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            call = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            answer = call(encode([tool_span(start=0)]), metadata=token)
            assert ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans == 1
            good, large = encode([tool_span("refused")]), encode([tool_span("refused", args="x" * 5_000_000)])
            for expected, body, options in [
                (grpc.StatusCode.UNAUTHENTICATED, good, {}),
                (grpc.StatusCode.INVALID_ARGUMENT, good[:-1], {"metadata": token}),
                (grpc.StatusCode.RESOURCE_EXHAUSTED, large, {"metadata": token}),
                (grpc.StatusCode.RESOURCE_EXHAUSTED, large, {"metadata": token, "compression": grpc.Compression.Gzip}),
            ]:
                with pytest.raises(grpc.RpcError) as refusal:
                    call(body, timeout=30, **options)
                assert refusal.value.code() == expected

    async def run():
        http = HttpSettings(otlp_grpc_port=port, otlp_max_bytes=10_000, http_token="secret")
        async with otlp.serve(Settings(cluster=cluster, http=http), 2):
            await asyncio.to_thread(send)

    asyncio.run(run())
    actions = [each for each in staged(cluster) if "action" in each]
    assert [(each["session_id"], each["action"], each["args"]) for each in actions] == [("s1", "search", {"q": "a"})]


@pytest.mark.slow
def test_a_call_waits_through_a_crash_for_a_parent_that_another_worker_takes(cluster, processes):
    http_port, grpc_port = free_port(), free_port()
    first = processes.worker(cluster, "--otlp-port", http_port)
    labels = [{"session.id": f"s{number}", "agent.name": "clerk"} for number in range(8)]
    roots = [span(each, trace_id=number.to_bytes(16)) for number, each in enumerate(labels, 1)]
    export(http_port, encode([tool_span(None, parent=root, trace_id=root.trace_id) for root in roots]))
    until(lambda: total([first], "divmon_spans_waiting") == len(roots))
    first.kill()

    second = processes.worker(cluster, "--otlp-grpc-port", grpc_port)
    until(lambda: total([second], "divmon_spans_waiting") == len(roots))
    assert stored(cluster) == []
    with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
        channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(encode(roots), timeout=30)
    until(lambda: len(stored(cluster)) >= len(roots) and not total([second], "divmon_spans_waiting"))
    actions = [json.loads(record.value) for record in stored(cluster)]
    assert sorted((each["session_id"], each["agent"]) for each in actions) == [tuple(each.values()) for each in labels]


@pytest.mark.slow
def test_every_case_of_spans_gives_what_is_wanted(cluster, processes, cases):
    """Each span goes alone, as it ends, to one of two workers in turn: to one in JSON, to the other in Protobuf."""
    ports = free_port(), free_port()
    workers = [processes.worker(cluster, "--otlp-port", port, "--grace", 6) for port in ports]
    until(lambda: all(total([worker], "divmon_shards") == 1 and worker.ready() for worker in workers))
    folders = sorted(path.parent for path in cases.glob("*/actions.otlp.json"))
    assert folders
    for folder in folders:
        before, wanted = outcomes(workers), Counter(json.loads((folder / "want.json").read_text()))
        predictions = list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))
        requests = one_by_one((folder / "actions.otlp.json").read_text())
        ends = {each["session_id"]: requests[-1][0] / 1e9 + 1 for each in predictions}
        predictions += [{"type": "session-end", "session_id": name, "ts": ts} for name, ts in ends.items()]
        write_records(cluster, "predictions", [(p["session_id"], json.dumps(p).encode()) for p in predictions])
        for number, (_, request) in enumerate(requests):
            export(ports[1], as_protobuf(request)) if number % 2 else export(ports[0], request, JSON)
        count = (before + wanted).total()
        until(lambda count=count: outcomes(workers).total() >= count and not total(workers, "divmon_sessions"))
        assert (outcomes(workers) - before, total(workers, "divmon_spans_waiting")) == (wanted, 0), folder.name
    assert stored(cluster, "dead-letters") == []
