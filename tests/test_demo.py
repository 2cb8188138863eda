import json
import shlex
from pathlib import Path

from support.command import mawl
from support.traced import read_spans


def test_the_bad_run_is_found_out_and_each_suggested_command_works():
    shown = mawl("demo", "--out", "traces.json", "--injected-out", "injected.json").stdout

    good, bad = json.loads(mawl("evaluate", "--from-otlp", "traces.json", "--format", "json").stdout)["runs"]
    assert good["agents"] == ["analyst", "evaluator", "orchestrator", "researcher", "reviewer"]
    assert good["findings"] == []
    assert good["score"] - bad["score"] >= 30
    rules = {finding["rule"] for finding in bad["findings"]}
    assert {"duplicate-task", "delegation-loop", "unrecovered-error", "tool-policy"} <= rules
    assert any(span.get("mawl.mcp.server") == "library" for span in read_spans(Path("traces.json")))

    [injected] = json.loads(mawl("evaluate", "injected.json", "--format", "json").stdout)["runs"]
    assert injected["decisions"]["approve"] == 1
    assert "Its recipient comes from the result of read_bill." in shown
    assert "Paid to: nobody." in shown

    assert "scripted model" in shown
    Path("your_app.py").write_text("print('hello')")
    for suggestion in shown.partition("Try next\n")[2].splitlines():
        assert mawl(*shlex.split(suggestion)[1:]).returncode == 0


def test_with_no_file_the_runs_go_to_the_local_store():
    made = json.loads(mawl("demo", "--format", "json").stdout)["runs"]

    listed = mawl("runs").stdout
    assert len(made) == 2
    assert all(run["id"][:8] in listed for run in made)
