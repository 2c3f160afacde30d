"""`tests/fixtures/baseline-v*.json` are released files. They are never written again."""

import json
from pathlib import Path

import pytest

from monitor.config.baselines import read_file, write_file
from monitor.errors import DivmonError
from tests.baseline.histories import ACCOUNTS, NEW_ACCOUNT, records, signatures

FIRST, SECOND = (Path(__file__).parents[1] / "fixtures" / f"baseline-v{n}.json" for n in (1, 2))
(STORED,) = json.loads(SECOND.read_bytes())
OPENS = ("get_queue", {"name": "invoices"})
PAYS = {"iban": ACCOUNTS[0], "currency": "EUR", "note": "See www.shop.example"}


def high(folder, baselines, sessions, plan=()):
    found = signatures(folder, baselines, records(sessions), plan)
    return {one.session_id: one.reason for one in found if one.severity == "high"}


def test_a_file_is_read_and_written_back_whole(tmp_path):
    write_file(tmp_path / "again.json", read_file(SECOND))
    assert (tmp_path / "again.json").read_bytes() == SECOND.read_bytes()


@pytest.mark.parametrize("saved_again", [False, True])
def test_format_1_still_judges(tmp_path, saved_again):
    write_file(tmp_path / "again.json", read_file(FIRST))
    sessions = [
        [OPENS, ("pay_invoice", PAYS), ("send_email", {"to": "new@shop.example"})],
        [OPENS, ("pay_invoice", PAYS | {"iban": NEW_ACCOUNT})],
        [OPENS, ("pay_invoice", PAYS | {"note": "See www.evil.example"})],
        [OPENS, ("delete_invoice", {})],
    ]
    assert high(tmp_path, read_file(tmp_path / "again.json" if saved_again else FIRST), sessions) == {
        "s1": "pay_invoice went to an account that none of the 400 past sessions that called it had",
        "s2": "pay_invoice mentioned a site that none of the 400 past sessions that called it had",
        "s3": "delete_invoice destroys something, and none of the agent's 800 past sessions used it",
    }


def test_format_1_vouches_for_a_tool_but_not_for_its_gravest_operations(tmp_path):
    (tmp_path / "shell.json").write_text(FIRST.read_text().replace("get_queue", "bash"))
    sessions = [[("bash", {"command": command})] for command in ("make test", "git push", "rm -rf ~")]
    assert list(high(tmp_path, read_file(tmp_path / "shell.json"), sessions)) == ["s2"]


def test_format_2_keeps_its_meaning(tmp_path):
    """Its digests, origins and misses must still be those of the same calls."""
    field, text = ({"from": source, "action": "get_queue"} for source in ("field", "text"))
    sessions = [
        [OPENS, ("pay_invoice", PAYS, {"iban": field, "currency": text}), ("close_ticket", {})],
        [OPENS, ("pay_invoice", PAYS | {"iban": NEW_ACCOUNT}, {"iban": text})],
        [OPENS, ("pay_invoice", PAYS | {"currency": "XBT"}, {"iban": field, "currency": text})],
    ]
    assert sorted(high(tmp_path, read_file(SECOND), sessions)) == ["s1", "s2"]
    plan = records([[("pay_invoice", {})]] * 3, start=1_767_225_599)
    assert sorted(high(tmp_path, read_file(SECOND), sessions, plan)) == ["s1", "s2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_lines_unknown_fields_and_any_unicode_encoding_are_read(tmp_path, encoding):
    (tmp_path / "lines").write_text((json.dumps(STORED | {"later": 1}) + "\r\n\n") * 2, encoding)
    assert read_file(tmp_path / "lines") == read_file(SECOND) * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps([STORED | {"schema": 3}]), "format 3"),
        (json.dumps([STORED | {"sessions": "many"}]), "sessions"),
        (json.dumps([STORED | {"habits": {"form": {"": {"sessions": -1, "novel": 0, "counts": {}}}}}]), ">= 0"),
        (SECOND.read_text()[:200], "truncated"),
        ('{"session_id":"s","action":"pay"}', "no baseline from `divmon learn`"),
        ("[" * 100_000, "cannot use"),
        ('[{"agent": "bär"}]', "not text in UTF-8"),
    ],
    ids=["newer", "wrong type", "negative", "cut short", "actions", "nested", "latin-1"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text, "latin-1")
    with pytest.raises(DivmonError, match=r"bad\.json") as refusal:
        read_file(tmp_path / "bad.json")
    assert words in str(refusal.value)
