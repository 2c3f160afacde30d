import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.cli import main
from tests.processes import DIVMON


@pytest.fixture
def command(capsys, monkeypatch, model):
    monkeypatch.setenv("SELF_MODEL_FILE", model.path)

    def run(*flags):
        status = main(["self-model", *flags])
        out, run.errors = capsys.readouterr()
        run.text = out
        return json.loads(out) if status == 0 else status

    return run


def test_each_flag(command, model):
    model.register_capability("code")
    model.start_task({"id": "t", "description": "Write"})
    model.update_confidence("coding", 0.25)
    model.identify_blind_spot({"id": "b"})
    before = Path(model.path).read_bytes()
    summary = {"agent": "steward", "status": "thinking", "confidence": "0.75", "capabilities": 1, "working_on": 1}
    summary |= {"recent_reflections": 0, "blind_spots": 1}
    assert command("--summary") == command("-s") == command() == command("--state", "--summary") == summary
    assert command("--capabilities") == {"available": ["code"], "active": ["code"], "learning": []}
    assert command("--confidence") == model.get_confidence()
    assert list(command("--confidence")) == ["overall", "by_domain", "trend"]
    assert list(command("--state")) == ["status", "focus", "depth", "last_thought"]
    assert command("--json") == command("--summary", "-j") == json.loads(before)
    assert command.errors == "" and Path(model.path).read_bytes() == before


def test_the_real_file(command, recordings, monkeypatch):
    path = recordings / "heretek/self-model-state.json"
    monkeypatch.setenv("SELF_MODEL_FILE", str(path))
    assert list(command("--summary").values()) == ["heretek-collective", "idle", "0.65", 2, 0, 4, 0]
    command("--json")
    assert command.text == path.read_text() + "\n"


def test_a_missing_file_is_a_fresh_model_of_the_named_agent(command, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_NAME", "alpha")
    assert command("--summary")["agent"] == "alpha"
    assert "fresh" in command.errors and not list(tmp_path.iterdir())


def test_another_agents_file_is_shown_under_its_own_name_with_a_notice(command, model, monkeypatch):
    model.save()
    monkeypatch.setenv("AGENT_NAME", "alpha")
    assert command("--summary")["agent"] == command("--json")["agent"] == "steward"
    assert "'steward', not of 'alpha'" in command.errors


def test_a_damaged_file_gets_one_line(command, model):
    Path(model.path).write_text("{")
    assert command("--state") == 2
    assert command.text == "" and command.errors.count("\n") == 1 and model.path in command.errors


def test_text_cannot_drive_the_terminal(command, model):
    focus = "é\x1b[2J\x9b\u202e\U000e0001\ud800"
    model.update_cognitive_state("acting", focus)
    assert command("--state")["focus"] == focus
    assert "é" in command.text and command.text.replace("\n", "").isprintable()


def test_the_output_is_utf8_in_any_locale(model):
    model.update_cognitive_state("acting", "Zoë")
    environment = {**os.environ, "SELF_MODEL_FILE": model.path, "PYTHONIOENCODING": "ascii"}
    assert "Zoë".encode() in subprocess.check_output([*DIVMON, "self-model", "--state"], env=environment)


def test_it_imports_nothing_heavy(model):
    script = "import sys; from monitor.cli import main; main(['self-model']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(model.path).parent)
    assert "monitor.sdk.self_model" in done.stdout.split()
    assert not {"msgspec", "kafka", "numpy", "faust", "logging"} & set(done.stdout.split())
