from itertools import count

from kafka import KafkaAdminClient

from monitor.config.settings import WorkerSettings
from monitor.kafka import topics
from monitor.kafka.topics import CONFIGS, ensure_topics


def test_topics_that_another_client_has_just_made_are_waited_for_where_a_broker_lags(cluster, monkeypatch):
    made = ensure_topics(cluster, WorkerSettings(partitions=2))
    describe, calls = KafkaAdminClient.describe_topics, count(1)

    def lagging(admin, names):
        """One broker of three knows the topics."""
        known = next(calls) % 3 == 0
        return [topic if known else topic | {"partitions": []} for topic in describe(admin, names)]

    monkeypatch.setattr(KafkaAdminClient, "describe_topics", lagging)
    monkeypatch.setattr(topics, "uses_embedded_broker", lambda _: False)
    assert ensure_topics(cluster, WorkerSettings(partitions=5)) == made
    assert made.keys() == CONFIGS.keys()
