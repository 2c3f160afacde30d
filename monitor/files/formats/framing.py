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

from monitor.errors import DivmonError
from monitor.stats.arrays import Ints

BLOCK_BYTES = 1 << 20
LARGEST_RECORD = 64 << 20  # that is read whole, so that one past the limit still gives its session and name
STANDARD_INPUT = "-"

_OPENS_ARRAY = re.compile(rb"\s*+\[")
# JSON Lines may start with a bad line, such as a log's "[info] started". Then the second or the third line starts an
# object where no array could.
_OBJECT_WITHOUT_COMMA = re.compile(rb"(\s*+[^\r\n]*+[\r\n])?\s*+[^\r\n]*[^\s,\[:][ \t]*+[\r\n]\s*+\{")
# An object whose first line does not close it, and whose second does not start another.
_OPENS_INDENTED_OBJECT = re.compile(rb'\s*+\{([^\r\n]*[^}\s])?[ \t]*+[\r\n]\s*+(["}]|(?<=[ \t])\{)')
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|(\0[^\0]){2}|([^\0]\0){2}")
_QUOTE, _COMMA, _NEWLINE, _OPENER, _CLOSER = range(1, 6)
_MARKS = {'"': _QUOTE, ",": _COMMA, "\n": _NEWLINE, "[": _OPENER, "{": _OPENER, "]": _CLOSER, "}": _CLOSER}
_TO_MARKS = bytes(_MARKS.get(chr(byte), 0) for byte in range(256))


class Pieces(NamedTuple):
    """Records' bytes, without the white space around them, and the line on which each starts."""

    texts: list[bytes]
    lines: Ints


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
        remedy = "copy it again, or unpack what there is of it with zcat"
        raise DivmonError(f"{name} is a gzip file that has been cut short; {remedy}") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DivmonError(f"{name} is a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise DivmonError(f"cannot read {name}: {error.strerror}") from None


def records(blocks: Iterator[bytes], limit: int, name: str) -> Iterator[Pieces]:
    """One longer than `limit` may come with its middle left out, but is still longer than that."""
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if _OPENS_ARRAY.match(head) and not _OBJECT_WITHOUT_COMMA.match(head):
        yield from _values(blocks, limit, name, in_array=True)
    elif _OPENS_INDENTED_OBJECT.match(head):
        yield from _values(blocks, limit, name, in_array=False)
    else:
        line = 1
        for lines in lines_of(blocks, limit):
            yield _without_blanks(lines, np.arange(line, line + len(lines)))
            line += len(lines)


def lines_of(blocks: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """With their line ends."""
    rest = b""
    for block in chain(blocks, [b"\n"]):
        # The last line may go on in the next block, and so may a CRLF.
        ends_a_line = b"\n" in block or b"\r" in block or rest.endswith(b"\r")
        lines = (rest + block).splitlines(keepends=True) if ends_a_line else [rest + block]
        rest = _shortened(lines.pop(), limit) if lines and not block.endswith(b"\n") else b""
        yield lines


def _unpacked(file: io.BufferedReader, advance: Callable[[int], object]) -> Iterator[bytes]:
    stream = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
    seekable, done = file.seekable(), 0
    for block in iter(partial(stream.read, BLOCK_BYTES), b""):
        position = file.tell() if seekable else done + len(block)
        advance(position - done)
        done = position
        yield block


def _values(blocks: Iterable[bytes], limit: int, name: str, in_array: bool) -> Iterator[Pieces]:
    """An array's elements, or objects that follow one another.

    Only brackets, commas and quotes are looked at, so that one bad value does not spoil the others.
    """
    rest, line = b"", 1  # the element so far, and the line on which that text starts
    newlines = depth = quoted = escaped = 0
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
        inside = (quotes - np.maximum.accumulate(quotes * breaks)) & 1
        quoted = int(inside[-1]) if len(inside) else quoted
        structural = np.flatnonzero((inside == 0) & (marks != _QUOTE) & ~breaks)
        kinds = marks[structural]
        depths = np.cumsum((kinds == _OPENER).astype(np.int32) - (kinds == _CLOSER)) + depth
        depth = int(depths[-1]) if len(depths) else depth
        # An array's own brackets and commas are left out. Without an array, a value keeps its closing bracket.
        cuts = places[structural[depths + (kinds == _CLOSER) == 1 if in_array else depths == 0]]
        kept = 0 if in_array else 1

        texts = [block[start + 1 : end + kept] for start, end in pairwise([-1, *cuts.tolist(), len(block)])]
        texts[0] = rest + texts[0]
        lines = np.append(line, 1 + newlines + np.searchsorted(places[breaks], cuts))
        lines += [text.count(b"\n", 0, len(text) - len(text.lstrip())) for text in texts]
        newlines += int(breaks.sum())
        rest, line = _shortened(texts.pop().lstrip(), limit), int(lines[-1])
        yield _without_blanks(texts if in_array else [text.strip().rstrip(b",") for text in texts], lines[:-1])
    if depth:
        cause = "was cut short, or a bracket or a quote is missing" if depth > 0 else "has a closing bracket too many"
        raise DivmonError(f"{name} line {line}: the JSON cannot be read from here on; the file {cause}")
    yield _without_blanks([rest], np.array([line]))


def _shortened(text: bytes, limit: int) -> bytes:
    if len(text) <= limit + 2:
        return text
    body = text.strip()
    # The last byte stays, for it may be half of a line end.
    return (body if len(body) <= limit else b"?" * (limit + 1)) + (text[-1:] if text[-1:].isspace() else b"")


def _without_blanks(texts: list[bytes], lines: Ints) -> Pieces:
    texts = list(map(bytes.strip, texts))
    if all(texts):
        return Pieces(texts, lines)
    kept = list(map(bool, texts))
    return Pieces(list(compress(texts, kept)), lines[kept])
