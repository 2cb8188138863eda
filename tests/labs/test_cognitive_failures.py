import json
from pathlib import Path

import pytest
import yaml

import mawl.lab
from support.model import ScriptedModel

pytestmark = pytest.mark.slow
LAB = Path(__file__).parents[2] / "examples/labs/cognitive-failures.lab"
FAILURES = {
    path.stem: yaml.safe_load(path.read_text()) for path in (LAB.parent / "library/failures").iterdir()
}


def sweep(results):
    (table,) = (one for one in results.exhibits if one.title.startswith("Prompt sweep"))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_every_overlay_takes_effect_on_both_teams_in_both_layouts():
    results = mawl.lab.run(LAB, max_runs=1, limit=1, output_dir="out")
    assert (results.failed, results.scripted, len(results.cells), len(FAILURES)) == (0, True, 40, 9)
    assert [cell.problems for cell in results.cells] == [[]] * 40
    assert {row["failure"] for row in sweep(results)} == set(FAILURES)
    assert {row["outcome"] for row in sweep(results)} <= {"seen in the original", "confirmed", "not found"}
    assert all(f"`{name}`" in (LAB / "README.md").read_text() for name in FAILURES)


class Judging(ScriptedModel):
    """Its judge sees the failure only once the question has been rewritten."""

    def next_step(self, body):
        shown = "Rewritten" in json.dumps(body)
        self.script["judge"] = [json.dumps({"evidence": "quoted", "shown": shown})]
        return super().next_step(body)


@pytest.mark.parametrize(
    ("rewrite", "outcome", "rewrites"), [("Rewritten: Porto?", "confirmed", 1), ("Porto?", "not found", 2)]
)
def test_on_an_endpoint_the_overlay_is_sent_and_the_sweep_stops_when_it_should(rewrite, outcome, rewrites):
    with Judging({"lead": ["Plan: T2 and H3"], "rewriter": [rewrite]}) as model:
        only = ["trip", "lead", "conformity"]
        results = mawl.lab.run(
            LAB, only=only, max_runs=1, limit=1, model="any", model_url=model.url, output_dir="out"
        )

    added = FAILURES["conformity"]["instructions"]["*"]
    assert sum(added in heard.text for heard in model.heard) == 1
    (row,) = sweep(results)
    assert (row["outcome"], row["rewrites"], row["question"]) == (outcome, rewrites, rewrite)
    assert "said Plan: T2 and H3" in model.told("judge")
