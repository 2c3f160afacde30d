"""Where an agent starts."""

import os
import time
import uuid
from collections.abc import Iterable
from typing import Any, Unpack

from monitor.config.settings import Settings, catalogue, load, suggestion
from monitor.errors import DivmonError
from monitor.kafka import require_library
from monitor.sdk.delivery.sender import FileSender, Sender
from monitor.sdk.events import SessionLabels, name_of
from monitor.sdk.log import warn
from monitor.sdk.opinions import endpoint_adviser
from monitor.sdk.recorder import Recorder
from monitor.sdk.self_model.model import GENERAL, SelfModel
from monitor.sdk.session import ScopeDetails, Session
from monitor.sdk.snapshot import SNAPSHOT_VERSION, read_snapshot
from monitor.sdk.transcript import SessionNotes

_NO_WAY_OUT = (
    "calls are judged in this process, but their records go nowhere, since no Kafka library is installed. "
    "Give Monitor a worker's `url` or a `folder`, or install the `kafka` extra. `send=False` says that this is meant."
)


def settings_from(keywords: dict[str, Any]) -> Settings:
    """Keywords stand where a command has flags, and `config` names the file."""
    known = {"config", *(setting.name for setting in catalogue())}
    for name in keywords.keys() - known:
        raise DivmonError(f"there is no setting {name!r}{suggestion(name, known)}")
    given = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in keywords.items()}
    return load(given, given.get("config"))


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
        """Records go to Kafka, to a worker at `url`, to two files in `folder`, or with `send=False` nowhere.

        With `hash_key`, argument values leave the process as keyed hashes. Other keywords are `config`, or settings
        such as `url` and `baseline`, which come before the `DIVMON_` variables. A wrong one raises `DivmonError`.
        """
        loaded = settings_from(settings)
        self.rules = loaded.rules
        self.opinion_settings = loaded.opinions
        self.adviser = endpoint_adviser(loaded.opinions)
        sender: Sender | None = None
        if folder is not None:
            sender = FileSender(folder, buffer_bytes)
        elif send:
            sender = self._sender_for(loaded, buffer_bytes)
        self._has_no_way_out = send and sender is None
        self._recorder = Recorder(loaded.rules, sender, hash_key, self.adviser)

    def _sender_for(self, settings: Settings, bound: int) -> Sender | None:
        # Imported on this thread: a child forked during an import on another could never finish it.
        if settings.http.url:
            from monitor.sdk.delivery.http_sender import HttpSender

            return HttpSender(settings.http, bound)
        try:
            require_library()
        except DivmonError:
            if settings.cluster.broker:
                raise
            warn(_NO_WAY_OUT)
            return None
        from monitor.sdk.delivery.kafka_sender import KafkaSender

        return KafkaSender(settings, bound)

    @property
    def pending(self) -> int:
        """How many records are waiting to be delivered."""
        return 0 if self._recorder.sender is None else self._recorder.sender.pending

    @property
    def dropped(self) -> int:
        """How many records this process has given up."""
        sender = self._recorder.sender
        return 0 if sender is None else sender.turned_away + sender.undeliverable

    def flush(self, timeout: float = 10.0) -> bool:
        """Wait until the records so far are delivered and self-models saved.

        False if `timeout` passed first, or if any record has been dropped since the last flush that waited to its end.
        """
        deadline = time.monotonic() + timeout
        if not all(background.flush(deadline - time.monotonic()) for background in self._recorder.backgrounds):
            return False
        before, self._recorder.reported = self._recorder.reported, self.dropped
        return self._recorder.reported == before and not self._has_no_way_out

    def session(
        self,
        session_id: str | int | None = None,
        *,
        agent: str | None = None,
        domain: str | None = None,
        model_id: str | None = None,
        version: str | None = None,
        trace_id: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        behaviors: Iterable[str] | None = None,
        self_model: SelfModel | None = None,
        **scope: Unpack[ScopeDetails],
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
        session.label(agent=agent, domain=domain, model_id=model_id, version=version)
        session.label(trace_id=trace_id, workspace=workspace)
        session.declare(behaviors, **scope)
        return session

    def resume(self, snapshot: str | bytes, *, self_model: SelfModel | None = None) -> Session:
        """Go on with a session from its `snapshot()`. Text that is no snapshot raises `DivmonError`."""
        return Session(self._recorder, read_snapshot(snapshot, SessionNotes, SNAPSHOT_VERSION), self_model)
