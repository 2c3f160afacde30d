"""A connection to the broker for looking at topics and creating them."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.embedded import is_embedded
from monitor.kafka.internals import broker_ids, cluster_id, without_topic_creation
from monitor.kafka.probe import Unreachable, locate
from monitor.terminal import printable

RECONNECT_MS = 1000  # the longest pause between attempts; kafka-python's own grows to 30 s
_BOOTSTRAP_MS = 10_000
_PAUSE_SECONDS = 0.2
FAILOVER_SECONDS = 30  # Apache Kafka replaces a dead leader after 9 s, or after 18 s under ZooKeeper

Answer = TypeVar("Answer")


class Forbidden(DivmonError):
    """This client has no right to read or write a topic."""


@contextmanager
def connect(cluster: Cluster, patience: float = 2) -> Iterator[KafkaAdminClient]:
    """Every command connects this way first, so that a broker that cannot be used gets one plain message.

    A broker that does not answer is tried for `patience` seconds, and then raises `Unreachable`. A refusal is final.
    """
    options = client_options(cluster)
    deadline = time.monotonic() + patience
    while True:
        try:
            usable = _usable(cluster, options)
            break
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_PAUSE_SECONDS)
    try:
        admin = KafkaAdminClient(
            **options | {"bootstrap_servers": usable},
            bootstrap_timeout_ms=_BOOTSTRAP_MS,
            reconnect_backoff_max_ms=RECONNECT_MS,
        )
    except KafkaError as error:
        raise Unreachable(
            f"lost the Kafka broker at {usable[0]} ({type(error).__name__}); check that it is up"
        ) from None
    try:
        yield without_topic_creation(admin)
    finally:
        admin.close()


def patiently(ask: Callable[[], Answer]) -> Answer:
    """Ask again while the answer is one that passes. A cluster goes on naming a dead broker for some seconds."""
    deadline = time.monotonic() + FAILOVER_SECONDS
    while True:
        try:
            return ask()
        except KafkaError as error:
            if not error.retriable or time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


def read_configs(admin: KafkaAdminClient, kind: str, names: list[str]) -> dict[str, dict[str, str]]:
    """The settings of each "TOPIC" or "BROKER" that this client may see."""
    found = admin.describe_configs([ConfigResource(kind, name) for name in names], config_filter="all")
    return {
        name: {key: entry["value"] for key, entry in entries.items() if entry["value"] is not None}
        for name, entries in found.get(kind.lower(), {}).items()
    }


def broker_configs(admin: KafkaAdminClient) -> dict[str, str]:
    """The settings of the first broker that answers; none without the right to see them."""
    for node in broker_ids(admin):
        with suppress(KafkaError):
            return read_configs(admin, "BROKER", [str(node)]).get(str(node), {})
    return {}


def uses_embedded_broker(admin: KafkaAdminClient) -> bool:
    return is_embedded(cluster_id(admin))


def _usable(cluster: Cluster, options: Mapping[str, Any]) -> list[str]:
    """The first of the servers that answers, and the first broker that answers at the address it advertises."""
    try:
        server, advertised = locate(cluster.servers, options)
    except Unreachable as error:
        remedy = "check --broker, and that it is up" if cluster.broker else "start `divmon run`, or give --broker"
        raise Unreachable(f"{error}; {remedy}") from None
    if not advertised:
        raise Unreachable(f"the cluster at {server} has no broker that is ready; try again once it has started")
    try:
        return [server] if server in advertised else [server, locate(advertised, options)[0]]
    except DivmonError as error:
        raise type(error)(
            f"the broker at {server} sends clients to another address (its advertised.listeners), and that fails:"
            f" {printable(str(error))}"
        ) from None
