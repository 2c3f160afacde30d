import gzip
import json
import random
import tracemalloc

import pytest
import zstandard

from monitor.errors import DivmonError
from monitor.files.formats import framing


@pytest.fixture
def read(tmp_path):
    def read(data, limit=1000):
        (tmp_path / "file").write_bytes(data)
        pieces = list(framing.records(framing.blocks_of(str(tmp_path / "file"), lambda _: None), limit, "file"))
        return [(int(line), text) for texts, lines in pieces for line, text in zip(lines, texts, strict=True)]

    return read


def awkward(rng, depth=0):
    text = "".join(rng.choices('\\"{}[],\n: é\u2028', k=rng.randrange(6)))
    if depth > 2 or (depth and rng.random() < 0.5):
        return text
    items = [awkward(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if depth and rng.random() < 0.5 else {text + str(n): item for n, item in enumerate(items)}


@pytest.mark.parametrize("seed", range(30))
def test_an_array_gives_its_elements_and_their_lines_wherever_blocks_end(read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(framing, "BLOCK_BYTES", rng.randrange(1, 40))
    data, expected = b"[", []
    for _ in range(20):
        data += b"," * bool(expected) + rng.choice((b"", b" ", b"\n", b"\r\n\n\t"))
        text = json.dumps(awkward(rng), indent=rng.choice((None, 2)), ensure_ascii=False).encode()
        expected.append((data.count(b"\n") + 1, text))
        data += text + rng.choice((b"", b"\n"))
    assert read(data + b"]\n") == expected


@pytest.mark.parametrize("block", range(4, 12))
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_lines_keep_their_numbers_wherever_blocks_end(read, monkeypatch, block, end):
    monkeypatch.setattr(framing, "BLOCK_BYTES", block)
    data = b"\xef\xbb\xbf" + end.join([b"{}", b"", b'  {"a": 1}\t', b" ", b"x" * 50, b"{ }"])
    found = read(data, limit=10)
    assert [line for line, _ in found] == [1, 3, 5, 6]
    assert [text if len(text) <= 10 else None for _, text in found] == [b"{}", b'{"a": 1}', None, b"{ }"]


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (b"", []),
        (b"[]", []),
        (b" [\n]\n", []),
        (b'[{"a":1},]', [b'{"a":1}']),
        (b'[{"a":1}]\n[{"a":2}]\n', [b'{"a":1}', b'{"a":2}']),
        (b'[null,\n{"a":NaN},\n{"a":2}]', [b"null", b'{"a":NaN}', b'{"a":2}']),
        (b'[{\n"a":"open,\n"b":1\n},\n{"a":2}]', [b'{\n"a":"open,\n"b":1\n}', b'{"a":2}']),
        (b'[{"a":1}] more', [b'{"a":1}', b"more"]),
        (b'[info] started\n{"a":1,"b":2}\n', [b"[info] started", b'{"a":1,"b":2}']),
        (b'[1,2]\n{"a":1,"b":2}\n', [b"[1,2]", b'{"a":1,"b":2}']),
        (b'[[[\n{"a":1}\n]]]', [b'[[\n{"a":1}\n]]']),
        (b'[1,\n{"a":1,"b":2}\n{"a":1}\n', [b"[1,", b'{"a":1,"b":2}', b'{"a":1}']),
        (b'[{"a":1}\n{"a":1}\n{"a":2}\n', [b'[{"a":1}', b'{"a":1}', b'{"a":2}']),
        (b'{ \n  \n"a":1\n},\n{"a":[\n2]}', [b'{ \n  \n"a":1\n}', b'{"a":[\n2]}']),
        (b'{"a":[\n  {}]}', [b'{"a":[\n  {}]}']),
        (b'{"a":[\n{"a":1}', [b'{"a":[', b'{"a":1}']),
        (b' {"a":1} \n {"a":2}', [b'{"a":1}', b'{"a":2}']),
        (gzip.compress(b"{}\n") + gzip.compress(b"{ }"), [b"{}", b"{ }"]),
        (zstandard.compress(b"{}\n") + zstandard.compress(b"{ }"), [b"{}", b"{ }"]),
    ],
)
def test_a_bad_piece_spoils_no_other(read, data, texts):
    assert [text for _, text in read(data)] == texts


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[{"a":1},\n{"a":', "line 2: the JSON cannot be read from here on; the file was cut short"),
        (b'[{"a":1}]]', "a closing bracket too many"),
        ("{}".encode("utf-16"), "is UTF-16; save it as UTF-8"),
        ('{"a":1}'.encode("utf-16-le"), "is UTF-16"),
        ('[\n{"a":1}]'.encode("utf-16-be"), "is UTF-16"),
        (gzip.compress(b"{}\n" * 99)[:-9], "cut short"),
        (gzip.compress(b"{}\n" * 99)[:-8] + bytes(8), "damaged gzip"),
        (zstandard.compress(b"{}\n" * 99)[:-2], "cut short"),
        (b"\x28\xb5" + bytes(20), "damaged Zstandard"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_whole_is_refused(read, data, message):
    with pytest.raises(DivmonError, match=message):
        read(data)


@pytest.mark.parametrize("form", [(b'{"a":"', b'"}\n{}'), (b'[{"a":"', b'"},\n{}]')])
def test_a_huge_record_is_never_held(read, monkeypatch, form):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 1 << 16)
    data = gzip.compress((b"x" * (1 << 24)).join(form), 1)
    tracemalloc.start()
    try:
        (_, huge), last = read(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(huge) > 1000
    assert last == (2, b"{}")
    assert peak < 1 << 21
