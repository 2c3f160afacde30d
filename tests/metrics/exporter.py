"""A worker's metrics, fed by hand."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from monitor.config.settings import Settings, WorkerSettings
from monitor.core.records.signatures import Signature
from monitor.core.results import NO_CONFIDENCE, Count, OutcomeKey, Outcomes, Problem, Received, Results
from monitor.metrics.metrics import Metrics
from monitor.metrics.status import WorkerStatus
from monitor.stats.tally import Tally


def kind(agent, outcome="matched", domain="coding", tool="read_file", model_id="planner", covered=None, **more):
    return OutcomeKey(agent, domain, model_id, tool, outcome, covered, True, **more)


def samples(text):
    """Each value by its metric's name and its sorted labels."""
    found = [
        ((sample.name, tuple(sorted(sample.labels.items()))), sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]
    assert len(dict(found)) == len(found), "a series is exported twice"
    return dict(found)


def total(found, name, **labels):
    """The sum of the series that have those labels, or None if there are none."""
    values = [value for key, value in found.items() if key[0] == f"divmon_{name}" and labels.items() <= set(key[1])]
    return sum(values) if values else None


class Exporter:
    def __init__(self, shards=8, **settings):
        self.status = WorkerStatus(ready=True, shards=shards, shard_count=8)
        self.metrics = Metrics(Settings(worker=WorkerSettings(**settings)), lambda: self.status)

    def commit(self, results, seconds=0.01):
        self.metrics.committed(results, Tally.of(results.outcomes) if results.outcomes.codes else None, seconds)

    def settle(self, counts, confidence=NO_CONFIDENCE):
        """Commit so many outcomes of each kind."""
        codes = [code for code, count in enumerate(counts.values()) for _ in range(count)]
        rows = len(codes)
        outcomes = Outcomes(list(counts), codes, [0.0] * rows, [confidence] * rows, ["session"], [rows])
        self.commit(Results(outcomes=outcomes, read=Counter(actions=rows)))

    def did(self, agent, **outcomes):
        self.settle({kind(agent, outcome): count for outcome, count in outcomes.items()})

    def signed(self, agent, attribution, severity="high", concerns=(), refused=False, lifted=()):
        given = {"refused": refused, "lifted": lifted}
        given |= {"agent": agent, "attribution": attribution, "severity": severity, "concerns": concerns}
        self.commit(Results(signatures=[Signature(**dict.fromkeys(Signature.__struct_fields__) | given)]))

    def flagged(self, agent, *concerns):
        """A signature with these concerns raises a session to high."""
        self.signed(agent, "anomaly" if "anomaly" in concerns else "unknown", "high", concerns)
        self.began(agent, 1, high=1)
        self.status.unreviewed[agent] = self.status.unreviewed.get(agent, 0) + 1

    def began(self, agent, sessions, high=0):
        self.commit(Results(counts=Counter({Count("session", agent): sessions, Count("high", agent): high})))

    def rejected(self, count, reason="not_json"):
        problems = [Problem("actions", 0, Received(b"{"), reason, "")] * count
        self.commit(Results(rejections=problems, read=Counter(actions=count)))

    def text(self):
        return self.metrics.render().decode()

    def scrape(self):
        return samples(self.text())
