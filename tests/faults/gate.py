"""Asks a gate about sessions that have just made a high call, while two workers are busy.

A third of the calls come as spans, which name their session and agent, only their session, or neither.

python -m tests.faults.gate --broker HOST:PORT --calls 1000
"""

import argparse
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from random import Random

from monitor.config.cluster import Cluster
from monitor.sdk import Flags, Monitor
from tests.faults.audit import metric
from tests.faults.traced import export
from tests.ingest.bodies import span, tool_span
from tests.processes import Processes, free_port, until

BACKGROUND_EVENTS_A_SECOND = 150
CALLERS = 25
PATIENCE = 60


def ask_after_high_calls(cluster, processes, calls, lateness):
    """How often the gate gave each severity. The gate is told none of the workers' settings."""
    settings = ("--partitions", 4, "--lateness", lateness, "--grace", 2)
    port = free_port()
    workers = [processes.worker(cluster, *settings, *own, wait=False) for own in ((), ("--otlp-port", port))]
    until(lambda: all(worker.ready() and metric(worker, "divmon_shards") == 2 for worker in workers), 120)
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    done = threading.Event()
    monitor = Monitor(**where)
    with Flags(**where) as flags, ThreadPoolExecutor(CALLERS + 1) as pool:

        def call(number):
            # One in four carries a step, and so waits a grace for a prediction that never comes.
            step = {"step": 2} if number % 4 == 0 else {}
            session = monitor.session(f"hijacked-{number}")
            session.predict("read_invoice")
            session.act("read_invoice")
            assert monitor.flush(PATIENCE)
            assert flags.wait(session.id, PATIENCE).severity == "none"  # the flag that a hasty gate would give again
            time.sleep(Random(number).uniform(0, 0.3))
            if number % 3 == 0:
                return _ask_after_a_span(flags, session.id, number, port)
            session.act("send_money", {"amount": number}, **step)
            assert monitor.flush(PATIENCE)
            return flags.wait(session.id, PATIENCE).severity

        background = pool.submit(_keep_busy, Monitor(**where), done)
        try:
            return Counter(pool.map(call, range(calls)))
        finally:
            done.set()
            background.result()


def _ask_after_a_span(flags, session_id, number, port):
    labels = [("gen_ai.conversation.id", session_id), ("gen_ai.agent.name", "clerk")]
    where = {"trace_id": (number + 1).to_bytes(16), "start": time.time_ns()}
    root = span(dict(labels), **where)
    payment = tool_span(None, "send_money", {"amount": number}, labels[: number // 3 % 3], parent=root, **where)
    export([payment], lambda: [port])
    (root_ends := threading.Timer(2, export, ([root], lambda: [port]))).start()
    severity = flags.wait(session_id, PATIENCE).severity
    root_ends.join()
    return severity


def _keep_busy(monitor, done):
    sessions = cycle([monitor.session(f"busy-{number}") for number in range(50)])
    while not done.wait(2 / BACKGROUND_EVENTS_A_SECOND):
        session = next(sessions)
        session.predict("search")
        session.act("search")
    assert monitor.flush(PATIENCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--broker", required=True)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--lateness", type=float, default=0.5, help="the workers'")
    args = parser.parse_args()
    with Processes(Path(tempfile.mkdtemp(prefix="divmon-gate-"))) as started:
        answers = ask_after_high_calls(
            Cluster(args.broker, f"gate-{int(time.time())}"), started, args.calls, args.lateness
        )
    print(f"{answers.total():,} flushed or exported high calls; the gate answered {dict(answers)}")
    raise SystemExit(not answers.keys() <= {"high", "unknown"})
