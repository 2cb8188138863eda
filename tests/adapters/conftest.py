import pytest

from support.frameworks import CHOSEN
from support.provider import Provider


def pytest_ignore_collect(collection_path):
    """Another framework's tests run in its own environment, under `make matrix`."""
    if collection_path.name.startswith("test_") and not collection_path.name[5:].startswith(tuple(CHOSEN)):
        return True
    return None


@pytest.fixture
def provider():
    with Provider() as server:
        yield server
