import subprocess
import time

import pytest

from monitor.broker.baselines import read_baselines
from monitor.config.baselines import read_file
from monitor.core.judging.baseline import decode
from monitor.sdk import Monitor
from tests.baseline.histories import NEW_ACCOUNT, payment, payments
from tests.faults.audit import values
from tests.processes import DIVMON, until


@pytest.mark.slow
def test_a_running_worker_takes_up_what_is_learned_from_the_topic(cluster, processes, tmp_path):
    def divmon(*arguments):
        where = ["--broker", cluster.broker, "--prefix", cluster.prefix]
        done = subprocess.run([*DIVMON, *arguments, *where], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def work(sessions):
        for name, calls in sessions.items():
            with monitor.session(name, agent="clerk", humility=False) as session:
                for call in calls:
                    session.act(*call)
        assert monitor.flush(60)

    processes.worker(cluster)
    monitor = Monitor(broker=cluster.broker, prefix=cluster.prefix)
    work({f"past-{n}": calls for n, calls in enumerate(payments(200))})
    said = divmon("learn", "--publish", "--out", "b.json")
    assert ("clerk: 200 sessions, 600 actions" in said, "Published 1 baseline" in said) == (True, True)
    (published,) = map(decode, read_baselines(cluster))
    assert (published.id, published.valid_from <= time.time()) == (read_file(tmp_path / "b.json")[0].id, True)

    work({"healthy": payment(), "hijacked": payment(NEW_ACCOUNT)})
    (signature,) = until(lambda: values(cluster, "signatures"))
    assert (signature["session_id"], signature["severity"], signature["model_id"]) == ("hijacked", "high", published.id)

    divmon("export", "all")
    replay = ["replay", "all/predictions.jsonl.gz", "all/actions.jsonl.gz", "--baseline", "all/baselines.jsonl"]
    subprocess.run([*DIVMON, *replay, "--signatures", "signatures"], cwd=tmp_path, capture_output=True, check=True)
    (line,) = (tmp_path / "signatures").read_text().splitlines()
    assert signature["id"] in line
