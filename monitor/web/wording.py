"""Figures, times and the monitor's terms, as a reader sees them."""

import time
from functools import lru_cache

from monitor.wording import counted

_LAST_SECOND = 253_402_300_799  # of the year 9999

WINDOWS = {"5m": 300, "1h": 3600, "24h": 86_400, "all": None}
WINDOW_LABELS = {"5m": "5 minutes", "1h": "1 hour", "24h": "24 hours", "all": "All time"}
WINDOW_NAMES = {300: "5 minutes", 3600: "hour", 86_400: "24 hours"}

OUTCOMES = {
    "matched": ("matched", "It did what it predicted."),
    "different_action": ("different action", "It called another tool than the one it predicted."),
    "different_args": ("different arguments", "It called the predicted tool with other arguments."),
    "unpredicted_action": ("unpredicted action", "It called a tool and had made no prediction for the call."),
    "unfulfilled_prediction": ("unfulfilled prediction", "It predicted a call that it never made."),
    "unmodeled_action": ("unmodeled action", "The session predicts nothing, so the call cannot be judged."),
    "withdrawn": ("withdrawn", "It revised its plan before the prediction came due."),
    "duplicate": ("duplicate", "The same record was delivered again."),
}
SEVERITIES = {
    "high": "It did something anomalous, or diverged on a tool that is marked sensitive.",
    "low": "It diverged, but in no way that is anomalous or marked sensitive.",
    "none": "It has not diverged.",
}
VERDICTS = {
    "NO_SELF_MODEL": "The session makes no predictions about itself.",
    "COMPLETE_FOR_SCOPE": "It claims that its self-model is complete for its scope, and nothing has refuted that.",
    "RESIDUAL_ACKNOWLEDGED": "It accounts for what its self-model misses, as far as its policy requires.",
    "RESIDUAL_INVISIBLE": "It has not stated its self-model's scope, or not acknowledged that the model misses things.",
}
ATTRIBUTIONS = {
    "model_failure": ("model failure", "the self-model covers this action and got it wrong"),
    "model_boundary": ("model boundary", "the self-model does not cover this action"),
    "anomaly": ("anomaly", "beyond the agent's stated capabilities, or against its claim of completeness"),
}
FAILURE_MODES = {
    "surprise_at_own_behavior": "surprise at own behavior",
    "overcommitment": "overcommitment",
    "residual_extraction_failure": "residual extraction failure",
}
SIGNALS = {"surprise_rate": "surprise rate", "confidence": "stated confidence", "calibration_gap": "calibration gap"}
ENDINGS = {
    "returned": "back to its earlier level",
    "new_baseline": "the new level became its baseline",
    "superseded": "another change followed",
    "evicted": "no longer tracked",
}


def number(value: int) -> str:
    return f"{value:,}"


def moment(ts: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    """In UTC."""
    return _second(int(min(max(ts, 0), _LAST_SECOND)), form)


@lru_cache(4096)
def _second(second: int, form: str) -> str:
    return time.strftime(form, time.gmtime(second))


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size:
            return counted(int(seconds // size), unit)
    return counted(max(round(seconds), 0), "second")
