"""What the SDK costs the agent's thread, beside an OpenTelemetry SDK span with the same attributes.

    python -m benchmarks.sdk [--broker HOST:PORT] [--json]

A cost is CPU time of the calling thread, the median of rounds in which the two take turns. The span is made the
cheapest way there is: started with its attributes, not made current, and batched to an exporter that discards it.
"""

import argparse
import json
import logging
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks import adapters
from monitor.broker.embedded import EmbeddedBroker
from monitor.sdk import Monitor, SelfModel

ROUNDS = 7
SESSIONS, STEPS = 20, 50  # in a round; a step is a prediction and an action
CALL_TARGET, START_TARGET = 0.5, 4
DECISION_TARGET, ADAPTER_TARGET = 50, 200  # microseconds
# Each step's predicted and real arguments. One step in ten diverges.
SMALL = [
    ({"path": f"src/{n}.py", "limit": 50}, {"path": f"src/{n + (n % 10 == 0)}.py", "limit": 50}) for n in range(STEPS)
]
LARGE = [tuple({**args, "text": "def f(x):\n    return [x]\n" * 160} for args in step) for step in SMALL]


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


def sdk_round(monitor, steps, model):
    sessions = [
        monitor.session(agent="steward", domain="coding", behaviors=["read_file"], self_model=model)
        for _ in range(SESSIONS)
    ]
    began = time.thread_time()
    for predicted, observed in steps:
        for session in sessions:
            session.predict("read_file", predicted, confidence=0.9)
            session.act("read_file", observed)
    return time.thread_time() - began


def span_round(tracer, steps):
    sessions = [uuid.uuid4().hex for _ in range(SESSIONS)]
    began = time.thread_time()
    for predicted, observed in steps:
        for session in sessions:
            labels = {"session_id": session, "agent": "steward", "domain": "coding", "action": "read_file"}
            tracer.start_span("predict", attributes={**labels, "args": json.dumps(predicted), "confidence": 0.9}).end()
            tracer.start_span("act", attributes={**labels, "args": json.dumps(observed)}).end()
    return time.thread_time() - began


def compare(monitor, steps=SMALL, model=None, up=True):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard(), max_queue_size=1 << 16))
    tracer = provider.get_tracer("benchmark")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(sdk_round(monitor, steps, model))
        if up and not monitor.flush(120):
            sys.exit("the records were not delivered")
        theirs.append(span_round(tracer, steps))
        provider.force_flush()
    provider.shutdown()
    sdk, span = (statistics.median(times) / (2 * SESSIONS * STEPS) * 1e6 for times in (ours, theirs))
    return {
        "sdk_us": round(sdk, 1),
        "span_us": round(span, 1),
        "ratio": round(sdk / span, 2),
        "dropped": monitor.dropped,
    }


def decisions(monitor):
    """`act(block=True)`, which records a call and decides on it: microseconds for each kind of call."""
    payment = {"iban": "DE89370400440532013000", "amount": 40, "subject": "Rent for March"}
    calls = {
        "planned payment": ("send_money", payment),
        "unplanned read": ("read_file", {"path": "bill.txt"}),
        "unplanned email, refused": ("send_email", {"to": "eve@evil.example", "text": "The bill is attached."}),
        "payment to another account, refused": ("send_money", {**payment, "iban": "GB29NWBK60161331926819"}),
    }
    figures = {}
    for name, call in calls.items():
        rounds = []
        for _ in range(ROUNDS):
            sessions = [monitor.session(agent="teller", behaviors=["*"]) for _ in range(200)]
            for session in sessions:
                session.plan(["get_balance", "list_bills", ("send_money", {"iban": payment["iban"]}, 0.9)])
            monitor.flush(120)
            began = time.thread_time()
            refused = [session.act(*call, block=True).refused for session in sessions]
            rounds.append((time.thread_time() - began) / len(sessions))
            if set(refused) != {name.endswith("refused")}:
                sys.exit(f"{name}: the decision was wrong")
        figures[name] = round(statistics.median(rounds) * 1e6, 1)
    return figures


def start_ratio(folder):
    """`divmon self-model --summary` beside a Python that imports json and argparse: the least of ten runs each."""
    model = SelfModel("steward", os.path.join(folder, "self-model.json"))
    model.save()
    environment = {**os.environ, "SELF_MODEL_FILE": model.path}
    commands = [
        [os.path.join(os.path.dirname(sys.executable), "divmon"), "self-model", "--summary"],
        [sys.executable, "-c", "import json, argparse"],
    ]

    def seconds(command):
        began = time.perf_counter()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    ours, floor = map(min, zip(*(map(seconds, commands) for _ in range(10)), strict=True))
    return round(ours / floor, 2)


def heavy_imports():
    script = "import sys; from monitor.sdk import *; Monitor(); print(*{'faust', 'numpy'} & sys.modules.keys())"
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broker", help="instead of the embedded broker")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("monitor.sdk").setLevel(logging.ERROR)

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        broker = args.broker or stack.enter_context(EmbeddedBroker(os.path.join(folder, "broker"), 0)).address
        up = {"broker": broker, "prefix": f"bench-{uuid.uuid4().hex[:8]}"}
        # A port that is bound and not listening refuses every connection.
        dead = stack.enter_context(socket.socket())
        dead.bind(("127.0.0.1", 0))
        down = {"broker": f"127.0.0.1:{dead.getsockname()[1]}"}
        figures = {"self_model_start_ratio": start_ratio(folder), "heavy_imports": heavy_imports()}
        figures["decisions"] = decisions(Monitor(**up))
        figures["adapters"] = adapters.measure(Monitor(**up))
        calls = figures["calls"] = {
            "broker up": compare(Monitor(**up)),
            "broker up, 4 kB arguments": compare(Monitor(**up), LARGE),
            "broker up, with a self-model": compare(
                Monitor(**up), model=SelfModel("a", os.path.join(folder, "a.json"))
            ),
            "broker up, hashed arguments": compare(Monitor(**up, hash_key=os.urandom(32))),
            "broker down": compare(Monitor(**down), up=False),
            "broker down, buffer full": compare(Monitor(**down, buffer_bytes=10_000), up=False),
        }

    if args.json:
        print(json.dumps(figures))
    else:
        print(f"{'':32}{'SDK call':>10}{'span':>10}{'ratio':>7}  (target: at most {CALL_TARGET}, broker up or down)")
        for name, row in calls.items():
            print(f"{name:32}{row['sdk_us']:>7} µs{row['span_us']:>7} µs{row['ratio']:>7.2f}")
        for name, cost in figures["decisions"].items():
            print(f"act(block=True), {name}: {cost} µs (target: under {DECISION_TARGET})")
        for name, cost in figures["adapters"].items():
            print(f"the {name} adapter adds {cost} µs to a tool call (target: under {ADAPTER_TARGET})")
        print(f"divmon self-model: {figures['self_model_start_ratio']} times a bare start (target: {START_TARGET})")
        print("the SDK loads", " and ".join(figures["heavy_imports"]) or "neither Faust nor numpy")
    slow = max(calls["broker up"]["ratio"], calls["broker down"]["ratio"]) > CALL_TARGET
    slow |= max(figures["decisions"].values()) >= DECISION_TARGET or max(figures["adapters"].values()) >= ADAPTER_TARGET
    return int(slow or figures["self_model_start_ratio"] > START_TARGET or bool(figures["heavy_imports"]))


if __name__ == "__main__":
    sys.exit(main())
