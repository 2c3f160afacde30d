"""Each way in which a first connection fails gets a message of its own."""

import asyncio
import logging
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme
from aiokafka import AIOKafkaProducer
from kafka import KafkaProducer

from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka import probe
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics
from tests.processes import free_port


@contextmanager
def listening(handle):
    """The address of a server that gives each connection to `handle`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture
def refusal(caplog):
    def message(address, **settings):
        with pytest.raises(DivmonError) as refused, connect(Cluster(broker=address, **settings), patience=0):
            pass
        assert caplog.text == ""
        return str(refused.value)

    return message


def test_nothing_or_something_else_answers(refusal, monkeypatch):
    monkeypatch.setattr(probe, "STEP_SECONDS", 0.2)
    assert "connection refused; check --broker" in refusal(f"127.0.0.1:{free_port()}")
    with listening(lambda peer: peer.recv(99) and peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")) as address:
        assert "is not a Kafka broker" in refusal(address)
    with listening(lambda peer: peer.recv(99) and peer.recv(99)) as address:
        assert "does not answer as a Kafka broker" in refusal(address)

    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "the name is not known" in refusal("kafka.invalid:9092")


def test_one_server_that_answers_is_enough(broker):
    with connect(Cluster(broker=f"127.0.0.1:{free_port()},{broker}"), patience=0) as admin:
        assert isinstance(admin.list_topics(), list)


def test_tls_against_a_plaintext_port(broker, refusal):
    assert "does not answer in TLS" in refusal(broker, security_protocol="SSL")


def test_mutual_tls(broker, refusal, tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED

    def relay(peer):
        host, _, port = broker.split(",")[0].rpartition(":")
        with context.wrap_socket(peer, server_side=True) as outer, socket.create_connection((host, port)) as inner:
            while data := (ready := select.select([outer, inner], [], [])[0][0]).recv(65536):
                (inner if ready is outer else outer).sendall(data)

    def saved(name, pem):
        pem.write_to_path(tmp_path / name)
        return str(tmp_path / name)

    trust = {"tls_ca_file": saved("ca", authority.cert_pem)}
    known, unknown = (
        {"tls_cert_file": saved(name, issuer.issue_cert(name).private_key_and_cert_chain_pem), **trust}
        for name, issuer in (("known", authority), ("unknown", stranger))
    )
    with listening(relay) as address:
        assert "is not trusted" in refusal(address, tls_ca_file=saved("other", stranger.cert_pem))
        assert "by a name that the certificate has" in refusal(address.replace("127.0.0.1", "localhost"), **known)
        assert "wants a client certificate" in refusal(address, **trust)
        assert "wants a client certificate" in refusal(address, **unknown)
        # The relay lets this client in, and the broker behind it then names its own plaintext port.
        assert probe.probe(address, client_options(Cluster(**known)))
        assert "advertised.listeners" in refusal(address, **known)


def test_debug_logs_hold_no_record(cluster, caplog):
    async def produce():
        async with AIOKafkaProducer(**client_options(cluster, asynchronous=True)) as producer:
            await producer.send_and_wait(cluster.topic("actions"), b"hunter2")

    ensure_topics(cluster, WorkerSettings(partitions=1, replication=1), ["actions"])
    caplog.set_level(logging.DEBUG)
    asyncio.run(produce())
    producer = KafkaProducer(**client_options(cluster))
    producer.send(cluster.topic("actions"), b"hunter2").get(30)
    producer.close()
    with Reader(cluster, ["actions"]) as reader:
        assert sum(map(len, reader.backlog())) == 2
    assert caplog.records
    assert {record.name for record in caplog.records if "hunter2" in record.getMessage()} == set()
