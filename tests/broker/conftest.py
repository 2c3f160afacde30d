import os
from contextlib import ExitStack

import pytest

from tests.faults.brokers import ApacheKafka
from tests.faults.feeder import Feeder


@pytest.fixture
def feeder(cluster, tmp_path):
    with Feeder(cluster, tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def apache_kafka(tmp_path_factory):
    """Makes an `ApacheKafka` of the module's own, which is killed when the module ends."""
    if not (home := os.environ.get("DIVMON_TEST_KAFKA_HOME")):
        pytest.skip("needs an Apache Kafka distribution in the folder that DIVMON_TEST_KAFKA_HOME names")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(ApacheKafka(home, tmp_path_factory.mktemp("kafka"), **options))
