"""What the agents do: the sessions that are high, and what a replay of the sample can and cannot judge."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf

from monitor.checks import outcomes, tools
from monitor.checks.finding import Finding
from monitor.core.judging.baseline import Baselines
from monitor.core.records.outcomes import PAIRED
from monitor.core.results import OutcomeKey, Results
from monitor.core.rules import Rules
from monitor.doctor.sample import Sample
from monitor.engine.engine import Engine
from monitor.engine.reorder import Order
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.reader import KafkaRecord
from monitor.stats.tally import Tally
from monitor.wording import counted

_MOST_LISTED = 5


def high_sessions(records: Iterable[KafkaRecord]) -> Iterator[Finding]:
    """From the newest records of the flags topic."""
    latest: dict[bytes | None, KafkaRecord] = {}
    for record in records:
        if supersedes(record, latest.get(record.key)):
            latest[record.key] = record
    flags = []
    for record in latest.values():
        with suppress(ValueError):  # a deletion, or a stray record
            flags.append(read_flag(record.value))
    high = sorted((flag for flag in flags if flag.severity == "high"), key=lambda flag: -flag.ts)
    for flag in high[:_MOST_LISTED]:
        why = flag.reason or "see its signatures"
        yield Finding("warn", "sessions", f"{flag.session_id} (agent {flag.agent}) is high: {why}")
    if high:
        message = f"{len(high):,} of the {counted(len(flags), 'session')} whose flags changed last are high"
        remedy = "read their stories in `divmon ui`; `divmon review` clears a false flag"
        yield Finding("warn", "sessions", message, remedy)
    elif flags:
        yield Finding("ok", "sessions", f"none is high among the {len(flags):,} whose flags changed last")


def check(sample: Sample, rules: Rules, baselines: Baselines) -> Iterator[Finding]:
    """It uses up the sample's records."""
    counts = list(_replayed(sample, rules, baselines))
    found = outcomes.check(counts)
    for finding in found:
        if finding.check not in ("names", "masks"):  # `pairing` and `unchecked` say so, in more detail
            # A deployment whose agents predict nothing is sound, though it has more to give.
            yield finding._replace(level="warn") if finding.check == "unmodeled" else finding
    for gap in tools.unchecked(counts):
        if gap.cause == "no_args" and any(finding.check == "arguments" for finding in found):
            continue
        message = f"{counted(gap.calls, 'call')} of {gap.tool} went unchecked: {gap.why}"
        yield Finding("warn", "unchecked", message, f"{gap.remedy}; in the config file: {gap.config}")
    effects = tools.effects(counts)
    alike = tools.grouped(effects)
    for number, (effect, names) in enumerate(alike.items(), 1):
        remedy = tools.correction(effects) if number == len(alike) else None
        yield Finding("ok", "tools", f"{effect}: {', '.join(names)}", remedy)


def _replayed(sample: Sample, rules: Rules, baselines: Baselines) -> Iterator[tuple[OutcomeKey, int]]:
    # The sample may be older than a baseline that has just been published. The advice is for the sessions to come.
    latest = Baselines()
    latest.replace_with(baselines)
    engine, results = Engine(rules, baselines=latest), Results()
    sessions = Engine.by_session(sample.records["predictions"], sample.records["actions"])
    engine.process(sessions.items(), 1.0, inf, Order.COMPLETE, results)
    while not engine.finish(results):
        pass
    counts = list(Tally.of(results.outcomes).counts())
    # The sample cuts sessions off at both ends, which leaves events without the partners that they have.
    modeled = {kind.agent for kind, _ in counts if kind.outcome in (*PAIRED, "unfulfilled_prediction")}
    for kind, count in counts:
        if outcomes.is_unmodeled(kind) and kind.agent in modeled:
            yield kind._replace(outcome="unpredicted_action", unjudged=False), count
        elif kind.outcome != "unfulfilled_prediction":
            yield kind, count
