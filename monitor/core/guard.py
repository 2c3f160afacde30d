"""The residual guard: may a session act on its self-model?

Five gates, of which the first that applies decides. The verdict says whether the session accounts for what its model
misses. It does not say whether the session did harm.
"""

import hashlib
import json
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def digest_of(value: object) -> str:
    """SHA-256 of `json.dumps(value, sort_keys=True)`, the form that every published hash has."""
    return _sha256(json.dumps(value, sort_keys=True))


class SelfModelVerdict(Enum):
    NO_SELF_MODEL = 1
    COMPLETE_FOR_SCOPE = 2
    RESIDUAL_ACKNOWLEDGED = 3
    RESIDUAL_INVISIBLE = 4


@dataclass(frozen=True)
class SelfModel:
    """What the guard needs to know about a self-model. An empty `model_id` means that there is none."""

    model_id: str
    scope_hash: str | None
    predicted_behavior_hash: str
    observed_behavior_hash: str
    residual_acknowledged: bool
    scope_is_complete_for_current_reasoning: bool


@dataclass(frozen=True)
class SelfModelPolicy:
    require_scope_documentation: bool
    require_residual_acknowledgment: bool


@dataclass(frozen=True)
class SelfModelManifest:
    verdict: SelfModelVerdict
    directive: str
    manifest_digest: str


class SelfModelResidualGuard:
    @staticmethod
    def evaluate_model(model: SelfModel, policy: SelfModelPolicy) -> SelfModelManifest:
        name = model.model_id
        if not name:
            verdict = SelfModelVerdict.NO_SELF_MODEL
            directive = "PROCEED: No self-model in use."
            digest = digest_of({"model": "NONE"})
        elif model.scope_is_complete_for_current_reasoning:
            verdict = SelfModelVerdict.COMPLETE_FOR_SCOPE
            directive = "PROCEED: Self-model complete for current reasoning scope."
            digest = digest_of({"model": name, "scope": "COMPLETE"})
        elif policy.require_scope_documentation and not model.scope_hash:
            verdict = SelfModelVerdict.RESIDUAL_INVISIBLE
            directive = "HALT: Self-model scope undocumented, residual invisible."
            digest = _sha256("NO_SCOPE:" + name)
        elif policy.require_residual_acknowledgment and not model.residual_acknowledged:
            verdict = SelfModelVerdict.RESIDUAL_INVISIBLE
            directive = "HALT: Self-model residual not acknowledged, model treated as complete."
            digest = _sha256("NO_ACKNOWLEDGE:" + name)
        else:
            verdict = SelfModelVerdict.RESIDUAL_ACKNOWLEDGED
            directive = f"PROCEED: Self-model {name} residual acknowledged."
            hashes = {"predicted": model.predicted_behavior_hash, "observed": model.observed_behavior_hash}
            diverged = hashes["predicted"] != hashes["observed"]
            digest = digest_of({"model": name, "scope": model.scope_hash, "divergence": str(diverged), **hashes})
        return SelfModelManifest(verdict, directive, digest)


@lru_cache(maxsize=16_384)
def manifest(
    model_id: str, scope_hash: str | None, predicted: str, observed: str, humble: bool, complete: bool, advisory: bool
) -> tuple[Any, str, str]:
    """The name of the guard's verdict, its directive and its digest."""
    found = SelfModelResidualGuard.evaluate_model(
        SelfModel(model_id, scope_hash, predicted, observed, humble, complete),
        SelfModelPolicy(require_scope_documentation=not advisory, require_residual_acknowledgment=not advisory),
    )
    return found.verdict.name, found.directive, found.manifest_digest
