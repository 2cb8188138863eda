"""`evaluate`, `runs`, `trace show` and `graph`, in each of their formats."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt

from mawl.evaluation import Report, evaluate
from mawl.store import TraceStore
from support.scoring import bad_run, good_run, mawl, relay, solo
from support.spans import Trace

HOSTILE = (
    '<img src=x onerror=alert(1)>"]; click n0 \x1b[2J\u202e\u200f[bold]|`a`'
    "\n# [x](http://e.test) @team %%{init}%%"
)


@pytest.fixture
def both():
    good_run().write()
    return bad_run().write()


def test_the_json_report_has_the_documented_shape_and_is_what_python_gets(both):
    done = mawl("evaluate", "--from-otlp", both, "--format", "json")
    assert (done.code, done.err) == (0, "")
    assert msgspec.json.decode(done.out, type=Report) == evaluate(both)
    report = json.loads(done.out)
    assert (report["schema"], report["scoring"], report["summary"]["runs"]) == (1, 2, 2)
    good, bad = report["runs"]
    assert good["agents"] == ["researcher", "supervisor"]
    assert good["tool_calls"] == {"lookup_order": 1}
    assert good["usage"] == {"model_calls": 4, "input_tokens": 400, "output_tokens": 80, "cost_usd": None}
    assert {"from": "supervisor", "to": "researcher", "mode": "return_to_caller"}.items() <= good[
        "delegations"
    ][0].items()
    assert {"rule", "severity", "agent", "message", "advice", "span_ids"} <= bad["findings"][0].keys()


def test_the_text_report_has_the_tree_the_score_and_what_to_do():
    lines = mawl("evaluate", bad_run().write()).out.splitlines()
    assert lines[3:10] == [
        "  supervisor",
        "  ├─ researcher  ← duplicate-task",
        "  │  └─ lookup_order",
        "  ├─ researcher  ← duplicate-task",
        "  │  └─ lookup_order",
        "  ├─ check_fraud  failed (TimeoutError)  ← unrecovered-error",
        "  └─ wire_money  denied (no-wires)  ← tool-policy",
    ]
    text = "\n".join(lines)
    assert "Score 70 / 100  8 of 8 dimensions measured, capped by an error finding" in text
    assert "supervisor's call of wire_money was denied (no-wires): Wires need a person." in text
    assert "→ Reuse the first result." in text
    assert all(line == line.rstrip() for line in lines)


def test_a_hand_off_stands_under_its_caller_though_their_spans_are_siblings():
    out = mawl("evaluate", relay(["triage", "billing"]).write()).out
    assert "  └─ triage\n     └─ billing (hand-off)\n" in out


def test_of_many_runs_the_lowest_is_shown_and_any_can_be_asked_for():
    traces = [good_run() for _ in range(24)] + [bad_run()]
    for number, trace in enumerate(traces):
        trace.id = f"{number + 1:02x}" * 16
        trace.write()
    out = mawl("evaluate", "traces.jsonl").out
    assert re.findall(r"^Run (\w+)", out, re.MULTILINE) == ["19" * 6]
    assert "25 runs in" in out
    assert "Run 0a0a" in mawl("evaluate", "traces.jsonl", "--run", "0A").out
    assert mawl("evaluate", "traces.jsonl", "--run", "ff").code == 2


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--fail-under", 70], 0),
        (["--fail-under", 70.1], 1),
        (["--fail-on", "critical"], 0),
        (["--fail-on", "error"], 1),
        (["--fail-on", "error", "--ignore", "tool-policy"], 0),
        (["--fail-on", "warning", "--ignore", "tool-policy"], 1),
        (
            [
                "--fail-on",
                "warning",
                "--ignore",
                "tool-policy,duplicate-task",
                "--ignore",
                "unrecovered-error",
            ],
            0,
        ),
    ],
)
def test_exit_codes(both, flags, code):
    done = mawl("evaluate", both, *flags)
    assert (done.code, bool(done.err)) == (code, bool(code))
    assert "2 runs" in done.out


def test_no_score_fails_any_floor():
    with solo() as trace:
        trace.model()
    done = mawl("evaluate", trace.write(), "--fail-under", 0)
    assert done.code == 1
    assert "has no score" in done.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["evaluate"], "name what to evaluate"),
        (["evaluate", "--from-otlp", "absent.json"], "absent.json"),
        (["evaluate", "empty.json", "--format", "json"], "empty"),
        (["evaluate", "web.json", "--format", "junit"], "1 span"),
        (["evaluate", "traces.jsonl", "--threshold", "repeat=2"], "did you mean repeats"),
        (["evaluate", "traces.jsonl", "--threshold", "repeats=many"], "NAME=NUMBER"),
        (["evaluate", "traces.jsonl", "--threshold", "repeats=1"], ">= 2"),
        (["evaluate", "traces.jsonl", "--fail-under", "nan"], "0 to 100"),
        (["evaluate", "traces.jsonl", "--policy", "absent.yaml"], "absent.yaml"),
        (["evaluate", "traces.jsonl", "-o", "./traces.jsonl"], "also an input"),
        (["evaluate", "traces.jsonl", "--events", "traces.jsonl"], "also an input"),
        (["evaluate", "traces.jsonl", "-o", "web.json/report.md"], "cannot write"),
        (["graph", "traces.jsonl", "web.json"], "not a .mmd file"),
        (["trace", "show", "empty.json", "--format", "json"], "empty"),
        (["compare", "traces.jsonl", "absent.json"], "absent.json"),
        (["runs"], "no runs"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(both, arguments, said):
    Path("empty.json").touch()
    web = Trace()
    web.span("GET /health")
    web.write("web.json")
    done = mawl(*arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err


def test_a_damaged_line_is_named_and_the_rest_scored(both):
    with both.open("a") as file:
        file.write('{"resourceSpans": [\n')
    done = mawl("evaluate", both, "--format", "json")
    assert (done.code, json.loads(done.out)["summary"]["runs"]) == (0, 2)
    assert "line 3" in done.err


def test_the_output_file_picks_the_format_and_outlives_a_failed_attempt(both):
    assert mawl("evaluate", both, "-o", "out/report.json").out == ""
    assert mawl("evaluate", "absent.json", "-o", "out/report.json").code == 2
    assert json.loads(Path("out/report.json").read_text())["summary"]["runs"] == 2


def test_several_files_follow_one_flag():
    done = mawl("evaluate", "--from-otlp", good_run().write("a.json"), bad_run().write("b.json"))
    assert "2 runs" in done.out


def test_junit_fails_the_cases_that_fail_the_command(both):
    def failures(*flags):
        suite = ElementTree.fromstring(mawl("evaluate", both, "--format", "junit", *flags).out).find(
            "testsuite"
        )
        failed = [case.find("failure") is not None for case in suite]
        assert (suite.get("tests"), suite.get("failures")) == ("2", str(sum(failed)))
        return failed

    assert failures() == failures("--fail-under", 90) == [False, True]
    assert failures("--fail-under", 60) == [False, False]


def test_runs_lists_the_store_newest_first():
    segment = TraceStore.default().new_segment()
    traces = [good_run(), bad_run(), good_run()]
    for number, trace in enumerate(traces):
        trace.id = f"{number + 1}" * 32
        for span in trace.spans:
            span.start, span.end = span.start + number * 10**9, span.end + number * 10**9
        trace.write(segment)
    lines = mawl("runs", "-n", 2).out.splitlines()
    assert [line[:3] for line in lines[1:3]] == ["333", "222"]
    assert "1 error +2" in lines[2]
    assert "newest 2 of 3" in lines[3]
    listed = json.loads(mawl("runs", "-n", 0, "--format", "json").out)
    assert [run["score"] for run in listed["runs"]] == [100, 70, 100]
    assert "wire_money" in mawl("trace", "show", "22").out


def test_trace_show_has_every_step_with_its_decision_and_content_on_request():
    trace = bad_run()
    out = mawl("trace", "show", trace.write()).out
    assert all(span.id in out for span in trace.spans)
    assert "tool lookup_order  allow (grant)" in out
    assert "tool wire_money  denied (no-wires): Wires need a person." in out
    assert "amount" not in out
    assert '{"amount":900}' in mawl("trace", "show", "traces.jsonl", "--content").out
    [run] = json.loads(mawl("trace", "show", "traces.jsonl", "--format", "json").out)["runs"]
    assert [(step["span_id"], step["parent_id"] or "") for step in run["steps"]] == [
        (s.id, s.parent) for s in trace.spans
    ]
    assert run["steps"][-2]["decision"]["rule"] == "no-wires"


def test_graph():
    assert mawl("graph", bad_run().write(), "run.mmd").code == 0
    assert Path("run.mmd").read_text(encoding="utf-8").replace("×", "x").splitlines() == [  # noqa: RUF001
        "flowchart LR",
        '    n0["supervisor"]',
        '    n1["researcher"]',
        '    n2(["lookup_order"])',
        '    n3(["check_fraud"])',
        '    n4(["wire_money"])',
        '    n0 -->|"x2"| n1',
        '    n1 -.->|"x2"| n2',
        '    n0 -.->|"failed"| n3',
        '    n0 -.->|"denied"| n4',
        "    linkStyle 2,3 stroke:#d1242f,color:#d1242f",
    ]
    drawn = json.loads(mawl("graph", "traces.jsonl", "--no-tools", "--format", "json").out)
    assert [(edge["from"], edge["to"], edge["count"]) for edge in drawn["edges"]] == [("n0", "n1", 2)]


@pytest.fixture
def hostile():
    return bad_run(tool=HOSTILE, agent=HOSTILE).write()


@pytest.mark.parametrize(
    "command", [["evaluate"], ["runs"], ["trace", "show", "--content"], ["compare", "good.json"]]
)
def test_names_stay_text_in_a_terminal(hostile, command):
    good_run().write("good.json")
    out = mawl(*command, hostile).out
    assert "<img src=x" in out
    assert not {"\x1b", "\u202e", "\u200f"} & set(out)
    assert "\n# " not in out


def test_names_stay_text_in_mermaid(hostile):
    labels = [line for line in mawl("graph", hostile).out.splitlines() if "onerror" in line]
    assert len(labels) == 2
    assert all(re.fullmatch(r'    n\d\(?\["([\w .-]|#\d+;)+"\]\)?', line) for line in labels)


def test_names_stay_text_in_markdown(hostile):
    page = MarkdownIt().enable("table").render(mawl("evaluate", hostile, "--format", "markdown").out)
    assert "&lt;img src=x" in page
    assert set(re.findall(r"<(\w+)", page)) == {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert "http://" not in page
    assert "@team" not in page


def test_names_stay_text_in_junit(hostile):
    suites = ElementTree.fromstring(mawl("evaluate", hostile, "--format", "junit").out)
    assert "<img src=x" in suites.find(".//failure").text


def test_names_stay_text_in_html_and_content_is_left_out_unless_asked_for(hostile):
    page = mawl("evaluate", hostile, "--format", "html").out
    assert "&lt;img src=x" in page
    assert "<img" not in page
    assert "lost in transit" not in page
    assert "lost in transit" in mawl("evaluate", hostile, "--format", "html", "--content").out


@pytest.mark.needs("typer>=0.17")  # an older one imports rich itself
def test_json_output_imports_no_renderer(both):
    program = (
        "import atexit, sys; from mawl.cli import main;"
        "heavy = {'rich', 'jinja2', 'yaml', 'mawl.gate'};"
        "atexit.register(lambda: print(*heavy & set(sys.modules), file=sys.stderr));"
        "main()"
    )
    command = [sys.executable, "-c", program, "evaluate", both, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.split() == []


def test_a_workflow_that_only_wraps_a_delegate_has_no_row():
    with solo("lead") as trace, trace.tool("helper"), trace.workflow("helper"), trace.agent("helper"):
        trace.tool("search")
    assert mawl("evaluate", trace.write()).out.splitlines()[3:6] == [
        "  lead",
        "  └─ helper",
        "     └─ search",
    ]
