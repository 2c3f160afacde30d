"""What is done with a request, whichever way it came."""

import asyncio
import gzip
import io
import logging
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from xxhash import xxh3_128_digest

from monitor.config.settings import Settings
from monitor.errors import DivmonError
from monitor.ingest.otlp.delivery import Delivery, Load, dead_letter
from monitor.ingest.otlp.records import RecordReader
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converted, Converter
from monitor.ingest.spans.span import Malformed, RequestRefused, SpanReader
from monitor.throttled import throttled_log
from monitor.wording import counted

T = TypeVar("T")
log = logging.getLogger(__name__)

# Exporters give up after 10 s by default. An answer in half of that leaves them time to try again.
KAFKA_SECONDS = 5.0

# Takes `action`, `other` or `rejected`, and how many spans.
CountSpans = Callable[[str, int], object]


class Receiver:
    def __init__(self, settings: Settings, shard_count: int, count: CountSpans) -> None:
        http = settings.http
        self._converter = Converter(settings.rules, http.otlp_session_attribute, http.otlp_step_attribute)
        self._delivery = Delivery(settings.cluster, shard_count, http.otlp_max_bytes)
        self._records = RecordReader(settings.rules)
        self._letter_bytes = settings.rules.max_record_bytes // 2
        self._parser = ThreadPoolExecutor(1, "otlp")  # so that the worker's loop goes on
        self._limit = http.otlp_max_bytes
        self._count = count
        self._spans = self._with_calls = 0

    async def aclose(self) -> None:
        await self._delivery.close()
        self._parser.shutdown(wait=False, cancel_futures=True)

    async def take(self, body: bytes, read: SpanReader, zipped: bool = False) -> ExportTraceServiceResponse:
        """Returns once Kafka has all that the request says. Raises `RequestRefused`."""
        converted, digest = await self._parsed(body, zipped, partial(self._convert, read))
        room = self._letter_bytes
        letters = [dead_letter(bad.trace_id, bad.encoded, "bad_span", bad.cause, room) for bad in converted.bad]
        load = Load([letters], converted.lasting, converted.passing)
        await self._deliver(load, digest, partial(self._delivered, converted))
        return _answer(converted)

    async def take_records(self, body: bytes, zipped: bool, key: str | None) -> dict[str, Any]:
        """The same for JSON Lines. A call may really be made twice, so only a `key` makes a request a retry."""
        (load, answer), digest = await self._parsed(body, zipped, self._records.read)
        await self._deliver(load, (hash(key), digest) if key else object(), lambda: None)
        return answer

    def check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"the request is too large; otlp_max_bytes is {self._limit:,}, so send smaller batches"
            raise RequestRefused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)

    def _convert(self, read: SpanReader, data: bytes) -> Converted:
        return self._converter.convert(read(data, self._converter.wanted))

    async def _parsed(self, body: bytes, zipped: bool, parse: Callable[[bytes], T]) -> tuple[T, bytes]:
        """What `parse` makes of the unpacked body, and that body's digest."""
        parsed = await asyncio.get_running_loop().run_in_executor(self._parser, self._parse, body, zipped, parse)
        if isinstance(parsed, RequestRefused):
            raise RequestRefused(parsed.status, str(parsed))
        return parsed

    def _parse(self, body: bytes, zipped: bool, parse: Callable[[bytes], T]) -> tuple[T, bytes] | RequestRefused:
        """Raised through a future, a refusal would hold the body in a cycle, and a worker collects garbage seldom."""
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._limit + 1) if zipped else body
            self.check_size(len(data))
            return parse(data), xxh3_128_digest(data)
        except RequestRefused as refusal:
            return RequestRefused(refusal.status, str(refusal))  # without its traceback
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return RequestRefused(HTTPStatus.BAD_REQUEST, "the body is not in gzip, or is cut short")
        except Malformed as error:
            return RequestRefused(HTTPStatus.BAD_REQUEST, str(error))

    async def _deliver(self, load: Load, identity: object, delivered: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(KAFKA_SECONDS):
                await self._delivery.deliver(load, identity, delivered)
        except TimeoutError:
            raise RequestRefused(HTTPStatus.SERVICE_UNAVAILABLE, "Kafka has not taken it yet; try again") from None
        except DivmonError as error:
            raise RequestRefused(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None

    def _delivered(self, converted: Converted) -> None:
        rejected = sum(not bad.kept for bad in converted.bad)
        self._count("action", converted.with_calls)
        self._count("rejected", rejected)
        self._count("other", converted.spans - converted.with_calls - rejected)
        self._spans += converted.spans
        self._with_calls += converted.with_calls
        if self._spans and not self._with_calls:
            throttled_log(log, "OTLP: of %s so far, none %s", counted(self._spans, "span"), NO_CALLS)


def _answer(converted: Converted) -> ExportTraceServiceResponse:
    causes = Counter((bad.kept, bad.cause) for bad in converted.bad) + Counter({(True, NOT_WHOLE): converted.withheld})
    notes = []
    for (kept, cause), count in causes.items():
        notes.append(f"{counted(count, 'span')} {'accepted' if kept else 'rejected'}: {cause}.")
        throttled_log(log, "OTLP: %s", notes[-1], kind=cause)  # many exporters never look at a partial success
    rejected = sum(not bad.kept for bad in converted.bad)
    partly = ExportTracePartialSuccess(rejected_spans=rejected, error_message=" ".join(notes))
    return ExportTraceServiceResponse(partial_success=partly if notes else None)
