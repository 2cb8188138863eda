"""No gate passes on input that is damaged or incomplete, and no advice repeats what was done."""

import json
from pathlib import Path

import pytest

from mawl import semconv as sc
from mawl.policy import Policy
from support.scoring import decided, good_run, mawl, scored, solo


def cut():
    whole = good_run().write("runs/nightly.jsonl").read_text()
    Path("runs/nightly.jsonl").write_text(whole + whole[:-200])


def empty():
    Path("runs/nightly.jsonl").touch()


def lost_parent():
    trace = good_run()
    trace.spans = [span for span in trace.spans if span.name != "invoke_agent researcher"]
    trace.write("runs/nightly.jsonl")


def lost_child():
    with solo(extra={**decided(), sc.CHILDREN: 3}) as trace:
        trace.tool("lookup_order", {"id": 7}, "lost", extra=decided())
    trace.write("runs/nightly.jsonl")


@pytest.fixture(params=[cut, empty, lost_parent, lost_child])
def damaged(request):
    Path("runs").mkdir()
    Path("policy.yaml").write_text("{version: 1, default: allow}")
    good_run().write("runs/good.jsonl")
    request.param()


@pytest.mark.parametrize(
    "line",
    [
        "evaluate {} --fail-under 1",
        "evaluate {} --fail-on critical",
        "compare runs/good.jsonl {} --fail-on-regression --tolerance 100",
        "compare {} runs/good.jsonl --fail-on-regression --tolerance 100",
        "policy preview policy.yaml {} --fail-on-change",
    ],
)
def test_no_gate_passes(damaged, line):
    assert mawl(*line.format("runs/good.jsonl").split()).code == 0
    assert mawl(*line.format("runs").split()).code == 1
    assert mawl(*line.format("runs").partition(" --fail")[0].split()).code == 0


def test_every_report_names_the_file(damaged):
    for line, formats in {
        "evaluate runs": "text json html junit markdown",
        "compare runs/good.jsonl runs": "text json html markdown",
        "policy preview policy.yaml runs": "text json",
        "problems runs": "text json",
    }.items():
        for format in formats.split():
            out = mawl(*line.split(), "--format", format).out
            assert "nightly.jsonl" in out, (line, format)
            assert "No regression" not in out


def test_a_run_that_a_person_has_yet_to_approve_is_whole():
    with solo(extra={**decided(), sc.STOPPED: sc.INTERRUPTED}) as trace:
        trace.tool("lookup_order", {"id": 7}, "lost", extra=decided())
    done = mawl("evaluate", trace.write(), "--fail-on", "error", "--format", "json")
    assert (done.code, json.loads(done.out)["runs"][0]["status"]) == (0, "incomplete")


@pytest.mark.parametrize("by_mawl", [False, True])
@pytest.mark.parametrize("captured", [False, True])
def test_a_dimension_advises_only_what_was_not_done(by_mawl, captured):
    extra = decided(rule=None, enforced=False) if by_mawl else None
    with solo(task="Find it" if captured else None, extra=extra) as trace:
        for _ in range(3):
            trace.tool("lookup_order", extra=extra)
    said = " ".join(dimension.evidence for dimension in scored(trace).dimensions.values()).lower()
    assert ("`mawl run`" in said, "capture content" in said) == (not by_mawl, not captured)


def test_a_finding_advises_no_limit_that_is_set():
    def advice(last=None, **options):
        with solo() as trace:
            for attempt in range(3):
                trace.tool("pay", {"attempt": attempt}, error="down")
            trace.tool("pay", {}, extra=last, error="down")
        return next(f.advice for f in scored(trace, **options).findings if f.rule == "retry-storm")

    assert "limits.retries" in advice()
    assert "limits.retries" not in advice(decided("deny", "limit.retries"))
    assert "limits.retries" not in advice(policy=Policy(version=1, default="allow", limits={"retries": 9}))


@pytest.mark.parametrize("capture", [None, "replay"])
def test_preview_advises_recording_only_a_run_that_was_not_recorded(capture):
    rule = "{id: big, effect: deny, tool: pay, when: {args.amount: {gt: 1}}}"
    Path("policy.yaml").write_text(f"{{version: 1, default: allow, rules: [{rule}]}}")
    with solo() as trace:
        trace.tool("pay", {"amount": "[REDACTED]"}, extra={**decided(), sc.CAPTURE: capture})
    out = mawl("policy", "preview", "policy.yaml", trace.write()).out
    assert "1 cannot be decided" in out
    assert ("--record" in out) == (capture is None)
