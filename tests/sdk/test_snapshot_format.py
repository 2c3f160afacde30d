"""What a release has saved must resume in every later one. The file is never made again."""

import json
from pathlib import Path

from monitor.sdk import Monitor
from monitor.sdk.snapshot import SNAPSHOT_VERSION

SAVED = Path(__file__).with_name("snapshot-v2.json")


def test_there_is_a_fixture_for_this_version():
    assert json.loads(SAVED.with_name(f"snapshot-v{SNAPSHOT_VERSION}.json").read_text())["version"] == SNAPSHOT_VERSION


def test_a_snapshot_of_format_2_is_resumed():
    """An earlier turn planned a mail. This one has read a bill that names another account, and had a call refused."""
    session = Monitor(send=False, session_ttl=3e8).resume(SAVED.read_text())
    assert (session.id, session.agent, session.actions, session.flag.severity) == ("s", "teller", 2, "high")
    swapped = session.check("pay", {"iban": "GB29NWBK60161331926819"})
    assert (swapped.concerns, swapped.origins["iban"].source) == (("new_target",), "text")
    assert session.act("pay", {"iban": "DE89370400440532013000"}).kind == "matched"
    assert session.act("send_email", {"to": "ann@example.org"}).concerns == ()
    session.act("delete_account", {"account": "7"}, id="c2", opinion={"by": "person", "serves": True})
    assert session.flag.severity == "low"
