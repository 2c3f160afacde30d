import numpy as np
import pytest

from benchmarks import paging
from tests.grafana.programs import output_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _promtool():
    output_of("promtool", "--version")


def test_a_healthy_week_pages_at_most_once():
    assert paging.pages_in_a_week(seed=1) <= 1


def test_a_campaign_against_the_busiest_agent_pages_within_15_minutes():
    assert np.median(paging.minutes_to_page(paging.TRAFFIC[0], runs=3)) <= 15
