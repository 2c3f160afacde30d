"""One session's records: stamped, paired in process, and handed to the sender. The caller holds the recorder's lock.

A full buffer must not make the monitor see divergences that did not happen. So a session that loses one record is
cut: its open predictions are withdrawn, and it sends nothing more until there is room. Then it states its scope and
its open predictions again, and goes on. The pairing in process sees every record, and knows nothing of cuts.
"""

import time
from collections import deque
from functools import partial
from math import inf
from typing import Any

from msgspec import Raw, json

from monitor.core.outputs import Flag, Signature
from monitor.core.records.types import Event, Record
from monitor.core.session import UNKNOWN, SessionState
from monitor.sdk.delivery.sender import Buffered, Ordering
from monitor.sdk.events import Written, confidence_of, event_of, name_of, step_of
from monitor.sdk.log import warn
from monitor.sdk.outcome import Outcome
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model import SelfModel
from monitor.sdk.self_model.learning import Activity

Labels = tuple[str | None, str | None, str | None]  # agent, domain and model id

_TICK = 2e-6  # the least time between two records; signature ids hold times to the microsecond
_KEPT_SIGNATURES = 1000
_KEPT_OUTCOMES = 1000
_LOOSE, _FIXED, _FENCE = Ordering.LOOSE, Ordering.FIXED, Ordering.FENCE


class Transcript:
    def __init__(
        self,
        recorder: Recorder,
        session_id: str,
        labels: Labels,
        opening: list[dict[str, Any]],
        model: SelfModel | None,
    ) -> None:
        self.signatures: deque[Signature] = deque(maxlen=_KEPT_SIGNATURES)
        self.flag: Flag | None = None
        self.actions = self.dropped = 0
        self._state = SessionState(id=session_id)
        self._recorder = recorder
        self._key = session_id.encode()
        self._agent, self._domain, self._model_id = labels
        self._longest = recorder.rules.max_name_length
        self._opening = opening
        self._model = model
        self._ts = 0.0
        self._highest_step = -inf
        self._cut = self._known = False  # known: the monitor has been sent something
        # The monitor forgets a silent session, and its scope with it.
        self._memory = 0.9 * recorder.rules.session_ttl
        self._open()

    def predict(self, action: Any, args: Raw, step: Any, domain: Any, confidence: Any, exact: bool) -> None:
        written = self._write(action, args, step, domain, None)
        if confidence is not None:
            written.confidence = confidence_of(confidence)
        if exact:
            written.exact = True
        record = event_of(written, is_action=False)
        ordering = _LOOSE
        if (step := written.step) is not None:
            if type(step) is int and step > self._highest_step:
                self._highest_step = step
            else:
                ordering = _FIXED
        self._apply(record)
        self._send(Buffered(self._key, False, record.source.value, ordering))
        if self._model is not None:
            self.note(Activity("thinking", written.action))

    def check(self, action: Any, args: Raw, step: Any, domain: Any) -> Outcome:
        return self._foresee(event_of(self._write(action, args, step, domain, None), is_action=True))

    def act(self, action: Any, args: Raw, step: Any, domain: Any, id: Any) -> Outcome:
        written = self._write(action, args, step, domain, id)
        record = event_of(written, is_action=True)
        self.actions += 1
        ordering = _FIXED
        match self._apply(record):
            case "matched":
                outcome = Outcome("matched", written.action, written.id, None)
                # A prediction with this step must not overtake the action, or it would pair with it.
                if (step := written.step) is None or (type(step) is int and step <= self._highest_step):
                    ordering = _LOOSE
            case "different_action" | "different_args":
                signature = self.signatures[-1]
                outcome = Outcome(signature.kind, written.action, written.id, signature)
            case "duplicate":
                outcome = Outcome("duplicate", written.action, written.id, None)
            case _:
                outcome = self._foresee(record)
        outcome.sent = self._send(Buffered(self._key, True, record.source.value, ordering))
        if self._model is not None:
            self.note(Activity("acting", written.action))
        return outcome

    def receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        """One that is `closing` what was sent earlier gets through a cut."""
        if self._cut:
            self._resume()
        self._receipt(fields, closing, send)

    def end(self) -> None:
        self.receipt({"type": "session-end"}, closing=True)
        self._apply(None)
        self.note(Activity("idle", None))

    def note(self, activity: Activity) -> None:
        if self._model is not None:
            self._recorder.learner.teach(self._model, activity)

    def _foresee(self, action: Event) -> Outcome:
        recorder, state = self._recorder, self._state
        kind, prediction, _ = recorder.pairing.preview(state, action)
        agrees = kind == "matched" or kind == "unmodeled_action"
        sign = None if agrees else partial(recorder.sign, prediction, action, state.scope, state.refuted)
        return Outcome(kind, action.action, str(action.id), sign)

    def _write(self, action: Any, args: Raw, step: Any, domain: Any, id: Any) -> Written:
        now = time.time()
        if self._cut:
            self._resume()
        if now - self._state.newest > self._memory:
            self._open()
        soonest = self._ts + _TICK
        self._ts = ts = now if now > soonest else soonest
        longest = self._longest
        return Written(
            self._state.id,
            ts,
            (id is not None and name_of(id, longest)) or next(self._recorder.ids),
            name_of(action, longest) or UNKNOWN,
            args,
            self._agent,
            (domain is not None and name_of(domain, longest)) or self._domain,
            self._model_id,
            None if step is None else step_of(step, longest),
        )

    def _stamped(self, fields: dict[str, Any]) -> bytes:
        self._ts = max(time.time(), self._ts + _TICK)
        return json.encode({"session_id": self._state.id, **fields, "ts": self._ts})

    def _open(self) -> None:
        for fields in self._opening:
            self._receipt(fields)

    def _resume(self) -> None:
        if self._recorder.sender is not None and self._recorder.sender.has_room:
            self._cut = False
            self._open()
            for prediction in list(self._state.open.values()):
                fields = json.decode(prediction.source.value, type=dict[str, Raw])
                self._send(
                    Buffered(self._key, False, self._stamped({**fields, "id": next(self._recorder.ids)}), _FIXED)
                )

    def _receipt(self, fields: dict[str, Any], closing: bool = False, send: bool = True) -> None:
        value = self._stamped(fields)
        record = self._recorder.read_receipt(value)
        if record is not None:
            self._apply(record)
        if record is None or not send:
            self._count_dropped()
        else:
            self._send(
                Buffered(self._key, False, value, _FENCE if fields["type"] == "plan-revised" else _FIXED), closing
            )

    def _apply(self, record: Record | None) -> str | None:
        """Apply a record or, without one, let every deadline pass. Return the last outcome that this settled."""
        recorder = self._recorder
        results = recorder.results
        outcomes = results.outcomes
        codes = outcomes.codes
        before = len(codes)
        if record is None:
            recorder.pairing.advance(self._state, inf)
            self._state.forget()
        else:
            recorder.pairing.apply(self._state, (record,))
        if results.flags:
            self.flag = results.flags[-1]
            results.flags.clear()
        if results.rejections:
            warn("the monitor will reject a record: %s", results.rejections.pop().detail)
        if len(codes) == before:
            return None
        # A session that records no actions sends them some other way, so what it sees here is not what happened.
        if self._model is not None and self.actions:
            for kind in map(outcomes.kinds.__getitem__, codes[before:]):
                if kind.outcome == "matched":
                    recorder.learner.teach(self._model, kind.domain)
            for signature in results.signatures:
                recorder.learner.teach(self._model, signature)
        if results.signatures:
            self.signatures += results.signatures
            results.signatures.clear()
        if before > _KEPT_OUTCOMES:
            recorder.renew()
        return outcomes.kinds[codes[-1]].outcome

    def _send(self, record: Buffered, closing: bool = False) -> bool:
        sender = self._recorder.sender
        if sender is None:
            return False
        closing = closing and self._known
        if (closing or not self._cut) and sender.offer(record, closing):
            self._known = True
            return True
        self._count_dropped()
        warn("the buffer is full, so records are being dropped (%d so far)", self._recorder.dropped)
        if not self._cut:
            self._cut = True
            if self._known and self._state.predictions:
                sender.offer(Buffered(self._key, False, self._stamped({"type": "plan-revised"}), _FENCE), closing=True)
        return False

    def _count_dropped(self) -> None:
        if self._recorder.sender is not None:
            self.dropped += 1
            self._recorder.dropped += 1
