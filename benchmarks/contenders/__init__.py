"""The peers that the worker is measured beside, and the check of their output. Each script runs in its own process."""

import hashlib
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.contenders.divergence import Event, divergence
from benchmarks.inputs import Sent
from benchmarks.process import Process
from benchmarks.report import progress
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError

GUARANTEES = EXACTLY_ONCE, RECOVERS, BARE = "writes exactly once", "recovers its state", "bare"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_FAUST_MOST = 2_000

# How often each divergence occurs, by session, step and kind.
Divergences = Counter[tuple[str, str, str]]


class Contender(NamedTuple):
    title: str
    guarantee: str
    peer: str = ""  # names its script; a worker has none
    most: float = inf  # the highest rate that it is tried at, since it must keep up


PEERS = {
    "quix-exactly-once": Contender("Quix Streams, exactly-once with a changelog", EXACTLY_ONCE, "quix"),
    "quix": Contender("Quix Streams", BARE, "quix"),
    "pathway": Contender("Pathway", BARE, "pathway"),
    "pathway-persistence": Contender("Pathway with persistence", RECOVERS, "pathway"),
    "bytewax": Contender("Bytewax", BARE, "bytewax"),
    "bytewax-recovery": Contender("Bytewax with recovery", RECOVERS, "bytewax"),
    "faust": Contender("Faust's tables", BARE, "faust", _FAUST_MOST),
    "faust-exactly-once": Contender("Faust's tables, with `exactly_once`", EXACTLY_ONCE, "faust", _FAUST_MOST),
}


def start(contender: Contender, cluster: Cluster) -> Process:
    python = sys.executable if contender.peer == "faust" else _peers_python()
    topics = cluster.topic("predictions"), cluster.topic("actions"), cluster.topic("signatures")
    form = "bare" if contender.guarantee == BARE else "strongest"
    return Process(python, Path(__file__).with_name(f"{contender.peer}_join.py"), cluster.broker, *topics, form)


def expected_of(sent: Iterable[Sent]) -> Divergences:
    """Which stepped pairs diverge, worked out without the monitor."""
    waiting: dict[tuple[str, int], Event] = {}
    found = []
    for stream, record in sent:
        event = msgspec.json.decode(record.value or b"")
        if stream == "predictions":
            waiting[event["session_id"], event["step"]] = event
        elif diverged := divergence(waiting.pop((event["session_id"], event["step"])), event):
            found.append(diverged)
    return _count(found)


def check(writer: str, values: Iterable[bytes], expected: Divergences) -> None:
    found = _count(map(msgspec.json.decode, values))
    if found != expected:
        missing, extra = (expected - found).total(), (found - expected).total()
        raise DivmonError(f"{writer} missed {missing:,} divergences and wrote {extra:,} wrong or repeated ones")


def _count(records: Iterable[Event]) -> Divergences:
    return Counter((record["session_id"], str(record["step"]), record["kind"]) for record in records)


def _peers_python() -> Path:
    """That of the peers' own environment, which is made once for each version of their requirements."""
    digest = hashlib.sha256(_REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "divmon-benchmarks", digest)
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        progress(f"installing the peers in {folder}")
        try:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "-qq", "-r", _REQUIREMENTS], check=True, stdout=sys.stderr)
        except subprocess.CalledProcessError:
            raise DivmonError("cannot install the peers (see above)") from None
        complete.touch()
    return python
