"""What a self-model learns from its hits and its signatures."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from monitor.core.records.signatures import Signature
from monitor.errors import DivmonError
from monitor.sdk.delivery.background import BackgroundQueue
from monitor.sdk.log import warn
from monitor.sdk.self_model.model import GENERAL, SelfModel
from monitor.sdk.self_model.state_file import LEARNING, VERSION, ModelState

# Confidence is a running mean of hits. Its first value weighs as much as this many, and old ones fade after the other.
_PRIOR_WEIGHT = 10
_MEMORY = 50
_KEPT_SIGNATURES = 1000
_KEPT_BLIND_SPOTS = 100
_SPOT = "action:"
_MOST_PENDING = 100_000


def learn_from(model: SelfModel, signatures: Signature | Iterable[Signature]) -> int:
    """Learn from those signatures that are about the model's agent, and return how many were new to it."""
    given = [signatures] if isinstance(signatures, Signature) else signatures
    own = [signature for signature in given if signature.agent == model.agent]
    if not own:
        return 0
    with model.edit():
        return sum(_learn(model, signature) for signature in own)


def learn_hit(model: SelfModel, domain: str = GENERAL) -> None:
    """A prediction came true."""
    _observe(model, domain, hit=True)


def _notes(state: ModelState) -> dict[str, Any]:
    notes: dict[str, Any] = state.setdefault(
        LEARNING, {"version": VERSION, "observations": {}, "signatures": {}, "forgotten_until": -1}
    )
    return notes


def _observe(model: SelfModel, domain: str, hit: bool) -> dict[str, float]:
    domain = GENERAL if domain == "unknown" else domain
    with model.edit() as state:
        observations = _notes(state)["observations"]
        count = observations[domain] = observations.get(domain, 0) + 1
        before = model.get_confidence(domain)
        after = model.update_confidence(domain, (hit - before) / min(_PRIOR_WEIGHT + count, _MEMORY))
        return {"confidence_before": before, "confidence_after": after}


def _learn(model: SelfModel, signature: Signature) -> bool:
    with model.edit() as state:
        if not _is_new(_notes(state), signature):
            return False
        reflection = {"id": f"ref_{signature.id}", "content": signature.reason}
        if signature.attribution == "anomaly":
            # It may be somebody else's doing, and they must not be able to teach the model.
            model.add_reflection({**reflection, "type": "general", "insights": ["This was an anomaly."]})
        elif signature.attribution == "model_failure":
            change = _observe(model, signature.domain, hit=False)
            model.add_reflection({**reflection, "type": "confidence", **change})
        else:
            # Confidence is the chance of a match, whatever stands in the way of one.
            if signature.predicted_action is not None:
                _observe(model, signature.domain, hit=False)
            if signature.attribution == "model_boundary":
                _note_blind_spot(model, state, signature, reflection)
        return True


def _is_new(notes: dict[str, Any], signature: Signature) -> bool:
    """The newest ids are kept. Whatever is no newer than a forgotten one counts as seen, so none counts twice."""
    seen = notes["signatures"]
    if signature.id in seen or signature.ts <= notes["forgotten_until"]:
        return False
    seen[signature.id] = signature.ts
    if len(seen) > _KEPT_SIGNATURES:
        notes["forgotten_until"] = seen.pop(min(seen, key=seen.get))
    return True


def _note_blind_spot(model: SelfModel, state: ModelState, signature: Signature, reflection: dict[str, str]) -> None:
    action = signature.observed_action or signature.predicted_action
    spot = {"id": f"{_SPOT}{action}", "description": f"{action} is outside the self-model", "action": action}
    spots = state["blindSpots"]
    if any(other.get("id") == spot["id"] for other in spots["suspected"]):
        model.identify_blind_spot(spot)
        model.add_reflection({**reflection, "type": "blind_spot", "insights": [spot["description"]]})
    else:
        model.suspect_blind_spot(spot)
    # A language model can invent names without end.
    for entries in (spots["suspected"], spots["identified"]):
        for old in [entry for entry in entries if str(entry.get("id")).startswith(_SPOT)][:-_KEPT_BLIND_SPOTS]:
            entries.remove(old)


class Activity(NamedTuple):
    status: Literal["thinking", "deliberating", "acting", "idle"]
    focus: str | None


_COUNTERS = {"thinking": "thoughts_generated", "deliberating": "decisions_made", "acting": "actions_taken"}
Lesson = Signature | Activity | str  # text is the domain of a hit


class Learner(BackgroundQueue[tuple[SelfModel, Lesson]]):
    """Saves what sessions have to teach, a few times a second, so that no agent waits for a disk."""

    linger = 0.25
    unfinished = "%d changes to a self-model were not saved before exit"

    def teach(self, model: SelfModel, lesson: Lesson) -> None:
        if self.pending < _MOST_PENDING:
            self.put((model, lesson))
        else:
            warn("dropped changes to %s, which is not being saved fast enough", model.path)

    def handle(self, items: list[tuple[SelfModel, Lesson]]) -> None:
        by_model: dict[SelfModel, list[Lesson]] = {}
        for model, lesson in items:
            by_model.setdefault(model, []).append(lesson)
        for model, lessons in by_model.items():
            try:
                _save(model, lessons)
            except DivmonError as error:
                warn("dropped %d changes to a self-model: %s", len(lessons), error)


def _save(model: SelfModel, lessons: list[Lesson]) -> None:
    with model.edit() as state:
        latest = None
        for lesson in lessons:
            if isinstance(lesson, Activity):
                latest = lesson
                if lesson.status in _COUNTERS:
                    state["metrics"][_COUNTERS[lesson.status]] += 1
            elif isinstance(lesson, str):
                learn_hit(model, lesson)
            else:
                _learn(model, lesson)
        if latest is not None:
            model.update_cognitive_state(*latest)
