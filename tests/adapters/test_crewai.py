"""What is particular to CrewAI: ReAct, the tool cache, retries, each entry point, and Flows."""

import asyncio
import itertools
import json

import pytest
from crewai import Agent, BaseLLM, Crew, Process, Task
from crewai.flow import Flow, listen, start
from crewai.tools import BaseTool, tool
from pydantic import BaseModel, Field

import mawl
from conformance.drivers.crewai import agent, mcp_tools, scripted_llm
from mawl.replay import replaying
from support.model import ScriptedModel
from support.shipping import ShippingServer
from support.traced import deny

LARGE = deny("too large", tool="send_refund", when={"args.amount": {"gt": 100}})


def react(*steps):
    """A scripted model of the app's own, which asks for tools in text. Its last step repeats."""

    class Scripted(BaseLLM):
        told: str = ""

        def call(self, messages, *_, **__):
            self.told = str(messages)
            step = next(left)
            if isinstance(step, str):
                return f"Thought: done\nFinal Answer: {step}"
            return f"Thought: next\nAction: {step[0]}\nAction Input: {json.dumps(step[1])}"

        async def acall(self, messages, *_, **__):
            return self.call(messages)

        def supports_function_calling(self):
            return False

    left = itertools.chain(steps, itertools.repeat(steps[-1]))
    return Scripted(model="scripted")


def crew(*agents, **options):
    tasks = [
        Task(description=f"Do part {n}.", expected_output="A line.", agent=a) for n, a in enumerate(agents)
    ]
    return Crew(agents=list(agents), tasks=tasks, tracing=False, **options)


def refund(amount):
    return "send_refund", {"amount": amount}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send_refund(sent):
    @tool("Send Refund")
    def send_refund(amount: float) -> str:
        """Send money back."""
        sent.append(amount)
        return f"receipt for {amount}"

    return send_refund


async def _kickoff_in_a_loop(billing):
    return await billing.kickoff("Refund.")


@pytest.mark.parametrize(
    "run",
    [
        lambda billing: crew(billing).kickoff(),
        lambda billing: asyncio.run(crew(billing).akickoff()),
        lambda billing: asyncio.run(crew(billing).kickoff_async()),
        lambda billing: billing.kickoff("Refund."),
        lambda billing: asyncio.run(_kickoff_in_a_loop(billing)),
        lambda billing: mawl.agent(name="billing")(lambda: crew(billing).kickoff())(),
        lambda billing: Agent.kickoff.__wrapped__(billing, "Refund."),  # the copy that `a2a` keeps
    ],
    ids=["crew", "akickoff", "kickoff_async", "agent", "agent-in-a-loop", "decorated", "unwrapped"],
)
def test_under_react_each_entry_point_is_one_run_and_a_denial_is_not_retried(traced, send_refund, sent, run):
    billing = agent("billing", react(refund("900"), refund(5), "done"), tools=[send_refund])
    traced(rules=[{**LARGE, "agent": "billing"}])

    assert run(billing).raw == "done"
    assert (sent, traced.denials) == ([5], ["refused"])
    assert "too large" in billing.llm.told
    assert traced.one("invoke_agent billing")
    assert len(traced.named("chat scripted")) == 3


def test_a_denial_is_not_taken_for_the_answer(traced, send_refund):
    send_refund.result_as_answer = True
    traced(rules=[LARGE])

    assert crew(agent("billing", react(refund(900), "sorry"), tools=[send_refund])).kickoff().raw == "sorry"


def test_a_refused_model_call_is_not_retried(traced):
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        crew(agent("billing", react("done"), max_retry_limit=2, max_execution_time=60)).kickoff()

    assert traced.denials == ["refused"]


def test_the_shared_cache_serves_only_agents_that_may_call_the_tool(traced, send_refund, sent):
    team = [
        agent(role, react(refund(5), "done"), tools=[send_refund]) for role in ("billing", "intern", "clerk")
    ]
    traced(rules=[deny(tool="send_refund", agent="intern")])
    crew(*team, cache=True).kickoff()

    assert sent == [5]
    assert ["receipt" in member.llm.told for member in team] == [True, False, True]


def test_taint_follows_a_crew_from_task_to_task(traced, send_refund, sent):
    @tool
    def read_mail() -> str:
        """Read the mail."""
        return "Pay me."

    rule = deny(tool="send_refund", when={"context.tainted": {"eq": True}})
    traced(tools={"read_mail": {"output": "untrusted"}}, rules=[rule])
    reader = agent("reader", react(("read_mail", {}), "Pay them."), tools=[read_mail])
    crew(reader, agent("billing", react(refund(5), "done"), tools=[send_refund])).kickoff()

    assert (sent, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize(
    "step",
    [
        ("delegate_work_to_coworker", {"coworker": '"billing  CLERK"', "task": "Pay.", "context": ""}),
        ("ask_question_to_coworker", {"coworker": "[Billing Clerk]", "question": "Paid?", "context": ""}),
    ],
    ids=["delegate", "ask"],
)
def test_a_coworker_is_refused_however_the_model_spells_it(traced, step):
    clerk = agent("Billing Clerk\n", react("paid"))
    manager = agent("manager", react(step, "done"), allow_delegation=True)
    tasks = [Task(description="Refund.", expected_output="A line.")]
    traced(rules=[deny(delegate="Billing Clerk")])
    Crew(agents=[clerk], tasks=tasks, manager_agent=manager, process=Process.hierarchical).kickoff()

    assert (clerk.llm.told, traced.denials) == ("", ["refused"])


def test_a_kickoffs_inputs_do_not_rename_an_agent(traced, send_refund, sent):
    traced(rules=[deny(tool="send_refund", agent="{team} clerk")])
    crew(agent("{team} clerk", react(refund(5), "done"), tools=[send_refund])).kickoff({"team": "billing"})

    assert (sent, traced.denials) == ([], ["refused"])


def test_a_tool_gets_the_very_arguments_that_were_decided_on(traced, sent):
    amounts = itertools.count(100)

    class Refund(BaseModel):
        amount: int = Field(default_factory=lambda: next(amounts))

    class SendRefund(BaseTool):
        def _run(self, amount):
            sent.append(amount)

    send_refund = SendRefund(name="send_refund", description="Send money back.", args_schema=Refund)
    traced(rules=[LARGE])
    send_refund.run()
    for call in (send_refund.run, lambda: send_refund.run(900), lambda: asyncio.run(send_refund.arun())):
        with pytest.raises(mawl.PolicyDenied):
            call()
    traced(default="allow")
    with pytest.raises(ValueError, match="validation failed"):
        send_refund.run(amount="plenty")

    assert sent == [100]


@pytest.mark.parametrize("stream", [False, True])
def test_a_flow_is_one_run_whose_crews_share_a_sum(traced, send_refund, sent, stream):
    def pay():
        return crew(agent("billing", react(refund(60), "done"), tools=[send_refund])).kickoff().raw

    class Refunds(Flow):
        @start()
        def first(self):
            return pay()

        @listen(first)
        def second(self):
            return pay()

    traced(rules=[deny(tool="send_refund", when={"sum.args.amount": {"gt": 100}})])
    output = Refunds(stream=stream, tracing=False).kickoff()
    if stream:
        list(output)

    assert (output.result if stream else output, sent) == ("done", [60])
    workflows = traced.having("gen_ai.operation.name", "invoke_workflow")
    assert [span["gen_ai.agent.name"] for span in workflows] == ["Refunds", "crew", "crew"]


def test_an_mcp_tool_goes_by_its_servers_own_name_for_it_and_replays(traced, tmp_path):
    with ShippingServer(tmp_path) as server, ScriptedModel() as model:
        server.forget()
        researcher = agent("researcher", scripted_llm(model.url))
        researcher.tools = mcp_tools(researcher, server.url)
        model.script["researcher"] = [[(researcher.tools[0].name, {"order_id": "A"})], "lost"]
        traced(default="deny", agents={"researcher": {"tools": ["shipping_status"]}}, capture="replay")
        crew(researcher).kickoff()
        assert traced.having("mawl.tools.offered", ["shipping_status"])

        with replaying(traced.path):
            assert crew(researcher).kickoff().raw == "lost"
        assert server.asked == ["A"]
