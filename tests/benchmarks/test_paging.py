import numpy as np
import pytest

from benchmarks import paging
from tests.grafana.programs import output_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _promtool():
    output_of("promtool", "--version")


def test_two_healthy_days_page_nobody():
    """A whole week takes promtool minutes, so only the benchmark runs those."""
    assert paging.healthy_pages(days=2, seed=0) == 0


def test_a_campaign_against_the_busiest_agent_pages_within_15_minutes():
    assert np.median(paging.minutes_to_page(paging.TRAFFIC[0], runs=3)) <= 15
