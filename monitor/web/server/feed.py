"""Keeps a view current from the monitor's topics.

The present is read first, so that a long history delays nothing: the last few minutes of tallies, and the newest
signatures and flags. Earlier tallies are filled in after that.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from math import inf
from typing import Self

from msgspec import Struct

from monitor.checks.health import BEHIND_SECONDS, Condition, Health
from monitor.config.cluster import Cluster, Role
from monitor.errors import DivmonError
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.kafka.tolerant import tolerant_decoder
from monitor.stats.drift.record import Drift
from monitor.stats.tally import Tally
from monitor.web.server.history import History
from monitor.web.server.lookup import fill, read_change
from monitor.web.views.fleet import FleetView
from monitor.web.views.sessions import HeldSession
from monitor.wording import duration

MOST_RECORDS = 100_000  # read at the start from the signatures topic, and as many from the flags topic
_PRESENT_SECONDS = 360
_RETRY_SECONDS = 1.0
_SEARCH_SECONDS = 2.0  # an answer waits this long for a search of the topics
_MOST_SEARCHED = 1000


class _Published(Struct):
    agent: str


_decode_published = tolerant_decoder(_Published)
_decode_drift = tolerant_decoder(Drift)


class Feed:
    """Hold `lock` to read `view`. Opening it raises `DivmonError` if the broker cannot be used."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.view = FleetView()
        self.lock = threading.Condition()
        self.unreadable: Counter[str] = Counter()  # records, by topic
        self.oldest, self.newest = inf, 0.0  # arrivals of tallies
        self.skipped = False  # earlier signatures or flags are on the topics
        self.baselined: frozenset[str] = frozenset()  # the agents that have a published baseline
        self._health = Health(time.monotonic())
        self._troubles: dict[str, str] = {}  # by thread
        self._wanted: set[str] = set()  # sessions to search the topics for
        self._searched: dict[str, str] = {}  # with the view's epoch at that time
        self._stopping = threading.Event()

        since = time.time() - _PRESENT_SECONDS
        with ExitStack() as stack:
            self._progress = stack.enter_context(Reader(cluster, ["progress"], "end"))
            roles: list[Role] = ["tallies", "signatures", "flags", "drift"]
            self._present = stack.enter_context(Reader(cluster, roles, {"tallies": since}))
            self._skip_old_sessions()
            self._readers = stack.pop_all()
        self.history = History(cluster, since, self._present.positions())
        self._threads = [self._repeat(step) for step in (self._listen, self._follow)]
        for step in (self._fill, self._search, self._note_baselines):
            self._repeat(step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(0.5)
        # A reader that waits on a frozen broker is left to end with the process.
        if not any(thread.is_alive() for thread in self._threads):
            self._readers.close()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    @property
    def whole(self) -> bool:
        """Whether the view has been given every signature and flag on the topics."""
        return self._present.caught_up and not self.skipped

    @property
    def calls_since(self) -> float | None:
        """The time before which tallies were not read, or have expired. None if the view has had them all."""
        return self.history.since or (min(self.oldest, time.time()) if self.history.expired else None)

    def conditions(self) -> list[Condition]:
        """How the monitor stands, then whatever keeps this page from being current."""
        now, where = time.monotonic(), ",".join(self.cluster.servers)
        if not self.alive:
            return [Condition("This page has stopped reading.", "See the output of divmon ui, and restart it.")]
        if not self._progress.connected:
            return [Condition(f"The broker at {where} does not answer.", "This page shows only the past.")]
        if missing := self._progress.missing + self._present.missing:
            detail = f"There is no topic {missing[0]}. Start divmon run, or check --prefix."
            return [Condition("No worker has run here yet.", detail)]
        found = [self._health.condition(now)]
        found += [Condition("This page cannot read a topic:", trouble) for trouble in set(self._troubles.values())]
        if (current_at := self._present.caught_up_at) is None:
            found.append(Condition("Still reading the topics.", "Figures and lists are not complete yet.", False))
        elif now - current_at > BEHIND_SECONDS:
            found.append(Condition(f"This page is {duration(now - current_at)} behind the monitor's topics."))
        return found

    def look_up(self, session_id: str) -> bool:
        """Whether the view has all that the topics have of this session. If not, it waits a little for a search."""
        sessions = self.view.sessions

        def known() -> bool:
            epoch = self._searched.get(session_id)
            return epoch == sessions.epoch or (not sessions.lacks(session_id) and (self.whole or epoch is not None))

        with self.lock:
            if not known():
                self._wanted.add(session_id)
                self.lock.notify_all()
            return self.lock.wait_for(known, _SEARCH_SECONDS)

    def _skip_old_sessions(self) -> None:
        starts, ends = self._present.positions(), self._present.ends()
        for role in ("signatures", "flags"):
            backlogs = {place: ends[place] - start for place, start in starts.items() if place[0] == role}
            for place, backlog in backlogs.items():
                if backlog > (share := MOST_RECORDS // len(backlogs)) and sum(backlogs.values()) > MOST_RECORDS:
                    self._present.seek(*place, ends[place] - share)
                    self.skipped = True

    def _repeat(self, step: Callable[[], bool]) -> threading.Thread:
        """Call `step` on a thread of its own for as long as it returns True."""

        def work() -> None:
            more = True
            while more and not self._stopping.is_set():
                try:
                    more = step()
                    self._troubles.pop(step.__name__, None)
                except DivmonError as error:
                    self._troubles[step.__name__] = str(error)
                    self._stopping.wait(_RETRY_SECONDS)

        thread = threading.Thread(target=work, name=step.__name__, daemon=True)
        thread.start()
        return thread

    def _listen(self) -> bool:
        self._health.poll(self._progress)
        return True

    def _follow(self) -> bool:
        self._take(self._present.poll())
        return True

    def _fill(self) -> bool:
        if not self._present.caught_up:
            return not self._stopping.wait(0.1)
        for batch in self.history.next_stage():
            if self._stopping.is_set():
                return False
            self._take(batch)
        return self.history.filling

    def _search(self) -> bool:
        """What is found joins the view, and is then kept current like the rest."""
        with self.lock:
            self.lock.wait_for(lambda: self._wanted, _RETRY_SECONDS)
            found = {name: HeldSession(name) for name in self._wanted}
        if found:
            fill(found, self.cluster, with_flags=True)
        with self.lock:
            for name, whole in found.items():
                if whole.flag or whole.signatures:
                    with self.view.sessions.changing(name) as session:
                        session.complete_with(whole)
            searched = self._searched | dict.fromkeys(found, self.view.sessions.epoch)
            self._searched, self._wanted = dict([*searched.items()][-_MOST_SEARCHED:]), self._wanted - found.keys()
            self.lock.notify_all()
        return True

    def _note_baselines(self) -> bool:
        """They only decide which advice a page gives, so it does without the right to read them."""
        with suppress(DivmonError), Reader(self.cluster, ["baselines"]) as reader:
            while not self._stopping.is_set():
                if not (records := reader.poll()):
                    self._stopping.wait(_RETRY_SECONDS)
                for record in records:
                    with suppress(ValueError):
                        self.baselined |= {_decode_published(record.value).agent}
        return False

    def _take(self, records: Iterable[KafkaRecord]) -> None:
        now = time.time()
        tallies = defaultdict(list)
        with self.lock:
            for record in records:
                at = min(record.time, now)
                try:
                    if record.value is None:
                        continue
                    if record.role in ("signatures", "flags"):
                        session_id, give = read_change(record, at)
                        with self.view.sessions.changing(session_id) as session:
                            give(session)
                    elif record.role == "drift":
                        self.view.episodes.add(_decode_drift(record.value), at)
                    else:
                        # Adding has a cost for each call, and no window tells apart the times within these slots.
                        tally, slot = Tally.decode(record.value), 5 if now - at < 3600 else 60
                        tallies[at - at % slot].append(tally)
                except (ValueError, DivmonError):
                    self.unreadable[self.cluster.topic(record.role)] += 1
            for at, parts in tallies.items():
                tally = Tally.concat(parts)
                self.view.totals.add(tally, at)
                self.view.calls.add(tally)
                self.oldest, self.newest = min(self.oldest, at), max(self.newest, at)
