"""What the sessions of one `Monitor` share: the core, the sender, and the lock that lets one call in at a time."""

import copy
import os
import threading
import weakref
from itertools import count
from typing import Any

from msgspec.structs import replace

from monitor.config.baselines import load_baselines
from monitor.config.digests import policy_digest
from monitor.core.analyzer import Analyzer
from monitor.core.decode import Decoder
from monitor.core.profiles import Profiles
from monitor.core.records.types import Record
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.sdk.delivery.background import BackgroundQueue, restart_in_children
from monitor.sdk.delivery.sender import Sender
from monitor.sdk.events import EventWriter
from monitor.sdk.log import warn
from monitor.sdk.opinions import Adviser
from monitor.sdk.self_model.learning import Learner


class Recorder:
    def __init__(
        self, rules: Rules, sender: Sender | None, hash_key: bytes | str | None, adviser: Adviser | None
    ) -> None:
        self.rules = replace(rules, fields={})  # the SDK writes the monitor's own field names
        self.profiles = Profiles(self.rules)
        self.baselines = load_baselines(rules)
        self.policy = policy_digest(rules)
        self.writer = EventWriter(self.rules, self.profiles, hash_key)
        self.has_told_of_empty_plan = False
        self.sender = sender
        self.adviser = adviser
        self.learner = Learner()
        self._decode = Decoder(self.rules).decode
        restart_in_children(self)
        self.backgrounds: list[BackgroundQueue[Any]] = [self.learner] if sender is None else [self.learner, sender]
        for background in self.backgrounds:
            weakref.finalize(self, background.retire).atexit = False

    def start_afresh(self) -> None:
        # Re-entrant, since a signal handler may record something too.
        self.lock = threading.RLock()
        self.reported = 0  # how many dropped records a flush has told of
        # Some model servers number their calls from 0 in every reply, and a receipt must name just one action.
        self.ids = map(f"{os.urandom(6).hex()}-%d".__mod__, count(1))
        self.renew()

    def renew(self) -> None:
        """Start new results, which would otherwise grow with every outcome."""
        self.results = Results()
        self.analyzer = Analyzer(self.rules, self.profiles, self.results, self.baselines)

    def read_receipt(self, value: bytes) -> Record | None:
        """The receipt as the monitor will read it, or None if the monitor would reject it."""
        for record in self._decode("predictions", (Received(value),), self.results):
            return record
        warn("a receipt was left out, as the monitor would reject it: %s", self.results.rejections.pop().detail)
        return None

    def note_empty_plan(self) -> None:
        if not self.has_told_of_empty_plan:
            self.has_told_of_empty_plan = True
            warn("a session has neither a plan nor a baseline, so an empty plan decides which of its calls to refuse")

    def for_trial(self) -> "Recorder":
        """One that judges as this does, and lets nothing out."""
        trial = copy.copy(self)
        trial.sender = None
        trial.renew()
        return trial
