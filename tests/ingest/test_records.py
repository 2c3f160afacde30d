"""The order in which the rows of `POST /v1/records` go to Kafka."""

import json

import pytest

from monitor.core.rules import Rules
from monitor.ingest.otlp.records import RecordReader


def writes(*pairs):
    """How many rows each write has, of those that wait for one another."""
    rows = []
    for predicted, done in pairs:
        call = {"session_id": "s", "action": "pay", "args": {"to": "ann"}} | predicted
        rows += [call | {"type": "prediction"}, call | {"type": "action"} | done]
    load, answer = RecordReader(Rules()).read("\n".join(map(json.dumps, rows)).encode())
    assert answer["rejected"] == 0
    return [len(wave) for wave in load.waves if wave]


@pytest.mark.parametrize("stepped", [False, True])
def test_a_run_of_hits_goes_in_two_writes(stepped):
    assert writes(*[({"step": step if stepped else None}, {}) for step in range(40)]) == [40, 40]


@pytest.mark.parametrize("done", [{"args": {"to": "eve"}}, {"action": "read"}, {"refused": True}, {"agent": "other"}])
def test_no_later_prediction_gets_ahead_of_a_call_that_is_no_hit(done):
    assert writes(({}, done), ({}, {})) == [1, 1, 1, 1]


def test_a_call_without_arguments_could_match_a_later_prediction_more_closely():
    assert writes(({"args": None}, {}), ({}, {})) == [1, 1, 1, 1]


def test_a_step_that_is_used_again_keeps_its_place():
    assert writes(({"step": 1}, {}), ({"step": 1}, {})) == [1, 1, 1, 1]
