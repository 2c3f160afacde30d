"""Runs the checks, from the broker inward, after naming the sessions that are high."""

from collections.abc import Iterable, Iterator
from itertools import chain

from kafka.errors import KafkaError

from monitor.broker.baselines import read_baselines
from monitor.checks import arguments, pairing
from monitor.checks.finding import Finding
from monitor.config.baselines import load_baselines
from monitor.config.cluster import Cluster
from monitor.config.settings import Settings
from monitor.core.decode import Decoder
from monitor.core.judging import baseline
from monitor.doctor import behavior, broker, records, topics, workers
from monitor.doctor.sample import newest, take_sample
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import locate
from monitor.kafka.topics import CONFIGS, INPUTS, require_own_topics


def examine(settings: Settings, sample_size: int) -> Iterator[Finding]:
    """Raises `DivmonError` if the broker cannot be used at all."""
    cluster = settings.cluster
    require_own_topics(cluster)
    decoder, baselines = Decoder(settings.rules), load_baselines(settings.rules)

    with connect(cluster) as admin:
        addresses = locate(cluster.servers, client_options(cluster))[1]
        reached = list(broker.reachability(cluster, addresses))
        try:
            described = topics.describe(admin, cluster)
        except KafkaError as error:
            yield from reached
            raise DivmonError(f"cannot look at the topics ({type(error).__name__}); check the broker's log") from None
        counts = {role: len(topic.partitions) for role, topic in described.items() if topic.partitions}
        if "flags" in counts:
            yield from _attempt("sessions", behavior.high_sessions(newest(cluster, "flags", sample_size)))
        yield from reached
        yield from _attempt("transactions", broker.transactions(admin, described, len(addresses)))
        yield from topics.presence(described)
        heard = workers.Heard()
        if "progress" in counts:
            yield from _attempt("workers", workers.listen(cluster, heard))
        reports = list(heard.reports.values())
        yield from workers.same_rules(reports)
        shard_count = heard.shard_count or counts.get("state", 0)
        yield from topics.suitability(described, shard_count)
        yield from topics.replication(described, len(addresses))
        if counts.keys() == CONFIGS.keys():
            yield from _attempt("lag", workers.lag(admin, cluster, counts))

    if "baselines" in counts:
        yield from _attempt("baselines", _add_published(cluster, baselines))

    def sampled() -> Iterator[Finding]:
        sample = take_sample(cluster, decoder, sample_size, counts)
        yield from records.check(sample, cluster, shard_count, heard.clock_offset, needs_predictions=not baselines)
        yield from records.policies(sample, {report.policy for report in reports if report.policy})
        both = list(chain(*sample.records.values()))
        yield from pairing.check(both, settings.rules, sample.covered_since())
        yield from arguments.check(both)
        yield from behavior.check(sample, settings.rules, baselines)

    if any(role in counts for role in INPUTS):
        yield from _attempt("records", sampled())


def _add_published(cluster: Cluster, baselines: baseline.Baselines) -> Iterator[Finding]:
    for value in read_baselines(cluster):
        try:
            baselines.add(baseline.decode(value))
        except DivmonError as error:
            yield Finding("warn", "baselines", str(error), "publish it again with `divmon learn --publish`")


def _attempt(check: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """One check that cannot be made does not stop the others."""
    try:
        yield from findings
    except DivmonError as error:
        cause, _, remedy = str(error).partition("; ")
        yield Finding("skip", check, cause, remedy or None)
    except KafkaError as error:
        remedy = "check the broker's log, and the doctor's ACLs in docs/operations/security.md"
        yield Finding("skip", check, f"the broker answered {type(error).__name__}", remedy)
