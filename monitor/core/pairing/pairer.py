"""Finds each event's partner, and keeps the events that have none yet: open predictions and waiting actions."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, takewhile

from msgspec.structs import replace

from monitor.core.clock import TOLERANCE
from monitor.core.pairing import plan
from monitor.core.profiles import Profiles
from monitor.core.records.types import Event
from monitor.core.records.values import Rejection
from monitor.core.rules import Rules
from monitor.core.session import Pairing, SessionState

# Predictions of one step that are at most this far apart are for parallel calls. A later one replaces them.
PARALLEL_SECONDS = 0.05


class Pairer:
    def __init__(self, rules: Rules, profiles: Profiles, has_model: Callable[[SessionState, Event], bool]) -> None:
        """`has_model` tells whether anything says what to expect of an action's session."""
        self._grace, self._most_events, self._most_bytes = rules.grace, rules.max_open_events, rules.max_session_bytes
        self._profiles = profiles
        self._has_model = has_model

    def take_partner(self, session: SessionState, event: Event) -> Event | None:
        """Number an event, and take its partner out. One without a partner is rejected if its session is full."""
        pairing, step = session.pairing, event.step
        partner: Event | None = None
        if not event.is_action:
            if pairing.waiting and step is not None:
                partner = _take_waiting(pairing, step)
        elif event.refused:
            pass
        elif step in pairing.open and not pairing.parallel:
            partner = pairing.open.pop(step)
        elif pairing.open and (partner := plan.choose(session, event, self._profiles)) is not None:
            _remove(pairing, partner)

        if partner is None:
            pairing.open_bytes += len(event.args)
            if len(pairing.open) + len(pairing.waiting) >= self._most_events or pairing.open_bytes > self._most_bytes:
                self._check_limits(session, event)
        if event.is_action:
            event.ordinal = pairing.actions = pairing.actions + 1
            if not event.refused:
                pairing.planned = pairing.predictions
        else:
            event.ordinal = pairing.predictions = pairing.predictions + 1
        return partner

    def wait(self, session: SessionState, action: Event, now: float) -> bool:
        """Let an action without a partner wait until its `due`, if that could change its outcome."""
        pairing = session.pairing
        # An action is never rejected for its session's size, which would hide it. It only loses its wait.
        if not self._must_wait(session, action) or not self._has_room(pairing, action):
            return False
        action.due = now + self._grace
        pairing.waiting[action.ordinal] = action
        if action.step is not None and pairing.waiting_steps is not None:
            pairing.waiting_steps.setdefault(action.step, []).append(action.ordinal)
        return True

    def _must_wait(self, session: SessionState, action: Event) -> bool:
        if action.refused or action.step is not None:
            return not action.refused
        return not self._has_model(session, action)

    def _check_limits(self, session: SessionState, event: Event) -> None:
        pairing = session.pairing
        if event.is_action and not self._must_wait(session, event):
            return
        full = len(pairing.open) + len(pairing.waiting) >= self._most_events
        if full and (event.is_action or not _replaced_by(pairing, event)):
            limit = f"max_open_events is {self._most_events:,}"
            raise Rejection("too_many_open_events", f"its session has too many open events; {limit}")
        if not event.is_action and not self._has_room(pairing, event):
            limit = f"max_session_bytes is {self._most_bytes:,}"
            raise Rejection("session_too_large", f"its session's open events are too large; {limit}")

    def _has_room(self, pairing: Pairing, event: Event) -> bool:
        if pairing.open_bytes > self._most_bytes:
            events = chain(pairing.open.values(), pairing.waiting.values(), (event,))
            pairing.open_bytes = sum(len(each.args) for each in events)
        return pairing.open_bytes <= self._most_bytes


def open_prediction(pairing: Pairing, prediction: Event) -> Sequence[Event]:
    """Returns the predictions that it replaces."""
    step = prediction.step
    if step is not None and step not in pairing.open and step not in pairing.parallel:
        pairing.open[step] = prediction
        return ()
    replaced = _replaced_by(pairing, prediction)
    for older in replaced:
        _remove(pairing, older)
    _add(pairing, prediction)
    return replaced


def withdraw_all(pairing: Pairing) -> list[Event]:
    withdrawn = list(pairing.open.values())
    pairing.open.clear()
    pairing.parallel.clear()
    return withdrawn


def end_oldest_wait(pairing: Pairing) -> Event:
    action = next(iter(pairing.waiting.values()))
    if action.step is None or pairing.waiting_steps is None:
        del pairing.waiting[action.ordinal]
    else:
        _take_waiting(pairing, action.step)
    return action


def mark_unexplained(pairing: Pairing, action: Event) -> None:
    """A copy takes its place, as the store writes an event again only if it is another object."""
    pairing.waiting[action.ordinal] = replace(action, unexplained=True, packed=None)


def restore(pairing: Pairing, events: Iterable[Event]) -> None:
    """Put stored events back, oldest first."""
    for event in events:
        pairing.open_bytes += len(event.args)
        if event.is_action:
            pairing.waiting[event.ordinal] = event
        else:
            _add(pairing, event)


def _add(pairing: Pairing, prediction: Event) -> None:
    step = prediction.step
    if step is not None and step not in pairing.open and step not in pairing.parallel:
        pairing.open[step] = prediction
        return
    pairing.open[prediction.ordinal + 0.5] = prediction
    if step is not None:
        if step not in pairing.parallel:
            pairing.parallel[step] = {step: pairing.open[step]}
        pairing.parallel[step][prediction.ordinal + 0.5] = prediction


def _remove(pairing: Pairing, prediction: Event) -> None:
    step = prediction.step
    key = step if step is not None and pairing.open.get(step) is prediction else prediction.ordinal + 0.5
    del pairing.open[key]
    if step in pairing.parallel:
        del pairing.parallel[step][key]
        if not pairing.parallel[step]:
            del pairing.parallel[step]


def _replaced_by(pairing: Pairing, prediction: Event) -> list[Event]:
    step, before = prediction.step, prediction.ts - PARALLEL_SECONDS - TOLERANCE
    if step in pairing.parallel:
        return list(takewhile(lambda older: older.ts < before, pairing.parallel[step].values()))
    older = None if step is None else pairing.open.get(step)
    return [older] if older is not None and older.ts < before else []


def _take_waiting(pairing: Pairing, step: int | str) -> Event | None:
    """The oldest waiting action with that step."""
    if pairing.waiting_steps is None:
        pairing.waiting_steps = {}
        for action in pairing.waiting.values():
            if action.step is not None:
                pairing.waiting_steps.setdefault(action.step, []).append(action.ordinal)
    ordinals = pairing.waiting_steps.get(step)
    if ordinals is None:
        return None
    if len(ordinals) == 1:
        del pairing.waiting_steps[step]
    return pairing.waiting.pop(ordinals.pop(0))
