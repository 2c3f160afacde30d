"""Baselines and reviews in running workers, in memory."""

from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from monitor.core.judging.baseline import Baselines
from monitor.core.records.flags import Flag, Review, ReviewRecord
from tests.core.driver import A, P, R
from tests.faults.traffic import sent
from tests.stream.unmodeled import learn, session

PAYS, MAILS = ["read_invoice", "pay_invoice"], ["read_invoice", "send_email"]


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    return [replace(each, agent="clerk") for each in learn(tmp_path_factory.mktemp("baselines"), PAYS, MAILS)]


@pytest.mark.parametrize("seed", range(3))
def test_workers_and_replay_agree_across_published_baselines_a_crash_and_a_rebalance(deploy, learned, seed):
    """Each baseline is valid from the very moment at which it is published."""
    deployment, random, published = deploy(3, lateness=0.5 * (seed > 0)), Random(seed), []
    first = deployment.start()
    for n in range(60):
        if n in (10, 30):
            published.append(replace(learned[len(published)], valid_from=deployment.broker.time))
            deployment.put("baselines", b"clerk", msgspec.json.encode(published[-1]))
        if n == 31:
            deployment.kill(first)
        if n in (31, 40):
            deployment.start(wait=False)
        records = session(f"s{n}", deployment.broker.time, random.choice([PAYS, MAILS]))
        deployment.send(sent(record, "crc32" if seed % 2 else "murmur2") for record in records)
        deployment.advance(random.uniform(0, 0.2))
    deployment.assert_equals_replay(Baselines(published))
    assert {signature["model_id"] for signature in deployment.values("signatures")} == {each.id for each in learned}


def test_a_worker_keeps_only_the_baselines_that_input_may_still_need(deploy, learned):
    deployment = deploy()
    for days in range(365, 0, -1):
        daily = replace(learned[0], valid_from=deployment.broker.time - days * 86_400 + 3600)
        deployment.put("baselines", b"clerk/%d" % days, msgspec.json.encode(daily))
    assert len(list(deployment.start().baselines)) == 22  # three weeks', and the one that was in force before them


def test_no_input_is_taken_while_the_baselines_cannot_be_read(deploy, learned):
    deployment = deploy()
    worker = deployment.start()
    worker.client.fetch_fault = lambda offsets: ("divmon.baselines", 0) in offsets
    deployment.put("baselines", b"clerk", msgspec.json.encode(learned[0]))
    deployment.send(map(sent, session("s", deployment.broker.time, MAILS)))
    deployment.advance(1)
    assert not worker.metric("divmon_events_total")
    worker.client.fetch_fault = lambda offsets: False
    deployment.assert_equals_replay(Baselines(learned[:1]))


def flags_of(deployment, name):
    return [flag for flag in deployment.values("flags") if flag["session_id"] == name]


def clear(deployment, name):
    flag = msgspec.convert(flags_of(deployment, name)[-1], Flag)
    assert flag.severity == "high"
    review = ReviewRecord(1, Review("cleared", flag.revision, deployment.broker.time, "ana"), flag)
    deployment.put("reviews", name.encode(), msgspec.json.encode(review))


@pytest.mark.parametrize("fault", [None, "before", "after"])
def test_a_review_reaches_its_sessions_flag_once_and_within_two_seconds(deploy, fault):
    deployment, names = deploy(3), [f"s{n}" for n in range(9)]
    first, second = deployment.start(), deployment.start()
    for name in names:
        deployment.send(map(sent, [P(1, "read_file", session_id=name), A(2, "send_money", session_id=name)]))
    deployment.send(sent(R(3, "session-end", session_id=name)) for name in names[::2])
    deployment.advance(6)

    first.client.commit_faults += [fault] if fault else []
    for name in names[:6]:
        clear(deployment, name)
    deployment.advance(2)
    assert [flags_of(deployment, name)[-1]["severity"] for name in names] == ["low"] * 6 + ["high"] * 3

    deployment.kill(first)
    deployment.stop(second)
    for name in names[6:]:
        clear(deployment, name)
    deployment.start()
    deployment.advance(1)
    deployment.start()
    deployment.advance(2)
    for name in names:
        assert [flag["severity"] for flag in flags_of(deployment, name) if flag["review"]] == ["low"]
