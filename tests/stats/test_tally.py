import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from monitor.core.results import OutcomeKey, Outcomes
from monitor.errors import DivmonError
from monitor.stats.rates.totals import Totals
from monitor.stats.tally import Tally, session_hash
from tests.stats.rows import tally


def listed(rows):
    kinds = [rows.kinds[code] for code in rows.codes]
    columns = rows.times, rows.confidences, rows.sessions, rows.starts, rows.stamps
    return list(zip(kinds, *(column.tolist() for column in columns), strict=True))


def varied(count, agents, seed=0, name="agent"):
    random = np.random.default_rng(seed)
    return tally(
        random.random(count) < 0.3,
        agent=[f"{name}{number}" for number in random.integers(0, agents, count)],
        confidence=random.choice([-1, 0, 0.55, 1], count),
        start=np.arange(count) // 7,
        wait=random.choice([0, 0, 30], count),
        version=random.choice([None, "v2"], count),
    )


@pytest.mark.parametrize(("count", "agents"), [(0, 1), (1, 1), (255, 1), (256, 1000), (70_000, 3)])
def test_encoding_loses_nothing(count, agents):
    rows = varied(count, agents)
    assert listed(Tally.decode(rows.encode())) == listed(rows)


def test_concat_keeps_rows_and_merges_kinds():
    parts = [varied(50, 3, 1), Tally.of(Outcomes()), varied(70, 5, 2)]
    whole = Tally.concat(parts)
    assert listed(whole) == listed(parts[0]) + listed(parts[2])
    assert len(whole.kinds) == len(set(whole.kinds))
    assert len(Tally.concat([])) == 0


@pytest.mark.parametrize(
    ("count", "agents", "name"), [(80_000, 4, "a"), (2000, 2000, "語" * 1000)], ids=["rows", "names"]
)
def test_split_gives_small_pieces_in_order_by_partition(count, agents, name):
    rows = varied(count, agents, name=name)
    pieces = list(rows.split(lambda agent: int(agent[-1]) % 2))
    assert len(pieces) > 2
    assert max(len(piece.encode()) for _, piece in pieces) < 500_000
    for partition in 0, 1:
        found = [row for number, piece in pieces if number == partition for row in listed(piece)]
        assert found == [row for row in listed(rows) if int(row[0].agent[-1]) % 2 == partition]


def test_each_row_has_its_runs_start_and_its_own_stamp():
    kind = OutcomeKey("a", "d", "m", "read", "matched", None, True)
    rows = Tally.of(Outcomes([kind], [0] * 3, [5.0, 6.0, 8.0], [-1.0] * 3, ["s", "s"], [2, 3], [4.0, 7.0], {1: 5.5}))
    assert (rows.starts.tolist(), rows.stamps.tolist()) == ([4, 4, 7], [5, 5.5, 8])


def test_a_tally_of_the_first_format_still_opens():
    old = Tally.decode((Path(__file__).parent / "tally-1.bin").read_bytes())
    read = OutcomeKey("steward", "coding", "planner", "read_file", "matched", True, True)
    mail = OutcomeKey("steward", "coding", "planner", "send_email", "unpredicted_action", None, True)
    for rows in old, Tally.decode(old.encode()):
        assert [rows.kinds[code] for code in rows.codes] == [read, mail, read]
        assert rows.times.tolist() == rows.stamps.tolist() == [10, 41, 12.5]
        assert rows.confidences.clip(-1).tolist() == [800_000_000, -1, 500_000_000]
        assert rows.sessions.tolist() == list(map(session_hash, ["s1", "s1", "s2"]))
        assert np.isnan(rows.starts).all()


def test_a_tally_of_the_second_format_opens():
    rows = Tally.decode((Path(__file__).parent / "tally-2.bin").read_bytes())
    assert rows.kinds[0][7:] == ("v2", "acts", "name", "masked", True, False)
    assert (rows.times.tolist(), rows.starts.tolist(), rows.stamps.tolist()) == ([10, 41], [9, 9], [10, 11])


def test_a_tally_of_the_third_format_opens():
    (kind,) = Tally.decode((Path(__file__).parent / "tally-3.bin").read_bytes()).kinds
    assert (kind.outcome, kind.effect, kind.rated) == ("unpredicted_action", "writes", False)


def test_a_newer_or_damaged_tally_is_refused():
    data = tally([True], wait=30).encode()
    with pytest.raises(DivmonError, match=r"format 4.*upgrade"):
        Tally.decode(b"\x04" + data[1:])
    for damaged in b"", data[:-3], b"\x01junk", b'{"a": 1}', data[:-8] + b"\xff" * 8:
        with pytest.raises(DivmonError, match="damaged"):
            Tally.decode(damaged)


def test_each_confidence_falls_in_the_contracts_bin():
    edges = [index / 10 for index in range(11)]
    confidences = edges + [math.nextafter(edge, 0) for edge in edges] + [0.0999999999, 0.1 + 0.2]
    found = tally([False] * len(confidences), confidence=confidences).calibration()
    assert found.bins.tolist() == [min(math.floor(10 * confidence), 9) for confidence in confidences]


def test_counts_and_calibration_by_label():
    rows = tally([False, True, False, False], domain=["x", "x", "x", "y"], confidence=[0.8, 0.8, -1, 1])
    assert sorted((kind.domain, kind.outcome, count) for kind, count in rows.counts()) == [
        ("x", "different_args", 1),
        ("x", "matched", 2),
        ("y", "matched", 1),
    ]
    found = rows.calibration()
    assert found.rows.tolist() == [True, True, False, True]
    assert found.addends[:3].tolist() == [[1, 1, 1], [8e8, 8e8, 1e9], [1, 0, 1]]
    assert found.addends[3].tolist() == pytest.approx([0.04, 0.64, 0])


def test_a_call_that_was_judged_by_no_model_enters_no_rate():
    rows = tally([False, True, True])
    rows.kinds.append(rows.kinds[rows.codes[2]]._replace(outcome="unpredicted_action", rated=False))
    rows.codes[2] = len(rows.kinds) - 1
    totals = Totals()
    totals.add(rows)
    figures = totals.summary().overall
    assert (figures.outcomes["unpredicted_action"], figures.judged, figures.surprise_rate) == (1, 2, 0.5)


def test_the_drift_record_does_not_load_numpy():
    check = "import sys, monitor.stats.drift.record; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
