import pytest

from support.replays import Shop


@pytest.fixture
def shop():
    return Shop()
