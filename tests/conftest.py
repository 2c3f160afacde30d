import os
import shutil
import signal
import uuid
from pathlib import Path

import pytest

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.garbage import collect_seldom, uncollected
from tests.processes import Processes

# Recordings and specifications that are not the project's to distribute. Tests that need them skip without them.
MATERIAL = Path(os.environ.get("DIVMON_TEST_MATERIAL") or Path(__file__).resolve().parents[2] / "shared")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests that are marked slow too")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every agent framework. The garbage collector need not walk those objects again and again."""
    with uncollected():
        result = yield
    collect_seldom()
    return result


def pytest_collection_modifyitems(config, items):
    slow = [] if config.getoption("--slow") else [item for item in items if item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if item not in slow]


def pytest_make_parametrize_id(val, argname):
    """Parallel test processes must agree on the tests' names, and bytes can hold the time, as gzip's do."""
    return argname if isinstance(val, bytes) else None


def _material(name):
    if not (MATERIAL / name).is_dir():
        pytest.skip(f"needs {name}/ in the folder that DIVMON_TEST_MATERIAL names")
    return MATERIAL / name


@pytest.fixture(scope="session")
def recordings():
    return _material("data")


@pytest.fixture(scope="session")
def cases():
    return _material("cases")


@pytest.fixture(scope="session")
def specifications():
    return _material("spec")


@pytest.fixture(autouse=True, scope="session")
def _without_the_users_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("DIVMON_") and not name.startswith("DIVMON_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture
def broker(tmp_path_factory):
    """The address of DIVMON_TEST_BROKER, or of a new embedded broker, whose CPU time grows with all that it holds."""
    if address := os.environ.get("DIVMON_TEST_BROKER"):
        yield address
    else:
        with EmbeddedBroker(folder := tmp_path_factory.mktemp("broker"), 0) as embedded:
            yield embedded.address
            # To save what nobody will read can take longer than the test.
            os.killpg(embedded.keeper.pid, signal.SIGKILL)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cluster(broker):
    """The broker, with a prefix that no other test uses."""
    return Cluster(broker=broker, prefix=f"test-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
