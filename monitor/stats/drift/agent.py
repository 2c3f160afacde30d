"""One agent's series: its own, and one for each of its domains."""

import copy
import hashlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from msgspec import Struct, field

from monitor.stats.arrays import Ints, grouped, numbered
from monitor.stats.drift.batching import SeriesInput
from monitor.stats.drift.explain import RowLabel, explain
from monitor.stats.drift.record import SIGNALS, Direction, Drift, Signal
from monitor.stats.drift.series import FIRST_ROWS, Series, Transition
from monitor.stats.signals import NO_VERSION, OTHER, ROW, Rows, labels_of

SCHEMA = 1
MOST_DOMAINS = 256  # further ones count in the agent's own series only
MOST_LABELS = 4096  # further versions are explained as `other`; past twice as many, so are tools and model ids
NO_DOMAIN = "unknown"


class AgentSeries(Struct, dict=True):
    name: str
    labels: list[RowLabel] = []
    pending: bytearray = field(default_factory=bytearray)  # rows, in order, that no series has had yet
    whole: Series | None = None
    # While all rows have one domain, its series would equal the whole, and is not kept.
    only_domain: str | None = None
    domains: dict[str, Series] = {}

    def __post_init__(self) -> None:
        self._numbers: dict[RowLabel, int] = {}
        self._merged_at = 0  # how many labels it had after old versions were last merged

    def number(self, label: RowLabel) -> int:
        numbers = self._numbers
        if len(numbers) < len(self.labels):
            numbers.update((known, index) for index, known in enumerate(self.labels))
        if label not in numbers and len(numbers) >= MOST_LABELS and label.version != NO_VERSION:
            label = label._replace(version=OTHER)
        if label not in numbers and len(numbers) >= 2 * MOST_LABELS:
            label = RowLabel(label.domain if len(numbers) < 2 * MOST_LABELS + MOST_DOMAINS else NO_DOMAIN, OTHER, OTHER)
        if label not in numbers:
            numbers[label] = len(self.labels)
            self.labels.append(label)
        return numbers[label]

    @property
    def crowded(self) -> bool:
        return len(self.labels) >= self._merged_at + MOST_LABELS // 4

    def merge_old_versions(self, buffered: Iterable[Rows]) -> Ints:
        """Frees the labels of versions that no recent or coming row has. Gives each label's new number.

        Each release brings new labels, so without this an agent would run out of them. No rows may be pending.
        """
        recent = [*buffered, *(np.frombuffer(one.logged + one.waiting, ROW) for one in [self.whole] if one)]
        current = {self.labels[number].version for rows in recent for number in np.unique(labels_of(rows)).tolist()}
        current.add(NO_VERSION)
        self.labels, numbers = numbered(
            label if label.version in current else label._replace(version=OTHER) for label in self.labels
        )
        for series, _ in self._series():
            series.relabel(numbers)
        self._numbers, self._merged_at = {}, len(self.labels)
        return numbers

    @property
    def series_count(self) -> int:
        return (self.whole is not None) + len(self.domains)

    @property
    def due(self) -> bool:
        return len(self.pending) >= (FIRST_ROWS if self.whole is None else 1) * ROW.itemsize

    def inputs(self) -> list[tuple[SeriesInput, list[str | None]]]:
        """Hands the pending rows over: each series' input, and the domains that its records are written under."""
        rows, self.pending = np.frombuffer(self.pending, ROW), bytearray()
        names, domain_of = numbered([label.domain for label in self.labels])
        in_order_of_arrival = sorted(grouped(domain_of[labels_of(rows)]), key=lambda group: int(group[1][0]))
        by_domain = {names[code]: chosen for code, chosen in in_order_of_arrival}
        if self.whole is None:
            self.whole, self.only_domain = Series(), next(iter(by_domain)) if len(by_domain) == 1 else None
        elif self.only_domain is not None and by_domain.keys() != {self.only_domain}:
            if self.only_domain != NO_DOMAIN:
                self.domains[self.only_domain] = copy.deepcopy(self.whole)
            self.only_domain = None

        inputs = [(SeriesInput(self.whole, rows), self._whole_domains())]
        if self.only_domain is None:
            for domain, chosen in by_domain.items():
                if domain not in self.domains and domain != NO_DOMAIN and len(self.domains) < MOST_DOMAINS:
                    self.domains[domain] = Series()
                if domain in self.domains:
                    inputs.append((SeriesInput(self.domains[domain], rows.take(chosen)), [domain]))
        return inputs

    def records(self, transitions: Iterable[Transition], domains: list[str | None]) -> list[Drift]:
        return [self._record(transition, domain) for transition in transitions for domain in domains]

    def open_episodes(self) -> Iterator[tuple[str, str | None, Signal, Direction]]:
        for series, domains in self._series():
            for signal, episode in zip(SIGNALS, series.episodes, strict=True):
                if episode:
                    yield from ((self.name, domain, signal, "up" if episode.rising else "down") for domain in domains)

    def abandon(self) -> list[Drift]:
        """Ends the open episodes."""
        return [record for series, domains in self._series() for record in self.records(series.abandon(), domains)]

    def _whole_domains(self) -> list[str | None]:
        return [None] if self.only_domain in (None, NO_DOMAIN) else [None, self.only_domain]

    def _series(self) -> Iterator[tuple[Series, list[str | None]]]:
        if self.whole is not None:
            yield self.whole, self._whole_domains()
        for domain, series in self.domains.items():
            yield series, [domain]

    def _record(self, transition: Transition, domain: str | None) -> Drift:
        episode, signal = transition.episode, SIGNALS[transition.signal]
        explanation, version = None, None
        if transition.work:
            explanation, version = explain(
                self.labels, transition.work, transition.signal, episode.baseline, transition.current
            )
        identity = msgspec.json.encode([self.name, domain, signal, episode.started, episode.bucket])
        return Drift(
            schema=SCHEMA,
            id=hashlib.sha256(identity).hexdigest()[:32],
            agent=self.name,
            domain=domain,
            signal=signal,
            direction="up" if episode.rising else "down",
            state="ended" if transition.ending else "started",
            ts=transition.ts,
            since=episode.since,
            baseline=round(episode.baseline, 6),
            current=round(transition.current, 6),
            predictions=transition.predictions,
            explanation=explanation,
            ending=transition.ending,
            version=version,
        )
