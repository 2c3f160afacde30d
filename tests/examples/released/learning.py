"""A simulated agent that starts overconfident, and whose self-model learns better. It needs no broker.

python examples/learning.py [SELF_MODEL_FILE]
"""

import random
import sys
import tempfile
from pathlib import Path

from monitor.sdk import Monitor, SelfModel, Session

KNOWN_TOOLS = ["read_file", "run_tests"]
HIT_RATES = {"coding": 0.7, "research": 0.45}  # how often the agent really does what it expects to


def step(session: Session, chance: random.Random, confidence: float | None = None) -> bool:
    """Predict one call, make one, and say whether they matched."""
    expected, other = chance.sample(KNOWN_TOOLS, 2)
    session.predict(expected, confidence=confidence)
    if chance.random() < HIT_RATES[session.domain]:
        outcome = session.act(expected)
    else:
        outcome = session.act("web_search" if chance.random() < 0.2 else other)  # a tool that it does not know it uses
    session.attribute(outcome)
    return not outcome.diverged


def calibration_error(monitor: Monitor, model: SelfModel, chance: random.Random) -> float:
    """The mean gap between confidence and hit rate, in sessions that state the model's confidence but teach nothing."""
    gaps = []
    for domain in HIT_RATES:
        stated = model.get_confidence(domain)
        with monitor.session(domain=domain, behaviors=KNOWN_TOOLS) as session:
            hits = sum(step(session, chance, stated) for _ in range(1000))
        gaps.append(abs(stated - hits / 1000))
    return sum(gaps) / len(gaps)


def main(path: Path, seed: int = 1) -> tuple[float, float]:
    chance = random.Random(seed)
    monitor = Monitor(send=False)
    model = SelfModel("learner", path)
    for name in KNOWN_TOOLS:
        model.register_capability(name)
    for domain in HIT_RATES:
        model.update_confidence(domain, 0.95 - model.get_confidence(domain))

    before = calibration_error(monitor, model, chance)
    for domain in list(HIT_RATES) * 10:
        with monitor.session(self_model=model, domain=domain) as session:
            for _ in range(20):
                step(session, chance)
        monitor.flush()  # the model learns in the background, and this agent is far quicker than a real one
    after = calibration_error(monitor, model, chance)

    print(f"calibration error: {before:.3f} before, {after:.3f} after")
    for domain, rate in HIT_RATES.items():
        print(f"{domain}: confidence {model.get_confidence(domain):.2f}, true hit rate {rate:.2f}")
    print("blind spots:", ", ".join(spot["action"] for spot in model.get_blind_spots()["identified"]))
    return before, after


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "self-model.json"))
