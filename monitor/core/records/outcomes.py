"""What can come of an event. Whatever counts outcomes takes its sets from this one table."""

from typing import Literal, NamedTuple

OutcomeName = Literal[
    "matched",
    "different_action",
    "different_args",
    "unpredicted_action",
    "unfulfilled_prediction",
    "unmodeled_action",
    "usual_action",
    "unusual_action",
    "withdrawn",
    "duplicate",
]


class _Row(NamedTuple):
    prediction: bool  # it settles a prediction
    action: bool  # it settles an action
    signed: bool


_TABLE: dict[OutcomeName, _Row] = {
    "matched": _Row(prediction=True, action=True, signed=False),
    "different_action": _Row(prediction=True, action=True, signed=True),
    "different_args": _Row(prediction=True, action=True, signed=True),
    "unpredicted_action": _Row(prediction=False, action=True, signed=True),
    "unfulfilled_prediction": _Row(prediction=True, action=False, signed=True),
    "unmodeled_action": _Row(prediction=False, action=True, signed=False),
    "usual_action": _Row(prediction=False, action=True, signed=False),
    "unusual_action": _Row(prediction=False, action=True, signed=True),
    "withdrawn": _Row(prediction=True, action=False, signed=False),
    "duplicate": _Row(prediction=False, action=False, signed=False),  # its first delivery is the one that counts
}

OUTCOMES = tuple(_TABLE)
SIGNED = tuple(name for name, row in _TABLE.items() if row.signed)
CALLS = tuple(name for name, row in _TABLE.items() if row.action)
WITHOUT_ACTION = tuple(name for name in OUTCOMES if name not in CALLS)
PAIRED = tuple(name for name in CALLS if _TABLE[name].prediction)
UNPAIRED = tuple(name for name in CALLS if name not in PAIRED)
# The divergence rate is DIVERGED over PAIRED, and the surprise rate is SURPRISING over JUDGED.
DIVERGED = tuple(name for name in PAIRED if name in SIGNED)
SURPRISING = tuple(name for name in CALLS if name in SIGNED)
JUDGED: tuple[OutcomeName, ...] = tuple(name for name in CALLS if name != "unmodeled_action")
