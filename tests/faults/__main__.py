"""The long run: python -m tests.faults --broker HOST:PORT --broker-command 'kafka-server-start.sh server.properties'"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from random import Random

from monitor.config.cluster import Cluster
from tests.faults.harness import BROKER_FAULTS, WORKER_FAULTS, CommandBroker, Storm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--broker", required=True, help="HOST:PORT of a broker that is for this run alone")
parser.add_argument("--broker-command", help="runs that broker in the foreground; without it the broker is not struck")
parser.add_argument("--records", type=int, default=5_800_000, help="about a ninth of them are receipts")
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--workers", type=int, default=3)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
logging.disable()  # the feeder complains all through each outage

broker = args.broker_command and CommandBroker(args.broker_command, args.broker)
faults = [*BROKER_FAULTS, *BROKER_FAULTS[:2] * (args.faults // 40)] if broker else []
faults += (WORKER_FAULTS * args.faults)[: args.faults - len(faults)]
Random(args.seed).shuffle(faults)

folder = Path(tempfile.mkdtemp(prefix="divmon-faults-"))
print(f"input and logs are in {folder}")
storm = Storm(Cluster(args.broker, f"faults-{int(time.time())}"), folder, args.seed, args.workers, 8, 30, broker)
if broker:
    broker.start()
try:
    found = storm.run(args.records, faults, pause=1.5, patience=600)
finally:
    if broker:
        broker.stop()
print(f"{storm.events:,} records, of which {storm.audit.findings.events.total():,} are events")
print(f"{len(storm.audit.flags):,} sessions, {len(storm.audit.signatures):,} signatures")
print(f"{storm.struck.total()} faults: {dict(storm.struck)}")
print(found, *storm.audit.examples, sep="\n")
raise SystemExit(any(found.values()))
