"""mawl beside other instrumentors in one process. `make matrix` gives this an environment that has them."""

import json
import os
from pathlib import Path

import pytest

import mawl
from conformance.desk import ANSWER
from support.command import python
from support.model import INPUT_TOKENS

HERE = Path(__file__).parent
pytestmark = pytest.mark.beside


@pytest.mark.parametrize("first", ["mawl", "peer"])
@pytest.mark.parametrize(
    ("peer", "framework"),
    [
        *(
            (peer, name)
            for peer in ("openinference", "openllmetry", "logfire")
            for name in ("openai_agents", "langgraph")
        ),
        ("logfire", "pydantic_ai"),
    ],
)
def test_both_trace_the_policy_holds_and_each_call_counts_once(peer, framework, first):
    env = {**os.environ, "PYTHONPATH": str(HERE.parent), "TRACELOOP_TELEMETRY": "false"}
    done = python(HERE / "app.py", peer, framework, first, env=env)
    outcome = json.loads(done.stdout.splitlines()[-1])

    assert "mawl failed" not in done.stderr
    assert (outcome["answer"], outcome["refunds"]) == (ANSWER, [])
    assert set(outcome["scopes"]) - {"mawl"}
    (run,) = mawl.evaluate("traces.json").runs
    assert run.agents == ["billing", "researcher", "supervisor"]
    assert len(run.delegations) == 2
    assert run.tool_calls == {
        "lookup_order": 1,
        "get_terms": 1,
        "check_fraud": 1,
    }  # a denied call did not run
    assert (run.usage.model_calls, run.usage.input_tokens) == (
        outcome["requests"],
        outcome["requests"] * INPUT_TOKENS,
    )
    assert [finding.rule for finding in run.findings if finding.severity != "info"] == ["tool-policy"]
