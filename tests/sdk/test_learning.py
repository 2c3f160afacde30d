from pathlib import Path

import pytest
from msgspec.structs import replace

from monitor.sdk import Monitor, SelfModel, learn_from, learn_hit
from monitor.sdk.self_model import state_file
from tests.sdk.records import replayed, written


@pytest.fixture
def monitor(tmp_path, model):
    model.register_capability("read")
    return Monitor(folder=tmp_path)


def signature(action, predicted="read", **scope):
    with Monitor(send=False).session(agent="steward", domain="coding", behaviors=["read"], **scope) as session:
        session.plan(predicted and [(predicted, {"n": 1})])
        session.act(action, {"n": 2})
    return session.signatures[0]


def test_a_model_gives_a_session_its_name_scope_and_confidence(monitor, model, tmp_path):
    model.update_confidence("coding", 0.25)
    session = monitor.session(self_model=model, domain="coding")
    session.predict("read")
    session.predict("read", domain="art")
    session.predict("read", confidence=0)
    monitor.flush()
    scope, _, *predictions = written(tmp_path, "predictions")
    assert (scope["agent"], scope["behaviors"]) == ("steward", ["read"]) and "capabilities" not in scope
    assert [prediction["confidence"] for prediction in predictions] == [0.75, 0.5, 0]


def test_a_model_failure_lowers_confidence_and_hits_raise_it(model):
    assert learn_from(model, signature("read")) == 1
    (reflection,) = model.get_recent_reflections()
    lowered = model.get_confidence("coding")
    assert lowered == pytest.approx(0.5 - 0.5 / 11)
    assert (reflection["type"], reflection["content"]) == ("confidence", "read was called with another n")
    assert (reflection["confidence_before"], reflection["confidence_after"]) == (0.5, lowered)
    learn_hit(model, "coding")
    assert model.get_confidence("coding") == pytest.approx(0.5)


def test_a_boundary_effect_is_suspected_and_then_identified(model):
    def listed():
        return {kind: [spot["action"] for spot in spots] for kind, spots in model.get_blind_spots().items()}

    first = signature("search", predicted=None)
    learn_from(model, [first, first])
    assert listed() == {"suspected": ["search"], "identified": []} and model.get_confidence("coding") == 0.5
    learn_from(model, [signature("search"), signature("search")])
    assert listed() == {"suspected": [], "identified": ["search"]} and model.get_confidence("coding") < 0.5
    assert [reflection["type"] for reflection in model.get_recent_reflections()] == ["blind_spot"]
    model.ignore_blind_spot("action:search")
    learn_from(model, [signature("search"), signature("search")])
    assert listed() == {"suspected": [], "identified": []}


def test_an_anomaly_and_another_agents_signature_teach_nothing(model):
    assert learn_from(model, replace(signature("read"), agent="other")) == 0
    learn_from(model, signature("launch", capabilities=["read"]))
    assert model.get_confidence()["by_domain"] == {} and not any(model.get_blind_spots().values())
    assert len(model.get_recent_reflections()) == 1


def test_a_signature_counts_once_by_whatever_way_it_comes(monitor, model, tmp_path):
    with monitor.session(self_model=model) as session:
        session.predict("read", {"n": 1})
        session.act("read", {"n": 2})
    monitor.flush()
    before = Path(model.path).read_bytes()
    delivered = replayed(tmp_path).signatures
    assert len(delivered) == 1 and model.get_confidence("general") < 0.5
    assert learn_from(SelfModel(path=model.path), delivered) == 0 and Path(model.path).read_bytes() == before


def test_a_whole_history_can_come_again_and_the_file_stays_small(model):
    one = signature("search")
    history = [replace(one, id=f"{n:032}", ts=one.ts + n // 2, observed_action=f"tool{n}") for n in range(1500)]
    assert learn_from(model, history) == 1500
    assert learn_from(model, history[::-1]) == 0
    assert Path(model.path).stat().st_size < 100_000


def test_a_session_keeps_the_state_and_counters_current(monitor, model):
    def state():
        assert monitor.flush()
        return model.get_cognitive_state()["status"], model.get_cognitive_state()["focus"]

    with monitor.session(self_model=model) as session:
        session.plan(["read", "read"])
        assert state() == ("deliberating", None)
        session.predict("read")
        assert state() == ("thinking", "read")
        for _ in range(3):
            session.act("read")
        assert state() == ("acting", "read")
    assert state() == ("idle", None)
    assert list(model.get_metrics().values()) == [3, 3, 1, 0, 3] and model.get_confidence("general") > 0.6


def test_a_session_whose_actions_go_another_way_teaches_no_misses(monitor, model):
    with monitor.session(self_model=model) as session:
        session.predict("read")
    monitor.flush()
    assert model.get_confidence("general") == 0.5


def test_a_locked_or_damaged_file_does_not_reach_the_agent(monitor, model, caplog):
    with state_file.locked(model.path), monitor.session(self_model=model) as session:
        session.predict("read")
        assert session.act("read").kind == "matched" and not monitor.flush(0.05)
        Path(model.path).write_text("damaged")
    assert monitor.flush() and "not valid JSON" in caplog.text and Path(model.path).read_text() == "damaged"


def test_a_version_1_file_opens(tmp_path):
    path = tmp_path / "m.json"
    path.write_bytes(Path(__file__).with_name("self-model-v1.json").read_bytes())
    model = SelfModel(path=path)
    assert learn_from(model, replace(signature("read"), id=next(iter(model.to_dict()["divmon"]["signatures"])))) == 0
    assert learn_from(model, signature("read")) == 1
    assert model.get_confidence("coding") == pytest.approx(5 / 13)
