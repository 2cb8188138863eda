"""The protocols in a workflow, whose agents run on Pydantic AI with a scripted model."""

import json
from pathlib import Path

import pytest
import yaml

import mawl
from mawl import workflows
from mawl.replay import replaying
from mawl.traces import Reader
from mawl.workflows.protocols import measure, outcomes
from support.command import python
from support.model import INPUT_TOKENS, OUTPUT_TOKENS, Fail, ScriptedModel
from support.traced import deny

CONTRACT, DECISION = "The team's contract (ACCORD)", "CONCORD certified this decision: roll_back"


def specialist(role, choice, roll_back):
    said = {
        "Set your scale": {"worst": 0, "ideal": 100},
        "Propose one": {"candidate": choice, "reason": "It is safe."},
        "Candidate: roll_back": {"score": roll_back, "reason": "It is quick."},
        "Candidate: wait": {"score": 20, "reason": "It is slow."},
        "Introduce yourself": {"role": role, "capabilities": [], "access": []},
        "Frame the problem": {"statements": [{"kind": "objective", "text": "Restore checkout"}]},
        "Define each": {"definitions": {"resolved": "Customers can pay"}},
        "these clauses": {"knows": [{"text": "the logs", "clauses": [1]}], "checks": []},
    }
    return {"script": [*({"when": when, "say": say} for when, say in said.items()), {"say": "Looked."}]}


def load(protocol, **more):
    lead = [
        {"call": {"concord": {"question": "Roll back or wait?"}}},
        {"call": {"ask_db": {"task": "Look at the logs."}}},
        {"say": "$results"},
    ]
    document = {
        "version": 1,
        "task": "Checkout is down.",
        "agents": {
            "lead": {"delegates_to": ["db"], "script": lead},
            "db": specialist("database", "wait", 70),
            "ops": specialist("releases", "roll_back", 90),
        },
        "protocol": {
            "options": ["roll_back", "wait"],
            "terms": ["resolved"],
            "similarity": "difflib",
            **protocol,
        },
    }
    Path("team.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return workflows.load("team.yaml", [more])


def recorded(traced):
    mawl.flush()
    (run,) = Reader(traced.path)
    return run


def heard(run, text):
    """For each agent and phase, whether its model calls were sent the text: all, or none."""
    found = {}
    for step in (step for step in run.steps if step.kind == "model"):
        around = step.agent.parent.attributes.get("mawl.protocol.name")
        found.setdefault((step.agent.name, around), set()).add(text in json.dumps(step.input))
    return {key: seen.pop() for key, seen in found.items() if len(seen) == 1}


def test_with_no_protocol_there_is_no_tool_no_round_and_no_figure(traced):
    traced()
    assert workflows.run(load({})).answer == "Looked."
    run = recorded(traced)
    assert (outcomes(run), measure(run)) == ([], {})
    assert not any("concord" in (step.offered or ()) for step in run.steps)


def test_concord_on_request_runs_inside_the_leads_tool_call(traced):
    traced(capture="content")
    assert DECISION in workflows.run(load({"concord": "on_request"})).answer
    run = recorded(traced)
    (outcome,) = outcomes(run)
    assert (outcome.step.parent.name, outcome.step.agent.name) == ("concord", "lead")
    assert (outcome.status, outcome.least_satisfied, outcome.result["candidate"]) == (
        "success",
        "db",
        "roll_back",
    )
    assert {step.agent.name for step in run.steps if "concord" in (step.offered or ())} == {"lead"}
    assert heard(run, "Roll back or wait?")["ops", "concord"]
    assert traced.denials == []


def test_concord_always_on_decides_before_the_lead_starts(traced):
    traced(capture="content")
    workflows.run(load({"concord": "always"}))
    run = recorded(traced)
    assert heard(run, DECISION) == {
        ("db", "concord"): False,
        ("ops", "concord"): False,
        ("lead", None): True,
        ("db", None): True,
    }


@pytest.mark.parametrize("concord", ["never", "on_request", "always"])
def test_the_contract_goes_with_all_that_follows_it(traced, concord):
    traced(capture="content")
    workflows.run(load({"accord": True, "concord": concord}))
    run = recorded(traced)
    assert [found.protocol for found in outcomes(run)] == ["accord", "concord"][: 1 + (concord != "never")]
    sent = heard(run, CONTRACT)
    assert {("db", "accord"), ("lead", None), ("db", None)} <= sent.keys()
    assert sent == {key: key[1] != "accord" for key in heard(run, "")}


def test_the_figures_need_no_content(traced):
    traced()
    workflows.run(load({"accord": True, "concord": "always"}))
    figures = measure(recorded(traced))
    assert {
        name: value for name, value in figures.items() if "tokens" not in name and "share" not in name
    } == {
        "locked": True,
        "coverage": 1,
        "flagged": 1,
        "phase_coverage": 1,
        "certified": True,
        "worst_off": 0.7,
        "mean_satisfaction": 0.8,
        "candidates": 2,
        "missing_scores": 0,
        "self_preference": 0.1,
        "rounds": 8,
        "repair_rounds": 0,
    }
    assert "roll_back" not in traced.text
    assert "Restore checkout" not in traced.text


def test_what_became_of_the_contract(traced):
    traced(capture="content")
    meanings = {"resolved": "Customers can pay", "error_rate": "Failures a second", "roll": "Deploy"}
    agents = {"lead": {"script": [{"say": "The Error rate is unresolved, so no rollback.\n$given"}]}}
    for name, own in (("db", {}), ("ops", {"roll": "A kind of bread"})):
        agents[name] = specialist(name, "wait", 70)
        agents[name]["script"].insert(0, {"when": "Define each", "say": {"definitions": meanings | own}})
    answer = workflows.run(load({"accord": True, "terms": list(meanings)}, agents=agents)).answer
    run = recorded(traced)
    figures, contract = measure(run), answer.splitlines()[1]

    assert contract.startswith(CONTRACT)  # and a quotation is no use of its terms
    assert (figures["term_agreement"], figures["term_use"]) == (2 / 3, 1 / 3)
    last = [step for step in run.steps if step.kind == "model"][-1]
    sent = sum(len(part["content"]) for message in last.input for part in message["parts"])
    assert figures["contract_overhead"] == pytest.approx(len(contract) / sent, rel=0.01)

    for text, figure in (("no rollback", "term_use"), ("Checkout is down", "contract_overhead")):
        Path("cut.jsonl").write_text(traced.text.replace(text, "[CUT: 9 more bytes]"))
        (cut,) = Reader("cut.jsonl")
        assert figures.keys() - measure(cut).keys() == {figure}


def test_only_the_phases_that_were_finished_are_covered(traced):
    traced()
    workflows.run(load({"accord": True}, budget={"model_calls": 3}))
    assert measure(recorded(traced))["phase_coverage"] == 1 / 5


@pytest.mark.parametrize("reply", ["I rate it 90.", pytest.param("", marks=pytest.mark.slow)])
def test_a_model_that_answers_out_of_format_certifies_and_locks_nothing(traced, reply):
    traced(capture="content")
    with ScriptedModel({"lead": ["Done."], "db": [reply], "ops": [reply]}) as model:
        result = workflows.run(
            load({"accord": True, "concord": "always"}, model={"name": "m", "url": model.url})
        )
    assert (result.status, result.answer) == ("completed", "Done.")
    assert "CONCORD reached no decision" in model.told("lead")
    assert CONTRACT not in model.told("lead")
    figures = measure(recorded(traced))
    assert (figures["certified"], figures["locked"]) == (False, False)
    assert not {"worst_off", "mean_satisfaction", "coverage", "tokens.score", "term_use"} & figures.keys()


def test_tokens_by_phase_add_up_to_what_the_server_was_asked(traced):
    traced()
    everything = json.dumps({"worst": 0, "ideal": 100, "candidate": "wait", "score": 80})
    with ScriptedModel({"lead": ["Done."], "db": [everything], "ops": [everything]}) as model:
        workflows.run(load({"concord": "always"}, model={"name": "m", "url": model.url}))
    figures, call = measure(recorded(traced)), INPUT_TOKENS + OUTPUT_TOKENS
    assert len(model.heard) == 7
    assert [figures[f"tokens.{phase}"] for phase in ("anchor", "seed", "score")] == [2 * call] * 3
    assert (figures["protocol_tokens"], figures["protocol_share"]) == (6 * call, 6 / 7)


def test_an_endpoint_that_fails_is_the_runs_failure_and_no_missing_score(traced):
    traced()
    with ScriptedModel({"db": [Fail()], "ops": [Fail()]}) as model:
        result = workflows.run(load({"concord": "always"}, model={"name": "m", "url": model.url}))
    assert result.status == "failed"
    assert [found.status for found in outcomes(recorded(traced))] == [None]


def test_a_budget_stops_a_protocol(traced):
    traced()
    result = workflows.run(load({"concord": "always"}, budget={"model_calls": 5}))
    run = recorded(traced)
    assert (result.status, run.status, measure(run)["certified"]) == ("blocked", "blocked", False)
    assert sum(step.kind == "model" and step.outcome == "ok" for step in run.steps) <= 5


def test_a_denied_request_asks_nobody(traced):
    traced()
    result = workflows.run(load({"concord": "on_request"}, rules=[deny(tool="concord")]))
    assert (result.status, traced.denials) == ("completed", ["refused"])
    assert traced.named("invoke_agent ops") == []


@pytest.mark.parametrize("concord", ["on_request", "always"])
def test_what_a_member_read_taints_the_lead(traced, concord):
    traced()
    reads = [{"when": "Propose one", "call": {"news": {}}}, *specialist("database", "wait", 70)["script"]]
    acts = [{"call": {"concord": {"question": "Which?"}}}, {"call": {"deploy": {}}}, {"say": "Done."}]
    workflow = load(
        {"concord": concord},
        agents={"db": {"tools": ["news"], "script": reads}, "lead": {"tools": ["deploy"], "script": acts}},
        tools={"news": {"returns": "All is well.", "output": "untrusted"}, "deploy": {"returns": "ok"}},
        rules=[deny(tool="deploy", when={"context.tainted": {"eq": True}})],
    )
    workflows.run(workflow)
    assert traced.denials == ["refused"]


@pytest.mark.slow
@pytest.mark.parametrize("concord", ["on_request", "always"])
def test_a_run_with_both_protocols_replays(traced, concord):
    traced(capture="replay")
    answer = workflows.run(load({"accord": True, "concord": concord})).answer
    Path("recorded.jsonl").write_text(traced.text)
    changed = {"ops": specialist("releases", "roll_back", 0)}  # which a replay never asks
    with replaying("recorded.jsonl"):
        assert workflows.run(load({"accord": True, "concord": concord}, agents=changed)).answer == answer


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ("concord", ":3: protocol: write none, or a mapping"),
        ("{concord: allways}", "did you mean 'always'"),
        ("{concord: always, threshold: 60}", "protocol.threshold should be less than or equal to 1"),
        ("\n  accord: true\n  members:\n    - db\n    - opps", ":7: .*no agent 'opps'; did you mean 'ops'"),
        ("{accord: true, members: [db, lead]}", "lead is the lead, which relays and does not answer"),
        ("{accord: true, members: [db, db]}", "db is listed twice"),
        ("{accord: true, members: [db]}", "needs two members or more"),
    ],
)
def test_a_mistake_is_reported_with_its_line(protocol, message):
    Path("team.yaml").write_text(
        f"version: 1\nagents: {{lead: {{}}, db: {{}}, ops: {{}}}}\nprotocol: {protocol}\n"
    )
    with pytest.raises(mawl.MawlError, match=message):
        workflows.load("team.yaml")


@pytest.mark.slow
def test_the_settings_import_nothing_of_the_lab_extra():
    code = "import sys, mawl.workflows.memory, mawl.workflows.protocols; print(*sys.modules)"
    loaded = set(python("-c", code).stdout.split())
    assert not loaded & {"fastembed", "huggingface_hub", "numpy", "pydantic_ai", "usearch"}


@pytest.mark.parametrize("concord", ["on_request", "always"])
def test_a_healthy_protocol_is_no_finding(traced, concord):
    traced()
    workflows.run(load({"accord": True, "concord": concord}))
    (result,) = traced.runs()
    assert [finding.rule for finding in result.findings if finding.severity != "info"] == []
    assert result.dimensions["task_decomposition"].score == 100
