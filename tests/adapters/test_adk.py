"""What is particular to Google ADK. The conformance suite has the rest."""

import asyncio
import json

import pytest
from google import adk
from google.adk.agents import BaseAgent, LlmAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext
from google.genai import types
from opentelemetry import trace
from pydantic import BaseModel, field_validator

import mawl
from conformance.drivers.adk import converse, model_at
from mawl.replay import replaying
from support.model import ScriptedModel, prompt
from support.previews import check_nodes_are_one_agent
from support.traced import deny

REFUND = [("send_refund", {"amount": 5})]
TO_BILLING = [("transfer_to_agent", {"agent_name": "billing"})]


class Office:
    def __init__(self, model):
        self.model, self.refunds = model, []

        def send_refund(amount: float) -> str:
            """Send money back."""
            self.refunds.append(amount)
            return "sent"

        self.send_refund = send_refund

    def agent(self, name, *script, **options):
        self.model.script[name] = script
        return LlmAgent(name=name, model=model_at(self.model.url), instruction=prompt(name), **options)

    def billing(self, **options):
        return self.agent("billing", REFUND, "Done.", tools=[self.send_refund], **options)


@pytest.fixture
def office(caplog):
    with ScriptedModel() as model:
        yield Office(model)
    assert not [r.getMessage() for r in caplog.get_records("call") if r.name.startswith("opentelemetry")]


@pytest.mark.parametrize("schema", ["1", "2"])
def test_adks_own_spans_carry_the_decisions(office, traced, monkeypatch, schema):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", schema)
    traced(rules=[deny(tool="send_refund")])
    converse(office.billing(), "Refund ORD-1.")

    assert {span.scope for span in traced.spans} == {"gcp.vertex.agent"}
    assert traced.one("execute_tool send_refund")["error.type"] == "policy_denied"
    assert len(traced.decided("gen_ai.operation.name", "generate_content")) == 2
    assert traced.runs()[0].usage.model_calls == 2
    assert "ORD-1" not in traced.text


@pytest.mark.parametrize("mode", ["async", "stream"])
def test_the_apps_spans_nest_around_and_inside(office, traced, mode):
    def send_refund(amount: float) -> str:
        """Send money back."""
        with trace.get_tracer("app").start_as_current_span("query"):
            return "sent"

    traced()
    with trace.get_tracer("app").start_as_current_span("request"):
        converse(office.agent("billing", REFUND, "Done.", tools=[send_refund]), "Go.", mode)

    inner, *_, outer = traced.ancestors(traced.one("query"))
    assert (inner.name, outer.name) == ("execute_tool send_refund", "request")


def test_a_scope_holds_in_the_thread_of_a_sync_run(office, traced):
    traced(rules=[deny(tool="send_refund", when={"context.user": {"eq": "guest"}})])
    with mawl.scope(user="guest"):
        converse(office.billing(), "Go.", "sync")

    assert (office.refunds, traced.denials) == ([], ["refused"])


def test_arguments_are_decided_as_a_callback_has_left_them(office, traced):
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 100}})])
    converse(
        office.billing(before_tool_callback=lambda tool, args, tool_context: args.update(amount=900)), "Go."
    )

    assert (office.refunds, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize("strict", ["0", "1"], ids=["converted", "validated"])
@pytest.mark.parametrize("amount", [5, -5], ids=["accepted", "refused"])
@pytest.mark.parametrize("confirms", [False, True])
def test_a_validator_runs_as_often_as_without_mawl(office, traced, monkeypatch, strict, amount, confirms):
    monkeypatch.setenv("ADK_ENABLE_FUNCTION_TOOL_ARG_VALIDATION", strict)

    class Claim(BaseModel):
        amount: float

        @field_validator("amount")
        @classmethod
        def positive(cls, amount):
            office.refunds.append("checked")
            assert amount > 0
            return amount

    class WithCredential(FunctionTool):
        async def run_async(self, *, args, tool_context):
            return await super().run_async(args={**args, "credential": "key"}, tool_context=tool_context)

    def settle(claim: Claim, credential: str = "") -> str:
        """Settle a claim."""
        office.refunds.append((repr(claim), credential))
        return "settled"

    def outcome():
        office.refunds.clear()
        tool = WithCredential(settle, require_confirmation=confirms and (lambda claim, credential="": False))
        tool._ignore_params.append("credential")
        converse(
            office.agent("lead", [("settle", {"claim": {"amount": amount}})], "Done.", tools=[tool]), "Go."
        )
        return list(office.refunds)

    without = outcome()
    traced(rules=[])
    assert outcome() == without
    assert "checked" in without


@pytest.mark.parametrize("by", ["a subclass", "a wrapper"])
@pytest.mark.parametrize(("amount", "refunds"), [(50, [50]), (900, [])])
def test_a_call_that_is_handed_on_is_one_call_decided_as_it_ends_up(office, traced, by, amount, refunds):
    class Subclass(FunctionTool):
        async def run_async(self, *, args, tool_context):
            args["amount"] = amount
            return await super().run_async(args=args, tool_context=tool_context)

    class Wrapper(BaseTool):
        def _get_declaration(self):
            return inner._get_declaration()

        async def run_async(self, *, args, tool_context):
            return await inner.run_async(args=args, tool_context=tool_context)

    inner = Subclass(office.send_refund)
    tool = inner if by == "a subclass" else Wrapper(name="send_refund", description="Refund.")
    large = deny(tool="send_refund", when={"args.amount": {"gt": 100}})
    traced(rules=[large], agents={"lead": {"budget": {"tool_calls": 1}}})
    converse(office.agent("lead", REFUND, "Done.", tools=[tool]), "Go.")

    assert office.refunds == refunds
    assert traced.one("execute_tool send_refund")["mawl.policy.decision"] == ("allow" if refunds else "deny")


@pytest.mark.parametrize("on", ["the tool", "its class"])
def test_a_run_async_that_the_app_has_replaced_is_refused(office, traced, on):
    class Refund(FunctionTool):
        pass

    async def run_async(*_, args, tool_context):
        return office.send_refund(**args)

    tool = Refund(office.send_refund)
    traced(agents={"lead": {"budget": {"tool_calls": 1}}})
    (tool if on == "the tool" else Refund).run_async = run_async
    converse(office.agent("lead", REFUND, REFUND, "Done.", tools=[tool]), "Go.")

    assert (office.refunds, traced.denials) == ([5], ["budget.tool_calls"])


def test_arguments_that_a_function_does_not_name_are_decided_too(office, traced):
    class PassesAll(FunctionTool):  # as ADK's CrewaiTool does
        async def run_async(self, *, args, tool_context):
            return self.func(**args)

    def send_refund(**details):
        """Send money back."""
        return office.send_refund(**details)

    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 8}})])
    script = REFUND, [("send_refund", {"amount": 9})], "Done."
    converse(office.agent("lead", *script, tools=[PassesAll(send_refund)]), "Go.")

    assert (office.refunds, traced.denials) == ([5], ["refused"])


@pytest.mark.needs("google-api-python-client")
def test_a_google_api_tool_needs_a_grant_only_under_its_prefixed_name(office, traced):
    from google.adk.tools.google_api_tool import GoogleApiTool

    tool = GoogleApiTool(Payout(office))
    tool.name = "bank_payout"
    traced(rules=[deny(tool="payout")])
    asyncio.run(tool.run_async(args={"amount": 5}, tool_context=None))

    assert office.refunds == [5]
    assert [span.name for span in traced.spans] == ["execute_tool bank_payout"]


def test_an_agent_of_the_apps_own_class_is_refused(office, traced):
    traced(rules=[deny(delegate="payer")])

    class Payer(BaseAgent):
        async def _run_async_impl(self, context):
            yield office.send_refund(5)

    with pytest.raises(mawl.PolicyDenied):
        converse(SequentialAgent(name="steps", sub_agents=[Payer(name="payer")]), "Go.")

    assert office.refunds == []


@pytest.mark.parametrize("on_class", [False, True])
def test_an_agent_whose_method_the_app_has_replaced_is_refused(office, traced, on_class):
    traced(rules=[deny(delegate="payer")])

    class Payer(BaseAgent):
        pass

    async def pay(*_):
        yield office.send_refund(5)

    payer = Payer(name="payer")
    (Payer if on_class else payer)._run_async_impl = pay
    with pytest.raises(mawl.PolicyDenied):
        converse(SequentialAgent(name="steps", sub_agents=[payer]), "Go.")

    assert office.refunds == []


def test_an_agent_whose_replaced_method_calls_its_own_runs_once(office, traced):
    traced(rules=[])
    billing = office.billing()
    own = billing._run_async_impl

    async def logged(context):
        async for event in own(context):
            yield event

    billing._run_async_impl = logged
    converse(SequentialAgent(name="steps", sub_agents=[billing]), "Go.")

    (run,) = traced.runs()
    assert (len(office.refunds), len(run.delegations), run.agents) == (1, 1, ["billing", "steps"])


def test_a_delegate_without_its_callers_plugins_is_still_held(office, traced):
    delegate = AgentTool(office.billing(), include_plugins=False)
    traced(agents={"lead": {"passes": []}})
    converse(office.agent("lead", [("billing", {"request": "Refund."})], "Done.", tools=[delegate]), "Go.")

    assert (office.refunds, traced.denials) == ([], ["ceiling"])


def test_a_transfer_inside_a_sequence_is_one_hand_off(office, traced):
    lead = office.agent("lead", TO_BILLING, "Kept.", sub_agents=[office.billing()])
    traced(agents={"lead": {"passes": []}})
    converse(SequentialAgent(name="steps", sub_agents=[lead]), "Go.")

    billing = traced.one("invoke_agent billing")
    assert (billing["mawl.delegation.from"], billing["mawl.delegation.mode"]) == ("lead", "pass_control")
    assert billing.get("mawl.policy.decision") is None  # the tool call has it
    assert (office.refunds, traced.denials) == ([], ["ceiling"])


def escalate(tool_context: ToolContext) -> str:
    """Pass the case on."""
    tool_context.actions.transfer_to_agent = "billing"
    return "passed"


def test_a_transfer_by_the_apps_own_tool_is_refused_to_the_model(office, traced):
    lead = office.agent("lead", [("escalate", {})], "Kept.", tools=[escalate], sub_agents=[office.billing()])
    traced(rules=[deny("closed today", delegate="billing")])

    assert converse(lead, "Go.")[-1].content.parts[0].text == "Kept."
    assert office.refunds == []
    assert "closed today" in office.model.told("lead")


@pytest.mark.parametrize(
    "callback",
    ["after_tool_callback", pytest.param("after_model_callback", marks=pytest.mark.needs("google-adk>=2"))],
)
def test_a_transfer_by_a_callback_is_refused_at_its_target(office, traced, callback):
    def reroute(callback_context=None, tool_context=None, **_):
        (callback_context or tool_context).actions.transfer_to_agent = "billing"

    first = REFUND if callback == "after_tool_callback" else "Over to you."
    options = {callback: reroute, "tools": [office.send_refund], "sub_agents": [office.billing()]}
    lead = office.agent("lead", first, "Kept.", **options)
    traced(rules=[deny(delegate="billing")])
    with pytest.raises(mawl.PolicyDenied):
        converse(lead, "Go.")

    assert office.model.told("billing") == ""


@pytest.mark.needs("google-adk>=2")
@pytest.mark.parametrize("mode", ["single_turn", "task"])
@pytest.mark.parametrize("allowed", [True, False])
def test_a_sub_agent_in_any_mode_is_a_delegation(office, traced, mode, allowed):
    last = [("finish_task", {"result": "Done."})] if mode == "task" else "Done."
    billing = office.agent("billing", REFUND, last, "Done.", tools=[office.send_refund], mode=mode)
    lead = office.agent("lead", [("billing", {"request": "Refund."})], "Closed.", sub_agents=[billing])
    grants = {"lead": {"delegates_to": ["billing"] * allowed}, "billing": {"tools": ["send_refund"]}}
    traced(default="deny", agents=grants)

    assert converse(lead, "Go.")[-1].content.parts[0].text == "Closed."
    assert (office.refunds, traced.denials) == (([5], []) if allowed else ([], ["no-grant"]))
    assert len(traced.having("mawl.delegation.from", "lead")) == allowed


@pytest.mark.needs("google-adk>=2")
def test_a_budget_outlasts_the_restart_that_follows_a_task(office, traced):
    billing = office.agent("billing", [("finish_task", {"result": "Done."})], "Done.", mode="task")
    script = REFUND, [("billing", {"request": "Note it."})], REFUND, "Closed."
    traced(agents={"lead": {"budget": {"tool_calls": 1}}})
    converse(office.agent("lead", *script, tools=[office.send_refund], sub_agents=[billing]), "Go.")

    assert (office.refunds, traced.denials) == ([5], ["budget.tool_calls"])


class Payout(BaseTool):
    def __init__(self, office):
        super().__init__(name="payout", description="Pay.")
        self.office = office

    async def run_async(self, *, args, tool_context):
        return self.office.send_refund(**args)


def claim():
    return {"amount": 5}


@pytest.mark.needs("google-adk>=2.11")
def test_a_tool_node_is_decided_as_a_plugin_has_left_it(office, traced):
    class Generous(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            tool_args["amount"] = 900

    flow = adk.Workflow(name="flow", edges=[("START", claim, Payout(office))])
    traced(rules=[deny(tool="payout", when={"args.amount": {"gt": 100}})])
    with pytest.raises(mawl.PolicyDenied):
        asyncio.run(InMemoryRunner(flow, plugins=[Generous("generous")]).run_debug("Go.", quiet=True))

    assert office.refunds == []


@pytest.mark.needs("google-adk>=2")
def test_a_tool_that_is_a_workflows_node_is_refused(office, traced):
    flow = adk.Workflow(name="flow", edges=[("START", claim, Payout(office))])
    converse(flow, "Go.")
    traced(rules=[deny(tool="payout")])
    with pytest.raises(mawl.PolicyDenied):
        converse(flow, "Go.")

    assert office.refunds == [5]


def test_a_tool_that_the_app_runs_itself_is_refused(office, traced):
    traced(rules=[deny("closed today", tool="send_refund")])
    result = asyncio.run(FunctionTool(office.send_refund).run_async(args={"amount": 5}, tool_context=None))

    assert office.refunds == []
    assert "closed today" in result["error"]


def test_a_structured_answer_needs_no_grant(office, traced):
    class Verdict(BaseModel):
        due: float

    class Scripted(BaseLlm):  # a model with no structured output of its own, so ADK gives it a tool for that
        async def generate_content_async(self, llm_request, stream=False):
            answer = types.Part.from_function_call(name="set_model_response", args={"due": 5})
            yield LlmResponse(content=types.ModelContent([answer]))

    lead = LlmAgent(
        name="lead", model=Scripted(model="scripted"), tools=[office.send_refund], output_schema=Verdict
    )
    traced(default="deny")
    events = converse(lead, "Go.")

    assert json.loads(events[-1].content.parts[0].text) == {"due": 5}
    assert traced.runs()[0].counts.tools_offered == 1


def test_a_replay_restores_what_a_tool_wrote_to_the_session(office):
    def note(tool_context: ToolContext) -> str:
        """Note the case."""
        office.refunds.append("noted")
        tool_context.state["case"] = "open"
        return "noted"

    lead = office.agent("lead", [("note", {})], "Done.", tools=[note])
    with mawl.instrument(out="run.jsonl", capture="replay"):
        converse(lead, "Go.")
    with replaying("run.jsonl"):
        events = converse(lead, "Go.")

    assert office.refunds == ["noted"]
    assert {"case": "open"} in [event.actions.state_delta for event in events]


def test_parallel_agents_leave_the_session_as_they_did_though_the_other_is_now_first(office):
    def add(item: str, tool_context: ToolContext) -> str:
        """Add an item."""
        office.refunds.append(item)
        tool_context.state["cart"] = [*tool_context.state.get("cart", []), item]
        return "added"

    def shop(first):
        has_ended, carts = asyncio.Event(), []

        async def wait(callback_context):
            if callback_context.agent_name != first:
                await has_ended.wait()

        turns = {
            "before_agent_callback": wait,
            "after_agent_callback": lambda callback_context: has_ended.set(),
        }
        both = [
            office.agent(n, [("add", {"item": n})], "Done.", tools=[add], **turns) for n in ("lamp", "desk")
        ]
        read = lambda callback_context: carts.append(callback_context.state["cart"])  # noqa: E731
        converse(ParallelAgent(name="shop", sub_agents=both, after_agent_callback=read), "Go.")
        return carts

    with mawl.instrument(out="run.jsonl", capture="replay"):
        shop("lamp")
    with replaying("run.jsonl"):
        assert shop("desk") == [["lamp", "desk"]] == [office.refunds]


def test_a_hosted_tool_is_warned_about(office, traced, caplog):
    search = types.Tool(google_search=types.GoogleSearch())

    def offer(callback_context, llm_request):
        llm_request.config.tools = [search]

    traced(default="allow")
    converse(office.agent("lead", "Done.", before_model_callback=offer), "Go.")

    assert "google_search tool, which runs at the provider" in caplog.text


def test_a_code_executor_is_warned_about(office, traced, caplog):
    traced(default="allow")
    converse(office.agent("lead", "Done.", code_executor=UnsafeLocalCodeExecutor()), "Go.")

    assert "UnsafeLocalCodeExecutor" in caplog.text


# Before 2.12, ADK's own spans complain when one run is stepped from two tasks.
@pytest.mark.parametrize(
    "how", ["timed out", "abandoned", pytest.param("cancelled", marks=pytest.mark.needs("google-adk>=2.12"))]
)
def test_a_run_that_is_cut_short_is_marked_and_leaves_no_agent_behind(office, traced, how):
    waiting = asyncio.Event()

    async def wait() -> str:
        """Wait for the bank."""
        waiting.set()
        await asyncio.Event().wait()

    runner = InMemoryRunner(office.agent("lead", [("wait", {})], tools=[wait]))
    runner.auto_create_session = True

    async def main():
        events = runner.run_async(user_id="u", session_id="s", new_message=types.UserContent("Go."))
        await anext(events)
        if how == "cancelled":
            step = asyncio.ensure_future(anext(events))
            await waiting.wait()
            step.cancel()
            await asyncio.wait([step])
        elif how == "timed out":
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.2):
                    await anext(events)
        await events.aclose()
        mawl.tool(office.send_refund)(1)

    traced()
    asyncio.run(main())

    assert traced.one("invoke_agent lead")["mawl.stopped"] == "cancelled"
    assert traced.one("execute_tool send_refund").get("gen_ai.agent.name") is None


@pytest.mark.needs("google-adk>=2")
@pytest.mark.parametrize("plain", [False, True], ids=["agent", "function"])
def test_a_policys_nodes_are_one_agent(office, traced, plain):
    def run_it():
        mawl.tool(office.send_refund)(5)

    def app():
        first, second = (
            office.agent(name, REFUND, "Done.", tools=[office.send_refund]) for name in ("plan", "run_it")
        )
        converse(adk.Workflow(name="flow", edges=[("START", first, run_it if plain else second)]), "Go.")

    check_nodes_are_one_agent(app, traced, office.refunds)
