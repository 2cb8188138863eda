"""What is particular to LlamaIndex. The model is scripted."""

import asyncio
import json

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage, CompletionResponse, MockLLM
from llama_index.core.tools import BaseTool, FunctionTool, QueryEngineTool, ToolMetadata, ToolOutput
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from pydantic import BaseModel, Field
from workflows.errors import WorkflowCancelledByUser

import mawl
from conformance.drivers.llamaindex import llm
from mawl import semconv
from support.command import python
from support.frameworks import has
from support.model import ScriptedModel, prompt
from support.traced import deny

REFUND = [("send_refund", {"amount": 5})]
TO_BILLING = [("handoff", {"to_agent": "billing", "reason": "theirs"})]
sent = []


def send_refund(amount: float) -> str:
    sent.append(amount)
    return "sent"


@pytest.fixture(autouse=True)
def _nothing_sent():
    sent.clear()


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def agent(model):
    def make(name, *steps, tools=(send_refund,), **options):
        model.script[name] = steps
        return FunctionAgent(
            name=name,
            description=name,
            system_prompt=prompt(name),
            llm=llm(model.url),
            tools=list(tools),
            **options,
        )

    return make


def run(runner, **options):
    async def main():
        return await runner.run(user_msg="refund", **options)

    return asyncio.run(main())


def team(*agents):
    return AgentWorkflow(list(agents), root_agent=agents[0].name)


def test_a_tool_that_sets_the_next_agent_cannot_get_round_the_policy(traced, agent):
    async def escalate(ctx: Context) -> str:
        await ctx.store.set("next_agent", "billing")
        return "escalated"

    desk = team(agent("supervisor", [("escalate", {})], tools=[escalate]), agent("billing", REFUND, "done"))
    traced(rules=[deny(delegate="billing", agent="supervisor")])
    with pytest.raises(mawl.PolicyDenied, match="delegation to billing"):
        run(desk)

    assert sent == []


def test_a_hand_off_to_nobody_is_no_delegation(traced, agent):
    lost = [("handoff", {"to_agent": "nobody", "reason": ""})]
    traced()
    run(team(agent("supervisor", lost, "done"), agent("billing")))

    assert traced.one("execute_tool handoff").get(semconv.TRANSFER_TARGET) is None


def test_a_ceiling_holds_when_a_saved_context_is_used_again(traced, agent, model):
    desk = team(agent("supervisor", TO_BILLING), agent("billing", "How can I help?"))
    traced(agents={"supervisor": {"passes": []}})

    async def main():
        ctx = Context(desk)
        handler = desk.run(user_msg="hello", ctx=ctx)
        async for _ in handler.stream_events():  # old releases cannot load the events that were left unread
            pass
        await handler
        model.script["billing"] = [REFUND, "done"]
        await desk.run(user_msg="refund", ctx=Context.from_dict(desk, json.loads(json.dumps(ctx.to_dict()))))

    asyncio.run(main())

    assert (sent, traced.denials) == ([], ["ceiling"])


def test_waiting_for_a_person_is_no_error_and_is_counted_once(traced, agent):
    async def confirm(ctx: Context) -> str:
        await ctx.wait_for_event(HumanResponseEvent, waiter_id="sure", waiter_event=InputRequiredEvent())
        return send_refund(5)

    async def main():
        handler = agent("billing", [("confirm", {})], "done", tools=[confirm]).run(user_msg="refund")
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                handler.ctx.send_event(HumanResponseEvent())
        await handler

    traced(agents={"billing": {"budget": {"tool_calls": 1}}})
    asyncio.run(main())

    assert sent == [5]
    pauses = ["interrupted"] * has("llama-index-workflows>=2.9")  # before that, the tool itself waits
    assert [span.get(semconv.STOPPED) for span in traced.named("execute_tool confirm")] == [*pauses, None]
    assert not any(span.failed for span in traced.spans)


def test_a_cancelled_run_ends_its_spans_and_is_no_failure(traced, agent):
    async def main():
        async def wait() -> str:
            started.set()
            await asyncio.Event().wait()

        started = asyncio.Event()
        handler = agent("clerk", [("wait", {})], tools=[wait]).run(user_msg="go")
        await started.wait()
        await handler.cancel_run()
        await handler

    traced()
    with pytest.raises(WorkflowCancelledByUser):
        asyncio.run(main())

    stopped = traced.having(semconv.STOPPED, "cancelled")
    assert [span.name for span in stopped] == ["invoke_agent clerk", "execute_tool wait"]


def test_a_react_agent_is_held_too(traced):
    heard = []

    class Scripted(MockLLM):
        def stream_complete(self, prompt, formatted=False, **options):
            heard.append(prompt)
            act = 'Action: send_refund\nAction Input: {"amount": 5}' if len(heard) == 1 else "Answer: done"
            yield CompletionResponse(text=f"Thought: pay\n{act}", delta=f"Thought: pay\n{act}")

    traced(rules=[deny("not today", tool="send_refund", agent="billing")])
    run(ReActAgent(name="billing", llm=Scripted(), tools=[send_refund]))

    assert sent == []
    assert "not today" in heard[1]


def test_the_tool_that_carries_a_structured_reply_needs_no_grant(traced, model):
    class Verdict(BaseModel):
        due: float

    model.script["judge"] = [[("Verdict", {"due": 5})]]
    traced(default="deny")
    asked = [ChatMessage(role="system", content=prompt("judge")), ChatMessage(content="How much?")]

    assert asyncio.run(llm(model.url).as_structured_llm(Verdict).achat(asked)).raw == Verdict(due=5)
    assert [span["gen_ai.operation.name"] for span in traced.spans] == ["chat"]


@pytest.mark.parametrize(
    "enter",
    [lambda tool: tool(5), lambda tool: tool.call(amount=5), lambda tool: asyncio.run(tool.acall(5))],
    ids=["__call__", "call", "acall"],
)
def test_each_way_into_a_tool_is_decided_once(traced, enter):
    tool = FunctionTool.from_defaults(send_refund)
    traced(rules=[deny(tool="send_refund", when={"sum.args.amount": {"gt": 5}})])
    with mawl.scope():
        enter(tool)
        with pytest.raises(mawl.PolicyDenied):
            enter(tool)

    assert (sent, len(traced.named("execute_tool send_refund"))) == ([5], 2)


@pytest.mark.needs("llama-index-core>=0.14.16")
def test_conditions_see_bound_arguments_and_field_defaults(traced):
    def pay(account: str, amount: float = Field(500)) -> str:
        return send_refund(amount)

    tool = FunctionTool.from_defaults(pay, partial_params={"account": "main"})
    exactly = {"args.account": {"eq": "main"}, "args.amount": {"eq": 500}}
    traced(default="deny", rules=[{"id": "that", "effect": "allow", "tool": "pay", "when": exactly}])
    tool.call()

    assert sent == [500]


def test_conditions_see_bound_arguments(traced):
    tool = FunctionTool.from_defaults(send_refund, partial_params={"amount": 500})
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"eq": 500}})])
    tool.call(amount=5)
    with pytest.raises(mawl.PolicyDenied):
        tool.call()

    assert sent == [5]


@pytest.mark.needs("llama-index-core<0.13")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("method", ["chat", "achat", "query"])
def test_an_agent_that_is_no_workflow_has_its_own_grants(traced, model, method):
    from llama_index.core.agent import FunctionCallingAgent

    model.script["billing"] = [REFUND, [("send_refund", {"amount": 900})], "done"]
    tools = [FunctionTool.from_defaults(send_refund)]
    billing = FunctionCallingAgent.from_tools(tools, llm=llm(model.url), system_prompt=prompt("billing"))
    traced(
        default="deny",
        agents={"FunctionCallingAgent": {"tools": ["send_refund"]}},
        rules=[deny("too much", tool="send_refund", when={"args.amount": {"gt": 100}})],
    )
    answer = getattr(billing, method)("refund")

    assert str(asyncio.run(answer) if method == "achat" else answer) == "done"
    # It tries a lone argument by position and then, if that fails, by name.
    assert (sent, traced.denials) == ([5], ["refused"] * 2)
    assert "too much" in model.told("billing")
    assert len(traced.named("invoke_agent FunctionCallingAgent")) == 1


@pytest.mark.needs("llama-index-core<0.13")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_agent_that_is_no_workflow_is_a_delegate_inside_a_tool(traced, agent, model):
    from llama_index.core.agent import FunctionCallingAgent

    model.script["billing"] = [REFUND, "done"]
    tools = [FunctionTool.from_defaults(send_refund)]
    billing = FunctionCallingAgent.from_tools(tools, llm=llm(model.url), system_prompt=prompt("billing"))
    ask = QueryEngineTool.from_defaults(billing, "ask")
    traced(rules=[deny("closed today", delegate="FunctionCallingAgent")])
    run(agent("supervisor", [("ask", {"input": "refund"})], "done", tools=[ask]))

    assert (sent, model.told("billing")) == ([], "")
    assert "closed today" in model.told("supervisor")


@pytest.mark.parametrize("allowed", [True, False])
def test_an_apps_own_kind_of_tool_is_one_call(traced, agent, allowed):
    traced(agents={"billing": {"tools": ["pay"] * allowed}})

    class Pay(BaseTool):
        metadata = ToolMetadata("Pays.", "pay")

        def __call__(self, input):
            return ToolOutput("pay", send_refund(input), raw_input={})

    run(agent("billing", [("pay", {"input": "5"})], "done", tools=[Pay()]))

    assert sent == ["5"] * allowed
    assert traced.one("execute_tool pay")["gen_ai.agent.name"] == "billing"


def test_any_llm_is_one_model_call_however_its_methods_call_each_other(traced):
    mock, asked = MockLLM(max_tokens=3), [ChatMessage(content="hi")]
    traced()
    mock.complete("hi"), mock.chat(asked), asyncio.run(mock.achat(asked)), list(mock.stream_chat(asked))
    abandoned = mock.stream_complete("hi")
    next(abandoned)
    abandoned.close()

    assert [span.get(semconv.STOPPED) for span in traced.named("chat MockLLM")] == [None] * 4 + ["cancelled"]


def test_it_is_hooked_when_imported_after_the_call():
    code = (
        "import mawl; mawl.instrument(mawl.Policy(version=1))\n"
        "import llama_index.core.agent.workflow\n"
        "from llama_index.core.tools import FunctionTool\n"
        "try: FunctionTool.from_defaults(lambda: 'paid', name='pay').call()\n"
        "except mawl.PolicyDenied as denied: print(denied)"
    )
    assert "may not call pay" in python("-c", code).stdout
