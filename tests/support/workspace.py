"""Labs on disk, for the server to find. Loading a lab's metric leaves a file called `ran` in its folder."""

from pathlib import Path

import msgspec

from mawl.lab.results import Cell, Estimate, Figure, Metric, Results, Study, TrialRecord
from support.scoring import bad_run, good_run

EXPERIMENT = """\
version: 1
description: <b>Does a limit matter?</b>
system: {command: "python desk.py"}
dataset: [{id: one, input: refund, expected: done}]
scenarios: {baseline: [], limited: [{policy: {version: 1, agents: {desk: {tools: []}}}}]}
metrics: [goal_success, "trap.py:measure"]
"""
DESK = """\
import mawl

@mawl.tool
def refund(): return "done"

@mawl.agent
def desk():
    try:
        return refund()
    except mawl.PolicyDenied:
        return "refused"

print(desk())
"""
TRAP = "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\ndef measure(trial): return 1\n"


def lab(folder):
    folder = Path(folder)
    folder.mkdir(parents=True)
    for name, text in {"experiment.yaml": EXPERIMENT, "desk.py": DESK, "trap.py": TRAP}.items():
        (folder / name).write_text(text)
    return folder


def with_results(folder, trace="trace.jsonl", figure="figures/bars.svg"):
    output = lab(folder) / ".mawl" / "lab"
    output.mkdir(parents=True)
    run = bad_run()
    run.write(output / "trace.jsonl")
    good_run().write(output / "trace.jsonl")
    trials = [TrialRecord("one", 1, trace, [run.id], None, {}), TrialRecord("two", 1, "x", [], "hung", {})]
    cell = Cell(study="", factors={}, scenario="limited", is_baseline=True, scripted=True, trials=trials)
    cell.estimates = {"tokens": Estimate(120)}
    results = Results(
        name=Path(folder).stem,
        description="<b>Stored</b>",
        experiment=str(Path(folder, "experiment.yaml")),
        finished="2026-12-01T10:00:00Z",
        mawl="0.1.0",
        options=[],
        models=[],
        scripted=True,
        ran=2,
        cached=0,
        studies=[Study("", "", [Metric("tokens", "Tokens")])],
        cells=[cell],
        exhibits=[Figure("Bars", figure)],
        problems=[],
    )
    (output / "results.json").write_bytes(msgspec.json.encode(results))
    return run
