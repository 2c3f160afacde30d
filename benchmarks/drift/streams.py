"""Simulated streams of one agent's outcomes, steady or with a change."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.core.results import OutcomeKey
from monitor.stats.tally import CERTAIN, Tally

START = 1_767_225_600.0
_QUANTILES = 4096


@dataclass(frozen=True)
class Shape:
    rate: float = 0.1
    icc: float = 0.0  # intra-class correlation of surprises, and of confidences
    concurrent: int = 10
    steps: float = 20  # a session's mean length
    lengths: str = "geometric"  # or lognormal, or fixed
    mixture: str = "beta"  # how the sessions' rates are spread: or two-point
    failing: float = 0.0  # the share of sessions that fail entirely
    giant: float | None = None  # the rate of a session that is half the traffic
    daily: bool = False  # whether traffic varies tenfold through the day
    confidence: str = "normal"  # or piled, constant, none
    sticky: float = 0.0  # the chance that a step repeats the outcome of the one before it

    def __str__(self) -> str:
        shown = {name: value for name, value in vars(self).items() if value != getattr(Shape, name) or name == "rate"}
        return " ".join(f"{name}={value}" for name, value in shown.items())

    def but(self, **changes: object) -> "Shape":
        return replace(self, **changes)


@dataclass(frozen=True)
class Change:
    """From row `at`, over `ramp` rows. It applies to open sessions too, each of which keeps its rank."""

    at: int
    rate: float | None = None
    confidence: float = 0.0
    ramp: int = 1
    unfulfilled: float = 0.0  # the share of predictions that no action follows: misses, but no surprises


class Stream(NamedTuple):
    times: NDArray[np.float64]
    sessions: NDArray[np.int64]
    surprised: NDArray[np.bool_]
    confidences: NDArray[np.float64]  # negative for none
    unfulfilled: NDArray[np.bool_]

    def tally(self, agent: str = "agent", domain: str = "unknown") -> Tally:
        outcomes = "matched", "different_action", "unfulfilled_prediction"
        kinds = [OutcomeKey(agent, domain, agent, "act", outcome, None, True) for outcome in outcomes]
        hashes = np.random.default_rng(0).integers(0, 2**64, self.sessions.max() + 1, np.uint64)[self.sessions]
        billionths = np.rint(self.confidences * CERTAIN).astype(np.int32)
        codes, starts = np.where(self.unfulfilled, 2, self.surprised), np.full(len(hashes), START)
        return Tally(kinds, codes, self.times, billionths, hashes, starts, self.times)

    def write(self, folder: Path) -> tuple[Path, Path]:
        """As a file of predictions and a file of actions. Each prediction is fulfilled."""
        paths = folder / "predictions.jsonl", folder / "actions.jsonl"
        with paths[0].open("w") as predictions, paths[1].open("w") as actions:
            for step, (ts, session, surprised, confidence, _) in enumerate(
                zip(*map(np.ndarray.tolist, self), strict=True)
            ):
                head = f'{{"session_id":{session},"step":{step},"ts":{ts},"agent":"agent","action":'
                predictions.write(f'{head}"a","confidence":{json.dumps(confidence) if confidence >= 0 else "null"}}}\n')
                actions.write(f'{head}"{"b" if surprised else "a"}"}}\n')
        return paths


def simulate(shape: Shape, rows: int, seed: int, *changes: Change, per_second: float = 10.0) -> Stream:
    random = np.random.default_rng(seed)
    sessions = _sessions(shape, rows, random)
    count = sessions.max() + 1
    rank = random.integers(0, _QUANTILES, count)[sessions]

    def rates(mean: float) -> NDArray[np.float64]:
        chances = _spread(shape, mean, random)[rank]
        return chances if shape.giant is None else np.where(sessions == 0, shape.giant + mean - shape.rate, chances)

    chances, level, unfulfilled = rates(shape.rate), np.full(rows, 0.85), np.zeros(rows)
    for change in changes:
        share = np.clip((np.arange(rows) - change.at + 1) / change.ramp, 0, 1)
        level += share * change.confidence
        unfulfilled += share * change.unfulfilled
        if change.rate is not None:
            chances = (1 - share) * chances + share * rates(change.rate)
    surprised = random.random(rows) < chances
    if shape.sticky:
        order = sessions.argsort(kind="stable")
        fresh = (random.random(rows) >= shape.sticky) | (np.diff(sessions[order], prepend=-1) != 0)
        surprised[order] = surprised[order][np.maximum.accumulate(np.arange(rows) * fresh)]
    surprised |= (random.random(count) < shape.failing)[sessions]

    noise = shape.icc**0.5 * random.normal(size=count)[sessions] + (1 - shape.icc) ** 0.5 * random.normal(size=rows)
    confidences = {
        "normal": lambda: (level + 0.08 * noise).clip(0, 1).round(3),
        "piled": lambda: (
            (np.array([0.8, 0.9, 1.0])[np.digitize(noise, [0.25, 1.3])] + level - 0.85).clip(0, 1).round(3)
        ),
        "constant": lambda: (level + 0.05).round(3),
        "none": lambda: np.full(rows, -1.0),
    }[shape.confidence]()

    times = np.arange(rows) / per_second
    if shape.daily:
        clock = np.linspace(0, 3 * times[-1] + 86_400, 100_000)
        pace = (5.5 + 4.5 * np.sin(2 * np.pi * clock / 86_400)) / 5.5
        times = np.interp(times, pace.cumsum() * clock[1], clock)
    return Stream(START + times, sessions, surprised, confidences, random.random(rows) < unfulfilled)


def _sessions(shape: Shape, rows: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Each row goes to one of `concurrent` lanes at random, and each lane runs one session after another."""
    count = int(rows / shape.steps * 2) + 50 * shape.concurrent
    lengths = {
        "geometric": lambda: random.geometric(1 / shape.steps, count),
        "lognormal": lambda: np.ceil(random.lognormal(np.log(shape.steps) - 0.72, 1.2, count)).astype(np.int64),
        "fixed": lambda: np.full(count, int(shape.steps)),
    }[shape.lengths]()
    lanes = random.integers(0, shape.concurrent, rows, np.int16)
    order = lanes.argsort(kind="stable")
    runs = lengths.cumsum().searchsorted(np.arange(rows), side="right")
    sessions = np.empty(rows, np.int64)
    sessions[order] = 1 + runs + lanes[order]
    if shape.giant is not None:
        sessions[random.random(rows) < 0.5] = 0
    return sessions


def _spread(shape: Shape, mean: float, random: np.random.Generator) -> NDArray[np.float64]:
    """Quantiles of the sessions' rates."""
    if not shape.icc or not 0 < mean < 1:
        return np.full(_QUANTILES, mean)
    if shape.mixture == "two-point":
        share = mean / 2
        gap = (shape.icc * mean * (1 - mean) / (share * (1 - share))) ** 0.5
        return np.where(np.arange(_QUANTILES) < (1 - share) * _QUANTILES, mean - share * gap, mean + (1 - share) * gap)
    size = 1 / shape.icc - 1
    return np.sort(random.beta(mean * size, (1 - mean) * size, _QUANTILES * 16)).reshape(_QUANTILES, -1).mean(1)
