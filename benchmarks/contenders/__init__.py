"""The worker, and the programs that it is measured beside. Each script here runs in a process of its own."""

import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.environment import peers_python
from benchmarks.process import Process
from benchmarks.topics import input_topics
from monitor.config.cluster import Cluster


class Contender(NamedTuple):
    title: str
    package: str
    leaves_out: str
    script: str = ""
    peer: bool = False  # it runs in the peers' environment
    share: float = 1  # of --events
    variables: tuple[tuple[str, str], ...] = ()


CONTENDERS = {
    "worker": Contender("`divmon run`", "divergence-monitor", "nothing"),
    "read": Contender("aiokafka, reading only", "aiokafka", "all but reading", "read_only.py"),
    "faust": Contender(
        "Faust, an agent and a Table", "faust-streaming", "expiry, exactly-once", "faust_join.py", share=0.04
    ),
    "quix": Contender("Quix Streams", "quixstreams", "changelog, expiry, exactly-once", "quix_join.py", True),
    "bytewax": Contender("Bytewax", "bytewax", "recovery, expiry, exactly-once", "bytewax_join.py", True),
    "bytewax-recovery": Contender(
        "Bytewax with recovery",
        "bytewax",
        "expiry, exactly-once",
        "bytewax_join.py",
        True,
        variables=(("RECOVERY", "1"),),
    ),
    "pathway": Contender("Pathway", "pathway", "recovery, expiry, exactly-once", "pathway_join.py", True),
}


def start(contender: Contender, source: Cluster, cluster: Cluster) -> Process:
    """A script that reads the input topics of `source`, and writes to the signatures topic of `cluster`."""
    python = peers_python() if contender.peer else sys.executable
    topics = *input_topics(source).values(), cluster.topic("signatures")
    return Process(
        python, Path(__file__).with_name(contender.script), cluster.broker, *topics, **dict(contender.variables)
    )
