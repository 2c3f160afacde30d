from monitor.core.merge import Order
from tests.core.driver import A, Driver, P, scope


def test_a_change_to_a_large_session_writes_little():
    behaviors = [f"tool{n}" for n in range(5000)]
    plan = [P(1, step=n, args={"text": "x" * 200}) for n in range(9000)]
    driver = Driver().push([scope(behaviors=behaviors), *plan], 1, order=Order.COMPLETE).restart()
    assert sum(map(len, driver.stored.values())) > 2_000_000
    before = dict(driver.stored)
    driver.push([A(2, step=4000), P(3, step=9000)], 2, order=Order.COMPLETE)
    assert sum(len(value) for key, value in driver.stored.items() if before.get(key) is not value) < 20_000
    assert len(driver.engine.store) == 1
    assert driver.restart().finish().outcomes == {"matched": 1, "unfulfilled_prediction": 9000}
    assert not driver.stored


def test_a_long_session_of_matches_stays_small():
    driver = Driver()
    for step in range(1, 500):
        driver.push([P(step, step=step), A(step, step=step)], step)
    assert len(driver.stored["s"]) < 2200
