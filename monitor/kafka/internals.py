"""Every use of a private or undocumented part of kafka-python. The server pins it exactly, and each use has a test."""

import socket
from collections.abc import Callable, Mapping
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, __version__
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.protocol.parser import KafkaProtocol
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from monitor.errors import DivmonError

_SASL_ROUNDS = 4


def without_topic_creation(client: Any) -> Any:
    """Keep a new consumer, producer or admin client from having the broker create the topics that it asks about.

    The library takes `allow_auto_create_topics=False`, but never hands it to the part that asks.
    """
    try:
        metadata = client._metadata if isinstance(client, KafkaProducer) else client._manager.cluster
        metadata.config["allow_auto_create_topics"] = False
    except AttributeError:  # every client passes here first, and the light client does not pin the library
        client.close()
        raise DivmonError(f"this divmon cannot work with kafka-python {__version__}; install 3.0.x") from None
    return client


def cluster_id(admin: KafkaAdminClient) -> str | None:
    """The public `describe_cluster` fails on the embedded broker's reply."""
    found: str | None = admin._manager.cluster.cluster_id
    return found


def broker_ids(admin: KafkaAdminClient) -> list[int]:
    return sorted(broker.node_id for broker in admin._manager.cluster.brokers())


def before_parsing(consumer: KafkaConsumer, correct: Callable[[Any], None]) -> None:
    """Have `correct` called with each partition's fetch reply, which it may change."""
    parse = consumer._fetcher._parse_fetched_data

    def corrected(fetch: Any) -> Any:
        correct(fetch)
        return parse(fetch)

    consumer._fetcher._parse_fetched_data = corrected


class RawConnection:
    """A client's first requests, one at a time on a blocking socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._protocol = KafkaProtocol(client_id="divmon")
        self.first_bytes = b""  # of what the other side has sent

    def ask_versions(self) -> None:
        self._ask(ApiVersionsRequest(version=0))

    def choose_mechanism(self, name: str) -> tuple[int, list[str]]:
        """The error code, and the mechanisms that the broker has."""
        reply = self._ask(SaslHandshakeRequest(version=1, mechanism=name))
        return reply.error_code, reply.mechanisms

    def log_in(self, host: str, options: Mapping[str, Any]) -> bool:
        mechanism = get_sasl_mechanism(options["sasl_mechanism"])(host=host, **{**options, "security_protocol": ""})
        for _ in range(_SASL_ROUNDS):
            reply = self._ask(SaslAuthenticateRequest(version=0, auth_bytes=mechanism.auth_bytes()))
            if reply.error_code:
                break
            mechanism.receive(reply.auth_bytes)
            if mechanism.is_authenticated():
                return True
        return False

    def brokers(self) -> list[tuple[str, int]]:
        reply = self._ask(MetadataRequest(version=4, topics=[], allow_auto_topic_creation=False))
        return [(broker.host, broker.port) for broker in reply.brokers]

    def _ask(self, request: Any) -> Any:
        self._protocol.send_request(request)
        self._connection.sendall(self._protocol.send_bytes())
        while data := self._connection.recv(65536):
            self.first_bytes = self.first_bytes or data[:8]
            for _, response in self._protocol.receive_bytes(data):
                return response
        raise ConnectionResetError
