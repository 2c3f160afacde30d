import json
import time

import pytest
from kafka.partitioner.default import murmur2

from monitor.broker.writer import Publisher
from monitor.cli import main, send
from monitor.core.rules import Rules
from monitor.files import sorting
from monitor.files.replay import replay
from monitor.kafka.reader import Reader
from tests.files import samples
from tests.processes import free_port, until


def run(cluster, *arguments):
    return main(["send", *map(str, arguments), "--broker", cluster.broker, "--prefix", cluster.prefix])


def published(cluster):
    with Reader(cluster, ["predictions", "actions"]) as reader:
        return [record for batch in reader.backlog() for record in batch]


def test_records_arrive_as_they_are_keyed_placed_in_order_and_stamped_now(cluster, tmp_path, capsys):
    predictions, actions = samples.untidy(0, 200)
    large = {**actions[0], "args": {"text": "x" * 1_000_000}}
    paths = samples.saved(tmp_path, [*predictions, {"ts": 1}], [*actions, large])
    began = time.time()
    assert run(cluster, *paths, "--partitions", 3) == 0
    out, err = capsys.readouterr()
    assert out == f"Sent 220 records to {cluster.prefix}.predictions and 221 to {cluster.prefix}.actions; 1 rejected.\n"
    assert f"{paths[0]} line 221: " in err

    found = published(cluster)
    for role, records in (("predictions", predictions), ("actions", [*actions, large])):
        for partition in range(3):
            keyed = ((str(one["session_id"]).encode(), one) for one in sorted(records, key=lambda one: one["ts"]))
            assert [(one.key, one.value) for one in found if (one.role, one.partition) == (role, partition)] == [
                (key, json.dumps(one).encode()) for key, one in keyed if (murmur2(key) & 0x7FFFFFFF) % 3 == partition
            ]
    assert all(began - 1 < one.time < time.time() + 1 for one in found)


def test_no_prediction_is_sent_after_an_action_that_it_precedes(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "PAGE_BYTES", 2000)
    monkeypatch.setattr(send, "BATCH_BYTES", 20_000)
    publish, newest_action, calls = Publisher.publish, [-1], []

    def watched(self, stream, records):
        times = [json.loads(value)["ts"] for _, value in records]
        if stream == "actions":
            newest_action.extend(times)
        else:
            calls.append(all(ts > max(newest_action) for ts in times))
        publish(self, stream, records)

    monkeypatch.setattr(Publisher, "publish", watched)
    assert run(cluster, *samples.saved(tmp_path, *samples.untidy(1))) == 0
    assert len(calls) > 5
    assert all(calls)
    assert len(published(cluster)) == 1280


def test_a_worker_signs_what_replay_does(cluster, processes, tmp_path):
    paths = samples.saved(tmp_path, *samples.simulated(40))
    expected = []
    replay(*paths, Rules(grace=2, session_ttl=3), each=lambda results: expected.extend(results.signatures))
    processes.worker(cluster, "--grace", 2, "--session-ttl", 3)
    assert run(cluster, *paths) == 0
    found = []
    with Reader(cluster, ["signatures"]) as reader:
        until(lambda: found.extend(reader.poll()) or len(found) >= len(expected), pause=0)
    assert sorted(json.loads(one.value)["id"] for one in found) == sorted(one.id for one in expected)


@pytest.mark.parametrize("fault", ["swapped", "cut short"])
def test_nothing_is_sent_from_files_that_cannot_be_used(cluster, tmp_path, capsys, fault):
    paths = samples.saved(tmp_path, *samples.pairs(8))
    if fault == "cut short":
        paths[1].write_text(json.dumps(samples.pairs(8)[1])[:-20])
    assert run(cluster, *(paths[::-1] if fault == "swapped" else paths)) == 2
    assert fault in capsys.readouterr().err
    assert not published(cluster)


def test_an_absent_broker_gets_one_message(tmp_path, capsys):
    address = f"127.0.0.1:{free_port()}"
    assert main(["send", *map(str, samples.saved(tmp_path, *samples.pairs(1))), "--broker", address]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert address in message
