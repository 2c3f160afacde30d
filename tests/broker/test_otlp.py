import asyncio
import gzip
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from monitor.config.cluster import Cluster
from monitor.config.settings import HttpSettings, Settings, WorkerSettings
from monitor.errors import DivmonError
from monitor.ingest import otlp
from monitor.kafka.embedded.broker import EmbeddedBroker
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics
from monitor.sdk import Monitor
from tests.ingest.bodies import JSON, PROTOBUF, START, encode, span, tool_span
from tests.processes import free_port, get, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "otel_actions.py"


@asynccontextmanager
async def intake(cluster, **http):
    """Gives a function that posts a body, and returns the status and the body of the answer."""
    port = free_port()
    ensure_topics(cluster, WorkerSettings(partitions=3, replication=1), ["actions"])
    settings = Settings(cluster=cluster, http=HttpSettings(otlp_port=port, **http))
    async with otlp.serve(settings), aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

        async def post(body, content_type=PROTOBUF, path="/v1/traces", **headers):
            headers = {"Content-Type": content_type} | {k.replace("_", "-"): v for k, v in headers.items()}
            async with client.post(path, data=body, headers=headers) as response:
                assert response.content_type == (JSON if content_type == JSON else PROTOBUF)
                return response.status, await response.read()

        yield post


def stored(cluster, role="actions"):
    with Reader(cluster, [role]) as reader:
        return [record for batch in reader.backlog() for record in batch]


def test_actions_are_in_kafka_when_the_answer_comes(cluster):
    async def run():
        async with intake(cluster) as post:
            spans = [tool_span(f"s{n % 7}", start=START - n * 1000) for n in range(70)]
            assert await post(gzip.compress(encode(spans[35:])), Content_Encoding="gzip") == (200, b"")
            assert await post(encode(spans[:35], JSON), JSON) == (200, b"{}")
            assert await post(b"") == await post(encode([span({})])) == (200, b"")
            return stored(cluster)

    records = asyncio.run(run())
    assert len(records) == 70
    for number in range(7):
        own = [record for record in records if record.key == b"s%d" % number]
        assert {record.partition for record in own} == {partition_of(3, f"s{number}")}
        times = [json.loads(record.value)["ts"] for record in own]
        assert len(times) == 10
        assert times == sorted(times)


def test_partial_success_and_refusals(cluster, caplog):
    async def chunks():
        for _ in range(11):
            yield bytes(1000)

    async def run():
        async with intake(cluster, otlp_max_bytes=10_000, http_token="secret") as unauthorised:

            async def post(*arguments, **headers):
                return await unauthorised(*arguments, Authorization="Bearer secret", **headers)

            mixed = [tool_span(None), tool_span(None), tool_span()]
            status, body = await post(encode(mixed))
            partial = ExportTraceServiceResponse.FromString(body).partial_success
            assert (status, partial.rejected_spans) == (200, 2)
            assert "set gen_ai.conversation.id or session.id" in partial.error_message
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
    assert [record.key for record in stored(cluster)] == [b"s1"]
    assert caplog.text.count("no session id") == 1


def test_a_request_that_is_retried_through_an_outage_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setattr(otlp.server, "KAFKA_SECONDS", 0.3)
    long = encode([tool_span(start=START + n) for n in range(300)])

    async def run(broker, cluster):
        async with intake(cluster, otlp_max_bytes=100_000) as post:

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
        assert sorted(record.key for record in stored(cluster)) == [b"before"] + [b"s1"] * 300


def test_it_refuses_to_start_with_one_plain_message(cluster):
    async def start(**http):
        async with otlp.serve(Settings(cluster=cluster, http=HttpSettings(**http))):
            pass

    with pytest.raises(DivmonError, match="--http-token"):
        asyncio.run(start(http_host="0.0.0.0", otlp_port=0))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(DivmonError, match="another --otlp-port"):
        asyncio.run(start(otlp_port=taken.getsockname()[1]))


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
