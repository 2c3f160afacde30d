import gzip
from pathlib import Path

import msgspec

from monitor.core.results import Results
from monitor.core.rules import Rules, ToolRule
from monitor.engine import store
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, attribution, scope


def test_a_change_to_a_large_session_writes_little():
    behaviors = [f"tool{n}" for n in range(5000)]
    plan = [P(1, step=n, args={"text": "x" * 200}) for n in range(9000)]
    driver = Driver().push([scope(behaviors=behaviors), *plan], 1, order=Order.COMPLETE).restart()
    assert sum(map(len, driver.stored.values())) > 2_000_000
    before = dict(driver.stored)
    driver.push([A(2, step=4000), P(3, step=9000)], 2, order=Order.COMPLETE)
    assert sum(len(value) for key, value in driver.stored.items() if before.get(key) is not value) < 20_000
    assert len(driver.engine.store) == 1
    assert driver.restart().finish().outcomes == {"matched": 1, "unfulfilled_prediction": 9000}
    assert not driver.stored


def test_a_long_session_of_matches_stays_small():
    driver = Driver()
    for step in range(1, 500):
        driver.push([P(step, step=step), A(step, step=step)], step)
    assert len(driver.stored["s"]) < 2200


def test_a_held_record_outlasts_the_mapping_and_limits_that_it_was_read_under():
    rules = Rules(fields={"predictions": {"action": "tool.name"}})
    stated = {"session_id": 7, "step": 1.0, "agent": 3, "tool": {"name": "a long name"}, "confidence": "80%"}
    driver = Driver(rules).push([("predictions", stated)], 1000).restart(Rules(max_name_length=5))
    (signature,) = driver.push([A(1001, "b", session_id="7", step="1")], 1001).finish().signatures
    assert (signature.predicted_action, signature.agent, signature.confidence) == ("a long name", "3", 0.8)


def test_what_is_learnt_of_a_waiting_action_is_stored():
    driver = Driver().push([scope(), A(1, step=1)], 1, order=Order.COMPLETE)
    driver.push([R(2, "self-explanation", steps=[])], 2, order=Order.COMPLETE)
    assert "residual_extraction_failure" in driver.restart().finish().flag.failure_modes


def test_sessions_of_format_1_go_on():
    """The file holds entries as the release that wrote format 1 left them. It is never made again."""
    driver = Driver()
    driver.stored = msgspec.msgpack.decode(
        gzip.decompress(Path(__file__).with_name("sessions-v1.msgpack.gz").read_bytes())
    )
    assert (len(driver.restart().engine.store), driver.engine.waiting) == (6, {"waiting"})
    later = {
        "paged": [A(9, "edit", args={"n": n, "text": "x" * 100}) for n in range(100)],
        # Format 1 did not keep which tools had been planned, so a second payment cannot be called unplanned.
        "settled": [A(2, "send_money", id="a"), A(9, "send_money", id="a")],
        "unsettled": [A(9, "wipe")],
        "waiting": [A(9, "get", step=3), P(9, "list", step=4)],
        "high": [attribution(9, "anomaly", step=1), R(9, "self-explanation", steps=[])],
        "buffered": [A(9, "get")],
    }
    driver.push([(stream, {**fields, "session_id": name}) for name in later for stream, fields in later[name]], 101)
    driver.restart().wait(102).restart().finish()
    assert driver.outcomes == {"matched": 103, "duplicate": 1, "unpredicted_action": 2, "unfulfilled_prediction": 2}
    flags = {flag.session_id: (flag.severity, flag.failure_modes) for flag in driver.all("flags")}
    assert flags == {
        "settled": ("low", []),
        "unsettled": ("high", []),
        "high": ("high", ["residual_extraction_failure"]),
    }


def test_a_waiting_action_keeps_every_field():
    fields = {
        "version": "v",
        "trace_id": "t",
        "effect": "writes",
        "request": "r",
        "workspace": "/w",
        "past_limit": True,
    }
    fields |= {"origins": {"to": {"from": "text"}}, "opinion": {"by": "model", "serves": False}, "args": {"to": 1}}
    fields |= {
        "call_description": {"operations": [], "effect": "acts", "source": "name"},
        "targets": [["a", "host", "b"]],
    }
    driver = Driver().push([A(1, step=1, id=2, agent="a", domain="d", model_id="m", **fields)], 1, order=Order.COMPLETE)
    (before,) = driver.engine.store.take("s").pairing.waiting.values()
    (after,) = driver.restart().engine.store.take("s").pairing.waiting.values()
    assert after is not before and msgspec.structs.replace(after, packed=before.packed) == before
    unset = {name for name, value in msgspec.structs.asdict(after).items() if value is None}
    assert unset == {"source", "text", "exact", "confidence", "refused", "parsed", "described"}


def live_pairs(driver, steps, **fields):
    for step in steps:
        driver.push([P(step, step=step, **fields)], step).push([A(step + 0.1, step=step, **fields)], step + 0.1)
        driver.wait(step + 0.9)
    return driver


def test_matches_are_stored_at_a_checkpoint_and_counted_once_through_a_restart():
    driver = live_pairs(Driver(), [1])
    before = driver.stored["s"]
    assert live_pairs(driver, range(2, 10)).stored["s"] is before
    live_pairs(driver.restart(), range(10, 12))
    driver.engine.checkpoint(12, results := Results())
    driver.keep(results)
    assert list(driver.stored) == ["s"]
    assert driver.restart().push([A(5.1, step=5)], 13).finish().outcomes == {"matched": 11, "duplicate": 1}


def test_a_repeated_visit_writes_what_other_rules_make_of_it():
    driver = live_pairs(live_pairs(Driver(), [1]), [2], args={"amount": 9}, action="pay")
    assert not driver.signatures
    driver.restart(Rules(tools={"pay": ToolRule(max={"amount": 5})})).wait(4)
    assert (driver.flag.concerns, driver.outcomes) == (("forbidden",), {"matched": 2})


def test_many_sessions_are_compressed_by_a_dictionary_without_their_values(monkeypatch):
    def stored(compressed_above):
        monkeypatch.setattr(store, "COMPRESSED_ABOVE", compressed_above)
        fields = {"agent": "steward", "domain": "billing", "args": {"to": "kept-private"}}
        records = [kind(n, step=n, session_id=f"s{s}", **fields) for s in range(100) for n in (1, 2) for kind in (P, A)]
        return Driver().push(records, 1, order=Order.COMPLETE)

    plain, driver = stored(1000), stored(10)
    assert len(driver.stored["s99"]) < 0.75 * len(plain.stored["s99"])
    assert b"steward" in driver.stored[b"dictionary"] and b"kept-private" not in driver.stored[b"dictionary"]
    assert driver.restart().push([A(2, step=2, session_id="s99", agent="other")], 2).finish().outcomes == {
        "matched": 200,
        "unpredicted_action": 1,
    }
    assert not driver.stored
