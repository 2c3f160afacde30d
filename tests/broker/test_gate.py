"""The SDK's consumer side. A producer plays the worker in all but the last test."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from monitor.config.settings import WorkerSettings
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partition_of
from monitor.kafka.progress import ShardProgress, WorkerProgress, pack_sessions
from monitor.kafka.topics import ensure_topics
from monitor.sdk import DivmonError, Flags, signatures
from tests.faults.gate import ask_after_high_calls
from tests.kafka import samples
from tests.processes import until

HOME = partition_of(2, "s")
SIGNATURE, FLAG = samples.SIGNATURE, replace(samples.FLAG, unjudged=None)


class Player:
    def __init__(self, cluster):
        ensure_topics(cluster, WorkerSettings(partitions=1), ["signatures", "flags", "progress"])
        self.cluster = cluster
        self.where = {"broker": cluster.broker, "prefix": cluster.prefix}
        self.producer = None
        self.connect()

    def connect(self):
        if self.producer:
            self.producer.close()
        self.producer = KafkaProducer(**client_options(self.cluster), transactional_id=self.cluster.prefix)
        self.producer.init_transactions()

    def write(self, role, *records, commit=True, partition=0):
        self.producer.begin_transaction()
        for record in records:
            value = msgspec.json.encode(record)
            key = json.loads(value).get("session_id", "").encode()
            self.producer.send(self.cluster.topic(role), value, key, partition=partition)
        self.producer.flush()
        self.producer.commit_transaction() if commit else self.producer.abort_transaction()

    def report(self, behind=0.0, flags=0, shard=HOME, waiting=(), fields=6):
        """Its input is always settled up to now, and judged up to `behind` seconds ago."""
        now = time.time()
        progress = msgspec.to_builtins(ShardProgress(now, now, now, now, now - behind, pack_sessions(waiting)))
        self.write("progress", WorkerProgress(2, {shard: progress[:fields]}, {}, {}, {0: flags}, False))
        return True

    def until_it_says(self, gate, text, **report):
        """The gate's first answer for which `text` is in the reason why it is unknown."""

        def answer():
            standing = self.report(**report) and gate.get("s")
            return text in str(standing.why_unknown) and standing

        return until(answer, 30)


@pytest.fixture
def player(cluster):
    playing = Player(cluster)
    yield playing
    playing.producer.close()


def test_signatures_are_typed_and_committed(player, caplog):
    other = replace(SIGNATURE, session_id="other")
    player.write("signatures", replace(SIGNATURE, id="aborted"), commit=False)
    player.write("signatures", other, {"type": "junk"}, SIGNATURE)
    assert list(signatures(timeout=0.5, **player.where)) == [other, SIGNATURE] and "skipped offset" in caplog.text


def test_one_sessions_signatures_from_now_on(player):
    other = replace(SIGNATURE, session_id="other")
    player.write("signatures", SIGNATURE)
    later = signatures("s", start="end", timeout=30, **player.where)
    player.write("signatures", other, replace(SIGNATURE, id="later"))
    assert next(later).id == "later"
    later.close()


def test_a_flag_is_known_only_while_its_shard_keeps_up(player):
    player.write("flags", FLAG)
    player.write("flags", replace(FLAG, severity="high"), commit=False)
    player.report()  # from before the reader started, so perhaps from a worker that has died
    with Flags(max_age=3, **player.where) as flags:
        says = partial(player.until_it_says, flags)
        assert says("no worker has reported", shard=1 - HOME) == ("unknown", FLAG, flags.get("s").why_unknown)
        assert says("behind or down", behind=60).severity == "unknown"
        assert says("too old", fields=4).severity == "unknown"
        assert says("still waits", waiting=["other", "s"])[:2] == ("unknown", FLAG)
        player.write("progress", {"not": "a report"})
        assert says("None", waiting=["other"]) == ("low", FLAG, None) and flags.current() == {"s": ("low", FLAG, None)}
        assert not flags.get("never seen").known
        assert not flags.wait("s", 0.2).known  # nothing has been reported since this call
        # Progress that speaks for flags which have not been read counts for nothing.
        assert says("behind or down", flags=99).flag == FLAG
    assert "closed" in flags.get("s").why_unknown


def test_it_waits_for_what_is_judged_however_long_the_workers_lateness(player):
    player.write("flags", replace(FLAG, severity="none"))
    with Flags(lateness=0, **player.where) as flags, ThreadPoolExecutor(1) as pool:
        player.until_it_says(flags, "None")
        asked = pool.submit(flags.wait, "s", 60)
        # Input is settled, but for as long as the test runs nothing from after the call is judged.
        judged = time.time() - 1
        for _ in range(10):
            player.report(behind=time.time() - judged)
            time.sleep(0.15)
        player.write("flags", replace(FLAG, severity="high"))
        until(lambda: player.report(flags=3) and asked.done())
        assert asked.result().severity == "high"


@pytest.mark.parametrize("high_on", [0, 1])
def test_the_highest_revision_stands_after_the_topic_gains_partitions(player, high_on):
    with connect(player.cluster) as admin:
        admin.create_partitions({player.cluster.topic("flags"): 2})
    until(lambda: ensure_topics(player.cluster, WorkerSettings(), ["flags"])["flags"] == 2)
    player.connect()
    player.write("flags", replace(FLAG, severity="high", revision=8), partition=high_on)
    player.write("flags", replace(FLAG, severity="none", revision=7), partition=1 - high_on)
    with Flags(**player.where) as flags:
        assert player.until_it_says(flags, "None").severity == "high"


def test_what_a_later_release_writes_is_read_and_an_unknown_severity_holds(player):
    novel = {"verdict": "NOVEL", "failure_modes": ["novel"], "concerns": ["novel"], "novel": {"a": 1}}
    player.write("signatures", msgspec.to_builtins(SIGNATURE) | novel | {"kind": "novel", "severity": "critical"})
    (signature,) = signatures(timeout=0, **player.where)
    assert (signature.id, signature.kind, signature.severity) == (SIGNATURE.id, "novel", "critical")
    player.write("flags", msgspec.to_builtins(FLAG) | novel)
    with Flags(**player.where) as flags:
        standing = player.until_it_says(flags, "None")
        assert (standing.severity, standing.flag.failure_modes) == ("low", ["novel"])
        player.write("flags", msgspec.to_builtins(FLAG) | {"unjudged": "novel"})
        player.until_it_says(flags, "not judged")
        player.write("flags", msgspec.to_builtins(FLAG) | {"severity": "critical"})
        assert player.until_it_says(flags, "severity that this release lacks").severity == "unknown"


FORKING = """
import os, sys
from monitor.sdk import Flags
flags = Flags(broker=sys.argv[1], prefix=sys.argv[2])
print(flags.wait("s", 60).severity, flush=True)
if os.fork():
    os.wait()
print(flags.wait("s", 60).severity, flush=True)
"""


def test_a_gate_that_was_made_before_a_fork_answers_in_both_processes(player):
    player.write("flags", FLAG)
    with subprocess.Popen([sys.executable, "-c", FORKING, *player.where.values()], stdout=subprocess.PIPE) as program:
        until(lambda: player.report() and program.poll() is not None, 200)
        assert program.stdout.read().split() == [b"low"] * 3


def test_without_a_broker_nothing_is_known():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        broker = f"127.0.0.1:{dead.getsockname()[1]}"
        with Flags(broker=broker) as flags:
            assert flags.get("s").severity == "unknown"
            with pytest.raises(DivmonError, match=broker):
                signatures(broker=broker)
            until(lambda: broker in flags.get("s").why_unknown)


@pytest.mark.slow
def test_a_backlog_of_twenty_megabytes_on_each_topic(player):
    names = [f"s{number}" for number in range(1000)]
    padding = "x" * 20_000
    player.write("signatures", *(replace(SIGNATURE, session_id=name, reason=padding) for name in names))
    player.write("flags", *(replace(FLAG, session_id=name, directive=padding) for name in names), FLAG)
    assert [signature.session_id for signature in signatures(timeout=0, **player.where)] == names
    with Flags(**player.where) as flags:
        until(lambda: player.report() and flags.get("s").known)
        assert len(flags.current()) == 1001


@pytest.mark.slow
def test_flushed_high_calls_are_high_while_two_workers_are_busy(cluster, processes):
    assert ask_after_high_calls(cluster, processes, 50, lateness=1.5) == {"high": 50}
