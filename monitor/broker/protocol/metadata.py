"""A request for topics' partition counts and ids. aiokafka's own stops short of version 10, which brought the ids."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema, TaggedFields

_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)
_ID = ("id", Schema(("high", Int64), ("low", Int64)))
_TAGS = ("tags", TaggedFields)
_NO_ID = (0, 0)
_PARTITIONS = CompactArray(
    *(("error_code", Int16), ("partition", Int32), ("leader", Int32), ("leader_epoch", Int32)),
    *(("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES), _TAGS),
)
_TOPICS = CompactArray(
    *(("error_code", Int16), ("name", _TEXT), _ID, ("is_internal", Boolean)),
    *(("partitions", _PARTITIONS), ("operations", Int32), _TAGS),
)


class TopicFacts(NamedTuple):
    partitions: int
    id: str | None  # it differs if the topic is made again; the embedded broker and Kafka before 2.8 give none


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        *(("cluster_id", _TEXT), ("controller", Int32), ("topics", _TOPICS), ("operations", Int32), _TAGS),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(_ID, ("name", _TEXT), _TAGS)),
        *(("create", Boolean), ("cluster_operations", Boolean), ("topic_operations", Boolean), _TAGS),
    )


class TopicsRequest(Request[MetadataRequest_v4 | _Request]):  # type: ignore[misc]
    """It never has the broker create a topic."""

    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def build(self, version: Any) -> Any:
        if version is _Request:
            return version([(_NO_ID, name, {}) for name in self._names], False, False, False, {})
        return version(self._names, False)


def topics_in(response: Any) -> Iterator[tuple[int, str, TopicFacts]]:
    """Each topic's error code, name and facts."""
    for code, name, *rest in response.topics:
        topic_id, _, partitions, *_ = rest if isinstance(response, _Response) else (_NO_ID, *rest)
        yield code, name, TopicFacts(len(partitions), None if topic_id == _NO_ID else "{:x}:{:x}".format(*topic_id))
