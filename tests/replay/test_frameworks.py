"""What only one framework has: its pauses, its wrappers, and its other model providers."""

import asyncio
import io
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from PIL import Image
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CallsEachTool

import mawl
from conformance.drivers.langgraph import chat_model
from conformance.drivers.openai_agents import connect
from mawl.replay import replaying
from mawl_instrumentations.langgraph.approval import answer, ask_by_interrupt
from support import released
from support.model import MODEL, ScriptedModel, prompt
from support.replays import RUN, diverging, policy, recording


@dataclass
class Receipt:
    amount: int


@pytest.fixture
def model():
    with ScriptedModel({"clerk": [[("pay", {"amount": 5})], "Done."]}) as model:
        yield model


@pytest.mark.parametrize("asker", ["tool", "approver"])
def test_a_langgraph_interrupt_pauses_the_replay_too(shop, model, asker):
    def pay(amount: int) -> str:
        """Pay."""
        if asker == "tool":
            interrupt({"sure?": amount})
        shop.ran.append("pay")
        return "paid"

    def app():
        llm, config = chat_model(model.url), {"configurable": {"thread_id": "1"}}
        clerk = create_agent(llm, [pay], system_prompt=prompt("clerk"), checkpointer=InMemorySaver())
        (question,) = clerk.invoke({"messages": [("user", "Pay.")]}, config)["__interrupt__"]
        reply = answer(question, approved=True) if asker == "approver" else True
        return question.value, clerk.invoke(Command(resume={question.id: reply}), config)["messages"][
            -2
        ].content

    rules = [{"id": "ask", "effect": "approve", "tool": "pay"}] if asker == "approver" else []
    before = shop.record(app, policy=policy(rules=rules), approver=ask_by_interrupt)
    with replaying(RUN):
        assert app() == before
    assert (before[1], shop.ran) == ("paid", [])


def test_an_agents_sdk_approval_replays_and_the_tools_result_keeps_its_class(shop, model):
    @agents.function_tool(needs_approval=True)
    def pay(amount: int) -> Receipt:
        """Pay."""
        shop.ran.append("pay")
        return Receipt(amount)

    async def app():
        llm = agents.OpenAIChatCompletionsModel(MODEL, connect(model.url))
        clerk = agents.Agent("clerk", instructions=prompt("clerk"), model=llm, tools=[pay])
        state = (await agents.Runner.run(clerk, "Pay.")).to_state()
        state.approve(*state.get_interruptions())
        items = (await agents.Runner.run(clerk, state)).new_items
        return [item.output for item in items if isinstance(item, agents.ToolCallOutputItem)]

    shop.record(lambda: asyncio.run(app()))
    with replaying(RUN):
        assert asyncio.run(app()) == [Receipt(5)]
    assert shop.ran == []


def test_pydantic_ais_retries_approvals_and_wrapped_results_replay(shop):
    def say(history, _):
        part = pydantic_ai.ToolCallPart("pay", {}) if len(history) < 5 else pydantic_ai.TextPart("Done.")
        return pydantic_ai.ModelResponse([part])

    clerk = pydantic_ai.Agent(FunctionModel(say), output_type=[str, pydantic_ai.DeferredToolRequests])

    @clerk.tool
    def pay(ctx: pydantic_ai.RunContext) -> pydantic_ai.ToolReturn[Receipt]:
        shop.ran.append("pay")
        if len(ctx.messages) < 3:
            raise pydantic_ai.ModelRetry("Try again.")
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return pydantic_ai.ToolReturn(Receipt(5), metadata={"desk": 2})

    async def app():
        paused = await clerk.run("Pay.")
        results = pydantic_ai.DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        done = await clerk.run(message_history=paused.all_messages(), deferred_tool_results=results)
        (part,) = done.new_messages()[0].parts
        return part.content, part.metadata

    shop.record(lambda: asyncio.run(app()))
    with replaying(RUN):
        assert asyncio.run(app()) == (Receipt(5), {"desk": 2})
    assert shop.ran == []


class LangChainModel(FakeListChatModel):
    model: str = "old"

    def _call(self, *args, **kwargs):
        return self.model


class PydanticModel(FunctionModel):
    async def request(self, *args, **kwargs):
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(self.model_name)])


class AgentsModel(agents.Model):
    model = "old"
    stream_response = None

    async def get_response(self, *args, **kwargs):
        from openai.types.responses import ResponseOutputMessage

        text = {"type": "output_text", "text": self.model, "annotations": []}
        said = ResponseOutputMessage(
            id="1", content=[text], role="assistant", status="completed", type="message"
        )
        return agents.ModelResponse([said], agents.Usage(), None)


@pytest.mark.parametrize(
    "app",
    [
        lambda: LangChainModel(responses=[]).invoke("Who?").content,
        lambda: asyncio.run(pydantic_ai.Agent(PydanticModel(print, model_name="old")).run("Who?")).output,
        lambda: asyncio.run(agents.Runner.run(agents.Agent("a", model=AgentsModel()), "Who?")).final_output,
    ],
    ids=["langchain", "pydantic_ai", "openai_agents"],
)
def test_a_model_is_switched_with_no_openai_client_under_it(app):
    with recording():
        assert app() == "old"
    with replaying(RUN, "model-rerun", model="newer"):
        assert app() == "newer"


@pytest.mark.parametrize(
    "message",
    [
        lambda words: HumanMessage(words, id=str(uuid.uuid4())),
        lambda words: f"So far: {[HumanMessage(words, id=str(uuid.uuid4()))]}",
        lambda words: pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart(words)], run_id=str(uuid.uuid4())),
    ],
    ids=["langchain", "its repr", "pydantic_ai"],
)
def test_the_ids_and_times_that_a_framework_gives_a_message_play_no_part(message):
    brief = mawl.agent(name="writer")(lambda briefing: briefing)
    with recording():
        brief({"briefing": [message("Be kind.")]})

    with replaying(RUN):
        brief({"briefing": [message("Be kind.")]})
    with diverging("Be curt"):
        brief({"briefing": [message("Be curt.")]})


def test_an_id_of_the_apps_own_does(shop):
    shop.record(lambda: shop.pay(1, post={"id": str(uuid.uuid4()), "type": "ai", "content": "Hello"}))

    with diverging('"id"'):
        shop.pay(1, post={"id": str(uuid.uuid4()), "type": "ai", "content": "Hello"})


def test_a_recording_of_the_last_release_replays_and_no_tool_acts_again():
    with ScriptedModel({}) as model, replaying(Path(__file__).parent / "released/0.1.0.jsonl") as replay:
        said = released.app(model.url)

    assert said == ["Refund A-1.", "About A-1.", "About A-1.", "Escalated.", "Refunded."]
    assert (released.ACTS, model.heard, [call.name for call in replay.ran]) == ([], [], ["draft"])


@pytest.mark.parametrize("holding", [io.BytesIO, lambda data: Image.frombytes("L", (1, 1), data)])
def test_pictures_and_files_that_a_tool_is_given_are_told_apart(holding):
    answers = iter(["cracked", "whole"])
    inspect = mawl.tool(name="inspect")(lambda photo: next(answers))
    with recording():
        inspect(holding(b"1")), inspect(holding(b"2"))

    with replaying(RUN):
        assert (inspect(holding(b"2")), inspect(holding(b"1"))) == ("whole", "cracked")
    with diverging("inspect is not in the recording"):
        inspect(holding(b"3"))


def test_pictures_and_files_that_a_tool_returned_come_back(shop):
    scan = mawl.tool(name="scan")(lambda: [Image.new("RGB", (2, 1), "red"), io.BytesIO(b"%PDF\xff")])
    picture, _ = shop.record(scan)

    with replaying(RUN):
        again, file = scan()

    assert (again, file.read()) == (picture, b"%PDF\xff")


@dataclass
class Basket:
    tags: set = field(default_factory=set)


def twice(shop, app, **script):
    with ScriptedModel(script) as model:
        before = shop.record(lambda: app(model.url))
        with replaying(RUN):
            assert app(model.url) == before
    assert shop.ran == []
    return before


def test_a_hand_offs_callback_does_not_act_again_and_its_write_comes_back(shop):
    def book(run):
        shop.ran.append("book")
        run.context.tags.add("booked")

    def app(url):
        llm, basket = agents.OpenAIChatCompletionsModel(MODEL, connect(url)), Basket()
        billing = agents.Agent("billing", instructions=prompt("billing"), model=llm)
        to = [agents.handoff(billing, on_handoff=book)]
        clerk = agents.Agent("clerk", instructions=prompt("clerk"), model=llm, handoffs=to)
        return asyncio.run(agents.Runner.run(clerk, "Pay.", context=basket)).final_output, basket.tags

    assert twice(shop, app, clerk=[[("transfer_to_billing", {})]], billing=["Paid."]) == ("Paid.", {"booked"})


def test_a_langgraph_tool_that_acts_and_hands_off_is_served_with_todays_message_ids(shop):
    def escalate(state: Annotated[dict, InjectedState], runtime: ToolRuntime) -> Command:
        """Escalate."""
        shop.ran.append("escalate")
        said = [*state["messages"], ToolMessage("Escalated.", tool_call_id=runtime.tool_call_id)]
        update = {"messages": [*said, RemoveMessage(state["messages"][0].id)]}
        return Command(goto="billing", graph=Command.PARENT, update=update)

    def app(url):
        desk = StateGraph(MessagesState).add_edge(START, "clerk")
        for name, tools in ("clerk", [escalate]), ("billing", []):
            desk.add_node(name, create_agent(chat_model(url), tools, system_prompt=prompt(name), name=name))
        said = desk.compile().invoke({"messages": [HumanMessage("Hello."), HumanMessage("Pay.")]})
        return [message.content for message in said["messages"]]

    assert twice(shop, app, clerk=[[("escalate", {})]], billing=["Paid."]) == [
        "Pay.",
        "",
        "Escalated.",
        "Paid.",
    ]


def test_a_langgraph_tools_writes_to_a_channel_the_context_and_the_store_come_back(shop):
    class Desk(MessagesState):
        files: dict

    def note(runtime: ToolRuntime[Basket]) -> str:
        """Take a note."""
        shop.ran.append("note")
        runtime.config["configurable"]["__pregel_send"](
            [("files", {"/a.txt": "Ann"})]
        )  # as a Deep Agent does
        runtime.context.tags.add("noted")
        runtime.store.put(("ann",), "likes", {"thing": "tea"})
        return "noted"

    def app(url):
        store, basket = InMemoryStore(), Basket()
        options = {"state_schema": Desk, "context_schema": Basket, "store": store}
        clerk = create_agent(chat_model(url), [note], system_prompt=prompt("clerk"), **options)
        files = clerk.invoke({"messages": [("user", "Note.")]}, context=basket)["files"]
        return files, basket.tags, store.get(("ann",), "likes").value

    assert twice(shop, app, clerk=[[("note", {})], "Done."]) == (
        {"/a.txt": "Ann"},
        {"noted"},
        {"thing": "tea"},
    )


def test_a_delegates_hook_that_writes_again_beside_a_served_tool_fails_the_replay(shop):
    async def app():
        state, has_written, was_paid = {"ended": []}, asyncio.Event(), asyncio.Event()

        class Tally(agents.AgentHooks):
            async def on_tool_end(self, *_):
                was_paid.set()

            async def on_end(self, run, agent, output):
                if agent is writer:
                    await (asyncio.sleep(0) if is_recording else was_paid.wait())
                    run.context["ended"].append(agent.name)
                    has_written.set()

        @agents.function_tool
        async def pay() -> str:
            """Pay."""
            shop.ran.append("pay")
            await has_written.wait()
            return "paid"

        options = {"model": agents.OpenAIChatCompletionsModel(MODEL, connect(model.url)), "hooks": Tally()}
        writer = agents.Agent("writer", instructions=prompt("writer"), **options)
        tools = [pay, writer.as_tool("ask_writer", "Ask.")]
        clerk = agents.Agent("clerk", instructions=prompt("clerk"), tools=tools, **options)
        await agents.Runner.run(clerk, "Pay.", context=state)
        return state["ended"]

    both, is_recording = [("pay", {}), ("ask_writer", {"input": "Write."})], True
    with ScriptedModel({"clerk": [both, "Done."], "writer": ["Written."]}) as model:
        assert shop.record(lambda: asyncio.run(app())) == ["writer"]
        is_recording = False
        with diverging("clerk left another `ended` in the run's context"):
            asyncio.run(app())
        with replaying(RUN, ignore="ended"):
            assert asyncio.run(app()) == ["writer", "writer"]
    assert shop.ran == []


def test_a_langchain_tool_whose_async_body_acts_and_delegates_is_served(shop):
    writer = mawl.agent(name="writer")(lambda: "Written.")

    class Settle(BaseTool):
        def _run(self):
            raise NotImplementedError

        async def _arun(self):
            shop.ran.append("settle")
            return writer()

    assert twice(shop, lambda _: asyncio.run(Settle(name="settle", description="").ainvoke({}))) == "Written."


def test_a_pydantic_ai_toolset_that_acts_around_a_delegating_tool_is_served(shop):
    writer = mawl.agent(name="writer")(lambda: "Written.")

    class Billed(pydantic_ai.WrapperToolset):
        async def call_tool(self, *args, **kwargs):
            shop.ran.append("bill")
            return await super().call_tool(*args, **kwargs)

    def ask() -> str:
        return writer()

    clerk = pydantic_ai.Agent(CallsEachTool(), toolsets=[Billed(pydantic_ai.FunctionToolset([ask]))])
    assert "Written." in twice(shop, lambda _: asyncio.run(clerk.run("Go.")).output)
