import pytest

from support.browser import headless
from support.held import Holder
from support.serving import Stepped


@pytest.fixture
def start():
    """Starts a server on the test's store, after stopping the one before."""
    running = []

    def start(**options):
        if running:
            running.pop().close()
        running.append(Stepped(**options))
        return running[0]

    yield start
    for server in running:
        server.close()


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def holder():
    with Holder() as holder:
        yield holder


@pytest.fixture(scope="module")
def chromium():
    with headless() as browser:
        yield browser


@pytest.fixture
def browser(chromium, start):  # after `start`, so that it leaves the page before the server stops
    yield chromium
    chromium.visit("about:blank")
    assert [said for said in chromium.complaints() if "Failed to load resource" not in said] == []
