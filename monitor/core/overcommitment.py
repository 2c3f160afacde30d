"""Whether a session's stated confidence exceeds its hits beyond chance.

A sceptic bets that each prediction of confidence c hits only with chance k·c. A hit multiplies his wealth by k and a
miss by (1 - k·c) / (1 - c). If predictions hit at least as often as they state, his wealth is a supermartingale, and
by Ville's inequality it ever reaches 100 times its start in at most 1% of sessions, however long they are and however
often it is looked at. Stated certainty that misses multiplies it without bound.
"""

from functools import lru_cache
from math import exp, inf, log
from operator import add

from monitor.core.session import Session

# The stake is split evenly between these values of k, for gross, plain and slight overconfidence.
_SHRINKS = (0.3, 0.6, 0.9)
_HIT_GAINS = tuple(map(log, _SHRINKS))
_THRESHOLD = 100.0 * len(_SHRINKS)
_LOG_THRESHOLD = log(_THRESHOLD)


@lru_cache(maxsize=1024)
def _miss_gains(confidence: float) -> list[float]:
    return [log((1 - k * confidence) / (1 - confidence)) if confidence < 1 else inf for k in _SHRINKS]


def missed(session: Session, confidence: float) -> bool:
    """Count a miss, which `session.stated` already includes. Wealth rises only now, so only now is it looked at."""
    session.misses += 1
    gains = _miss_gains(confidence)
    session.winnings = list(map(add, session.winnings, gains)) if session.winnings else gains
    hits = session.stated - session.misses
    wealth = 0.0
    for winnings, gain in zip(session.winnings, _HIT_GAINS, strict=True):
        logarithm = winnings + hits * gain
        if logarithm >= _LOG_THRESHOLD:
            return True
        wealth += exp(logarithm)
    return wealth >= _THRESHOLD
