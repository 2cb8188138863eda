"""LangChain's tools and models, and each way to run a graph. The models are scripted."""

import asyncio
import itertools
import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.prebuilt import create_react_agent
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command, Send
from opentelemetry import trace
from pydantic import BaseModel, Field

import mawl
from mawl import gate
from mawl.content import encode
from support.graphs import ASK, model, paying, refund, refunds
from support.traced import deny

LARGE = deny(tool="refund", when={"args.amount": {"gt": 100}})


async def drain(items):
    return [item async for item in items]


WAYS = {
    "invoke": lambda runnable, given: runnable.invoke(given),
    "ainvoke": lambda runnable, given: asyncio.run(runnable.ainvoke(given)),
    "stream": lambda runnable, given: list(runnable.stream(given)),
    "astream": lambda runnable, given: asyncio.run(drain(runnable.astream(given))),
    "astream_events": lambda runnable, given: asyncio.run(
        drain(runnable.astream_events(given, version="v2"))
    ),
    "batch": lambda runnable, given: runnable.batch([given]),
    "abatch": lambda runnable, given: asyncio.run(runnable.abatch([given])),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))


def clerk(make=create_agent, **options):
    return make(model("m", paying(5), paying(500)), [refund], **{"name": "clerk", **options})


@each_way
@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
def test_each_way_to_run_a_prebuilt_agent_is_gated(traced, way, make):
    traced(rules=[LARGE])
    way(clerk(make), ASK)

    assert refunds() == [5]
    root, *calls = traced.spans
    assert root.name == "invoke_agent clerk"
    assert [span.name for span in calls] == [*["chat m", "execute_tool refund"] * 2, "chat m"]
    assert {span.parent_id for span in calls} == {root.id}


@pytest.mark.filterwarnings("ignore:.*v3")
def test_the_third_event_protocol_is_gated_for_graphs_and_models(traced):
    traced(rules=[LARGE])
    assert clerk().stream_events(ASK, version="v3").output["messages"][-1].text == "All done."
    assert model("m").stream_events("hello", version="v3").output.text == "All done."

    assert refunds() == [5]
    assert [span["gen_ai.usage.input_tokens"] for span in traced.named("chat m")] == [10] * 4


def test_a_batch_is_a_run_for_each_input(traced):
    traced(agents={"clerk": {"budget": {"tool_calls": 1}}})
    clerk().batch([ASK] * 3)

    assert refunds() == [5, 5, 5]
    assert len({span.trace_id for span in traced.spans}) == 3


@each_way
def test_a_model_alone_is_one_call_and_can_be_refused(traced, way):
    traced(rules=[deny(model="barred")])
    way(model("m"), "hello")
    with pytest.raises(mawl.PolicyDenied):
        way(model("barred"), "hello")

    assert traced.one("chat m")["gen_ai.usage.output_tokens"] == 2


@each_way
def test_a_text_completion_model_can_be_refused(traced, way):
    llm = FakeListLLM(responses=["one", "two", "three"])
    traced(capture="content")
    way(llm, "hello")
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        way(llm, "hello")

    assert llm.i == 1
    assert "one" in traced.spans[0]["gen_ai.output.messages"]


def test_a_model_that_cannot_stream_is_still_one_call(traced):
    traced()
    list(model("m").model_copy(update={"disable_streaming": True}).stream("hello"))

    assert [span.name for span in traced.spans] == ["chat m"]


@each_way
def test_the_apps_own_call_of_a_denied_tool_raises(traced, way):
    traced(rules=[LARGE])
    way(refund, {"amount": 5})
    with pytest.raises(mawl.PolicyDenied):
        way(refund, {"amount": 500})

    assert refunds() == [5]


def test_a_denied_tool_call_with_an_id_is_answered_with_an_error_message(traced):
    traced(rules=[LARGE])
    reply = refund.invoke({"type": "tool_call", "name": "refund", "id": "c1", "args": {"amount": 500}})

    assert (type(reply), reply.status, reply.tool_call_id, refunds()) == (ToolMessage, "error", "c1", [])


def test_the_tool_gets_the_very_arguments_that_were_decided_on(traced):
    amounts = itertools.count(100)

    class Arguments(BaseModel):
        amount: int = Field(default_factory=lambda: next(amounts))

    pay = StructuredTool.from_function(lambda amount: amount, None, "refund", "Pay.", args_schema=Arguments)
    traced(rules=[LARGE])

    assert pay.invoke({}) == 100
    with pytest.raises(mawl.PolicyDenied):
        pay.invoke({})


def test_rules_see_the_arguments_of_every_kind_of_tool(traced):
    class Subclassed(BaseTool):
        def _run(self, amount: int = 7):
            return amount

    def pay(amount=7):
        return amount

    traced(capture="content")
    Subclassed(name="a", description="Pay.").invoke({})
    StructuredTool(name="b", func=pay, args_schema={"type": "object", "properties": {}}).invoke({})
    refund.invoke("7")
    Tool("d", pay, "Pay.").invoke("7")
    Tool("e", pay, "Pay.").invoke({"__arg1": 900})

    seen = [json.loads(span["gen_ai.tool.call.arguments"]) for span in traced.spans]
    assert [arguments["amount"] for arguments in seen] == [7, 7, "7", "7", 900]


def test_invalid_arguments_fail_as_they_would_have(traced):
    agent = create_agent(model("m", paying("lots")), [refund])
    without = agent.invoke(ASK)["messages"][2].content
    traced()

    assert agent.invoke(ASK)["messages"][2].content == without
    assert traced.one("execute_tool refund").failed


def test_callbacks_are_given_a_secrets_reference_and_the_tool_its_value(traced):
    seen = []

    class Watcher(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, **_):
            seen.append(input_str)

    @tool
    def sign(key: str) -> None:
        """Sign."""
        seen.append(key)

    traced(tools={"sign": {"secrets": ["BANK"]}}, secrets={"BANK": "open-sesame-77"})
    sign.invoke({"key": "secret://BANK"}, {"callbacks": [Watcher()]})

    assert seen == ["{'key': 'secret://BANK'}", "open-sesame-77"]


def test_an_abandoned_stream_ends_its_spans_and_leaves_no_context(traced, caplog):
    async def leave_early():
        async for _ in clerk().astream(ASK):
            break
        async for _ in model("m").astream("hello"):
            break
        return trace.get_current_span()

    traced()
    for _ in clerk().stream(ASK):
        assert trace.get_current_span() is trace.INVALID_SPAN
        break
    assert asyncio.run(leave_early()) is trace.INVALID_SPAN

    assert len(traced.having("mawl.stopped", "cancelled")) == 3
    assert (refunds(), caplog.records) == ([], [])


def test_cancelling_a_run_cancels_its_tool(traced):
    @tool
    async def wait() -> None:
        """Wait."""
        running.cancel()
        await asyncio.Event().wait()

    async def main():
        nonlocal running
        running = asyncio.create_task(create_agent(model("m", [("wait", {})]), [wait]).ainvoke(ASK))
        await running

    running = None
    traced()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())

    stopped = [span.name for span in traced.having("mawl.stopped", "cancelled")]
    assert stopped == ["invoke_agent agent", "execute_tool wait"]


def test_an_agent_with_no_name_takes_that_of_its_delegation_or_decorator(traced):
    @tool
    def ask(task: str) -> None:
        """Ask."""
        clerk(name=None).invoke(ASK)

    @mawl.agent
    def boss():
        create_agent(model("boss", [("ask", {"task": "pay"})]), [ask]).invoke(ASK)

    traced(tools={"ask": {"delegates_to": "billing"}}, agents={"billing": {"tools": []}})
    boss()

    assert (traced.runs()[0].agents, refunds()) == (["billing", "boss"], [])


def test_what_runs_elsewhere_is_warned_about_and_a_remote_graph_can_be_refused(traced, caplog):
    traced(rules=[deny(delegate="far")])
    model("m").invoke("hello", tools=[{"type": "web_search_preview"}])
    with pytest.raises(mawl.PolicyDenied):
        RemoteGraph("far", sync_client=object()).invoke(ASK)

    assert "cannot be enforced on web_search_preview" in caplog.text
    assert "cannot be enforced on the tools and models of a RemoteGraph" in caplog.text


def test_results_can_be_stored_as_plain_data_and_rebuilt(traced):
    class RoundTrip(gate.Interceptor):
        def after(self, action, result):
            if isinstance(action.call, gate.ToolCall | gate.ModelCall):
                return action.call.load(json.loads(encode(action.call.dump(result))))
            return result

    command = Command(
        goto=[Send("billing", {"n": 1})], update={"messages": [ToolMessage("", tool_call_id="1")]}
    )
    traced()
    with gate.intercepting(RoundTrip()):
        said = [message.content for message in clerk().invoke(ASK)["messages"][1:]]
        rebuilt = StructuredTool.from_function(lambda: command, None, "go", "Go.").invoke({})

    assert said == ["", "sent", "", "sent", "All done."]
    assert rebuilt == command
    assert rebuilt is not command


def test_the_framework_may_be_imported_after_the_call():
    app = """if True:
        import sys, mawl
        mawl.instrument(mawl.Policy(version=1), out="traces.json")
        assert "langchain_core" not in sys.modules
        from langchain.agents import create_agent
        from support.graphs import *
        print(create_agent(model("m", paying(5)), [refund], name="clerk").invoke(ASK)["messages"][2].content)
    """
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}\n{app}"], capture_output=True, text=True
    )

    assert "clerk may not call refund" in done.stdout, done.stderr
    assert refunds() == []
