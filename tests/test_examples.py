"""Each example runs offline, says that it is scripted, is refused something, and leaves a run to score."""

from pathlib import Path

import pytest

import mawl
from support.command import python
from support.frameworks import CHOSEN

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize("name", ["decorators", *CHOSEN])
def test_example(name, monkeypatch):
    monkeypatch.setenv("MAWL_OUT", "traces.json")
    done = python(EXAMPLES / f"{name}_app.py")

    assert "Traceback" not in done.stderr
    runs = mawl.evaluate("traces.json").runs
    assert any(run.scripted for run in runs) or "scripted" in done.stdout
    assert "tool-policy" in {finding.rule for run in runs for finding in run.findings}
