import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mawl import semconv as sc
from mawl.evaluation import compare
from mawl.report import phrases
from support.command import python
from support.scoring import ask, mawl, scored, solo

EXAMPLE = Path(__file__).parents[2] / "examples/prompts/app.py"


def naming(version, content=None, name="billing"):
    return {sc.PROMPT_NAME: name, sc.PROMPT_VERSION: version, sc.PROMPT_HASH: content}


def desk(prompt, tools=0):
    with solo("supervisor") as trace:
        trace.model(extra=naming("1.0.0", "sha256:aa", "lead"))
        with ask(trace, "billing", "Refund it.", "Done."):
            trace.model(extra=prompt)
            for number in range(tools):
                trace.tool("check", {"n": number}, "ok")
    return trace


def kinds(before, after):
    changed = compare(*([scored(desk(one)) for one in side] for side in (before, after))).prompts
    return [(agent, change.name, change.kind) for agent in changed for change in changed[agent].changes]


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ([naming("1")], [naming("2")], "version"),
        ([naming(1)], [naming("1")], None),
        ([naming("1", "a")], [naming("1", "b")], "content"),
        ([naming("1", "a")], [naming("1", "b"), naming("2", "c")], "content"),
        ([naming("1", "a")], [naming("1")], None),  # a hash that one side lacks shows no change
        ([{}], [naming(None)], "added"),
        ([naming("1")], [{}], "removed"),
        ([naming("1")] * 9 + [naming("2")], [naming("1")] + [naming("2")] * 9, "mix"),
        ([naming("1")] * 6 + [naming("2")] * 4, [naming("1")] * 5 + [naming("2")] * 5, None),
    ],
)
def test_what_counts_as_a_change(before, after, kind):
    assert kinds(before, after) == ([("billing", "billing", kind)] if kind else [])


def test_every_prompt_of_an_input_is_compared():
    def both(rules):
        return naming("1.0.0", "a") | {sc.PROMPTS: [f"rules@{rules} r", "billing@1.0.0 a"]}

    assert kinds([both("1.0.0")], [both("1.1.0")]) == [("billing", "rules", "version")]


def test_an_agent_that_did_not_run_has_no_change_of_prompt():
    with solo("supervisor") as alone:
        alone.model(extra=naming("1.0.0", "sha256:aa", "lead"))
    assert compare([scored(desk(naming("1")))], [scored(alone)]).prompts == {}


def test_others_may_name_the_prompt_on_the_agent_or_on_an_inner_span():
    with solo("desk", extra=naming("7")) as on_agent:
        on_agent.model()
    with solo("desk") as inner, inner.model():
        inner.model(scope="client", extra=naming("7"))
    for trace in (on_agent, inner):
        assert [(use.name, use.version) for use in scored(trace).prompts["desk"]] == [("billing", "7")]


def test_the_change_stands_beside_that_agents_behaviour():
    desk(naming("1.0.0", "sha256:" + "a" * 64, "bill\x1bing")).write("a.json")
    desk(naming("1.0.0", "sha256:" + "b" * 64, "bill\x1bing"), tools=2).write("b.json")

    for format in ("text", "markdown"):
        shown = mawl("compare", "a.json", "b.json", "--format", format).out
        assert f"1.0.0 {'a' * 12} → 1.0.0 {'b' * 12}: other content under the same version" in shown
        assert "billing, whose prompt changed" in shown
        assert "\x1b" not in shown
    (billing,) = json.loads(mawl("compare", "a.json", "b.json", "--format", "json").out)["prompts"].values()
    assert billing["changes"][0]["after"] == [{"version": "1.0.0", "hash": "sha256:" + "b" * 64, "runs": 1}]
    assert billing["figures"]["tool_calls"]["change"] == 2
    assert "rompt" not in mawl("compare", "a.json", "a.json").out


@pytest.mark.parametrize("scripted", [True, False])
def test_every_format_says_when_the_model_was_scripted(scripted):
    desk({sc.MODEL_SCRIPTED: scripted}).write("a.json")
    shown = {form: mawl("evaluate", "a.json", "--format", form).out for form in ("text", "markdown", "junit")}

    for text in (*shown.values(), mawl("compare", "a.json", "a.json").out):
        assert (phrases.SCRIPTED in " ".join(text.split())) == scripted
    assert (
        ElementTree.fromstring(shown["junit"]).find(".//property[@name='scripted']") is not None
    ) == scripted
    report = json.loads(mawl("evaluate", "a.json", "--format", "json").out)
    assert (report["runs"][0]["scripted"], report["summary"]["scripted_runs"]) == (scripted, scripted)


def test_the_summary_counts_scripted_runs_that_are_not_shown():
    for number in range(8):
        desk({sc.MODEL_SCRIPTED: number > 5}).write("a.json")
    assert "2 with a scripted model" in mawl("evaluate", "a.json").out


@pytest.mark.slow
def test_the_example():
    for version in ("1.0.0", "1.1.0"):
        python("-m", "mawl", "run", "--out", f"{version}.json", EXAMPLE, version)
    shown = " ".join(mawl("compare", "1.0.0.json", "1.1.0.json").out.split())
    assert "billing: billing 1.0.0 → 1.1.0" in shown
    assert "tool-policy yes no gone" in shown
