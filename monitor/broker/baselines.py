"""The baselines topic."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf
from time import time

from monitor.broker.writer import Unconfirmed, write_records
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.judging.baseline import Baselines, decode
from monitor.errors import DivmonError
from monitor.kafka.admin import Forbidden
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics, topic_configs

_ONE_BATCH = 2**31 - 1
# Kafka keeps input for up to a week past its retention, and a session may have begun well before its oldest record.
_MARGIN_SECONDS = 14 * 86_400


def kept_seconds(input_configs: Mapping[str, str]) -> float:
    """For how long a superseded baseline may still judge something. For ever, unless the input is known to expire."""
    retention = int(input_configs.get("retention.ms", -1))
    return inf if retention < 0 else retention / 1000 + _MARGIN_SECONDS


def publish_baselines(cluster: Cluster, worker: WorkerSettings, baselines: Mapping[tuple[str, str], bytes]) -> None:
    """Write each value under its agent and id. They go in one batch, so Kafka takes all of them or none."""
    with suppress(Forbidden):  # the write then says which right is missing
        ensure_topics(cluster, worker, ["baselines"])
    records = [(f"{agent}/{id_}", value) for (agent, id_), value in baselines.items()]
    try:
        write_records(cluster, "baselines", records, _ONE_BATCH)
    except Unconfirmed as error:
        raise Unconfirmed(f"{error}. All the baselines or none are in force; publish them again") from None
    except DivmonError as error:
        raise type(error)(f"{error}. No baseline was published") from None
    with suppress(DivmonError):  # they are in force, and the next publication tries again
        _delete_superseded(cluster)


def read_baselines(cluster: Cluster) -> list[bytes]:
    """What has been published and not deleted, oldest first. A missing topic holds nothing."""
    return list(_published(cluster).values())


def _published(cluster: Cluster) -> dict[bytes | None, bytes]:
    with Reader(cluster, ["baselines"]) as reader:
        latest = {record.key: record.value for batch in reader.backlog() for record in batch}
    return {key: value for key, value in latest.items() if value is not None}


def _delete_superseded(cluster: Cluster) -> None:
    keys, known = {}, Baselines()
    for key, value in _published(cluster).items():
        with suppress(DivmonError, UnicodeError):
            baseline = decode(value)
            keys[(key or b"").decode()] = baseline.agent, baseline.valid_from
            known.add(baseline)
    if len(keys) > len({agent for agent, _ in keys.values()}):
        known.discard_before(time() - kept_seconds(topic_configs(cluster, ["actions"])["actions"]))
        kept = {(baseline.agent, baseline.valid_from) for baseline in known}
        write_records(cluster, "baselines", [(key, None) for key, which in keys.items() if which not in kept])
