import gc
import signal
import subprocess
import sys
import threading

import pytest

from monitor.sdk import Monitor, SelfModel
from tests.processes import until
from tests.sdk.records import replayed, written

AGENT = """
import multiprocessing, os, sys
from monitor.sdk import Monitor, SelfModel

monitor, model = Monitor(folder="."), SelfModel("a", "model.json")

def work(name):
    with monitor.session(name, self_model=model) as session:
        for n in range(100):
            session.predict("a", {"n": n})
            session.act("a", {"n": n})

if __name__ == "__main__":
    work("before")
"""
CHILDREN = {
    "fork": """
    with monitor.session("shared"):
        if not os.fork():
            sys.exit(work("child"))
        os.wait()""",
    "multiprocessing fork": "    multiprocessing.get_context('fork').Process(target=work, args=['child']).start()",
    "multiprocessing spawn": "    multiprocessing.get_context('spawn').Process(target=work, args=['child']).start()",
    "thread": "    __import__('threading').Timer(0.1, work, ['child']).start()",
}


@pytest.mark.parametrize("child", CHILDREN)
def test_every_process_delivers_its_own_records_once_at_exit(tmp_path, child):
    (tmp_path / "agent.py").write_text(f"{AGENT}{CHILDREN[child]}\n    work('after')\n    1 / 0")
    done = subprocess.run([sys.executable, "agent.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.endswith("division by zero\n") and "divmon" not in done.stderr
    assert replayed(tmp_path).outcomes == {"matched": 300}
    ends = [record["session_id"] for record in written(tmp_path, "predictions") if record.get("type") == "session-end"]
    assert len(ends) == len(set(ends))
    assert SelfModel(path=tmp_path / "model.json").get_metrics()["actions_taken"] == 300


def test_the_sdk_loads_neither_faust_nor_numpy():
    script = "import sys; from monitor.sdk import *; Monitor(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "kafka" in loaded and not {"faust", "numpy", "aiokafka"} & set(loaded)


def test_a_monitor_that_is_let_go_delivers_and_ends_its_thread(tmp_path):
    before = set(threading.enumerate())
    Monitor(folder=tmp_path).session().act("a")
    gc.collect()
    until(lambda: set(threading.enumerate()) <= before, 10, 0.01)
    assert len(written(tmp_path, "actions")) == 1


STOPPED = """
import os, signal, sys, time
from monitor.sdk import Monitor
from monitor.sdk.delivery.sender import Sender

Sender.linger = 60
if sys.argv[1:]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
session = Monitor(folder=".").session()
session.predict("a")
session.act("a")
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""


@pytest.mark.parametrize(("arguments", "status"), [([], -signal.SIGTERM), (["with its own handler"], 7)])
def test_sigterm_loses_no_record_and_ends_the_process_as_it_would_have(tmp_path, arguments, status):
    assert subprocess.run([sys.executable, "-c", STOPPED, *arguments], cwd=tmp_path).returncode == status
    assert replayed(tmp_path).outcomes == {"matched": 1}


def test_a_services_variables_do_not_stop_a_monitor(monkeypatch):
    monkeypatch.setenv("DIVMON_UI_PORT", "tcp://10.0.0.7:8080")
    assert Monitor(send=False).session().act("a").kind == "unpredicted_action"
