"""How every producer is set up, with either client library.

Producers are idempotent, and never have the broker create a topic. What a broker turns out to refuse is remembered for
the process: a caller whose write failed tells `adapt`, and then writes again with a new producer.
"""

import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.record.default_records import DefaultRecordBatch

from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.admin import RECONNECT_MS, Forbidden, connect, patiently
from monitor.kafka.auth.options import client_options
from monitor.kafka.internals import without_topic_creation

if TYPE_CHECKING:
    from aiokafka import AIOKafkaProducer

log = logging.getLogger(__name__)

_CONNECT_MS = 3000
_WRITE_SECONDS = 30
_LARGEST_REQUEST = 100 << 20  # what Apache Kafka takes by default
_NO_TIMESTAMP = -1  # which every broker takes
_CODEC_ERRORS = (errors.UnsupportedForMessageFormatError.errno, errors.UnsupportedCompressionTypeError.errno)

# By `Cluster.broker`.
_refuses_codec: set[str | None] = set()
_refuses_clock: set[str | None] = set()


class UnflushedProducer(KafkaProducer):  # type: ignore[misc]
    def flush(self, *_: object, **__: object) -> None:
        """Closing calls this, and would raise with records in hand. The producer would live on, and send them late."""


def async_producer(cluster: Cluster, **options: Any) -> "AIOKafkaProducer":
    """An aiokafka producer that is not yet started. `options` are that library's, and win."""
    from aiokafka import AIOKafkaProducer  # the SDK does without it

    usual = {"client_id": "divmon", "enable_idempotence": True, "compression_type": "zstd" if codec(cluster) else None}
    return AIOKafkaProducer(**client_options(cluster, asynchronous=True) | usual | options)


def blocking_producer(cluster: Cluster, kind: type[KafkaProducer] = KafkaProducer, **options: Any) -> KafkaProducer:
    """A kafka-python producer, or one of its subclass `kind`. It does not compress, since its batches are small."""
    usual = {
        "client_id": "divmon",
        "bootstrap_timeout_ms": _CONNECT_MS,
        "max_block_ms": _CONNECT_MS,
        "reconnect_backoff_max_ms": RECONNECT_MS,
        "metrics_enabled": False,
    }
    return without_topic_creation(kind(**client_options(cluster) | usual | options))


def write_records(cluster: Cluster, role: Role, records: Sequence[tuple[bytes, bytes]]) -> None:
    """Write a few keys and values on a connection of their own, and return once the broker has them all."""
    topic = cluster.topic(role)
    with connect(cluster) as admin:
        try:
            _require_topic(admin, topic)
            try:
                _write(cluster, topic, records)
            except errors.KafkaError as error:
                if not adapt(cluster, error):
                    raise
                _write(cluster, topic, records)
        except (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError):
            raise Forbidden(
                f"not allowed to write to topic {topic}; grant Write on it (see docs/operations/security.md)"
            ) from None
        except errors.UnknownTopicOrPartitionError:
            raise DivmonError(
                f"there is no topic {topic}; check --prefix, or start a worker, which creates it"
            ) from None
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            size = max(len(value) for _, value in records)
            raise DivmonError(
                f"a record of {size:,} bytes is too large for {topic}; raise its max.message.bytes"
            ) from None
        except errors.KafkaError as error:
            raise DivmonError(f"cannot write to {topic} ({type(error).__name__}); run `divmon doctor`") from None


def _require_topic(admin: KafkaAdminClient, topic: str) -> None:
    """A producer would only time out. A topic that was just created takes a moment to reach every broker."""
    for _ in range(10):
        (described,) = patiently(lambda: admin.describe_topics([topic]))
        if described["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError
        if described["partitions"]:
            return
        time.sleep(0.1)
    raise errors.UnknownTopicOrPartitionError


def _write(cluster: Cluster, topic: str, records: Sequence[tuple[bytes, bytes]]) -> None:
    producer = blocking_producer(
        cluster, UnflushedProducer, max_block_ms=_WRITE_SECONDS * 1000, max_request_size=_LARGEST_REQUEST
    )
    try:
        for sent in [producer.send(topic, value, key, timestamp_ms=timestamp_ms(cluster)) for key, value in records]:
            sent.get(_WRITE_SECONDS)
    finally:
        producer.close(timeout=0)


def codec(cluster: Cluster) -> int:
    """The compression to give a batch that the caller builds."""
    return int(DefaultRecordBatch.CODEC_NONE if cluster.broker in _refuses_codec else DefaultRecordBatch.CODEC_ZSTD)


def timestamp_ms(cluster: Cluster) -> int:
    """The timestamp to give a record that is written now."""
    return _NO_TIMESTAMP if cluster.broker in _refuses_clock else int(time.time() * 1000)


def adapt(cluster: Cluster, error: BaseException) -> bool:
    """Learn from an error of either library. True if the refused records will be taken from a new producer."""
    code = getattr(error, "errno", None) if not isinstance(error, OSError) else None
    if code in _CODEC_ERRORS and cluster.broker not in _refuses_codec:
        _refuses_codec.add(cluster.broker)
        log.info("the broker refuses zstd, so records are written without compression")
        return True
    # kafka-python gives the second code to a batch in which several records were refused.
    bad_time = code == errors.InvalidTimestampError.errno or (
        code == errors.InvalidRecordError.errno and "timestamp" in str(error).lower()
    )
    if bad_time and cluster.broker not in _refuses_clock:
        _refuses_clock.add(cluster.broker)
        log.warning(
            "this machine's clock is too far from the broker's, so records get no Kafka timestamp; set it right"
        )
        return True
    return False
