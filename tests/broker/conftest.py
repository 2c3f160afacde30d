import pytest

from tests.faults.feeder import Feeder


@pytest.fixture
def feeder(cluster, tmp_path):
    with Feeder(cluster, tmp_path) as started:
        yield started
