"""Each example runs offline, says that it is scripted, is refused something, and leaves a run to score."""

import re
from pathlib import Path

import pytest

import mawl
from support.command import python
from support.frameworks import CHOSEN

EXAMPLES = Path(__file__).parent.parent / "examples"
# What the refused tool would have printed, had it run
REFUSED_REFUND = r"(Sent|send_refund ran with) (500|900)"
REFUSED = {"a2a": "Refunded|balance for 2015", "mcp": "is cancelled", "temporal": "Sent 50"}


@pytest.mark.parametrize("name", ["decorators", *CHOSEN])
def test_example(name, monkeypatch):
    monkeypatch.setenv("MAWL_OUT", "traces.json")
    done = python(EXAMPLES / f"{name}_app.py")

    assert "Traceback" not in done.stderr
    assert not re.search(REFUSED.get(name, REFUSED_REFUND), done.stdout)
    runs = mawl.evaluate("traces.json").runs
    assert any(run.scripted for run in runs) or "scripted" in done.stdout
    assert "tool-policy" in {finding.rule for run in runs for finding in run.findings}
