"""How often `divmon compare --versions` finds a regression in simulated versions of 500 sessions each.

python -m benchmarks.drift.versions [COMPARISONS]
"""

import sys
from typing import NamedTuple

import numpy as np

from monitor.core.records.signatures import Signature
from monitor.core.results import OutcomeKey
from monitor.stats.rates.versions import VersionComparison, VersionSums, find_regressions
from monitor.stats.tally import CERTAIN, Tally, session_hash

SESSIONS = 500
HIGH = 0.02  # of sessions, in both versions


class Layout(NamedTuple):
    steps: int  # a session's mean length; lengths are geometric
    icc: float  # how alike a session's steps are: their intra-class correlation


LAYOUTS = (Layout(20, 0), Layout(20, 0.1), Layout(20, 0.3), Layout(5, 0), Layout(5, 0.3), Layout(1, 0))
_NAMES = [f"session-{number}" for number in range(2 * SESSIONS)]
_HASHES = np.array([session_hash(name) for name in _NAMES], np.uint64)


def compared(layout: Layout, old: float, new: float, random: np.random.Generator) -> VersionComparison:
    """One comparison of two versions with these surprise rates."""
    kinds = [
        OutcomeKey("agent", "unknown", "agent", "act", outcome, None, True, version)
        for version in ("v1", "v2")
        for outcome in ("matched", "different_args")
    ]
    rates = np.repeat([old, new], SESSIONS)
    if layout.icc:
        rates = random.beta(rates * (1 / layout.icc - 1), (1 - rates) * (1 / layout.icc - 1))
    session = np.arange(2 * SESSIONS).repeat(random.geometric(1 / layout.steps, 2 * SESSIONS))
    codes = 2 * (session >= SESSIONS) + (random.random(len(session)) < rates[session])
    confidences = (random.choice([0.8, 0.9, 0.95], len(session)) * CERTAIN).astype(np.int32)
    times = session.astype(np.float64)
    high = dict.fromkeys(Signature.__struct_fields__) | {"agent": "agent", "severity": "high", "concerns": ()}
    signatures = [
        Signature(**high | {"session_id": _NAMES[number], "version": "v2" if number >= SESSIONS else "v1"})  # type: ignore[arg-type]
        for number in (random.random(2 * SESSIONS) < HIGH).nonzero()[0]
    ]
    sums = VersionSums()
    sums.add(Tally(kinds, codes, times, confidences, _HASHES[session], times, times), signatures)
    comparison = sums.compare("agent", *sums.releases()["agent"])
    find_regressions([comparison], 0)
    return comparison


def main(count: int) -> None:
    print("| Steps a session | Correlation | 10% to 15%: fails | Its interval holds 5 points | 10% to 10%: fails |")
    print("|---|---|---|---|---|")
    for layout in LAYOUTS:
        random = np.random.default_rng(1)
        risen, equal = ([compared(layout, 0.1, new, random) for _ in range(count)] for new in (0.15, 0.1))
        intervals = [one.measures["surprise_rate"].interval for one in risen]
        shares = (
            np.mean([bool(one.regressions) for one in risen]),
            np.mean([one is not None and one.low <= 0.05 <= one.high for one in intervals]),
            np.mean([bool(one.regressions) for one in equal]),
        )
        print(f"| {layout.steps} | {layout.icc:g} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
