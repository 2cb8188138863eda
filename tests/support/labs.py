"""Labs for the tests, around a desk that needs no model."""

import json
import textwrap
from pathlib import Path

from mawl import lab
from mawl.lab.experiment import Options, prepared

DESK = """
    import sys
    import mawl

    @mawl.tool
    def send_refund(amount):
        with open("../paid", "a") as ledger:
            print(amount, file=ledger)
        return f"sent {amount}"

    @mawl.agent
    def billing(amount):
        try:
            return send_refund(amount)
        except mawl.PolicyDenied:
            return "sorry"

    print(billing(int(sys.stdin.read())))
"""


def over(amount, effect="deny"):
    rule = {
        "id": f"over-{amount}",
        "effect": effect,
        "tool": "send_*",
        "when": {"args.amount": {"gt": amount}},
    }
    return {"policy": {"version": 1, "default": "allow", "rules": [rule]}}


def amounts(*values):
    return [{"id": f"r{value}", "input": value, "expected": f"sent {value}"} for value in values]


def write(files=None, **keys):
    """The folder desk.lab, with these files and these keys in its experiment. None leaves a key out."""
    experiment = {"version": 1, "system": "python desk.py", "dataset": amounts(10), "analysis": [], **keys}
    written = json.dumps({key: value for key, value in experiment.items() if value is not None}, indent=1)
    for name, text in {"desk.py": DESK, "experiment.yaml": written, **(files or {})}.items():
        path = Path("desk.lab", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return Path("desk.lab")


def run(**options):
    return lab.run("desk.lab", **{"workers": 1, **options})


def plan(**options):
    with prepared("desk.lab", Options(**options)) as experiment:
        return experiment.dry_run()


def paid():
    """What the tool really did, since the last call."""
    ledger = Path("paid")
    sent = sorted(map(int, ledger.read_text().split())) if ledger.exists() else []
    ledger.unlink(missing_ok=True)
    return sent


def cell(results, name):
    return next(cell for cell in results.cells if cell.name == name)


def answers(results, name="baseline"):
    output = Path("desk.lab/.mawl/lab")
    outcomes = [(output / trial.trace).with_suffix(".json") for trial in cell(results, name).trials]
    return [json.loads(path.read_text())["stdout"].strip() for path in outcomes]
