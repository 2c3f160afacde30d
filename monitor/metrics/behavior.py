"""The counters of what agents do: outcomes, calibration, coverage, signatures, flags and drift."""

from collections import Counter
from collections.abc import Sequence
from operator import add, attrgetter
from typing import get_args

from monitor.config.settings import WorkerSettings
from monitor.core.profiles import fitting
from monitor.core.records.flags import Decision, FailureMode
from monitor.core.records.outcomes import JUDGED, OUTCOMES, OutcomeName
from monitor.core.records.signatures import CONCERNS, Concern, Verdict
from monitor.core.results import Count, OutcomeKey, Results, Unchecked
from monitor.core.scope import Attribution
from monitor.metrics.family import Cell, Families, Family
from monitor.metrics.labels import AgentLabels, NameLabels
from monitor.stats.arrays import binned, numbered
from monitor.stats.drift.record import DIRECTIONS, SIGNALS, Drift
from monitor.stats.tally import BINS, CERTAIN, Tally

_BY_TOOL: tuple[OutcomeName, ...] = (*JUDGED, "unfulfilled_prediction")
_BINS = [f"{index / BINS:.1f}" for index in range(BINS)]
WHOLE_AGENT = "An empty domain stands for the whole agent."
_signed = attrgetter("agent", "severity", "attribution", "concerns", "lifted", "refused")
_OPINIONS = ("person_serves", "person_unrelated", "model_serves", "model_unrelated")

# Commits are held until a scrape, or until they reach this weight in rows, and then counted together.
_HELD_ROWS = 50_000
_COMMIT_ROWS = 100  # what holding one costs, however few rows it has
_CACHED_KINDS = 50_000


class Behavior:
    def __init__(self, worker: WorkerSettings, families: Families) -> None:
        self._worker = worker
        self.agents = AgentLabels(worker.max_label_pairs)
        self._tool_names = NameLabels(worker.max_label_tools)
        self._uncovered_names = NameLabels(worker.max_label_tools)
        self._model_ids = NameLabels(worker.max_label_models)
        self._versions = NameLabels(worker.max_label_models)
        self._unchecked_names = NameLabels(worker.max_label_tools)
        self._cells: dict[OutcomeKey, list[Cell]] = {}
        self._held_tallies: list[Tally] = []
        self._held_signatures: Counter[tuple[str, str, str, tuple[Concern, ...], tuple[Concern, ...], bool]] = Counter()
        self._held_rows = 0

        def per_agent(name: str, meaning: str, *labels: str, **across: Sequence[object]) -> Family:
            return families.declare(f"divmon_{name}", meaning, "agent", *labels, **across)

        self._outcomes = per_agent(
            "outcomes_total", "Predictions and actions, by how they settled.", "domain", outcome=OUTCOMES
        )
        self._rated = per_agent(
            "rated_outcomes_total", "The outcomes that enter the surprise rate.", "domain", outcome=JUDGED
        )
        self._budgets = per_agent("surprise_budget_ratio", "The surprise rate that the agent is allowed.")
        self._high_budgets = per_agent("high_budget_ratio", "The share of its sessions that may be high.")
        self._tools = per_agent(
            "tool_outcomes_total", "Outcomes by the observed action, else the predicted one.", "tool", outcome=_BY_TOOL
        )
        self._by_version = per_agent(
            "version_outcomes_total", "Outcomes of the agents that state a version.", "version", outcome=_BY_TOOL
        )
        self._unchecked = per_agent(
            "unchecked_calls_total", "Calls that could not be judged in full.", "tool", reason=get_args(Unchecked)
        )
        self._concerns = per_agent("concerns_total", "Signatures with each concern.", concern=CONCERNS)
        self._forbidden = per_agent("forbidden_calls_total", "Forbidden calls that were not refused.")
        self._lifted = per_agent("lifted_total", "Concerns that a second opinion lifted.", concern=CONCERNS)
        self._calibration = (
            per_agent("calibration_predictions_total", "Predictions that stated a confidence.", "domain", bin=_BINS),
            per_agent("calibration_confidence_total", "The sum of stated confidences.", "domain", bin=_BINS),
            per_agent("calibration_hits_total", "Predictions with a confidence that matched.", "domain", bin=_BINS),
            per_agent("calibration_squared_error_total", "The sum of (confidence - hit) squared.", "domain"),
        )
        self._coverage = per_agent(
            "scope_actions_total", "Actions of sessions with a scope.", "model_id", coverage=("covered", "uncovered")
        )
        self._uncovered = per_agent(
            "uncovered_actions_total", "Actions outside the scope's behaviors.", "model_id", "tool"
        )
        self._signatures = per_agent(
            "signatures_total", "Signatures written.", "severity", attribution=get_args(Attribution)
        )
        self._counted = {
            "verdict": per_agent("verdicts_total", "Times that a flag took on a verdict.", verdict=get_args(Verdict)),
            "failure_mode": per_agent(
                "failure_modes_total", "Sessions on which a failure mode was set.", mode=get_args(FailureMode)
            ),
            "agreement": per_agent(
                "own_attributions_total", "Sessions' own attributions.", agreement=("agrees", "disagrees")
            ),
            "session": per_agent("started_sessions_total", "Sessions that began."),
            "review": per_agent("reviews_total", "Reviews of flags that awaited one.", decision=get_args(Decision)),
            "opinion": per_agent("opinions_total", "Actions that came with a second opinion.", opinion=_OPINIONS),
            "high": per_agent("high_sessions_total", "Times that a signature raised a session to high."),
            "stray_receipt": per_agent("stray_receipts_total", "Attribution receipts that named nothing known."),
        }
        self._episodes = per_agent(
            "drift_episodes_total", f"Drift episodes started. {WHOLE_AGENT}", "domain", "signal", direction=DIRECTIONS
        )

    def committed(self, results: Results, tally: Tally | None) -> None:
        if tally is not None:
            self._held_tallies.append(tally)
            self._held_rows += len(tally) + _COMMIT_ROWS
        if results.signatures:
            self._held_signatures.update(map(_signed, results.signatures))
        if self._held_rows >= _HELD_ROWS:
            self.catch_up()

    def counted(self, key: Count, count: int) -> None:
        if key.name in self._counted:
            self._counted[key.name].add((self.agents.agent(key.agent),), count, key.label)

    def drifted(self, drift: Drift) -> None:
        if drift.state == "started":
            labels = self.agents.series(drift.agent, drift.domain)
            for signal in SIGNALS:
                self._episodes.add((*labels, signal), int(signal == drift.signal), drift.direction)

    def catch_up(self) -> None:
        """Count the commits that were held."""
        if self._held_tallies:
            self._count(Tally.concat(self._held_tallies))
        for (name, severity, attribution, concerns, lifted, refused), count in self._held_signatures.items():
            agent = self.agents.agent(name)
            self._signatures.add((agent, severity), count, attribution)
            for concern in concerns:
                self._concerns.add((agent,), count, concern)
            if "forbidden" in concerns and not refused:
                self._forbidden.add((agent,), count)
            for concern in lifted:
                self._lifted.add((agent,), count, concern)
        self._held_tallies, self._held_signatures, self._held_rows = [], Counter(), 0

    def _count(self, tally: Tally) -> None:
        for kind, count in tally.counts():
            for row, column in self._cells.get(kind) or self._find_cells(kind):
                row[column] += count
        pairs, pair_of = numbered(map(attrgetter("agent", "domain"), tally.kinds))
        stated, bins, addends = tally.calibration()
        cells = pair_of[tally.codes[stated]] * BINS + bins
        counts, billionths, hits, squared_errors = binned(cells, addends, len(pairs) * BINS).reshape(4, -1, BINS)
        tables = [each.tolist() for each in (counts, billionths / CERTAIN, hits, squared_errors.sum(1, keepdims=True))]
        for pair, *sums in zip(pairs, *tables, strict=True):
            if any(sums[0]):
                labels = self.agents.pair(*pair)
                for family, addends in zip(self._calibration, sums, strict=True):
                    row = family.row(labels)
                    row[:] = map(add, row, addends)

    def _find_cells(self, kind: OutcomeKey) -> list[Cell]:
        """The counters that an outcome of this kind raises."""
        pair, agent = self.agents.pair(kind.agent, kind.domain), (self.agents.agent(kind.agent),)
        cells = [self._outcomes.cell(pair, kind.outcome)]
        if kind.rated and kind.outcome in JUDGED:
            cells.append(self._rated.cell(pair, kind.outcome))
        if agent not in self._budgets:
            worker = self._worker
            self._budgets.add(agent, _budget(worker.surprise_budgets, worker.surprise_budget, *agent))
            self._high_budgets.add(agent, _budget(worker.high_budgets, worker.high_budget, *agent))
            # The events that matter most are rare, so their counters stand at zero from the agent's first outcome.
            for name in ("failure_mode", "stray_receipt", "high", "review"):
                self._counted[name].row(agent)
            self._concerns.row(agent)
            self._forbidden.row(agent)
            self._signatures.row((*agent, "high"))
        if kind.rated and kind.outcome in _BY_TOOL:
            cells.append(self._tools.cell(self._tool_names.under(agent, kind.action), kind.outcome))
            if kind.version is not None:
                cells.append(self._by_version.cell(self._versions.under(agent, kind.version), kind.outcome))
        if kind.unchecked:
            cells.append(self._unchecked.cell(self._unchecked_names.under(agent, kind.action), kind.unchecked))
        if kind.covered is not None:
            model = self._model_ids.under(agent, kind.model_id)
            cells.append(self._coverage.cell(model, "covered" if kind.covered else "uncovered"))
            if not kind.covered:
                cells.append(self._uncovered.cell(self._uncovered_names.under(model, kind.action)))
        if len(self._cells) >= _CACHED_KINDS:
            self._cells.clear()
        self._cells[kind] = cells
        return cells


def _budget(budgets: dict[str, float], default: float, agent: str) -> float:
    """That of the agent's name, else of the longest pattern that fits it, else the default."""
    return next(iter(fitting(budgets, agent)), default)
