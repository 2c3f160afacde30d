"""One session's records: stamped, paired in process, and handed to the sender. The caller holds the recorder's lock.

A full buffer must not make the monitor see divergences that did not happen. So a session that loses one record is
suspended: its open predictions are withdrawn, and it sends nothing more until there is room. Then it states its scope
and its open predictions again, and goes on. A notice tells the monitor that actions are missing, so that no gate lets
the session pass. The pairing in process sees every record all the same.
"""

import time
from collections import deque
from copy import copy
from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import replace

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.plans import Plans
from monitor.core.judging.judge import Judgement
from monitor.core.pairing.matching import differing
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.records.types import NO_ARGS, EarlierCall, Event, Record
from monitor.core.session import UNKNOWN, SessionState
from monitor.sdk.delivery.sender import LOST, Buffered, Ordering
from monitor.sdk.events import SessionLabels, Written, encoded, event_of, written_of
from monitor.sdk.log import warn
from monitor.sdk.opinions import QuotedCall
from monitor.sdk.outcome import Outcome, outcome_of
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.learning import Activity
from monitor.sdk.self_model.model import SelfModel
from monitor.sdk.snapshot import restore_state, save_state

_TICK = 2e-6  # the least time between two records; signature ids hold times to the microsecond
_KEPT_SIGNATURES = 1000
_KEPT_OUTCOMES = 1000
_LOOSE, _FIXED, _FENCE = Ordering.LOOSE, Ordering.FIXED, Ordering.FENCE


class SessionNotes(Struct, omit_defaults=True):
    """What the SDK knows of a session, beside what the core does. As JSON it is a snapshot, a stored format."""

    version: int
    session_id: str
    labels: SessionLabels
    opening: list[dict[str, Any]] = []  # the receipts that state its scope and its humility
    ts: float = 0.0  # of its last record
    flag: Flag | None = None
    actions: int = 0
    carried: list[dict[str, Any]] = []  # the receipts that state the plans of earlier turns
    calls: list[QuotedCall] = []  # the latest, if there is a model to ask about the next
    questions: int = 0  # how many it has been asked
    conversation: Conversation | None = None  # None until it has observed a message
    plans: Plans = field(default_factory=Plans)
    failed: list[Written] = []  # the predictions of calls that failed, and may be tried again
    highest_step: int | None = None
    known: bool = False  # the monitor has been sent something
    suspended: bool = False
    lost: bool = False  # actions were dropped during this suspension
    core: bytes | None = None  # only in a snapshot
    # Format 1 had these in place of `plans`.
    request_start: int = 0
    planned: bool = False

    def __post_init__(self) -> None:
        if self.version == 1:
            self.plans = Plans(self.actions > self.request_start, [] if self.planned else None)


class Transcript:
    def __init__(self, recorder: Recorder, notes: SessionNotes, model: SelfModel | None) -> None:
        self.notes = notes
        self.signatures: deque[Signature] = deque(maxlen=_KEPT_SIGNATURES)
        core = notes.core
        self._state = SessionState(id=notes.session_id) if core is None else restore_state(notes.session_id, core)
        notes.core = None
        self._recorder = recorder
        self._key = notes.session_id.encode()
        self._model = model
        # The monitor forgets a silent session, and its scope with it.
        self._memory = 0.9 * recorder.rules.session_ttl

    def snapshot(self) -> bytes:
        return json.encode(replace(self.notes, core=save_state(self._state)))

    def open(self, receipts: list[dict[str, Any]]) -> None:
        self.notes.opening = receipts
        for fields in receipts:
            self._receipt(fields)

    def carry(self, calls: list[Event]) -> None:
        named = [[EarlierCall(call.action, call.args, call.call) for call in calls]]
        if len(json.encode(named)) > self._recorder.rules.max_record_bytes // 2:
            named = [[call] for call in named[0]]
        receipts = [{"type": "earlier-plans", "agent": self.notes.labels.agent, "calls": each} for each in named]
        self.notes.carried = receipts
        for fields in receipts:
            self.receipt(fields)

    def predict(self, prediction: Event) -> None:
        value = encoded(self._stamp(prediction))
        ordering, notes = _LOOSE, self.notes
        if (step := prediction.step) is not None:
            if type(step) is int and (notes.highest_step is None or step > notes.highest_step):
                notes.highest_step = step
            else:
                ordering = _FIXED
        self._apply(prediction)
        self._send(Buffered(self._key, False, value, ordering))
        if self._model is not None:
            self.note(Activity("thinking", prediction.action))

    def check(self, action: Event, block: bool) -> Outcome:
        if not self.notes.failed or self._retried(action) is None:
            return outcome_of(action, self._preview(self._stamp(action), block), block)
        # A retry is judged with its prediction stated again, which only a copy may see.
        notes = json.decode(self.snapshot(), type=SessionNotes)
        return Transcript(self._recorder.for_trial(), notes, None).act(copy(action), block)

    def act(self, action: Event, block: bool) -> Outcome:
        notes, recorder = self.notes, self._recorder
        if notes.failed and (index := self._retried(action)) is not None:
            again = notes.failed.pop(index)
            # Its confidence has been scored once already.
            step = None if again.step is None else action.step
            self.predict(event_of(replace(again, id=None, confidence=None, step=step)))
        found = self._preview(self._stamp(action), block)
        if block and found.concerns:
            action.refused = True
        value = encoded(action, recorder.policy if block else None)
        notes.actions += 1
        notes.plans.called(action.action)
        self._apply(action, found)
        if action.refused:
            signed = self.signatures[-1]
            said = {"reason": signed.reason, "attribution": signed.attribution, "concerns": signed.concerns}
            found = replace(found, outcome=signed.kind, prediction=None, differing_args=(), **said)
        outcome = outcome_of(action, found)
        ordering = _LOOSE if found.outcome == "matched" and self._is_settled(found.prediction, action) else _FIXED
        outcome.sent = self._send(Buffered(self._key, True, value, ordering))
        if self._model is not None:
            self.note(Activity("acting", action.action))
        return outcome

    def receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        """One that is `closing` what was sent earlier gets through while the session is suspended."""
        if self.notes.suspended:
            self._resume()
        self._receipt(fields, closing, send)

    def end(self, final: bool) -> None:
        self.notes.failed = []
        self.receipt({"type": "session-end", **({"final": True} if final else {})}, closing=True)
        self._apply(None)
        self.note(Activity("idle", None))

    def note(self, activity: Activity) -> None:
        if self._model is not None:
            self._recorder.learner.teach(self._model, activity)

    def _retried(self, action: Event) -> int | None:
        """Which failed call's prediction `action` needs. One that was stated at the failure might go unfulfilled."""
        failed = self.notes.failed
        namesakes = [index for index, prediction in enumerate(failed) if prediction.action == action.action]
        if not namesakes:
            return None
        found = self._preview(self._stamp(action), block=False)
        if found.outcome == "matched" or (action.step is not None and found.prediction is not None):
            return None
        rule = self._recorder.profiles.tool(action.agent or UNKNOWN, action.action)
        return min(namesakes, key=lambda index: len(differing(event_of(failed[index]), action, rule)))

    def _is_settled(self, prediction: Event | None, action: Event) -> bool:
        """Whether a match would stand even if the next predictions overtook the action: none could be closer."""
        step, highest = action.step, self.notes.highest_step
        if prediction is None or not (step is None or (type(step) is int and highest is not None and step <= highest)):
            return False
        return (step is not None and prediction.step == step) or prediction.args == action.args != NO_ARGS

    def _preview(self, action: Event, block: bool) -> Judgement:
        found = self._recorder.analyzer.preview(self._state, action, block)
        if block and not (self._state.predictions or self.notes.carried or found.baseline):
            self._recorder.note_empty_plan()
        return found

    def _stamp(self, event: Event) -> Event:
        notes, now = self.notes, time.time()
        if notes.suspended:
            self._resume()
        if now - self._state.newest > self._memory:
            self._restate()
        soonest = notes.ts + _TICK
        event.ts = notes.ts = now if now > soonest else soonest
        event.session_id = notes.session_id
        event.id = event.id or next(self._recorder.ids)
        return event

    def _restate(self) -> None:
        """Say again what the monitor may have lost or forgotten."""
        for fields in (*self.notes.opening, *self.notes.carried):
            self._receipt(fields)

    def _stamped(self, fields: dict[str, Any]) -> bytes:
        notes = self.notes
        notes.ts = max(time.time(), notes.ts + _TICK)
        return json.encode({**fields, "session_id": notes.session_id, "ts": notes.ts})

    def _resume(self) -> None:
        if self._recorder.sender is not None and self._recorder.sender.has_room:
            if self.notes.lost:
                self._send_notice()  # a review of the first cannot have covered what was dropped after it
            self.notes.suspended = self.notes.lost = False
            self._restate()
            for prediction in list(self._state.open_predictions.values()):
                if not self.notes.suspended:
                    again = event_of(replace(written_of(prediction), id=None))
                    self._send(Buffered(self._key, False, encoded(self._stamp(again)), _FIXED))

    def _receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        value = self._stamped(fields)
        record = self._recorder.read_receipt(value)
        if record is not None:
            self._apply(record)
        if record is not None and send:
            ordering = _FENCE if fields["type"] == "plan-revised" else _FIXED
            self._send(Buffered(self._key, False, value, ordering), closing)
        elif self._recorder.sender is not None:
            self._recorder.sender.turned_away += 1

    def _apply(self, record: Record | None, previewed: Judgement | None = None) -> None:
        """Apply a record or, without one, let every deadline pass."""
        recorder = self._recorder
        results = recorder.results
        codes = results.outcomes.codes
        before = len(codes)
        if record is None:
            recorder.analyzer.end(self._state)
        else:
            recorder.analyzer.apply(self._state, (record,), 0.0, previewed)
        if results.flags:
            self.notes.flag = results.flags[-1]
            results.flags.clear()
        if results.rejections:
            warn("the monitor will reject a record: %s", results.rejections.pop().detail)
        # A session that records no actions sends them some other way, so what it sees here is not what happened.
        if self._model is not None and self.notes.actions:
            for kind in map(results.outcomes.kinds.__getitem__, codes[before:]):
                if kind.outcome == "matched":
                    recorder.learner.teach(self._model, kind.domain)
            for signature in results.signatures:
                recorder.learner.teach(self._model, signature)
        if results.signatures:
            self.signatures += results.signatures
            results.signatures.clear()
        if before > _KEPT_OUTCOMES:
            recorder.renew()

    def _send(self, record: Buffered, closing: bool = False) -> bool:
        sender, notes = self._recorder.sender, self.notes
        if sender is None:
            return False
        closing = closing and notes.known
        if (closing or not notes.suspended) and sender.offer(record, "closing" if closing else "ordinary"):
            notes.known = True
            return True
        sender.turned_away += 1
        warn("the buffer is full, so records are being dropped (%d so far)", sender.turned_away)
        if not notes.suspended:
            notes.suspended = True
            if notes.known and self._state.predictions:
                sender.offer(Buffered(self._key, False, self._stamped({"type": "plan-revised"}), _FENCE), "closing")
        if record.is_action:
            self.lose_action()
        return False

    def lose_action(self) -> None:
        """A gate must not take the session for judged. While it is suspended, one notice stands for the rest."""
        if not (self.notes.lost and self.notes.suspended):
            self._send_notice()
        self.notes.lost = self.notes.suspended

    def _send_notice(self) -> None:
        if (sender := self._recorder.sender) is not None:
            notice = self._stamped({"agent": self.notes.labels.agent, **LOST})
            sender.offer(Buffered(self._key, True, notice, _FIXED), "notice")
