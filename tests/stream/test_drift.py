"""Drift, through faults that change when outcomes come but not what they are."""

from random import Random

import pytest

from tests.core.driver import A, P, R
from tests.faults.traffic import sent


def steady_sessions(random, now, count):
    """Each plans ten calls with the confidence 0.9, and makes nine in ten of them."""
    for _ in range(count):
        labels = {"session_id": f"s{random.getrandbits(48)}", "agent": "steady"}
        for step in range(10):
            yield sent(P(now + step / 1000, step=step, confidence=0.9, **labels))
            if random.random() < 0.9:
                yield sent(A(now + step / 1000, step=step, **labels))
        yield sent(R(now + 0.02, "session-end", **labels))


@pytest.mark.parametrize(("before", "outage"), [(70, 45), (70, 12), (0, 45)], ids=["long", "short", "first start"])
def test_an_outage_of_the_only_worker_starts_no_episode(deploy, before, outage):
    deployment, random = deploy(grace=30), Random(8)

    def traffic(seconds):
        for _ in range(seconds):
            deployment.send(steady_sessions(random, deployment.broker.time, 3))
            deployment.advance(1)

    if before:
        worker = deployment.start()
        traffic(before)
        deployment.kill(worker)
    traffic(outage)
    worker = deployment.start()
    traffic(70)
    assert worker.metric("divmon_outcomes_total", outcome="unfulfilled_prediction") > 100
    assert deployment.reports()[-1].shards[0].tallied > deployment.broker.time - 5
    assert [(each["signal"], each["baseline"], each["current"]) for each in deployment.values("drift")] == []
