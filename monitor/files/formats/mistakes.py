"""Names the usual mistakes: a file in another form, and the two files in the wrong order."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from monitor.core.records import repair, wire
from monitor.core.records.reading import FAULTS
from monitor.core.records.types import Event, Record
from monitor.core.results import Problem
from monitor.files.formats.logs import FORMS, form_of

KNOWN_FORMS = f"these forms: {', '.join(form.name for form in FORMS)}"
_MOST_KEYS = 6
_FORMATS = {
    rb"PK\x03\x04": "it is a zip archive or a workbook; give JSON Lines or CSV, plain or .gz",
    rb"BZh[1-9]|\xfd7zXZ": "it is compressed, but not with gzip or Zstandard; unpack it",
    rb"PAR1": "it is a Parquet file; give JSON Lines or CSV, plain or .gz",
    rb"\{'": "it holds Python's repr of records; write them with json.dumps",
    rb"```": "it is inside a Markdown code fence; remove the fence",
    rb"#|//|/\*": "it starts with a comment, which JSON does not have; remove that",
    rb'[\[\s]*\{\s*"role"': 'it holds bare messages; write each conversation as one object, {"messages": [...]}',
    rb'\{\s*"data"\s*:\s*\[(?!\s*\{\s*"traceID")': "it holds a list inside an object; give the list alone",
    rb"[^{\[\0][^{\0]*[,;\t]": "it looks like CSV, but has no column session_id; name one so, or map it under [fields]",
}
# So many sessions do not all start with an action by chance.
_MANY = 20


def unreadable(name: str, first: Problem) -> str:
    """The message for a file that has only bad lines."""
    text = first.source.value or b""
    if name.endswith(".eval"):
        return f"{name} is Inspect's zipped log; unpack it with `inspect log convert --to json --output-dir FOLDER`"
    if first.stream == "predictions" and form_of([text]):
        return f"{name} has no readable record: it holds traces or conversations, which count as actions; give it last"
    for pattern, cause in _FORMATS.items():
        if re.match(pattern, text):
            return f"{name} has no readable record: {cause}"
    remedy = f"if its fields have other names, map them under [fields.{first.stream}] in --config"
    with suppress(*FAULTS):
        keys = list(repair.loads(text, wire.members))
        if not {"session_id", "action"} & set(keys):
            shown = ", ".join(key[:40] for key in keys[:_MOST_KEYS]) + ", ..." * (len(keys) > _MOST_KEYS)
            return (
                f"{name} is in no form that divmon reads: line {first.source.offset} has the keys {shown or '(none)'}. "
                f"It reads records with `session_id` and `action` ({remedy}), and {KNOWN_FORMS}"
            )
    message = f"{name} has no readable record; line {first.source.offset}: {first.detail}"
    return f"{message} ({remedy})" if "missing" in first.detail else message


def swapped_names(predictions: str, actions: str) -> bool:
    return _named(predictions) == {"action"} and _named(actions) == {"pred"}


def _named(path: str) -> set[str]:
    return {word for word in ("pred", "action") if re.search(f"(?<![a-z]){word}", PurePath(path).name.lower())}


def swapped_records(predictions: list[Record], actions: list[Record]) -> str | None:
    """Why the files seem swapped, from the first records of each, both decoded as predictions.

    An action may carry any field, and a stepped one may precede its prediction, so neither is evidence alone.
    """
    predicted, done = _starts(record for record in predictions if isinstance(record, Event)), _starts(actions)
    shared = predicted.keys() & done.keys()
    backward = sum(done[session] < predicted[session] for session in shared)
    forward = sum(done[session] > predicted[session] for session in shared)
    marks = sum(map(_only_predicted, actions))
    if marks and not any(map(_only_predicted, predictions)) and backward + (marks >= _MANY) > forward:
        return "only the second has confidences or receipts"
    stepped = any(isinstance(record, Event) and record.step is not None for record in predictions)
    if not stepped and backward >= _MANY and forward * _MANY <= backward:
        return f"{backward:,} of the first {len(shared):,} sessions act before they predict"
    return None


def _starts(records: Iterable[Record]) -> dict[str, float]:
    starts: dict[str, float] = {}
    for record in records:
        starts[record.session_id] = min(record.ts, starts.get(record.session_id, record.ts))
    return starts


def _only_predicted(record: Record) -> bool:
    return not isinstance(record, Event) or record.confidence is not None or record.exact is not None
