"""The denial that `mawl doctor` tries on each framework."""

import pytest

from mawl import probe
from support.frameworks import CHOSEN


@pytest.mark.parametrize("name", CHOSEN)
def test_an_allowed_call_runs_and_a_denied_one_does_not(name):
    assert probe.in_subprocess(name) is None
