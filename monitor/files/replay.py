"""The worker's analysis, on two files.

No outcome depends on another session, so records are taken session by session and each session is settled at once.
Time and memory then do not depend on how many sessions were live together.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import compress
from math import inf

from msgspec import Struct, field

from monitor.checks.finding import Finding
from monitor.core.engine import Engine
from monitor.core.judging.scope import Scope
from monitor.core.ordering.reorder import Order
from monitor.core.results import Count, Results, Stream
from monitor.core.rules import Rules
from monitor.files.drift import Backlog
from monitor.files.progress import ProgressBar
from monitor.files.recording import BY_SESSION, Path, Recording, SortedBatch, session_numbers
from monitor.stats.drift.record import Drift
from monitor.stats.rates.totals import Totals
from monitor.stats.tally import Tally

SLAB_BYTES = 8 << 20
# To the engine all records arrive at one moment, and no time passes until a session has had them all.
_ARRIVAL = 1.0


class Findings(Struct):
    """All that a replay found, but for its signatures and flags, which need not fit in memory."""

    totals: Totals
    events: Counter[Stream] = field(default_factory=Counter)  # accepted, without receipts
    sessions: int = 0
    rejected: int = 0
    bad_confidences: int = 0
    counts: Counter[Count] = field(default_factory=Counter)
    attributions: Counter[tuple[str, str]] = field(default_factory=Counter)  # by attribution and severity
    scopes: dict[str, Scope] = {}
    drifts: list[Drift] = []
    checks: list[Finding] = []  # what could not be compared, the gravest first

    def add(self, results: Results) -> None:
        self.events.update(results.read)
        self.events.subtract(problem.stream for problem in results.rejections)
        self.events["predictions"] -= sum(count for key, count in results.counts.items() if key.name == "receipt")
        self.rejected += len(results.rejections)
        self.bad_confidences += len(results.bad_confidences)
        self.counts.update(results.counts)
        self.attributions.update((signature.attribution, signature.severity) for signature in results.signatures)
        self.scopes.update(results.scopes)


def replay(
    predictions: Path,
    actions: Path,
    rules: Rules | None = None,
    *,
    each: Callable[[Results], object] | None = None,
    totals: Totals | None = None,
    progress: ProgressBar | None = None,
    as_given: bool = False,
    slab_bytes: int = SLAB_BYTES,
) -> Findings:
    """Analyse two files.

    `each` is called with every batch of results, which hold the signatures, flags and rejections. Those of one session
    come in order; the sessions come in no useful order.
    """
    rules, progress = rules or Rules(), progress or ProgressBar()
    recording = Recording(predictions, [actions], rules, progress, as_given)
    findings, sessions = Findings(totals or Totals()), _Sessions(rules)
    with (
        closing(progress),
        closing(Backlog()) as backlog,
        closing(recording.batches("Replaying", BY_SESSION, slab_bytes)) as slabs,
    ):

        def take(results: Results) -> None:
            tally = Tally.of(results.outcomes)
            findings.totals.add(tally)
            backlog.add(tally)
            findings.add(results)
            if each is not None:
                each(results)

        for slab in slabs:
            sessions.apply(slab)
            take(slab.results)
        take(sessions.finish(Results()))
        findings.sessions, findings.drifts = sessions.count, backlog.drift(rules, progress)
    return findings


class _Sessions:
    """Only the last session of a slab, with any that shares its number, can go on in the next."""

    def __init__(self, rules: Rules) -> None:
        self.count = 0
        self._rules = rules
        self._engine = Engine(rules)
        self._last: float | None = None
        self._unfinished: set[str] = set()

    def apply(self, slab: SortedBatch) -> None:
        batch = Engine.by_session(slab.predictions, slab.actions)
        self.count += len(batch.keys() - self._unfinished)
        going_on = {name: batch.pop(name) for name in compress(list(batch), session_numbers(batch) == slab.last)}
        if slab.last != self._last:
            self._engine.process(batch.items(), _ARRIVAL, inf, Order.COMPLETE, slab.results)
            self.finish(slab.results)
            self._engine, self._last, self._unfinished = Engine(self._rules), slab.last, set()
        self._engine.process(going_on.items(), _ARRIVAL, _ARRIVAL, Order.COMPLETE, slab.results)
        self._engine.entries.take_changes()
        self._unfinished.update(going_on)

    def finish(self, results: Results) -> Results:
        while not self._engine.finish(results):
            pass
        return results
