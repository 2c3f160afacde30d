"""Follow an output topic: readable lines on a terminal, JSON Lines otherwise. Only committed records are shown."""

import argparse
import base64
import json
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from monitor.cli.flags import SINCE_HELP, parse_since
from monitor.errors import DivmonError
from monitor.kafka.flags import supersedes
from monitor.kafka.reader import KafkaRecord, Reader, Start
from monitor.terminal import note, printable
from monitor.wording import percent

GROUPS = ("cluster",)

Fields = dict[str, Any]

_VALUE_CHARACTERS = 200
_parse = msgspec.json.Decoder(Fields, float_hook=float).decode


def _signature(record: Fields) -> str:
    step = "" if record["step"] is None else f" step {record['step']}"
    line = f"{record['severity']:<4}  {record['agent']}  {record['session_id']}{step}  {record['kind']}"
    return f"{line} ({', '.join(record.get('concerns') or [record['attribution']])}): {record['reason']}"


def _flag(record: Fields) -> str:
    line = f"{record['severity']:<4}  {record['agent']}  {record['session_id']}  {record['verdict']}"
    parts = [line, *record.get("concerns", ()), *record["failure_modes"]]
    if review := record.get("review"):
        parts.append(review["decision"] + (f" by {review['by']}" if review.get("by") else ""))
    return "  ".join(parts)


def _drift(record: Fields) -> str:
    series = record["agent"] if record["domain"] is None else f"{record['agent']}/{record['domain']}"
    line = f"{record['state']:<7}  {series}  {record['signal']} {record['direction']}"
    line += f" from {percent(record['baseline'])}, now {percent(record['current'])}"
    why = record["explanation"]["summary"] if record.get("explanation") else record.get("ending")
    return f"{line}: {why}" if why else line


def _dead_letter(record: Fields) -> str:
    size = f"{record['bytes']:,} bytes" + (", cut short" if record["truncated"] else "")
    line = f"{record['topic']} partition {record['partition']} offset {record['offset']} ({size})"
    return f"{line}  {record['reason']}: {record['detail']}"


_LINES: dict[str, Callable[[Fields], str]] = {
    "signatures": _signature,
    "flags": _flag,
    "drift": _drift,
    "dead-letters": _dead_letter,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic", nargs="?", choices=_LINES, default="signatures", help="default: signatures")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--from-beginning", action="store_true", help="start with the oldest record, not the next")
    start.add_argument("--since", metavar="WHEN", help=SINCE_HELP)
    parser.add_argument("--no-follow", action="store_true", help="print what is there now, and stop")
    parser.add_argument("--session", metavar="ID", help="only this session's signatures or flags")
    parser.add_argument("--agent", metavar="NAME", help="only this agent's signatures, flags or drift")
    parser.add_argument("--json", action="store_true", help="print JSON Lines on a terminal too")
    parser.add_argument(
        "--include-args", action="store_true", default=None, help="show what dead letters hold, argument values and all"
    )


def main(args: argparse.Namespace) -> int:
    if args.topic == "dead-letters" and args.agent is not None:
        raise DivmonError("dead letters have no agent; leave out --agent")
    if args.topic in ("dead-letters", "drift") and args.session is not None:
        raise DivmonError("--session is for signatures and flags")
    terminal = sys.stdout.isatty()
    cluster, start = args.settings.cluster, _start(args)
    name = cluster.topic(args.topic)
    with Reader(cluster, [args.topic], start) as reader:
        if args.no_follow:
            reader.require_topics()
        elif reader.missing:
            note(f"waiting for topic {name}, which a worker creates when it starts")
        elif start == "end" and sys.stderr.isatty():
            note(f"following {name} from now on; --from-beginning shows earlier records")
        batches = reader.backlog() if args.no_follow else _follow(reader)
        for batch in _in_order(batches, reader) if args.topic == "flags" else batches:
            for record in batch:
                try:
                    text = _render(record, args, terminal)
                except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
                    note(f"{name} partition {record.partition} offset {record.offset} is not one of the monitor's")
                    continue
                if text is not None:
                    # JSON Lines are UTF-8 whatever the locale.
                    sys.stdout.buffer.write(
                        text.encode(sys.stdout.encoding if terminal else "utf-8", "replace") + b"\n"
                    )
            sys.stdout.buffer.flush()
    return 0


def _start(args: argparse.Namespace) -> Start:
    if args.since is None:
        return "beginning" if args.from_beginning or args.no_follow else "end"
    return parse_since(args.since)


def _follow(reader: Reader) -> Iterator[list[KafkaRecord]]:
    connected = True
    for batch in reader:
        if reader.connected != connected:
            connected = reader.connected
            note("the broker is back" if connected else "lost the broker; waiting for it")
        yield batch


def _in_order(batches: Iterator[list[KafkaRecord]], reader: Reader) -> Iterator[list[KafkaRecord]]:
    """Leave out a flag that is read after one that replaced it, so that a session's last line is its standing."""
    latest: dict[bytes | None, KafkaRecord] = {}
    for batch in batches:
        current = []
        for record in batch:
            if supersedes(record, latest.get(record.key)):
                latest[record.key] = record
                current.append(record)
        yield current
        if reader.caught_up:  # from here on, flags come as they are written
            latest.clear()


def _render(record: KafkaRecord, args: argparse.Namespace, terminal: bool) -> str | None:
    if record.role == "dead-letters":
        fields = _letter(record, args.settings.rules.include_args)
        value = msgspec.json.encode(fields)
    elif record.value is None:  # it deletes a flag
        return None
    else:
        fields, value = _parse(record.value), record.value
    if args.session not in (None, fields.get("session_id")) or args.agent not in (None, fields.get("agent")):
        return None
    if not terminal:
        return msgspec.json.format(value, indent=-1).decode()
    if args.json:
        return json.dumps(fields)  # all in ASCII, so that no name can drive the terminal
    line = f"{datetime.fromtimestamp(fields['ts'], UTC):%Y-%m-%dT%H:%M:%SZ}  {_LINES[record.role](fields)}"
    if record.role == "dead-letters" and args.settings.rules.include_args and record.value:
        line += "  " + record.value[:_VALUE_CHARACTERS].decode(errors="backslashreplace")
    return printable(line)


def _letter(record: KafkaRecord, include_args: bool) -> Fields:
    headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
    fields: Fields = {
        "type": "dead-letter",
        "ts": record.time,
        **{name: headers[name] for name in ("reason", "detail", "topic")},
        **{name: int(headers[name]) for name in ("partition", "offset")},
        "bytes": int(headers.get("truncated") or len(record.value or b"")),
        "truncated": "truncated" in headers,
    }
    if include_args:
        for name, data in (("key", record.key), ("value", record.value)):
            try:
                fields[name] = None if data is None else data.decode()
            except UnicodeDecodeError as error:
                fields[name + "_base64"] = base64.b64encode(error.object).decode()
    return fields
