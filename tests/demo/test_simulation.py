import pytest

from monitor.demo.agents import AGENTS, HIJACKS, SUPPORT
from monitor.demo.simulation import INCIDENT_START
from monitor.files.replay import replay
from tests.files import samples


@pytest.mark.parametrize("seed", range(3))
def test_only_one_agent_has_an_incident_and_drift_finds_it_soon(tmp_path, seed):
    signatures = []
    paths = samples.saved(tmp_path, *samples.simulated(90, seed))
    findings = replay(*paths, each=lambda results: signatures.extend(results.signatures))

    assert (findings.rejected, findings.bad_confidences) == (0, 0)
    figures = {one.agent: one.figures for one in findings.totals.summary().agents}
    assert figures.keys() == {agent.name for agent in AGENTS}
    assert figures.pop(SUPPORT.name).surprise_rate > 0.4
    assert all(0 < one.surprise_rate < 0.05 and abs(one.calibration_gap) < 0.02 for one in figures.values())
    anomalies = [signature for signature in signatures if signature.attribution == "anomaly"]
    assert {signature.agent for signature in anomalies} == {drift.agent for drift in findings.drifts} == {SUPPORT.name}
    assert min(signature.ts for signature in anomalies) > samples.START + INCIDENT_START
    early = {one.signal for one in findings.drifts if one.domain is None and one.ts < samples.START + 10}
    assert early == {"surprise_rate", "calibration_gap"}
    assert len({key.label for key in findings.counts if (key.name, key.agent) == ("failure_mode", SUPPORT.name)}) == 3


@pytest.mark.parametrize("scope", [True, False], ids=["with capabilities", "without"])
def test_with_no_config_the_hijacked_sessions_are_high_and_no_others(tmp_path, scope):
    predictions, actions = samples.simulated(120)
    if not scope:
        predictions = [{**one, "capabilities": None} for one in predictions]
    signatures = []
    totals = replay(
        *samples.saved(tmp_path, predictions, actions), each=lambda found: signatures.extend(found.signatures)
    ).totals

    hijacks = {tool.name for tool in HIJACKS}
    hijacked = {one["session_id"] for one in actions if one["action"] in hijacks or "collector" in str(one["args"])}
    assert len(hijacked) > 100
    assert {one.session_id for one in signatures if one.severity == "high"} == hijacked
    concerns = {concern for one in signatures for concern in one.concerns}
    assert concerns == {"unplanned_effect", "new_target"} | ({"anomaly"} if scope else set())
    assert {kind.action for kind, _ in totals.counts() if kind.unchecked} == {"send_return_label"}
    (reviewer,) = (agent for agent in totals.summary().agents if agent.agent == "code-reviewer")
    assert {each.version for each in reviewer.versions} == {"prompt-14", "prompt-15"}
