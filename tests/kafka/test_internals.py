"""The private parts of kafka-python. `test_reader.py` and `test_connect.py` in tests/broker use the others."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from monitor.kafka.internals import without_topic_creation


@pytest.mark.parametrize("kind", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
def test_no_client_asks_for_topics_to_be_created(broker, kind):
    with closing(without_topic_creation(kind(bootstrap_servers=broker))) as client:
        metadata = client._metadata if kind is KafkaProducer else client._manager.cluster
        assert metadata.metadata_request().allow_auto_topic_creation is False
