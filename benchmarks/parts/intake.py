"""What spans cost a worker, from the request to the outcome."""

import asyncio
import io
import json
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import aiohttp
import grpc
import msgspec
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import report
from benchmarks.inputs import stepped
from benchmarks.options import Options
from benchmarks.process import Process, Usage
from benchmarks.topics import scratch
from benchmarks.worker import Worker, free_port
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.topics import ensure_topics
from tests.ingest.bodies import as_protobuf, captured

SPANS = 100_000
_SPANS_A_REQUEST = 512  # an exporter's default batch
_WARM_UP = 4  # requests
_RUNS_AT_ONCE = 20
_CALLS_A_RUN = 3
_GRACE = 2
_INTAKE_ONLY = Path(__file__).parents[1] / "contenders" / "intake_only.py"
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class Traffic(NamedTuple):
    scope: str
    spans: Iterator[tuple[Span, int]]  # each with the number of actions that it reports


def tool_spans(count: int) -> Traffic:
    """Each is an action that names its own session."""

    def spans() -> Iterator[tuple[Span, int]]:
        records = (record.value or b"" for stream, record in stepped(2 * count) if stream == "actions")
        for number, action in enumerate(map(msgspec.json.decode, records), 1):
            span = Span(name=f"execute_tool {action['action']}", trace_id=Random(number).randbytes(16))
            span.span_id = number.to_bytes(8)
            span.start_time_unix_nano = round(action["ts"] * 1e9)
            span.end_time_unix_nano = span.start_time_unix_nano + 10**7
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.conversation.id": action["session_id"],
                "gen_ai.agent.name": action["agent"],
                "gen_ai.tool.name": action["action"],
                "gen_ai.tool.call.arguments": json.dumps(action["args"]),
            }
            for key, value in attributes.items():
                span.attributes.add(key=key).value.string_value = value
            yield span, 1

    return Traffic("benchmark", spans())


def runs_of(capture: str) -> Callable[[int], Traffic]:
    """Copies of a run that a real instrumentation traced, each with its own ids. Several are under way at once."""

    def traffic(count: int) -> Traffic:
        requests = [ExportTraceServiceRequest.FromString(as_protobuf(request)) for request in captured(capture)]
        scopes = [scope for request in requests for scope in request.resource_spans[0].scope_spans]
        run = [span for scope in scopes for span in scope.spans]
        groups = range(0, count // len(run), _RUNS_AT_ONCE)
        together = (zip(*(_copy(run, first + n) for n in range(_RUNS_AT_ONCE)), strict=True) for first in groups)
        return Traffic(scopes[0].scope.name, chain.from_iterable(chain.from_iterable(together)))

    return traffic


def _copy(run: list[Span], number: int) -> Iterator[tuple[Span, int]]:
    trace_id, shift = Random(number).randbytes(16), number * 10**6
    for original in run:
        span = Span()
        span.CopyFrom(original)
        span.trace_id = trace_id
        span.start_time_unix_nano += shift
        span.end_time_unix_nano += shift
        for pair in span.attributes:
            if pair.value.string_value == "run-1":
                pair.value.string_value = f"run-{number}"
        yield span, _CALLS_A_RUN if original is run[-1] else 0


class Row(NamedTuple):
    title: str
    traffic: Callable[[int], Traffic]
    transport: str


_TOOLS, _PYDANTIC = "Tool spans alone", "Pydantic AI's traces"
_ROWS = {
    "tool-spans": Row(_TOOLS, tool_spans, "Protobuf"),
    "tool-spans-json": Row(_TOOLS, tool_spans, "JSON"),
    "traces": Row(_PYDANTIC, runs_of("pydantic_ai"), "Protobuf"),
    "traces-json": Row(_PYDANTIC, runs_of("pydantic_ai"), "JSON"),
    "traces-grpc": Row(_PYDANTIC, runs_of("pydantic_ai"), "gRPC"),
    "langchain": Row("OpenInference's traces of LangChain", runs_of("openinference_langchain"), "Protobuf"),
    "late-session": Row("Vercel AI's traces, whose root names the session", runs_of("vercel_ai"), "Protobuf"),
}
ROWS = tuple(_ROWS)


class Request(NamedTuple):
    body: bytes
    spans: int
    actions: int


def requests_of(traffic: Traffic, in_json: bool) -> Iterator[Request]:
    while batch := list(islice(traffic.spans, _SPANS_A_REQUEST)):
        request = ExportTraceServiceRequest()
        resource = request.resource_spans.add()
        resource.resource.attributes.add(key="service.name").value.string_value = "billing"
        scope = resource.scope_spans.add(spans=[span for span, _ in batch])
        scope.scope.name = traffic.scope
        body = _as_json(request) if in_json else request.SerializeToString()
        yield Request(body, len(batch), sum(actions for _, actions in batch))


def _as_json(request: ExportTraceServiceRequest) -> bytes:
    document = MessageToDict(request, use_integers_for_enums=True)
    written = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for fields, span in zip(written, request.resource_spans[0].scope_spans[0].spans, strict=True):
        fields.update(traceId=span.trace_id.hex(), spanId=span.span_id.hex(), parentSpanId=span.parent_span_id.hex())
    return msgspec.json.encode(document)


async def run(options: Options) -> None:
    table = []
    for name, row in _ROWS.items():
        if options.wants(name):
            count = max(options.scaled(SPANS), 3 * _WARM_UP * _SPANS_A_REQUEST)
            requests = list(requests_of(row.traffic(count), row.transport == "JSON"))
            runs: dict[bool, list[Usage]] = {False: [], True: []}
            for whole in [False, True] * options.runs:
                with scratch(options.cluster) as cluster:
                    runs[whole].append(await _measure(cluster, row.transport, requests, whole))
            report.progress(f"{name}: done")
            measured = requests[_WARM_UP:]
            spans = sum(request.spans for request in measured)
            table.append(
                (
                    row.title,
                    row.transport,
                    f"{sum(len(request.body) for request in measured) / spans:,.0f}",
                    f"{sum(request.actions for request in measured) / spans:.2f}",
                    report.spread(spans / used.cpu for used in runs[False]),
                    report.spread(spans / used.cpu for used in runs[True]),
                    report.spread(used.memory / report.MB for used in runs[True]),
                )
            )
    report.table(
        "OTLP intake",
        ("", "sent as", "bytes a span", "actions a span", "spans / CPU-s, intake", "whole worker", "peak MB"),
        table,
        f"One exporter sends {_SPANS_A_REQUEST} spans a request, without a pause. Tool spans alone are simulated; the "
        "traces are copies of one captured run. The intake's work ends when Kafka has the request. The whole worker's "
        f"includes the span stage and ends with the last outcome, under a grace of {_GRACE} s.",
    )


async def _measure(cluster: Cluster, transport: str, requests: list[Request], whole: bool) -> Usage:
    """What all but the first few requests cost a whole worker, or a process that has nothing but the intake."""
    port = free_port()
    flag = "--otlp-grpc-port" if transport == "gRPC" else "--otlp-port"
    process: Process = Worker(cluster, flag, port, "--grace", _GRACE)
    if not whole:
        ensure_topics(cluster, WorkerSettings(), ["actions", "spans"])
        process = Process(sys.executable, _INTAKE_ONLY, cluster.broker, cluster.prefix, transport, port)

    async def listens() -> bool:
        return "taking OTLP traces" in process.output

    async with AsyncExitStack() as stack:
        stack.enter_context(process)
        await (process.ready() if isinstance(process, Worker) else process.until(listens, "listening"))
        send = await _sender(stack, transport, port)
        for request in requests[:_WARM_UP]:
            await send(request.body)
        before = process.usage()
        for request in requests[_WARM_UP:]:
            await send(request.body)
        if isinstance(process, Worker):
            await _until_judged(process, sum(request.actions for request in requests))
        return process.usage().since(before)


async def _sender(stack: AsyncExitStack, transport: str, port: int) -> Callable[[bytes], Awaitable[object]]:
    if transport == "gRPC":
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(f"127.0.0.1:{port}"))
        return channel.unary_unary(_EXPORT)  # type: ignore[no-any-return]
    client = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True))
    headers = {"Content-Type": "application/json" if transport == "JSON" else "application/x-protobuf"}

    async def post(body: bytes) -> bytes:
        async with client.post("/v1/traces", data=io.BytesIO(body), headers=headers) as answer:
            return await answer.read()

    return post


async def _until_judged(worker: Worker, actions: int) -> None:
    async def judged() -> bool:
        return await worker.total("divmon_outcomes_total") >= actions

    await asyncio.sleep(_GRACE + 1)  # a scrape costs the worker CPU too
    await worker.until(judged, "judging every action", pause=1)
    outcomes = (await worker.counters())["outcome"]
    if +outcomes != Counter(unmodeled_action=actions):
        raise DivmonError(f"spans with {actions:,} calls gave these outcomes: {dict(+outcomes)}")
