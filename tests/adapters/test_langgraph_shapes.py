"""The shapes of real graphs: tool nodes of their own, agents that they await, and a policy's `nodes`."""

import asyncio
from contextlib import suppress
from typing import Literal

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import mawl
from mawl import gate
from mawl.evaluation.preview import preview
from mawl.replay import replaying
from mawl.traces import Reader
from support.graphs import ASK, create_agent, model, paying, refund, refunds
from support.previews import decided_alike
from support.spans import edges

THREAD = {"configurable": {"thread_id": "1"}}
ENQUIRE = [("enquire", {})]


def graph_of(**nodes):
    graph = StateGraph(MessagesState)
    for name, node in nodes.items():
        graph.add_node(name, node)
    return graph.add_edge(START, next(iter(nodes)))


def talking(llm, goto=None):
    def talk(state):
        update = {"messages": [llm.invoke(state["messages"])]}
        return Command(goto=goto, update=update) if goto else update

    return talk


def pay(state):
    refund.invoke({"amount": 5})


def billing(name="billing"):
    return create_agent(model("b", paying(5)), [refund], name=name)


def dispatching(agent, then=END):
    def dispatch(state):
        answers = [
            ToolMessage(agent.invoke(ASK)["messages"][-1].content, tool_call_id=call["id"])
            for call in state["messages"][-1].tool_calls
        ]
        return Command(goto="lead" if answers else then, update={"messages": answers})

    return dispatch


def desk(agent, *steps):
    return graph_of(lead=talking(model("m", *steps or [ENQUIRE]), "dispatch"), dispatch=dispatching(agent))


def tree(traced):
    mawl.flush()
    *_, run = Reader(traced.path)
    return [step.name for step in run.steps if step.kind == "agent"], edges(run)


def deep_research():
    """A brief, a supervisor that awaits researchers side by side, and a report."""

    async def attempt(chosen, arguments):
        return await chosen.ainvoke(arguments)

    async def researcher_tools(state) -> Command[Literal["researcher", "summarise"]]:
        calls = state["messages"][-1].tool_calls
        results = [
            ToolMessage(await attempt(globals()[c["name"]], c["args"]), tool_call_id=c["id"]) for c in calls
        ]
        return Command(goto="researcher" if calls else "summarise", update={"messages": results})

    research = graph_of(
        researcher=talking(model("r", paying(1), paying(2)), "researcher_tools"),
        researcher_tools=researcher_tools,
        summarise=talking(model("z")),
    ).compile()

    async def supervisor_tools(state) -> Command[Literal["supervisor", "__end__"]]:
        calls = state["messages"][-1].tool_calls
        await asyncio.gather(*(research.ainvoke({"messages": [("user", call["id"])]}) for call in calls))
        results = [ToolMessage("found", tool_call_id=call["id"]) for call in calls]
        return Command(goto="supervisor" if calls else END, update={"messages": results})

    supervision = graph_of(
        supervisor=talking(model("s", ENQUIRE * 2), "supervisor_tools"), supervisor_tools=supervisor_tools
    ).compile()
    graph = graph_of(brief=talking(model("b"), "office"), office=supervision, report=talking(model("w")))
    asyncio.run(graph.add_edge("office", "report").compile().ainvoke(ASK))


def test_a_supervisor_and_its_researchers(traced):
    traced()
    deep_research()

    agents, links = tree(traced)
    assert sorted(agents) == ["brief", "report", *["researcher"] * 2, *["summarise"] * 2, "supervisor"]
    assert sorted(links) == [
        "brief >> report",
        "brief >> supervisor",
        *["researcher >> summarise"] * 2,
        *["supervisor > researcher"] * 2,
    ]
    assert {span["gen_ai.agent.name"] for span in traced.named("execute_tool refund")} == {"researcher"}


def test_nodes_make_each_of_its_graphs_one_agent(traced):
    traced(
        default="deny",
        agents={
            "lead": {"nodes": ["brief", "super*", "report"], "delegates_to": ["scout"]},
            "scout": {"nodes": ["researcher*", "summarise"], "tools": ["refund"]},
        },
    )
    deep_research()

    assert (tree(traced)[1], len(refunds())) == (["lead > scout"] * 2, 4)


def test_a_policy_that_names_the_tool_nodes_keeps_them_as_agents(traced):
    traced(agents={"researcher_tools": {"tools": []}})
    with pytest.raises(mawl.PolicyDenied):
        deep_research()

    assert refunds() == []


def test_a_recording_from_when_tool_nodes_were_agents_still_replays(monkeypatch):
    app = desk(billing()).compile()
    with monkeypatch.context() as then, mawl.instrument(out="old.jsonl", capture="replay"):
        then.setattr(gate.replay_record, "FORMAT_VERSION", 2)
        then.setattr("mawl_instrumentations.langgraph.layout.recorded_before", lambda version: True)
        app.invoke(ASK)
    with replaying("old.jsonl") as replay:
        app.invoke(ASK)

    assert edges(*Reader("old.jsonl")) == ["lead >> billing", "billing >> lead"]
    assert (replay.unused, refunds()) == ([], [5])


@pytest.mark.parametrize("way", ["command", "branch", "edge"])
def test_an_agent_that_a_node_awaits_is_a_delegation_that_returns(traced, way):
    lead = talking(model("m", ENQUIRE, ENQUIRE), "dispatch" if way == "command" else None)
    graph = graph_of(lead=lead, dispatch=dispatching(billing()))
    if way == "branch":
        graph.add_conditional_edges("lead", lambda state: "dispatch")
    elif way == "edge":
        graph.add_edge("lead", "dispatch")
    traced(default="deny", agents={"lead": {"delegates_to": ["billing"]}, "billing": {"tools": ["refund"]}})
    graph.compile().invoke(ASK)

    assert tree(traced) == (["lead", "billing", "billing"], ["lead > billing"] * 2)
    assert traced.runs()[0].dimensions["result_integration"].score == 100


def test_so_is_one_whose_node_can_only_go_back(traced):
    llm, agent = model("m", ENQUIRE), billing()

    def lead(state) -> Command[Literal["consult", "__end__"]]:
        llm.invoke("Who is next?")
        return Command(goto=END if len(state["messages"]) > 1 else "consult")

    graph = graph_of(lead=lead, consult=lambda state: agent.invoke(state))
    traced()
    graph.add_edge("consult", "lead").compile().invoke(ASK)

    assert tree(traced) == (["lead", "billing"], ["lead > billing"])


def test_an_awaited_agent_with_no_name_does_not_pass_for_its_caller(traced):
    helper = graph_of(lead=talking(model("b", paying(5))), tools=pay).add_edge("lead", "tools").compile()
    app = desk(helper).compile()
    traced(default="deny", agents={"lead": {"tools": ["refund"], "delegates_to": ["*"]}})
    with pytest.raises(mawl.PolicyDenied):
        app.invoke(ASK)

    assert refunds() == []


@pytest.mark.parametrize(
    ("lead", "rule"),
    [({"passes": []}, "ceiling"), ({"delegates_to": []}, "no-grant")],
    ids=["ceiling", "grant"],
)
@pytest.mark.parametrize("pauses", [False, True])
def test_an_awaited_agent_is_bound_by_its_caller(traced, lead, rule, pauses):
    app = desk(billing()).compile(InMemorySaver(), interrupt_before=["dispatch"] * pauses)
    traced(agents={"lead": lead})
    with suppress(mawl.PolicyDenied):
        for given in [ASK, None][: 1 + pauses]:
            app.invoke(given, THREAD)

    assert (refunds(), traced.denials) == ([], [rule])


def leaving_for(node):
    @tool
    def leave() -> Command:
        """Pass control on."""
        return Command(goto=node, graph=Command.PARENT)

    return create_agent(model("s", [("leave", {})]), [leave], name="scout")


@pytest.mark.parametrize("node", [{}, {"dispatch": {}}, {"lead": {"nodes": ["dispatch"]}}], ids=str)
def test_an_awaited_agent_that_sends_control_on_passes_its_ceiling_on(traced, node):
    lead, payer = talking(model("m", ENQUIRE), "dispatch"), billing()
    graph = graph_of(lead=lead, dispatch=dispatching(leaving_for("pay")), pay=lambda state: payer.invoke(ASK))
    traced(agents=node | {"scout": {"passes": []}})
    graph.compile().invoke(ASK)

    assert (refunds(), traced.denials) == ([], ["ceiling"])


@pytest.mark.parametrize("is_subgraph", [False, pytest.param(True, marks=pytest.mark.needs("langchain>=1"))])
@pytest.mark.parametrize("restricted", ["scout", None])
def test_so_does_one_that_a_tool_runs(traced, restricted, is_subgraph):
    scout, payer = leaving_for("pay"), billing()

    @tool
    def enquire() -> str:
        """Ask the scout."""
        return scout.invoke(ASK)["messages"][-1].content

    lead, pay = talking(model("m", ENQUIRE), "tools"), payer if is_subgraph else lambda _: payer.invoke(ASK)
    graph = graph_of(lead=lead, tools=ToolNode([enquire]), pay=pay)
    traced(agents={restricted or "other": {"passes": []}})
    graph.compile().invoke(ASK)

    assert (refunds(), traced.denials) == (([], ["ceiling"]) if restricted else ([5], []))


def test_one_that_sends_control_back_has_returned(traced):
    traced(default="deny", agents={"lead": {"delegates_to": ["scout"]}, "scout": {"tools": ["leave"]}})
    llm, scout = model("m", ENQUIRE), leaving_for("lead")
    graph_of(lead=talking(llm, "dispatch"), dispatch=dispatching(scout)).compile().invoke(ASK)

    assert (tree(traced), traced.denials) == ((["lead", "scout"], ["lead > scout"]), [])


def planned(way):
    """Two nodes that call a model and two that pay, all of which a person would call one agent."""
    goto = (lambda node: node) if way == "command" else (lambda node: None)
    nodes = {
        "plan": talking(model("p"), goto("run_first")),
        "run_first": lambda state: pay(state) or (Command(goto="check") if way == "command" else None),
        "check": talking(model("c"), goto("run_second")),
        "run_second": pay,
    }
    graph = graph_of(boss=talking(model("b"), "plan"), **nodes)
    for source, target in zip(nodes, list(nodes)[1:], strict=False) if way == "edge" else ():
        graph.add_edge(source, target)
    return graph


LEAD = {"nodes": ["plan", "check", "run_*"], "tools": ["refund"]}


@pytest.mark.parametrize("way", ["command", "edge"])
def test_listed_nodes_are_one_agent(traced, way):
    traced(default="deny", agents={"boss": {"delegates_to": ["lead"]}, "lead": LEAD}, limits={"depth": 1})
    planned(way).compile().invoke(ASK)

    assert (tree(traced), refunds()) == ((["boss", "lead"], ["boss >> lead"]), [5, 5])


@pytest.mark.parametrize("way", ["command", "edge"])
@pytest.mark.parametrize(
    ("boss", "limits", "rules"),
    [
        ({}, {}, ["grant"] * 2),
        ({"passes": []}, {}, ["ceiling"] * 2),
        ({}, {"repeats": 1}, ["grant", "limit.repeats"]),
    ],
)
def test_they_share_its_ceiling_and_limits_live_and_in_a_preview(way, boss, limits, rules):
    app, agents = planned(way).compile(), {"boss": {"delegates_to": ["lead"], **boss}, "lead": LEAD}

    assert decided_alike(lambda: app.invoke(ASK), agents=agents, limits=limits) == [
        f"lead refund {rule}" for rule in rules
    ]


def test_a_move_to_a_listed_subgraph_is_no_delegation_either(traced):
    graph = graph_of(boss=talking(model("b"), "plan"), plan=talking(model("p"), "run_it"), run_it=billing())
    traced(agents={"lead": LEAD}, limits={"tasks": 1})
    graph.compile().invoke(ASK)

    assert (tree(traced)[1], refunds()) == (["boss >> lead"], [5])


def test_their_ceiling_holds_after_a_pause(traced):
    app = planned("edge").compile(InMemorySaver(), interrupt_before=["run_first"])
    traced(agents={"boss": {"passes": []}, "lead": LEAD})
    app.invoke(ASK, THREAD)
    with pytest.raises(mawl.PolicyDenied):
        app.invoke(None, THREAD)

    assert (refunds(), traced.denials) == ([], ["ceiling"])


@pytest.mark.parametrize(
    ("graph", "nodes"),
    [
        (lambda: graph_of(prepare=pay, boss=talking(model("b")), plan=talking(model("p"))), ["prepare"]),
        (
            lambda: graph_of(think=talking(model("p")), tools=pay).add_edge("think", "tools"),
            ["think", "tools"],
        ),
        (lambda: graph_of(boss=talking(model("p"), "settle"), settle=pay), ["settle"]),
        (lambda: graph_of(boss=talking(model("p"), "office"), office=billing()), ["office"]),
    ],
    ids=["plain-node", "whole-graph", "after-another-agent", "subgraph"],
)
def test_a_preview_knows_the_nodes_that_were_no_agents(graph, nodes):
    app, agents = graph().compile(), {"boss": {"delegates_to": ["lead"]}, "lead": LEAD | {"nodes": nodes}}

    assert decided_alike(lambda: app.invoke(ASK), agents=agents) == ["lead refund grant"]


def test_a_preview_does_not_guess_at_a_subgraph_of_several_agents(traced):
    traced()
    graph_of(office=planned("edge").compile()).compile().invoke(ASK)
    mawl.flush()
    policy = mawl.Policy.model_validate({"version": 1, "agents": {"lead": LEAD | {"nodes": ["office"]}}})

    found = preview(policy, Reader(traced.path))
    assert found.changes == []
    assert {one.reason for one in found.undecided} == {"the subgraph office was not recorded as one agent"}


@pytest.mark.parametrize("node", ["billing", "office"])
def test_an_agent_with_an_entry_of_its_own_is_not_swallowed_by_a_glob(traced, node):
    traced(agents={"lead": {"nodes": ["*"], "tools": ["refund"]}, "billing": {"tools": []}})
    graph_of(plan=talking(model("p"), node), **{node: billing()}).compile().invoke(ASK)

    assert (tree(traced)[0], refunds()) == (["lead", "billing"], [])


def test_a_listed_task_is_that_agent(traced):
    @task
    def run_payment():
        return refund.invoke({"amount": 5})

    traced(default="deny", agents={"lead": LEAD})
    entrypoint()(lambda question: run_payment().result()).invoke("Pay.")

    assert refunds() == [5]


def test_nodes_do_nothing_outside_a_graph(traced):
    traced(default="deny", agents={"lead": LEAD})
    with pytest.raises(mawl.PolicyDenied):
        mawl.agent(name="plan")(pay)(None)
