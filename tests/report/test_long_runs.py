"""No view loses a step of a long run in silence, and none hides a failure or a denial."""

import html
import re

from mawl import semconv as sc
from support.long_runs import long_run
from support.scoring import ask, decided, mawl, relay, solo


def report(trace, format):
    return mawl("evaluate", trace.write(f"{trace.id}.json"), "--format", format).out


def section(page, heading):
    return re.search(rf"(?s)<h2>{heading}.*?(?=<h2|<script)", page)[0]


def rows(markup):
    found = re.findall(r"(?s)<tr>.*?</tr>", markup)[1:]
    return [html.unescape(re.sub(r"<[^>]*>", " ", row)).split() for row in found]


def crowd(agents):
    """Each delegate has a name and a tool of its own, so nothing folds. The last three go wrong."""
    with solo() as trace:
        for number in range(agents):
            with ask(trace, f"clerk{number}"):
                trace.tool(f"read{number}")
                if number == agents - 3:
                    trace.tool("fetch", {}, "Error: no such order")
                elif number == agents - 2:
                    trace.model(error="overloaded")
                elif number == agents - 1:
                    trace.tool("wire", extra=decided("deny", "no-wires"))
    return trace


def test_the_page_has_every_step_in_order_and_a_row_for_each_denial():
    trace = long_run(450, denials=14)
    page = report(trace, "html")
    assert re.findall(r'<details id="run-1-(\w+)"', page) == [span.id for span in trace.spans]
    decisions = rows(section(page, "Decisions"))
    assert decisions[:14] == [["deny", "billing", "send_refund", "large-refund", "1"]] * 14
    assert decisions[14] == ["allow", "researcher", "lookup_order", "grant", "213"]


def test_very_many_equal_denials_share_a_row_and_the_finding_links_to_each():
    trace = long_run(520, denials=501)
    page = report(trace, "html")
    assert rows(section(page, "Decisions"))[0] == ["deny", "billing", "send_refund", "large-refund", "501"]
    linked = re.findall(r'href="#run-1-(\w+)">send_refund<', section(page, "Findings"))
    assert linked == [span.id for span in trace.spans[-501:]]


def test_the_page_has_every_finding():
    with solo() as trace:
        for number in range(120):
            trace.tool(f"wire{number}", extra=decided("deny", "no-wires"))
    assert section(report(trace, "html"), "Findings").count(">tool-policy<") == 120
    assert "And 105 errors" in report(trace, "markdown")
    assert "And of other calls, 90 denied" in report(trace, "markdown")
    assert "… and 95 errors" in report(trace, "text")


def test_the_terminal_keeps_late_trouble_under_its_agent_and_counts_the_rest():
    tree = report(crowd(50), "text").split("\n\n")[1].splitlines()
    assert [line.split("  ←")[0] for line in tree[-7:]] == [
        "  ├─ clerk47",
        "  │  └─ fetch  returned an error",
        "  ├─ clerk48",
        "  │  └─ small (model)  failed",
        "  └─ clerk49",
        "     └─ wire  denied (no-wires)",
        "  … and 38 later steps, none failed or denied: see `mawl trace show`",
    ]


def test_the_terminal_does_not_fold_different_errors_into_one():
    with solo() as trace:
        for error in "Timeout", "Timeout", "Forbidden":
            trace.tool("fetch", error="down", extra={sc.ERROR_TYPE: error})
    assert re.findall(r"failed \((\w+)\)", report(trace, "text").split("\n\n")[1]) == ["Timeout", "Forbidden"]


def test_markdown_lists_every_failed_and_denied_call():
    assert report(crowd(50), "markdown").rstrip().splitlines()[-3:] == [
        "| clerk49 | wire | denied (no-wires) | 1 |",
        "| clerk47 | fetch | returned an error | 1 |",
        "| clerk48 | small | failed | 1 |",
    ]


def test_the_drawing_has_room_for_whatever_went_wrong():
    drawing = section(report(crowd(50), "html"), "Delegations")
    assert "11 more agents not drawn." in drawing
    assert re.findall(r'class="note bad"[^>]*>(\w+)', drawing) == ["failed", "failed", "denied"]


def test_the_drawing_counts_the_trouble_that_it_has_no_room_for():
    with solo() as trace:
        for number in range(45):
            with ask(trace, f"clerk{number}"):
                trace.tool("wire", extra=decided("deny"))
        for number in range(9):
            trace.tool(f"fetch{number}", error="down")
    drawing = section(report(trace, "html"), "Delegations")
    assert "6 more agents not drawn, with 6 denied." in drawing
    assert drawing.count(">failed<") == 9


def test_the_graph_marks_an_outermost_agent_that_failed():
    with solo(error="gave up") as trace:
        trace.model()
    assert 'n0["desk: failed"]' in mawl("graph", trace.write()).out


def test_calls_that_the_trace_has_lost_are_said_where_they_were_made():
    with solo(extra={sc.CHILDREN: 3, sc.TASK_ID: "t1", sc.UNCOUNTED: True}) as trace:
        trace.tool("fetch", extra=decided())
    shown = mawl("trace", "show", trace.write()).out
    assert "agent desk  lacks 2 calls" in shown
    for view in shown, report(trace, "html"):
        assert "This run is incomplete: it lacks 2 calls." in view


def test_a_long_chain_of_hand_offs_stays_shallow():
    def work(trace, turn, name):
        if turn == 99:
            trace.tool("wire", extra=decided("deny", "no-wires"))

    trace = relay(["triage", "billing"] * 50, work)
    assert set(re.findall(r'data-depth="(\d+)"', report(trace, "html"))) == {"0", "1", "2"}
    tree = [line.split("  ←")[0] for line in report(trace, "text").split("\n\n")[1].splitlines()]
    assert tree[-3:-1] == ["  └─ billing (hand-off)", "     └─ wire  denied (no-wires)"]
    assert len(tree) < 70
