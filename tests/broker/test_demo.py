import json
import os
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from monitor.broker.embedded import EmbeddedBroker
from monitor.cli import main
from monitor.demo.run import _port
from monitor.kafka.reader import Reader
from tests.processes import get, until

FREE_PORTS = ("--http-port", 0, "--ui-port", 0, "--embedded-port", 0)

pytestmark = pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="finds processes in /proc")


@pytest.fixture
def demo(processes, tmp_path):
    def demo(*arguments):
        (tmp_path / "tmp").mkdir()
        started = processes.divmon("demo", *FREE_PORTS, *arguments, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")})
        until(lambda: started.poll() is not None or "Ctrl-C" in started.output)
        return started

    return demo


def family(pid):
    """A process's descendants, with their command lines."""
    found = {}
    for child in " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split():
        found |= {int(child): Path(f"/proc/{child}/cmdline").read_bytes(), **family(child)}
    return found


def running(pids):
    alive = []
    for pid in pids:
        with suppress(OSError):
            alive += [pid] if Path(f"/proc/{pid}/cmdline").read_bytes() else []
    return alive


@pytest.mark.slow
def test_the_demo_shows_the_incident_and_stops_on_ctrl_c(demo, tmp_path):
    started = demo("--prefix", "shown", "--grace", 5)
    until(lambda: started.poll() is not None or re.search("DRIFT started +support-desk +surprise", started.output), 120)
    assert "simulated" in started.output
    assert re.search("signature HIGH +support-desk-.* (anomaly|unplanned_effect|new_target) ", started.output)
    page, metrics = re.findall(r"http://\S+", started.output)
    assert 'agent="bookkeeper"' in get(metrics)[1]
    until(lambda: "support-desk" in get(page + "data/groups")[1])

    children = family(started.pid)
    assert len(children) == 4  # the worker, the page, the broker and its keeper
    started.send_signal(signal.SIGINT)
    assert started.wait(60) == 0
    assert started.output.splitlines()[-1].startswith("Stopped after")
    assert not running(children)
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_it(demo, number):
    started = demo()
    children = family(started.pid)
    assert len(children) == 4
    started.send_signal(number)
    assert started.wait(60) == (0 if number == signal.SIGTERM else -number)
    until(lambda: not running(children))


@pytest.mark.slow
def test_ctrl_c_works_when_the_broker_has_gone(processes, tmp_path):
    with EmbeddedBroker(tmp_path / "broker", 0) as broker:
        started = processes.divmon("demo", "--fleet-only", "--broker", broker.address)
        until(lambda: "Sending" in started.output)
    time.sleep(0.3)  # for the next batch to be on its way
    started.send_signal(signal.SIGINT)
    assert started.wait(30) == 0
    assert "Traceback" not in started.output


@pytest.mark.slow
def test_a_child_that_fails_ends_it_with_the_reason(demo, cluster, tmp_path):
    (tmp_path / "wrong.toml").write_text('[fields.actions]\ntool = "name"\n')
    started = demo("--broker", cluster.broker, "--prefix", cluster.prefix, "--config", "wrong.toml")
    assert started.wait(60) == 2
    assert "divmon: `divmon run` has stopped: [fields] maps 'tool'" in started.output
    assert "Traceback" not in started.output


def test_the_fleet_alone(cluster, capsys):
    where = ["--broker", cluster.broker, "--prefix", cluster.prefix]
    assert main(["demo", "--fleet-only", "--duration", "1.5", *where]) == 0
    with Reader(cluster, ["actions", "signatures"]) as reader:
        assert reader.missing == [cluster.topic("signatures")]
        actions = [record for batch in reader.backlog() for record in batch]
    assert f"Stopped after {len(actions)} simulated actions." in capsys.readouterr().out
    assert all(json.loads(one.value)["session_id"].encode() == one.key for one in actions)


def test_a_default_port_gives_way_and_a_chosen_one_does_not(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert _port("127.0.0.1", port, port, "--ui-port") not in (0, port)
        assert main(["demo", "--embedded-port", str(port)]) == 2
    assert "choose another --embedded-port" in capsys.readouterr().err
