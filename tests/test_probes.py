"""The denial that `mawl doctor` tries on each framework."""

import json

import pytest

from support.command import python
from support.frameworks import CHOSEN


@pytest.mark.parametrize("name", CHOSEN)
def test_an_allowed_call_runs_and_a_denied_one_does_not(name):
    verdict = python("-m", "mawl.probe", name).stdout.splitlines()[-1]
    assert json.loads(verdict) == {"problem": None}
