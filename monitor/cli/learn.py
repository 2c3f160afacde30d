"""Learn what is usual for each agent from its past actions, so that sessions without predictions can be judged."""

import argparse
import shlex
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from monitor.baseline import report
from monitor.baseline.learner import DEFAULT_BUDGET, learn
from monitor.cli.flags import SINCE_HELP, parse_since
from monitor.cli.replay import BUDGET_HELP, add_span_attributes, parse_budget
from monitor.config import baselines
from monitor.core.judging.baseline import FEWEST_SESSIONS, Baseline
from monitor.core.records.types import Event
from monitor.errors import DivmonError
from monitor.files import outputs
from monitor.files.compare import read_reviews
from monitor.files.formats.detection import REVIEWS
from monitor.files.progress import ProgressBar
from monitor.files.recording import actions_by_session
from monitor.garbage import collect_seldom
from monitor.terminal import note
from monitor.wording import counted

GROUPS = ("rules", "cluster", "worker")
# A baseline is valid from this far ahead, so that it is in Kafka before the first session that it is to judge.
PUBLISH_AHEAD = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "actions", metavar="ACTIONS", nargs="*", help="actions, traces or conversations (default: the input topics)"
    )
    parser.add_argument("--out", metavar="FILE", help="write the baselines to this file, for --baseline")
    parser.add_argument("--publish", action="store_true", help="give the baselines to the running workers")
    parser.add_argument("--publish-file", metavar="FILE", help="learn nothing, and publish a file that --out wrote")
    parser.add_argument("--budget", metavar="RATE", type=parse_budget, default=DEFAULT_BUDGET, help=BUDGET_HELP)
    parser.add_argument("--since", metavar="WHEN", help=SINCE_HELP)
    parser.add_argument(
        "--without", metavar="SESSION", action="append", default=[], help="leave out this session; may be repeated"
    )
    add_span_attributes(parser)


def main(args: argparse.Namespace) -> int:
    if args.publish_file:
        if args.actions or args.out:
            raise DivmonError("--publish-file learns nothing, so it takes no actions and no --out")
        _publish(args, baselines.read_file(args.publish_file))
        return 0
    if args.out == outputs.STANDARD_OUTPUT:
        raise DivmonError("--out needs the name of a file, since the report goes to standard output")
    if args.out is not None:
        outputs.check_targets({"--out": args.out}, filter(None, (*args.actions, args.config)))

    collect_seldom()
    learned = learn(_events(args), args.settings.rules, args.budget)
    found = [one.baseline for one in learned if one.baseline]
    if not found:
        most = max((one.sessions for one in learned), default=0)
        raise DivmonError(
            f"too little history: a baseline needs at least {FEWEST_SESSIONS} sessions of one agent, "
            + (f"and the most here is {most}" if most else "and there are no actions here")
        )
    if args.out:
        baselines.write_file(args.out, found)  # first, since a reader such as `head` may cut the report short
    print(report.render(learned), end="\n\n")
    if args.out:
        print(f"Wrote {counted(len(found), 'baseline')} to {args.out}. The file holds targets, so keep it private.")
        print(f"To judge other sessions: divmon replay ACTIONS --baseline {shlex.quote(args.out)}")
    if args.publish:
        _publish(args, found)
    elif not args.out:
        print("Nothing was saved. Add --out FILE to keep the baselines, or --publish to give them to the workers.")
    return 0


def _events(args: argparse.Namespace) -> Iterator[Event]:
    since = None if args.since is None else parse_since(args.since)
    without, missing, left_out = set(args.without), set(args.without), set()
    with tempfile.TemporaryDirectory() as folder:
        paths = args.actions or [_export(Path(folder), args, since)]
        confirmed = {session_id for path in paths for session_id in _confirmed(Path(path))}
        rules, http = args.settings.rules, args.settings.http
        for event in actions_by_session(paths, rules, ProgressBar(shown=True), http, predictions=True):
            if event.session_id in without:
                missing.discard(event.session_id)
            elif event.session_id in confirmed:
                left_out.add(event.session_id)
            elif since is None or not args.actions or event.ts >= since:
                yield event
    if missing:
        raise DivmonError(f"--without names {min(missing)!r}, and these actions have no such session")
    if left_out:
        print(f"Left out {counted(len(left_out), 'session')} that a person confirmed as an incident.", end="\n\n")


def _confirmed(path: Path) -> list[str]:
    """The sessions that a person last confirmed, if `path` is a folder from `divmon export` or a file in one."""
    reviews = (path if path.is_dir() else path.parent) / REVIEWS
    if not reviews.is_file():
        return []
    latest = {one.flag.session_id: one.review for one in read_reviews(str(reviews)) if one.review.model is None}
    return [session_id for session_id, review in latest.items() if review.decision == "confirmed"]


def _export(folder: Path, args: argparse.Namespace, since: float | None) -> Path:
    from monitor.files.export import export

    if unread := export(folder, args.settings, since).unread:
        note(f"confirmed incidents may be learned as usual: {' '.join(unread)}")
    return folder


def _publish(args: argparse.Namespace, found: list[Baseline]) -> None:
    from monitor.broker.baselines import publish_baselines
    from monitor.kafka.topics import ensure_topics

    if len({baseline.agent for baseline in found}) != len(found) or not found:
        raise DivmonError("only a file with one baseline for each of its agents can be published")
    ensure_topics(args.settings.cluster, args.settings.worker, ["baselines"])  # this may be slow, so it comes first
    valid_from = round(time.time() + PUBLISH_AHEAD, 3)
    # The time is in the key, so that publishing a baseline again keeps the record of when it was valid before.
    records = {
        (one.agent, f"{one.id}@{valid_from}"): msgspec.json.encode(msgspec.structs.replace(one, valid_from=valid_from))
        for one in found
    }
    publish_baselines(args.settings.cluster, args.settings.worker, records)
    moment = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(valid_from))
    print(f"Published {counted(len(found), 'baseline')}, for sessions that start from {moment} on.", flush=True)
    if time.time() > valid_from:
        note("Kafka took them late, so workers may have missed the first such sessions")
    # Once the command has ended, every new session is judged by them.
    time.sleep(max(0.0, valid_from - time.time()))
