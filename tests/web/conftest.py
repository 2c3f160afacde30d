import pytest

from tests.web.pages import chromium, tab


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with tab(browser, "file:") as opened:
        yield opened
