from itertools import count

from kafka import KafkaAdminClient

from monitor.config.settings import WorkerSettings
from monitor.kafka import topics
from monitor.kafka.topics import CONFIGS, ensure_topics, topic_configs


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


def test_the_settings_of_a_new_topic_are_asked_for_again_where_a_broker_lags(cluster, monkeypatch):
    ensure_topics(cluster, WorkerSettings(partitions=1))
    read, calls = topics.read_configs, count()

    def lagging(admin, kind, names):
        return read(admin, kind, names) if next(calls) else {name: {} for name in names}

    monkeypatch.setattr(topics, "read_configs", lagging)
    assert topic_configs(cluster)["dead-letters"]["max.message.bytes"] == str(8 << 20)
    assert next(calls) == 2
