import enum
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from random import Random

import numpy
import pytest

from monitor.sdk import Monitor
from tests.sdk.records import replayed, written

KEY = "0123456789abcdef"


@dataclass
class Point:
    x: int


class Colour(enum.StrEnum):
    RED = "red"


class Hostile:
    def __str__(self):
        raise RuntimeError


def nested(depth, leaf=0):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def cycle():
    value = []
    value.append(value)
    return value


def kinds(folder, pairs, **options):
    """Each pair's outcome in process, having checked that the monitor accepts every record and agrees."""
    monitor = Monitor(folder=folder, **options)
    with monitor.session() as session:
        outcomes = []
        for predicted, observed in pairs:
            session.predict("a", predicted)
            outcomes.append(session.act("a", observed).kind)
    assert monitor.flush() and not monitor.dropped
    found = replayed(folder)
    assert not found.problems and found.signatures == session.signatures
    return outcomes


@pytest.mark.parametrize("options", [{}, {"hash_key": KEY}], ids=["plain", "hashed"])
def test_python_values_equal_their_json(tmp_path, options):
    pairs = [
        ("a/b", Path("a/b")),
        ({"x": 1}, Point(1)),
        ("red", Colour.RED),
        ("2026-01-02", date(2026, 1, 2)),
        ([1, 2], (1.0, 2)),
        ({8, 0}, {0, 8}),
        ([1, 2], numpy.array([1, 2])),
        (0.5, numpy.float64(0.5)),
        ({"1": 2}, {1: 2}),
        (object(), object()),
        (cycle(), cycle()),
        (Hostile(), Hostile()),
        ("\ud800", "\ud800"),
        (10**5000, 10**5000),
        (float("nan"), "NaN"),
        ([None, float("-inf")], [None, "-Infinity"]),
        (nested(62), nested(62)),
        (nested(63), nested(63)),
        (nested(5000), nested(5000)),
    ]
    same = [({"v": ours, "n": 1}, {"v": theirs, "n": 1}) for ours, theirs in pairs]
    other = [({"v": ours, "n": 1}, {"v": theirs, "n": 2}) for ours, theirs in pairs]
    assert kinds(tmp_path, same + other, **options) == ["matched"] * len(pairs) + ["different_args"] * len(pairs)


def test_arguments_past_the_limits_are_still_compared(tmp_path):
    huge = "x" * 3_000_000
    pairs = [
        ({"text": huge}, {"text": huge, "more": 1}),
        ({"text": huge}, {"text": huge + "y"}),
        ({"to": "ann"}, {"to": "eve", "padding": huge}),
        ({"to": "ann"}, {"to": "eve", "padding": nested(100)}),
        ({"to": "ann"}, {"to": "eve", **{f"p{n}": huge[:100_000] for n in range(20)}}),
        ({"v": nested(100, 1)}, {"v": nested(100, 2)}),
    ]
    assert kinds(tmp_path, pairs) == ["matched"] + ["different_args"] * 5


def test_hashes_compare_as_their_values_do(tmp_path):
    random = Random(5)

    def value(depth=0):
        match random.randrange(4 if depth < 2 else 2):
            case 2:
                return [value(depth + 1) for _ in range(random.randrange(2))]
            case 3:
                return {key: value(depth + 1) for key in random.sample("ab", random.randrange(3))}
        return random.choice([None, 0, -0.0, 1, 1.0, True, False, "1", 1.5, 2**53 + 1, float(2**53), 1e22, 10**22])

    pairs = [({"v": value()}, {"v": value()}) for _ in range(3000)]
    pairs += [({"v": {"a": 1, "b": 2}}, '{"v": {"b": 2.0, "a": 1}}'), ("text", "text"), ({"v": 1}, None)]
    sessions = [Monitor(send=False, **options).session() for options in ({}, {"hash_key": KEY})]
    plain, hashed = ([(s.predict("a", ours), s.act("a", theirs).kind) for ours, theirs in pairs] for s in sessions)
    assert plain == hashed and 100 < plain.count((None, "matched")) < 2900


def test_no_value_leaves_with_a_key(tmp_path):
    secrets = [{"a": "secret", "b": "secret"}, '{"a": "secret"}', "secret", {"a": [{"secret": cycle()}]}]
    for key in (KEY, KEY.upper()):
        kinds(tmp_path / key, [(secret, secret) for secret in secrets], hash_key=key)
        assert not any(b"secret" in path.read_bytes() for path in (tmp_path / key).iterdir())
    first, second = (written(tmp_path / key, "actions")[0]["args"] for key in (KEY, KEY.upper()))
    assert len({*first.values(), *second.values()}) == 4


def test_no_name_or_label_breaks_a_call_or_is_rejected(tmp_path):
    odd = [None, "", "é" * 2000, "\ud800", 7, 1.5, 3.0, True, 10**30, float("nan"), b"x", Colour.RED, Hostile(), [], {}]
    monitor = Monitor(folder=tmp_path)
    sessions = []
    for value in odd:
        with monitor.session(value, agent=value, domain=value, model_id=value, behaviors=[value]) as session:
            session.predict(value, value, confidence=value, step=value, domain=value, exact=value)
            kind = "matched" if isinstance(value, str) and value else "different_action"
            assert session.check(value, value, step=value).kind == kind
            assert session.act(value, value, step=value, domain=value, id=value).kind == kind
            session.plan(value)
            session.revise([value])
            session.attribute(value, value)
            session.explain(value)
        sessions.append(session)
    monitor.flush()
    found = replayed(tmp_path)
    assert not found.problems and found.outcomes["matched"] + found.outcomes["different_action"] == len(odd)
    assert {s.id: s for s in found.signatures} == {s.id: s for session in sessions for s in session.signatures}
