"""`mawl replay --agent` gives a graph its input, its `context`, its `configurable` values and its answers."""

from support.command import mawl, script
from support.turns import in_matrix

APP = """
import dataclasses, mawl
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

@dataclasses.dataclass
class Shop:
    currency: str

class State(MessagesState):
    urgent: bool
    answer: dict

@mawl.tool
def pay(details):
    return "Paid."

def ask(state):
    return {"answer": interrupt("Sure?")}

def act(state, config, runtime):
    pay([state["urgent"], state["answer"], config["configurable"]["region"], runtime.context.currency])

builder = StateGraph(State, context_schema=Shop).add_sequence([ask, act]).add_edge(START, "ask")
graph = builder.compile(InMemorySaver())

if __name__ == "__main__":
    call = {"config": {"configurable": {"thread_id": "t1", "region": "north"}}, "context": Shop("EUR")}
    answer = {"approved": False, "amount": 0, "note": ""}
    for by_id in False, True:
        (asked,) = graph.invoke({"messages": [("user", "Pay.")], "urgent": False}, **call)["__interrupt__"]
        graph.invoke(Command(resume={asked.id: answer} if by_id else answer), **call)
"""


@in_matrix
def test_a_graph_gets_all_that_it_was_passed_and_the_false_parts_of_an_answer():
    mawl("run", "--record", script(APP))
    assert "held: 2 served" in mawl("replay", "conversation:t1", "--agent", "app:graph").stdout
