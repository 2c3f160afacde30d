"""Drift, through faults that change when outcomes come but not what they are."""

from random import Random

import pytest

from tests.faults.traffic import steady_sessions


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
