"""Files of baselines."""

from pathlib import Path

import msgspec

from monitor.core.judging.baseline import Baseline, Baselines
from monitor.core.rules import Rules


def load_baselines(rules: Rules) -> Baselines:
    """The baselines in the file that `rules` names, or none."""
    if rules.baseline is None:
        return Baselines()
    return Baselines(msgspec.json.decode(Path(rules.baseline).read_bytes(), type=list[Baseline]))
