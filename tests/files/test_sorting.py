import random
import tempfile
from contextlib import closing

import numpy as np
import pytest

from monitor.errors import DivmonError
from monitor.files import sorting


@pytest.mark.parametrize("seed", range(20))
def test_batches_are_the_stable_sort_cut_into_pieces(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(sorting, "RUN_BYTES", rng.choice((1, 5000, 50_000)))
    monkeypatch.setattr(sorting, "PAGE_BYTES", rng.choice((1, 1000)))
    distinct, rows = rng.choice((1, 5, 1000)), []
    with closing(sorting.Sorter("f8", "ab")) as sorter:
        for label in rng.choices("ab", k=7):
            for _ in range(3):
                lines = np.arange(len(rows), len(rows) + rng.randrange(30))
                keys = [rng.randrange(distinct) for _ in lines]
                texts = [b"%d" % line for line in lines]
                sorter.add(label, keys, texts, lines)
                rows += zip(keys, label * len(keys), lines, texts, strict=True)
        batches = list(sorter.batches(rng.choice((1, 3000))))
    found = []
    for batch in batches:
        parts = {label: list(zip(one.keys, one.lines, one.texts, strict=True)) for label, one in batch.items()}
        assert all(part == sorted(part) for part in parts.values())
        found += sorted((key, label, *rest) for label, part in parts.items() for key, *rest in part)
    assert len(batches) > 5
    assert found == sorted(rows)


def test_a_temporary_folder_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sorting, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with closing(sorting.Sorter("f8")) as sorter, pytest.raises(DivmonError, match=r"gone.*set TMPDIR"):
        sorter.add(None, [1], [b"text"])
        list(sorter.batches(1))
