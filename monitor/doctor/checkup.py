"""Runs the checks, from the broker inward."""

from collections.abc import Iterable, Iterator

from kafka.errors import KafkaError

from monitor.config.settings import Settings
from monitor.core.records.decode import Decoder
from monitor.doctor import broker, pairing, records, topics, workers
from monitor.doctor.finding import Finding
from monitor.doctor.sample import take_sample
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import locate
from monitor.kafka.topics import CONFIGS, INPUTS


def examine(settings: Settings, sample_size: int) -> Iterator[Finding]:
    """Raises `DivmonError` if the broker cannot be used at all."""
    cluster = settings.cluster
    decoder = Decoder(settings.rules)
    with connect(cluster) as admin:
        addresses = locate(cluster.servers, client_options(cluster))[1]
        yield from broker.reachability(cluster, addresses)
        try:
            described = topics.describe(admin, cluster)
        except KafkaError as error:
            raise DivmonError(f"cannot look at the topics ({type(error).__name__}); check the broker's log") from None
        counts = {role: len(topic.partitions) for role, topic in described.items() if topic.partitions}
        yield from _attempt("transactions", broker.transactions(admin, described, len(addresses)))
        yield from topics.presence(described)
        heard = workers.Heard()
        if "progress" in counts:
            yield from _attempt("workers", workers.listen(cluster, heard))
        homes = heard.homes or counts.get("state")
        if homes:
            yield from topics.partitions(described, homes)
        yield from topics.configuration(described)
        yield from topics.replication(described, len(addresses))
        if counts.keys() == CONFIGS.keys():
            yield from _attempt("lag", workers.lag(admin, cluster, counts))

    def sampled() -> Iterator[Finding]:
        sample = take_sample(cluster, decoder, sample_size)
        yield from records.check(sample, cluster, homes, heard.clock_offset)
        yield from pairing.check(sample, settings.rules)

    if any(role in counts for role in INPUTS):
        yield from _attempt("records", sampled())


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
