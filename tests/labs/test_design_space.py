from pathlib import Path

import pytest

import mawl.lab
from mawl import semconv as sc
from support.model import ScriptedModel
from support.traced import read_spans

pytestmark = pytest.mark.slow
LAB = Path(__file__).parents[2] / "examples/labs/design-space.lab"
PHASES = {
    "chain-of-thought": "think",
    "react": "act",
    "plan-and-execute": "execute",
    "reflection": "critique",
    "tree-of-thoughts": "rate",
    "parallel": "work",
    "pipeline": "work",
    "moderator-broker": "moderate",
    "supervised": "review",
    "verifier": "verify",
}


def test_each_scenario_runs_its_own_pattern_or_layout():
    results = mawl.lab.run(LAB, max_runs=1, limit=1, output_dir="out")
    assert (results.failed, results.scripted) == (0, True)
    assert all(exhibit.scripted for exhibit in results.exhibits)

    varied = [cell for cell in results.cells if not cell.is_baseline]
    assert [cell.scenario for cell in varied] == list(PHASES)
    for cell in varied:
        spans = read_spans(Path("out", cell.trials[0].trace))
        chosen = sc.WORKFLOW_PATTERN if cell.study == "patterns" else sc.WORKFLOW_LAYOUT
        assert cell.scenario in {span.get(chosen) for span in spans}
        assert PHASES[cell.scenario] in {span.get(sc.WORKFLOW_PHASE) for span in spans}
        tools = {span.get(sc.TOOL_NAME) for span in spans if not span.failed}
        assert "write_plan" in tools
        assert ("ask_transport" in tools) == (cell.study == "patterns")


def test_an_endpoint_is_judged_by_the_ground_truth():
    script = {
        "lead": ["Plan: T2 and H3"],
        **{name: ["Fine."] for name in ("transport", "lodging", "advisor")},
    }
    with ScriptedModel(script) as model:
        results = mawl.lab.run(
            LAB, only=["parallel"], max_runs=1, limit=2, model="any", model_url=model.url, output_dir="out"
        )
    assert {heard.agent for heard in model.heard} == set(script)
    for cell in results.cells:
        assert [trial.metrics["goal_success"] for trial in cell.trials] == [1, 0]
