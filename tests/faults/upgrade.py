"""Replaces an earlier release's workers as docs/operations/deploy.md says, while a simulated fleet keeps sending.

python -m tests.faults.upgrade --broker HOST:PORT --old /path/to/the/earlier/divmon
"""

import argparse
import subprocess
import tempfile
import threading
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from monitor.config.cluster import Cluster
from monitor.core.rules import Rules
from monitor.files.replay import replay
from tests.faults.audit import metric, values
from tests.faults.feeder import Feeder
from tests.faults.traffic import fleet
from tests.processes import DIVMON, Processes, until

GRACE = 30
SETTINGS = ("--grace", GRACE, "--partitions", 4)
# What a signature says in every release. Concerns, and so severities, came later.
COMPARED = ("id", "session_id", "kind", "ts", "attribution", "verdict", "predicted_hash", "observed_hash")


def feed(feeder, records, hurry):
    while some := list(islice(records, 500 if hurry.is_set() else 5)):
        feeder.send(some)
        hurry.wait(0.1)


def replace_workers(cluster, processes, old, stop_first):
    former = [processes.worker(cluster, *SETTINGS, command=[old], wait=False) for _ in range(2)]
    until(lambda: all(each.ready() and metric(each, "divmon_shards") == 2 for each in former), 180)
    until(lambda: all(metric(each, "divmon_events_total") > 300 for each in former), 180)
    print(f"the old workers have {sum(metric(each, 'divmon_sessions') for each in former):.0f} live sessions")
    for worker in former if stop_first else ():
        worker.terminate()
        worker.wait(30)
    for worker in former:
        until(processes.worker(cluster, *SETTINGS, wait=False).ready, 180)
        worker.terminate()
        print(f"an old worker exited {worker.wait(30)}: {worker.output.splitlines()[-1]}")


def compare(cluster, paths):
    signatures = []
    replay(*map(str, paths), Rules(grace=GRACE), each=lambda results: signatures.extend(results.signatures))
    expected = {tuple(getattr(each, name) for name in COMPARED) for each in signatures}
    deadline = time.monotonic() + 4 * GRACE
    while True:
        found = Counter(tuple(each[name] for name in COMPARED) for each in values(cluster, "signatures"))
        if found.keys() >= expected or time.monotonic() > deadline:
            break
        time.sleep(5)
    print(f"replay has {len(expected):,} signatures", *list(found.keys() ^ expected)[:6], sep="\n")
    lost, false = expected - found.keys(), found.keys() - expected
    return {"lost": len(lost), "repeated": found.total() - len(found), "false": len(false)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--broker", required=True)
    parser.add_argument("--old", required=True, help="the earlier release's `divmon` command")
    parser.add_argument("--stop-first", action="store_true", help="stop all old workers before a new one starts")
    parser.add_argument("--records", type=int, default=15_000)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="divmon-upgrade-"))
    cluster = Cluster(args.broker, folder.name)
    print(f"input and logs are in {folder}")
    with Processes(folder) as processes, Feeder(cluster, folder, 4) as feeder:
        # No clock is wrong, which Kafka 4 would refuse. Half of the sessions are keyed carelessly, from the start.
        keyings = cycle([("murmur2", "murmur2"), ("murmur2", "any")])
        records = fleet(1, args.records, lambda _: next(keyings), 100, {"a": 0})
        feeding = threading.Thread(target=feed, args=(feeder, records, hurry := threading.Event()), daemon=True)
        feeding.start()
        replace_workers(cluster, processes, args.old, args.stop_first)
        assert feeding.is_alive(), "the input ended before the upgrade did; raise --records"
        hurry.set()
        feeding.join()
        faults = compare(cluster, feeder.paths)
        subprocess.run([*DIVMON, "doctor", "--broker", cluster.broker, "--prefix", cluster.prefix])
    print(faults)
    raise SystemExit(any(faults.values()))
