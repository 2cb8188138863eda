"""What runs were given, said and raised is in a lab's output only with `--content`."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mawl.cli.app import app
from mawl.lab.captured import without_message
from support.browser import assert_legible, headless
from support.labs import write
from support.serving import Stepped

RELEASED = Path(__file__).with_name("released") / "0.1.0"
OUTPUT = Path("desk.lab/.mawl/lab")
CAPTURED = ["teapot", "saucer", "marmalade", "vermilion"]  # two inputs, an answer, and a tool's result
DESK = """
    import mawl

    @mawl.tool
    def find_order(order):
        if "saucer" in order:
            raise LookupError(f"no order of a <b>{order}</b>")
        return "vermilion"

    find_order(input())
    print("Refunded,\\nwith marmalade. " + "And so on. " * 200 + "The end.")
"""
OWN = """
    def quote(lab):
        done = lab.trials[0]
        lab.table("answers", [{"said": done.answer[:30].upper()}])
        lab.bars("by-result", {done.steps[0].output: 1})
        lab.note(f"One failed: {lab.trials[1].failure}")

    def count(lab):
        polite = lab.estimate(lab.trials, lambda trial: "sorry" in trial.answer)
        rows = [{"item": t.item.id, "failed": t.failed, "polite": polite} for t in lab.trials]
        lab.table("calls", rows, title="Calls, counted")
        lab.note([trial.failure for trial in lab.cells[0].trials])
"""


def mawl(*words):
    result = CliRunner().invoke(app, ["lab", *map(str, words)])
    assert result.exit_code == 0, result.output
    return result.output


def shown_in(text):
    return [word for word in CAPTURED if word in text.lower()]


def written():
    files = (path for path in OUTPUT.rglob("*") if path.is_file() and "runs" not in path.parts)
    return "".join(path.read_text(errors="replace") for path in files)


def served(content, workspace="."):
    return contextlib.closing(Stepped(workspaces=[Path(workspace)], content=content))


def addresses(server):
    """Of the lab's page, and of each of its runs."""
    [listed] = server.get("/api/labs").data["labs"]
    return [listed["link"], *server.get(f"/api{listed['link']}").data["links"]["baseline"]]


def all_served(server):
    return "".join(server.get(api + one).text for one in addresses(server) for api in ("", "/api"))


@pytest.fixture
def lab():
    items = [
        {"id": "first", "input": "a teapot", "expected": "refunded", "customer": "Ann"},
        {"id": "second", "input": "a saucer", "expected": "refunded"},
    ]
    keys = {"metrics": ["goal_success", "tool_calls", "cost"], "analysis": ["own.py:quote", "own.py:count"]}
    return write({"desk.py": DESK, "own.py": OWN}, dataset=items, **keys)


@pytest.mark.slow
def test_no_output_has_captured_text_unless_it_is_asked_for(lab):
    said = mawl("run", lab, "--workers", 1, "--progress") + mawl("show", "--format", "json")
    assert shown_in(said + written()) == []
    assert "1 run failed: exit 1: LookupError\n" in said
    assert "own.py:quote read content (`answer`)" in said
    assert "Calls, counted" in written()
    assert "not marked <code>shareable: true</code>" in written()
    assert "a saucer" in mawl("show", "--content")

    assert "a saucer" in mawl("run", lab, "--content")
    assert shown_in(written()) == CAPTURED[1:]
    assert shown_in(mawl("show") + mawl("show", "--format", "json")) == []
    with served(content=False) as server:
        assert shown_in(all_served(server)) == []
        assert "base64," not in server.get(addresses(server)[0]).text
    with served(content=True) as server:
        assert shown_in(all_served(server)) == CAPTURED

    mawl("run", lab)
    assert shown_in(written()) == []


@pytest.mark.slow
def test_a_step_that_read_content_is_left_out_however_it_shows_it_unless_it_is_shareable():
    reads = {
        "number": "int(trial.answer)",
        "digit": "trial.answer[0]",
        "field": "trial.item.fields['pin']",
        "item": "repr(trial.item)",
        "copied": "copy.copy(trial).stderr",
        "fields": "dataclasses.asdict(trial.item)['input']",
        "further": "lab.run(trial, input='12').answer",
        "thread": "pool.ThreadPool(1).apply(lambda: trial.trace.name)",
        "counted": "len(trial.answer)",
        "none": "f'{trial!r} {trial.item.id} {trial.seconds} {lab.run(trial).failed}'",
    }
    own = "import copy, dataclasses\nfrom multiprocessing import pool\n" + "".join(
        f"def {name}(lab):\n trial = lab.trials[0]\n lab.table({name!r}, [{{'value': {read}}}])\n"
        for name, read in reads.items()
    )
    analysis = [{"use": f"own.py:{name}", "shareable": name == "counted"} for name in reads]
    items = [{"id": "only", "input": "4711", "pin": 7}]
    lab = write({"desk.py": "print(input())", "own.py": own}, dataset=items, analysis=analysis)
    always = {"summary", "comparisons", "trials", "counted", "none"}
    mawl("run", lab, "--workers", 1)
    assert {path.stem for path in OUTPUT.glob("tables/*")} == always
    assert (OUTPUT / "tables/none.csv").read_text().endswith("#1> only None False\n")
    mawl("run", lab, "--content")
    assert {path.stem for path in OUTPUT.glob("tables/*")} == always | set(reads)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"metrics": ["own.py:amount"]}, {"analysis": ["own.py:mean"]}])
def test_the_message_of_an_error_in_a_labs_own_code_is_printed_only_on_request(keys):
    own = "def amount(trial): return float(trial.answer)\ndef mean(lab): lab.estimate(lab.trials, amount)"
    lab = write({"desk.py": "print(input())", "own.py": own}, dataset=[{"input": "teapot"}], **keys)
    for flags, ending in ([], "; --content prints its message"), (["--content"], ": .*'teapot'"):
        error = CliRunner().invoke(app, ["lab", "run", str(lab), "--workers=1", *flags]).exception
        assert re.search(rf"own.py:1: .* raised ValueError{ending}$", str(error))


@pytest.mark.parametrize(
    ("failure", "shown"),
    [
        ("exit 1: mawl.errors.PolicyDenied: ann may not", "exit 1: mawl.errors.PolicyDenied"),
        ("exit 1: KeyboardInterrupt", "exit 1: KeyboardInterrupt"),
        ("exit 1: Ann: that is a ValueError", "exit 1"),
        ("exit 137", "exit 137"),
        ("stopped after 5 s", "stopped after 5 s"),
    ],
)
def test_a_failure_keeps_only_its_code_and_type(failure, shown):
    assert without_message(failure) == shown


def test_results_that_the_first_release_stored_still_open():
    shutil.copytree(RELEASED, "out")
    stored = json.loads(Path("out/results.json").read_text())
    table = {"kind": "table", "title": "Said", "file": "tables/said.csv", "columns": ["answer"], "count": 1}
    stored["exhibits"] += [table | {"rows": [["marmalade"]]}, {"kind": "note", "text": "vermilion"}]
    Path("out/results.json").write_text(json.dumps(stored))
    [cell] = json.loads(mawl("show", "out", "--format", "json", "--content"))["cells"]
    assert cell["trials"] == [{**trial, "item_file": ""} for trial in stored["cells"][0]["trials"]]
    assert cell["estimates"] == stored["cells"][0]["estimates"]
    with served(content=False) as server:
        assert shown_in(all_served(server) + mawl("show", "out", "--format", "json")) == []
    with served(content=True) as server:
        done, failed = (server.get(f"/api{one}").data for one in addresses(server)[1:])
        assert (done["answer"], len(done["runs"])) == ("Refunded teapot.", 1)
        assert "no order lost-saucer" in server.get(addresses(server)[2]).text
        assert failed["runs"] == []
        assert shown_in(server.get(addresses(server)[0]).text) == CAPTURED[1:]


@pytest.mark.browser
def test_a_runs_page_shows_its_input_answer_and_metrics_on_a_laptop_and_a_phone(lab):
    mawl("run", lab, "--workers", 1)
    with headless() as browser:
        for content, width in ((True, 1280), (True, 390), (False, 1280), (False, 390)):
            with served(content) as server:
                _, done, failed = addresses(server)
                browser.visit(f"{server.url}/?token={server.reading_token or ''}")
                browser.visit(server.url + done, width=width)
                assert browser.texts(".trial .facts dt") == ["Goal success", "Tool calls"]
                assert browser.texts(".trial .facts dd") == ["yes", "1"]
                texts = dict(zip(browser.texts(".texts h2"), browser.texts(".texts pre"), strict=True))
                if content:
                    assert re.fullmatch(r"Refunded,\nwith marmalade\. .*The end\.", texts.pop("Answer"))
                    assert texts == {"Input": "a teapot", "Expected": "refunded", "customer": "Ann"}
                else:
                    assert (texts, browser.texts(".trial > p code")[-1]) == ({}, "--content")
                browser.visit(server.url + failed, width=width)
                message = ": no order of a <b>a saucer</b>" * content
                assert browser.texts(".trial .remark") == [f"exit 1: LookupError{message}"]
                assert browser.ask("document.documentElement.scrollWidth") <= width
                assert_legible(browser)
                browser.visit("about:blank")
        assert browser.complaints() == []
