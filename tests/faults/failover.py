"""How soon after `kill -9` another worker signs for the dead one's shards, with many live sessions."""

import argparse
import tempfile
import time
from pathlib import Path

from monitor.config.cluster import Cluster
from monitor.kafka.reader import Reader
from tests.core.driver import A, P
from tests.faults.audit import metric
from tests.faults.feeder import Feeder
from tests.faults.traffic import sent
from tests.processes import Processes, until

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--broker", required=True)
parser.add_argument("--sessions", type=int, default=100_000)
args = parser.parse_args()

cluster, folder = Cluster(args.broker, f"failover-{int(time.time())}"), Path(tempfile.mkdtemp())
with Processes(folder) as processes, Feeder(cluster, folder, 8) as feeder:
    survivor, doomed = workers = [processes.worker(cluster, "--partitions", 8, wait=False) for _ in range(2)]
    until(lambda: all(metric(worker, "divmon_shards") == 4 for worker in workers))
    history = [P(1, step=1), A(2, step=1), P(3, step=2)]
    feeder.send(
        sent((stream, {**fields, "session_id": f"s{n}"})) for stream, fields in history for n in range(args.sessions)
    )
    until(lambda: sum(metric(worker, "divmon_outcomes_total") for worker in workers) == args.sessions, 300)

    with Reader(cluster, ["signatures"]) as reader:
        doomed.kill()
        killed = time.monotonic()
        feeder.send(sent(A(4, "other", session_id=f"s{n}", step=2)) for n in range(200))
        signed = []
        until(lambda: signed.extend(reader.poll()) or len(signed) >= 200, pause=0)
        seconds = time.monotonic() - killed
    partitions, sessions = {record.partition for record in signed}, metric(survivor, "divmon_sessions")
print(f"{len(partitions)} of 8 partitions had signatures {seconds:.1f} s after the kill; {sessions:,.0f} sessions")
