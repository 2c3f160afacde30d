import json

import msgspec

from monitor.core.records.flags import Flag
from monitor.doctor import behavior
from monitor.files.replay import replay
from monitor.kafka.reader import KafkaRecord
from tests.files import samples


def flags_of(tmp_path, tools):
    """Each session plans to read, and then calls one of `tools`."""
    plans = [{"session_id": n, "ts": n, "agent": "clerk", "action": "read"} for n in range(len(tools))]
    calls = [plan | {"ts": plan["ts"] + 0.5, "action": tool} for plan, tool in zip(plans, tools, strict=True)]
    flags: list[Flag] = []
    replay(*samples.saved(tmp_path, plans, calls), each=lambda results: flags.extend(results.flags))
    return flags


def messages(flags, *others):
    keyed = [*((flag.session_id.encode(), msgspec.json.encode(flag)) for flag in flags), *others]
    records = [
        KafkaRecord(role="flags", partition=0, offset=n, time=n, key=key, value=value, headers=())
        for n, (key, value) in enumerate(keyed)
    ]
    return [f"{finding.level} {finding.message}" for finding in behavior.high_sessions(records)]


def test_high_sessions_are_named_newest_first_by_their_latest_flag(tmp_path):
    flags = flags_of(tmp_path, ["read", "delete_file", "send_money", "send_money"])
    cleared = json.loads(msgspec.json.encode(next(one for one in flags if one.session_id == "3"))) | {"severity": "low"}
    assert messages(flags, (b"3", json.dumps(cleared).encode()), (b"stray", b"?")) == [
        "warn 2 (agent clerk) is high: send_money was never planned, and it moves money",
        "warn 1 (agent clerk) is high: delete_file was never planned, and it destroys something",
        "warn 2 of the 4 sessions whose flags changed last are high",
    ]


def test_without_flags_nothing_is_called_healthy(tmp_path):
    assert messages([]) == []
    assert messages(flags_of(tmp_path, ["read"])) == ["ok none is high among the 1 whose flags changed last"]
