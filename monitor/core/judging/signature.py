"""The text and hashes of a signature. None of them depends on an argument's value."""

from functools import lru_cache
from hashlib import blake2s
from typing import NamedTuple, cast

import msgspec

from monitor.core.judging.guard import SelfModel, SelfModelPolicy, SelfModelResidualGuard, digest_of
from monitor.core.outputs import Divergence, Verdict
from monitor.core.records.arguments import arguments
from monitor.core.records.types import Event

# Longer arguments could have names that are too large to keep in a cache.
_CACHED_BYTES = 16_384
_NAMES_IN_A_REASON = 5

_encode = msgspec.msgpack.Encoder().encode


class Shape(NamedTuple):
    reason: str
    predicted_hash: str
    observed_hash: str


def signature_id(session_id: str, event: Event) -> str:
    """The id of the signature for an action or an unfulfilled prediction, each of which has at most one."""
    named = session_id, event.is_action, event.ordinal, round(event.ts * 1e6), event.step, event.action
    return blake2s(_encode(named)).hexdigest()[:32]


def shape(kind: Divergence, prediction: Event | None, action: Event | None, differs: tuple[str, ...]) -> Shape:
    predicted = observed = None
    size = 0
    if prediction is not None:
        predicted = (prediction.action, *arguments(prediction))
        size = len(prediction.args)
    if action is not None:
        observed = (action.action, *arguments(action))
        size += len(action.args)
    return (_shape if size < _CACHED_BYTES else _shape.__wrapped__)(kind, predicted, observed, differs)


@lru_cache(maxsize=8192)
def _shape(
    kind: Divergence, predicted: tuple[str, ...] | None, observed: tuple[str, ...] | None, differs: tuple[str, ...]
) -> Shape:
    """Each side is its name, followed by its arguments' names."""
    expected, done = predicted and predicted[0], observed and observed[0]
    names = ", ".join(name[:80] for name in differs[:_NAMES_IN_A_REASON])
    if len(differs) > _NAMES_IN_A_REASON:
        names += f" and {len(differs) - _NAMES_IN_A_REASON} more"
    reasons = {
        "different_action": f"{done} was called where {expected} was predicted",
        "different_args": f"{done} was called with another {names}",
        "unpredicted_action": f"{done} was called without a prediction",
        "unfulfilled_prediction": f"{expected} was predicted but never called",
    }
    return Shape(
        reasons[kind],
        digest_of(predicted and {"action": expected, "args": sorted(predicted[1:])}),
        digest_of(observed and {"action": done, "args": sorted(observed[1:]), "differs": differs}),
    )


@lru_cache(maxsize=16_384)
def manifest(
    model_id: str, scope_hash: str | None, predicted: str, observed: str, humble: bool, complete: bool, advisory: bool
) -> tuple[Verdict, str, str]:
    """The guard's verdict, directive and digest."""
    found = SelfModelResidualGuard.evaluate_model(
        SelfModel(model_id, scope_hash, predicted, observed, humble, complete),
        SelfModelPolicy(require_scope_documentation=not advisory, require_residual_acknowledgment=not advisory),
    )
    return cast(Verdict, found.verdict.name), found.directive, found.manifest_digest
