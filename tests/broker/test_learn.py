import subprocess
import time

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from monitor.broker.baselines import publish_baselines, read_baselines
from monitor.config.baselines import read_file
from monitor.config.settings import WorkerSettings
from monitor.core.judging.baseline import decode
from monitor.kafka.topics import ensure_topics
from monitor.sdk import Monitor
from tests.baseline.histories import NEW_ACCOUNT, payment, payments
from tests.faults.audit import values
from tests.processes import DIVMON, until
from tests.stream.unmodeled import learn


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


def test_publishing_deletes_the_baselines_that_no_input_needs_any_more(cluster, tmp_path):
    ensure_topics(cluster, WorkerSettings(partitions=1), ["actions"])
    (baseline,) = learn(tmp_path, ["read", "pay"])
    now, ages = time.time(), {"daily": (90, 60, 30, 2, 0), "settled": (90,)}
    published = {
        (agent, str(days)): encode(replace(baseline, agent=agent, id=str(days), valid_from=now - days * 86_400))
        for agent, each in ages.items()
        for days in each
    }
    publish_baselines(cluster, WorkerSettings(), published)
    kept = [(each.agent, each.id) for each in map(decode, read_baselines(cluster))]
    assert kept == [("daily", "30"), ("daily", "2"), ("daily", "0"), ("settled", "90")]
