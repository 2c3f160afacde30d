"""Checks of each topic's sample by itself: format, keys, clocks and the agents' rules."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from monitor.checks.finding import Finding, span
from monitor.checks.outcomes import confidences
from monitor.config.cluster import Cluster
from monitor.core.records.types import Event, Record
from monitor.core.results import Problem, Stream
from monitor.core.session import UNKNOWN
from monitor.doctor.sample import Sample
from monitor.engine.reorder import is_keyed
from monitor.kafka.partitioning import partition_of
from monitor.wording import counted

_FUTURE_SECONDS = 60
_DISORDER_SHARE = 0.01
_MOST_SESSIONS = 20  # of one agent, whose rules are looked at


class _Stamped(msgspec.Struct):
    rules: str


def check(
    sample: Sample, cluster: Cluster, shard_count: int, clock_offset: float, needs_predictions: bool = True
) -> Iterator[Finding]:
    names = {stream: cluster.topic(stream) for stream in sample.records}
    read = sample.results.read
    if not read.total():
        yield Finding("skip", "records", "the input topics are empty", "run an agent or `divmon send`, then ask again")
        return
    for name in (
        name for stream, name in names.items() if not read[stream] and (needs_predictions or stream == "actions")
    ):
        yield Finding("warn", "records", f"{name} is empty, so nothing pairs", "check the topic's name in its producer")
    total = f"{counted(read.total(), 'record')} sampled"
    yield from [*_format(sample, names)] or [Finding("ok", "format", f"{total}, all valid")]
    if not any(sample.records.values()):
        return
    keys = [each for stream in names for each in _keys(sample, stream, names[stream], shard_count)]
    yield from keys or [Finding("ok", "keys", "records are keyed by session id")]
    now = time.time() + clock_offset
    clocks = [each for stream in names for each in _clocks(sample.records[stream], names[stream], now)]
    yield from clocks or [Finding("ok", "clocks", "each session's records are in order, and none is from the future")]


def policies(sample: Sample, wanted: set[str]) -> Iterator[Finding]:
    """Agents and hooks that judge calls themselves say by which tables. `wanted` has the digests of the workers'."""
    stamped: dict[str, dict[str, tuple[float, str, str]]] = defaultdict(dict)  # by agent, each session's last call
    for record in sample.records["actions"] if wanted else ():
        with suppress(ValueError, RecursionError):
            digest = msgspec.json.decode(record.source.value, type=_Stamped).rules
            call = record.source.timestamp / 1000, record.session_id, digest
            stamped[record.agent or UNKNOWN][record.session_id] = call
    differing = []
    for agent, sessions in sorted(stamped.items()):
        newest = sorted(sessions.values())[-_MOST_SESSIONS:]
        if other := [(at, session_id) for at, session_id, digest in newest if digest not in wanted]:
            at, session_id = other[-1]
            message = (
                f"{len(other)} of the newest {counted(len(newest), 'session')} of agent {agent} judged calls by other "
                f"[tools] and [agents] tables than the workers; the last was {session_id}, "
                f"{span(max(time.time() - at, 0))} ago"
            )
            remedy = "give that agent or hook the workers' config file; an agent must then be restarted"
            differing.append(Finding("warn", "rules", message, remedy))
    if stamped:
        yield from differing or [
            Finding("ok", "rules", f"{', '.join(sorted(stamped))}: the same tables as the workers")
        ]


def _format(sample: Sample, names: dict[Stream, str]) -> Iterator[Finding]:
    def first_of(problems: list[Problem]) -> Iterator[str]:
        kinds: dict[tuple[Stream, str], list[Problem]] = defaultdict(list)
        for problem in problems:
            kinds[problem.stream, problem.reason].append(problem)
        for (stream, _), (first, *others) in kinds.items():
            share = f"{len(others) + 1:,} of {sample.results.read[stream]:,} records of {names[stream]}"
            yield f"{share}, such as partition {first.partition} offset {first.source.offset}: {first.detail}"

    for found in first_of(sample.results.rejections):
        remedy = "mend the producer, or map its fields under [fields]; `divmon tail dead-letters --no-follow` lists all"
        yield Finding("fail", "format", f"rejected: {found}", remedy)
    predictions = [record for record in sample.records["predictions"] if isinstance(record, Event)]
    stated = sum(prediction.confidence is not None for prediction in predictions)
    remedy = "they are paired, but left out of calibration; mend the producer"
    some = (Finding("warn", "format", found, remedy) for found in first_of(sample.results.bad_confidences))
    yield from list(confidences(len(sample.results.bad_confidences), stated)) or some

    def confident(records: list[Record]) -> bool:
        return 2 * sum(b'"confidence"' in record.source.value for record in records) > len(records)

    if predictions and not stated and confident(sample.records["actions"]):
        message = f"records of {names['actions']} state a confidence, and those of {names['predictions']} do not"
        yield Finding("warn", "format", message, "check whether the two topics are swapped")


def _keys(sample: Sample, stream: Stream, name: str, shard_count: int) -> Iterator[Finding]:
    records = sample.records[stream]
    faults: Counter[str] = Counter()
    for record in records:
        if not is_keyed(record):
            faults["have no key" if record.source.key is None else "have a key that is not the session id"] += 1
        # Where the counts differ, the check of partitions has said so.
        elif (
            shard_count == sample.partitions.get(stream)
            and partition_of(shard_count, record.session_id) != record.partition
        ):
            faults["misplaced"] += 1
    for fault, number in faults.items():
        share = f"{number:,} of {len(records):,} records of {name}"
        if fault == "misplaced":
            message = f"{share} were not partitioned by murmur2, so they take an extra hop"
            remedy = "results are the same; to spare the hop, use murmur2 (librdkafka: partitioner=murmur2_random)"
        else:
            message = f"{share} {fault}, so they take an extra hop and wait longer"
            remedy = "key each record by its session id, as plain UTF-8 text"
        yield Finding("warn", "keys", message, remedy)


def _clocks(records: list[Record], name: str, now: float) -> Iterator[Finding]:
    if ahead := [record for record in records if record.ts > now + _FUTURE_SECONDS]:
        worst = max(ahead, key=lambda record: record.ts)
        message = f"{len(ahead):,} of {len(records):,} records of {name} are from the future"
        message += f", by up to {span(worst.ts - now)} (session {worst.session_id})"
        yield Finding("warn", "clocks", message, "set that producer's clock; a `ts` with no zone is read as UTC")
    newest: dict[tuple[str, int], float] = {}
    late = []
    for record in records:
        place = record.session_id, record.partition
        if record.ts < newest.get(place, 0):
            late.append(record)
        else:
            newest[place] = record.ts
    if len(late) > _DISORDER_SHARE * len(records):
        message = f"{len(late):,} of {len(records):,} records of {name} follow a later one of their session"
        remedy = "send each session's records in order of `ts`, from one clock; else they are paired as they arrive"
        yield Finding("warn", "clocks", f"{message} (such as {late[0].session_id})", remedy)
