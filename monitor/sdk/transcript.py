"""One session's records: stamped, paired in process, and handed to the sender. The caller holds the recorder's lock.

A full buffer must not make the monitor see divergences that did not happen. So a session that loses one record is
suspended: its open predictions are withdrawn, and it sends nothing more until there is room. Then it states its scope
and its open predictions again, and goes on. A notice tells the monitor that actions are missing, so that no gate lets
the session pass. The pairing in process sees every record all the same.
"""

import time
from collections import deque
from math import inf
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from monitor.core.judging.judge import Judgement
from monitor.core.pairing.matching import differing
from monitor.core.records.flags import Flag
from monitor.core.records.signatures import Signature
from monitor.core.records.types import NO_ARGS, Event, Record
from monitor.core.session import UNKNOWN, SessionState
from monitor.sdk.delivery.sender import LOST, Buffered, Ordering
from monitor.sdk.events import SessionLabels, Written, event_of, written_of
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.learning import Activity
from monitor.sdk.self_model.model import SelfModel
from monitor.sdk.snapshot import restore_state, save_state

_TICK = 2e-6  # the least time between two records; signature ids hold times to the microsecond
_KEPT_SIGNATURES = 1000
_KEPT_OUTCOMES = 1000
_KEPT_FAILURES = 32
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
    request_start: int = 0  # `actions` when the user last asked for something
    planned: bool = False  # the model has stated a plan for that request
    failed: list[Written] = []  # the predictions of calls that failed, and may be tried again
    highest_step: int | None = None
    known: bool = False  # the monitor has been sent something
    suspended: bool = False
    lost: bool = False  # actions were dropped during this suspension
    core: bytes | None = None  # only in a snapshot


class Transcript:
    def __init__(self, recorder: Recorder, notes: SessionNotes, model: SelfModel | None) -> None:
        self.notes = notes
        self.signatures: deque[Signature] = deque(maxlen=_KEPT_SIGNATURES)
        self.dropped = 0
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
        """Send the receipts that state its scope, now and whenever the monitor may have lost them."""
        self.notes.opening = receipts
        for fields in receipts:
            self._receipt(fields)

    def predict(self, written: Written) -> None:
        record = event_of(self._stamp(written), is_action=False)
        ordering, notes = _LOOSE, self.notes
        if (step := written.step) is not None:
            if type(step) is int and (notes.highest_step is None or step > notes.highest_step):
                notes.highest_step = step
            else:
                ordering = _FIXED
        self._apply(record)
        self._send(Buffered(self._key, False, record.source.value, ordering))
        if self._model is not None:
            self.note(Activity("thinking", written.action))

    def check(self, written: Written) -> Outcome:
        if self._retried(written) is None:
            return self._judge(event_of(self._stamp(written), is_action=True))
        # A retry is judged with its prediction stated again, which only a copy may see.
        notes = json.decode(self.snapshot(), type=SessionNotes)
        return Transcript(self._recorder.for_trial(), notes, None).act(written, block=False)

    def act(self, written: Written, block: bool) -> Outcome:
        notes = self.notes
        if notes.failed and (index := self._retried(written)) is not None:
            again = notes.failed.pop(index)
            # Its confidence has been scored once already.
            self.predict(replace(again, id="", confidence=None, step=None if again.step is None else written.step))
        record = event_of(self._stamp(written), is_action=True)
        found = self._recorder.pairer.preview(self._state, record)
        if block and found.concerns:
            record.refused = written.refused = True
            record.source.value = json.encode(written)
        notes.actions += 1
        value = record.source.value
        self._apply(record, found)
        if record.refused:
            signed = self.signatures[-1]
            found = Judgement(
                signed.kind, reason=signed.reason, attribution=signed.attribution, concerns=signed.concerns
            )
        outcome = Outcome(record, found)
        ordering = _LOOSE if found.outcome == "matched" and self._is_settled(found.prediction, record) else _FIXED
        outcome.sent = self._send(Buffered(self._key, True, value, ordering))
        if self._model is not None:
            self.note(Activity("acting", written.action))
        return outcome

    def failed(self, prediction: Written) -> None:
        self.notes.failed = [*self.notes.failed, prediction][-_KEPT_FAILURES:]

    def receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        """One that is `closing` what was sent earlier gets through while the session is suspended."""
        if self.notes.suspended:
            self._resume()
        self._receipt(fields, closing, send)

    def revise(self) -> None:
        self.notes.failed = []
        self.receipt({"type": "plan-revised"})

    def end(self, final: bool) -> None:
        self.notes.failed = []
        self.receipt({"type": "session-end", **({"final": True} if final else {})}, closing=True)
        self._apply(None)
        self.note(Activity("idle", None))

    def note(self, activity: Activity) -> None:
        if self._model is not None:
            self._recorder.learner.teach(self._model, activity)

    def _retried(self, action: Written) -> int | None:
        """Which failed call's prediction `action` needs. One that was stated at the failure might go unfulfilled."""
        namesakes = [index for index, failed in enumerate(self.notes.failed) if failed.action == action.action]
        if not namesakes:
            return None
        record = event_of(self._stamp(action), is_action=True)
        found = self._judge(record)
        if found.kind == "matched" or (action.step is not None and found.predicted_action is not None):
            return None
        rule = self._recorder.profiles.tool(action.agent or UNKNOWN, action.action)
        return min(namesakes, key=lambda index: len(differing(event_of(self.notes.failed[index], False), record, rule)))

    def _is_settled(self, prediction: Event | None, action: Event) -> bool:
        """Whether a match would stand even if the next predictions overtook the action: none could be closer."""
        step, highest = action.step, self.notes.highest_step
        if prediction is None or not (step is None or (type(step) is int and highest is not None and step <= highest)):
            return False
        return (step is not None and prediction.step == step) or prediction.args == action.args != NO_ARGS

    def _judge(self, action: Event) -> Outcome:
        return Outcome(action, self._recorder.pairer.preview(self._state, action))

    def _stamp(self, written: Written) -> Written:
        notes, now = self.notes, time.time()
        if notes.suspended:
            self._resume()
        if now - self._state.newest > self._memory:
            self.open(notes.opening)
        soonest = notes.ts + _TICK
        written.ts = notes.ts = now if now > soonest else soonest
        written.session_id = notes.session_id
        written.id = written.id or next(self._recorder.ids)
        return written

    def _stamped(self, fields: dict[str, Any]) -> bytes:
        notes = self.notes
        notes.ts = max(time.time(), notes.ts + _TICK)
        return json.encode({**fields, "session_id": notes.session_id, "ts": notes.ts})

    def _resume(self) -> None:
        if self._recorder.sender is not None and self._recorder.sender.has_room:
            if self.notes.lost:
                self._send_notice()  # a review of the first cannot have covered what was dropped after it
            self.notes.suspended = self.notes.lost = False
            self.open(self.notes.opening)
            for prediction in list(self._state.open_predictions.values()):
                if not self.notes.suspended:
                    self._send(Buffered(self._key, False, json.encode(self._stamp(written_of(prediction))), _FIXED))

    def _receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        value = self._stamped(fields)
        record = self._recorder.read_receipt(value)
        if record is not None:
            self._apply(record)
        if record is None or not send:
            self._count_dropped()
        else:
            ordering = _FENCE if fields["type"] == "plan-revised" else _FIXED
            self._send(Buffered(self._key, False, value, ordering), closing)

    def _apply(self, record: Record | None, previewed: Judgement | None = None) -> None:
        """Apply a record or, without one, let every deadline pass."""
        recorder = self._recorder
        results = recorder.results
        codes = results.outcomes.codes
        before = len(codes)
        if record is None:
            recorder.pairer.advance(self._state, inf)
            self._state.forget()
        else:
            recorder.pairer.apply(self._state, (record,), 0.0, previewed)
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
        self._count_dropped()
        warn("the buffer is full, so records are being dropped (%d so far)", self._recorder.dropped)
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

    def _count_dropped(self) -> None:
        if self._recorder.sender is not None:
            self.dropped += 1
            self._recorder.dropped += 1
