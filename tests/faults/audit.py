"""Compares what workers have written with what replay makes of the same records."""

import json
import time
from collections import Counter
from contextlib import suppress
from hashlib import blake2b

import msgspec

from monitor.files.replay import replay
from monitor.kafka.flags import read_flag
from monitor.kafka.reader import Reader
from tests.processes import get


def read(cluster, role):
    """All the committed records that a topic has now."""
    with Reader(cluster, [role]) as reader:
        return [record for batch in reader.backlog(60) for record in batch]


def values(cluster, role):
    return [json.loads(record.value) for record in read(cluster, role)]


def metric(worker, name, **labels):
    """The sum of a worker's samples of that name that have these labels."""
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    lines = [line for line in get(worker.url + "/metrics")[1].splitlines() if line.startswith((name + "{", name + " "))]
    return sum(float(line.rpartition(" ")[2]) for line in lines if all(label in line for label in wanted))


def digest(value):
    return blake2b(value, digest_size=12).digest()


def flag_digest(flag):
    return digest(msgspec.json.encode(msgspec.structs.replace(flag, revision=0)))


class Audit:
    """Signatures are compared byte for byte, and flags too but for their revision, which depends on the batching."""

    def __init__(self, paths, rules):
        self.signatures, self.flags, self.concerns = set(), {}, Counter()
        self.findings = replay(*map(str, paths), rules, each=self._expect)
        self._rules, self._reviewed = rules, set()

    def include(self, paths, decisions):
        """Expect these sessions too. The last flag of one that was reviewed must show the decision."""
        replay(*map(str, paths), self._rules, each=self._expect)
        for name, decision in decisions.items():
            self._reviewed.add(name.encode())
            self.flags[name.encode()] = "low" if decision == "cleared" else "high", decision

    def _standing(self, record):
        flag = read_flag(record.value)
        return (
            (flag.severity, flag.review and flag.review.decision) if record.key in self._reviewed else flag_digest(flag)
        )

    def _expect(self, results):
        self.concerns.update(concern for signature in results.signatures for concern in signature.concerns)
        self.signatures.update(digest(msgspec.json.encode(signature)) for signature in results.signatures)
        self.flags.update({flag.session_id.encode(): flag_digest(flag) for flag in results.flags})

    def check(self, cluster, seconds=60, linger=1.0):
        """Counts of each kind of fault, once there are none or the time is up. It lingers, in case more is written."""
        seen, flags, self.examples = Counter(), {}, []
        deadline = time.monotonic() + seconds
        with Reader(cluster, ["signatures", "flags"]) as reader, suppress(KeyboardInterrupt):
            while time.monotonic() < deadline:
                for record in (batch := reader.poll()):
                    if record.role == "flags":
                        flags[record.key] = self._standing(record)
                    else:
                        seen[digest(record.value)] += 1
                        if digest(record.value) not in self.signatures and len(self.examples) < 5:
                            self.examples.append(record.value)
                if not batch and reader.caught_up and seen.keys() >= self.signatures and flags == self.flags:
                    deadline = min(deadline, time.monotonic() + linger)
        return {
            "lost": len(self.signatures - seen.keys()),
            "repeated": seen.total() - len(seen),
            "false": len(seen.keys() - self.signatures),
            "other last flags": sum(flags.get(key) != self.flags.get(key) for key in flags.keys() | self.flags.keys()),
        }


def assert_equals_replay(feeder, rules, seconds=60):
    audit = Audit(feeder.paths, rules)
    assert audit.signatures
    faults = audit.check(feeder.cluster, seconds)
    assert not any(faults.values()), (faults, audit.examples)
    return audit
