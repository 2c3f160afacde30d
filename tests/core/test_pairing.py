import hashlib
import json
import tracemalloc
from itertools import count
from random import Random

import msgspec
import pytest

from monitor.core.analyzer import Analyzer
from monitor.core.decode import Decoder
from monitor.core.pairing import matching
from monitor.core.pairing.plan_index import MOST_TRIED
from monitor.core.profiles import Profiles
from monitor.core.results import Received, Results
from monitor.core.rules import Profile, Rules, ToolRule
from monitor.core.session import SessionState
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, humility, replay


def outcome(predicted, observed, rules=None, **prediction):
    (only,) = replay(P(1, args=predicted, **prediction), A(2, args=observed), rules=rules).outcomes
    return only


@pytest.mark.parametrize(
    ("predicted", "observed"),
    [
        ({"n": 10}, {"n": 10.0}),
        ({"a": {"x": 1, "y": [2]}}, {"a": {"y": [2.0], "x": 1}}),
        ({"a": None}, {}),
        ({"a": 1}, {"a": 1, "further": 2}),
        ({"a": 1}, None),
        (None, {"a": 1}),
        ({"a": 1}, '{"a": 1}'),
        ({"value": "{broken"}, "{broken"),
        ({"value": [1]}, [1]),
    ],
)
def test_arguments_that_match(predicted, observed):
    assert outcome(predicted, observed) == "matched"


@pytest.mark.parametrize(
    ("predicted", "observed"),
    [
        ({"a": True}, {"a": 1}),
        ({"a": [[0]]}, {"a": [[False]]}),
        ({"a": "1"}, {"a": 1}),
        ({"a": 2**53 + 1}, {"a": 2**53}),
        ({"a": {"x": 1}}, {"a": {"x": 1, "y": 2}}),
        ({"a": {"x": None}}, {"a": {}}),
        ({"a": []}, {"a": {}}),
        ({"a": None}, {"a": 0}),
        ({"a": 1}, {}),
    ],
)
def test_arguments_that_differ(predicted, observed):
    assert outcome(predicted, observed) == "different_args"


def test_an_exact_prediction_allows_no_further_arguments_but_null_ones():
    assert outcome({"a": 1}, {"a": 1, "b": 2}, exact=True) == "different_args"
    assert outcome({"a": 1}, {"a": 1, "b": None}, exact=True) == "matched"


@pytest.mark.parametrize(
    ("rule", "observed", "expected"),
    [
        (ToolRule(args="ignore"), {"a": 2}, "matched"),
        (ToolRule(ignore_args=frozenset("a")), {"a": 2, "b": 1}, "matched"),
        (ToolRule(ignore_args=frozenset("a")), {"a": 2, "b": 2}, "different_args"),
        (ToolRule(args="exact"), {"a": 1, "b": 1, "c": 1}, "different_args"),
        (ToolRule(args="exact", ignore_args=frozenset("c")), {"a": 1, "b": 1, "c": 1}, "matched"),
    ],
)
def test_tool_rules(rule, observed, expected):
    assert outcome({"a": 1, "b": 1}, observed, Rules(tools={"a": rule})) == expected


def test_an_agents_tool_rule_comes_before_the_fleets_and_applies_to_no_other_agent():
    rules = Rules(tools={"*": ToolRule(args="exact")}, agents={"an*": Profile(tools={"a": ToolRule(args="ignore")})})
    assert outcome({}, {"x": 1}, rules, agent="ann") == "matched"
    assert outcome({}, {"x": 1}, rules, agent="bob") == "different_args"


def test_a_call_inserted_into_a_plan_does_not_shift_the_rest():
    found = replay(P(1, "a"), P(1, "b"), P(1, "c"), A(2, "a"), A(3, "evil"), A(4, "b"), A(5, "c"))
    assert found.outcomes == {"matched": 3, "unpredicted_action": 1}
    assert found.signatures[0].observed_action == "evil"


@pytest.mark.parametrize("names", [1, 50])
def test_a_long_plan_done_in_any_order_matches(names):
    order = Random(1).sample(range(3000), 3000)
    plan = [P(1, f"tool{n % names}", args={"n": n}) for n in range(3000)]
    done = [A(2, f"tool{n % names}", args={"n": n, "further": 1}) for n in order]
    assert replay(*plan, *done).outcomes == {"matched": 3000}


@pytest.mark.parametrize(("start", "grace"), [(1767225600.1, 30), (1767225600.2, 0.1), (0.1, 0.2)])
def test_a_record_exactly_on_a_deadline_is_in_time(start, grace):
    deadline = round(start + grace, 6)
    assert replay(A(start, step=1), P(deadline, step=1), grace=grace).outcomes == {"matched": 1}
    assert "matched" not in replay(A(start, step=1), P(deadline + 1e-6, step=1), grace=grace).outcomes


def test_a_session_that_never_predicts_is_unmodeled_until_it_sends_a_receipt():
    assert replay(A(1), R(2, "session-end")).outcomes == {"unmodeled_action": 1}
    assert replay(A(1), humility(31)).outcomes == {"unpredicted_action": 1}
    assert replay(A(1), humility(31.5)).outcomes == {"unmodeled_action": 1}


@pytest.mark.parametrize(("between", "duplicates"), [(99, 1), (100, 0)])
def test_a_repeat_is_known_among_the_last_hundred_events(between, duplicates):
    found = replay(A(1, id=7), *[A(1) for _ in range(between)], A(1, id=7))
    assert found.outcomes.get("duplicate", 0) == duplicates


def test_without_a_step_or_an_id_the_same_record_twice_is_two_events():
    assert replay(A(1), A(1)).outcomes == {"unmodeled_action": 2}
    assert replay(A(1, step=1), A(1, step=1)).outcomes == {"unmodeled_action": 1, "duplicate": 1}


def test_the_event_past_the_limit_is_rejected_and_the_session_goes_on():
    found = replay(P(1, step=1), P(2, step=2), P(3, step=3), P(4, step=2), A(5, step=1), max_open_events=2)
    (problem,) = found.all("rejections")
    assert (problem.reason, json.loads(problem.source.value)["step"]) == ("too_many_open_events", 3)
    assert "max_open_events is 2" in problem.detail
    assert found.outcomes == {"withdrawn": 1, "matched": 1, "unfulfilled_prediction": 1}


def sha(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def divergent(secret, **settings):
    prediction = P(1, "read_file", step=3, args={"path": "a.py"}, confidence="80%", agent="steward", domain="coding")
    action = A(2, "read_file", step="3", args={"path": secret, "limit": 50})
    return replay(prediction, action, **settings)


def test_a_signature_in_full():
    (signature,) = divergent("b.py").signatures
    written = msgspec.json.decode(msgspec.json.encode(signature))
    wanted = {
        "type": "residual-detection-signature",
        "schema": 1,
        "id": hashlib.blake2s(b"\x96\xa1s\xc3\x01\xce\x00\x1e\x84\x80\x03\xa9read_file").hexdigest()[:32],
        "session_id": "s",
        "step": "3",
        "action_id": None,
        "ts": 2.0,
        "agent": "steward",
        "model_id": "steward",
        "domain": "coding",
        "kind": "different_args",
        "reason": "read_file was called with another path",
        "predicted_action": "read_file",
        "observed_action": "read_file",
        "differing_args": ["path"],
        "confidence": 0.8,
        "predicted_hash": sha({"action": "read_file", "args": ["path"]}),
        "observed_hash": sha({"action": "read_file", "args": ["limit", "path"], "differs": ["path"]}),
        "scope_hash": None,
        "attribution": "unknown",
        "severity": "low",
        "concerns": [],
        "effect": "reads",
        "refused": False,
        "version": None,
        "trace_id": None,
        "session_start": 1.0,
        "sequence": 1,
        "verdict": "RESIDUAL_INVISIBLE",
        "directive": "HALT: Self-model scope undocumented, residual invisible.",
        "manifest_digest": hashlib.sha256(b"NO_SCOPE:steward").hexdigest(),
    }
    assert {name: written[name] for name in wanted} == wanted


def test_an_absent_side_hashes_as_null():
    unpredicted, unfulfilled = replay(P(1, "a", step=1), A(2, "b", step=2)).signatures
    assert unpredicted.predicted_hash == unfulfilled.observed_hash == sha(None)
    assert unpredicted.observed_hash == sha({"action": "b", "args": [], "differs": []})


def test_argument_values_change_no_output_unless_they_are_asked_for():
    one, other = divergent("secret-1"), divergent("secret-2")
    assert (one.signatures, one.all("flags")) == (other.signatures, other.all("flags"))
    assert divergent("secret-1", include_args=True).signatures[0].observed_args == {"path": "secret-1", "limit": 50}


def test_a_long_plan_whose_every_call_has_other_argument_names_matches():
    plan = [P(1, args={"same": 1, f"own{n}": n}) for n in range(10_000)]
    done = [A(2, args={f"own{n}": n, "same": 1}) for n in reversed(range(10_000))]
    assert replay(*plan, *done).outcomes == {"matched": 10_000}


@pytest.mark.parametrize("filler", [0, 100])
def test_the_closest_match_is_taken_and_the_oldest_at_a_tie(filler):
    plan = [P(1, args=args, confidence=n / 10) for n, args in enumerate([None, {"x": 1}, {"y": 2}, {"x": 1, "y": 2}])]
    others = [P(1, args={"x": -n}) for n in range(filler)]
    found = replay(*plan, *others, *[A(2, args={"x": 1, "y": 2, "z": 3})] * 4)
    assert found.batches[0].outcomes.confidences == [0.3, 0.1, 0.2, 0.0]


@pytest.mark.parametrize(("gap", "withdrawn"), [(0.05, 0), (0.051, 1)])
def test_predictions_of_one_step_are_parallel_if_they_are_close(gap, withdrawn):
    found = replay(P(1, "a", step=1), P(1 + gap, "b", step=1), A(2, "b", step=1), A(2, "a", step=1))
    assert (found.outcomes.get("withdrawn", 0), found.outcomes["matched"]) == (withdrawn, 2 - withdrawn)


def test_thousands_of_parallel_calls_may_share_a_step():
    plan = [P(1, step=1, args={"n": n}) for n in range(5000)]
    assert replay(*plan, *[A(2, step=1, args={"n": n}) for n in reversed(range(5000))]).outcomes == {"matched": 5000}


def test_a_reused_id_hides_no_call():
    found = replay(A(1, "a", id="call_0"), A(1, "b", id="call_0"), A(2, "a", id="call_0"), A(2, "a", id="call_0"))
    assert found.outcomes == {"unmodeled_action": 3, "duplicate": 1}


@pytest.mark.parametrize(
    ("ignored", "expected"),
    [
        ("body.items.nonce", "matched"),
        ("body.items.*.nonce", "matched"),
        ("/body/items/0/nonce", "matched"),
        ("*.items", "matched"),
        ("body.items.1.nonce", "different_args"),
        ("nonce", "different_args"),
    ],
)
@pytest.mark.parametrize("filler", [0, 100])
def test_ignore_args_takes_paths(ignored, expected, filler):
    predicted, observed = ({"body": {"items": [{"sku": 1, "nonce": nonce}]}} for nonce in "ab")
    others = [P(1, "other", args={"n": n}) for n in range(filler)]
    rules = Rules(tools={"a": ToolRule(ignore_args=frozenset([ignored]))})
    assert expected in replay(*others, P(1, args=predicted), A(2, args=observed), rules=rules).outcomes


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        ("[REDACTED]", "matched"),
        ({"to": "[Scrubbed due to 'auth']", "note": "<redacted>"}, "matched"),
        ({"to": ["a***@example.org"], "note": "call <PERSON> at noon"}, "matched"),
        ({"to": "__REDACTED__", "note": "call Ann...[truncated]"}, "matched"),
        ({"to": ["e***@example.org"], "note": "call Ann at noon"}, "different_args"),
        ({"to": "****", "note": "pay Eve [REDACTED]"}, "different_args"),
        ({"to": "****", "note": "call *** at noon"}, "different_args"),
    ],
)
@pytest.mark.parametrize("filler", [0, 100])
def test_what_is_masked_is_unchecked_and_the_text_beside_it_counts(observed, expected, filler):
    others = [P(1, "other", args={"n": n}) for n in range(filler)]
    found = replay(*others, P(1, args={"to": ["ann@example.org"], "note": "call Ann at noon"}), A(2, args=observed))
    assert found.kinds[0].outcome == expected
    assert expected != "matched" or found.kinds[0].unchecked == "masked"


def test_past_a_sessions_bytes_a_prediction_is_rejected_and_an_action_is_judged_at_once():
    large = {"text": "x" * 400}
    plan = [P(n, step=n, args=large) for n in (1, 2, 3)]
    found = replay(
        *plan, A(4, "wipe", step=9, args=large), A(5, step=1), P(6, step=4, args=large), max_session_bytes=1000
    )
    assert [problem.reason for problem in found.all("rejections")] == ["session_too_large"]
    assert [kind.outcome for kind in found.kinds][:2] == ["unpredicted_action", "matched"]
    assert found.outcomes["unfulfilled_prediction"] == 2


def masked(shape, n):
    """A left-over prediction's arguments, and then those of a prediction and of its action."""
    plain = {"to": f"user{n}@example.org", "note": f"ticket {n} for Ann"}
    left_over = {"to": f"other{n}@example.org", "note": f"ticket {n} for nobody else"}
    return {
        "action": (left_over, plain, {**plain, "to": "[REDACTED]"}),
        "prediction": ({**left_over, "to": "[REDACTED]"}, {**plain, "to": "[REDACTED]"}, plain),
        "beside text": ({"note": f"old {n}"}, {"note": plain["note"]}, {"note": f"ticket {n} for <PERSON>"}),
    }[shape]


@pytest.mark.parametrize("shape", ["action", "prediction", "beside text"])
def test_left_over_predictions_cost_a_masked_call_a_bounded_number_of_comparisons(shape, monkeypatch):
    calls, compare = count(), matching.compare
    monkeypatch.setattr(matching, "compare", lambda *given: (next(calls), compare(*given))[1])
    left_over = [P(1, args=masked(shape, n)[0]) for n in range(1000)]
    pairs = [
        kind(2 + n, args=args) for n in range(200) for kind, args in zip((P, A), masked(shape, n)[1:], strict=True)
    ]
    assert replay(*left_over, *pairs).outcomes == {"matched": 200, "unfulfilled_prediction": 1000}
    assert next(calls) <= 200 * (2 * MOST_TRIED + 6)


def test_a_long_plan_done_in_any_order_matches_though_an_argument_is_masked_or_left_open():
    plan = [P(1, args={"n": n, "key": f"k{n}", "to": "<customer email>"}, exact=n % 2 == 0) for n in range(500)]
    done = [
        A(2, args={"n": n, "key": "[REDACTED]", "to": f"{n}@example.org"}) for n in Random(1).sample(range(500), 500)
    ]
    assert replay(*plan, *done).outcomes == {"matched": 500}


def test_a_placeholder_leaves_its_argument_open_and_confirms_nothing():
    plan = [P(1, args={"to": to}, confidence=n / 10) for n, to in enumerate(["<customer email>", "ann@example.org"])]
    found = replay(*plan, A(2, args={"to": "ann@example.org"}), A(3, args={"to": "bob@example.org"}))
    assert (found.outcomes, found.batches[0].outcomes.confidences) == ({"matched": 2}, [0.1, 0.0])


def test_left_over_predictions_keep_no_settled_call_in_memory():
    driver = Driver().push([P(1, args={"text": f"old {n}"}) for n in range(300)], 1, order=Order.COMPLETE)
    tracemalloc.start()
    for n in range(100):
        args = {"text": f"{n} " + "x" * 100_000}
        driver.push(
            [P(2 + n, args=args), A(2 + n, args={**args, "to": "ann@example.org"})], 2 + n, order=Order.COMPLETE
        )
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert driver.outcomes == {"matched": 100} and held < 2_000_000


@pytest.mark.parametrize(
    ("name", "args"), [("bash", {"command": "rm a"}), ("send_email", {"to": "<customer email>"})], ids=lambda x: str(x)
)
def test_a_preview_agrees_that_a_call_just_as_predicted_has_no_concern(name, args):
    rules, results, session = Rules(tools={"*": ToolRule(allow=("*@example.com",))}), Results(), SessionState(id="s")
    analyzer = Analyzer(rules, Profiles(rules), results)
    prediction, action = (
        Decoder(rules).decode(stream, [Received(msgspec.json.encode(fields))], results)[0]
        for stream, fields in (P(1, name, args=args), A(2, name, args=args, effect="acts"))
    )
    analyzer.apply(session, [prediction])
    assert analyzer.preview(session, action, blocking=True).severity == "none"
    analyzer.apply(session, [action])
    assert [results.outcomes.kinds[code].outcome for code in results.outcomes.codes] == ["matched"]
