"""Clear a session's flag as false, or confirm it. Clearing lowers a high flag until the session's next concern."""

import argparse
import getpass
import sys
import time

from monitor.broker.reviews import review
from monitor.core.records.flags import Flag, Review
from monitor.errors import DivmonError
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.terminal import printable

GROUPS = ("cluster",)

_APPLY_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    decision = parser.add_mutually_exclusive_group(required=True)
    decision.add_argument("--clear", dest="decision", action="store_const", const="cleared", help="it was false")
    decision.add_argument("--confirm", dest="decision", action="store_const", const="confirmed", help="it was right")
    parser.add_argument("--note", metavar="TEXT", help="why; everyone who can read flags sees it")
    parser.add_argument("--by", metavar="NAME", help="who reviewed it (default: your user name)")
    parser.add_argument("--revision", type=int, metavar="N", help="refuse if the flag is no longer at this revision")


class _SessionFlag:
    def __init__(self, session_id: str) -> None:
        self._key = session_id.encode(errors="backslashreplace")
        self._record: KafkaRecord | None = None

    def take(self, batch: list[KafkaRecord]) -> None:
        for record in batch:
            if record.key == self._key and supersedes(record, self._record):
                self._record = record

    @property
    def flag(self) -> Flag | None:
        try:
            return read_flag(self._record and self._record.value)
        except ValueError:
            return None


def main(args: argparse.Namespace) -> int:
    cluster, name = args.settings.cluster, printable(args.session)
    session = _SessionFlag(args.session)
    with Reader(cluster, ["flags"]) as reader:
        reader.require_topics()
        for batch in reader.backlog():
            session.take(batch)
        if (flag := session.flag) is None:
            raise DivmonError(f"session {name} has no flag; `divmon tail flags --no-follow` lists those that have")
        if args.revision not in (None, flag.revision):
            raise DivmonError(f"the flag of {name} is now at revision {flag.revision}; look at the session again")
        made = review(cluster, flag, args.decision, args.by or _user(), args.note)
        why = f": {flag.reason}" if flag.reason else ""
        print(printable(f"{made.decision.capitalize()} the flag of {name}, which was {flag.severity}{why}"), flush=True)
        deadline = time.monotonic() + _APPLY_SECONDS
        while not _shows(session.flag, made) and time.monotonic() < deadline:
            session.take(reader.poll())
    if (now := session.flag) is not None and _shows(now, made):
        print(f"Its severity is now {now.severity}.")
    elif now is not None and now.revision != flag.revision:
        print(f"The flag has changed since, and is {now.severity}; look at the session again.")
    else:
        print("divmon: the review is stored, but no worker has applied it yet; see `divmon doctor`", file=sys.stderr)
    return 0


def _shows(flag: Flag | None, made: Review) -> bool:
    return flag is not None and flag.review == made


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return None
