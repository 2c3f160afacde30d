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

from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from xxhash import xxh3_128_digest

from monitor.config.settings import Settings
from monitor.ingest.otlp.delivery import Delivery, Full
from monitor.ingest.spans.converter import NO_CALLS, NOT_WHOLE, Converted, Converter
from monitor.ingest.spans.span import Malformed, SpanReader
from monitor.throttled import throttled_log
from monitor.wording import counted

log = logging.getLogger(__name__)

# Exporters give up after 10 s by default. An answer in half of that leaves them time to try again.
KAFKA_SECONDS = 5.0

# Takes `action`, `other` or `rejected`, and how many spans.
CountSpans = Callable[[str, int], object]


class RequestRefused(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Receiver:
    def __init__(self, settings: Settings, count: CountSpans) -> None:
        http = settings.http
        self._converter = Converter(settings.rules, http.otlp_session_attribute, http.otlp_step_attribute)
        self._delivery = Delivery(settings.cluster, http.otlp_max_bytes, settings.rules.max_record_bytes)
        self._parser = ThreadPoolExecutor(1, "otlp")  # so that the worker's loop goes on
        self._limit = http.otlp_max_bytes
        self._count = count
        self._spans = self._with_calls = 0

    async def aclose(self) -> None:
        await self._delivery.close()
        self._parser.shutdown(wait=False, cancel_futures=True)

    async def take(self, body: bytes, read: SpanReader, zipped: bool = False) -> ExportTraceServiceResponse:
        """Returns once Kafka has all that the request says. Raises `RequestRefused`."""
        parsing = asyncio.get_running_loop().run_in_executor(self._parser, self._parse, body, read, zipped)
        converted, digest = await parsing
        try:
            async with asyncio.timeout(KAFKA_SECONDS):
                await self._delivery.deliver(converted, digest, partial(self._delivered, converted))
        except MessageSizeTooLargeError:
            message = "a call is too large for the actions topic or the spans topic; raise their max.message.bytes"
            raise RequestRefused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message) from None
        except (TimeoutError, Full):
            raise RequestRefused(
                HTTPStatus.SERVICE_UNAVAILABLE, "Kafka has not taken the spans yet; try again"
            ) from None
        except KafkaError as error:
            message = f"cannot write the spans to Kafka ({type(error).__name__}); try again"
            raise RequestRefused(HTTPStatus.SERVICE_UNAVAILABLE, message) from None
        return _answer(converted)

    def check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"the request is too large; otlp_max_bytes is {self._limit:,}, so send smaller batches"
            raise RequestRefused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)

    def _parse(self, body: bytes, read: SpanReader, zipped: bool) -> tuple[Converted, bytes]:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._limit + 1) if zipped else body
            self.check_size(len(data))
            return self._converter.convert(read(data, self._converter.wanted)), xxh3_128_digest(data)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise RequestRefused(HTTPStatus.BAD_REQUEST, "the body is not in gzip, or is cut short") from None
        except Malformed as error:
            raise RequestRefused(HTTPStatus.BAD_REQUEST, str(error)) from None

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
