"""Feeds a simulated fleet to several workers while faults strike, then compares their output with replay's."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from random import Random

from kafka.errors import KafkaError

from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from tests.core.driver import A, P
from tests.faults.audit import Audit
from tests.faults.feeder import Feeder
from tests.faults.traced import TracedAgent
from tests.faults.traffic import CLOCKS, KEYINGS, SILENT, fleet, history, sent
from tests.processes import DIVMON, Processes, free_port, until

SABOTEUR = [sys.executable, str(Path(__file__).with_name("saboteur.py"))]
# Longer than the group waits for a silent worker.
FREEZE_SECONDS = 10
FAILOVER_SECONDS = 20  # longer than a cluster waits for a silent broker
WORKER_FAULTS = [
    "kill",
    "kill in restore",
    "freeze",
    "leave and return",
    "commit lost",
    "commit unknown",
    "aborted input",
]
BROKER_FAULTS = ["broker unreachable", "broker restart", "broker kill"]


class Storm:
    def __init__(self, cluster, folder, seed, workers, partitions, grace, brokers=()):
        """`brokers` are all the nodes of the cluster, if broker faults are to strike them in turn."""
        self.struck = Counter()
        self.rules = Rules(grace=grace, baseline=str(folder / "baselines.json"))
        self._cluster, self._folder, self._seed, self._brokers = cluster, folder, seed, brokers
        self._size, self._partitions = workers, partitions
        self._random = Random(seed)
        self._abort = threading.Event()
        self._errors = []
        self._fed = False

    def run(self, events, faults, pause, patience):
        """Strike with each of `faults` in turn, `pause` seconds apart on average, spreading the events between them."""
        (past := self._folder / "history.jsonl").write_text(history(self._seed))
        subprocess.run([*DIVMON, "learn", past, "--out", self.rules.baseline], check=True, stdout=subprocess.DEVNULL)
        (self._folder / "traced").mkdir()
        with (
            Processes(self._folder) as self._processes,
            Feeder(self._cluster, self._folder, self._partitions) as feeder,
            Feeder(self._cluster, self._folder / "traced") as second_feeder,
        ):
            self._workers = [self._start() for _ in range(self._size)]
            self._await_workers()
            self.traced = traced = TracedAgent(second_feeder, self._otlp_ports, self._seed)
            struck, exported = threading.Event(), threading.Event()
            striker = self._in_background(self._strike_all, faults, pause)
            agent = self._in_background(traced.work, struck)
            operator = self._in_background(traced.review_high_flags, exported)
            self._feed(feeder, events, len(faults), pause)
            for thread, ended in (striker, struck), (agent, exported):
                thread.join()
                ended.set()
            operator.join()
            assert not self._errors, self._errors
            audit = Audit(feeder.paths, self.rules)
            audit.include(traced.paths, traced.reviewed)
            found = audit.check(self._cluster, patience, linger=3)
        crashes = [text for log in self._folder.glob("process-*.log") if "Traceback" in (text := log.read_text())]
        found["crashed workers"] = len(crashes)
        audit.examples += crashes[:1]
        self.events, self.audit = feeder.count, audit
        return found

    def _feed(self, feeder, events, faults, pause):
        def keyings(count):
            # Long stretches of well-keyed input, and between them every pair of producers.
            careless = count * 10 // events % 2
            return self._random.choices(KEYINGS, k=2) if careless else ("murmur2", "murmur2")

        records = fleet(self._seed, events, keyings, at_once=max(events // 2500, 50), clocks=CLOCKS | {SILENT: 0})
        # A trickle goes on however long a fault takes, so that no session falls silent for a grace.
        slab = max(int(events / faults / (pause + 1) / 10), 1)
        while not self._errors:
            ahead = feeder.count >= events * (self.struck.total() + 1) / (faults + 1)
            if not (some := list(islice(records, slab // 16 + 1 if ahead else slab))):
                break
            started = time.monotonic()
            feeder.send(some, len(some))
            if self._abort.is_set():
                ghost = f"aborted-{feeder.count}"
                feeder.transact([sent(P(1, "a", session_id=ghost)), sent(A(2, "b", session_id=ghost))], commit=False)
                self._abort.clear()
            time.sleep(max(started + 0.1 - time.monotonic(), 0))
        self._fed = True

    def _start(self):
        flags = ("--grace", self.rules.grace, "--partitions", self._partitions, "--baseline", self.rules.baseline)
        port = free_port()
        worker = self._processes.worker(self._cluster, *flags, "--otlp-port", port, wait=False, command=SABOTEUR)
        worker.otlp_port = port
        return worker

    def _otlp_ports(self):
        return Random().sample([worker.otlp_port for worker in self._workers], self._size)

    def _in_background(self, work, *arguments):
        def guarded():
            try:
                work(*arguments)
            except BaseException as error:
                self._errors.append(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _strike_all(self, faults, pause):
        for fault in faults:
            time.sleep(self._random.uniform(0, 2 * pause))
            self._strike(fault)
            self.struck[fault] += 1
            print(f"{self.struck.total():4} {fault}", flush=True)

    def _strike(self, fault):
        index = self._random.randrange(self._size)
        worker = self._workers[index]
        assert worker.poll() is None, worker.output
        match fault:
            case "kill" | "kill in restore" | "leave and return":
                if fault == "leave and return":
                    until(worker.ready, 120)
                    worker.terminate()
                    assert worker.wait(30) == 0, worker.output
                worker.kill()
                if fault == "kill in restore":
                    worker = self._start()
                    until(lambda: "restoring" in worker.output, 120, pause=0.005)
                    worker.kill()
                self._workers[index] = self._start()
            case "freeze":
                until(worker.ready, 120)
                worker.send_signal(signal.SIGSTOP)
                time.sleep(FREEZE_SECONDS)
                worker.send_signal(signal.SIGCONT)
            case "commit lost" | "commit unknown":
                until(worker.ready, 120)
                worker.send_signal(signal.SIGUSR1 if fault == "commit unknown" else signal.SIGUSR2)
            case "aborted input":
                self._abort.set()
                until(lambda: not self._abort.is_set() or self._fed, 200)
            case _:
                self._strike_broker(fault)

    def _strike_broker(self, fault):
        broker = self._brokers[sum(self.struck[each] for each in BROKER_FAULTS) % len(self._brokers)]
        alone = len(self._brokers) == 1
        # A worker that finds no broker when it starts exits, as it should.
        self._await_workers()
        if fault == "broker unreachable":
            os.killpg(broker.keeper.pid, signal.SIGSTOP)
            time.sleep(60 if alone else FAILOVER_SECONDS)
            os.killpg(broker.keeper.pid, signal.SIGCONT)
        else:
            broker.stop(signal.SIGKILL if fault == "broker kill" else signal.SIGTERM)
            if not alone:
                # The others must carry the load, and take a worker that starts while they still name the dead one.
                self._strike("kill")
                self._await_workers()
            broker.start()
        time.sleep(3)
        until(lambda: _in_sync(self._cluster), 300, pause=1)
        self._await_workers()

    def _await_workers(self):
        for worker in self._workers:
            until(worker.ready, 120)


def _in_sync(cluster):
    """Whether the cluster can lose its next broker."""
    with suppress(DivmonError, KafkaError), connect(cluster) as admin:
        partitions = [each for topic in admin.describe_topics() for each in topic["partitions"]]
        return bool(partitions) and all(len(each["isr_nodes"]) == len(each["replica_nodes"]) for each in partitions)
    return False
