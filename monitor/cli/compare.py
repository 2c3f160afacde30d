"""Show what another config file or baseline would have changed in a recording, or how an agent's versions differ.

The recording is the files that replay takes, such as a folder from `divmon export`.
"""

import argparse
from collections import Counter
from collections.abc import Iterator

import msgspec

from monitor.cli.replay import add_files, parse_rate
from monitor.config import settings
from monitor.errors import DivmonError
from monitor.files import compare
from monitor.files.text import checks, more, table
from monitor.garbage import collect_seldom
from monitor.stats.rates.versions import Difference, VersionComparison
from monitor.terminal import note, printable
from monitor.wording import counted, percent

GROUPS = ("rules",)
_MOST_ROWS = 15
_CHANGES: dict[compare.Change, str] = {
    "becomes_high": "become high",
    "stops_being_high": "stop being high",
    "stays_high": "stay high",
}
_MEASURES = {
    "surprise_rate": "surprise rate",
    "high_sessions": "high sessions",
    "without_arguments": "calls without arguments",
    "confidence": "stated confidence",
    "hit_rate": "hit rate",
    "calibration_gap": "calibration gap",
    "brier": "Brier score",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument("--json", action="store_true", help="print everything as one JSON object")
    parser.add_argument(
        "--fail-on",
        choices=("regression", "change"),
        help="exit 1 on a regression, or if it cannot be told; `change` fails if any session's severity crosses high",
    )
    rules = parser.add_argument_group("Other settings, beside those that --config and --baseline give")
    rules.add_argument("--new-config", metavar="FILE", help="the config file to try")
    rules.add_argument("--new-baseline", metavar="FILE", help="the baselines to try, from `divmon learn`")
    rules.add_argument(
        "--reviews", metavar="FILE", help="reviews, as `divmon export` writes them (default: the folder's)"
    )
    versions = parser.add_argument_group("Versions")
    versions.add_argument(
        "--versions", action="store_true", help="compare each agent's newest version with the one before"
    )
    versions.add_argument("--agent", metavar="NAME", help="only this agent")
    versions.add_argument("--from", dest="old", metavar="VERSION", help="the old version")
    versions.add_argument("--to", dest="new", metavar="VERSION", help="the new version")
    versions.add_argument(
        "--tolerance", metavar="RATE", type=parse_rate, help="a rise of up to this, such as 1%%, is no regression"
    )


def main(args: argparse.Namespace) -> int:
    collect_seldom()
    of_rules = any(value is not None for value in (args.new_config, args.new_baseline, args.reviews))
    of_versions = args.versions or any(value is not None for value in (args.agent, args.old, args.new, args.tolerance))
    if of_rules == of_versions or (of_rules and args.new_config is args.new_baseline is None):
        raise DivmonError("give either --new-config or --new-baseline to try other settings, or --versions")
    if of_versions and args.fail_on == "change":
        raise DivmonError("--fail-on change is for other settings; with versions, use --fail-on regression")
    files = compare.RecordingFiles(args.predictions, args.actions, args.as_given, args.settings.http)
    found: compare.RulesComparison | compare.VersionsReport
    if of_rules:
        new = args.settings if args.new_config is None else settings.load(vars(args), args.new_config)
        found = compare.compare_rules(files, args.settings.rules, new.rules, args.new_baseline, args.reviews)
        lines, failure = _rules_text(found), _rules_failure(found, args.fail_on)
    else:
        chosen = args.agent, args.old, args.new, args.tolerance or 0.0
        found = compare.compare_versions(files, args.settings.rules, *chosen)
        lines, failure = _versions_text(found), _versions_failure(found)
    if args.json:
        whole = {**msgspec.to_builtins(found), "checks": [check._asdict() for check in found.checks]}
        print(msgspec.json.format(msgspec.json.encode(whole), indent=1).decode())
    else:
        print("\n".join([*checks(found.checks), *lines]), flush=True)
    failure = next((check.message for check in found.checks if check.level == "fail"), failure)
    if args.fail_on and failure:
        note(failure)
        return 1
    return 0


def _rules_failure(found: compare.RulesComparison, fail_on: str | None) -> str | None:
    changed = [one for one in found.changes if one.change != "stays_high"]
    if (lost := found.new.without_arguments - found.old.without_arguments) > 0:
        return f"under the new settings, {counted(lost, 'more call')} would go unchecked for lack of arguments"
    if fail_on == "change":
        return f"the new settings change {counted(len(changed), 'session')}" if changed else None
    if found.regressions:
        return f"the new settings go against the review of {counted(found.regressions, 'session')}"
    if changed and not found.reviewed:
        return f"the new settings change {counted(len(changed), 'session')}, and no review says whether for the better"
    return None


def _versions_failure(found: compare.VersionsReport) -> str | None:
    if worse := [one.agent for one in found.agents if one.regressions]:
        return f"the new version is worse for {', '.join(worse)}"
    if not any(one.conclusive for one in found.agents):
        return "too few sessions were judged to tell whether the new version is worse"
    return None


def _rules_text(found: compare.RulesComparison) -> Iterator[str]:
    yield counted(found.sessions, "session")
    sides = found.old, found.new
    rows = [
        ("", "old", "new"),
        ("signatures", *(f"{side.signatures:,}" for side in sides)),
        ("surprise rate", *(percent(side.surprise_rate) for side in sides)),
        ("high sessions", *(f"{side.high_sessions:,}" for side in sides)),
    ]
    if any(side.without_arguments for side in sides):
        rows.append(("calls without arguments", *(f"{side.without_arguments:,}" for side in sides)))
    yield from table("<>>", rows)
    changed = [one for one in found.changes if one.change != "stays_high"]
    if not changed:
        yield "\nNo session becomes high or stops being so."
        return

    counts = Counter((one.change, one.review) for one in found.changes)
    states: tuple[compare.ReviewState, ...] = ("confirmed", "cleared", "unreviewed")
    yield "\nSessions, beside their reviews"
    rows = [(title, *(f"{counts[change, state]:,}" for state in states)) for change, title in _CHANGES.items()]
    yield from table("<>>>", [("", *states), *rows])

    def cell(sessions: dict[compare.ReviewState, int]) -> str:
        reviewed = ", ".join(f"{sessions[state]:,} {state}" for state in states[:2] if state in sessions)
        return f"{sum(sessions.values()):,}" + (f" ({reviewed})" if reviewed else "")

    tools = [one for one in found.tools if one.sessions.keys() != {"stays_high"}]
    yield "\nBy tool"
    rows = [(one.tool, *(cell(one.sessions.get(change, {})) for change in _CHANGES)) for one in tools[:_MOST_ROWS]]
    yield from table("<<<<", [("tool", *_CHANGES.values()), *rows])
    yield from more(len(tools) - _MOST_ROWS, "--json")

    yield "\nSessions that change" + ", those that go against a review first" * bool(found.regressions)
    becomes = {"becomes_high": "high", "stops_being_high": "not high"}
    rows = [(one.session_id, one.agent, becomes[one.change], one.review, one.reason) for one in changed[:_MOST_ROWS]]
    yield from table("<<<<<", [("session", "agent", "becomes", "review", "why it is or was high"), *rows])
    yield from more(len(changed) - _MOST_ROWS, "--json")


def _versions_text(found: compare.VersionsReport) -> Iterator[str]:
    for comparison in found.agents:
        yield from _agent_text(comparison)
    yield "Changes are in points, with 95% intervals that allow for sessions. A * marks those that leave out 0."


def _agent_text(found: VersionComparison) -> Iterator[str]:
    old, new = (f"{printable(one.version)} ({counted(one.sessions, 'session')})" for one in (found.old, found.new))
    yield f"{printable(found.agent)}: from {old} to {new}"
    if found.regressions:
        yield f"Regression in: {', '.join(_MEASURES[name] for name in found.regressions)}."
    else:
        yield "No regression found." if found.conclusive else "Too few sessions were judged to tell."
    named = [(_MEASURES[name], one) for name, one in found.measures.items() if name != "without_arguments" or one.new]
    named += [(f"sessions with {name}", one) for name, one in found.concerns.items()]
    rows = [
        (title, *_cells(one, title == _MEASURES["brier"])) for title, one in named if (one.old, one.new) != (None, None)
    ]
    yield ""
    yield from table("<>>><", [("", "old", "new", "change", ""), *rows])

    tools = [(one.tool, *_cells(one.surprise_rate), *_cells(one.share)) for one in found.tools[:_MOST_ROWS]]
    yield ""
    heads = ("tool", "surprise: old", "new", "change", "", "share of calls: old", "new", "change", "")
    yield from table("<>>><>>><", [heads, *tools])
    yield from more(len(found.tools) - _MOST_ROWS, "--json")
    yield ""


def _cells(difference: Difference, score: bool = False) -> tuple[str, str, str, str]:
    """A score is a plain number; all else is a percentage."""

    def level(value: float | None) -> str:
        return f"{value:.3f}" if score and value is not None else percent(value)

    def change(value: float) -> str:
        return f"{value:+z.3f}" if score else f"{100 * value:+z.1f}"

    old, new, interval = difference.old, difference.new, difference.interval
    bounds = f"({change(interval.low)} to {change(interval.high)}){' *' * difference.clear}" if interval else ""
    return level(old), level(new), "" if old is None or new is None else change(new - old), bounds
