import pytest

from examples.learning import main
from monitor.sdk import SelfModel


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_agent_halves_its_calibration_error_and_finds_its_blind_spot(tmp_path, capsys, seed):
    before, after = main(tmp_path / "model.json", seed)
    assert before > 0.3 and after < before / 2
    spots = SelfModel("learner", tmp_path / "model.json").get_blind_spots()
    assert [spot["action"] for spot in spots["identified"]] == ["web_search"]
    assert "blind spots: web_search" in capsys.readouterr().out
