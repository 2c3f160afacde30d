import os
import time

import pytest
from kafka import KafkaProducer

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.admin import connect, uses_embedded_broker
from monitor.kafka.auth.options import client_options
from monitor.kafka.internals import before_parsing, broker_ids
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics
from tests.processes import until


def create(cluster, *roles):
    ensure_topics(cluster, WorkerSettings(partitions=2, replication=1), roles)


def send(cluster, role, values, **fields):
    producer = KafkaProducer(**client_options(cluster))
    sent = [producer.send(cluster.topic(role), value, b"key", partition=0, **fields) for value in values]
    for future in sent:
        future.get(60)
    producer.close()


def backlog(reader):
    return [record.value for batch in reader.backlog() for record in batch]


def arrivals(reader):
    return [record.value for record in until(reader.poll, pause=0)]


def test_only_committed_records_are_read_and_markers_do_not_hold_it_back(cluster):
    create(cluster, "signatures")
    producer = KafkaProducer(**client_options(cluster), transactional_id=cluster.prefix, compression_type="zstd")
    producer.init_transactions()
    for value in (b"first", b"aborted", b"second", b"aborted"):
        producer.begin_transaction()
        producer.send(cluster.topic("signatures"), value * 50, key=b"k", partition=1, headers=[("h", b"v")]).get(30)
        producer.abort_transaction() if value == b"aborted" else producer.commit_transaction()
    producer.close()
    with Reader(cluster, ["signatures"]) as reader:
        assert not reader.caught_up
        records = [record for batch in reader.backlog() for record in batch]
        assert [record.value for record in records] == [b"first" * 50, b"second" * 50]
        assert {(r.role, r.partition, r.key, *r.headers) for r in records} == {("signatures", 1, b"k", ("h", b"v"))}
        until(lambda: not reader.poll() and reader.positions() == reader.ends())
        end = reader.ends()["signatures", 1]
        assert reader.reached("signatures", {0: 0, 1: end})
        assert not reader.reached("signatures", {1: end + 1})


def test_an_abort_before_the_fetch_hides_no_later_record(cluster):
    create(cluster, "drift")
    ours, other = (KafkaProducer(**client_options(cluster), transactional_id=cluster.prefix + name) for name in "ab")

    def begin(producer, value):
        producer.begin_transaction()
        for _ in range(2):
            producer.send(cluster.topic("drift"), value, partition=0).get(30)

    def read(reader, number):
        values = []
        until(lambda: values.extend(record.value for record in reader.poll()) or len(values) >= number, 10, 0)
        return values

    ours.init_transactions()
    other.init_transactions()
    with Reader(cluster, ["drift"]) as live:
        begin(ours, b"aborted")
        ours.abort_transaction()
        until(lambda: not live.poll() and live.reached("drift", {0: 3}), pause=0)
        with Reader(cluster, ["drift"], "end") as late, Reader(cluster, ["drift"]) as midway:
            # Another producer's open transaction keeps the marker of this commit out of the reply.
            begin(ours, b"first")
            begin(other, b"second")
            ours.commit_transaction()
            assert read(live, 2) == [b"first"] * 2
            other.commit_transaction()
            assert read(live, 2) == [b"second"] * 2
            midway.seek("drift", 0, 1)
            assert read(late, 4) == read(midway, 4) == [b"first"] * 2 + [b"second"] * 2
    ours.close()
    other.close()


def test_where_it_starts(cluster):
    create(cluster, "flags", "drift")
    now = time.time()
    for role in ("flags", "drift"):
        send(cluster, role, [b"old"], timestamp_ms=int(now - 100) * 1000)
        send(cluster, role, [b"new"], timestamp_ms=int(now) * 1000)
    for start, expected in [("beginning", [b"old", b"new"]), (now - 50, [b"new"]), (now + 50, []), ("end", [])]:
        with Reader(cluster, ["flags"], start) as reader:
            assert backlog(reader) == expected
    with Reader(cluster, ["flags", "drift"], {"flags": "end", "drift": now - 50}) as reader:
        assert backlog(reader) == [b"new"]
        opened = reader.caught_up_at
        send(cluster, "flags", [b"live"])
        assert arrivals(reader) == [b"live"]
        until(lambda: not reader.poll() and reader.caught_up_at > opened)


def test_the_embedded_broker_is_known_by_whatever_address(tmp_path):
    with EmbeddedBroker(tmp_path, 0) as broker, connect(Cluster(broker=f"localhost:{broker.port}")) as admin:
        assert uses_embedded_broker(admin)
        assert broker_ids(admin) == [1]


def test_a_topic_is_waited_for_and_never_created(cluster):
    with Reader(cluster, ["drift"], "end") as reader:
        assert reader.poll() == []
        assert reader.missing == [cluster.topic("drift")]
        with connect(cluster) as admin:
            assert cluster.topic("drift") not in admin.list_topics()
        create(cluster, "drift")
        send(cluster, "drift", [b"first"])
        assert arrivals(reader) == [b"first"]
        assert reader.missing == []


def test_a_broker_restart_loses_and_repeats_nothing(tmp_path):
    with EmbeddedBroker(tmp_path, 0) as broker:
        cluster = Cluster(broker=broker.address)
        create(cluster, "flags")
        send(cluster, "flags", [b"before"])
        with Reader(cluster, ["flags"]) as reader, Reader(cluster, ["flags"]) as unread:
            assert backlog(reader) == [b"before"]
            broker.stop()
            until(lambda: not reader.poll() and not reader.connected)
            with pytest.raises(DivmonError, match="has sent nothing"):
                list(unread.backlog(patience=0.3))
            broker.start()
            send(cluster, "flags", [b"after"])
            assert arrivals(reader) == [b"after"]
            until(lambda: not reader.poll() and reader.connected)


@pytest.mark.slow
def test_a_backlog_above_the_clients_default_reply_size(tmp_path):
    with EmbeddedBroker(tmp_path, 0) as broker:
        cluster = Cluster(broker=broker.address)
        create(cluster, "signatures")
        send(cluster, "signatures", [os.urandom(900_000)] * 120)
        with Reader(cluster, ["signatures"]) as reader:
            assert sum(map(len, reader.backlog(patience=20))) == 120


def test_an_idle_reader_does_not_ask_without_pause(cluster):
    ensure_topics(cluster, WorkerSettings(partitions=1), ["flags"])
    replies = []
    with Reader(cluster, ["flags"]) as reader:
        before_parsing(reader._consumer, replies.append)
        for _ in range(5):
            reader.poll(0.2)
    assert len(replies) < 60  # the embedded broker would answer a thousand
