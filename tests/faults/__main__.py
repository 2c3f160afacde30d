"""The long run. On three brokers of its own: python -m tests.faults --kafka-home FOLDER

On one of yours: python -m tests.faults --broker HOST:PORT --broker-command 'kafka-server-start.sh server.properties'
"""

import argparse
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random

from monitor.config.cluster import Cluster
from tests.faults.brokers import ApacheKafka, CommandBroker
from tests.faults.harness import BROKER_FAULTS, WORKER_FAULTS, Storm

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
where = parser.add_mutually_exclusive_group(required=True)
where.add_argument("--kafka-home", help="an Apache Kafka distribution, from which the run starts its own brokers")
where.add_argument("--broker", help="HOST:PORT of a broker that is for this run alone")
parser.add_argument("--broker-command", help="runs that broker in the foreground; without it the broker is not struck")
parser.add_argument("--brokers", type=int, default=3, help="how many to start from --kafka-home")
parser.add_argument("--records", type=int, default=5_800_000, help="about a ninth of them are receipts")
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--broker-faults", type=int, help="how many of the faults strike a broker (default: one in ten)")
parser.add_argument("--workers", type=int, default=3)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
logging.disable()  # the feeder complains all through each outage

folder = Path(tempfile.mkdtemp(prefix="divmon-faults-"))
print(f"input and logs are in {folder}")
with ExitStack() as stack:
    address, brokers = args.broker, []
    if args.kafka_home:
        # One simulated agent's clock is a year ahead, which Kafka 4 would refuse.
        properties = {"log.message.timestamp.after.max.ms": 2**63 - 1}
        kafka = stack.enter_context(ApacheKafka(args.kafka_home, folder, args.brokers, properties, brief=False)).start()
        address, brokers = kafka.address, kafka.nodes
    elif args.broker_command:
        brokers = [CommandBroker(args.broker_command, address)]
        stack.callback(brokers[0].stop)
        brokers[0].start()

    on_brokers = max(args.faults // 10, 3) if args.broker_faults is None else args.broker_faults
    faults = (["broker kill", *BROKER_FAULTS] * on_brokers)[:on_brokers] if brokers else []
    faults += (WORKER_FAULTS * args.faults)[: max(args.faults - len(faults), 0)]
    Random(args.seed).shuffle(faults)
    storm = Storm(Cluster(address, f"faults-{int(time.time())}"), folder, args.seed, args.workers, 8, 30, brokers)
    found = storm.run(args.records, faults, pause=1.5, patience=600)
print(f"{storm.events:,} records, of which {storm.audit.findings.events.total():,} are events")
print(f"{len(storm.audit.flags):,} sessions, {len(storm.audit.signatures):,} signatures")
print(f"{len(storm.traced.reviewed):,} of the sessions whose calls came as spans were high, and reviewed")
print(f"concerns: {dict(storm.audit.concerns)}")
print(f"{storm.struck.total()} faults: {dict(storm.struck)}")
print(found, *storm.audit.examples, sep="\n")
raise SystemExit(any(found.values()))
