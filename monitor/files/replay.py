"""The worker's analysis, on files.

No outcome depends on another session, so records are taken session by session and each session is settled at once.
Time and memory then do not depend on how many sessions were live together.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import compress
from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.checks import arguments, outcomes, pairing
from monitor.checks.finding import Finding, gravest_first
from monitor.config.baselines import load_baselines
from monitor.config.settings import HttpSettings
from monitor.core.judging.baseline import FEWEST_SESSIONS, Baseline, Baselines
from monitor.core.records.types import Event, Record, time_of
from monitor.core.results import Count, Results, Stream
from monitor.core.rules import Rules
from monitor.core.scope import Scope
from monitor.engine.engine import Engine
from monitor.engine.reorder import Order
from monitor.files.high_sessions import HighSessionList
from monitor.files.opinions import Opinions
from monitor.files.progress import ProgressBar
from monitor.files.recording import BATCH_BYTES, BY_SESSION, Path, Recording, SortedBatch
from monitor.files.sorting import Sorter, session_numbers
from monitor.sdk.opinions import Adviser
from monitor.stats.drift.fleet import Fleet
from monitor.stats.drift.record import Drift
from monitor.stats.rates.totals import Totals
from monitor.stats.tally import Tally

# To the engine all records arrive at one moment, and no time passes until a session has had them all.
_ARRIVAL = 1.0
_SAMPLE = 2000
RUN_ROWS = 1 << 18
PIECE_ROWS = 1 << 14
_DRIFT_BYTES = 2 << 20
_NO_EVENTS: dict[str, Stream] = {"receipt": "predictions", "notice": "actions"}


class Findings(Struct):
    """All that a replay found, but for its signatures and flags, which need not fit in memory."""

    totals: Totals = field(default_factory=Totals)
    events: Counter[Stream] = field(default_factory=Counter)  # that have an outcome, so without receipts
    sessions: int = 0
    rejected: int = 0
    lost: Counter[Stream] = field(default_factory=Counter)  # the rejected records that were not paired by name
    bad_confidences: int = 0
    counts: Counter[Count] = field(default_factory=Counter)
    attributions: Counter[str] = field(default_factory=Counter)  # of the signatures, like the next
    severities: Counter[str] = field(default_factory=Counter)
    scopes: dict[str, Scope] = {}
    drifts: list[Drift] = []
    high: HighSessionList = field(default_factory=HighSessionList)
    checks: list[Finding] = []  # what could not be compared, the gravest first

    def add(self, results: Results) -> None:
        self.events.update(results.read)
        lost = Counter(problem.stream for problem in results.rejections if not problem.paired)
        self.lost.update(lost)
        self.events.subtract(lost)
        for key, count in results.counts.items():
            if key.name in _NO_EVENTS:
                self.events[_NO_EVENTS[key.name]] -= count
        self.rejected += len(results.rejections)
        self.bad_confidences += len(results.bad_confidences)
        self.counts.update(results.counts)
        self.attributions.update(signature.attribution for signature in results.signatures)
        self.severities.update(signature.severity for signature in results.signatures)
        self.scopes.update(results.scopes)
        self.high.add(results.signatures)


def replay(
    predictions: Path | None,
    actions: Path,
    rules: Rules | None = None,
    *,
    each: Callable[[Results], object] | None = None,
    progress: ProgressBar | None = None,
    as_given: bool = False,
    http: HttpSettings | None = None,
    baselines: Baselines | None = None,
    learn: Callable[[Iterator[Event]], Baselines] | None = None,
    adviser: Adviser | None = None,
    drift: bool = True,
    batch_bytes: int = BATCH_BYTES,
) -> Findings:
    """Analyse a file of predictions and one of actions. With None for the first, the second may hold both.

    `each` is called with every batch of results, which hold the signatures, flags and rejections. Those of one session
    come in order; the sessions come in no useful order. `baselines` take the place of those that `rules` name,
    and so do those that `learn` makes of the files' own events. An `adviser` gives actions second opinions.
    """
    rules, progress = rules or Rules(), progress or ProgressBar()
    recording = Recording(predictions, [actions], rules, progress, as_given, http)
    baselines = load_baselines(rules) if baselines is None else baselines
    findings, sessions = Findings(), _Sessions(rules, baselines, adviser)
    learned: list[Baseline] = []

    def study(events: Iterator[Event]) -> None:
        nonlocal sessions
        assert learn is not None
        learned.extend(learn(events))
        # An agent's only session has no others to be judged by.
        sessions = _Sessions(rules, Baselines(one for one in learned if one.sessions), adviser)

    with (
        closing(progress),
        closing(_DriftBacklog()) as backlog,
        closing(recording.batches("Replaying", BY_SESSION, batch_bytes, study if learn else None)) as batches,
    ):

        def take(results: Results) -> None:
            tally = Tally.of(results.outcomes)
            findings.totals.add(tally)
            if drift:
                backlog.add(tally)
            findings.add(results)
            if each is not None:
                each(results)

        for batch in batches:
            sessions.apply(batch)
            take(batch.results)
        take(sessions.finish(Results()))
        findings.sessions, findings.drifts = sessions.count, backlog.drift(rules, progress)

    counted = outcomes.check(findings.totals.counts(), _advice(rules, learn is not None))
    findings.checks = gravest_first(
        *recording.check(needs_predictions=any(one.level == "fail" for one in counted)),
        *outcomes.rejections(findings.lost, findings.events),
        *(one for one in pairing.check(sessions.sample, rules) if one.level != "ok"),
        *arguments.check(sessions.sample),
        *counted,
        *_short_histories(learned),
        *(sessions.opinions.check() if sessions.opinions else ()),
        *outcomes.confidences(findings.bad_confidences, findings.totals.summary().overall.stated),
    )
    return findings


def _short_histories(learned: list[Baseline]) -> Iterator[Finding]:
    if few := [one.agent for one in learned if 1 < one.sessions + 1 < FEWEST_SESSIONS]:
        message = (
            f"there are fewer than {FEWEST_SESSIONS} sessions of {', '.join(few[:5])}, too few to know what is usual: "
            "a new recipient or account may pass, and an action is high if no other session made one like it"
        )
        yield Finding("warn", "history", message, "give a folder with more of the same agent's sessions")


def _advice(rules: Rules, has_learned: bool) -> str:
    if has_learned:
        return "`--learn` judges a session by its agent's others, so give a folder with more of them"
    if rules.baseline:
        return f"{rules.baseline} has no baseline for them; learn one from past actions with the same `agent`"
    return "add `--learn` to judge each session by the others, or `--baseline` with what `divmon learn` found earlier"


class _Sessions:
    """Only the last session of a batch, with any that shares its number, can go on in the next."""

    def __init__(self, rules: Rules, baselines: Baselines, adviser: Adviser | None) -> None:
        self.count = 0
        self.opinions = adviser and Opinions(adviser, rules, baselines)
        self.sample: list[Record] = []  # the first sessions, which are as good as drawn at random
        self._new_engine = partial(Engine, rules, baselines=baselines)
        self._engine = self._new_engine()
        self._last: float | None = None
        self._unfinished: set[str] = set()

    def apply(self, batch: SortedBatch) -> None:
        sessions = Engine.by_session(batch.predictions, batch.actions)
        if self.opinions:
            self.opinions.add_to(sessions)
        names, numbers = list(sessions), session_numbers(sessions)
        self.count += len(sessions.keys() - self._unfinished)
        for index in numbers.argsort().tolist() if len(self.sample) < _SAMPLE else ():
            # Copies, since the engine takes from a record what it no longer needs.
            self.sample += map(replace, sorted(sessions[names[index]], key=time_of)[: _SAMPLE - len(self.sample)])
            if len(self.sample) == _SAMPLE:
                break
        going_on = {name: sessions.pop(name) for name in compress(names, numbers == batch.last)}
        if batch.last != self._last:
            self._engine.process(sessions.items(), _ARRIVAL, inf, Order.COMPLETE, batch.results)
            self.finish(batch.results)
            self._engine, self._last, self._unfinished = self._new_engine(), batch.last, set()
        self._engine.process(going_on.items(), _ARRIVAL, _ARRIVAL, Order.COMPLETE, batch.results)
        self._engine.entries.take_changes()
        self._unfinished.update(going_on)

    def finish(self, results: Results) -> Results:
        while not self._engine.finish(results):
            pass
        return results


class _DriftBacklog:
    """Drift needs the outcomes in order of time. Each run is sorted, and stored in pieces under their first times."""

    def __init__(self) -> None:
        self._pieces = Sorter[None]("f8")
        self._run: list[Tally] = []
        self._rows = self._stored = 0

    def close(self) -> None:
        self._pieces.close()

    def add(self, tally: Tally) -> None:
        self._run.append(tally)
        self._rows += len(tally)
        if self._rows >= RUN_ROWS:
            self._store_run()

    def drift(self, rules: Rules, progress: ProgressBar) -> list[Drift]:
        self._store_run()
        fleet = Fleet(rules, ordered=True)
        drifts = []
        progress.stage("Looking for drift", self._stored, " outcomes")
        for batch in self._pieces.batches(_DRIFT_BYTES):
            firsts, pieces, _ = batch[None]
            tally = Tally.concat(map(Tally.decode, pieces))
            fleet.add(tally, float(firsts[0]))
            drifts += fleet.advance(float(firsts[-1]))
            progress.advance(len(tally))
        return drifts + fleet.finish()

    def _store_run(self) -> None:
        run, self._run, self._rows = Tally.concat(self._run), [], 0
        self._stored += len(run)
        order = run.times.argsort(kind="stable")
        pieces = [run.take(order[start : start + PIECE_ROWS]) for start in range(0, len(order), PIECE_ROWS)]
        self._pieces.add(None, [piece.times[0] for piece in pieces], [piece.encode() for piece in pieces])
