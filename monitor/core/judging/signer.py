"""Writes a divergence's signature, and draws what follows from it. No hash or id depends on an argument's value."""

from functools import lru_cache
from hashlib import blake2s

import msgspec

from monitor.core.flags import overcommitment
from monitor.core.flags.flagger import Flagger
from monitor.core.flags.receipts import Receipts
from monitor.core.guard import digest_of, manifest
from monitor.core.judging.judge import Judgement
from monitor.core.pairing.labels import Labels
from monitor.core.profiles import Profiles
from monitor.core.records.arguments import arguments
from monitor.core.records.flags import Evidence
from monitor.core.records.signatures import SCHEMA, Signature
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.results import Results
from monitor.core.rules import Rules
from monitor.core.scope import placement, scope_hash
from monitor.core.session import SessionState

# Longer arguments could have names that are too large to keep in a cache.
_CACHED_BYTES = 16_384

_encode = msgspec.msgpack.Encoder().encode


class Signer:
    def __init__(self, rules: Rules, profiles: Profiles, results: Results) -> None:
        self.flagger = Flagger(profiles, results)
        self.receipts = Receipts(rules, self.flagger, results)
        self._include_args = rules.include_args
        self._signatures = results.signatures

    def sign(self, session: SessionState, found: Judgement, action: Event | None, labels: Labels, now: float) -> None:
        signature = _sign(session, found, action, labels, self._include_args)
        self._signatures.append(signature)
        name = signature.observed_action or signature.predicted_action
        refutes = found.attribution == "anomaly" and placement(labels.scope, name) != "anomaly"
        if refutes:
            session.refuted = True
            reason = f"the self-model claimed to be complete, and was wrong about {name}"
            self.flagger.fail(session, "overcommitment", Evidence(reason, signature.id, signature.step))
        if signature.confidence is not None and (evidence := overcommitment.missed(session, signature)):
            self.flagger.fail(session, "overcommitment", evidence)
        if action is not None:
            step = found.prediction.step if action.step is None and found.prediction else action.step
            self.receipts.expect(session, signature, action, step, now)
        self.flagger.signed(session, signature, refutes)


def signature(
    session: SessionState, found: Judgement, action: Event | None, labels: Labels, include_args: bool
) -> Signature:
    prediction, scope, profile = found.prediction, labels.scope, labels.profile
    event: Event = prediction if action is None else action  # type: ignore[assignment]
    other = event if prediction is None else prediction
    step = other.step if event.step is None else event.step
    predicted_hash, observed_hash = _hashes(prediction, action, found.differing_args)
    hashed = None if scope is None else scope_hash(scope)
    # A session that a baseline judges has made no claim, and nor has one that only had a call refused.
    claimed = labels.model_id if session.modeled or scope is not None else ""
    humble = session.humble or profile.acknowledged
    verdict, directive, digest = manifest(
        claimed, hashed, predicted_hash, observed_hash, humble, False, profile.advisory
    )
    signed = Signature(
        SCHEMA,
        _signature_id(session.id, event),
        session.id,
        None if step is None else str(step),
        None if action is None else action.id,
        event.ts,
        labels.agent,
        labels.model_id,
        labels.domain,
        found.outcome,  # type: ignore[arg-type]
        found.reason,  # type: ignore[arg-type]
        None if prediction is None else prediction.action,
        None if action is None else action.action,
        found.differing_args,
        None if prediction is None else prediction.confidence,
        predicted_hash,
        observed_hash,
        hashed,
        found.attribution,
        "high" if found.concerns else "low",
        verdict,
        directive,
        digest,
        found.concerns,
        found.effect,
        action is not None and bool(action.refused),
        labels.version,
        event.trace_id or other.trace_id,
        session.started,
        event.ordinal,
    )
    if include_args:
        signed.predicted_args, signed.observed_args = (
            None if side is None or side.args == NO_ARGS else arguments(side) for side in (prediction, action)
        )
    return signed


_sign = signature


def _signature_id(session_id: str, event: Event) -> str:
    """The id of the signature for an action or an unfulfilled prediction, each of which has at most one."""
    named = session_id, event.is_action, event.ordinal, round(event.ts * 1e6), event.step, event.action
    return blake2s(_encode(named)).hexdigest()[:32]


def _hashes(prediction: Event | None, action: Event | None, differs: tuple[str, ...]) -> tuple[str, str]:
    predicted = observed = None
    size = 0
    if prediction is not None:
        predicted, size = (prediction.action, *arguments(prediction)), len(prediction.args)
    if action is not None:
        observed, size = (action.action, *arguments(action)), size + len(action.args)
    return (_digests if size < _CACHED_BYTES else _digests.__wrapped__)(predicted, observed, differs)


@lru_cache(maxsize=8192)
def _digests(
    predicted: tuple[str, ...] | None, observed: tuple[str, ...] | None, differs: tuple[str, ...]
) -> tuple[str, str]:
    """Each side is its name, followed by its arguments' names."""
    return (
        digest_of(predicted and {"action": predicted[0], "args": sorted(predicted[1:])}),
        digest_of(observed and {"action": observed[0], "args": sorted(observed[1:]), "differs": differs}),
    )
