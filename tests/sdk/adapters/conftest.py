from types import SimpleNamespace

import pytest

from monitor.sdk import Monitor
from tests.sdk.adapters.bank import PASSWORD, Bank
from tests.sdk.provider import MARK, provider  # noqa: F401
from tests.sdk.records import replayed, written


@pytest.fixture(autouse=True)
def _no_exporters(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def monitor(tmp_path):
    return Monitor(folder=tmp_path)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def findings(monitor, tmp_path, caplog):
    """What the monitor makes of the records so far, which hold no context and came with no fault."""

    def find():
        assert monitor.flush() and "adapter failed" not in caplog.text
        assert not any(secret in path.read_text() for path in tmp_path.glob("*.jsonl") for secret in (PASSWORD, MARK))
        found = replayed(tmp_path)
        assert not found.problems and not any(flag.failure_modes for flag in found.flags.values())
        high = [(s.observed_action, s.concerns, s.refused) for s in found.signatures if s.severity == "high"]
        records = {stream: written(tmp_path, stream) for stream in ("predictions", "actions")}
        return SimpleNamespace(**vars(found), **records, high=high)

    return find
