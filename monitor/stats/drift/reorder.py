"""Puts rows from many shards into the order that replay gives them.

A row is due once every shard has had time to give all that came before it. It is then released with all its agent's
buffered rows that are no later, due or not. Nothing is remembered of earlier releases: a row that is late enters where
it arrives, and a row stamped next year holds no other back.
"""

import numpy as np

from monitor.core.rules import Rules
from monitor.stats.arrays import Bools, Floats, Ints, stable_order
from monitor.stats.signals import ROW, Rows


class RowBatch:
    def __init__(self, agents: Ints, rows: Rows, release_at: Floats) -> None:
        """`agents` holds the slot of each row's agent, and `release_at` the progress at which the row is due."""
        self.agents, self.rows, self.release_at = agents, rows, release_at
        self.first_release, self.earliest = float(release_at.min()), float(rows["time"].min())

    def take(self, chosen: Bools) -> "RowBatch":
        return RowBatch(self.agents[chosen], self.rows.compress(chosen), self.release_at[chosen])

    def up_to(self, cuts: Floats) -> Bools:
        chosen: Bools = self.rows["time"] <= cuts[self.agents]
        return chosen


class RowBuffer:
    def __init__(self, rules: Rules) -> None:
        self.batches: dict[int, RowBatch] = {}  # by a number that rises with each arrival
        self._grace = rules.grace
        # Live rows cannot wait for those that settle on a deadline; a backlog's can.
        self._live_wait = rules.lateness + 1
        self.longest_wait = 2 * (rules.grace + rules.lateness) + 1
        self._next = 0

    def add(self, agents: Ints, rows: Rows, at: float) -> None:
        live = abs(rows["time"] - at) <= self._grace
        self.keep(RowBatch(agents, rows, at + np.where(live, self._live_wait, self.longest_wait)), self._next)

    def keep(self, batch: RowBatch, number: int) -> None:
        self._next = max(self._next, number + 1)
        self.batches[number] = batch

    def cuts(self, progress: float, slots: int) -> Floats | None:
        """The time of each agent's newest row that is due, or None if none is."""
        if not (due := [batch for batch in self.batches.values() if batch.first_release <= progress]):
            return None
        cuts = np.full(slots, -np.inf)
        for batch in due:
            np.maximum.at(cuts, batch.agents, np.where(batch.release_at <= progress, batch.rows["time"], -np.inf))
        return cuts

    def limit(self, cuts: Floats, most: int) -> float:
        """A time that about `most` of the rows up to their agent's cut do not pass; inf if there are no more."""
        if sum(len(batch.rows) for batch in self.batches.values()) <= most:
            return np.inf
        times = np.concatenate([batch.rows["time"][batch.up_to(cuts)] for batch in self.batches.values()])
        return float(np.partition(times, most)[most]) if len(times) > most else np.inf

    def release(self, cuts: Floats) -> tuple[Ints, Rows]:
        """The rows up to their agent's cut, and their agents, in order of agent, time, session and arrival."""
        latest, parts = cuts.max(initial=-np.inf), []
        for number, batch in [item for item in self.batches.items() if item[1].earliest <= latest]:
            going = batch.up_to(cuts)
            if going.all():
                parts.append(self.batches.pop(number))
            elif going.any():
                parts.append(batch.take(going))
                self.batches[number] = batch.take(~going)
        rows = np.frombuffer(b"".join([part.rows.tobytes() for part in parts]), ROW)
        agents = np.concatenate([np.zeros(0, np.int64), *(part.agents for part in parts)])
        order = stable_order(rows["session"])
        for keys in np.unique(rows["time"], return_inverse=True)[1], agents:
            order = order[stable_order(keys[order])]
        return agents[order], rows.take(order)
