"""Whether every broker can be reached, and whether the cluster can commit transactions."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from kafka import KafkaAdminClient

from monitor.config.cluster import Cluster
from monitor.config.secrets import is_loopback
from monitor.doctor.finding import Finding, count
from monitor.doctor.topics import Described, read_configs
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import probe

_TRANSACTION_REQUESTS = ("InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn")
# Kafka creates the topics that these govern on first use, and never does if it has too few brokers.
_REPLICA_SETTINGS = (
    "transaction.state.log.replication.factor",
    "transaction.state.log.min.isr",
    "offsets.topic.replication.factor",
)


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
        yield Finding("fail", "broker", found, "clients need every broker, at its advertised.listeners address")
    if not troubles:
        yield Finding("ok", "broker", f"reached {count(len(addresses), 'broker')} over {cluster.protocol}")
    local = all(is_loopback(address.rpartition(":")[0].strip("[]")) for address in addresses)
    if "SSL" not in cluster.protocol and not local:
        message = "argument values cross the network unencrypted"
        yield Finding("warn", "broker", message, "use TLS, as docs/operations/security.md describes")


def transactions(admin: KafkaAdminClient, topics: Iterable[Described], brokers: int) -> Iterator[Finding]:
    offered = {key.name for key in admin.api_versions()}
    if lacking := [name for name in _TRANSACTION_REQUESTS if name not in offered]:
        message = f"the broker has no transactions (it lacks {', '.join(lacking)})"
        yield Finding("fail", "transactions", message, "use Apache Kafka, or a service tier that has transactions")
        return
    leaders = [partition["leader_id"] for topic in topics for partition in topic.partitions]
    leader = str(max(leaders, default=-1))
    configs = read_configs(admin, "BROKER", [leader]).get(leader, {}) if leader != "-1" else {}
    yield transaction_settings(configs, brokers)


def transaction_settings(configs: Mapping[str, str], brokers: int) -> Finding:
    if excessive := [name for name in _REPLICA_SETTINGS if int(configs.get(name, 1)) > brokers]:
        stated = ", ".join(f"{name} is {configs[name]}" for name in excessive)
        remedy = f"start more brokers, or set these to {brokers} in the brokers' configuration"
        return Finding("fail", "transactions", f"the cluster has {count(brokers, 'broker')} up, but {stated}", remedy)
    return Finding("ok", "transactions", "supported" + ("" if configs else " (the broker's settings were not shown)"))
