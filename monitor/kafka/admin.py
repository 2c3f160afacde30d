"""A connection to the broker for looking at topics and creating them."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from monitor.errors import DivmonError
from monitor.kafka.cluster import Cluster

CONNECT_SECONDS = 10
RECONNECT_MS = 1000  # the longest pause between attempts; kafka-python's own grows to 30 s


@contextmanager
def connect(cluster: Cluster) -> Iterator[KafkaAdminClient]:
    """Every command connects this way first, so that a broker that cannot be used gets one plain message."""
    try:
        admin = KafkaAdminClient(
            **cluster.options(), bootstrap_timeout_ms=CONNECT_SECONDS * 1000, reconnect_backoff_max_ms=RECONNECT_MS
        )
    except (KafkaError, ValueError) as error:
        where = ",".join(cluster.servers)
        raise DivmonError(f"cannot reach a Kafka broker at {where} ({type(error).__name__}); check --broker") from None
    try:
        yield admin
    finally:
        admin.close()
