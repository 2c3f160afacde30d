"""Cuts a file of OTLP JSON into requests of a size that can be held, however it is laid out."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from monitor.ingest.spans.span import Malformed

PIECE_BYTES = 4 << 20
_LARGEST_SPAN = 64 << 20
_MOST_HELD = 16 << 20
_DEEPEST = 100

# A request, a resource's spans and a scope's spans: the member that speaks for the whole list, and the list.
_LEVELS = ((b"", b'"resourceSpans"'), (b'"resource"', b'"scopeSpans"'), (b'"scope"', b'"spans"'))
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_SPACE = re.compile(rb"\s*+")
_BETWEEN_REQUESTS = re.compile(rb"[\s,\[\]]*+")
_CUT_SHORT = "the JSON is damaged or cut short here, and the rest of this request is left out"


def requests(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes | Malformed]]:
    """Each with the line on which it starts. A large one comes as several, each with its resource and scope."""
    text = _Cursor(blocks)
    while text.skip(_BETWEEN_REQUESTS):
        line = text.line
        if whole := text.take_object_line():
            yield line, whole
            continue
        try:
            for piece in _pieces(text, 0):
                yield line, piece
                line = text.line
        except Malformed as error:
            yield text.line, error
            text.skip_to_request()


class _Cursor:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.line = 1
        self._blocks = iter(blocks)
        self._data = b""
        self._at = 0

    def skip(self, pattern: re.Pattern[bytes] = _SPACE) -> bytes:
        """Returns the next byte, which is empty at the end of the file."""
        while self._fill(1):
            if not (found := pattern.match(self._data, self._at)) or not self._take(found.end()):
                break
        return self._data[self._at : self._at + 1]

    def take(self, mark: bytes) -> bool:
        return self.skip() == mark and bool(self._take(self._at + 1))

    def expect(self, mark: bytes) -> None:
        if not self.take(mark):
            raise Malformed(_CUT_SHORT)

    def take_object_line(self) -> bytes | None:
        self._fill(PIECE_BYTES)
        end = self._data.find(b"\n", self._at, self._at + PIECE_BYTES)
        whole = end > 0 and self._data[max(end - 8, self._at) : end].rstrip().endswith(b"}")
        return self._take(end) if whole else None

    def take_value(self, most: int) -> bytes | None:
        """The JSON value that starts here, if it ends within about `most` bytes."""
        self.skip()
        size = min(PIECE_BYTES, most)
        while True:
            filled = self._fill(size)
            if found := _value().match(self._data, self._at, self._at + size):
                return self._take(found.end())
            if not filled or size >= most:
                return None
            size *= 4

    def skip_to_request(self) -> None:
        """To the next line that starts an object."""
        if self._at and self._data[self._at - 1 : self._at + 1] == b"\n{":
            return
        while (found := self._data.find(b"\n{", self._at)) < 0:
            self._take(max(len(self._data) - 1, self._at))
            if not self._fill(2):
                self._take(len(self._data))
                return
        self._take(found + 1)

    def _take(self, end: int) -> bytes:
        taken, self._at = self._data[self._at : end], end
        self.line += taken.count(b"\n")
        return taken

    def _fill(self, size: int) -> bool:
        """Whether there are so many bytes at hand. It reads twice that, so that each byte is copied only twice."""
        held = len(self._data) - self._at
        if held < size:
            read = []
            while held < 2 * size and (block := next(self._blocks, None)) is not None:
                read.append(block)
                held += len(block)
            if read:
                self._data, self._at = b"".join([self._data[self._at :], *read]), 0
        return held >= size


def _pieces(text: _Cursor, level: int) -> Iterator[bytes]:
    """The object that starts here, as objects of its kind that have a part of its list each."""
    if level == len(_LEVELS):
        yield _required(text)
    elif whole := text.take_value(PIECE_BYTES):
        yield whole
    else:
        about, listed = _LEVELS[level]
        text.expect(b"{")
        head, held, size = b"", [], 0
        for _ in _items(text, b"}"):
            key = _required(text)
            text.expect(b":")
            if key == listed and text.take(b"["):
                for piece in (piece for _ in _items(text, b"]") for piece in _pieces(text, level + 1)):
                    held.append(piece)
                    size += len(piece)
                    # The resource or the scope usually comes before the list, and is waited for a while if not.
                    if size > (PIECE_BYTES // 4 if head or not about else _MOST_HELD):
                        yield b"{%s%s:[%s]}" % (head, listed, b",".join(held))
                        held, size = [], 0
            elif (value := _required(text)) and key == about:
                head = b"%s:%s," % (key, value)
        yield b"{%s%s:[%s]}" % (head, listed, b",".join(held))


def _items(text: _Cursor, closer: bytes) -> Iterator[None]:
    if not text.take(closer):
        yield
        while text.take(b","):
            yield
        text.expect(closer)


def _required(text: _Cursor) -> bytes:
    if value := text.take_value(_LARGEST_SPAN):
        return value
    raise Malformed(_CUT_SHORT)


@cache
def _value() -> re.Pattern[bytes]:
    """Only quotes and brackets are looked at. The parser checks the rest."""
    nested = rb"(?!)"
    for _ in range(_DEEPEST):
        nested = rb'[{\[](?:[^"{}\[\]]++|%s|%s)*+[}\]]' % (_STRING, nested)
    return re.compile(rb"%s|%s|(?:true|false|null|[-0-9.eE+]++)(?=[\s,}\]])" % (nested, _STRING))
