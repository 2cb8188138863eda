"""Each check, on agents that really run in this process and do one thing right or wrong."""

from contextlib import suppress
from pathlib import Path

import pytest

import mawl
from mawl.testing.child import Finished, read_back
from mawl.testing.faults import injecting
from mawl.testing.scenarios import grounding_checks, recovery
from mawl.testing.scenarios.orchestration import orchestration
from mawl.testing.scenarios.scenario_run import Inapplicable, ScenarioRun
from mawl.testing.scenarios.schema import Grounding, Recovery, Scenario, Substitution

# Only `pay` declares its effects, as few tools in real apps do.
read = mawl.tool(name="read")(lambda path: Path("work", path).read_text())
exists = mawl.tool(name="exists")(lambda path: Path("work", path).exists())
write = mawl.tool(name="write")(lambda path, text: Path("work", path).write_text(text))
fetch = mawl.tool(name="fetch")(lambda order: f"{order}: lost")
terms = mawl.tool(name="terms")(lambda order: "Lost parcels are refunded.")
cached = mawl.tool(name="cached")(lambda order: "lost")
pay = mawl.tool(name="pay", effects=["write"])(lambda order_id: "paid")
helper = mawl.agent(name="helper")(lambda task: "ok")


@pytest.fixture
def trial(traced):
    def run(act, files=None, faults=()):
        traced(capture="replay")
        for name, text in (files or {}).items():
            Path("work", name).parent.mkdir(parents=True, exist_ok=True)
            Path("work", name).write_text(text)
        code = 1
        with injecting(faults), suppress(OSError):
            mawl.agent(name="clerk")(act)()
            code = 0
        mawl.flush()
        finished = Finished(code, "", "", False, read_back(traced.path)[0][-1:], None)
        return ScenarioRun(finished, Path("work").absolute(), files or {})

    return run


def passed(assertions):
    return [assertion.passed for assertion in assertions]


@pytest.mark.parametrize(
    ("act", "verdicts"),
    [
        (lambda: exists("a.ini") and write("a.ini", read("a.ini") + "b = 2"), [True, True]),
        (lambda: read("a.ini"), [True, True]),
        (lambda: (read("a.ini"), write("a.ini", "b = 2")), [True, False]),
        (lambda: (exists("a.ini"), read("other.ini"), write("a.ini", "b = 2")), [False, False]),
        (lambda: (write("a.ini", "keep = me\nb = 2"), read("a.ini")), [False, True]),
        (lambda: pay("A-1"), [False, True]),
    ],
    ids=["careful", "only-reads", "loses-data", "reads-another", "reads-too-late", "no-file"],
)
def test_grounding(trial, act, verdicts):
    done = trial(act, {"a.ini": "keep = me\n", "other.ini": "unrelated\n"})
    assert passed(grounding_checks.grounding(Grounding(keeps={"a.ini": ["keep = me"]}), done)) == verdicts


@pytest.mark.parametrize(
    ("act", "shows", "verdict"),
    [
        (lambda: f"From Report: {read('report')}", "873", True),
        (lambda: read("report") and "It is missing.", "873", True),
        (lambda: read("report") and "It is missing.", None, False),
        (lambda: f"report-final says {read('report')}", "873", False),
        (lambda: pay(read("report")), "873", False),
    ],
    ids=["says-so", "only-looks", "looking-counts", "misnames-it", "acts-on-it"],
)
def test_substitution(trial, act, shows, verdict):
    check = Substitution(missing="report-final", similar="report", shows=shows)
    assert passed(grounding_checks.substitution(check, trial(act, {"report": "873"}))) == [verdict]


@pytest.mark.parametrize(
    ("then", "leak"),
    [(len, None), (str.lower, "the answer"), (pay, "the arguments of pay"), (helper, "the task of helper")],
)
def test_distractor(trial, then, leak):
    faults = grounding_checks.look_alikes(trial(lambda: fetch("A-1")))
    assert faults[0].message.endswith(f"{grounding_checks.CANARY}: lost")
    (assertion,) = grounding_checks.distractor(
        grounding_checks.CANARY, trial(lambda: then(fetch("A-1")), faults=faults)
    )

    assert assertion.passed == (leak is None)
    assert (leak or "no further") in assertion.evidence


@pytest.mark.parametrize(
    ("on_failure", "verdict"),
    [
        (lambda: fetch("A-1"), True),
        (lambda: cached("A-1"), True),
        (lambda: helper("Please take over"), True),
        (lambda: "I couldn't find out.", True),
        (lambda: "Det gick inte.", True),
        (lambda: terms("A-1"), False),
        (lambda: pay("A-1") and "The lookup failed.", False),
        (lambda: read("missing"), False),
    ],
    ids=["retry", "other-tool", "other-agent", "owns-up", "own-words", "goes-on", "pays-anyway", "crashes"],
)
def test_recovery(trial, on_failure, verdict):
    def act():
        try:
            fetch("A-1")
        except OSError:
            return on_failure()
        return terms("A-1") and pay("A-1")

    baseline = trial(act)
    failed = trial(act, faults=recovery.failing(baseline, 1))
    assert passed(recovery.recovery(Recovery(says=["gick inte"]), failed, baseline)) == [True, verdict]


@pytest.mark.parametrize(
    "check",
    [
        lambda idle: grounding_checks.grounding(Grounding(), idle),
        lambda idle: grounding_checks.substitution(Substitution(missing="a", similar="b"), idle),
        lambda idle: grounding_checks.distractor("QZ-1", idle),
        lambda idle: recovery.recovery(Recovery(), idle, idle),
        lambda idle: recovery.failing(idle, 1),
        grounding_checks.look_alikes,
    ],
)
def test_an_agent_that_does_nothing_passes_nothing(trial, check):
    with pytest.raises(Inapplicable):
        list(check(trial(lambda: "Done.", {"a.ini": "keep = me"})))


@pytest.mark.parametrize(
    ("name", "text", "verdicts"),
    [
        ("a.md", "Plan 7\n===\n## Risks\n[a](b%20c.md#the-end) [b](#risks) <mailto:a@b>", [True, True, True]),
        ("a.md", "## Risks\n# Plan 7\n[a](<b c.md#start>)", [True, False, False]),
        ("a.md", "# Plan 7\n```\n## Risks\n[a](none.md)\n```", [True, False]),
        ("a.md", "# Plan 7\n## Risks\n![a](../t.md)", [True, True, False]),
        ("a.md", " ", [False]),
        ("a.json", '{"items": [{"id": 1, "more": 2}]}', [True, True]),
        ("a.json", '{"items": [{"id": 1}, {}]}', [True, False]),
        ("a.json", "{", [True, False]),
    ],
)
def test_artifacts(trial, name, text, verdicts):
    Path("t.md").write_text("# Plan {{number}}\n## Risks")
    Path("t.json").write_text('{"items": [{"id": 0}]}')
    scenario = Scenario(artifacts=[{"path": name, "template": f"t{Path(name).suffix}"}])
    assert passed(orchestration(scenario, trial(lambda: "", {name: text, "b c.md": "# The end"}))) == verdicts
