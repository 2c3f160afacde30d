import json
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from monitor.sdk import DivmonError, SelfModel
from monitor.sdk.self_model import state_file

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def stored(model):
    return json.loads(Path(model.path).read_bytes())


def ids(entries):
    return [entry["id"] for entry in entries]


def test_a_fresh_model_has_every_field_and_writes_nothing(model, tmp_path):
    state = model.to_dict()
    assert TIME.fullmatch(state.pop("created")) and TIME.fullmatch(state.pop("updated"))
    assert state == {
        "agent": "steward",
        "capabilities": {"available": [], "active": [], "learning": [], "deprecated": []},
        "knowledge": {"domains": [], "facts": {}, "by_domain": {}},
        "workingOn": {"tasks": [], "decisions_pending": [], "reflections": []},
        "confidence": {"overall": 0.5, "by_domain": {}, "recent_trend": []},
        "cognitiveState": {"status": "idle", "focus": None, "depth": 0, "last_thought": None},
        "blindSpots": {"identified": [], "suspected": [], "ignored": []},
        "metrics": {
            "thoughts_generated": 0,
            "actions_taken": 0,
            "decisions_made": 0,
            "reflections_completed": 0,
            "confidence_changes": 0,
        },
    }
    assert not list(tmp_path.iterdir())


def test_it_has_every_method_that_the_specification_calls(specifications, model):
    called = set(re.findall(r"^model\.(\w+)\(", (specifications / "self-model-skill.txt").read_text(), re.MULTILINE))
    assert len(called) == 25
    source = Path(__file__).read_text()
    for name in (re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name) for name in called):
        assert callable(getattr(model, name)) and f"model.{name}(" in source


def test_the_specifications_own_state_opens(specifications, tmp_path):
    text = (specifications / "self-model-skill.txt").read_text().split("Self-Model Structure")[1].split("---")[0]
    (tmp_path / "m.json").write_text(text)
    assert SelfModel(path=tmp_path / "m.json").to_dict() == json.loads(text)


def test_the_real_file_round_trips_byte_for_byte(recordings, tmp_path):
    original = recordings / "heretek/self-model-state.json"
    path = Path(shutil.copyfile(original, tmp_path / "m.json"))
    model = SelfModel(path=path)
    inode = path.stat().st_ino
    model.save()
    assert path.stat().st_ino != inode and path.read_bytes() == original.read_bytes()

    model.increment_thought_count()
    changed = set(path.read_text().splitlines()) - set(original.read_text().splitlines())
    assert {line.split('"')[1] for line in changed} == {"updated", "thoughts_generated"}


def test_the_real_foreign_file_is_refused(recordings):
    with pytest.raises(DivmonError, match=r"incompatible\.json is not a self-model: 'agent' is missing"):
        SelfModel(path=recordings / "heretek/self-model-state.incompatible.json")


def test_capabilities(model):
    model.register_capability("code")
    model.register_capability("code")
    model.start_learning("ml")
    model.start_learning("ml")
    assert model.get_capabilities() == {"available": ["code"], "active": ["code"], "learning": ["ml"]}
    assert model.use_capability("code") and not model.use_capability("ml")
    model.complete_learning("ml")
    assert model.get_capabilities() == {"available": ["code", "ml"], "active": ["code", "ml"], "learning": []}
    model.deprecate_capability("code")
    assert not model.use_capability("code")
    assert stored(model)["capabilities"] == {
        "available": ["ml"],
        "active": ["ml"],
        "learning": [],
        "deprecated": ["code"],
    }
    model.register_capability("code")
    assert stored(model)["capabilities"]["deprecated"] == []


def test_a_capability_is_active_once(model):
    with model.edit() as state:
        state["capabilities"].update(available=["idle"], active=["stray"])
    model.register_capability("stray")
    assert model.use_capability("idle")
    assert model.get_capabilities()["active"] == ["stray", "idle"]


def test_knowledge(model):
    assert model.learn("js", {"id": "await", "fact": "old", "confidence": 0.1}) == "await"
    assert model.get_knowledge("js")["js:await"]["confidence"] == 0.7
    model.learn("js", {"id": "await", "fact": "new"}, 0.9)
    (fact,) = model.get_knowledge("js").values()
    assert TIME.fullmatch(fact.pop("learned_at")) and fact == {"id": "await", "fact": "new", "confidence": 0.9}
    assert model.know("js", "await") and not model.know("js", "other") and not model.know("py", "await")
    knowledge = stored(model)["knowledge"]
    assert (knowledge["domains"], knowledge["by_domain"]) == (["js"], {"js": 1})


def test_domains_with_colons_stay_apart(model):
    model.learn("a:b", {"id": "c"})
    model.learn("a", {"id": "x:y"})
    assert list(model.get_knowledge("a")) == ["a:x:y"] and list(model.get_knowledge("a:b")) == ["a:b:c"]
    assert not model.know("a", "b:c")
    with pytest.raises(DivmonError, match="belongs to a fact of the domain 'a:b'"):
        model.learn("a", {"id": "b:c"})


def test_generated_ids_do_not_collide(model):
    with model.edit():
        made = [model.learn("d", {}) for _ in range(200)]
    assert len(set(made)) == len(model.get_knowledge("d")) == 200


def test_tasks(model):
    model.start_task({"id": "t", "description": "Implement", "domain": "coding"})
    (task,) = model.get_working_on()
    assert TIME.fullmatch(task.pop("started_at"))
    assert task == {"id": "t", "description": "Implement", "domain": "coding", "status": "in_progress", "progress": 0}
    assert (model.get_cognitive_state()["status"], model.get_cognitive_state()["focus"]) == ("thinking", "Implement")
    for asked, kept in [(50, 50), (150, 100), (-1, 0)]:
        assert model.update_task_progress("t", asked) and model.get_working_on()[0]["progress"] == kept
    assert not model.update_task_progress("other", 5) and not model.complete_task("other")
    with pytest.raises(DivmonError, match="in progress already"):
        model.start_task({"id": "t"})

    assert model.complete_task("t", True) and not model.complete_task("t", True)
    (task,) = stored(model)["workingOn"]["tasks"]
    assert (task["status"], task["progress"]) == ("completed", 100) and TIME.fullmatch(task["completed_at"])
    assert model.get_confidence("coding") == 0.55 and model.get_working_on() == []
    assert (model.get_cognitive_state()["status"], model.get_cognitive_state()["focus"]) == ("idle", None)


def test_a_task_id_can_be_used_again_and_focus_falls_back(model):
    model.start_task({"id": "outer", "description": "Outer"})
    for success in (True, False):
        model.start_task({"id": "t", "description": "Inner"})
        model.complete_task("t", success)
    assert [task["status"] for task in stored(model)["workingOn"]["tasks"]] == ["in_progress", "completed", "failed"]
    assert model.get_confidence("general") == pytest.approx(0.45)
    assert model.get_cognitive_state()["focus"] == "Outer"


def test_finished_tasks_are_bounded(model):
    with model.edit():
        model.start_task({"id": "long"})
        for number in range(60):
            model.complete_task(model.start_task({"id": number}))
    assert ids(stored(model)["workingOn"]["tasks"]) == ["long", *range(10, 60)]


def test_pending_decisions(model):
    decision = model.add_pending_decision({"question": "Ship?"})
    assert ids(stored(model)["workingOn"]["decisions_pending"]) == [decision]
    assert model.resolve_decision(decision) and not model.resolve_decision(decision)
    assert stored(model)["workingOn"]["decisions_pending"] == [] and model.get_metrics()["decisions_made"] == 1


def test_confidence(model):
    assert model.get_confidence("coding") == 0.5 and model.get_confidence_trend() == "stable"
    assert model.update_confidence("coding", 0.25) == 0.75
    assert model.update_confidence("art", -2) == 0
    confidence = model.get_confidence()
    assert TIME.fullmatch(confidence["trend"][1].pop("timestamp"))
    assert confidence["trend"][1] == {"domain": "art", "delta": -2, "new_confidence": 0}
    assert (confidence["overall"], confidence["by_domain"]) == (0.375, {"coding": 0.75, "art": 0})
    assert (model.get_confidence_trend("coding"), model.get_confidence_trend("art")) == ("rising", "falling")


def test_zero_confidence_is_zero_and_a_clamped_change_is_not_counted(model):
    model.update_confidence("d", -0.5)
    assert model.get_confidence("d") == 0
    with model.edit():
        for _ in range(25):
            assert model.update_confidence("d", -0.1) == 0
    assert model.get_metrics()["confidence_changes"] == 1 and len(model.get_confidence()["trend"]) == 20
    assert '"d": 0\n' in Path(model.path).read_text()


@pytest.mark.parametrize(("overall", "text"), [(0.125, "0.13"), (0.615, "0.61"), (1, "1.00"), (0, "0.00")])
def test_the_summary_rounds_as_javascript_does(model, overall, text):
    with model.edit() as state:
        state["confidence"]["overall"] = overall
    assert model.get_summary()["confidence"] == text


@pytest.mark.parametrize("status", ["idle", "thinking", "deliberating", "acting"])
def test_cognitive_state_is_saved(model, status):
    assert model.update_cognitive_state("thinking", "Feature", 3)["status"] == "idle"
    earlier = model.update_cognitive_state(status)
    state = stored(model)["cognitiveState"]
    assert state == model.get_cognitive_state() and TIME.fullmatch(state.pop("last_thought"))
    assert state == {"status": status, "focus": "Feature", "depth": 3} and earlier["status"] == "thinking"
    model.update_cognitive_state(status, None)
    assert model.get_cognitive_state()["focus"] is None


@pytest.mark.parametrize("kind", ["capability", "confidence", "blind_spot", "general", "decision"])
def test_a_reflection(model, kind):
    given = {"type": kind, "content": "Improve", "confidence_before": 0.6, "confidence_after": 0.7}
    made = model.add_reflection(given)
    (reflection,) = model.get_recent_reflections()
    assert TIME.fullmatch(reflection.pop("timestamp")) and reflection == {"id": made, "insights": [], **given}


def test_recent_reflections(model):
    with model.edit():
        for number in range(55):
            model.add_reflection({"id": number})
    assert ids(model.get_recent_reflections()) == list(range(45, 55))
    assert len(model.get_recent_reflections(99)) == 50 and model.get_recent_reflections(0) == []
    assert model.get_metrics()["reflections_completed"] == 55


def test_blind_spots(model):
    model.suspect_blind_spot({"id": "legacy", "description": "Legacy systems"})
    model.suspect_blind_spot({"id": "legacy"})
    nameless = [model.suspect_blind_spot({"description": text}) for text in "ab"]
    assert ids(model.get_blind_spots()["suspected"]) == ["legacy", *nameless]
    for _ in range(2):
        model.identify_blind_spot({"id": "legacy"})
    model.suspect_blind_spot({"id": "legacy"})
    spots = model.get_blind_spots()
    assert list(spots) == ["identified", "suspected"] and ids(spots["suspected"]) == nameless
    (spot,) = spots["identified"]
    assert list(spot) == ["id", "description", "suspected_at", "identified_at"]

    model.ignore_blind_spot("legacy")
    model.suspect_blind_spot({"id": "legacy"})
    assert {kind: ids(entries) for kind, entries in stored(model)["blindSpots"].items()} == {
        "identified": [],
        "suspected": nameless,
        "ignored": ["legacy"],
    }


def test_counters(model):
    model.increment_thought_count()
    model.increment_action_count(2)
    model.increment_decision_count(3)
    assert list(model.get_metrics().values()) == [1, 2, 3, 0, 0]


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("update_cognitive_state", ["asleep"], "one of idle, thinking"),
        ("update_cognitive_state", ["idle", None, -1], "a depth must be a count"),
        ("update_confidence", ["d", float("nan")], "must be a number"),
        ("update_confidence", ["d", "0.1"], "must be a number"),
        ("learn", ["d", {}, 7], "from 0 to 1"),
        ("learn", ["d", {"x": object()}], "only JSON"),
        ("learn", ["d", {"x": float("inf")}], "only JSON"),
        ("register_capability", [None], "must be text"),
        ("get_recent_reflections", [-1], "must be a count"),
    ],
)
def test_a_wrong_value_is_refused_and_changes_nothing(model, method, args, message):
    model.save()
    before = stored(model)
    with pytest.raises(DivmonError, match=message):
        getattr(model, method)(*args)
    assert stored(model) == model.to_dict() == before


def test_queries_return_copies(model):
    model.get_capabilities()["active"].append("x")
    model.get_metrics().clear()
    model.to_dict()["confidence"]["by_domain"]["d"] = 1
    assert model.get_capabilities()["active"] == [] and model.get_metrics() and model.get_confidence("d") == 0.5


def test_unknown_keys_and_any_text_survive(model):
    with model.edit() as state:
        state["mine"] = {"é": ["\ud800", 10**30]}
        state["metrics"]["laps"] = "many"
    SelfModel(path=model.path).increment_action_count()
    assert stored(model)["mine"] == {"é": ["\ud800", 10**30]} and stored(model)["metrics"]["laps"] == "many"


def altered(change):
    state = state_file.fresh("steward")
    change(state)
    return json.dumps(state).encode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not valid JSON"),
        (altered(len)[:-20], "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"agent": "\xe9"}', "not UTF-8"),
        (b'{"agent": "a", "agent": "b"}', "'agent' stands twice"),
        (b"[]", "does not hold an object"),
        (altered(lambda s: s.pop("metrics")), "'metrics' is missing"),
        (altered(lambda s: s["confidence"].update(overall=float("nan"))), "NaN is not a finite number"),
        (altered(lambda s: s["confidence"]["by_domain"].update(d="high")), "'confidence.by_domain.d' must be a number"),
        (altered(lambda s: s["workingOn"]["tasks"].append(3)), r"'workingOn.tasks\[0\]' must be an object"),
        (altered(lambda s: s.update(divmon={"version": 2})), "has format 2"),
        (altered(lambda s: s.update(agent="alpha")), "self-model of 'alpha', not of 'steward'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_foreign_file_is_refused_by_name_and_left(model, data, message):
    Path(model.path).write_bytes(data)
    for attempt in (lambda: SelfModel("steward", model.path), model.increment_action_count, model.save):
        with pytest.raises(DivmonError, match=f"{re.escape(model.path)} .*{message}"):
            attempt()
    assert Path(model.path).read_bytes() == data


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(model, encoding):
    state = model.to_dict()
    Path(model.path).write_text(json.dumps(state, indent=4), encoding=encoding, newline="\r\n")
    assert SelfModel(path=model.path).to_dict() == state


def test_names_and_files_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (SelfModel().agent, SelfModel().path) == ("steward", str(tmp_path / "self-model-steward.json"))
    monkeypatch.setenv("AGENT_NAME", "../a b")
    assert (SelfModel().agent, SelfModel().path) == ("../a b", str(tmp_path / "self-model-..%2Fa%20b.json"))
    monkeypatch.setenv("SELF_MODEL_FILE", "new/folder/m.json")
    SelfModel("alpha").save()
    assert json.loads((tmp_path / "new/folder/m.json").read_text())["agent"] == "alpha"


def test_a_save_keeps_the_link_and_the_mode(model, tmp_path):
    model.save()
    assert stat.S_IMODE(os.stat(model.path).st_mode) == 0o600
    os.chmod(model.path, 0o664)
    (tmp_path / "link").symlink_to(model.path)
    SelfModel(path=tmp_path / "link").increment_action_count()
    assert (tmp_path / "link").is_symlink() and stat.S_IMODE(os.stat(model.path).st_mode) == 0o664
    assert model.get_metrics()["actions_taken"] == 1


def test_a_failed_save_is_an_error_and_keeps_the_old_file(model, monkeypatch):
    model.increment_action_count()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DivmonError, match=r"cannot save the self-model .*No space"):
        model.increment_action_count()
    assert stored(model)["metrics"]["actions_taken"] == model.get_metrics()["actions_taken"] == 1


def test_processes_and_threads_lose_nothing(model):
    script = "import sys; from monitor.sdk import SelfModel; m = SelfModel(path=sys.argv[1])\n"
    script += "for n in range(60): m.increment_action_count()"
    others = [subprocess.Popen([sys.executable, "-c", script, model.path]) for _ in range(2)]
    threads = [threading.Thread(target=lambda: [model.increment_action_count() for _ in range(60)]) for _ in range(2)]
    for thread in threads:
        thread.start()
    seen = []
    while any(other.poll() is None for other in others):
        seen.append(model.get_metrics()["actions_taken"])  # a half-written file would raise
    for thread in threads:
        thread.join()
    assert seen == sorted(seen) and model.get_metrics()["actions_taken"] == 240
