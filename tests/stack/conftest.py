import pytest

from stack.programs import Stack
from support.receivers import HttpReceiver


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as stack:
        yield stack


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("jaeger")) as stack:
        yield stack.jaeger()


@pytest.fixture
def sink():
    """Takes the place of a backend where a test needs to see exactly what was sent."""
    receiver = HttpReceiver()
    receiver.at = receiver.url.removeprefix("http://")
    yield receiver
    receiver.close()
