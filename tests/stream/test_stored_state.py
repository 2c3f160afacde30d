"""What a released worker has stored must open in every later one. The fixtures are never made again.

A fixture has the internal topics as a worker left them, the input that followed, and what came of it.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from monitor.stream.state.changelog import VERSION
from tests.faults.traffic import sent

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("state-v*.json"))
# The release that wrote format 1 took this action for a duplicate, though it only reuses an earlier call's id.
NO_LONGER_DUPLICATES = {"state-v1": {"49d98229dce531c96a604cfcdb9f89ad": "model_failure"}}
# The release that wrote format 2 knew no effect between reading and acting. These tools now only write.
NO_LONGER_ACTS = {"state-v2": ("write", "shell")}


def stored_records(fixture):
    return [(role, n, key and b64decode(key), value and b64decode(value)) for role, n, key, value in fixture["records"]]


def assert_as_recorded(path, signatures, flags, duplicates):
    fixture, more = json.loads(path.read_text()), NO_LONGER_DUPLICATES.get(path.stem, {})
    found = sorted((signature["id"], signature["attribution"]) for signature in signatures)
    assert found == sorted((fixture["signatures"] | more).items())
    assert duplicates == fixture["duplicates"] - len(more)
    last = {flag["session_id"]: [flag["verdict"], flag["severity"], flag["failure_modes"]] for flag in flags}
    if path.stem == "state-v1":  # that release had no such concern
        for signature in signatures:
            if "unplanned_effect" in signature["concerns"]:
                fixture["last flags"][signature["session_id"]][1] = "high"
    else:
        for signature in signatures:
            if (
                signature["observed_action"] in NO_LONGER_ACTS.get(path.stem, ())
                and signature["id"] in fixture["concerns"]
            ):
                kept = [concern for concern in fixture["concerns"].pop(signature["id"]) if concern == "anomaly"]
                fixture["concerns"] |= {signature["id"]: kept} if kept else {}
                for standings in (last, fixture["last flags"]):
                    standings.pop(signature["session_id"], None)
        assert len(last) > 25
        assert {each["id"]: each["concerns"] for each in signatures if each["concerns"]} == fixture["concerns"]
    assert last == fixture["last flags"]


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_released_state_opens_whole(deploy, path, restarts):
    """After a restart, the shards hold entries of the fixture's format under a head of today's."""
    fixture = json.loads(path.read_text())
    deployment = deploy(grace=float(fixture["flags"][1]))
    for role, partition, key, value in stored_records(fixture):
        deployment.put(role, key, value, partition)
    deployment.send(map(sent, fixture["later input"]))
    for _ in range(restarts):
        worker = deployment.start(wait=False)
        restoring = worker.worker.assignment.restoring
        deployment.until(lambda each=restoring: each and all(task.done() for task in each.values()), step=0.001)
        deployment.kill(worker)
    worker = deployment.start()
    deployment.until(lambda: not worker.status.sessions, step=1)
    duplicates = worker.metric("divmon_outcomes_total", outcome="duplicate")
    assert_as_recorded(path, deployment.values("signatures"), deployment.values("flags"), duplicates)
    assert not worker.metric("divmon_stray_records_total")


def test_there_is_a_fixture_for_this_version():
    assert f"state-v{VERSION}" in [path.stem for path in FIXTURES]


def test_a_head_of_format_1_tells_which_input_its_deployment_reads(deploy):
    deployment = deploy()
    head = {"version": 1, "homes": 2, "input_partitions": {"divmon.predictions": 2, "other": 2}}
    deployment.put("state", b"head", json.dumps(head).encode())
    worker = deployment.start(wait=False)
    assert "it has other where this worker has divmon.actions" in str(deployment.until(lambda: worker.error))
