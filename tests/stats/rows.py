"""Outcomes for tests, from columns."""

import numpy as np

from monitor.core.results import OutcomeKey, Outcomes
from monitor.core.rules import Rules
from monitor.stats.drift.fleet import Fleet
from monitor.stats.tally import Tally

START = 1_767_225_600.0


def tally(
    outcome,
    *,
    session=None,
    time=None,
    confidence=-1.0,
    agent="a",
    domain="unknown",
    tool="t",
    start=START,
    wait=0.0,
    **kind,
):
    """`outcome` is a column of names, or of whether each row diverged. The others are columns or single values."""
    outcome = np.asarray(outcome)
    if outcome.dtype == bool:
        outcome = np.where(outcome, "different_args", "matched")
    count = len(outcome)

    def column(values):
        return np.broadcast_to(values, count).tolist()

    times = column(START + np.arange(count) if time is None else time)
    given = {
        "agent": agent,
        "domain": domain,
        "model_id": "m",
        "action": tool,
        "outcome": outcome,
        "drifts": True,
        "rated": True,
        "unjudged": False,
    } | kind
    parts = [given.get(name) for name in OutcomeKey._fields]
    kinds = {}
    codes = [kinds.setdefault(key, len(kinds)) for key in zip(*map(column, parts), strict=True)]
    return Tally.of(
        Outcomes(
            [OutcomeKey(*key) for key in kinds],
            codes,
            times,
            column(confidence),
            [str(name) for name in column(np.arange(count) // 20 if session is None else session)],
            list(range(1, count + 1)),
            column(start),
            {row: times[row] - seconds for row, seconds in enumerate(column(wait)) if seconds},
        )
    )


def stepped(seed, *stretches):
    """Whether each row diverged, for stretches of (rows, rate)."""
    rates = np.concatenate([np.broadcast_to(rate, rows) for rows, rate in stretches])
    return np.random.default_rng(seed).random(len(rates)) < rates


def drifts(rows, signal=None, **rules):
    fleet = Fleet(Rules(**rules), ordered=True)
    fleet.add(rows, 0)
    return [record for record in fleet.finish() if signal in (None, record.signal)]


def story(records):
    return [record.ending or record.direction for record in records]
