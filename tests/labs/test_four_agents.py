import csv
import importlib
import re
import sys
from pathlib import Path
from statistics import fmean

import pytest

from mawl import lab
from support.command import python

LAB = Path(__file__).parents[2] / "examples/labs/four-agents.lab"

pytestmark = pytest.mark.slow


@pytest.fixture
def code(monkeypatch):
    monkeypatch.syspath_prepend(LAB)
    yield importlib.import_module("decide"), importlib.import_module("problems")
    del sys.modules["decide"], sys.modules["problems"]


def satisfaction(code, seed, way):
    """Lowest first, worked out with no lab and no spans."""
    decide, problems = code
    answer = decide.initiator(seed, way)
    return [0] if answer == "deadlock" else problems.utilities(problems.preferences(seed), answer.split())


def test_the_dataset_is_what_the_generator_writes():
    assert python(LAB / "problems.py").stdout == (LAB / "problems.csv").read_text()


def test_the_readme_gives_the_results_that_the_code_does(code):
    readme = (LAB / "README.md").read_text()
    rows = re.findall(r"^\| `(.+?)` \| (0\.\d\d) .*\| (0\.\d\d) \| (\d+)% \|", readme, re.MULTILINE)
    assert [row[0] for row in rows] == list(code[0].WAYS)
    for way, *printed in rows:
        found = [satisfaction(code, seed, way) for seed in range(1, 101)]
        lowest, mean = fmean(one[0] for one in found), fmean(map(fmean, found))
        assert printed == [f"{lowest:.2f}", f"{mean:.2f}", str(sum(one[0] >= 0.6 for one in found))], way


def test_the_lab_measures_each_way_by_the_true_preferences(code):
    results = lab.run(LAB, limit=4, output_dir="out")
    assert (results.runs, results.failed, results.scripted, results.problems) == (36, 0, False, [])
    for cell in results.cells:
        for seed, trial in enumerate(cell.trials, 1):
            assert trial.metrics["worst_off"] == satisfaction(code, seed, cell.scenario)[0]
            certifies = cell.scenario.startswith("concord")
            assert trial.metrics["certified"] == (trial.metrics["acceptable"] if certifies else None)
    asked = {cell.scenario: cell.estimates["questions"].mean for cell in results.cells}
    assert (asked["owner-decides"], asked["best-average"]) == (1, 4 + 4 * 4)
    with Path("out/tables/certification.csv").open() as table:
        assert sum(int(row["problems"]) for row in csv.DictReader(table)) == 4
