"""Whether a session's stated confidence exceeds its hits beyond chance.

A sceptic bets that each prediction of confidence c hits only with chance k·c. A hit multiplies her wealth by k and a
miss by (1 - k·c) / (1 - c). If predictions hit at least as often as they state, her wealth is a supermartingale, and
by Ville's inequality it ever reaches 300 times its start in at most one session in 300, however long they are and
however often it is looked at. Three sceptics, for gross, plain and slight overconfidence, make that 1%. Stated
certainty that misses multiplies their wealth without bound.
"""

from functools import lru_cache
from math import inf, log

from monitor.core.session import SessionState

_SHRINKS = (0.3, 0.6, 0.9)
_GROSS, _PLAIN, _SLIGHT = map(log, _SHRINKS)
_THRESHOLD = log(100 * len(_SHRINKS))


@lru_cache(maxsize=1024)
def _gains(confidence: float) -> list[float]:
    return [log((1 - k * confidence) / (1 - confidence)) if confidence < 1 else inf for k in _SHRINKS]


def missed(session: SessionState, confidence: float) -> bool:
    """Count a miss, which `session.stated` already includes. Wealth rises only now, so only now is it looked at."""
    session.misses += 1
    gains, before = _gains(confidence), session.winnings or (0.0, 0.0, 0.0)
    gross, plain, slight = session.winnings = [before[0] + gains[0], before[1] + gains[1], before[2] + gains[2]]
    hits = session.stated - session.misses
    return (
        gross + hits * _GROSS >= _THRESHOLD
        or plain + hits * _PLAIN >= _THRESHOLD
        or slight + hits * _SLIGHT >= _THRESHOLD
    )
