"""Pushes records through the core and moves its clock by hand."""

import json
from collections import Counter
from itertools import pairwise

from monitor.core.decode import Decoder
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from monitor.engine.engine import Engine
from monitor.engine.entries import Entries
from monitor.engine.reorder import Order


def P(ts, action="a", **fields):
    return "predictions", {"session_id": "s", "ts": ts, "action": action, **fields}


def A(ts, action="a", **fields):
    return "actions", {"session_id": "s", "ts": ts, "action": action, **fields}


def R(ts, kind, **fields):
    return "predictions", {"session_id": "s", "ts": ts, "type": kind, **fields}


def scope(ts=0, behaviors=("a", "b"), **fields):
    return R(ts, "self-model-scope-receipt", **{"model_id": "m", "behaviors": list(behaviors), **fields})


def humility(ts=0):
    return R(ts, "behavioral-humility-signature")


def attribution(ts, own="model_failure", **names):
    return R(ts, "residual-attribution-receipt", attribution=own, **names)


class Driver:
    may_fail = False

    def __init__(self, rules=None, baselines=None, **settings):
        self.rules = rules or Rules(**settings)
        self.baselines = baselines
        self.engine = Engine(self.rules, None, baselines)
        self.decoder = Decoder(self.rules, notices=True)
        self.batches = []
        self.stored = {}

    def push(self, records, now, watermark=None, order=Order.BY_KEY):
        """`records` are (stream, fields) in order of arrival."""
        results = Results()
        streams = []
        for stream in ("predictions", "actions"):
            sources = [
                Received(json.dumps(fields).encode(), 0, str(fields["session_id"]).encode(), int(now * 1000))
                for its_stream, fields in records
                if its_stream == stream
            ]
            streams.append(self.decoder.decode(stream, sources, results))
        self.engine.process(
            Engine.by_session(*streams).items(), now, now if watermark is None else watermark, order, results
        )
        if self.engine.wants_checkpoint(now):
            self.engine.checkpoint(now, results)
        self.keep(results)
        return self

    def wait(self, until):
        return self.push([], until)

    def finish(self):
        done = False
        while not done:
            results = Results()
            done = self.engine.finish(results)
            self.keep(results)
        return self

    def restart(self, rules=None):
        """Go on from the stored changes alone."""
        self.rules = rules or self.rules
        entries = Entries()
        entries.update(self.stored)
        entries.take_changes()
        self.engine = Engine(self.rules, entries, self.baselines)
        if rules is not None:
            self.engine.retime()
        return self

    def keep(self, results):
        self.batches.append(results)
        if results.failures and not self.may_fail:
            raise results.failures[0]
        for key, value in self.engine.entries.take_changes().items():
            if value is None:
                self.stored.pop(key, None)
            else:
                self.stored[key] = value

    @staticmethod
    def sessions_of(results):
        """The session of each outcome."""
        runs = zip(results.outcomes.sessions, pairwise([0, *results.outcomes.ends]), strict=True)
        return [session for session, (start, end) in runs for _ in range(start, end)]

    def all(self, name):
        return [item for results in self.batches for item in getattr(results, name)]

    @property
    def signatures(self):
        return self.all("signatures")

    @property
    def flag(self):
        return self.all("flags")[-1]

    @property
    def kinds(self):
        return [results.outcomes.kinds[code] for results in self.batches for code in results.outcomes.codes]

    @property
    def outcomes(self):
        return dict(Counter(kind.outcome for kind in self.kinds))

    def count(self, name, label=None):
        counts = sum((results.counts for results in self.batches), Counter())
        return sum(n for key, n in counts.items() if key.name == name and label in (None, key.label))


def replay(*records, rules=None, **settings):
    return Driver(rules, **settings).push(records, 1.0, order=Order.COMPLETE).finish()
