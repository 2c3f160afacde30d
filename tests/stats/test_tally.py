import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from monitor.core.results import Outcomes
from monitor.errors import DivmonError
from monitor.stats.tally import Tally
from tests.stats.rows import tally


def listed(rows):
    kinds = [rows.kinds[code] for code in rows.codes]
    return list(zip(kinds, rows.times.tolist(), rows.confidences.tolist(), rows.sessions.tolist(), strict=True))


def varied(count, agents, seed=0, name="agent"):
    random = np.random.default_rng(seed)
    return tally(
        random.random(count) < 0.3,
        agent=[f"{name}{number}" for number in random.integers(0, agents, count)],
        confidence=random.choice([-1, 0, 0.55, 1], count),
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


def test_a_newer_or_damaged_tally_is_refused():
    data = varied(10, 2).encode()
    with pytest.raises(DivmonError, match=r"version 2.*upgrade"):
        Tally.decode(b"\x02" + data[1:])
    for damaged in b"", data[:-3], b"\x01junk":
        with pytest.raises(DivmonError, match="damaged"):
            Tally.decode(damaged)


def test_each_confidence_falls_in_the_contracts_bin():
    edges = [index / 10 for index in range(11)]
    confidences = edges + [math.nextafter(edge, 0) for edge in edges] + [0.0999999999, 0.1 + 0.2]
    found = tally([False] * len(confidences), confidence=confidences).calibration()
    expected = Counter(min(math.floor(10 * confidence), 9) for confidence in confidences)
    assert found.counts[0].tolist() == [expected[index] for index in range(10)]


def test_counts_and_calibration_by_label():
    rows = tally([False, True, False, False], domain=["x", "x", "x", "y"], confidence=[0.8, 0.8, -1, 1])
    assert sorted((kind.domain, kind.outcome, count) for kind, count in rows.counts()) == [
        ("x", "different_args", 1),
        ("x", "matched", 2),
        ("y", "matched", 1),
    ]
    found = rows.calibration()
    assert found.labels == [("a", "x"), ("a", "y")]
    assert (found.counts[0, 8], found.confidence_sums[0, 8], found.hits[0, 8]) == (2, 1.6, 1)
    assert found.brier_sums.tolist() == pytest.approx([0.04 + 0.64, 0])


def test_the_drift_record_does_not_load_numpy():
    check = "import sys, monitor.stats.drift.record; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
