"""The worker's analysis, on two files."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from math import ulp

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from monitor.core.engine import Engine
from monitor.core.merge import Order
from monitor.core.results import Count, Results, Stream
from monitor.core.rules import Rules
from monitor.core.scope import Scope
from monitor.files.progress import Progress
from monitor.files.recording import Path, Recording, Slab
from monitor.stats.arrays import run_starts
from monitor.stats.drift import Drift
from monitor.stats.fleet import Fleet
from monitor.stats.tally import Tally
from monitor.stats.totals import Totals

SLAB_BYTES = 32 << 20
# The engine rounds a session's wake-up to a slot of at most this many seconds.
_SLOT = 1.0


class Findings(Struct):
    """All that a replay found, but for its signatures and flags, which need not fit in memory."""

    totals: Totals = field(default_factory=Totals)
    events: Counter[Stream] = field(default_factory=Counter)  # accepted, without receipts
    sessions: int = 0
    rejected: int = 0
    bad_confidences: int = 0
    counts: Counter[Count] = field(default_factory=Counter)
    attributions: Counter[tuple[str, str]] = field(default_factory=Counter)  # by attribution and severity
    scopes: dict[str, Scope] = {}
    drifts: list[Drift] = []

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
    progress: Progress | None = None,
    as_given: bool = False,
    slab_bytes: int = SLAB_BYTES,
) -> Findings:
    """Analyse two files. `each` is called with every batch of results: signatures, flags and rejections among them."""
    rules = rules or Rules()
    recording = Recording(predictions, actions, rules, progress or Progress(), as_given)
    findings, engine, fleet, sessions = Findings(), Engine(rules), Fleet(rules, ordered=True), _Distinct()
    unsettled: deque[tuple[float, float]] = deque()  # the start and end of each slab whose deadlines may yet fire

    def take(results: Results, at: float) -> None:
        engine.take_changes()
        tally = Tally.of(results.outcomes)
        findings.totals.add(tally)
        fleet.add(tally, at)
        findings.add(results)
        if each is not None:
            each(results)

    settled = 0.0
    for slab in recording.slabs("Replaying", slab_bytes):
        for results in _process(engine, slab, sessions):
            take(results, settled)
        # A session's clock trails by as much as a slab, so an action's wait may end slabs after its due time.
        unsettled.append((slab.start, slab.end))
        while unsettled[0][1] + rules.grace + rules.lateness + 2 * _SLOT < slab.end:
            unsettled.popleft()
        settled = unsettled[0][0]
        findings.drifts += fleet.advance(settled)
    done = False
    while not done:
        results = Results()
        done = engine.finish(results)
        take(results, settled)
    findings.drifts += fleet.finish()
    findings.sessions = sessions.count()
    return findings


def _process(engine: Engine, slab: Slab, sessions: "_Distinct") -> Iterator[Results]:
    now = max(slab.end, ulp(0.0))
    batch = engine.by_session(slab.predictions, slab.actions)
    sessions.add(batch)
    engine.process(batch, now, now, Order.COMPLETE, slab.results)
    yield slab.results
    while engine.next_wake() < now:
        results = Results()
        engine.process({}, now, now, Order.COMPLETE, results)
        yield results


class _Distinct:
    """Counts distinct ids by their 64-bit hashes."""

    def __init__(self) -> None:
        self._known: NDArray[np.uint64] = np.empty(0, np.uint64)
        self._fresh: list[NDArray[np.uint64]] = []

    def add(self, ids: Iterable[str]) -> None:
        self._fresh.append(np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64))
        if sum(map(len, self._fresh)) > len(self._known):
            self.count()

    def count(self) -> int:
        hashes = np.sort(np.concatenate([self._known, *self._fresh]))
        self._known, self._fresh = hashes[run_starts(hashes)], []
        return len(self._known)
