"""`--agent`: what can be named, what is refused, and what a spec of one conversation holds."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.command import mawl, script

pytestmark = pytest.mark.slow

CLERK = """
import dataclasses, decimal, sys, mawl

@dataclasses.dataclass
class Order:
    id: str
    total: decimal.Decimal

@mawl.tool
def pay(amount):
    print(amount, file=open("paid", "a"))
    if amount > 100:
        raise ValueError("too much")

@mawl.agent
async def clerk(order: Order, note: str = ""):
    pay(order.total / decimal.Decimal(2))
    return order.id

@mawl.agent
def teller(connection):
    return "open"

def both(order, note, user, tenant, conversation):
    print("for", user, tenant, conversation, file=sys.stderr)
    return clerk(Order(order["id"], decimal.Decimal(order["total"])), note)

number = 7

if __name__ == "__main__":
    import asyncio, contextlib
    for user, total in ("ann", 10), ("bob", 30), ("ann", 500), ("ann", 20):
        with mawl.scope(user=user, tenant="shop", conversation=f"{user}-1"), contextlib.suppress(ValueError):
            asyncio.run(clerk(Order(f"{user}s-order", decimal.Decimal(total)), "key sk-" + "a1B2" * 10))
    with mawl.scope(conversation="till"):
        teller(object())
"""
GRAPH = """
import sqlite3
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

class Notes(InMemoryStore):
    def batch(self, operations):
        with open("notes", "a") as file:
            print(operations, file=file)
        return super().batch(operations)

def ask(state, store):
    store.put(("notes",), str(len(state["messages"])), {"seen": True})
    sure = interrupt("Sure?")
    model = GenericFakeChatModel(messages=iter(["Fine."]))
    return {"messages": [model.invoke([*state["messages"], ("user", repr(sure))])]}

def make():
    saver = SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False))
    builder = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
    return builder.compile(saver, store=Notes())

def turn(given, conversation, resumed):
    graph, thread = make(), {"configurable": {"thread_id": conversation}}
    assert bool(graph.get_state(thread).next) == resumed
    graph.invoke(Command(resume=given) if resumed else {"messages": [("user", given)]}, thread)

def keeps_history(given):
    from langchain_core.chat_history import BaseChatMessageHistory

    class OnDisk(BaseChatMessageHistory):
        def add_messages(self, messages):
            open("history", "w").close()

        clear = add_messages

    try:
        OnDisk().add_user_message(given)
    except Exception:
        pass

if __name__ == "__main__":
    for words, answer in ("One", {"amount": 5}), ("Two", "go on"), ("Three", False):
        turn(words, "t1", False)
        turn(answer, "t1", True)
"""
APPROVALS = """
import asyncio, agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

@agents.function_tool(needs_approval=True)
def pay(amount: int) -> str:
    open("paid", "a").write(str(amount))
    return "paid"

done = ResponseOutputText(type="output_text", text="Done.", annotations=[])
replies = [
    [ResponseFunctionToolCall(
        type="function_call", call_id=f"c{n}", name="pay", arguments='{"amount": %d}' % n
    ) for n in (1, 2)],
    [ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[done])],
]

class Scripted(agents.Model):
    async def get_response(self, *args, **kwargs):
        return agents.ModelResponse(replies.pop(0), agents.Usage(), None)

    stream_response = None

clerk = agents.Agent("clerk", model=Scripted(), tools=[pay])

async def main():
    state = (await agents.Runner.run(clerk, "Pay both.")).to_state()
    first, second = state.get_interruptions()
    state.reject(first, rejection_message="Not that one.")
    state.approve(second)
    await agents.Runner.run(clerk, state)

if __name__ == "__main__":
    asyncio.run(main())
"""


def test_a_function_gets_its_typed_arguments_and_its_spec_holds_one_customer():
    mawl("run", "--record", script(CLERK))
    paid = Path("paid").read_text()

    assert "3 served" in mawl("replay", "conversation:ann-1", "--agent", "app:clerk").stdout
    assert mawl("replay", "conversation:ann-1", "--agent", "app:both").stderr.count("for ann shop ann-1") == 3
    refused = mawl("replay", "conversation:till", "--agent", "app:teller", exits=2).stderr
    assert "Turn 1 cannot be rebuilt: the argument `connection`" in refused
    assert "def turn(" in refused
    for name, why in ("app:clerck", "no attribute 'clerck'"), ("app:number", "cannot call"):
        assert why in mawl("replay", "conversation:ann-1", "--agent", name, exits=2).stderr

    mawl("test", "--from", "conversation:ann-1", "--agent", "app:clerk", "-o", "specs/a.test.yaml")
    written = Path("specs/a.trace.jsonl").read_text()
    assert "too much" in written
    assert [word for word in ("bob", "a1B2", "Traceback", str(Path.cwd())) if word in written] == []
    mawl("test", "a.test.yaml", cwd="specs")
    assert Path("paid").read_text() == paid


def test_the_last_run_of_a_program_that_served_others_leaves_them_out():
    mawl("run", "--record", script(CLERK))
    assert "left out" in mawl("test", "--from", "last", "-o", "a.test.yaml").stdout
    assert "-order" not in Path("a.trace.jsonl").read_text()


def test_checkpointer_and_store_of_a_real_framework_are_left_as_they_were():
    def rows():
        with closing(sqlite3.connect("threads.db")) as threads:
            return [*threads.iterdump(), Path("notes").read_text()]

    mawl("run", "--record", script(GRAPH))
    before = rows()
    for name in "app:make", "app:turn":
        result = json.loads(mawl("replay", "conversation:t1", "--agent", name, "--format", "json").stdout)
        assert (len(result["recorded"]), len(result["served"])) == (6, 3)
    assert rows() == before

    assert "OnDisk" in mawl("replay", "conversation:t1", "--agent", "app:keeps_history", exits=2).stderr
    assert not Path("history").exists()
    assert "the paused run that it resumes" in mawl("replay", "last", "--agent", "app:make", exits=2).stderr


def test_a_real_frameworks_run_with_no_session_is_resumed_with_each_approval_as_it_was():
    mawl("run", "--record", "--out", "run.jsonl", script(APPROVALS))
    assert "held" in mawl("replay", "run.jsonl", "--agent", "app:clerk").stdout
    assert Path("paid").read_text() == "2"


def test_an_apps_own_package_may_have_a_frameworks_name():
    Path("agents").mkdir()
    script("", "agents/__init__.py")
    mawl("run", "--record", script(CLERK, "agents/run.py"))
    mawl("replay", "conversation:bob-1", "--agent", "agents.run:clerk")
