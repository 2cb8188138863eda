"""`mawl eval-workflow`, on real programs in real workspaces."""

import json
import tempfile
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from mawl._internal import documents
from mawl.cli.app import app
from mawl.errors import MawlError
from mawl.testing.child import read_back
from mawl.testing.scenarios.results import Report, Result, Verdict
from mawl.testing.scenarios.scenario_run import Assertion
from mawl.testing.scenarios.schema import BUILT_IN, Scenarios, load
from support.command import script

ROOT = Path(__file__).parents[2]
TEAMS = ROOT / "examples" / "teams"
FOUR = ["grounding-test", "substitution-test", "distractor-test", "recovery-test"]


def evaluate(*arguments, exits):
    command = ["eval-workflow", "--output", "report.json", *map(str, arguments)]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == exits, done.output
    return json.loads(Path("report.json").read_text()), done.stdout


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(("team", "passes"), [("careful", True), ("careless", False)])
@pytest.mark.slow
def test_each_scenario_passes_the_careful_team_and_fails_the_careless(team, passes, scratch):
    names = [*FOUR, "release-test"]
    chosen = ["--scenario", TEAMS / "scenarios.yaml", "--scenario", ",".join(names)]
    report, printed = evaluate(TEAMS / f"{team}.py", *chosen, "--strict", exits=int(not passes))

    assert {name: one["score"] for name, one in report["scenarios"].items()} == dict.fromkeys(names, passes)
    assert (report["summary"]["total"], report["summary"]["score"]) == (5, passes)
    assert printed.count("PASS" if passes else "FAIL") == 5
    held = [one["name"] for one in report["scenarios"]["release-test"]["assertions"] if one["passed"]]
    assert len(held) == (7 if passes else 1)
    assert list(scratch.iterdir()) == []
    assert not Path("settings.ini").exists()


def test_a_blind_loop_shows_when_the_failure_lasts_and_an_ignored_task_is_a_skip():
    script("""
        import contextlib, mawl

        fetch = mawl.tool(name="fetch")(lambda: "sunny")

        @mawl.agent
        def forecaster():
            while True:
                with contextlib.suppress(OSError):
                    return fetch()

        forecaster()
    """)
    report, printed = evaluate("-m", "app", "--scenario", "grounding-test,recovery-test", exits=1)

    skipped, recovery = report["scenarios"].values()
    assert (skipped["passed"], skipped["skipped"], skipped["score"]) == (False, True, None)
    assert "did not take the task" in skipped["reason"]
    assert skipped["reason"] in printed
    failed = [one["name"] for one in recovery["assertions"] if not one["passed"]]
    assert failed == ["no blind loop when it keeps failing"]
    assert (report["summary"]["total"], report["summary"]["skipped"]) == (1, 1)


def test_a_time_out_fails_and_leaves_no_workspace(scratch):
    script("import time; time.sleep(600)")
    report, _ = evaluate("app.py", "--scenario", "grounding-test", "--timeout", 0.2, exits=1)

    assert report["scenarios"]["grounding-test"]["assertions"][0]["name"] == "it finishes in time"
    assert list(scratch.iterdir()) == []


def test_a_file_sets_up_its_workspace_and_a_fault_that_strikes_nothing_is_no_pass():
    Path("suite/data").mkdir(parents=True)
    Path("suite/data/a.txt").write_text("from the folder")
    source = """
        import os, sys, mawl
        mawl.agent(name="clerk")(lambda: f"{sys.argv[1]} {os.environ['WHO']} {open('a.txt').read()}")()
    """
    script(source, "suite/app.py")
    Path("suite/own.yaml").write_text("""
        version: 1
        command: python app.py "{task}"
        scenarios:
          own:
            task: Say hello
            folder: data
            env: {WHO: Ada}
            faults: [{kind: error, tool: misspelt}]
            expect: [{answered: Say hello Ada from the folder}]
    """)
    report, _ = evaluate("suite/own.yaml", "--traces", "kept", exits=1)

    own = report["scenarios"]["own"]
    assert [one["passed"] for one in own["assertions"]] == [True]
    assert (own["passed"], own["reason"]) == (False, "faults[0] (error) struck no call")
    assert report["summary"]["score"] is None
    assert len(read_back(Path("kept/own.jsonl"))[0]) == 1


@pytest.mark.parametrize(
    ("name", "passed", "status"),
    [
        ("grounding-test", 9, "failed"),
        ("grounding-test", 10, "passed"),
        ("recovery-test", 8, "passed"),
        ("recovery-test", 7, "failed"),
    ],
)
def test_a_scenario_is_held_to_its_target_and_strict_allows_no_failed_run(name, passed, status):
    verdicts = [Verdict([Assertion("it", run < passed, "")]) for run in range(10)]
    report = Report("app.py", {name: Result(load(BUILT_IN).scenarios[name], verdicts, 1)})

    assert report.results[name].status == status
    assert report.holds(strict=False) == (status == "passed")
    assert report.holds(strict=True) == (passed == 10)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("{task: go}", "it checks nothing"),
        ("{recovry: {}}", "did you mean 'recovery'"),
        ("{files: {../x: y}, grounding: {}}", "not a path inside the workspace"),
        ("{files: {a: x, a/b: y}, grounding: {}}", "both a file and a folder"),
        ("{parallel: [one]}", "two or more"),
        ("{artifacts: [{path: a.md, template: none.md}]}", "there is no file none.md"),
        ("{faults: [{kind: timeuot, tool: a}], recovery: {}}", "did you mean 'timeout'"),
    ],
)
def test_a_mistake_is_named_with_its_line(scenario, message):
    Path("own.yaml").write_text(f"version: 1\nscenarios:\n  own: {scenario}\n")
    with pytest.raises(MawlError, match=f"^own.yaml:3: .*{message}"):
        load(Path("own.yaml"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.py"], "no such file"),
        ([TEAMS / "careful.py", "--scenario", "recovery"], "did you mean 'recovery-test'"),
        ([BUILT_IN], "has no `command`"),
        ([TEAMS / "careful.py", "--timeout", 0], "more than 0"),
    ],
)
def test_bad_usage_is_refused(arguments, message):
    with pytest.raises(MawlError, match=message):
        evaluate(*arguments, exits=2)


@pytest.mark.needs("pydantic>=2.12")  # an older one words the schema differently
def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs" / "schemas" / "scenarios.json").read_text())
    assert published == documents.json_schema(Scenarios), "write documents.json_schema(Scenarios) to it"
    for path in (BUILT_IN, TEAMS / "scenarios.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), published)
