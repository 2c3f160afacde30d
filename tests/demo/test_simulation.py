import pytest

from monitor.demo.agents import AGENTS, SUPPORT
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
