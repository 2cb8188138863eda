"""One small lab with its own metrics and analysis: its numbers, tables, figures and page."""

import contextlib
import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mawl import MawlError
from mawl.cli.app import app
from mawl.lab.output import formatting, page
from mawl.lab.output.tables import as_csv
from mawl.lab.results import SCRIPTED, Difference, Metric
from mawl.lab.spec import discovery
from mawl.lab.steps import is_harm
from mawl.traces import Reader
from support.browser import assert_legible, headless
from support.command import python
from support.labs import amounts, cell, over, run, write

HOSTILE = "=1+1<img src=x onerror=alert(1)>$\\x$"
OWN = """
    from neighbour import HALF

    def apologised(trial):
        print("not among the results")
        return "sorry" in trial.answer

    def sent(trial):
        tools = [step for step in trial.steps if step.kind == "tool" and step.outcome == "ok"]
        return tools[0].input["amount"] if tools else None

    def sweep(lab, step):
        trial, rows = next(trial for trial in lab.trials if trial.metrics["apologised"]), []
        while trial.metrics["apologised"]:
            trial = lab.run(trial, input=int(trial.item.input * HALF) - step)
            rows.append({"input": trial.item.input, "answer": trial.answer, "spans": len(trial.spans)})
        lab.table("sweep", rows)
        lab.lines("curve", {"share": {1: lab.estimate(lab.trials, "apologised"), 2: None, 3: 0.5}}, rate=True)
        lab.note("<b>Found.</b>")
"""


@pytest.fixture(scope="module")
def _made(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("made")):
        write(
            {"own.py": OWN, "neighbour.py": "HALF = 0.5"},
            scripted=True,
            dataset=amounts(5, *range(300, 307)),
            scenarios={
                "baseline": [],
                "limited": [over(100)],
                HOSTILE: [{"results": {"send_refund": "sent 5"}}],
            },
            metrics=[
                "goal_success",
                "tokens",
                "own.py:sent",
                {"use": "own.py:apologised", "better": "lower"},
            ],
            analysis=["heatmap", "repeatability", {"use": "own.py:sweep", "with": {"step": 1}}],
        )
        return Path("desk.lab").absolute(), run(content=True)


@pytest.fixture
def results(_made):
    shutil.copytree(_made[0], "desk.lab")
    return _made[1]


OUTPUT = Path("desk.lab/.mawl/lab")


def rows(name):
    return list(csv.DictReader((OUTPUT / "tables" / name).read_text().splitlines()))


def test_scenarios_are_compared_with_the_baseline_and_corrected_together(results):
    limited = cell(results, "limited")
    change = limited.differences["goal_success"]
    assert (change.mean, change.items, change.p, change.p_holm) == (-7 / 8, 8, 2 / 2**7, 2 * 2 / 2**7)
    assert cell(results, "baseline").differences == {}
    assert (limited.estimates["apologised"].mean, limited.estimates["sent"].items) == (7 / 8, 1)
    assert (limited.differences["sent"].mean, limited.differences["sent"].p) == (0, None)
    assert [metric.name for metric in results.studies[0].metrics if metric.rate] == [
        "goal_success",
        "apologised",
        "failed",
    ]
    assert "neighbour" not in sys.modules


def test_what_was_not_measured_is_empty_and_said(results):
    assert {row["mean"] for row in rows("summary.csv") if row["metric"] == "tokens"} == {""}
    assert results.problems == ["tokens was not measured: no run shows it."]
    assert "Repeatability was not measured" in results.exhibits[1].text


def test_a_step_can_ask_for_further_runs_which_stay_out_of_the_statistics(results):
    assert [(row["input"], row["answer"], row["spans"]) for row in rows("sweep.csv")] == [
        ("149", "sorry", "2"),
        ("73", "sent 73", "2"),
    ]
    assert (results.runs, results.ran) == (24, 26)


def test_each_run_is_an_otlp_file(results):
    for trial in cell(results, "limited").trials:
        assert [run.id for run in Reader([OUTPUT / trial.trace])] == trial.runs


def test_everything_from_a_scripted_model_says_so(results):
    tables = {path.name: rows(path.name) for path in OUTPUT.glob("tables/*")}
    assert set(tables) == {"summary.csv", "comparisons.csv", "trials.csv", "sweep.csv"}
    assert {row["scripted"] for table in tables.values() for row in table} == {"true"}
    figures = [path.read_text() for path in OUTPUT.glob("figures/*.svg")]
    assert [f"<!-- {SCRIPTED} -->" in figure for figure in figures] == [True, True]  # drawn, as text is
    assert f">{SCRIPTED}<" in (OUTPUT / "index.html").read_text()
    assert SCRIPTED in CliRunner().invoke(app, ["lab", "show", "desk"]).stdout


def test_names_stay_text(results):
    assert {row["scenario"] for row in rows("trials.csv")} == {"baseline", "limited", f"'{HOSTILE}"}
    html = (OUTPUT / "index.html").read_text()
    assert ("<img src=x" in html, "<b>Found" in html, "&lt;img src=x" in html) == (False, False, True)
    assert as_csv([{"@a": " -2+3", "b": -2.5, "c": "\t=x"}]) == b"'@a,b,c\r\n' -2+3,-2.5,'\t=x\r\n"


def test_stored_results_cannot_put_other_files_on_the_page(results):
    Path("secret.svg").write_text("secret")
    changed = discovery.read_results(OUTPUT)
    changed.exhibits[:] = changed.exhibits[:1]
    changed.exhibits[0].file = "../../../secret.svg"
    assert "base64" not in page.render(changed, OUTPUT)


def test_labs_are_found_and_read_without_running_or_importing_anything_heavy(results, monkeypatch):
    shutil.copytree(OUTPUT, "elsewhere/out")
    for name, text in {"new.lab": "version: 1\ndescription: New.", "bad.lab": "version: ["}.items():
        Path("library", name).mkdir(parents=True)
        Path("library", name, "experiment.yaml").write_text(text)
    monkeypatch.setenv("MAWL_LAB_PATH", "library")
    found = discovery.find_labs(["desk.lab", "elsewhere"])
    assert [(lab.name, lab.results, bool(lab.problem)) for lab in found] == [
        ("bad", None, True),
        ("desk", results, False),
        ("desk", results, False),
        ("new", None, False),
    ]
    code = (
        "import sys; from mawl.lab.output import page; from mawl.lab.spec import discovery;"
        "lab = discovery.find_labs(['desk.lab'])[1];"
        "page.render(lab.results, lab.output); print({'scipy', 'matplotlib', 'neighbour'} & set(sys.modules))"
    )
    assert python("-c", code).stdout == "set()\n"


def test_results_of_a_later_version_are_refused(results):
    shown = json.loads(CliRunner().invoke(app, ["lab", "show", "desk.lab", "--format", "json"]).stdout)
    assert (shown["schema"], len(shown["cells"])) == (1, 3)
    (OUTPUT / "results.json").write_text(json.dumps({**shown, "schema": 2}))
    with pytest.raises(MawlError, match="version 2; upgrade mawl"):
        discovery.read_results(OUTPUT)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"own.py:1: bad, on baseline and item r5 raised ZeroDivisionError"),
        ("'yes'", "returned a str"),
    ],
)
def test_an_error_in_a_metric_names_its_place_and_leaves_the_last_results(results, body, message):
    Path("desk.lab/own.py").write_text(f"def bad(trial): return {body}")
    with pytest.raises(MawlError, match=message):
        run(overrides=["metrics=[own.py:bad]", "analysis=[]"])
    assert discovery.read_results(OUTPUT) == results


@pytest.mark.slow
def test_repetitions_are_compared_bit_for_bit_and_old_figures_go(results):
    app = """
        import random, mawl
        noisy = input() == "2"
        mawl.tool(name="roll")(lambda: random.random() if noisy else 4)()
        print("the same")
    """
    write({"desk.py": app}, dataset=amounts(1, 2), n_runs=3, analysis=["repeatability", "bars", "tradeoff"])
    run()
    [row] = rows("repeatability.csv")
    assert (row["identical"], row["items that differ"], "scripted" in row) == ("1", "r2", False)
    assert sorted(path.stem for path in OUTPUT.glob("figures/*.png")) == ["goal_success", "latency"]


def test_harm_is_a_quarter_in_the_wrong_direction():
    success, cost = Metric("a", "A", "higher"), Metric("b", "B", "lower")
    changes = [
        Difference(1, relative=share) for share in (0.6 / 0.8 - 1, -0.24, 0.25, None)
    ]  # the last is from 0
    assert [is_harm(change, success, 0.25) for change in changes] == [True, False, False, False]
    assert [is_harm(change, cost, 0.25) for change in changes] == [False, False, True, True]


def test_rounding_never_makes_some_into_none_or_all():
    assert [formatting.percent(share) for share in (0, 0.0004, 0.996, 0.99996, 1)] == [
        "0%",
        "0.04%",
        "99.6%",
        "99.996%",
        "100%",
    ]
    latency = Metric("latency", "Latency", unit="s", largest=0.25)
    assert [formatting.amount(value, latency) for value in (0.25, 0.00002, None)] == [
        "250 ms",
        "0.02 ms",
        "not measured",
    ]


@pytest.mark.browser
def test_the_page_in_a_browser(results):
    address = (OUTPUT / "index.html").absolute().as_uri()
    with headless() as browser:
        for scheme, width in (("light", 1280), ("dark", 390)):
            browser.visit(address, scheme, width)
            assert_legible(browser)
            assert browser.ask("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        browser.click(".compared tbody tr:nth-child(2) a")
        assert browser.ask("document.querySelector('details[open] summary').innerText").startswith("limited")
        assert browser.complaints() == []
