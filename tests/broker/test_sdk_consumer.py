"""The SDK's consumer side. A producer plays the worker here; tests/examples/test_gate.py has a real one."""

import socket
import time

import msgspec
import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from monitor.config.settings import WorkerSettings
from monitor.kafka.auth.options import client_options
from monitor.kafka.partitioning import partitioner
from monitor.kafka.progress import ShardProgress, WorkerProgress
from monitor.kafka.topics import ensure_topics
from monitor.sdk import DivmonError, Flags, Monitor, signatures
from tests.processes import until

with Monitor(send=False).session("s", behaviors=["a"]) as _session:
    _session.attribute(_session.act("a"))
SIGNATURE, FLAG = _session.signatures[0], _session.flag
HOME = partitioner(2)("s")


class Player:
    def __init__(self, cluster):
        ensure_topics(cluster, WorkerSettings(partitions=1), ["signatures", "flags", "progress"])
        self.cluster = cluster
        self.where = {"broker": cluster.broker, "prefix": cluster.prefix}
        self.producer = KafkaProducer(**client_options(cluster), transactional_id=cluster.prefix)
        self.producer.init_transactions()

    def write(self, role, *records, commit=True):
        self.producer.begin_transaction()
        for record in records:
            key = getattr(record, "session_id", "").encode()
            self.producer.send(self.cluster.topic(role), msgspec.json.encode(record), key)
        self.producer.flush()
        self.producer.commit_transaction() if commit else self.producer.abort_transaction()

    def report(self, behind=0.0, flags=0, shard=HOME):
        settled = time.time() - behind
        self.write("progress", WorkerProgress(2, {shard: ShardProgress(*[settled] * 4)}, {}, {}, {0: flags}, False))
        return True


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

        def says(text, **report):
            until(lambda: player.report(**report) and text in str(flags.get("s").why_unknown), 30)
            return flags.get("s")

        assert says("no worker has reported", shard=1 - HOME) == ("unknown", FLAG, flags.get("s").why_unknown)
        assert says("behind or down", behind=60).severity == "unknown"
        assert says("None") == ("low", FLAG, None) and flags.current() == {"s": ("low", FLAG, None)}
        assert not flags.get("never seen").known
        assert not flags.wait("s", 0.2).known  # nothing has been reported since this call
        # Progress that speaks for flags which have not been read counts for nothing.
        assert says("behind or down", flags=99).flag == FLAG
    assert "closed" in flags.get("s").why_unknown


def test_without_a_broker_nothing_is_known():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        broker = f"127.0.0.1:{dead.getsockname()[1]}"
        with Flags(broker=broker) as flags:
            assert flags.get("s").severity == "unknown"
            with pytest.raises(DivmonError, match=broker):
                signatures(broker=broker)
            until(lambda: broker in flags.get("s").why_unknown)


def test_a_backlog_of_twenty_megabytes_on_each_topic(player):
    names = [f"s{number}" for number in range(1000)]
    padding = "x" * 20_000
    player.write("signatures", *(replace(SIGNATURE, session_id=name, reason=padding) for name in names))
    player.write("flags", *(replace(FLAG, session_id=name, directive=padding) for name in names), FLAG)
    assert [signature.session_id for signature in signatures(timeout=0, **player.where)] == names
    with Flags(**player.where) as flags:
        until(lambda: player.report() and flags.get("s").known)
        assert len(flags.current()) == 1001
