import base64
import json
import sys
import time

import msgspec
import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from monitor import cli
from monitor.config.settings import WorkerSettings
from monitor.kafka.auth.options import client_options
from monitor.kafka.topics import ensure_topics
from tests.kafka.samples import FLAG
from tests.processes import until

HOSTILE = "\x1b[2J\u202eagent\n"
SIGNATURE = {
    "ts": 1767225601.0,
    "session_id": "s1",
    "step": "3",
    "agent": HOSTILE,
    "kind": "different_args",
    "attribution": "model_failure",
    "severity": "low",
    "reason": "read_file was called with another path",
}
SOURCE = {"reason": "not_json", "detail": "the record is not JSON", "topic": "in", "partition": "1", "offset": "7"}


@pytest.fixture
def write(cluster):
    producer = KafkaProducer(**client_options(cluster))

    def written(role, *values, **fields):
        ensure_topics(cluster, WorkerSettings(partitions=1, replication=1), [role])
        for value in values:
            value = json.dumps(value, indent=1).encode() if isinstance(value, dict) else value
            producer.send(cluster.topic(role), value, b"key", **fields).get(30)

    yield written
    producer.close()


@pytest.fixture
def tail(cluster, capsys, monkeypatch):
    """Gives the exit status, the lines of standard output, and standard error."""

    def run(*arguments, terminal=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        status = cli.main(["tail", *arguments, "--no-follow", "--broker", cluster.broker, "--prefix", cluster.prefix])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err

    return run


def test_signatures_as_json_lines_and_on_a_terminal(write, tail):
    other = SIGNATURE | {"session_id": "s2", "agent": "steward", "step": None}
    write("signatures", SIGNATURE, timestamp_ms=int(time.time() - 3600) * 1000)
    write("signatures", b"\xffnot ours", other)
    status, lines, err = tail()
    assert (status, list(map(json.loads, lines))) == (0, [SIGNATURE, other])
    assert "offset 1 is not one of the monitor's" in err
    for selection in (["--session", "s2"], ["--agent", "steward"], ["--since", "10m"]):
        assert list(map(json.loads, tail(*selection)[1])) == [other]

    lines = tail(terminal=True)[1]
    assert lines[0].endswith(r"\x1b[2J\u202eagent\n  s1 step 3  different_args (model_failure): " + SIGNATURE["reason"])
    lines += (in_json := tail("--json", terminal=True)[1])
    assert json.loads(in_json[0]) == SIGNATURE
    assert all(line.isprintable() for line in lines)


def test_flags_and_drift_on_a_terminal(write, tail):
    write("flags", None, SIGNATURE | {"agent": "a", "verdict": "NO_SELF_MODEL", "failure_modes": ["overcommitment"]})
    (line,) = tail("flags", terminal=True)[1]
    assert line.endswith("low   a  s1  NO_SELF_MODEL  overcommitment")
    drift = {"ts": 1e9, "agent": "a", "domain": "mail", "signal": "surprise_rate", "direction": "up"}
    write("drift", drift | {"state": "started", "baseline": 0.02, "current": 0.31, "explanation": {"summary": "why"}})
    (line,) = tail("drift", terminal=True)[1]
    assert line.endswith("started  a/mail  surprise_rate up from 2.0%, now 31.0%: why")


def test_a_time_that_is_printed_is_utc_and_can_be_given_to_since(write, tail, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        now = int(time.time())
        for ts in (now - 7200, now - 60):
            write("signatures", SIGNATURE | {"ts": ts}, timestamp_ms=ts * 1000)
        last = tail(terminal=True)[1][-1]
        assert last.split()[0] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 60))
        assert tail("--since", last.split()[0], terminal=True)[1] == [last]
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_sessions_last_flag_is_its_highest_revision_on_any_partition(cluster, write, tail):
    ensure_topics(cluster, WorkerSettings(partitions=4), ["flags"])
    for partition, revision in enumerate([2, 4, 1, 3]):
        write("flags", msgspec.to_builtins(replace(FLAG, revision=revision)), partition=partition)
    revisions = [json.loads(line)["revision"] for line in tail("flags")[1]]
    assert revisions == sorted(revisions) and revisions[-1] == 4


def test_dead_letters_show_their_contents_only_when_asked(write, tail):
    headers = [(name, text.encode()) for name, text in SOURCE.items()]
    write("dead-letters", b'{"args": hunter2', headers=headers)
    write("dead-letters", b"\xffhunter2", headers=[*headers, ("truncated", b"9000000")])
    piped, shown = tail("dead-letters")[1], tail("dead-letters", terminal=True)[1]
    assert "hunter2" not in "".join(piped + shown)
    first, second = map(json.loads, piped)
    assert first == SOURCE | {
        "type": "dead-letter",
        "ts": first["ts"],
        "partition": 1,
        "offset": 7,
        "bytes": 16,
        "truncated": False,
    }
    assert shown[1].endswith("in partition 1 offset 7 (9,000,000 bytes, cut short)  not_json: the record is not JSON")
    first, second = map(json.loads, tail("dead-letters", "--include-args")[1])
    assert (first["key"], first["value"]) == ("key", '{"args": hunter2')
    assert base64.b64decode(second["value_base64"]) == b"\xffhunter2"
    assert tail("dead-letters", "--include-args", terminal=True)[1][1].endswith(r"\xffhunter2")


def test_wrong_calls_get_one_plain_message(tail):
    for arguments, word in [((), "no topic"), (("--since", "5"), "15m"), (("drift", "--session", "s"), "--session")]:
        status, lines, err = tail(*arguments)
        assert (status, lines, err.count("\n")) == (2, [], 1)
        assert word in err


def test_it_waits_for_the_topic_and_follows_it(cluster, write, processes):
    following = processes.divmon("tail", "--broker", cluster.broker, "--prefix", cluster.prefix)
    until(lambda: "waiting for topic" in following.output)
    write("signatures", SIGNATURE)
    until(lambda: following.output.count("\n") == 2)
    assert json.loads(following.output.splitlines()[1]) == SIGNATURE
    assert following.poll() is None
