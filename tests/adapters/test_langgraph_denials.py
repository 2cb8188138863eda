"""A denial is not retried, passed to a fallback, or taken for the answer, by agents built before mawl too."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import RetryPolicy

import mawl
from support.graphs import ASK, WAYS, Scripted, create_agent, each_way, model, paying, refund
from support.traced import deny

both_ways = pytest.mark.parametrize("way", [WAYS["invoke"], WAYS["ainvoke"]], ids=["invoke", "ainvoke"])


class Down(Scripted):
    def _reply(self, messages):
        raise ConnectionError

    def _stream(self, *_, **__):
        raise ConnectionError


def asked(traced):
    return [span.name.removeprefix("chat ") for span in traced.spans if span.name.startswith("chat ")]


@each_way
def test_a_runnable_falls_back_on_an_outage_and_not_on_a_denial(traced, way):
    chain = Down(model="down").with_fallbacks([model("denied"), model("spare")])
    traced(rules=[deny(model="denied")])

    with pytest.raises(mawl.PolicyDenied):
        way(chain, "Hello")
    assert asked(traced) == ["down", "denied"]


def test_an_app_may_ask_for_a_fallback_on_a_denial(traced):
    chain = model("denied").with_fallbacks([model("spare")], exceptions_to_handle=(mawl.PolicyDenied,))
    traced(rules=[deny(model="denied")])

    assert chain.invoke("Hello").content == "All done."


@both_ways
def test_a_runnable_retries_an_outage_and_not_a_denial(traced, way):
    chains = [
        first.with_retry(wait_exponential_jitter=False) for first in (Down(model="down"), model("denied"))
    ]
    traced(rules=[deny(model="denied")])

    for chain, error in zip(chains, (ConnectionError, mawl.PolicyDenied), strict=True):
        with pytest.raises(error):
            way(chain, "Hello")
    assert asked(traced) == ["down"] * 3 + ["denied"]


@both_ways
def test_a_node_is_not_run_again_for_a_denial(traced, way):
    runs = []

    def billing(state):
        runs.append(state)
        if len(runs) == 1:
            raise ConnectionError
        refund.invoke({"amount": 5})

    graph = StateGraph(dict).add_edge(START, "billing")
    graph.add_node("billing", RunnableLambda(billing), retry_policy=RetryPolicy(0, jitter=False))
    traced(rules=[deny(tool="refund")])

    with pytest.raises(mawl.PolicyDenied):
        way(graph.compile(), {"order": 1})
    assert len(runs) == 2


@both_ways
@pytest.mark.needs("langchain>=1.0.0")
@pytest.mark.parametrize(("first", "reached"), [(model("denied"), []), (Down(model="down"), ["down"])])
def test_fallback_middleware_stops_at_a_denial(traced, way, first, reached):
    from langchain.agents.middleware import ModelFallbackMiddleware

    agent = create_agent(first, [], middleware=[ModelFallbackMiddleware(model("denied"), model("spare"))])
    traced(rules=[deny(model="denied")])

    with pytest.raises(mawl.PolicyDenied):
        way(agent, ASK)
    assert asked(traced) == [*reached, "denied"]


@both_ways
@pytest.mark.needs("langchain>=1.1")
def test_retry_middleware_retries_an_outage_and_raises_a_denial(traced, way):
    from langchain.agents.middleware import ModelRetryMiddleware

    retry = ModelRetryMiddleware(initial_delay=0, max_retries=9)
    agent = create_agent(Down(model="down"), [], middleware=[retry], name="clerk")
    traced(agents={"clerk": {"budget": {"model_calls": 2}}})

    with pytest.raises(mawl.PolicyDenied):
        way(agent, ASK)
    assert (len(asked(traced)), traced.denials) == (3, ["budget.model_calls"])


@both_ways
@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
def test_a_denied_tool_that_returns_directly_goes_back_to_the_model(traced, way, make):
    @tool(return_direct=True)
    def refund(amount: int) -> str:
        """Send money back."""
        return f"Sent {amount}."

    agent = make(model("m", paying(500), paying(80), paying(1)), [refund])
    traced(rules=[deny(tool="refund", when={"args.amount": {"gt": 100}})])

    assert way(agent, ASK)["messages"][-1].content == "Sent 80."
