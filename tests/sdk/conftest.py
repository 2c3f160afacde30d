import pytest

from monitor import throttled
from monitor.sdk import SelfModel


@pytest.fixture(autouse=True)
def _clean_slate(monkeypatch):
    monkeypatch.delenv("AGENT_NAME", raising=False)
    monkeypatch.delenv("SELF_MODEL_FILE", raising=False)
    monkeypatch.setattr(throttled, "_logged_at", {})


@pytest.fixture
def model(tmp_path):
    return SelfModel("steward", tmp_path / "model.json")
