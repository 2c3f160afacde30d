"""Reads sessions from the flags and signatures topics: for the live page, and for `divmon review`."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from monitor.config.cluster import Cluster
from monitor.core.records.signatures import Signature
from monitor.kafka.flags import read_flag, supersedes
from monitor.kafka.partitioning import partition_of
from monitor.kafka.reader import KafkaRecord, Reader
from monitor.kafka.tolerant import tolerant_decoder
from monitor.web.views.sessions import HeldSession

_decode_signature = tolerant_decoder(Signature)


def read_change(record: KafkaRecord, at: float) -> tuple[str, Callable[[HeldSession], object]]:
    """The id of the record's session, and what gives the record to it. Raises `ValueError` if it cannot be read."""
    if record.role == "signatures":
        signature = _decode_signature(record.value)
        return signature.session_id, lambda session: session.sign(signature, at)
    flag = read_flag(record.value)

    def give(session: HeldSession) -> None:
        if supersedes(record, session.flag_record):
            session.set_flag(flag, at, record)

    return flag.session_id, give


def fill(sessions: Mapping[str, HeldSession], cluster: Cluster, with_flags: bool) -> None:
    """Give these sessions all their signatures on the topic, which are on their own partitions.

    A topic that has gained partitions holds a session's earlier records where it put them then. Flags are few, and the
    wrong one would mislead, so all of theirs are read.
    """
    by_key = {name.encode(errors="backslashreplace"): session for name, session in sessions.items()}
    with Reader(cluster, ["signatures", "flags"] if with_flags else ["signatures"]) as reader:
        ends = reader.opening_ends
        partitions = {partition for role, partition in ends if role == "signatures"}
        for partition in partitions - {partition_of(len(partitions), name) for name in sessions if partitions}:
            reader.seek("signatures", partition, ends["signatures", partition])
        for batch in reader.backlog():
            for record in batch:
                if session := by_key.get(record.key or b""):
                    with suppress(ValueError):
                        read_change(record, record.time)[1](session)
