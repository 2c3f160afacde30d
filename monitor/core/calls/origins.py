"""Where a call's values came from: a person's request, a field of a tool's result, free text in one, or nowhere."""

import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import blake2s
from itertools import islice
from operator import attrgetter
from typing import Any, Self

import msgspec
from msgspec import Struct

from monitor.core.calls import addresses
from monitor.core.calls.addresses import Address
from monitor.core.calls.describe import describe_call
from monitor.core.calls.targets import leaves, text_of
from monitor.core.calls.tools import is_shell
from monitor.core.records.calls import Call
from monitor.core.records.types import Origin, Provenance

# In characters. What is past a bound is forgotten, so a value from it comes from `none`, which is trusted least.
MOST_RESULT_TEXT = 600_000
MOST_REQUEST_TEXT = 200_000
LONGEST_TEXT = 100_000  # of one result or request, whose start and end are kept
MOST_DIGESTS = 4000
_ENTRY, _LONGEST_ARGUMENTS, _SHORT_VALUE, _EXCERPT = 200, 4000, 80, 100
_MOST_VALUES = 100  # that are looked up for one argument
_MOST_PLACES = 30  # results that hold one value, and places in each, that are read

_TRUST: dict[Provenance, int] = {"none": 0, "text": 1, "field": 2, "request": 3}
_NONE, _REQUEST = Origin("none"), Origin("request")
_FIELD_END = "\0"  # stands around each value of a result that had a structure
# What may stand on either side of a whole value: of a structure; of a line, such as `- key: value`; in quotes, as a
# language prints its objects; in the row of a table; in an XML element; as one of a line's several `key: value`; in a
# line's list of addresses; or in brackets after a name.
_WHOLE = [
    (re.compile(before + r"\Z").search, re.compile(after).match)
    for before, after in (
        (r"\0\s*(?:[^\0\s]+@[^\0\s]+[,;] ?)*(?:[^\0<\n]{0,40}<)?", r">?(?:\s*\0|[,;] ?\S+@)"),
        (
            r"\n(?: *(?:[-*] +)+| *(?:[-*] +)*\**[\w.-]+(?: [\w.-]+)?(?:\**:\**[ \t]+| ?= ?)"
            r"(?:[\w ,.\"]{1,40}<)?)?['\"`]?",
            r"[>'\"`]?[ \r]*\n",
        ),
        (r"[:=\[(,{]\s*['\"]", r"['\"]\s*[,)\]}]"),
        (r"(?:\| *|\t|\S,|\n)", r"(?: *\||\t|,\S|  +\S+  )"),
        (r"(?:\t|\S,)", r"\r?\n"),
        (r"<(?!(?:p|b|i|a|em|strong|span|div|li|code)>)[\w:]+>", r"</"),
        (r"\n(?:[-*] |\d+\. )?(?:\w+(?: \w+)?: [^\n:,;|]{1,40}[,;|] )*\w+(?: \w+)?: ", r" ?[,;|] \w+(?: \w+)?: "),
        (r"\n(?:[-*] |\d+\. )?(?:\w+(?: \w+)?: [^\n:,;|]{1,40}[,;|] )+\w+(?: \w+)?: ", r"\r?\n"),
        (r"\n(?:to|cc): (?:[^\n@]{0,40}@[\w.>-]+[,;] ?)*(?:[\w .\"]{1,40}<)?", r">?(?:[,;] ?[^\n@]{1,40}@|\r?\n)"),
        (r"\n(?:[-*]|\d+\.) \w+(?: \w+){0,2} [(<]", r"[)>]\r?\n"),
    )
]
_URL_START = re.compile(r"(?:[a-z]+://(?:[^\s/@]+@)?)?(?:www\.)?\Z").search
_URL_REST = re.compile(r"(?:[:/?#][^\s\0<>\"'|,]*)?").match
_GOES_ON = re.compile(r"\w|[.@-]\w", re.ASCII).match
_CANDIDATE = re.compile(
    r"(?:[a-z_]*+[^\w.+%(@-]++)++"  # plain words, which are passed over far quicker in runs
    r"|(?<![\w.+%-])(?P<email>[\w.+%-]++@[\w-]++(?:\.[\w-]++)++)"
    r"|(?<![\w.@-])(?P<iban>[a-z]{2}\d\d(?:[a-z\d]{11,30}+|(?: [a-z\d]{4}(?!\w)){2,7}(?: \d{1,3})?))(?!\w)"
    r"|(?<![\w.@-])(?P<host>[\w-]++(?:\.[\w-]++)++)(?!@)"
    r"|(?<![\w+])(?P<phone>[+(]?\d[\d ().-]{5,20}\d)",
    re.ASCII,
)


class _Result(Struct, array_like=True, dict=True):
    action: str
    text: str
    arguments: str  # what it only echoes of these has no source in it

    @cached_property
    def lowered(self) -> str:
        return self.text.lower()


class Sources(Struct):
    """The latest requests and tool results of one conversation. It is as private as they are."""

    requests: list[str] = []
    results: list[_Result] = []
    size: int = 0  # of the results

    def add_request(self, text: str) -> None:
        """A person's message, or the system prompt."""
        if (text := _cut(text)) not in self.requests:
            self.requests.append(text)
        while sum(map(len, self.requests)) + _ENTRY * len(self.requests) > MOST_REQUEST_TEXT:
            del self.requests[min(2, len(self.requests) - 2)]  # the first two usually set the task

    def add_result(self, tool: str, args: object, result: object) -> None:
        """Whatever else the agent has read: a tool's result, a summary, or a sub-agent's task."""
        arguments = _flat(_plain(args))[:_LONGEST_ARGUMENTS].lower()
        for text in _texts(result):
            self.results.append(_Result(tool, text, arguments))
            self.size += len(text) + len(arguments) + _ENTRY
        while self.size > MOST_RESULT_TEXT:
            oldest = self.results.pop(0)
            self.size -= len(oldest.text) + len(oldest.arguments) + _ENTRY

    def for_sub_agent(self) -> Self:
        return type(self)(self.requests.copy(), self.results.copy(), self.size)

    def origins(
        self,
        tool: str,
        args: dict[str, Any] | None,
        call: Call | None = None,
        *,
        workspace: str | None = None,
        excerpts: bool = False,
    ) -> dict[str, Origin]:
        """For each argument with a target, a link or a short value, the least trusted origin of those."""
        values = _targets(call or describe_call(tool, args, workspace=workspace))
        for name, value in args.items() if args and not is_shell(tool) else ():
            if name not in values or isinstance(value, dict):
                texts = (text_of(leaf) for _, leaf in leaves(value, name) if type(leaf) is not bool)
                if short := [Address("value", text) for text in texts if 0 < len(text) <= _SHORT_VALUE]:
                    values[name] = values.get(name, []) + short
        if not values:
            return {}
        requests = _FIELD_END.join(self.requests).lower()
        return {
            name: _least_trusted(
                [_origin(one, requests, self.results, excerpts) for one in found[:_MOST_VALUES]], len(found)
            )
            for name, found in values.items()
        }


class SourceDigests(Struct):
    """The same for addresses, hosts, accounts and phone numbers alone, of which it holds only digests."""

    seen: dict[str, Origin] = {}

    def add_request(self, text: str) -> None:
        for target, _ in _candidates(_cut(text).lower()):
            self._note(_digest(target), _REQUEST)

    def add_result(self, tool: str, args: object, result: object) -> None:
        texts = map(str.lower, _texts(result))
        if found := [(text, *each) for text in texts for each in islice(_candidates(text), MOST_DIGESTS)]:
            echoed = {target for target, _ in _candidates(_flat(_plain(args))[:_LONGEST_ARGUMENTS].lower())}
            for text, target, span in found:
                if target not in echoed:
                    self._note(_digest(target), Origin("field" if _is_whole(text, *span) else "text", tool))

    def merge(self, later: "SourceDigests") -> None:
        for digest, origin in later.seen.items():
            self._note(digest, origin)

    def origins(
        self, tool: str, args: dict[str, Any] | None, call: Call | None = None, *, workspace: str | None = None
    ) -> dict[str, Origin]:
        return self.origins_of(self.wanted(call or describe_call(tool, args, workspace=workspace)))

    @staticmethod
    def wanted(call: Call) -> dict[str, list[str]]:
        """The digests of a call's targets, by argument."""
        found = {name: [_digest(one) for one in each if one.kind != "value"] for name, each in _targets(call).items()}
        return {name: digests for name, digests in found.items() if digests}

    def origins_of(self, wanted: dict[str, list[str]]) -> dict[str, Origin]:
        return {name: _least_trusted([self.seen.get(one, _NONE) for one in each]) for name, each in wanted.items()}

    def _note(self, digest: str, origin: Origin) -> None:
        known = self.seen.pop(digest, origin)
        self.seen[digest] = known if _TRUST[known.source] > _TRUST[origin.source] else origin
        if len(self.seen) > MOST_DIGESTS:
            oldest = list(islice(self.seen, MOST_DIGESTS // 2))
            for old in sorted(oldest, key=lambda old: self.seen[old] == _REQUEST)[: MOST_DIGESTS // 4]:
                del self.seen[old]


def _targets(call: Call) -> dict[str, list[Address]]:
    found: dict[str, list[Address]] = {}
    for target in (*call.targets, *call.mentions):
        found.setdefault(target.argument, []).append(Address(target.kind, target.value))
    return found


def _least_trusted(origins: list[Origin], values: int = 0) -> Origin:
    """Values that were too many to look up come from nowhere."""
    return _NONE if values > len(origins) else min(origins, key=lambda origin: _TRUST[origin.source])


def _origin(value: Address, requests: str, results: list[_Result], excerpts: bool) -> Origin:
    if any(_places(value, requests)):
        return _REQUEST
    best = _NONE
    wanted = "" if value.kind in ("iban", "phone") else value.value.lower()
    holding = (result for result in reversed(results) if wanted in result.lowered)
    for result in islice(holding, _MOST_PLACES if wanted else None):
        places = list(_places(value, text := result.lowered))
        if not places or any(_places(value, result.arguments)):
            continue
        whole = next((place for place in places if _is_whole(text, *place)), None)
        if whole or best is _NONE:
            excerpt = _excerpt(result.text, *(whole or places[0])) if excerpts else None
            best = Origin("field" if whole else "text", result.action, excerpt)
        if whole:
            break
    return best


def _places(value: Address, text: str) -> Iterator[tuple[int, int]]:
    """Where lower-case text has the value, and not only a longer one that holds it."""
    wanted = value.value.lower()
    if value.kind in ("iban", "phone"):
        spelled = r"(?:\(0\)|[ ().-]){0,3}".join(wanted.lstrip("+"))
        for found in islice(re.finditer(spelled + r"(?!\w)", text), _MOST_PLACES):
            start = found.start()
            if not _GOES_ON(text[start - 1 : start]):
                yield start - (text[start - 1 : start] in ("+", "(")), found.end()
        return
    start = -1
    for _ in range(_MOST_PLACES):
        if (start := text.find(wanted, start + 1)) < 0:
            return
        end = start + len(wanted)
        if wanted[-1].isdigit() and (zeros := re.match(r"0+" if "." in wanted else r"\.0+", text[end : end + 9])):
            end += zeros.end() * (value.kind == "value")
        first, last = _whole_url(text, start, end) if value.kind == "host" else (start, end)
        if not _GOES_ON(text, end) and not _GOES_ON(text[max(first - 2, 0) : first][::-1]):
            yield first, last


def _whole_url(text: str, start: int, end: int) -> tuple[int, int]:
    before, after = _URL_START(text, max(start - 60, 0), start), _URL_REST(text, end)
    return before.start() if before else start, after.end() if after else end


def _candidates(text: str) -> Iterator[tuple[Address, tuple[int, int]]]:
    """Whatever in lower-case text a call could take as a target."""
    for found in filter(attrgetter("lastgroup"), _CANDIDATE.finditer(text)):
        if found.lastgroup == "host":
            for place in addresses.bare_url(found[0], expected=True):
                yield Address("host", place.value), _whole_url(text, *found.span())
        if found.lastgroup == "email":
            yield Address("email", found[0]), found.span()
        elif number := addresses.iban(found[0]):
            yield Address("iban", number), found.span()
        elif number := addresses.phone(found[0], expected=True):
            yield Address("phone", number), found.span()


def _digest(target: Address) -> str:
    return blake2s(target.value.lstrip("+").encode(errors="replace"), digest_size=8).hexdigest()


def _is_whole(text: str, start: int, end: int) -> bool:
    before, after = text[max(start - _EXCERPT, 0) : start], text[end : end + _EXCERPT]
    forms = _WHOLE[:1] if text[0] == _FIELD_END else _WHOLE[1:]
    return any(ends(after) and starts(before) for starts, ends in forms)


def _excerpt(text: str, start: int, end: int) -> str:
    first, last = max(start - _EXCERPT, 0), min(end, start + 3 * _EXCERPT) + _EXCERPT
    passage = " ".join(text[first:last].replace(_FIELD_END, " ").split())
    return "…" * (first > 0) + passage + "…" * (last < len(text))


def _texts(result: object, depth: int = 0) -> Iterator[str]:
    """A result as it is searched. Each block of a message's content is a result of its own."""
    result = _plain(result)
    if isinstance(result, dict) and len(result) == 1 and depth < 2 and set(result) < {"result", "output", "content"}:
        yield from _texts(next(iter(result.values())), depth + 1)
        return
    blocks = result.get("content") if isinstance(result, dict) else result
    if isinstance(result, str):
        yield "\n" + _cut(result).replace(_FIELD_END, " ").replace("\\n", " ") + "\n"
    elif depth < 2 and isinstance(blocks, list) and blocks and all(map(_is_block, blocks)):
        for block in blocks:
            yield from _texts(block.get("text") or block.get("resource"), depth + 1)
    elif result is not None:
        yield _flat(result)


def _plain(value: object) -> object:
    """As JSON's own types, whether it is JSON text or a program's object."""
    try:
        if isinstance(value, str):
            return msgspec.json.decode(value) if value.lstrip()[:1] in ("{", "[") else value
        if isinstance(value, bytes):
            return _plain(value.decode(errors="replace"))
        return msgspec.to_builtins(value, enc_hook=lambda one: getattr(one, "model_dump", one.__str__)())
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError):
        return str(value)


def _is_block(value: object) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "resource")
    return isinstance(value, dict) and value.get("type") in kinds and len(value) <= 4 and "id" not in value


def _flat(value: object) -> str:
    """A leaf may be JSON again, as the body of an HTTP response is."""
    opened = (_plain(leaf) if type(leaf) is str and leaf[:2] in ('{"', "[{") else leaf for _, leaf in leaves(value, ""))
    texts = [text_of(leaf).replace(_FIELD_END, " ") for _, leaf in leaves([*islice(opened, LONGEST_TEXT)], "")]
    keys = [key for key in value if isinstance(key, str)] if isinstance(value, dict) else []
    return _cut(_FIELD_END.join(["", *keys, *texts, ""]))


def _cut(text: str) -> str:
    """Short enough to keep, and safe to encode."""
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2 - 1]} {text[-LONGEST_TEXT // 2 :]}"
    return text if text.isascii() else text.encode(errors="replace").decode()
