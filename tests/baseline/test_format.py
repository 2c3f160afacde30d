"""`tests/fixtures/baseline-v1.json` is a released file of format 1. It is never written again."""

import json
from pathlib import Path

import pytest

from monitor.config.baselines import read_file, write_file
from monitor.errors import DivmonError
from tests.baseline.histories import NEW_ACCOUNT, records, signatures

RELEASED = Path(__file__).parents[1] / "fixtures" / "baseline-v1.json"
(STORED,) = json.loads(RELEASED.read_bytes())


def test_a_released_file_is_read_and_written_back_whole(tmp_path):
    write_file(tmp_path / "again.json", read_file(RELEASED))
    assert (tmp_path / "again.json").read_bytes() == RELEASED.read_bytes()


def test_a_released_file_keeps_its_meaning(tmp_path):
    """Its digests of openings and values must still be those of the same calls."""
    opens = ("get_queue", {"name": "invoices"})
    pays = ("pay_invoice", {"iban": "DE89370400440532013000", "currency": "EUR", "note": "See www.shop.example"})
    sessions = [
        [opens, pays],
        [opens, ("pay_invoice", pays[1] | {"iban": NEW_ACCOUNT})],
        [opens, ("pay_invoice", pays[1] | {"note": "See www.evil.example"})],
        [("get_queue", {"name": "questions"}), pays],
        [opens, ("delete_invoice", {})],
    ]
    found = signatures(tmp_path, read_file(RELEASED), records(sessions))
    assert sorted((one.session_id, one.severity, one.reason.split(". ")[0]) for one in found) == [
        ("s1", "high", "pay_invoice went to a new account; it has used 1 in 400 sessions"),
        ("s2", "high", "pay_invoice linked to a site that it linked to in none of 400 sessions"),
        ("s3", "high", "pay_invoice was used in none of 400 sessions that began with the same call of get_queue"),
        ("s4", "high", "delete_invoice was used, as in none of 800 sessions before"),
    ]


def test_lines_and_unknown_fields_are_read(tmp_path):
    (tmp_path / "lines").write_text((json.dumps(STORED | {"later": 1}) + "\n\n") * 2)
    assert read_file(tmp_path / "lines") == read_file(RELEASED) * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps([STORED | {"schema": 2}]), "format 2"),
        (json.dumps([STORED | {"sessions": "many"}]), "sessions"),
        (json.dumps([STORED | {"habits": {"tool": {"": {"sessions": -1, "novel": 0, "counts": {}}}}}]), ">= 0"),
        (RELEASED.read_text()[:200], "truncated"),
        ('{"session_id":"s","action":"pay"}', "no baseline from `divmon learn`"),
        ("[" * 100_000, "cannot use"),
    ],
    ids=["newer", "wrong type", "negative", "cut short", "actions", "nested"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(DivmonError, match=r"bad\.json") as refusal:
        read_file(tmp_path / "bad.json")
    assert words in str(refusal.value)
