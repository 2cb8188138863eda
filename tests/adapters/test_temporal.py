"""Agents and tools in Temporal's workflows and activities, on a real server and in the real sandbox."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from temporalio.client import WorkflowFailureError

import mawl
from mawl.gate.durable import journal
from support.model import MODEL
from support.operating import command, listed, soon
from support.traced import deny, read_spans
from temporal_apps import plain
from temporal_apps.bank import payments
from temporal_apps.harness import Harness, dev_server

GRANTED = {"default": "deny", "agents": {"billing": {"tools": ["pay", "read_mail"]}}}
CAP = deny(tool="*pay", when={"sum.args.amount": {"gt": 100}})
LARGE = deny(tool="*pay", when={"args.amount": {"gt": 100}})
ASK = {"id": "ask", "effect": "approve", "tool": "pay"}
SECRET = "sk-live-5f2a9c41"
WITH_SECRET = {"tools": {"pay": {"secrets": ["BANK"]}}, "secrets": {"BANK": SECRET}}


@pytest.fixture(scope="module")
def address():
    with dev_server() as address:
        yield address


@pytest.fixture
def app(address):
    return Harness(address, plain)


def steps(how, *amounts):
    return [[how, amount] for amount in amounts]


def decisions(spans, name="execute_tool pay"):
    return [span["mawl.policy.decision"] for span in spans if span.name == name]


def assert_one_tree(spans):
    ids = {span.id for span in spans}
    assert len(ids) == len(spans)
    assert len({span.trace_id for span in spans}) == 1
    assert [span.parent_id for span in spans if span.parent_id not in ids] == [None]


WAYS = ["activity", "local activity", "method", "by name", "inside an activity", "child workflow"]


@pytest.mark.parametrize(("how", "cached"), [*((how, False) for how in WAYS), ("by name", True)])
def test_a_tool_is_its_agents_call_and_counts_toward_a_sum(how, cached, address, traced):
    traced(rules=[CAP], **GRANTED)
    answers = Harness(address, plain, cached=cached).run("Billing", steps(how, 60, 50, 30, 20))

    assert (answers, payments()) == (["paid", "denied", "paid", "denied"], [60, 30])
    assert decisions(traced.spans) == ["allow", "deny", "allow", "deny"]
    agent = traced.one("invoke_agent billing")
    assert agent.get("mawl.stopped") is None
    assert {(s.parent_id, s["gen_ai.agent.name"]) for s in traced.named("execute_tool pay")} == {
        (agent.id, "billing")
    }
    assert_one_tree(traced.spans)


def test_a_tool_in_the_workflows_own_code_is_decided_in_the_sandbox(app, traced, caplog):
    schema = {"properties": {"amount": {"maximum": 100}}}
    traced(tools={"pay": {"input_schema": schema, "output_schema": {"type": "string"}}})
    answers = app.run("Billing", [*steps("workflow", 500, 5), ["activity", 6]])

    assert answers == ["denied", "paid", "paid"]
    assert decisions(traced.spans) == ["deny", "allow", "allow"]
    assert sum("policy_decision" in record.getMessage() for record in caplog.records) == 1


def test_activities_side_by_side_share_a_sum(app, traced):
    traced(rules=[CAP])
    assert app.run("Billing", [["side by side", steps("activity", 60, 60)]]) == ["paid denied"]
    assert payments() == [60]


def test_what_an_activity_spent_before_it_was_refused_still_counts(app, traced):
    traced(rules=[CAP])
    assert app.run("Billing", steps("several", [60, 50], [50], [40])) == ["denied", "denied", "paid"]
    assert payments() == [60, 40]


def test_what_an_activity_reads_taints_its_agent(app, traced):
    traced(
        tools={"read_mail": {"output": "untrusted"}},
        rules=[deny(tool="pay", when={"context.tainted": {"eq": True}})],
    )
    answers = app.run("Billing", [["activity", 5], ["mail", None], ["activity", 6], ["by name", 7]])

    assert (answers[2:], payments()) == (["denied", "denied"], [5])


def test_an_activitys_retries_are_one_call(app, traced):
    traced(agents={"billing": {"tools": ["pay"], "budget": {"tool_calls": 2}}})
    assert app.run("Billing", steps("activity", 13, 5, 6)) == ["paid", "paid", "denied"]
    assert (payments(), decisions(traced.spans)) == ([13, 5], ["allow", "allow", "deny"])


def test_a_conversation_is_charged_once_however_often_its_workflows_are_replayed(app, traced):
    traced(rules=[CAP])
    assert app.run("Billing", [["activity", 30], ["by name", 30], ["activity", 30]], "c-1") == ["paid"] * 3
    app.replay()
    assert app.run("Billing", steps("activity", 20, 10), "c-1") == ["denied", "paid"]


def test_a_worker_that_takes_a_workflow_over_does_not_charge_the_store_again(app, traced):
    traced(rules=[{**CAP, "per": "all", "within": "24h"}])
    assert app.run("Billing", [["activity", 30], ["by name", 30], ["activity", 30]]) == ["paid"] * 3
    journal._charged.clear()  # as in another process
    app.replay()
    assert app.run("Billing", steps("activity", 20, 10)) == ["denied", "paid"]


def test_calls_inside_activities_side_by_side_share_a_conversations_sum(app, traced):
    traced(rules=[CAP])
    app.run("Billing", [["side by side", steps("inside an activity", 60, 60)]], "c-1")
    assert payments() == [60]


def test_a_gate_that_opens_once_lets_its_activity_through(app, traced):
    traced(tools={"pay": {"after": [{"tool": "read_mail", "once": True}]}})
    app.run("Billing", [["mail", None], *steps("activity", 13, 5)], "c-1")
    assert payments() == [13]


@pytest.mark.parametrize("conversation", [None, "ann"])
def test_an_activity_goes_by_the_sources_that_its_workflow_knows(app, traced, conversation):
    traced(rules=[deny(tool="pay", when={"args.key": {"not_from": ["user"]}})])

    results = app.run("Billing", [["with a key", "A-1"], ["with its own key", "A-1"]], conversation)
    app.replay()
    assert (results, payments()) == (["paid A-1", "denied"], [[5, "A-1"]])


def test_a_history_is_replayed_as_it_ran_whatever_the_policy_has_become(app, traced):
    traced(rules=[LARGE, {**ASK, "when": {"args.amount": {"eq": 7}}}], approver=lambda _: True)
    assert app.run("Billing", steps("activity", 500, 5, 7)) == ["denied", "paid", "paid"]
    written = len(traced.spans)

    for policy in {"rules": []}, {"default": "deny"}, {"rules": [ASK]}, {"tools": {"pay": {"timeout": 5}}}:
        traced(**policy)
        app.replay()
    assert (len(traced.spans), payments()) == (written, [5, 7])


def test_a_history_from_before_mawl_is_replayed_under_it(app, traced):
    assert app.run("Billing", steps("activity", 500, 5)) == ["paid", "paid"]
    traced(rules=[LARGE])
    app.replay()
    assert traced.spans == []


def test_a_new_worker_goes_on_with_the_runs_sums_under_its_own_policy(address, traced):
    app = Harness(address, plain, cached=True)

    async def main():
        traced(rules=[], tools={"pay": {"timeout": 60}})
        async with app.working(max_cached_workflows=0):
            handle = await app.start(
                "Billing", [["activity", 90], ["pause", None], *steps("activity", 20, 10)]
            )
            while not await handle.query("is_waiting"):
                await asyncio.sleep(0.05)
        mawl.uninstrument()
        traced(rules=[CAP, deny(tool="pay", when={"args.amount": {"gt": 50}}) | {"id": "lower"}])
        async with app.working():
            await handle.signal("resume")
            return await app.finish(handle)

    assert asyncio.run(main()) == ["paid", "resumed", "denied", "paid"]
    assert payments() == [90, 10]
    assert_one_tree(traced.spans)


def test_an_approver_may_take_its_time_and_is_asked_once(app, traced):
    asked = []

    def approver(request):
        asked.append(request.arguments["amount"])
        threading.Event().wait(0.6)
        return request.arguments["amount"] < 100

    traced(rules=[ASK], approver=approver)
    assert app.run("Billing", [*steps("activity", 500, 5), ["workflow", 600]]) == ["denied", "paid", "denied"]
    app.replay()

    assert (asked, payments()) == ([500, 5, 600], [5])
    outcomes = [span["mawl.approval.outcome"] for span in traced.named("execute_tool pay")]
    assert outcomes == ["refused", "approved", "refused"]


@pytest.mark.usefixtures("quick_polls")
def test_a_workflow_waits_in_the_queue_and_a_stop_does_not_change_its_history(app, traced):
    def operate():
        command("approvals", "approve", listed()[0]["id"])
        soon(lambda: payments() == [5])
        listed()
        command("stop", "--tool", "pay", "--reason", "Under review.")

    Path(".mawl").mkdir()
    traced(rules=[ASK], approver="queue")
    with ThreadPoolExecutor(1) as person:
        person.submit(operate)
        assert app.run("Billing", steps("activity", 5, 6, 7)) == ["paid", "denied", "denied"]
    app.replay()

    assert (payments(), traced.denials) == ([5], ["stopped", "stopped"])


def test_a_secret_reaches_the_activity_and_not_the_history(app, traced):
    traced(**WITH_SECRET)
    assert app.run("Billing", [["with a key", "secret://BANK"]]) == ["paid secret://BANK"]
    assert payments() == [[5, SECRET]]
    assert SECRET.encode() not in app.stored()


def test_a_denial_that_nothing_catches_fails_the_workflow_for_good(app, traced):
    traced(rules=[LARGE])
    with pytest.raises(WorkflowFailureError) as failure:
        app.run("Careless", 500, workflow_failure_exception_types=[])

    assert (failure.value.cause.type, payments()) == ("PolicyDenied", [])
    assert "not today" in failure.value.cause.message


@pytest.mark.parametrize("afresh", [False, True], ids=["first run", "continued as new"])
@pytest.mark.parametrize("key", ["", "shared"], ids=["unsigned", "signed"])
def test_a_workflow_has_no_more_authority_than_the_agent_that_starts_it(
    key, afresh, app, traced, monkeypatch
):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", key)
    agents = {"app": {"tools": ["*"], "delegates_to": ["*"]}, "intern": {"tools": ["read_mail"]}}
    traced(default="deny", agents=agents, rules=[deny(tool="pay", agent="intern")])

    @mawl.agent
    async def intern():
        return await app.finish(await app.start("Errand", steps("by name", 5), afresh))

    async def main():
        async with app.working():
            return await intern(), await app.finish(await app.start("Errand", steps("by name", 6), afresh))

    assert (asyncio.run(main()), payments()) == (("denied", "paid"), [6])
    assert traced.named("execute_tool pay")[0].parent_id == traced.one("invoke_agent intern").id


@pytest.mark.parametrize(
    ("our_key", "their_key", "paid"), [("", "", [60, 30]), ("k", "k", [60, 30]), ("", "k", [])]
)
def test_activities_in_another_process(our_key, their_key, paid, app, traced, monkeypatch):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", our_key)
    Path("policy.json").write_text(json.dumps({"version": 1, "rules": [CAP], **GRANTED}))
    traced(rules=[CAP], **GRANTED)
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    with subprocess.Popen(
        [sys.executable, "-m", "temporal_apps.harness", app.address, app.queue, "policy.json"],
        env=os.environ | {"MAWL_BAGGAGE_KEY": their_key, "PYTHONPATH": paths},
        stdin=subprocess.PIPE,
    ):
        app.run("Billing", [["by name", 60], ["activity", 30], ["by name", 20]], activities=[])

    assert payments() == paid
    spans = sorted([*traced.spans, *read_spans(Path("worker.jsonl"))], key=lambda span: span.start)
    assert decisions(spans) == (["allow", "allow", "deny"] if paid else ["deny", "allow", "deny", "deny"])
    assert_one_tree(spans)


def test_a_worker_that_was_built_before_mawl_was_on(app, traced):
    async def main():
        async with app.working():
            traced(rules=[CAP], **GRANTED)
            return await app.finish(await app.start("Billing", steps("by name", 60, 50)))

    assert (asyncio.run(main()), payments()) == (["paid", "denied"], [60])


def test_the_sandbox_does_not_run_the_apps_call_of_instrument_again(address):
    Path("policy.yaml").write_text(json.dumps({"version": 1, "default": "allow", "rules": [LARGE]}))
    app = Harness(address, importlib.import_module("temporal_apps.single_file"))
    Path("policy.yaml").unlink()

    assert app.run("Billing") == "denied"
    mawl.flush()
    assert decisions(read_spans(Path("single.jsonl"))) == ["deny"]


@pytest.fixture(
    params=[
        pytest.param("pydantic_agents wrapped", marks=pytest.mark.needs("pydantic-ai-slim")),
        pytest.param("pydantic_agents capability", marks=pytest.mark.needs("pydantic-ai-slim>=2.14")),
        pytest.param("openai_agents -", marks=pytest.mark.needs("openai-agents")),
    ]
)
def framework(request, address):
    """Runs a framework's agent on a script, and returns its harness and the scripted model."""
    from temporal_apps.scripted import SERVER

    module, kind = request.param.split()

    def run(script, *, cached=False):
        SERVER.script.update(script)
        SERVER.start_over()
        app = Harness(address, importlib.import_module(f"temporal_apps.{module}"), cached=cached)
        assert app.run("Refunds", kind) == "Done."
        return app, SERVER

    return run


def paying(*amounts, tool="pay", key=""):
    return [*([(tool, {"amount": amount, "key": key})] for amount in amounts), "Done."]


@pytest.mark.parametrize("cached", [True, False])
def test_a_frameworks_calls_are_each_decided_recorded_and_charged_once(framework, cached, traced):
    budget = {"model_calls": 4, "tool_calls": 2}
    agents = {"billing": {"tools": ["pay"], "budget": budget}}
    traced(rules=[CAP], default="deny", agents=agents)
    app, model = framework({"billing": paying(60, 50, 30)}, cached=cached)
    app.replay()

    assert payments() == [60, 30]
    assert "not today" in model.told("billing")
    assert decisions(traced.spans) == ["allow", "deny", "allow"]
    chats = traced.having("gen_ai.operation.name", "chat")
    assert [span["gen_ai.usage.input_tokens"] > 0 for span in chats] == [True] * 4
    assert {span.parent_id for span in chats} == {traced.one("invoke_agent billing").id}
    assert_one_tree(traced.spans)


def test_a_frameworks_tool_gets_its_secret_in_the_activity(framework, traced):
    traced(**WITH_SECRET)
    app, model = framework({"billing": paying(5, key="secret://BANK")})

    assert payments() == [[5, SECRET]]
    assert SECRET.encode() not in app.stored()
    assert "paid secret://BANK" in model.told("billing")


def test_a_refusal_in_the_activity_reaches_the_model(framework, traced):
    traced(**WITH_SECRET | {"secrets": {}})
    _, model = framework({"billing": paying(5, key="secret://BANK")})

    assert payments() == []
    assert "secret that is not set" in model.told("billing")
    assert len(traced.denials) == 1


def test_a_denied_model_is_not_reached_from_an_activity(framework, traced):
    from temporal_apps.scripted import SERVER

    traced(rules=[deny(model=MODEL)])
    with pytest.raises(WorkflowFailureError):
        framework({"billing": ["Done."]}, cached=True)

    assert (SERVER.heard, traced.denials) == ([], ["refused"])


def test_a_frameworks_tool_is_approved_once(framework, traced):
    asked = []
    traced(rules=[ASK], approver=lambda request: not asked.append(request.name))
    framework({"billing": paying(5)}, cached=True)

    assert (asked, payments()) == (["pay"], [5])


PYDANTIC_AI = pytest.mark.parametrize(
    "framework",
    [
        pytest.param("pydantic_agents wrapped", marks=pytest.mark.needs("pydantic-ai-slim")),
        pytest.param("pydantic_agents capability", marks=pytest.mark.needs("pydantic-ai-slim>=2.14")),
    ],
    indirect=True,
)


def test_model_calls_are_priced_in_the_sandbox(framework, traced):
    traced(prices={MODEL: {"input": 1, "output": 1}}, agents={"billing": {"budget": {"cost_usd": 5}}})
    framework({"billing": ["Done."]}, cached=True)

    assert traced.one(f"chat {MODEL}")["mawl.usage.cost_usd"] > 0


@PYDANTIC_AI
def test_a_renamed_tool_keeps_its_name_in_the_activity(framework, traced):
    traced(default="deny", agents={"billing": {"tools": ["bank_pay"]}})
    framework({"billing": paying(5, tool="bank_pay")})

    assert (payments(), traced.denials) == ([5], [])
    assert len(traced.having("gen_ai.operation.name", "execute_tool")) == 1


@PYDANTIC_AI
def test_an_agent_that_a_tool_runs_in_its_activity_is_a_delegate(framework, traced):
    traced(rules=[CAP])
    ask = [("ask_researcher", {"task": "Settle it."})]
    framework({"billing": [ask, *paying(50, 40)], "researcher": paying(60)})

    assert payments() == [60, 40]
    researcher = traced.one("invoke_agent researcher")
    assert researcher["mawl.delegation.from"] == "billing"
    assert researcher.parent_id == traced.one("execute_tool ask_researcher").id
    assert len(traced.having("gen_ai.operation.name", "chat")) == 6
    assert_one_tree(traced.spans)
