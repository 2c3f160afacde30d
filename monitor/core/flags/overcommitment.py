"""Whether a session's stated confidence exceeds its hits beyond chance.

The test is a likelihood ratio against the alternative that a prediction of confidence c hits only with chance k·c.
A hit multiplies the ratio by k and a miss by (1 - k·c) / (1 - c). If predictions hit as often as they state, the
ratio is a supermartingale, and by Ville's inequality it ever reaches 300 in at most one session in 300, however long
they are and however often it is looked at. Three values of k, for gross, plain and slight overconfidence, make that 1%.
Stated certainty that misses multiplies it without bound.
"""

from functools import lru_cache
from math import inf, log

from monitor.core.records.flags import Evidence
from monitor.core.records.signatures import Signature
from monitor.core.session import Confidences

_SHRINKS = (0.3, 0.6, 0.9)
_GROSS, _PLAIN, _SLIGHT = map(log, _SHRINKS)
_THRESHOLD = log(100 * len(_SHRINKS))


@lru_cache(maxsize=1024)
def _gains(confidence: float) -> list[float]:
    return [log((1 - k * confidence) / (1 - confidence)) if confidence < 1 else inf for k in _SHRINKS]


def stated(confidences: Confidences, confidence: float) -> None:
    """Count a prediction that has been paired or left unfulfilled."""
    confidences.stated += 1
    confidences.stated_sum += confidence


def missed(confidences: Confidences, signature: Signature) -> Evidence | None:
    """Count a miss, which `stated` has been told of. Evidence grows only now, so only now is it looked at."""
    confidences.misses += 1
    gains, before = _gains(signature.confidence), confidences.log_evidence or (0.0, 0.0, 0.0)
    confidences.log_evidence = [before[0] + gains[0], before[1] + gains[1], before[2] + gains[2]]
    gross, plain, slight = confidences.log_evidence
    hits = confidences.stated - confidences.misses
    if max(gross + hits * _GROSS, plain + hits * _PLAIN, slight + hits * _SLIGHT) < _THRESHOLD:
        return None
    mean = round(confidences.stated_sum / confidences.stated, 6)
    reason = f"it stated {mean:.0%} confidence on average, and {hits} of {confidences.stated} predictions matched"
    return Evidence(reason, signature.id, signature.step, None, confidences.stated, hits, mean)
