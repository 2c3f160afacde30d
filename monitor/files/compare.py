"""Two comparisons on a recording: of two sets of rules, and of two versions of an agent."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from monitor.checks.finding import Finding
from monitor.config.baselines import load_baselines, read_file
from monitor.config.settings import HttpSettings
from monitor.core.judging.baseline import Baselines
from monitor.core.records.flags import ReviewRecord
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.formats.detection import REVIEWS, exported, with_published
from monitor.files.progress import ProgressBar
from monitor.files.replay import Findings, replay
from monitor.stats.rates.versions import Release, VersionComparison, VersionSums, find_regressions
from monitor.stats.signals import NO_VERSION
from monitor.stats.tally import Tally

Change = Literal["becomes_high", "stops_being_high", "stays_high"]
ReviewState = Literal["cleared", "confirmed", "unreviewed"]
_REGRESSIONS = (("becomes_high", "cleared"), ("stops_being_high", "confirmed"))
_decode_review = msgspec.json.Decoder(ReviewRecord).decode


class RecordingFiles(NamedTuple):
    predictions: str | None
    actions: str
    as_given: bool
    http: HttpSettings

    def baselines(self, rules: Rules) -> Baselines:
        return load_baselines(with_published(rules, self.actions))

    def replayed(self, rules: Rules, **options: Any) -> Findings:
        return replay(rules=rules, drift=False, **self._asdict(), **options)


class RulesResult(Struct, frozen=True):
    """The whole recording under one set of rules."""

    signatures: int
    surprise_rate: float | None
    high_sessions: int
    without_arguments: int  # calls that went unchecked for that


class SessionChange(Struct, frozen=True):
    session_id: str
    agent: str
    change: Change
    review: ReviewState
    tools: list[str]  # of its high signatures: under the new rules, or the old if it has none
    reason: str  # of the first of those


class ToolChange(Struct, frozen=True):
    """Sessions by what happens to them and by review. One that is high for several tools counts under each."""

    tool: str
    sessions: dict[Change, dict[ReviewState, int]]

    def rank(self) -> tuple[int, int, str]:
        """The most changed come first."""
        counts = Counter({change: sum(own.values()) for change, own in self.sessions.items()})
        return -counts["becomes_high"] - counts["stops_being_high"], -counts["stays_high"], self.tool


class RulesComparison(Struct, frozen=True):
    sessions: int
    reviewed: int  # of the sessions that are high under either
    old: RulesResult
    new: RulesResult
    tools: list[ToolChange]  # most changed first
    changes: list[SessionChange]  # regressions first; `stays_high` last
    regressions: int
    checks: list[Finding]


class _HighSessions:
    def __init__(self) -> None:
        self.first: dict[str, tuple[str, str]] = {}  # the agent and reason of each one's first high signature
        self.tools: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, results: Results) -> None:
        for signature in results.signatures:
            if signature.severity == "high":
                self.first.setdefault(signature.session_id, (signature.agent, signature.reason))
                self.tools[signature.session_id].add(signature.observed_action or signature.predicted_action or "")

    def result(self, findings: Findings) -> RulesResult:
        bare = sum(count for kind, count in findings.totals.counts() if kind.unchecked == "no_args")
        rate = findings.totals.summary().overall.surprise_rate
        return RulesResult(findings.severities.total(), rate, len(self.first), bare)


def compare_rules(
    files: RecordingFiles, old: Rules, new: Rules, new_baseline: str | None, reviews_file: str | None
) -> RulesComparison:
    """An agent that has no baseline in the file `new_baseline` keeps its own, as it would if those were published."""
    for path in filter(None, (files.predictions, files.actions)):
        if path == "-" or (Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir()):
            raise DivmonError(f"the recording is read twice, and {path} can be read only once; save it to a file")
    reviewed = read_reviews(reviews_file or exported(files.actions, REVIEWS))
    reviews: dict[str, ReviewState] = {one.flag.session_id: one.review.decision for one in reviewed}
    baselines = files.baselines(old), files.baselines(new)
    if new_baseline is not None:
        if not read_file(new_baseline):
            raise DivmonError(f"{new_baseline} holds no baseline; write one with `divmon learn --out`")
        baselines[1].replace_with(load_baselines(msgspec.structs.replace(new, baseline=new_baseline)))
    before, after = _HighSessions(), _HighSessions()
    old_findings = files.replayed(old, baselines=baselines[0], each=before.add, progress=ProgressBar(shown=True))
    again = ProgressBar(shown=True, warns=False)  # the bad lines have been named
    new_findings = files.replayed(new, baselines=baselines[1], each=after.add, progress=again)

    changes = []
    for session_id in before.first.keys() | after.first.keys():
        side = after if session_id in after.first else before
        change: Change = (
            "stops_being_high" if side is before else "stays_high" if session_id in before.first else "becomes_high"
        )
        agent, reason = side.first[session_id]
        review = reviews.get(session_id, "unreviewed")
        changes.append(SessionChange(session_id, agent, change, review, sorted(side.tools[session_id]), reason))
    changes.sort(key=lambda one: (not is_regression(one), one.change == "stays_high", one.change, one.session_id))
    return RulesComparison(
        sessions=new_findings.sessions,
        reviewed=sum(one.review != "unreviewed" for one in changes),
        old=before.result(old_findings),
        new=after.result(new_findings),
        tools=_by_tool(changes),
        changes=changes,
        regressions=sum(map(is_regression, changes)),
        checks=new_findings.checks,
    )


def is_regression(session: SessionChange) -> bool:
    """Whether the new rules go against a review that the old ones agreed with."""
    return (session.change, session.review) in _REGRESSIONS


def _by_tool(changes: Iterable[SessionChange]) -> list[ToolChange]:
    counts: defaultdict[str, defaultdict[Change, Counter[ReviewState]]] = defaultdict(lambda: defaultdict(Counter))
    for session in changes:
        for tool in session.tools:
            counts[tool][session.change][session.review] += 1
    tools = [ToolChange(tool, {change: dict(own) for change, own in found.items()}) for tool, found in counts.items()]
    return sorted(tools, key=ToolChange.rank)


def read_reviews(path: str | None) -> list[ReviewRecord]:
    """Each session's latest comes last. A line that cannot be read could be the one that shows a regression."""
    records = []
    try:
        lines = Path(path).read_bytes().splitlines() if path else []
    except OSError as error:
        raise DivmonError(f"cannot read the reviews in {path}: {error.strerror}") from None
    for number, line in enumerate(lines, 1):
        try:
            records += [_decode_review(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise DivmonError(f"{path}, line {number}, is not a review ({error}); remove that line") from None
    return sorted(records, key=lambda record: (record.review.revision, record.review.ts))


class VersionsReport(Struct, frozen=True):
    agents: list[VersionComparison]  # regressions first
    checks: list[Finding]


def compare_versions(
    files: RecordingFiles, rules: Rules, agent: str | None, old: str | None, new: str | None, tolerance: float
) -> VersionsReport:
    """For each agent, by default, its newest version beside the one before."""
    sums = VersionSums()

    def add(results: Results) -> None:
        sums.add(Tally.of(results.outcomes), results.signatures)

    findings = files.replayed(rules, baselines=files.baselines(rules), each=add, progress=ProgressBar(shown=True))
    releases = sums.releases()
    if agent is not None and agent not in releases:
        raise DivmonError(f"the recording has no agent {agent!r}; it has {_some(releases)}")
    chosen = releases if agent is None else {agent: releases[agent]}
    pairs = {name: pair for name, own in chosen.items() if (pair := _pair(_oldest_first(own), old, new))}
    if not pairs:
        seen = _some({release.version: None for own in chosen.values() for release in own})
        wanted = "those two versions" if old or new else "two versions"
        raise DivmonError(
            f"no agent has {wanted} in the recording, whose versions are {seen}; records state theirs in `version`"
        )
    comparisons = [sums.compare(name, *pair) for name, pair in pairs.items()]
    find_regressions(comparisons, tolerance)
    return VersionsReport(sorted(comparisons, key=lambda one: not one.regressions), findings.checks)


def _oldest_first(releases: list[Release]) -> list[Release]:
    """Versions that begin together, as in a trial or in the middle of a rollout, go by their names' numbers."""
    start, end = releases[0].first_ts, max(release.last_ts for release in releases)
    together = [release for release in releases if release.first_ts <= start + (end - start) / 10]
    if min(release.last_ts for release in together) < together[-1].first_ts:
        return releases

    def numbers(release: Release) -> tuple[bool, str]:
        return release.version != NO_VERSION, re.sub(r"[0-9]+", lambda found: found[0].zfill(20), release.version)

    return sorted(together, key=numbers) + releases[len(together) :]


def _pair(releases: list[Release], old: str | None, new: str | None) -> tuple[Release, Release] | None:
    named = {release.version: release for release in releases}
    if any(name is not None and name not in named for name in (old, new)):
        return None
    later = named[new] if new is not None else releases[-1]
    earlier = [named[old]] if old is not None else releases[: releases.index(later)]
    return (earlier[-1], later) if earlier and earlier[-1] != later else None


def _some(names: Iterable[str]) -> str:
    listed = [repr(name) for name in names]
    return ", ".join(listed[:10]) + ", ..." * (len(listed) > 10) or "none"
