import pytest

from tests.stream.deployment import Deployment


@pytest.fixture
def deploy(tmp_path):
    """Makes a `Deployment` of its arguments."""
    made = []

    def make(*arguments, **options):
        made.append(Deployment(tmp_path, *arguments, **options))
        return made[-1]

    yield make
    for deployment in made:
        deployment.close()
