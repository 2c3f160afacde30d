"""How every producer is set up, with either client library.

Producers are idempotent, and never have the broker create a topic. What a broker turns out to refuse is remembered for
the process: a caller whose write failed tells `adapt`, and then writes again with a new producer.
"""

import logging
import time
from typing import Any

from kafka import KafkaProducer, errors
from kafka.record.default_records import DefaultRecordBatch

from monitor.config.cluster import Cluster
from monitor.kafka.admin import RECONNECT_MS
from monitor.kafka.auth.options import client_options
from monitor.kafka.internals import without_topic_creation

log = logging.getLogger(__name__)

_CONNECT_MS = 3000
_NO_TIMESTAMP = -1  # which every broker takes
_CODEC_ERRORS = (errors.UnsupportedForMessageFormatError.errno, errors.UnsupportedCompressionTypeError.errno)

# By `Cluster.broker`.
_refuses_codec: set[str | None] = set()
_refuses_clock: set[str | None] = set()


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
