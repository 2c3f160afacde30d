"""Whether every broker can be reached, and whether the cluster can commit transactions."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from kafka import KafkaAdminClient

from monitor.checks.finding import Finding, Level
from monitor.config.cluster import Cluster
from monitor.config.secrets import is_loopback
from monitor.doctor.topics import Topics, brokers_with_replicas
from monitor.errors import DivmonError
from monitor.kafka.admin import broker_configs, patiently
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import probe
from monitor.kafka.topics import REPLICA_SETTINGS
from monitor.wording import counted

_TRANSACTION_REQUESTS = ("InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn")


def reachability(cluster: Cluster, addresses: list[str]) -> Iterator[Finding]:
    options = client_options(cluster)

    def trouble(address: str) -> str | None:
        try:
            probe(address, options)
        except DivmonError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(16) as pool:
        troubles = [found for found in pool.map(trouble, addresses) if found]
    for found in troubles:
        yield Finding("fail", "broker", found, "start it if it is down; else check its advertised.listeners")
    if not troubles:
        yield Finding("ok", "broker", f"reached {counted(len(addresses), 'broker')} over {cluster.protocol}")
    local = all(is_loopback(address.rpartition(":")[0].strip("[]")) for address in addresses)
    if "SSL" not in cluster.protocol and not local:
        message = "argument values cross the network unencrypted"
        yield Finding("warn", "broker", message, "use TLS, as docs/operations/security.md describes")


def transactions(admin: KafkaAdminClient, topics: Topics, brokers: int) -> Iterator[Finding]:
    offered = {key.name for key in patiently(admin.api_versions)}
    if lacking := [name for name in _TRANSACTION_REQUESTS if name not in offered]:
        message = f"the broker has no transactions (it lacks {', '.join(lacking)})"
        yield Finding("fail", "transactions", message, "use Apache Kafka, or a service tier that has transactions")
        return
    yield transaction_settings(broker_configs(admin), brokers, brokers_with_replicas(topics))


def transaction_settings(configs: Mapping[str, str], up: int, known: int = 0) -> Finding:
    """`known` brokers hold replicas of the monitor's topics."""
    if excessive := [name for name in REPLICA_SETTINGS if int(configs.get(name, 1)) > up]:
        stated = ", ".join(f"{name} is {configs[name]}" for name in excessive)
        if known > up:
            level: Level = "fail" if "transaction.state.log.min.isr" in excessive else "warn"
            return Finding(level, "transactions", f"{up} of {known} brokers are up, and {stated}", "start the others")
        remedy = f"start the other brokers; if there are no others, set these to {up} in the brokers' configuration"
        return Finding("fail", "transactions", f"the cluster has {counted(up, 'broker')} up, but {stated}", remedy)
    return Finding("ok", "transactions", "supported" + ("" if configs else " (the broker's settings were not shown)"))
