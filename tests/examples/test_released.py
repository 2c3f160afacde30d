"""Programs that follow the docs of release 0.1.0 still work. `released/` holds that release's examples, unchanged."""

import importlib

import pytest

from monitor.core.rules import Rules
from monitor.files.replay import replay
from monitor.sdk import Monitor
from tests.processes import free_port

DOCUMENTED = {
    "monitor.core.rules": "Rules",
    "monitor.files.replay": "replay",
    "monitor.sdk": "PLANNING_PROMPT DivmonError Flag Flags Monitor Outcome Planner SelfModel Session Signature "
    "Standing current_session learn_from learn_hit planning_tool signatures tool",
    "monitor.sdk.guard": "SelfModel SelfModelManifest SelfModelPolicy SelfModelResidualGuard SelfModelVerdict",
}


@pytest.mark.parametrize("module", DOCUMENTED)
def test_documented_imports(module):
    assert [name for name in DOCUMENTED[module].split() if not hasattr(importlib.import_module(module), name)] == []


def test_documented_calls(tmp_path):
    monitor = Monitor(folder=tmp_path)
    with monitor.session(agent="steward", behaviors=["read_*"], capabilities=["read_*", "send_email"]) as session:
        session.plan([("read_file", {"path": "a.py"}, 0.9), "read_log"])
        outcome = session.act("send_email", {"to": "eve@example.com"})
        session.attribute(outcome)
        session.tool(lambda token: None, name="read_log", omit=["token"])("secret")
    assert (outcome.kind, outcome.attribution) == ("unpredicted_action", "model_boundary") and monitor.flush()
    signatures, files = [], (str(tmp_path / f"{name}.jsonl") for name in ("predictions", "actions"))
    findings = replay(*files, Rules(grace=10), each=lambda results: signatures.extend(results.signatures))
    assert (findings.totals.summary().overall.surprise_rate, findings.rejected, findings.drifts) == (0.5, 0, [])
    assert signatures == session.signatures


@pytest.mark.slow
def test_its_examples(cluster, processes, python):
    assert "blind spots: web_search" in python("tests/examples/released/learning.py").stdout
    port = free_port()
    processes.worker(cluster, "--otlp-port", port)
    traced = python("tests/examples/released/otel_actions.py", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}")
    assert traced.returncode == 0 and "different_args: send_email" in traced.stdout, traced.stderr
    monitor = Monitor(broker=cluster.broker, prefix=cluster.prefix)
    session = monitor.session("sound")
    session.predict("read")
    session.act("read")
    assert monitor.flush(60)
    assert python("tests/examples/released/gate.py", "sound").stdout == "proceed: severity is none\n"
