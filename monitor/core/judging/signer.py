"""Writes a divergence's signature. No hash or id depends on an argument's value."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s

import msgspec
from msgspec.structs import replace

from monitor.core.calls.tools import split_prefix
from monitor.core.guard import digest_of, manifest
from monitor.core.judging import reasons
from monitor.core.judging.judge import Judgement
from monitor.core.pairing.labels import Labels
from monitor.core.records.arguments import arguments
from monitor.core.records.calls import Call
from monitor.core.records.signatures import SCHEMA, Signature
from monitor.core.records.types import NO_ARGS, Event
from monitor.core.scope import scope_hash
from monitor.core.session import SessionState

_MOST_LISTED = 20  # operations or arguments
# Longer arguments could have names that are too large to keep in a cache.
_CACHED_BYTES = 16_384

_encode = msgspec.msgpack.Encoder().encode


def signature(
    session: SessionState, found: Judgement, action: Event | None, labels: Labels, include_args: bool
) -> Signature:
    prediction, scope, profile = found.prediction, labels.scope, labels.profile
    event: Event = prediction if action is None else action  # type: ignore[assignment]
    other = event if prediction is None else prediction
    step = other.step if event.step is None else event.step
    differs = found.differing_args
    if differs and not include_args:
        differs = tuple(sorted(set(map(reasons.shown, differs))))
    predicted_hash, observed_hash = _hashes(prediction, action, differs)
    hashed = None if scope is None else scope_hash(scope)
    # A session that a baseline judges has made no claim, and nor has one that only had a call refused.
    claimed = labels.model_id if (session.modeled or scope is not None) and found.baseline is None else ""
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
        differs,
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
    if action is not None and found.call is not None:
        _add_evidence(signed, found, action, found.call, include_args)
    if include_args:
        signed.predicted_args, signed.observed_args = (
            None if side is None or side.args == NO_ARGS else arguments(side) for side in (prediction, action)
        )
    return signed


def _add_evidence(signed: Signature, found: Judgement, action: Event, call: Call, include_args: bool) -> None:
    """What a person needs to settle the signature. Without `include_args`, that holds no value."""
    tool, shown = action.action, str if include_args else reasons.shown
    operations = [*(each.operation for each in found.grounds if each.operation), *call.operations[:_MOST_LISTED]]
    own = split_prefix(tool)[1]
    signed.operations = _distinct(
        one.name if include_args or reasons.is_public(tool, one) else own for one in operations
    )
    signed.unchecked, signed.lifted, signed.liftable = found.unchecked, found.lifted, found.liftable
    signed.effect_source = found.effect_source
    if targets := call.targets:
        signed.target_args = _distinct(shown(target.argument) for target in targets)
    if grounds := [each for each in found.grounds if each.argument]:
        signed.concern_args = _distinct(shown(each.argument) for each in grounds)
    for each in grounds if found.consulted else ():
        if (
            each.operation
            and found.consulted
            and (usual := found.consulted.usual(each.operation, each.argument, include_args))
        ):
            signed.usual = (signed.usual or {}) | {shown(each.argument): usual}
    if include_args:
        signed.origins, signed.opinion, signed.request, signed.targets = (
            action.origins,
            action.opinion,
            action.request,
            {},
        )
        for target in targets:
            signed.targets.setdefault(target.argument, []).append(target.value)
    else:
        signed.origins = action.origins and {
            shown(name): replace(one, excerpt=None) for name, one in action.origins.items()
        }
        signed.opinion = action.opinion and replace(action.opinion, reason=None)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))[:_MOST_LISTED]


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
