"""Every private name of kafka-python that the monitor uses. The library is pinned exactly, and each use has a test."""

from collections.abc import Callable
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer


def without_topic_creation(client: Any) -> Any:
    """Keep a new consumer, producer or admin client from having the broker create the topics that it asks about.

    The library takes `allow_auto_create_topics=False`, but never hands it to the part that asks.
    """
    metadata = client._metadata if isinstance(client, KafkaProducer) else client._manager.cluster
    metadata.config["allow_auto_create_topics"] = False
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
