"""Where an agent starts."""

import os
import time
import uuid
from collections.abc import Iterable
from typing import Any

from monitor.sdk.delivery.sender import FileSender, Sender
from monitor.sdk.events import SessionLabels, name_of
from monitor.sdk.keywords import settings_from
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.model import GENERAL, SelfModel
from monitor.sdk.session import Session
from monitor.sdk.snapshot import SNAPSHOT_VERSION, read_snapshot
from monitor.sdk.transcript import SessionNotes


class Monitor:
    """Opens sessions and delivers their records. Make one for a process; it connects in the background."""

    def __init__(
        self,
        *,
        folder: str | os.PathLike[str] | None = None,
        send: bool = True,
        hash_key: bytes | str | None = None,
        buffer_bytes: int = 32 << 20,
        **settings: Any,
    ) -> None:
        """Records go to Kafka, or to two files in `folder`, or with `send=False` nowhere.

        With `hash_key`, argument values leave the process as keyed hashes. Other keywords are `config`, or settings
        such as `broker` and `baseline`, which come before the `DIVMON_` variables. A wrong one raises `DivmonError`.
        """
        if isinstance(settings.get("baseline"), os.PathLike):
            settings["baseline"] = os.fspath(settings["baseline"])
        loaded = settings_from(settings)
        sender: Sender | None = None
        if folder is not None:
            sender = FileSender(folder, buffer_bytes)
        elif send:
            # Imported on this thread: a child forked during an import on another could never finish it.
            from monitor.sdk.delivery.kafka_sender import KafkaSender

            sender = KafkaSender(loaded, buffer_bytes)
        self._recorder = Recorder(loaded.rules, sender, hash_key)

    @property
    def pending(self) -> int:
        """How many records are waiting to be delivered."""
        return 0 if self._recorder.sender is None else self._recorder.sender.pending

    @property
    def dropped(self) -> int:
        """How many records this process has given up."""
        sender = self._recorder.sender
        return self._recorder.dropped + (0 if sender is None else sender.undeliverable)

    def flush(self, timeout: float = 10.0) -> bool:
        """Wait until the records so far are delivered and self-models saved. False if `timeout` passed first."""
        deadline = time.monotonic() + timeout
        return all(background.flush(deadline - time.monotonic()) for background in self._recorder.backgrounds)

    def session(
        self,
        session_id: str | int | None = None,
        *,
        agent: str | None = None,
        domain: str | None = None,
        model_id: str | None = None,
        version: str | None = None,
        trace_id: str | None = None,
        behaviors: Iterable[str] | None = None,
        capabilities: Iterable[str] | None = None,
        state_variables: Iterable[str] | None = None,
        decision_procedures: Iterable[str] | None = None,
        complete: bool = False,
        humility: bool | str = True,
        self_model: SelfModel | None = None,
    ) -> Session:
        """Open a session, and send its scope receipt and its humility signature (`humility` may be its statement).

        `behaviors` are the actions that the self-model covers, and `capabilities` all that the agent may do. A
        `self_model` supplies the agent's name, the behaviors and the confidence of predictions, and learns as it goes.
        """
        if self_model is not None:
            known = self_model.last_read()["capabilities"]
            agent, domain = agent or self_model.agent, domain or GENERAL
            if behaviors is None:
                behaviors = dict.fromkeys(known["available"] + known["active"])
        name = name_of(session_id, self._recorder.rules.max_name_length) or uuid.uuid4().hex
        session = Session(self._recorder, SessionNotes(SNAPSHOT_VERSION, name, SessionLabels()), self_model)
        session.label(agent=agent, domain=domain, model_id=model_id, version=version, trace_id=trace_id)
        session.declare(
            behaviors,
            capabilities=capabilities,
            state_variables=state_variables,
            decision_procedures=decision_procedures,
            complete=complete,
            humility=humility,
        )
        return session

    def resume(self, snapshot: str | bytes, *, self_model: SelfModel | None = None) -> Session:
        """Go on with a session from its `snapshot()`. Text that is no snapshot raises `DivmonError`."""
        return Session(self._recorder, read_snapshot(snapshot, SessionNotes, SNAPSHOT_VERSION), self_model)
