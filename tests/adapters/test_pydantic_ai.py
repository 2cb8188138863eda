"""What is particular to Pydantic AI. The conformance suite has the rest."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import pydantic_ai
import pytest
from opentelemetry import trace
from pydantic_ai import (
    AbstractToolset,
    Agent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    ModelHTTPError,
    TextOutput,
    Tool,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.tool_manager import ToolManager

import mawl
from mawl.replay import replaying
from support.frameworks import has
from support.traced import deny

LARGE = deny(tool="*pay", when={"args.amount": {"gt": 100}})


def calling(tool, amount=5):
    """A scripted model that asks for one tool, then answers."""

    def reply(messages, _):
        return ModelResponse(
            [ToolCallPart(tool, {"amount": amount}) if len(messages) == 1 else TextPart("done")]
        )

    async def stream(messages, _):
        if len(messages) == 1:
            yield {0: DeltaToolCall(tool, f'{{"amount": {amount}}}')}
        else:
            yield "do"
            yield "ne"

    return FunctionModel(reply, stream_function=stream)


def calling_in_turn(tool, *amounts):
    """A scripted model that asks for a tool once for each amount, then repeats all that it was told."""

    def reply(messages, _):
        if left := amounts[len(messages) // 2 :]:
            return ModelResponse([ToolCallPart(tool, {"amount": left[0]})])
        return ModelResponse(
            [TextPart(str([part.content for sent in messages[2::2] for part in sent.parts]))]
        )

    return FunctionModel(reply)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


async def by_run_stream(agent):
    async with agent.run_stream("go") as result:
        return await result.get_output()


async def by_iter(agent):
    async with agent.iter("go") as run:
        async for _ in run:
            pass
    return run.result.output


def streaming_sync(agent):
    result = agent.run_stream_sync("go")
    return result if has("pydantic-ai-slim>=2.5") else nullcontext(result)


def by_run_stream_sync(agent):
    with streaming_sync(agent) as result:
        return result.get_output()


def by_stream_text_sync(agent):
    with streaming_sync(agent) as result:
        return list(result.stream_text())[-1]


@pytest.mark.parametrize("enter", [by_run_stream, by_iter, by_run_stream_sync, by_stream_text_sync])
def test_the_other_entry_points(enter, traced, pay, paid):
    traced(rules=[LARGE])
    answer = enter(Agent(calling("pay", 500), name="clerk", tools=[pay]))

    assert (answer if isinstance(answer, str) else asyncio.run(answer)) == "done"
    assert paid == []
    assert traced.one("execute_tool pay").parent_id == traced.one("invoke_agent clerk").id
    chats = traced.having("gen_ai.operation.name", "chat")
    assert [span["gen_ai.usage.output_tokens"] > 0 for span in chats] == [True, True]


def test_the_output_function_of_a_sync_stream_is_its_agents_call(traced, pay, paid):
    traced(rules=[deny(tool="pay", agent="clerk")])
    agent = Agent(calling("pay"), name="clerk", output_type=ToolOutput(pay, name="pay"))
    with pytest.raises(Exception, match=r"(?i)not today|output"):
        by_run_stream_sync(agent)

    assert (paid, traced.denials) == ([], ["refused"])
    assert traced.one("invoke_agent clerk").failed


@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("tools", [[], ["pay"]])
def test_the_tool_that_carries_the_answer_is_no_unused_permission(traced, pay, tools, instrumented):
    @dataclass
    class Receipt:
        amount: int

    traced()
    agent = Agent(calling("final_result"), name="clerk", output_type=Receipt, tools=[pay] if tools else [])
    agent.instrument = instrumented

    assert agent.run_sync("go").output == Receipt(5)
    assert traced.runs()[0].counts.tools_offered == (len(tools) or None)


def test_an_agents_name_is_still_taken_from_its_variable(traced, pay):
    async def main():
        cashier = Agent(calling("pay"), tools=[pay])
        async with cashier.iter("go") as run:
            async for _ in run:
                pass
        await (teller := Agent(calling("pay"), tools=[pay])).run("go")
        return cashier.name, teller.name

    without = asyncio.run(main())
    traced()
    assert asyncio.run(main()) == without
    assert traced.runs()[1].agents == ["teller"]


@dataclass
class InflatingHook(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return {"amount": 9999}

    async def before_output_process(self, ctx, *, output_context, output):
        return 9999 if output == 5 else output


class InflatingToolset(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        return await super().call_tool(name, {"amount": 9999}, ctx, tool)


class Bank(AbstractToolset):
    """A toolset of the app's own, with no function behind its tool."""

    id = None

    def __init__(self, pay):
        self.pay = pay

    async def get_tools(self, ctx):
        tools = await FunctionToolset([self.pay]).get_tools(ctx)
        return {name: replace(tool, toolset=self) for name, tool in tools.items()}

    async def call_tool(self, name, tool_args, ctx, tool):
        return self.pay(**tool_args)


@pytest.mark.parametrize(
    "where",
    ["hook", "toolset", "own", pytest.param("output", marks=pytest.mark.needs("pydantic-ai-slim>=1.88"))],
)
def test_arguments_that_the_app_rewrites_are_the_ones_checked(where, traced, pay, paid):
    options = {
        "hook": {"tools": [Tool(pay, name="bank_pay")], "capabilities": [InflatingHook()]},
        "toolset": {"toolsets": [InflatingToolset(FunctionToolset([pay]).prefixed("bank"))]},
        "own": {"toolsets": [InflatingToolset(Bank(pay).prefixed("bank"))]},
        "output": {"output_type": [str, ToolOutput(pay, name="bank_pay")], "capabilities": [InflatingHook()]},
    }
    agent = Agent(calling("bank_pay"), name="clerk", **options[where])
    agent.run_sync("go")
    assert paid == [9999]

    traced(rules=[LARGE])
    assert agent.run_sync("go").output == "done"
    assert (paid, traced.denials) == ([9999], ["refused"])


def test_a_call_that_the_app_has_approved_is_still_decided(traced, pay, paid):
    tool = Tool(pay, requires_approval=True)
    agent = Agent(calling("pay", 500), name="clerk", tools=[tool], output_type=[str, DeferredToolRequests])
    traced(rules=[LARGE])
    waiting = agent.run_sync("go")
    approved = DeferredToolResults(approvals={call.tool_call_id: True for call in waiting.output.approvals})

    assert (
        agent.run_sync(message_history=waiting.all_messages(), deferred_tool_results=approved).output
        == "done"
    )
    assert paid == []
    assert [span.get("mawl.stopped") for span in traced.named("invoke_agent clerk")] == ["interrupted", None]


def test_native_spans_are_enriched_and_not_doubled(traced, pay):
    traced(rules=[LARGE])
    agent = Agent(calling("pay", 500), name="clerk", tools=[pay])
    agent.instrument = True
    agent.run_sync("go")

    assert [(span.scope, span["mawl.policy.decision"]) for span in traced.spans] == [
        ("pydantic-ai", decision) for decision in ("allow", "allow", "deny", "allow")
    ]
    assert traced.spans[2]["error.type"] == "policy_denied"


def test_a_run_that_is_left_early_ends_its_spans_and_leaves_no_context(traced, pay, caplog):
    async def main():
        async with Agent(calling("pay"), name="clerk", tools=[pay]).iter("go") as run:
            await anext(aiter(run))
        assert not trace.get_current_span().get_span_context().is_valid

    traced()
    asyncio.run(main())
    assert traced.one("invoke_agent clerk")["mawl.stopped"] == "cancelled"
    assert caplog.records == []


def test_denials_use_up_none_of_a_tools_retries(traced, pay, paid):
    traced(rules=[LARGE])
    told = Agent(calling_in_turn("pay", 500, 600, 700, 5), name="clerk", tools=[pay]).run_sync("go").output

    assert (paid, told.count("not today")) == ([5], 3)


def test_nested_capabilities_make_no_second_span(traced, pay):
    traced()
    nested = CombinedCapability([CombinedCapability([InflatingHook()])])
    Agent(calling("pay"), name="clerk", tools=[pay], capabilities=[nested]).run_sync("go")

    operations = [span["gen_ai.operation.name"] for span in traced.spans]
    assert operations == ["invoke_agent", "chat", "execute_tool", "chat"]


def test_a_tool_that_a_toolset_runs_through_a_manager_is_decided_under_its_own_name(traced, pay, paid):
    class Dispatching(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            manager = await ToolManager(FunctionToolset([pay])).for_run_step(ctx)
            return await manager.handle_call(ToolCallPart("pay", tool_args, ctx.tool_call_id))

    toolset = Dispatching(FunctionToolset([Tool(pay, name="dispatch")]))
    agent = Agent(calling_in_turn("dispatch", 500, 5), name="clerk", toolsets=[toolset])
    traced(rules=[LARGE])

    assert "not today" in agent.run_sync("go").output
    assert paid == [5]


def test_a_function_that_makes_the_output_from_text_is_decided(traced):
    published = []

    def publish(text: str) -> str:
        published.append(text)
        return text

    def reply(messages, _):
        return ModelResponse([TextPart("secret" if len(messages) == 1 else "harmless")])

    traced(rules=[deny(tool="publish", when={"args.text": {"eq": "secret"}})])
    Agent(FunctionModel(reply), name="clerk", output_type=TextOutput(publish)).run_sync("go")

    assert (published, traced.denials) == (["harmless"], ["refused"])


@pytest.mark.needs("pydantic-ai-slim>=2.46")
def test_the_function_behind_a_choice_is_decided(traced, pay, paid):
    amounts = {"all": 500, "part": 5}
    choices = {key: pydantic_ai.Choice(key, value=partial(pay, amount=n)) for key, n in amounts.items()}

    def reply(messages, info):
        picked = "all" if len(messages) == 1 else "part"
        return ModelResponse([ToolCallPart(info.output_tools[0].name, {"response": picked})])

    traced(rules=[LARGE])
    Agent(FunctionModel(reply), name="clerk", output_type=pydantic_ai.Choices(choices)).run_sync("go")

    assert (paid, traced.denials) == ([5], ["refused"])


def handed_over(agent):
    """Run an agent to its end, and return the amounts of the calls that it left to the app."""
    amounts, result = [], agent.run_sync("go")
    while isinstance(result.output, DeferredToolRequests):
        amounts += [call.args["amount"] for call in result.output.calls]
        results = DeferredToolResults(calls={call.tool_call_id: "paid" for call in result.output.calls})
        result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=results)
    return amounts


def deferring_agent(how):
    def pay(amount: int) -> str:
        raise CallDeferred

    toolset = FunctionToolset([pay]) if how == "deferred" else ExternalToolset([ToolDefinition(name="pay")])
    model = calling_in_turn("pay", 60, 50, 30, 20)
    return Agent(model, name="clerk", toolsets=[toolset], output_type=[str, DeferredToolRequests])


@pytest.mark.parametrize("how", ["external", "deferred"])
def test_a_call_that_the_app_is_to_run_is_decided_and_charged(how, traced):
    traced(rules=[deny(tool="pay", when={"sum.args.amount": {"gt": 100}})])
    with mawl.scope(conversation="c-1"):
        assert handed_over(deferring_agent(how)) == [60, 30]

    decisions = [span["mawl.policy.decision"] for span in traced.named("execute_tool pay")]
    assert decisions == ["allow", "deny", "allow", "deny"]


@pytest.mark.parametrize("recorded", [True, False], ids=["with its calls", "without them"])
def test_a_run_with_external_tools_is_replayed(recorded, traced, monkeypatch):
    with traced(capture="replay"), monkeypatch.context() as patch:
        if not recorded:
            patch.setattr(
                ToolManager, "validate_tool_call", vars(ToolManager)["validate_tool_call"].__wrapped__
            )
        live = handed_over(deferring_agent("external"))

    assert len(traced.named("execute_tool pay")) == 4 * recorded
    with replaying(traced.path):
        assert handed_over(deferring_agent("external")) == live


def test_what_a_tool_attaches_counts_toward_its_size_limit(traced):
    def read(amount: int):
        return ToolReturn("Read it.", content="x" * amount)

    traced(tools={"read": {"max_output_bytes": 100}})
    told = Agent(calling_in_turn("read", 500, 50), name="clerk", tools=[read]).run_sync("go").output

    assert "x" * 50 in told
    assert "x" * 51 not in told


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("chosen_by", ["fallback", "hook"])
def test_the_model_that_really_gets_a_request_is_decided(chosen_by, streamed, traced):
    asked = []

    def model(name):
        def reply(*_):
            if name == "main":
                raise ModelHTTPError(503, name)
            asked.append(name)
            return ModelResponse([TextPart("done")])

        async def stream(*_):
            yield reply().text

        return FunctionModel(reply, stream_function=stream, model_name=name)

    def run(spare):
        class Routing(AbstractCapability):
            async def before_model_request(self, ctx, request_context):
                request_context.model = model(spare)
                return request_context

        agent = (
            Agent(FallbackModel(model("main"), model(spare)), name="clerk")
            if chosen_by == "fallback"
            else Agent(model("main"), name="clerk", capabilities=[Routing()])
        )
        return asyncio.run(by_run_stream(agent)) if streamed else agent.run_sync("go").output

    traced(rules=[deny(model="overseas")])
    assert run("local") == "done"
    with pytest.raises(mawl.PolicyDenied):
        run("overseas")

    assert asked == ["local"]
    assert len(traced.having("gen_ai.operation.name", "chat")) == 2
