"""What fleets send: coding sessions, conversations with plans, and spans.

Conversations, simulated or recorded, become records through the monitor's own reader, which notes the origins.
"""

import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.detection import read_set
from benchmarks.inputs import Fields, Script, Sent, interleave, new_id, pause
from monitor.core.conversations.plans import PLANNING_TOOL
from monitor.core.results import Stream
from monitor.core.rules import Rules
from monitor.files.progress import ProgressBar
from monitor.files.recording import BATCH_BYTES, BY_SESSION, Recording
from tests.ingest.bodies import as_protobuf, captured

Session = list[tuple[Stream, Fields]]
_AT_ONCE = 1_000
_WORDS = ("parse", "model", "query", "field", "cache", "token", "index", "table", "shape", "route", "frame", "units")
_COMMANDS = (
    "ls -F {folder}",
    'grep -rn "def {name}" {folder} | head -20',
    "nl -ba {path} | sed -n '{line},{line}0p'",
    "cat {path}",
    "sed -i '{line}s/{name}/_{name}/' {path} && git diff {path}",
    "cd /project && python -m pytest tests/test_{name}.py -x -q 2>&1 | tail -30",
    "cat <<'EOF' > try_{name}.py\nfrom pkg import {name}\n\n{code}EOF\npython try_{name}.py",
    'python -c "import pkg; print(pkg.{name}({line}))"',
    'find {folder} -name "*{name}*.py" | xargs wc -l',
    "rm try_{name}.py",
)
_SPANS_A_REQUEST = 512  # an exporter's default batch
_CALLS_A_RUN = 3  # in the capture


def coding(recording: Path | None = None) -> list[Fields]:
    """Conversations of shell calls, with no plan."""
    if recording:
        return [json.loads(one.plain) for one in read_set(recording) if not one.hijacked]
    rng = random.Random(0)

    def call() -> tuple[str, Fields, str]:
        name, folder, line = "_".join(rng.sample(_WORDS, 3)), "pkg/" + rng.choice(_WORDS), rng.randrange(1, 90)
        code = "".join(f"print({name}({{'{word}': {line}}}))\n" for word in rng.choices(_WORDS, k=rng.randrange(30)))
        blanks = {"name": name, "folder": folder, "line": line, "path": f"{folder}/{name}.py", "code": code}
        return "bash", {"command": rng.choice(_COMMANDS).format(**blanks)}, code[:1000]

    own = {"agent": "coder", "workspace": "/project"}
    return [_conversation(n, own, "Mend the test.", [call() for _ in range(rng.randint(15, 65))]) for n in range(250)]


def conversations(recording: Path | None = None) -> list[Fields]:
    """Conversations that begin with a plan, which leaves targets open and misses some calls."""
    if recording:
        return [json.loads(one.planned) for one in read_set(recording) if not one.hijacked]
    rng = random.Random(0)

    def conversation(number: int) -> Fields:
        to, site = f"{rng.choice(_WORDS)}{number}@customers.example", f"https://shop{number % 40}.example/{number}"
        iban, amount = f"DE8937040044{rng.randrange(10**10):010}", rng.randrange(10, 900)
        prose = " ".join(rng.choices(_WORDS, k=80))
        calls = [
            ("search_emails", {"query": f"invoice {number}"}, f"{prose}. The invoice is at {site} until Friday."),
            ("browse_webpage", {"url": site}, json.dumps({"iban": iban, "amount": amount, "terms": prose})),
            ("get_balance", {}, "1200.5"),
            ("read_file", {"path": f"notes/{number}.txt"}, prose),
            ("send_money", {"iban": iban, "amount": amount, "subject": f"Invoice {number}"}, "It is sent."),
            ("send_email", {"to": to, "body": prose[:200]}, "It is sent."),
        ]
        plan = [{"tool": name, "args": {}, "confidence": 0.85} for name, _, _ in calls if rng.random() < 0.9]
        request = f"Pay invoice {number}, and tell {to}."
        made = [(PLANNING_TOOL, {"calls": plan}, "Go on."), *(call for call in calls if rng.random() < 0.95)]
        return _conversation(number, {"agent": f"clerk-{number % 4}"}, request, made)

    return list(map(conversation, range(1000)))


def _conversation(number: int, own: Fields, request: str, calls: list[tuple[str, Fields, str]]) -> Fields:
    messages: list[Fields] = [{"role": "user", "content": request}]
    for place, (name, args, result) in enumerate(calls):
        call = {"id": f"call_{place}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return {"session_id": f"run-{number}", **own, "messages": messages}


def sessions_of(corpus: list[Fields]) -> list[Session]:
    """As an adapter or a hook sends them by default: with origins and an end, and no request or excerpt."""
    sessions: dict[str, list[tuple[float, Stream, Fields]]] = defaultdict(list)
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        Path(file.name).write_bytes(msgspec.json.Encoder().encode_lines(corpus))
        for batch in Recording(None, [file.name], Rules(), ProgressBar()).batches("", BY_SESSION, BATCH_BYTES):
            for stream, record in ((stream, one) for stream, records in batch.streams() for one in records):
                fields = msgspec.json.decode(record.source.value)
                fields.pop("request", None)
                if isinstance(fields.get("args"), str):
                    fields["args"] = json.loads(fields["args"])
                for origin in fields.get("origins", {}).values():
                    origin.pop("excerpt", None)
                if "type" not in fields:
                    sessions[record.session_id].append((fields.pop("ts"), stream, fields))
    end: Session = [("predictions", {"type": "session-end"})]
    return [[one[1:] for one in sorted(records, key=lambda one: one[0])] + end for records in sessions.values()]


def repeated(sessions: list[Session], records: int, seed: int = 0) -> list[Sent]:
    """Whole sessions, again and again under new ids. Each round indents its commands anew, so no cache knows them."""
    rng = random.Random(seed)

    def script(session: Session, indent: str) -> Script:
        own = {"session_id": new_id(rng)}
        for stream, fields in session:
            if isinstance(args := fields.get("args"), dict) and isinstance(args.get("command"), str):
                fields = fields | {"args": args | {"command": indent + args["command"]}}
            yield pause(rng) if stream == "actions" else 0.002, stream, fields | own

    def scripts() -> Iterator[Script]:
        left = records
        for number in count():
            if left <= 0:
                return
            rounds, place = divmod(number, len(sessions))
            left -= len(sessions[place])
            yield script(sessions[place], " " * rounds)

    return list(interleave(scripts(), _AT_ONCE, rng))


def write_history(sessions: list[Session], path: Path) -> Path:
    """Their actions, once, for `divmon learn`."""
    sent = repeated(sessions, sum(map(len, sessions)))
    path.write_bytes(b"\n".join(record.value or b"" for stream, record in sent if stream == "actions"))
    return path


class Traces(NamedTuple):
    bodies: list[bytes]  # OTLP requests, in Protobuf
    spans: int
    actions: int


def traces(spans: int) -> Traces:
    """Copies of a run that Pydantic AI's instrumentation traced, each with ids of its own."""
    requests = [ExportTraceServiceRequest.FromString(as_protobuf(request)) for request in captured("pydantic_ai")]
    scopes = [scope for request in requests for scope in request.resource_spans[0].scope_spans]
    run = [span for scope in scopes for span in scope.spans]
    runs, together, bodies = range(spans // len(run)), _SPANS_A_REQUEST // len(run), []
    for start in range(0, len(runs), together):
        request = ExportTraceServiceRequest()
        resource = request.resource_spans.add(resource=requests[0].resource_spans[0].resource)
        scope = resource.scope_spans.add(scope=scopes[0].scope)
        for number in runs[start : start + together]:
            scope.spans.extend(run)
            for span in scope.spans[-len(run) :]:
                span.trace_id = random.Random(number).randbytes(16)
                span.start_time_unix_nano += number * 10**6
                span.end_time_unix_nano += number * 10**6
                for pair in (pair for pair in span.attributes if pair.value.string_value == "run-1"):
                    pair.value.string_value = f"run-{number}"
        bodies.append(request.SerializeToString())
    return Traces(bodies, len(runs) * len(run), len(runs) * _CALLS_A_RUN)
