"""CSV to JSON records. The header names the fields."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any, NamedTuple

import msgspec

from monitor.core.records import repair, wire
from monitor.core.records.reading import FAULTS
from monitor.core.records.values import serial_date
from monitor.core.records.wire import FIELDS
from monitor.errors import DivmonError
from monitor.files.formats.framing import LARGEST_RECORD, lines_of
from monitor.ingest.rows import Row, bad_row

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES, _MOST_TITLE_BYTES = 20, 64 << 10
_ESSENTIAL = ("session_id", "action")
# A table cannot leave a field out, so databases and data frames write one of these.
_MISSING = frozenset(("NULL", "null", "NaN", "nan", "None", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"))
_IDS = ("session_id", "id", "action_id")
_WHOLE = re.compile(r"(-?[0-9]+)[.,]0")
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+ ?%?")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]{1,8})?E\+[0-9]{2}")
_encode = msgspec.json.Encoder().encode
_as_json = msgspec.json.Decoder(msgspec.Raw).decode


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    names: list[str]


def header(head: bytes, session_columns: Collection[str]) -> Header | None:
    """The first line that has a column for the session's id. A title may stand above it."""
    lines = enumerate(islice(head[:_MOST_TITLE_BYTES].splitlines(), _MOST_TITLE_LINES), 1)
    for (number, line), delimiter in product(lines, _DELIMITERS):
        if line.lstrip().startswith((b"{", b"[")):
            break
        with suppress(csv.Error):
            cells = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter, skipinitialspace=True), [])
            names = list(map(_field_name, cells))
            if len(names) > 1 and not set(names).isdisjoint(session_columns):
                return Header(number, delimiter, cells, names)
    return None


def rows(blocks: Iterable[bytes], found: Header, name: str) -> Iterator[Row]:
    """All are given as actions. Stray bytes stay, for the decoder to judge."""
    for column in (column for column in FIELDS if found.names.count(column) > 1):
        raise DivmonError(f"{name} line {found.line}: two columns are named {column}; rename or remove one")
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_RECORD))
    lines = (line.decode(errors="surrogateescape") for block in lines_of(blocks, LARGEST_RECORD) for line in block)
    reader = csv.reader(islice(lines, found.line, None), delimiter=found.delimiter, skipinitialspace=True, strict=True)
    while True:
        line = found.line + reader.line_num + 1
        try:
            cells = next(reader, None)
            if cells is None:
                return
            if cells != found.cells and (record := _record(found.names, cells)):
                yield Row(line, "actions", _encode(record))
        except ValueError as error:
            yield bad_row(line, str(error))
        except csv.Error as error:
            if found.line + reader.line_num > line:  # it has taken in other rows
                remedy = "mend its quotes, or copy the file again if it was cut short"
                raise DivmonError(f"{name} line {line}: the row does not end ({error}); {remedy}") from None
            yield bad_row(line, f"the row is not CSV ({error}); write a quote inside a cell twice")


def with_epoch_time(record: bytes, fields: Collection[str]) -> bytes | None:
    """The record with epoch seconds, if one of these fields holds a date as a spreadsheet counts it, in days."""
    with suppress(*FAULTS):
        members = repair.loads(record, wire.members)
        for name in members.keys() & fields:
            if ts := serial_date(repair.loads(members[name])):
                return _encode(members | {name: ts})
    return None


def _field_name(cell: str) -> str:
    """`Session ID` is `session_id`. Other columns keep their names, for a field map to use."""
    name = re.sub("[ -]", "_", cell.strip().lower())
    return name if name in FIELDS else cell.strip()


def _record(names: list[str], cells: list[str]) -> dict[str, Any]:
    if any(map(str.strip, cells[len(names) :])):
        raise ValueError(
            f"the row has {len(cells)} cells, and the header {len(names)}; quote a cell that holds a comma"
        )
    texts = zip(names, map(str.strip, cells), strict=False)
    return {name: _value(name, text) for name, text in texts if text and (text not in _MISSING or name in _ESSENTIAL)}


def _value(name: str, text: str) -> Any:
    if text[0] in "{[" and name not in _ESSENTIAL:
        with suppress(msgspec.DecodeError, RecursionError):
            return repair.loads(text.encode(errors="surrogateescape"), _as_json)
    elif text[0].isdigit():
        if (name == "ts" or name in _IDS) and _ROUNDED.fullmatch(text):
            raise ValueError(f"`{name}` is {text}, which a spreadsheet has rounded; format the column as text")
        if (name == "step" or name in _IDS) and (whole := _WHOLE.fullmatch(text)):
            return whole[1]
        if name in ("ts", "confidence") and _DECIMAL_COMMA.fullmatch(text):
            return text.replace(",", ".")
    if text.isprintable():
        return text
    return msgspec.Raw(json.dumps(text, ensure_ascii=False).encode(errors="surrogateescape"))
