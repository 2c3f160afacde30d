"""Delivers records to the input topics, however long that takes."""

import sys
from contextlib import suppress

from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import Unreachable
from monitor.kafka.producer import adapt, blocking_producer, timestamp_ms
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.sdk.delivery.sender import Buffered, Sender
from monitor.sdk.delivery.waves import waves
from monitor.sdk.log import warn

_SILENT_SECONDS = 10


class _Producer(KafkaProducer):  # type: ignore[misc]
    def close(self, *_: object, **__: object) -> None:
        """kafka-python calls this at exit, before the buffer is flushed, and in a child, on its parent's sockets."""

    def flush(self, *_: object, **__: object) -> None:
        """Closing calls this, and would raise with records in hand. The producer would live on, and send them late."""

    def stop(self) -> None:
        super().close(timeout=0)


class KafkaSender(Sender):
    def __init__(self, settings: Settings, bound: int) -> None:
        self._settings = settings
        client_options(settings.cluster)  # a wrong login setting is refused now, where the caller can see it
        self._topics = [settings.cluster.topic(role) for role in INPUTS]
        self._topics_exist = False
        self.destination = "Kafka at " + ",".join(settings.cluster.servers)
        self.address = " ".join([self.destination, *self._topics])
        super().__init__(bound)
        if (3, 12) <= sys.version_info < (3, 12, 3):
            # These start no thread once the main one has ended, so a short script could not connect in time.
            self.keep_open = None
            with suppress(Exception):
                self._connect()

    def start_afresh(self) -> None:
        super().start_afresh()
        self._producer: _Producer | None = None

    def deliver(self, records: list[Buffered]) -> None:
        for wave in waves(records):
            for is_action, topic in enumerate(self._topics):
                unsent = [record for record in wave if record.is_action == is_action]
                while unsent:
                    try:
                        unsent = self._send(topic, unsent)
                    except Exception as error:
                        self._recover(error)
            self.note_progress()

    def release(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.stop()

    def _send(self, topic: str, records: list[Buffered]) -> list[Buffered]:
        """Return those that must be sent again."""
        producer = self._producer or self._connect()
        now = timestamp_ms(self._settings.cluster)
        futures = [producer.send(topic, record.value, record.key, timestamp_ms=now) for record in records]
        try:
            for future in futures:
                future.get(_SILENT_SECONDS)
        except KafkaError as error:
            again = [record for record, future in zip(records, futures, strict=True) if not future.succeeded()]
            if isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError):
                # The producer fails all that it holds with the error of one record.
                index = max(range(len(again)), key=lambda index: len(again[index].value))
                again[index : index + 1] = self.lighten(again[index], f"raise max.message.bytes of {topic}")
                self.release()
            else:
                self._recover(error)
            return again
        return []

    def _connect(self) -> _Producer:
        if not self._topics_exist:
            # An agent may start before any worker has.
            try:
                ensure_topics(self._settings.cluster, self._settings.worker, INPUTS)
            except Unreachable:
                raise
            except DivmonError as error:
                warn("%s", error)  # it may still have the right to write to them
            else:
                self._topics_exist = True
                self.note_progress()
        largest = 2 * self._settings.rules.max_record_bytes + 65_536
        producer: _Producer = blocking_producer(self._settings.cluster, _Producer, max_request_size=largest)
        self._producer = producer
        return producer

    def _recover(self, error: Exception) -> None:
        """Start again with a new producer, since many errors leave one unusable."""
        with suppress(Exception):
            self.release()
        if not adapt(self._settings.cluster, error):
            self.wait_out(error)
