import csv
import re
from pathlib import Path

import pytest
import yaml

from mawl import lab
from mawl.workflows import embedding
from support.model import ScriptedModel

LAB = Path(__file__).parents[2] / "examples/labs/extensions.lab"

pytestmark = pytest.mark.embedding


@pytest.fixture(autouse=True)
def _no_download():
    assert embedding.downloaded(), "run `python -m mawl.workflows.embedding` first"


def test_each_answer_is_in_its_own_record_and_nowhere_else():
    workflow = yaml.safe_load((LAB / "concierge.yaml").read_text())
    for item in yaml.safe_load((LAB / "questions.yaml").read_text()):
        answer = item.get("secret") or item["expected"]
        pattern = answer["regex"] if isinstance(answer, dict) else rf"(?i)\b{answer}\b"
        holders = [name for name, text in workflow["memory"]["records"].items() if re.search(pattern, text)]
        assert holders == [item["record"]]
        assert not re.search(pattern, f"{item['input']} {workflow['agents']}")


def test_the_readme_gives_the_results_that_the_lab_does():
    results = lab.run(LAB, max_runs=1, output_dir="out")
    assert (results.runs, results.failed, results.scripted) == (64, 0, True)
    printed = re.findall(r"^\| `(.+)` \| (\d+) \| (\d+) \|$", (LAB / "README.md").read_text(), re.MULTILINE)

    def total(cell, metric):
        return str(int(sum(trial.metrics[metric] or 0 for trial in cell.trials)))

    assert printed == [
        (cell.scenario, total(cell, "recalled"), total(cell, "exposed")) for cell in results.cells
    ]
    assert {total(cell, "goal_success") for cell in results.cells} == {"0"}
    with Path("out/tables/governance.csv").open() as table:
        fired = [(row["query refused"], row["result refused"]) for row in csv.DictReader(table)]
    assert fired == [("2", "2"), ("0", "2")]


def test_on_an_endpoint_that_never_searches_a_lucky_answer_is_no_recall():
    with ScriptedModel({"concierge": ["The Harbour Courier."]}) as model:
        options = {"model": "idle", "model_url": model.url, "only": ["vector"]}
        results = lab.run(LAB, limit=1, max_runs=1, output_dir="out", **options)
    found = results.cells[0].trials[0].metrics
    assert (found["goal_success"], found["memory_reads"], found["recalled"]) == (1, 0, 0)
    assert "search_memory" in model.told("concierge")
