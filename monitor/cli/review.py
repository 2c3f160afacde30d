"""Clear the flag of a session, or those of a group, as false; or confirm them. With no argument, list the groups."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from monitor.broker.reviews import own_name, review_all
from monitor.core.records.flags import Flag
from monitor.errors import DivmonError
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.terminal import printable
from monitor.web.server.lookup import fill, read_change
from monitor.web.views.groups import Group, groups
from monitor.web.views.sessions import HeldSession
from monitor.wording import counted

GROUPS = ("cluster",)

_APPLY_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("session", metavar="SESSION", nargs="?", help="the session's id")
    what.add_argument("--group", metavar="ID", help="the waiting sessions of a group or variant; alone, list them")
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
            fill(sessions, cluster, with_flags=False)
        flags = _chosen(sessions, args)
        if not flags:
            return 0
        reviews = review_all(cluster, flags, args.decision, args.by or own_name(), args.note)
        _say(f"{args.decision.capitalize()} {_described(flags)}")
        waiting = [(sessions[flag.session_id], review) for flag, review in zip(flags, reviews, strict=True)]
        deadline = time.monotonic() + _APPLY_SECONDS
        while waiting and time.monotonic() < deadline:
            _take_flags(sessions, reader.poll(), args.session)
            waiting = [(session, review) for session, review in waiting if not session.carries(review)]
    changed = [flag for session, review in waiting if (flag := session.flag) and flag.revision != review.revision]
    for flag in changed:
        _say(f"The flag of {flag.session_id} has changed since, and is {flag.severity}; look at the session again.")
    if len(changed) < len(waiting):
        print("divmon: the review is stored, but no worker has applied it yet; see `divmon doctor`", file=sys.stderr)
    elif not changed and args.session in sessions:
        _say(f"Its severity is now {sessions[args.session].severity}.")
    return 0


def _take_flags(sessions: dict[str, HeldSession], records: Iterable[KafkaRecord], only: str | None) -> None:
    """Keep the flag of the `only` session, or else every flag that is in a group."""
    key = only and only.encode(errors="backslashreplace")
    for record in records:
        if key not in (None, record.key):
            continue
        with suppress(ValueError):
            name, give = read_change(record, record.time)
            give(session := sessions.get(name) or HeldSession(name))
            if only or session.shapes:
                sessions[session.id] = session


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
    own = [session for session in sessions.values() if args.group in (*session.values, session.variant)]
    if not own:
        raise DivmonError(f"there is no group {printable(args.group)}; `divmon review` alone lists the groups")
    waiting = [(session, session.flag) for session in own if session.flag and not session.decision]
    if not args.decision:
        _show(args.group, own, waiting)
        return []
    flags = []
    for session, flag in waiting:
        if args.revision is not None and flag.revision > args.revision:
            _say(f"Left {session.id}, whose flag is newer than that revision.")
        elif args.decision == "cleared" and len(session.shapes) > 1 and args.group != session.variant:
            _say(f"Left {session.id}, which is in another group too; review it by its id, or as {session.variant}.")
        else:
            flags.append(flag)
    if not flags:
        _say("No flag of the group is left to review.")
    return flags


def _name(group: Group) -> str:
    return group.operation or (f"not judged ({group.unjudged})" if group.unjudged else "no call to show")


def _summary(group: Group) -> str:
    shape = [group.agent, _name(group), *group.concerns, *[f"from {group.origin}"] * bool(group.origin)]
    past = f"{group.cleared:,} cleared, {group.confirmed:,} confirmed" if group.cleared or group.confirmed else "new"
    return f"{group.id}  {group.waiting:>5,} waiting  {', '.join(shape)}  ({past}{', refused' * group.refused})"


def _show(asked: str, own: list[HeldSession], waiting: list[tuple[HeldSession, Flag]]) -> None:
    found = {group.id: group for group in groups(own)}
    shown = [found[asked]] if asked in found else list(found.values())
    _say(*map(_summary, shown))
    variants = defaultdict(list)
    for session, _ in waiting:
        variants[session.variant].append(session)
    for variant, alike in sorted(variants.items(), key=lambda item: -len(item[1])):
        said = (" ".join([_name(found[group]), *values]) for group, values in alike[0].values.items())
        _say(f"  variant {variant}, {counted(len(alike), 'session')}: {'; '.join(said)}")
        _say(*(f"    {each.id}: {(each.flag and each.flag.reason) or each.severity}" for each in alike))
    for remedy in filter(None, (group.remedy for group in shown)):
        _say(f"If these flags are false: {remedy.advice}.", *(f"  {line}" for line in remedy.lines))
    if waiting:
        newest = max(flag.revision for _, flag in waiting)
        _say(f"To review these and no later ones, add --revision {newest} and --clear or --confirm.")


def _described(flags: list[Flag]) -> str:
    if len(flags) > 1:
        return counted(len(flags), "flag")
    (flag,) = flags
    return f"the flag of {flag.session_id}, which was {flag.severity}" + (f": {flag.reason}" if flag.reason else "")


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)), flush=True)
