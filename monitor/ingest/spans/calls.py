"""The calls that one span reports, with their arguments taken out of whatever the tracer put around them."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from monitor.core.conversations.tool_calls import opened
from monitor.core.records import masks
from monitor.core.records.arguments import as_object
from monitor.ingest.spans import conventions
from monitor.ingest.spans.conventions import Envelope
from monitor.ingest.spans.messages import answered
from monitor.ingest.spans.nodes import ReportedCall
from monitor.ingest.spans.span import Span

# In place of arguments that are not whole. The core leaves them uncompared, and counts the call as unchecked.
WITHHELD = b'"__REDACTED__"'

_encode = msgspec.json.Encoder().encode
_check_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def tool_call(span: Span, name: str) -> ReportedCall:
    for attribute in conventions.ARGUMENTS:
        value = span.attributes.get(attribute)
        if value is not None and value != "" and value != conventions.PLACEHOLDERS.get(attribute):
            return ReportedCall(name, *_arguments(span, value))
    own = conventions.CLAUDE_CODE_ARGUMENTS if span.scope == conventions.CLAUDE_CODE_SCOPE else {}
    args = {argument: span.attributes[key] for key, argument in own.items() if key in span.attributes}
    if args and name == conventions.CLAUDE_CODE_WRITE and conventions.RESULT[0] in span.attributes:
        args["content"] = span.attributes[conventions.RESULT[0]]
    return ReportedCall(name, _encode(args) if args else None)


def handoff_call(span: Span) -> ReportedCall:
    """By the name that OpenAI's Agents SDK gives a handoff by default. Its trace may know better."""
    found = conventions.HANDOFF_NAME.fullmatch(span.name)
    target = found and (found[1] or found[2])
    if not target or target == "unknown":
        return ReportedCall("handoff")
    return ReportedCall(conventions.HANDOFF_PREFIX + re.sub(r"[^a-z0-9]", "_", target.lower()))


def chat_calls(span: Span) -> list[ReportedCall]:
    """What the model asked for in its answer."""
    calls = []
    for _, name, args in answered(span):
        whole = as_object(args)
        calls.append(ReportedCall(name or "", None if args is None else WITHHELD if whole is None else _encode(whole)))
    return calls


def _arguments(span: Span, value: Any) -> tuple[bytes | None, bytes | None]:
    envelopes = _envelopes(span.scope)
    if type(value) is str and not envelopes:
        try:
            _check_object(value)
            return value.encode(), None
        except (msgspec.DecodeError, RecursionError):
            pass
    named, unnamed = as_object(value), []
    if named is None:
        if masks.is_masked_whole(value) or (type(value) is str and value.startswith("{")):
            return WITHHELD, None
        named, unnamed = {}, [value]
    else:
        for envelope in envelopes:
            if named.keys() <= envelope.keys and not envelope.marks.isdisjoint(named):
                named, unnamed = _unwrapped(named, envelope)
                break
    names = [name for name in _parameters(span) if name not in named] if unnamed else []
    # A bare value may be any of several parameters, but a list of values is in their order.
    if len(names) == len(unnamed) or (len(names) > len(unnamed) and unnamed != [value]):
        named, unnamed = dict(zip(names, unnamed, strict=False)) | named, []
    return _encode(named), _encode(unnamed) if unnamed else None


def _unwrapped(outer: dict[str, Any], envelope: Envelope) -> tuple[dict[str, Any], list[Any]]:
    named, unnamed = outer.get(envelope.named), outer.get(envelope.unnamed) or []
    if isinstance(unnamed, list):
        return named if isinstance(named, dict) else {}, unnamed
    # LangChain gives all the arguments once more as text, or only so.
    named = named if isinstance(named, dict) else as_object(unnamed)
    return ({}, [unnamed]) if named is None else (named, [])


@lru_cache(maxsize=256)
def _envelopes(scope: str) -> tuple[Envelope, ...]:
    return tuple(each for each in conventions.ENVELOPES if any(part in scope for part in each.scopes))


def _parameters(span: Span) -> list[str]:
    schema = opened(span.attributes.get(conventions.SCHEMA))
    if isinstance(schema, dict) and schema.get("type") == "object":
        schema = schema.get("properties")
    return list(schema) if isinstance(schema, dict) else []
