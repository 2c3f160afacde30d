"""Where an agent starts."""

import os
import time
import uuid
from collections.abc import Iterable
from typing import Any

from monitor.core.session import UNKNOWN
from monitor.sdk.arguments import text_of
from monitor.sdk.delivery.sender import FileSender, Sender
from monitor.sdk.events import name_of
from monitor.sdk.keywords import settings_from
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.model import GENERAL, SelfModel
from monitor.sdk.session import Session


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
        such as `broker` and `prefix`, which come before the `DIVMON_` variables. A wrong one raises `DivmonError`.
        """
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
        agent, domain, model_id = labels = (self._name(agent), self._name(domain), self._name(model_id))
        named = {"agent": agent, "domain": domain, "model_id": model_id}
        lists = {
            "behaviors": behaviors,
            "capabilities": capabilities,
            "state_variables": state_variables,
            "decision_procedures": decision_procedures,
        }
        scope = {field: self._names(names) for field, names in lists.items() if names is not None}
        opening: list[dict[str, Any]] = []
        if scope or complete:
            scope.setdefault("behaviors", [])
            claim = {"model_id": model_id or agent or UNKNOWN, "complete": bool(complete)}
            opening.append({"type": "self-model-scope-receipt", **named, **scope, **claim})
        if humility:
            statement = text_of(humility) if isinstance(humility, str) else None
            opening.append({"type": "behavioral-humility-signature", **named, "statement": statement})
        return Session(self._recorder, self._name(session_id) or uuid.uuid4().hex, labels, opening, self_model)

    def _name(self, value: object) -> str | None:
        return name_of(value, self._recorder.rules.max_name_length)

    def _names(self, values: Iterable[Any]) -> list[str]:
        listed = [values] if isinstance(values, str) else values
        return [self._name(getattr(value, "__name__", value)) or UNKNOWN for value in listed]
