"""Clear the flag of a session, or those of a group, as false; or confirm them. With no argument, list the groups."""

import argparse
import getpass
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from monitor.broker.reviews import review_all
from monitor.config.cluster import Cluster
from monitor.core.records.flags import Flag, Review
from monitor.core.records.signatures import Signature
from monitor.errors import DivmonError
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.kafka.tolerant import tolerant_decoder
from monitor.terminal import printable
from monitor.web.views.groups import Group, groups, members
from monitor.web.views.sessions import HeldSession
from monitor.wording import counted

GROUPS = ("cluster",)

_APPLY_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("session", metavar="SESSION", nargs="?", help="the session's id")
    what.add_argument("--group", metavar="ID", help="a group's waiting sessions; with no decision, list them")
    decision = parser.add_mutually_exclusive_group()
    decision.add_argument("--clear", dest="decision", action="store_const", const="cleared", help="it was false")
    decision.add_argument("--confirm", dest="decision", action="store_const", const="confirmed", help="it was right")
    parser.add_argument("--note", metavar="TEXT", help="why; everyone who can read flags sees it")
    parser.add_argument("--by", metavar="NAME", help="who reviewed it (default: your user name)")
    text = "refuse if the flag is no longer at this revision; of a group, leave the flags with a later one"
    parser.add_argument("--revision", type=int, metavar="N", help=text)


def main(args: argparse.Namespace) -> int:
    if args.session is not None and not args.decision:
        raise DivmonError("say what to do with the session's flag: --clear or --confirm")
    if args.decision and args.session is None and args.group is None:
        raise DivmonError("name a SESSION or a --group; `divmon review` alone lists the groups")
    cluster, sessions = args.settings.cluster, dict[str, HeldSession]()
    with Reader(cluster, ["flags"]) as reader:
        reader.require_topics()
        for batch in reader.backlog():
            _take_flags(sessions, batch, args.session)
        if args.session is None:
            _add_signatures(sessions, cluster)
        flags = _chosen(sessions, args)
        if not flags:
            return 0
        reviews = review_all(cluster, flags, args.decision, args.by or _user(), args.note)
        _say(f"{args.decision.capitalize()} {_described(flags)}")
        made = {flag.session_id: review for flag, review in zip(flags, reviews, strict=True)}
        deadline = time.monotonic() + _APPLY_SECONDS
        while (unapplied := _without(made, sessions)) and time.monotonic() < deadline:
            _take_flags(sessions, reader.poll(), args.session)
    changed = [flag for flag in unapplied if flag.revision != made[flag.session_id].revision]
    for flag in changed:
        _say(f"The flag of {flag.session_id} has changed since, and is {flag.severity}; look at the session again.")
    if len(changed) < len(unapplied):
        print("divmon: the review is stored, but no worker has applied it yet; see `divmon doctor`", file=sys.stderr)
    elif not changed and args.session in sessions:
        _say(f"Its severity is now {sessions[args.session].severity}.")
    return 0


def _without(reviews: dict[str, Review], sessions: dict[str, HeldSession]) -> list[Flag]:
    """The flags that do not carry their review yet."""
    flags = (sessions[name].flag for name in reviews)
    return [flag for flag in flags if flag and reviews[flag.session_id] not in (flag.review, *flag.reviews)]


def _take_flags(sessions: dict[str, HeldSession], records: Iterable[KafkaRecord], only: str | None) -> None:
    """Keep the flag of the `only` session, or else every flag that is in a group."""
    key = only and only.encode(errors="backslashreplace")
    for record in records:
        if key not in (None, record.key):
            continue
        with suppress(ValueError):
            flag = read_flag(record.value)
            session = sessions.get(flag.session_id) or HeldSession(flag.session_id)
            if supersedes(record, session.flag_record):
                session.set_flag(flag, record.time, record)
            if only or session.shapes:
                sessions[session.id] = session


def _add_signatures(sessions: dict[str, HeldSession], cluster: Cluster) -> None:
    decode = tolerant_decoder(Signature)
    with Reader(cluster, ["signatures"]) as reader:
        for batch in reader.backlog():
            for record in batch:
                with suppress(ValueError):
                    session = sessions.get((record.key or b"").decode())
                    if session and (signature := decode(record.value)).severity != "low":
                        session.sign(signature, record.time)


def _chosen(sessions: dict[str, HeldSession], args: argparse.Namespace) -> list[Flag]:
    """The flags to review. Without a decision there are none, and it prints what could be reviewed."""
    if args.session is not None:
        name, session = printable(args.session), sessions.get(args.session)
        if session is None or (flag := session.flag) is None:
            raise DivmonError(f"session {name} has no flag; `divmon tail flags --no-follow` lists those that have")
        if args.revision not in (None, flag.revision):
            raise DivmonError(f"the flag of {name} is now at revision {flag.revision}; look at the session again")
        return [flag]
    if args.group is None:
        waiting_groups = [group for group in groups(sessions.values()) if group.waiting]
        _say(*map(_summary, waiting_groups), f"{counted(len(waiting_groups), 'group')} with flags that await a review.")
        return []
    own = next((own for shape, own in members(sessions.values()).items() if shape.id == args.group), None)
    if own is None:
        raise DivmonError(f"there is no group {printable(args.group)}; `divmon review` alone lists the groups")
    waiting = [(session, session.flag) for session in own if session.flag and not session.decision]
    if not args.decision:
        _show(next(group for group in groups(own) if group.id == args.group), [flag for _, flag in waiting])
        return []
    flags = []
    for session, flag in waiting:
        if args.revision is not None and flag.revision > args.revision:
            _say(f"Left {session.id}, whose flag is newer than that revision.")
        elif args.decision == "cleared" and len(session.shapes) > 1:
            _say(f"Left {session.id}, which has a flag of another shape too; review it by its id.")
        else:
            flags.append(flag)
    if not flags:
        _say("No flag of the group is left to review.")
    return flags


def _summary(group: Group) -> str:
    what = group.operation or (f"not judged ({group.unjudged})" if group.unjudged else "no call to show")
    shape = [group.agent, what, *group.concerns, *[f"from {group.origin}"] * bool(group.origin)]
    past = f"{group.cleared:,} cleared, {group.confirmed:,} confirmed" if group.cleared or group.confirmed else "new"
    return f"{group.id}  {group.waiting:>5,} waiting  {', '.join(shape)}  ({past}{', refused' * group.refused})"


def _show(group: Group, waiting: list[Flag]) -> None:
    _say(_summary(group), *(f"  {flag.session_id}: {flag.reason or flag.severity}" for flag in waiting))
    if remedy := group.remedy:
        _say(f"If these flags are false: {remedy.advice}.", *(f"  {line}" for line in remedy.lines))
    if waiting:
        newest = max(flag.revision for flag in waiting)
        _say(f"To review these and no later ones, add --revision {newest} and --clear or --confirm.")


def _described(flags: list[Flag]) -> str:
    if len(flags) > 1:
        return counted(len(flags), "flag")
    (flag,) = flags
    return f"the flag of {flag.session_id}, which was {flag.severity}" + (f": {flag.reason}" if flag.reason else "")


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return None
