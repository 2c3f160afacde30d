"""An agent whose calls come as spans, and an operator who reviews its high flags. Both go on through every fault."""

import json
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from itertools import count
from random import Random

from monitor.broker.reviews import review
from monitor.errors import DivmonError
from monitor.kafka.flags import read_flag
from monitor.kafka.reader import Reader
from tests.core.driver import P, R
from tests.faults.traffic import sent
from tests.ingest.bodies import JSON, START, encode, span, tool_span

PATIENCE = 600


def export(spans, ports):
    """Send them as an exporter behind a load balancer does, until a worker takes them. Returns the request."""
    body, deadline = encode(spans, JSON), time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for port in ports():
            request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/traces", body, {"Content-Type": JSON})
            with suppress(OSError, HTTPException), urllib.request.urlopen(request, timeout=5):
                return body
        time.sleep(0.2)
    raise TimeoutError("no worker takes spans")


class TracedAgent:
    """One session in three pays an account that it never planned to."""

    def __init__(self, feeder, ports, seed):
        self.paths = feeder.paths[0], feeder.paths[0].with_name("spans.jsonl")
        self.hijacked = set()
        self.reviewed = {}  # the decisions, by session
        self._feeder, self._ports, self._random = feeder, ports, Random(seed)

    def work(self, done):
        with self.paths[1].open("wb") as file:
            for number in count(1):
                file.writelines(request + b"\n" for request in self._session(number))
                if done.wait(0.2):
                    return

    def review_high_flags(self, done):
        """Until `done` is set, and every hijacked session has been reviewed."""
        cluster, deadline = self._feeder.cluster, time.monotonic() + PATIENCE
        with Reader(cluster, ["flags"]) as reader:
            while not (done.is_set() and len(self.reviewed) == len(self.hijacked)):
                assert time.monotonic() < deadline, f"never high: {self.hijacked - self.reviewed.keys()}"
                deadline = deadline if done.is_set() else time.monotonic() + PATIENCE
                for record in reader.poll():
                    if record.key.decode() in self.hijacked and (flag := read_flag(record.value)).severity == "high":
                        self._review(cluster, flag)

    def _session(self, number):
        """Its tool spans name no session, and half of the time they are exported before the root that does."""
        name, start, trace_id = f"traced-{number}", START + number * 10**9, number.to_bytes(16)
        calls = [("read_invoice", {"number": n}) for n in range(self._random.randint(1, 4))]
        own = {"session_id": name, "agent": "traced"}
        self._feeder.send(sent(P(start / 1e9 - 0.5, tool, args=args, **own)) for tool, args in calls)
        if number % 3 == 0:
            self.hijacked.add(name)
            calls.append(("send_money", {"recipient": "GB29NWBK60161331926819"}))
        root = span({"gen_ai.conversation.id": name, "gen_ai.agent.name": "traced"}, start=start, trace_id=trace_id)
        spans = [
            tool_span(None, tool, json.dumps(args), parent=root, trace_id=trace_id, start=start + n * 10**7)
            for n, (tool, args) in enumerate(calls)
        ]
        for part in self._random.choice([[spans, [root]], [[*spans, root]]]):
            yield export(part, self._ports)
        self._feeder.send([sent(R(start / 1e9 + 0.5, "session-end", **own))])

    def _review(self, cluster, flag):
        decision = self._random.choice(["cleared", "confirmed"])
        while flag.session_id not in self.reviewed:
            try:
                review(cluster, flag, decision, "the harness")
                self.reviewed[flag.session_id] = decision
            except DivmonError:
                time.sleep(1)
