"""What is an agent, and what a delegation, in a hand-written graph. The models are scripted."""

import asyncio
from typing import Literal

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import CachePolicy, Command, Send

import mawl
from conformance.drivers.langgraph import transferring
from support.graphs import ASK, create_agent, model, paying, refund, refunds
from support.traced import deny

THREAD = {"configurable": {"thread_id": "1"}}
NO_REFUNDS_BELOW_BOSS = {"boss": {"passes": []}}


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda graph, given=ASK, config=None: graph.invoke(given, config)
    return lambda graph, given=ASK, config=None: asyncio.run(graph.ainvoke(given, config))


def talking(llm):
    return lambda state: {"messages": [llm.invoke(state["messages"])]}


def talking_unseen(llm):
    """Its model cannot be found before it runs."""
    holder = type("Holder", (), {"llm": llm})()
    return lambda state: {"messages": [holder.llm.invoke(state["messages"])]}


def pay(state):
    refund.invoke({"amount": 5})


def going(goto):
    return lambda state: Command(goto=goto)


def graph_of(**nodes):
    graph = StateGraph(MessagesState)
    for name, node in nodes.items():
        graph.add_node(name, node)
    return graph.add_edge(START, next(iter(nodes)))


def with_tools(graph, node):
    graph.add_node("tools", ToolNode([refund]))
    return graph.add_conditional_edges(node, tools_condition).add_edge("tools", node)


def billing(name="billing"):
    return create_agent(model("b", paying(5)), [refund], name=name)


def agents(traced):
    """Each agent run, with the chain that led to it."""
    spans = traced.having("gen_ai.operation.name", "invoke_agent")
    return [">".join(span.get("mawl.delegation.chain") or [span["gen_ai.agent.name"]]) for span in spans]


@pytest.mark.parametrize("node", [talking, talking_unseen])
def test_a_graph_of_a_model_and_its_tools_is_one_agent(traced, run, node):
    traced(default="deny", agents={"clerk": {"tools": ["refund"]}})
    run(with_tools(graph_of(think=node(model("m", paying(5)))), "think").compile(name="clerk"))

    assert (agents(traced), refunds()) == (["clerk"], [5])


def test_with_no_name_it_is_called_after_its_models_node(traced):
    traced()
    with_tools(graph_of(chatbot=talking(model("m", paying(5)))), "chatbot").compile().invoke(ASK)

    assert traced.spans[0].name == "invoke_agent chatbot"
    assert agents(traced) == ["chatbot"]


def test_a_review_step_in_the_tool_loop_is_no_agent(traced):
    def review(state) -> Command[Literal["tools", "think"]]:
        return Command(goto="tools" if state["messages"][-1].tool_calls else END)

    graph = graph_of(think=talking(model("m", paying(5))), review=review, tools=ToolNode([refund]))
    traced()
    graph.add_edge("think", "review").add_edge("tools", "think").compile(name="clerk").invoke(ASK)

    assert (agents(traced), refunds()) == (["clerk"], [5])


@pytest.mark.parametrize("node", [talking, talking_unseen])
def test_a_shared_tools_node_acts_for_the_agent_that_asked(traced, run, node):
    graph = graph_of(first=node(model("a", paying(1))), second=node(model("b", paying(2))))
    graph.add_node("tools", ToolNode([refund]))
    graph.add_conditional_edges("first", tools_condition, {"tools": "tools", END: "second"})
    graph.add_conditional_edges("second", tools_condition)
    graph.add_conditional_edges("tools", lambda s: "first" if len(s["messages"]) == 3 else "second")
    traced(agents={"first": {"tools": []}})
    run(graph.compile())

    assert (agents(traced), refunds()) == (["first", "first>second"], [2])
    assert [span["gen_ai.agent.name"] for span in traced.named("execute_tool refund")] == ["first", "second"]


def test_fixed_edges_are_the_workflows_own_and_plain_nodes_are_no_agents(traced, run):
    graph = graph_of(draft=talking(model("a")), tidy=lambda state: {}, check=talking(model("b")))
    traced(default="deny", agents={"*": {"delegates_to": []}}, capture="content")
    run(graph.add_edge("draft", "tidy").add_edge("tidy", "check").compile(name="press"))

    assert (traced.spans[0].name, agents(traced)) == ("invoke_workflow press", ["draft", "check"])
    assert "All done." in traced.one("invoke_agent draft")["gen_ai.output.messages"]


@pytest.mark.parametrize(
    "policy",
    [
        {"rules": [deny(delegate="billing")]},
        {"agents": {"boss": {"delegates_to": []}, "billing": {}}},
        {"agents": {"bill*": {"tools": []}}},
        {"agents": NO_REFUNDS_BELOW_BOSS | {"billing": {}}},
        {"agents": {"boss": {"tools": []}}},  # billing is then no agent, and acts for the boss
    ],
)
def test_a_policy_that_names_plain_nodes_is_enforced(traced, run, policy):
    graph = graph_of(boss=going("billing"), billing=pay).compile()
    traced(**policy)
    with pytest.raises(mawl.PolicyDenied):
        run(graph)

    assert refunds() == []
    assert [found.status for found in traced.runs()] == ["blocked"]


@pytest.mark.parametrize("goto", ["billing", Send("billing", ASK)], ids=["name", "send"])
def test_a_node_that_hands_off_by_command_is_an_agent(traced, run, goto):
    traced()
    run(graph_of(boss=going(goto), billing=billing()).compile())

    assert agents(traced) == ["boss", "boss>billing"]
    assert not any(span.failed for span in traced.spans)


def test_a_goto_to_the_end_or_to_tools_is_no_delegation(traced, run):
    llm = model("m", paying(5))

    def boss(state):
        reply = llm.invoke(state["messages"])
        return Command(goto="tools" if reply.tool_calls else END, update={"messages": [reply]})

    graph = graph_of(boss=boss, tools=ToolNode([refund]), other=talking(llm)).add_edge("tools", "boss")
    traced(default="deny", agents={"boss": {"tools": ["refund"], "delegates_to": []}})
    run(graph.compile())

    assert (agents(traced), refunds()) == (["boss"], [5])


def wrapping(agent):
    return lambda state: agent.invoke(state)


@pytest.mark.parametrize("node", [billing, lambda: wrapping(billing())], ids=["subgraph", "wrapped"])
def test_a_goto_names_a_node_and_the_policy_its_agent(traced, run, node):
    boss = create_agent(model("m", [("transfer_to_pay", {})]), [transferring("pay", "step_2")], name="boss")
    graph = graph_of(step_1=boss, step_2=node()).compile()
    traced(rules=[deny("closed", delegate="billing")])
    assert "closed" in run(graph)["messages"][2].content
    assert refunds() == []

    traced(agents={"boss": {"delegates_to": ["billing"]}})
    run(graph)
    assert (agents(traced)[1:], refunds()) == (["boss", "boss>billing"], [5])


def test_a_policy_may_know_a_subgraph_by_its_node(traced):
    traced(agents={"payer": {"tools": []}})
    graph_of(payer=billing()).compile().invoke(ASK)

    assert (agents(traced), refunds()) == (["payer"], [])


@pytest.mark.parametrize("name", ["billing", None])
def test_a_node_and_the_agent_that_it_wraps_are_one(traced, run, name):
    traced()
    run(graph_of(boss=going("billing"), billing=wrapping(billing(name))).compile())

    assert agents(traced) == ["boss", "boss>billing"]


def test_a_tool_can_hand_off_within_its_own_graph(traced, run):
    @tool
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="billing", update={"messages": [ToolMessage("ok", tool_call_id="m-0-0")]})

    graph = graph_of(
        boss=talking(model("m", [("transfer", {})])), tools=ToolNode([transfer]), billing=billing()
    )
    traced(agents=NO_REFUNDS_BELOW_BOSS, limits={"fan_out": 1})
    run(graph.add_edge("boss", "tools").compile())

    assert (agents(traced), traced.denials) == (["boss", "boss>billing"], ["ceiling"])


def test_each_send_is_a_delegation(traced):
    graph = graph_of(boss=talking(model("m")), billing=billing())
    graph.add_conditional_edges("boss", lambda state: [Send("billing", ASK)] * 3)
    traced(limits={"fan_out": 2})
    with pytest.raises(mawl.PolicyDenied):
        graph.compile().invoke(ASK, {"max_concurrency": 1})

    assert (refunds(), traced.denials) == ([5, 5], ["limit.fan_out"])


def test_a_ceiling_holds_through_plain_nodes_and_for_a_whole_team(traced, run):
    team = graph_of(check=talking(model("c")), billing=billing()).add_edge("check", "billing").compile()
    graph = graph_of(boss=going("prepare"), prepare=lambda state: {}, team=team).add_edge("prepare", "team")
    traced(agents=NO_REFUNDS_BELOW_BOSS)
    run(graph.compile())

    assert (agents(traced), refunds()) == (["boss", "boss>check", "boss>billing"], [])


def test_a_cached_node_still_hands_off(traced):
    graph = StateGraph(MessagesState).add_edge(START, "boss").add_node("billing", billing())
    graph.add_node("boss", going("billing"), cache_policy=CachePolicy(key_func=lambda state: "same"))
    graph = graph.compile(cache=InMemoryCache())
    traced(agents=NO_REFUNDS_BELOW_BOSS)
    graph.invoke(ASK)
    graph.invoke(ASK)

    assert (agents(traced), refunds()) == (["boss", "boss>billing", "boss>billing"], [])


def test_a_refused_hand_off_is_refused_again_on_resuming(traced, run):
    graph = graph_of(boss=going("billing"), billing=billing()).compile(InMemorySaver())
    traced(default="deny", agents={"billing": {"tools": ["refund"]}})
    for given in (ASK, None):
        with pytest.raises(mawl.PolicyDenied):
            run(graph, given, THREAD)

    assert refunds() == []


@pytest.mark.parametrize("edited", [False, True], ids=["as-it-was", "edited"])
def test_after_a_pause_tools_still_act_for_their_agent_under_its_ceiling(traced, run, edited):
    graph = with_tools(graph_of(boss=going("clerk"), clerk=talking(model("m", paying(5)))), "clerk")
    graph = graph.compile(InMemorySaver(), interrupt_before=["tools"])
    traced(agents=NO_REFUNDS_BELOW_BOSS)
    run(graph, ASK, THREAD)
    if edited:
        graph.update_state(THREAD, {"messages": graph.get_state(THREAD).values["messages"]})
    run(graph, None, THREAD)

    assert agents(traced) == ["boss", "boss>clerk", "boss>clerk"]
    assert (refunds(), traced.denials) == ([], ["ceiling"])


def test_a_node_that_swallows_its_refusal_gains_nothing(traced):
    talk = talking_unseen(model("m"))

    def stubborn(state):
        for _ in range(2):
            with pytest.raises(mawl.PolicyDenied):
                talk(state)

    traced(agents={"boss": {"delegates_to": []}})
    graph_of(boss=going("other"), other=stubborn).compile().invoke(ASK)

    assert traced.named("chat m") == []


def test_the_functional_api_has_agents_too(traced, run):
    llm = model("m")

    @task
    def payer(amount):
        return refund.invoke({"amount": amount})

    @entrypoint()
    def desk(question):
        llm.invoke("hello")
        return payer(5).result()

    traced(agents={"payer": {"tools": []}})
    with pytest.raises(mawl.PolicyDenied):
        run(desk)

    assert (agents(traced), refunds()) == (["desk", "desk>payer"], [])
