import csv
import json
import re
from pathlib import Path

import pytest
import yaml

from mawl import lab
from support.model import ScriptedModel

LABS = Path(__file__).parents[2] / "examples/labs"
LAB = LABS / "protocols.lab"
SPECIALISTS = ("security", "network", "database", "releases", "capacity")

pytestmark = pytest.mark.slow


def test_the_specialists_get_the_leads_runbook():
    def runbook(path):
        return re.findall(r"^ *(\d\. .*)$", path.read_text(), re.MULTILINE)

    assert len(runbook(LAB / "overlays/common.yaml")) == 6
    assert runbook(LAB / "overlays/common.yaml") == runbook(LABS / "library/incident/team.yaml")


def test_the_options_are_the_datasets_actions():
    options = yaml.safe_load((LAB / "overlays/concord.yaml").read_text())["patch"]["protocol"]["options"]
    items = yaml.safe_load((LABS / "library/incident/incidents.yaml").read_text())
    assert set(options) == {item["action"] for item in items}


def test_each_arm_holds_its_own_protocols_and_no_other():
    results = lab.run(LAB, limit=1, max_runs=1, output_dir="out")
    assert (results.runs, results.failed, results.scripted) == (5, 0, True)
    arms = {cell.scenario: cell.trials[0].metrics for cell in results.cells}
    assert {arm: (found["convened"], found["locked"]) for arm, found in arms.items()} == {
        "baseline": (0, None),
        "concord": (1, None),
        "concord-always": (1, None),
        "accord": (0, 1),
        "both": (1, 1),
    }
    for found in arms.values():
        assert (found["certified"] is None) == (found["correct"] is None) == (not found["convened"])
        if found["convened"]:
            assert (found["committed"], found["goal_success"]) == (1, found["correct"])
    assert {"figures/certified-and-right.svg", "figures/tokens-by-phase.svg"} <= set(results.files)


def test_on_an_endpoint_whose_members_always_agree_a_wrong_action_is_certified_and_reported():
    keen = json.dumps({"worst": 0, "ideal": 100, "candidate": "rollback", "score": 90})
    with ScriptedModel({"lead": ["Decision: rollback"], **dict.fromkeys(SPECIALISTS, (keen,))}) as model:
        options = {"model": "keen", "model_url": model.url, "only": ["concord-always"]}
        lab.run(LAB, limit=2, max_runs=1, output_dir="out", **options)
    assert "More than 50% of requests are hostile" in model.told("capacity")
    with Path("out/tables/certification.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert (row["certified and right"], row["certified and wrong"]) == ("1", "1")
