import gzip
import json
import stat
import time

import pytest

from monitor import cli
from monitor.broker.baselines import publish_baselines, read_baselines
from monitor.broker.reviews import review
from monitor.config.settings import WorkerSettings
from monitor.kafka.topics import ensure_topics
from tests.faults.audit import values
from tests.faults.traffic import Sent, fleet
from tests.kafka.samples import FLAG
from tests.processes import until


@pytest.fixture
def export(cluster, tmp_path, capsys):
    def run(*arguments, folder=tmp_path / "export"):
        status = cli.main(["export", str(folder), *arguments, "--broker", cluster.broker, "--prefix", cluster.prefix])
        return status, folder, *capsys.readouterr()

    return run


def lines(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines()


def event(stream, session, action, age=0, frame=b"", **fields):
    value = json.dumps({"session_id": session, "action": action, **fields}, indent=1).encode()
    return Sent(stream, frame + value, session.encode(), skew=-age)


def test_an_export_replays_to_the_workers_signatures(cluster, feeder, processes, export):
    feeder.send(fleet(1, 1500))
    for name, frame in [("plain", b""), ("framed", b"\0\0\0\0\n"), ("guid", b"\1" + b"\n" * 16)]:
        # No record has a `ts`, and the first action is delivered twice.
        feeder.send([event("predictions", name, "read", 9, frame, step=step) for step in (1, 2)])
        feeder.send([event("actions", name, "list", age, frame, step=1) for age in (8, 7)])
        feeder.send([event("actions", name, "read", 6, frame, step=2, args={"text": "two\nlines"})])
    feeder.send([Sent("actions", value) for value in (None, b"[1]", b"a,b\n1,2", b'{"action":"no session"}')])
    status, folder, out, err = export()
    assert (status, "left out 3 records" in err) == (0, True)

    replayed = folder / "signatures.jsonl"
    assert cli.main([*out.splitlines()[-1].split()[4:], "--grace", "3", "--signatures", str(replayed)]) == 0
    expected = sorted(map(json.loads, lines(replayed)), key=lambda signature: signature["id"])
    assert sorted(each["session_id"] for each in expected if "-" not in each["session_id"]) == [
        "framed",
        "guid",
        "plain",
    ]
    processes.worker(cluster, "--grace", 3)
    until(lambda: len(values(cluster, "signatures")) >= len(expected), 120, pause=1)
    assert sorted(values(cluster, "signatures"), key=lambda signature: signature["id"]) == expected


def test_since_keeps_whole_sessions_and_leaves_out_those_that_were_over(feeder, export):
    now = time.time()
    feeder.send([event("predictions", name, "read", 7200, ts=now - 7200) for name in ("over", "live")])
    feeder.send([event("actions", "over", "read", 7100, ts=now - 7100), event("actions", "live", "read", ts=now)])
    folder = export("--since", "1h")[1]
    for name in ("predictions", "actions"):
        assert [json.loads(line)["session_id"] for line in lines(folder / f"{name}.jsonl.gz")] == ["live"]


def test_baselines_and_reviews_come_too_and_the_files_are_private(cluster, export):
    ensure_topics(cluster, WorkerSettings(partitions=1))
    published = {("a", "1"): b'{"id":\n1}', ("a", "2"): b'{"id":2}'}
    publish_baselines(cluster, WorkerSettings(), published)
    assert read_baselines(cluster) == list(published.values())
    review(cluster, FLAG, "cleared", "ada")
    status, folder, out, _ = export()
    assert (status, f"divmon replay {folder}" in out) == (0, True)
    assert [json.loads(line) for line in lines(folder / "baselines.jsonl")] == [{"id": 1}, {"id": 2}]
    assert [json.loads(line)["review"]["by"] for line in lines(folder / "reviews.jsonl")] == ["ada"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600] * 4


def test_an_export_that_fails_leaves_the_last_one_alone(export, tmp_path):
    (tmp_path / "export").mkdir()
    (last := tmp_path / "export/actions.jsonl.gz").write_text("the last one")
    status, folder, _, err = export()
    assert (status, "there is no topic" in err) == (2, True)
    assert (list(folder.iterdir()), last.read_text()) == ([last], "the last one")
    status, *_, err = export(folder=last)
    assert (status, "cannot write to the folder" in err) == (2, True)
