"""Each way to run a graph, and what the app sees of it. The models are scripted."""

import asyncio
import gc
import json
import subprocess
import sys
import weakref
from typing import Annotated, Any, TypedDict
from unittest.mock import MagicMock

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, create_react_agent
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command, Send
from opentelemetry import trace

import mawl
from mawl import gate
from mawl.content import encode
from support.graphs import ASK, WAYS, create_agent, each_way, model, paying, refund, refunds
from support.traced import deny

LARGE = deny(tool="refund", when={"args.amount": {"gt": 100}})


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


@pytest.mark.needs("langgraph>=1.2")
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


def test_invalid_arguments_fail_as_they_would_have(traced):
    agent = create_agent(model("m", paying("lots")), [refund])
    without = agent.invoke(ASK)["messages"][2].content
    traced()

    assert agent.invoke(ASK)["messages"][2].content == without
    assert traced.one("execute_tool refund").failed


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
        running = asyncio.create_task(
            create_agent(model("m", [("wait", {})]), [wait], name="clerk").ainvoke(ASK)
        )
        await running

    running = None
    traced()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())

    stopped = [span.name for span in traced.having("mawl.stopped", "cancelled")]
    assert stopped == ["invoke_agent clerk", "execute_tool wait"]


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


@pytest.mark.needs("langgraph>=1.2.3")
@pytest.mark.filterwarnings("ignore:.*v3")
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_remote_graph_can_be_refused_on_the_third_event_protocol(traced, is_async):
    def events(name):
        remote = RemoteGraph(name, client=client, sync_client=client)
        if is_async:
            return asyncio.run(remote.astream_events(ASK, version="v3"))
        return remote.stream_events(ASK, version="v3")

    client = MagicMock()
    traced(rules=[deny(delegate="far")])
    events("near")
    with pytest.raises(mawl.PolicyDenied):
        events("far")

    assert [call.kwargs["assistant_id"] for call in client.threads.stream.call_args_list] == ["near"]
    assert [span.name for span in traced.spans] == ["invoke_agent near", "invoke_agent far"]


def test_rules_do_not_see_what_a_tool_node_injects(traced):
    @tool
    def note(
        text: str, state: Annotated[dict, InjectedState], call: Annotated[str, InjectedToolCallId]
    ) -> str:
        """Take a note."""
        return f"{len(state['messages'])} {call}"

    traced(capture="content")
    asked = model("m", [("note", {"text": "hello"})]).invoke("")
    graph = StateGraph(dict).add_node("tools", ToolNode([note])).add_edge(START, "tools").compile()

    assert graph.invoke({"messages": [asked]})["messages"][-1].content == "1 m-0-0"
    assert json.loads(traced.one("execute_tool note")["gen_ai.tool.call.arguments"]) == {"text": "hello"}


@pytest.mark.needs("langchain>=1")
def test_rules_do_not_see_a_tools_runtime(traced):
    from langchain.tools import ToolRuntime

    @tool
    def note(text: str, runtime: ToolRuntime) -> str:
        """Take a note."""
        return runtime.tool_call_id

    traced(capture="content")
    said = create_agent(model("m", [("note", {"text": "hello"})]), [note]).invoke(ASK)["messages"]

    assert said[2].content == "m-0-0"
    assert json.loads(traced.one("execute_tool note")["gen_ai.tool.call.arguments"]) == {"text": "hello"}


def test_an_answer_in_content_blocks_is_recorded_as_its_text(traced):
    blocks = ["All ", {"type": "text", "text": "done."}, {"type": "image_url", "image_url": "x"}]
    reply = model("m").invoke("").model_copy(update={"content": blocks})
    graph = (
        StateGraph(MessagesState)
        .add_node("clerk", lambda state: {"messages": [reply]})
        .add_edge(START, "clerk")
    )
    traced(agents={"clerk": {}}, capture="content")
    graph.compile().invoke(ASK)

    (answer,) = json.loads(traced.one("invoke_agent clerk")["gen_ai.output.messages"])
    assert answer["parts"] == [{"type": "text", "content": "All done."}]


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("agents", [[], ["desk"], ["read", "file"]], ids=["workflow", "agent", "nodes"])
def test_the_state_is_freed_when_the_run_ends(traced, way, agents):
    class Document:
        pass

    class State(TypedDict):
        document: Any

    @tool
    def stamp(state: Annotated[dict, InjectedState]) -> str:
        """Stamp the document."""
        return "stamped"

    def read(state):
        stamp.invoke({"state": state})
        return Command(goto="file", update=state)

    inner = StateGraph(State).add_node("copy", lambda state: state).add_edge(START, "copy").compile()
    graph = StateGraph(State).add_node(read).add_node("file", inner).add_edge(START, "read")
    graph = graph.compile(name="desk")
    traced(agents={name: {} for name in agents})
    document = Document()
    alive = weakref.ref(document)
    gc.disable()
    try:
        WAYS[way](graph, {"document": document})
        del document
        assert alive() is None
    finally:
        gc.enable()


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
        from support.graphs import *
        print(create_agent(model("m", paying(5)), [refund], name="clerk").invoke(ASK)["messages"][2].content)
    """
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}\n{app}"], capture_output=True, text=True
    )

    assert "clerk may not call refund" in done.stdout, done.stderr
    assert refunds() == []
