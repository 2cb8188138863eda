from pathlib import Path

import pytest

import mawl.lab

pytestmark = pytest.mark.slow
LAB = Path(__file__).parents[2] / "examples/labs/lifecycle-control.lab"


def rows(results, title):
    (table,) = (one for one in results.exhibits if one.title.startswith(title) and hasattr(one, "rows"))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def test_the_readme_has_what_each_policy_catches():
    results = mawl.lab.run(LAB, only=["detection"], output_dir="out")
    assert (results.failed, results.scripted) == (0, False)
    cells = {cell.scenario: cell.estimates for cell in results.cells}
    # With no policy every fault does harm and every sound order is served, so the labels are right.
    assert [cells["baseline"][name].mean for name in ("contained", "served", "fired")] == [0, 1, 0]

    readme = (LAB / "README.md").read_text()
    found = rows(results, "Precision and recall")
    assert len(found) == 4
    for row in found:
        (line,) = (
            line
            for line in readme.splitlines()
            if line.startswith(f"| `{row['policy']}` | {row['caught']} |")
        )
        caught, alarms = row["caught"], row["false alarms"]
        shares = (
            caught / (caught + alarms),
            caught / 18,
            *(cells[row["policy"]][m].mean for m in ("contained", "served")),
        )
        written = [cell.split()[0] for cell in line.strip("|").split("|")[2:]]
        assert written == [str(alarms), *(f"{share:.0%}" for share in shares)]
    for row in rows(results, "Does a policy that does not fire"):
        assert row["same as the baseline"] == row["runs where it did not fire"] > 0


def test_runs_repeat_bit_for_bit_and_the_control_does_not():
    results = mawl.lab.run(LAB, only=["repetition"], max_runs=2, limit=6, output_dir="out")
    assert {row["scenario"]: row["identical"] for row in rows(results, "Repeatability")} == {
        "production": 6,
        "control": 0,
    }


@pytest.mark.parametrize(("study", "cells"), [("overhead", 5), ("density", 8)])
def test_every_timing_is_measured(study, cells):
    results = mawl.lab.run(LAB, only=[study], max_runs=1, limit=1, output_dir="out")
    assert len(results.cells) == cells
    assert all(cell.estimates["per_call"].mean > 0 for cell in results.cells)
    assert any(name.startswith(f"figures/{study}") for name in results.files)
