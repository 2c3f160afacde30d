"""The baselines topic. What a record's value means is not known here."""

from collections.abc import Mapping
from contextlib import suppress

from monitor.broker.writer import write_records
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.kafka.admin import Forbidden
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics


def publish_baselines(cluster: Cluster, worker: WorkerSettings, baselines: Mapping[tuple[str, str], bytes]) -> None:
    """Write each value under its agent and id, and return once Kafka has them all."""
    with suppress(Forbidden):  # the write then says which right is missing
        ensure_topics(cluster, worker, ["baselines"])
    write_records(cluster, "baselines", [(f"{agent}/{id_}", value) for (agent, id_), value in baselines.items()])


def read_baselines(cluster: Cluster) -> list[bytes]:
    """What has been published and not deleted, oldest first. A missing topic holds nothing."""
    with Reader(cluster, ["baselines"]) as reader:
        latest = {record.key: record.value for batch in reader.backlog() for record in batch}
    return [value for value in latest.values() if value is not None]
