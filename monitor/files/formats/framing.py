"""Cuts a file into records, a block at a time: at its line ends, or between the values of a JSON text."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, compress, pairwise
from typing import NamedTuple

import numpy as np
import zstandard

from monitor.errors import DivmonError
from monitor.stats.arrays import Ints

BLOCK_BYTES = 1 << 20
LARGEST_RECORD = 64 << 20  # that is read whole, so that one past the limit still gives its session and name
SPLIT_BYTES = 16 << 20  # a longer collection of spans or samples is given in parts
STANDARD_INPUT = "-"

_SLICE_BYTES = 1 << 18
_PACKED_BYTES = 1 << 10  # of Zstandard, which unpack to at most 32 MiB
_OPENS_ARRAY = re.compile(rb"\s*+\[")
# JSON Lines may start with a bad line, such as a log's "[info] started". Then the second or the third line starts an
# object where no array could.
_OBJECT_WITHOUT_COMMA = re.compile(rb"(\s*+[^\r\n]*+[\r\n])?\s*+[^\r\n]*[^\s,\[:][ \t]*+[\r\n]\s*+\{")
# An object whose first line does not close it, and whose second does not start another.
_OPENS_INDENTED_OBJECT = re.compile(rb'\s*+\{([^\r\n]*[^}\s])?[ \t]*+[\r\n]\s*+(["}]|(?<=[ \t])\{)')
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|(\0[^\0]){2}|([^\0]\0){2}")
# How OTLP, the downloads of Tempo and Jaeger, and an Inspect log begin, and the members that lead to their lists.
_COLLECTION = re.compile(
    rb'\{\s*(("(result|trace)"\s*:\s*\{\s*)?"(resource_?[sS]pans|batches|resource)"|"data"\s*:\s*\[\s*\{\s*"traceID"'
    rb'|"version"[^{]*"eval")'
)
_LIST_MEMBER = re.compile(
    rb'"(result|trace|data|batches|samples|(resource_?|scope_?|instrumentationLibrary)?[sS]pans)"\s*:\s*(?=[{\[])'
)
_QUOTE, _COMMA, _NEWLINE, _OPENER, _CLOSER = range(1, 6)
_MARKS = {'"': _QUOTE, ",": _COMMA, "\n": _NEWLINE, "[": _OPENER, "{": _OPENER, "]": _CLOSER, "}": _CLOSER}
_TO_MARKS = bytes(_MARKS.get(chr(byte), 0) for byte in range(256))


class Pieces(NamedTuple):
    """Records' bytes, without the white space around them, and the line on which each starts."""

    texts: list[bytes]
    lines: Ints


class CutShort(DivmonError):
    """The file ends, or its JSON breaks off, inside a value. All that came before has been given."""


# What each block holds of some values. The first text goes on from the block before, and the last into the next.
_Cuts = Iterator[Pieces]
_Long = Callable[[Iterator[bytes], int], Iterator[Pieces]]


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def blocks_of(path: str, advance: Callable[[int], object]) -> Iterator[bytes]:
    """A file's text, unpacked. `advance` is told how many more of the file's own bytes have been read."""
    name = name_of(path)
    try:
        with open(0 if path == STANDARD_INPUT else path, "rb", closefd=path != STANDARD_INPUT) as file:
            blocks = _unpacked(file, advance)
            head = next(blocks, b"").removeprefix(b"\xef\xbb\xbf")
            if _UTF_16.match(head):
                raise DivmonError(f"{name} is UTF-16; save it as UTF-8")
            yield head
            yield from blocks
    except EOFError:
        remedy = "copy it again, or unpack what there is of it with zcat or zstdcat"
        raise CutShort(f"{name} is a compressed file that has been cut short; {remedy}") from None
    except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        kind = "Zstandard" if isinstance(error, zstandard.ZstdError) else "gzip"
        raise DivmonError(f"{name} is a damaged {kind} file ({error}); copy it again") from None
    except OSError as error:
        raise DivmonError(f"cannot read {name}: {error.strerror}") from None


def records(blocks: Iterator[bytes], limit: int, name: str) -> Iterator[Pieces]:
    """One longer than `limit` may come with its middle left out, but is still longer than that."""
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if _OPENS_ARRAY.match(head) and not _OBJECT_WITHOUT_COMMA.match(head):
        cuts = _between_values(blocks, 1, name, inside=True)
    elif _OPENS_INDENTED_OBJECT.match(head):
        cuts = _between_values(blocks, 1, name, inside=False)
    else:
        cuts = _between_lines(blocks)

    def long(value: Iterator[bytes], line: int) -> Iterator[Pieces]:
        start = next(value)
        value = chain([start], value)
        return _in_parts(value, line, limit, name) if _COLLECTION.match(start) else _whole(value, line, limit)

    for texts, lines in _joined(cuts, min(limit, SPLIT_BYTES), long):
        yield _without_blanks(texts, lines)


def lines_of(blocks: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """With their line ends."""
    return (texts for texts, _ in _joined(_between_lines(blocks), limit, partial(_whole, limit=limit)))


def _unpacked(file: io.BufferedReader, advance: Callable[[int], object]) -> Iterator[bytes]:
    start = file.peek(1)
    stream = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f") else file
    pieces = _from_zstandard(file) if start.startswith(b"\x28\xb5") else iter(partial(stream.read1, BLOCK_BYTES), b"")
    size, done = BLOCK_BYTES, 0
    while size >= BLOCK_BYTES:
        parts, size = [], 0
        try:
            while size < BLOCK_BYTES and (more := next(pieces, None)) is not None:
                parts.append(more)
                size += len(more)
        finally:  # what precedes the end of a compressed file that was cut short is sound
            position = file.tell() if file.seekable() else done + size
            advance(position - done)
            done = position
            yield from [b"".join(parts)] if size else ()


def _from_zstandard(file: io.BufferedReader) -> Iterator[bytes]:
    """Codex keeps its older logs so. The library's own reader would not tell that a file is cut short."""
    frame = None
    for data in iter(partial(file.read, _PACKED_BYTES), b""):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            frame, data = (None, frame.unused_data) if frame.eof else (frame, b"")
    if frame:
        raise EOFError


def _between_lines(blocks: Iterable[bytes]) -> _Cuts:
    line, held = 1, b""
    for block in blocks:
        whole, held = held + block, b"\r" * block.endswith(b"\r")  # it may be half of a CRLF
        texts = whole.removesuffix(held).splitlines(keepends=True)
        if not texts or texts[-1].endswith((b"\n", b"\r")):
            texts.append(b"")
        yield Pieces(texts, np.arange(line, line + len(texts)))
        line += len(texts) - 1


def _between_values(blocks: Iterable[bytes], line: int, name: str, inside: bool) -> _Cuts:
    """The elements or members `inside` an array or an object, or else objects that follow one another.

    Only brackets, commas and quotes are looked at, so that one bad value does not spoil the others.
    """
    depth = quoted = escaped = 0
    started = line  # where the last value starts
    for block in blocks:
        plain = b"_" + block[1:] if escaped and not block.startswith(b"\n") else block
        if b"\\" in plain:
            plain = plain.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = plain.endswith(b"\\")
        marks = np.frombuffer(plain.translate(_TO_MARKS), np.uint8)
        places = np.flatnonzero(marks != 0)
        marks = marks[places]
        breaks = marks == _NEWLINE
        quotes = np.cumsum(marks == _QUOTE, dtype=np.int32) + quoted
        # No string holds a line end, so one that is left open ends there.
        in_string = (quotes - np.maximum.accumulate(quotes * breaks)) & 1
        quoted = int(in_string[-1]) if len(in_string) else quoted
        structural = np.flatnonzero((in_string == 0) & (marks != _QUOTE) & ~breaks)
        kinds = marks[structural]
        depths = np.cumsum((kinds == _OPENER).astype(np.int32) - (kinds == _CLOSER)) + depth
        depth = int(depths[-1]) if len(depths) else depth
        # The brackets and commas between values are left out. At the top, a value keeps its closing bracket.
        cuts = places[structural[depths + (kinds == _CLOSER) == 1 if inside else depths == 0]]

        bounds = pairwise([-1, *cuts.tolist(), len(block)])
        texts = [block[start + 1 : end + (not inside and block[end : end + 1] != b",")] for start, end in bounds]
        lines = line + np.append(0, np.searchsorted(places[breaks], cuts))
        lines += [text.count(b"\n", 0, len(text) - len(text.lstrip())) for text in texts]
        line += int(breaks.sum())
        started = int(lines[-1]) if len(cuts) else started
        yield Pieces(texts, lines)
    if depth:
        cause = "was cut short, or a bracket or a quote is missing" if depth > 0 else "has a closing bracket too many"
        raise CutShort(f"{name} line {started}: the JSON cannot be read from here on; the file {cause}")


def _joined(cuts: _Cuts, most: int, long: _Long) -> Iterator[Pieces]:
    """Whole values. One that grows past `most` bytes goes to `long`, a block at a time."""
    rest: list[bytes] = []
    size = line = 0  # of the value so far, which has a line once it is more than white space
    left_over: list[Pieces] = []

    def value() -> Iterator[bytes]:
        start = b"".join(rest).lstrip()
        rest.clear()
        yield from (start[at : at + _SLICE_BYTES] for at in range(0, len(start), _SLICE_BYTES))
        for texts, lines in cuts:
            yield texts[0]
            if len(texts) > 1:
                left_over.append(Pieces(texts[1:], lines[1:]))
                return

    while (cut := left_over.pop() if left_over else next(cuts, None)) is not None:
        texts, lines = cut
        lines[0] = line or lines[0]
        if len(texts) > 1:
            yield Pieces([b"".join([*rest, texts[0]]), *texts[1:-1]], lines[:-1])
            rest, size, line = [], 0, 0
        rest.append(texts[-1])
        size, line = size + len(texts[-1]), line or int(lines[-1]) * bool(texts[-1].strip())
        if size > most and line:
            yield from long(value(), line)
            size = line = 0
    if line:
        yield Pieces([b"".join(rest)], np.array([line]))


def _whole(value: Iterator[bytes], line: int, limit: int) -> Iterator[Pieces]:
    text = bytearray()
    for block in value:
        text += block[: limit + 3 - len(text)]  # a line end does not count
    yield Pieces([bytes(text) if len(text) <= limit + 2 else b"?" * (limit + 1)], np.array([line]))


def _in_parts(value: Iterator[bytes], line: int, limit: int, name: str) -> Iterator[Pieces]:
    """An array as shorter arrays. An object as objects with a part of its list each, and the members before that."""
    start = next(value)
    is_array, before, was_cut = start.startswith(b"["), list[bytes](), False
    size = 0

    def long(item: Iterator[bytes], line: int) -> Iterator[Pieces]:
        nonlocal was_cut
        start = next(item)
        listed = _LIST_MEMBER.match(start)
        if not (start.startswith(b"{") if is_array else listed):
            yield from _whole(chain([start], item), line, limit)
            return
        key, was_cut = listed[0] if listed else b"", True
        for texts, lines in _in_parts(chain([start[len(key) :]], item), line, limit, name):
            yield Pieces([key + texts[0]], lines)

    for texts, lines in _joined(_between_values(chain([start], value), line, name, True), SPLIT_BYTES, long):
        texts, lines = _without_blanks(texts, lines)
        if is_array and texts:
            yield Pieces([b"[%s]" % b",".join(texts)], lines[:1])
        elif not is_array:
            for text in texts:
                if was_cut and _LIST_MEMBER.match(text):
                    yield Pieces([b"{%s}" % b",".join([*before, text])], lines[:1])
                elif (size := size + len(text)) <= limit:
                    before.append(text)
    if not (is_array or was_cut):
        yield Pieces([b"{%s}" % b",".join(before)], np.array([line]))


def _without_blanks(texts: list[bytes], lines: Ints) -> Pieces:
    texts = list(map(bytes.strip, texts))
    if all(texts):
        return Pieces(texts, lines)
    kept = list(map(bool, texts))
    return Pieces(list(compress(texts, kept)), lines[kept])
