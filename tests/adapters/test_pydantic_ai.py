"""What is particular to Pydantic AI. The conformance suite has the rest."""

import asyncio
from dataclasses import dataclass

import pytest
from opentelemetry import trace
from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, Tool, ToolOutput, WrapperToolset
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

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


def by_run_stream_sync(agent):
    with agent.run_stream_sync("go") as result:
        return result.get_output()


@pytest.mark.parametrize("enter", [by_run_stream, by_iter, by_run_stream_sync])
def test_the_other_entry_points(enter, traced, pay, paid):
    traced(rules=[LARGE])
    answer = enter(Agent(calling("pay", 500), name="clerk", tools=[pay]))

    assert (answer if isinstance(answer, str) else asyncio.run(answer)) == "done"
    assert paid == []
    assert traced.one("execute_tool pay").parent_id == traced.one("invoke_agent clerk").id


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


@pytest.mark.parametrize("where", ["hook", "toolset", "output"])
def test_arguments_that_the_app_rewrites_are_the_ones_checked(where, traced, pay, paid):
    options = {
        "hook": {"tools": [Tool(pay, name="bank_pay")], "capabilities": [InflatingHook()]},
        "toolset": {"toolsets": [InflatingToolset(FunctionToolset([pay]).prefixed("bank"))]},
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
    approved = waiting.output.build_results(approve_all=True)

    assert (
        agent.run_sync(message_history=waiting.all_messages(), deferred_tool_results=approved).output
        == "done"
    )
    assert paid == []
    assert [span.get("mawl.stopped") for span in traced.named("invoke_agent clerk")] == ["interrupted", None]


def test_native_spans_are_enriched_and_not_doubled(traced, pay):
    traced(rules=[LARGE])
    Agent(calling("pay", 500), name="clerk", tools=[pay], capabilities=[Instrumentation()]).run_sync("go")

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
