"""Apache Kafka brokers that a test or the fault harness starts, stops and kills."""

import base64
import os
import shlex
import signal
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options
from monitor.kafka.probe import probe
from tests.processes import free_port, until


class CommandBroker:
    """A broker that a command runs in the foreground."""

    def __init__(self, command, address, log=os.devnull, environment=None):
        self.address = address
        self.keeper = None
        self._command = shlex.split(command) if isinstance(command, str) else command
        self._log, self._environment = log, environment

    def launch(self):
        with open(self._log, "ab") as log:
            self.keeper = subprocess.Popen(
                self._command, start_new_session=True, stdout=log, stderr=log, env=self._environment
            )

    def start(self):
        self.launch()
        until(self.listening, 240)

    def listening(self):
        assert self.keeper.poll() is None, f"the broker's command ended; its output is in {self._log}"
        host, _, port = self.address.rpartition(":")
        with socket.socket() as attempt:
            return attempt.connect_ex((host, int(port))) == 0

    def stop(self, how=signal.SIGTERM):
        if self.keeper is not None and self.keeper.poll() is None:
            os.killpg(self.keeper.pid, how)
            self.keeper.wait()


class ApacheKafka:
    """A KRaft cluster on loopback, from the distribution in `home`. Each node is a broker and a controller.

    `properties` go to every node. `listeners` are further ones of a single node: a name, and `(protocol, port,
    advertised port)`. Nothing runs until `start`.
    """

    def __init__(self, home, folder, size=1, properties=None, listeners=None, brief=True):
        """A `brief` cluster starts sooner, and is slower under a long load."""
        self._home, self._folder = Path(home), Path(folder)
        self._id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._environment = os.environ | {"KAFKA_HEAP_OPTS": "-Xms128m -Xmx512m", "LOG_DIR": str(self._folder / "logs")}
        if brief:
            self._environment["KAFKA_JVM_PERFORMANCE_OPTS"] = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
        ports = [(free_port(), free_port()) for _ in range(size)]
        self.nodes = []
        for node, (port, controller) in enumerate(ports):
            heard = {"PLAINTEXT": ("PLAINTEXT", port, port), **(listeners or {})}
            every = {**heard, "CONTROLLER": ("PLAINTEXT", controller, None)}
            settings = {
                "process.roles": "broker,controller",
                "node.id": node,
                "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{each[1]}" for n, each in enumerate(ports)),
                "controller.listener.names": "CONTROLLER",
                "listeners": ",".join(f"{name}://127.0.0.1:{each[1]}" for name, each in every.items()),
                "advertised.listeners": ",".join(f"{name}://127.0.0.1:{each[2]}" for name, each in heard.items()),
                "listener.security.protocol.map": ",".join(f"{name}:{each[0]}" for name, each in every.items()),
                "log.dirs": self._folder / f"data-{node}",
                "offsets.topic.replication.factor": size,
                "offsets.topic.num.partitions": 4,
                "transaction.state.log.replication.factor": size,
                "transaction.state.log.min.isr": min(size, 2),
                "transaction.state.log.num.partitions": 4,
                "group.initial.rebalance.delay.ms": 0,
                "log.cleaner.dedupe.buffer.size": 16 << 20,
                **(properties or {}),
            }
            self._config(node).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            command = [self._home / "bin/kafka-server-start.sh", self._config(node)]
            log = self._folder / f"broker-{node}.log"
            self.nodes.append(CommandBroker(command, f"127.0.0.1:{port}", log, self._environment))
        self.address = ",".join(node.address for node in self.nodes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.stop(signal.SIGKILL)

    def start(self, *numbers):
        """Start these nodes, or all, and return once clients are sent to them."""
        numbers = numbers or range(len(self.nodes))
        for number in numbers:
            if not (self._folder / f"data-{number}").exists():
                arguments = ["format", f"--cluster-id={self._id}", "-c", self._config(number)]
                command = [self._home / "bin/kafka-storage.sh", *arguments]
                subprocess.run(command, env=self._environment, check=True, stdout=subprocess.DEVNULL)
            self.nodes[number].launch()
        for number in numbers:
            until(lambda node=self.nodes[number]: node.listening() and node.address in _advertised(node.address), 240)
        return self

    def _config(self, node):
        return self._folder / f"server-{node}.properties"


def _advertised(address):
    with suppress(DivmonError):
        return probe(address, client_options(Cluster(broker=address)))
    return []
