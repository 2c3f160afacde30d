"""Puts rows from many shards into the order that replay gives them.

A row is *ripe* once every shard has had time to give all that came before it. It is then released with all its agent's
held rows that are no later, ripe or not. Nothing is remembered of earlier releases: a row that is late enters where it
arrives, and a row stamped next year holds no other back.
"""

import numpy as np
from msgspec import Struct

from monitor.core.rules import Rules
from monitor.stats.arrays import Floats, Ints, stable_order
from monitor.stats.signals import ROW, Rows


class Batch(Struct):
    agents: Ints  # each row's agent's slot
    rows: Rows
    ripe: Floats

    def take(self, chosen: Ints) -> "Batch":
        return Batch(self.agents[chosen], self.rows.take(chosen), self.ripe[chosen])


class Hold:
    def __init__(self, rules: Rules) -> None:
        self.batches: dict[int, Batch] = {}  # by a number that rises with each arrival
        self._grace = rules.grace
        # Live rows cannot wait for those that settle on a deadline; a backlog's can.
        self._live_wait = rules.lateness + 1
        self.longest_wait = 2 * (rules.grace + rules.lateness) + 1
        self._next = 0
        self._bounds: dict[int, tuple[float, float]] = {}  # each batch's first ripeness and earliest time

    def add(self, agents: Ints, rows: Rows, at: float) -> None:
        live = abs(rows["time"] - at) <= self._grace
        self.keep(Batch(agents, rows, at + np.where(live, self._live_wait, self.longest_wait)), self._next)

    def keep(self, batch: Batch, number: int) -> None:
        self._next = max(self._next, number + 1)
        self.batches[number] = batch
        self._bounds[number] = float(batch.ripe.min()), float(batch.rows["time"].min())

    def cuts(self, progress: float, slots: int) -> Floats | None:
        """Each agent's newest ripe time, or None if nothing is ripe."""
        ripening = [self.batches[number] for number, (ripe, _) in self._bounds.items() if ripe <= progress]
        if not ripening:
            return None
        cuts = np.full(slots, -np.inf)
        for batch in ripening:
            np.maximum.at(cuts, batch.agents, np.where(batch.ripe <= progress, batch.rows["time"], -np.inf))
        return cuts

    def limit(self, cuts: Floats, most: int) -> float:
        """A time that about `most` of the rows up to their agent's cut do not pass; inf if there are no more."""
        if sum(len(batch.rows) for batch in self.batches.values()) <= most:
            return np.inf
        times = np.concatenate([b.rows["time"][b.rows["time"] <= cuts[b.agents]] for b in self.batches.values()])
        return float(np.partition(times, most)[most]) if len(times) > most else np.inf

    def release(self, cuts: Floats) -> tuple[Ints, Rows]:
        """The rows up to their agent's cut, and their agents, in order of agent, time, session and arrival."""
        latest, parts = cuts.max(initial=-np.inf), []
        for number in [number for number, (_, earliest) in self._bounds.items() if earliest <= latest]:
            batch = self.batches[number]
            going = batch.rows["time"] <= cuts[batch.agents]
            if going.all():
                parts.append(self.batches.pop(number))
                del self._bounds[number]
            elif going.any():
                parts.append(batch.take(going.nonzero()[0]))
                self.keep(batch.take((~going).nonzero()[0]), number)
        rows = np.frombuffer(b"".join([part.rows.tobytes() for part in parts]), ROW)
        agents = np.concatenate([np.zeros(0, np.int64), *(part.agents for part in parts)])
        order = stable_order(rows["session"])
        for keys in np.unique(rows["time"], return_inverse=True)[1], agents:
            order = order[stable_order(keys[order])]
        return agents[order], rows.take(order)
