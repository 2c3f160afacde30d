"""Arrival time: when the core stops waiting. The defaults are a grace of 30 s and a lateness of 0.5 s."""

from collections import Counter
from random import Random

import pytest

from monitor.core.rules import Rules
from monitor.engine.reorder import Order
from tests.core.driver import A, Driver, P, R, humility, scope

YEAR = 365 * 86_400


def test_a_divergent_pair_is_signed_one_lateness_after_its_action():
    driver = Driver().push([P(1, "a", step=1), A(2, "b", step=1)], 100)
    assert not driver.wait(100.5).signatures
    assert driver.wait(100.52).outcomes == {"different_action": 1}


def test_a_prediction_within_the_lateness_takes_its_place_before_the_action():
    driver = Driver().push([A(2)], 100).push([P(1)], 100.5).wait(101)
    assert driver.outcomes == {"matched": 1}
    assert driver.count("out_of_order") == 0


def test_a_later_unstepped_prediction_is_out_of_order():
    driver = Driver().push([A(2)], 100).wait(101).push([P(1)], 102).finish()
    assert driver.outcomes == {"unpredicted_action": 1, "unfulfilled_prediction": 1}
    assert driver.count("out_of_order", "predictions") == 1


def test_the_halves_of_a_stepped_pair_may_come_in_either_order_within_the_grace():
    driver = Driver().push([A(2, step=1)], 100).wait(101).wait(130).push([P(1, step=1)], 130)
    assert driver.outcomes == {"matched": 1}
    assert driver.count("out_of_order") == 0


def test_a_slow_action_takes_its_place_before_the_receipts_that_follow_it():
    driver = Driver().push([P(1), R(3, "plan-revised"), R(4, "session-end")], 100).wait(130)
    assert driver.push([A(2)], 130).wait(200).outcomes == {"matched": 1}


def test_deadlines_fire_when_traffic_stops():
    driver = Driver(session_ttl=100).push([P(1, step=1), A(2, step=2)], 100).wait(101)
    assert driver.wait(130.4).outcomes == {}
    assert driver.wait(131.1).outcomes == {"unpredicted_action": 1}
    assert driver.wait(200.4).outcomes == {"unpredicted_action": 1}
    assert driver.wait(201.1).outcomes == {"unpredicted_action": 1, "unfulfilled_prediction": 1}
    assert not driver.stored


def test_nothing_expires_while_one_topic_is_far_behind():
    driver = Driver().push([A(2, step=1), A(3600, step=2)], 4000, watermark=1)
    driver.push([P(1, step=1), P(3599, step=2)], 4000, watermark=1).wait(4001)
    assert driver.outcomes == {"matched": 2}


def test_a_wrong_clock_harms_no_other_session():
    driver = Driver().push([P(9000, step=1), P(9000 - 3600, session_id="slow")], 100)
    driver.push([P(9000 + YEAR, session_id="fast"), A(9001 + YEAR, session_id="fast")], 101).wait(110)
    driver.push([A(9010, step=1), A(9010 - 3600, session_id="slow")], 110).wait(111)
    assert driver.outcomes == {"matched": 3}


def test_after_one_record_from_next_year_a_session_still_waits_and_expires():
    driver = Driver().push([humility(YEAR)], 100).wait(131).push([A(5, step=1), A(6, step=2)], 140)
    assert driver.wait(160).push([P(4, step=1)], 160).outcomes == {"matched": 1}
    assert driver.wait(172).outcomes == {"matched": 1, "unpredicted_action": 1}


def test_records_that_may_be_scattered_wait_for_the_watermark():
    driver = Driver().push([A(2, "a"), P(3, "b")], 100, watermark=1, order=Order.NONE)
    driver.push([P(1, "a"), A(4, "b")], 100, watermark=1, order=Order.NONE).wait(101)
    assert driver.outcomes == {"matched": 2}


def test_a_sessions_first_flag_does_not_wait_for_its_first_action():
    driver = Driver().push([scope(), humility(), P(1)], 100)
    assert driver.flag.verdict == "RESIDUAL_ACKNOWLEDGED"
    assert len(driver.restart().push([A(2)], 101).finish().all("flags")) == 1


def test_a_shorter_ttl_applies_to_sessions_that_are_stored_already():
    driver = Driver().push([P(1)], 100).wait(140).restart(Rules(session_ttl=60))
    assert driver.wait(150).outcomes == {}
    assert driver.wait(162).outcomes == {"unfulfilled_prediction": 1}


def test_the_same_bytes_without_a_ts_are_a_repeat_whatever_their_kafka_times():
    driver = Driver().push([P(None, step=1)], 100).restart().push([P(None, step=1)], 101).restart()
    assert driver.finish().outcomes == {"duplicate": 1, "unfulfilled_prediction": 1}


def test_repeated_deliveries_keep_a_session_alive_and_hold_no_deadline_back():
    driver = Driver(session_ttl=50).push([P(1, step=1), A(2, step=2)], 100)
    for now in range(120, 300, 20):
        driver.push([A(2, step=2)], now).wait(now + 1)
    assert driver.outcomes == {"duplicate": 9, "unpredicted_action": 1}
    assert driver.wait(340).outcomes["unfulfilled_prediction"] == 1


def test_an_action_gets_its_whole_grace_from_a_producer_whose_ts_stands_still():
    driver = Driver().push([humility(1)], 100).wait(200).push([A(1, step=1)], 200).wait(225)
    assert driver.push([P(1, step=1)], 225).outcomes == {"matched": 1}


def test_a_runaway_session_is_refused_without_waiting_out_the_grace():
    driver = Driver(max_open_events=10).push([P(n, step=n) for n in range(1000)], 100)
    assert len(driver.all("rejections")) == 890
    assert driver.engine.store.open_events == 110


def test_large_records_do_not_pile_up_while_they_wait():
    driver = Driver(max_session_bytes=10_000)
    for step in range(100):
        driver.push([P(step, step=step, args={"text": "x" * 900})], 100 + step / 100)
    assert sum(map(len, driver.wait(105).stored.values())) < 25_000


def test_a_live_session_is_stored_once_for_a_pair():
    driver = Driver().push([P(1, step=1), A(2, step=1)], 100).wait(101)
    before = driver.stored["s"]
    driver.push([P(3, step=2)], 102).restart().push([A(4, step=2)], 103).restart()
    assert driver.stored["s"] == before
    assert driver.wait(103.6).outcomes == {"matched": 2}
    assert list(driver.restart().wait(110).stored) == ["s"]


@pytest.mark.parametrize("lateness", [0, 0.5, 6.3])
def test_all_that_came_before_the_judged_time_has_an_outcome_or_is_said_to_wait(lateness):
    random, driver, sent = Random(1), Driver(lateness=lateness), []
    for tick in range(1, 300):
        now, name = 100 + tick / 7, f"s{random.randrange(8)}"
        step = random.choice([None, tick])
        driver.push([P(now, session_id=name), A(now, session_id=name, step=step, id=tick)], now, now - 0.1)
        sent.append((now, name))
        judged = driver.engine.judged_before(now - 0.1)
        assert judged > now - lateness - 1.2
        settled = Counter(name for results in driver.batches for name in driver.sessions_of(results))
        for name, count in Counter(name for at, name in sent if at < judged).items():
            assert settled[name] >= count or name in driver.engine.waiting
