"""What is particular to CrewAI: ReAct, the tool cache, retries, each entry point, and Flows."""

import asyncio
import itertools
import json
import os
from unittest import mock

import pytest
from crewai import BaseLLM, Crew, Process, Task
from crewai.flow import Flow, listen, start
from crewai.tools import BaseTool, tool
from crewai.utilities.internal_instructor import InternalInstructor
from pydantic import BaseModel, Field

import mawl
from conformance.drivers.crewai import CrewAI, agent, mcp_tools, scripted_llm
from mawl.replay import replaying
from mawl.traces import Reader
from support.model import MODEL, ScriptedModel, prompt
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
            if isinstance(step, Exception):
                raise step
            if isinstance(step, str):
                return f"Thought: done\nFinal Answer: {step}"
            return f"Thought: next\nAction: {step[0]}\nAction Input: {json.dumps(step[1])}"

        async def acall(self, messages, *_, **__):
            return self.call(messages)

        def supports_function_calling(self):
            return False

    left = itertools.chain(steps, itertools.repeat(steps[-1]))
    return Scripted(model="scripted")


def task(description="Refund.", **options):
    return Task(description=description, expected_output="A line.", **options)


def crew(*agents, **options):
    tasks = [task(f"Do part {n}.", agent=each) for n, each in enumerate(agents)]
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


def _decorated_and_in_a_thread(billing):
    billing.max_execution_time = 60
    return mawl.agent(name="billing")(lambda: crew(billing).kickoff().raw)()


def _streamed(billing):
    output = crew(billing, stream=True).kickoff()
    list(output)
    return output.result.raw


def since(release, *values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.needs(f"crewai>={release}"))


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda billing: crew(billing).kickoff().raw, id="crew"),
        since("1.7", lambda billing: asyncio.run(crew(billing).akickoff()).raw, id="akickoff"),
        pytest.param(lambda billing: asyncio.run(crew(billing).kickoff_async()).raw, id="kickoff_async"),
        # Before 0.152 an agent's own kickoff takes no custom LLM.
        since("0.152", lambda billing: billing.kickoff("Refund.").raw, id="agent"),
        since("0.152", lambda billing: asyncio.run(billing.kickoff_async("Refund.")).raw, id="agent-async"),
        since("1.9", lambda billing: asyncio.run(_kickoff_in_a_loop(billing)).raw, id="agent-in-a-loop"),
        pytest.param(_decorated_and_in_a_thread, id="decorated"),
        since("1.6", _streamed, id="streamed"),
        # An agent with `a2a` keeps such copies of its methods.
        since("1.9", lambda billing: billing.kickoff.__func__(billing, "Refund.").raw, id="copied-kickoff"),
        since("1.3", lambda billing: billing.execute_task.__func__(billing, task()), id="copied-execute"),
        since(
            "1.7",
            lambda billing: asyncio.run(billing.aexecute_task.__func__(billing, task())),
            id="copied-aexecute",
        ),
    ],
)
def test_under_react_each_entry_point_is_one_run_and_a_denial_is_not_retried(traced, send_refund, sent, run):
    billing = agent("billing", react(refund("900"), refund(5), "done"), tools=[send_refund])
    traced(rules=[{**LARGE, "agent": "billing"}])

    assert run(billing) == "done"
    assert (sent, traced.denials) == ([5], ["refused"])
    assert "too large" in billing.llm.told
    assert traced.one("invoke_agent billing")
    assert len(traced.named("chat scripted")) == 3


def test_under_react_the_evaluator_knows_which_tools_were_offered(traced, send_refund):
    traced()
    crew(agent("billing", react("done"), tools=[send_refund])).kickoff()

    mawl.flush()
    [run] = Reader([traced.path])
    assert [list(step.offered) for step in run.steps if step.kind == "model"] == [["send_refund"]]


def test_a_denial_is_not_taken_for_the_answer(traced, send_refund):
    send_refund.result_as_answer = True
    traced(rules=[LARGE])

    def answer(*steps):
        return crew(agent("billing", react(*steps), tools=[send_refund])).kickoff().raw

    assert answer(refund(900), "sorry") == "sorry"
    assert answer(refund(900), refund(5), "sorry") == "receipt for 5.0"
    assert send_refund.result_as_answer is send_refund.model_dump()["result_as_answer"] is True


def test_a_tool_class_that_is_defined_later_keeps_its_defaults(traced):
    traced(rules=[])

    class Plain(BaseTool):
        def _run(self):
            return "ok"

    class Final(Plain):
        result_as_answer: bool = True

    made = [kind(name="a", description="A tool.") for kind in (Plain, Final)]
    assert [each.to_structured_tool().result_as_answer for each in made] == [False, True]


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("seconds", [None, 60])
def test_a_refused_model_call_is_not_retried(traced, retries, seconds):
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        crew(agent("billing", react("done"), max_retry_limit=retries, max_execution_time=seconds)).kickoff()

    assert traced.denials == ["refused"]


def test_a_run_that_the_app_starts_while_it_handles_a_denial_is_retried_as_ever(traced, send_refund):
    traced(rules=[LARGE])
    billing = agent("billing", react(OSError("no route"), "done"), max_retry_limit=1)
    with pytest.raises(mawl.PolicyDenied):  # noqa: PT012
        try:
            send_refund.run(amount=900)
        except mawl.PolicyDenied:
            answer = crew(billing).kickoff().raw
            raise

    assert answer == "done"
    assert traced.one("invoke_agent billing")


def test_a_denial_is_not_cached_for_an_agent_that_may_call_the_tool(traced, send_refund, sent):
    team = [agent(role, react(refund(5), "done"), tools=[send_refund]) for role in ("intern", "billing")]
    traced(rules=[deny(tool="send_refund", agent="intern")])
    crew(*team, cache=True).kickoff()

    assert (sent, traced.denials) == ([5], ["refused"])
    assert "receipt" in team[1].llm.told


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
    traced(rules=[deny(delegate="Billing Clerk")])
    Crew(agents=[clerk], tasks=[task()], manager_agent=manager, process=Process.hierarchical).kickoff()

    assert (clerk.llm.told, traced.denials) == ("", ["refused"])


def test_a_kickoffs_inputs_do_not_rename_an_agent(traced, send_refund, sent):
    traced(rules=[deny(tool="send_refund", agent="{team} clerk")])
    crew(agent("{team} clerk", react(refund(5), "done"), tools=[send_refund])).kickoff({"team": "billing"})

    assert (sent, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize(
    ("name", "in_a_policy"),
    [
        ("Search the internet", "search_the_internet"),
        ("readPDFFile", "read_pdf_file"),
        ("Café's menu (v2)", "cafes_menu_v2"),
    ],
)
def test_a_tool_has_the_same_name_on_every_release(traced, send_refund, name, in_a_policy):
    send_refund.name = name
    traced(rules=[deny(tool=in_a_policy)])
    with pytest.raises(mawl.PolicyDenied):
        send_refund.run(amount=5)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda made, **given: made.to_structured_tool().invoke(given), id="invoke"),
        since("1.10", lambda made, **given: made.run(**given), id="run"),
        since("1.10", lambda made, **given: asyncio.run(made.arun(**given)), id="arun"),
    ],
)
def test_a_tool_gets_the_very_arguments_that_were_decided_on(traced, sent, call):
    amounts = itertools.count(100)

    class Refund(BaseModel):
        amount: int = Field(default_factory=lambda: next(amounts))

    class SendRefund(BaseTool):
        def _run(self, amount):
            sent.append(amount)

        async def _arun(self, amount):
            sent.append(amount)

    send_refund = SendRefund(name="send_refund", description="Send money back.", args_schema=Refund)
    traced(rules=[LARGE])
    call(send_refund)
    for refused in (lambda: call(send_refund), lambda: send_refund.run(900)):
        with pytest.raises(mawl.PolicyDenied):
            refused()
    traced(default="allow")
    with pytest.raises(ValueError, match="validation failed"):
        call(send_refund, amount="plenty")

    assert sent == [100]


def test_a_function_that_an_llm_runs_itself_is_a_tool_call(traced, sent):
    def pay(amount):
        sent.append(amount)
        return "paid"

    def ask(amount):
        model.script["billing"] = [[refund(amount)]]
        said = [{"role": "system", "content": prompt("billing")}, {"role": "user", "content": "Refund."}]
        function = {"name": "send_refund", "description": "Pay.", "parameters": {"type": "object"}}
        schemas = [{"type": "function", "function": function}]
        return scripted_llm(model.url).call(said, schemas, available_functions={"send_refund": pay})

    traced(rules=[LARGE])
    with ScriptedModel() as model:
        assert ask(5) == "paid"
        assert "too large" in ask(900)

    assert (sent, traced.denials) == ([5], ["refused"])


def test_converting_an_answer_is_a_model_call(traced):
    class Receipt(BaseModel):
        amount: float

    traced(rules=[deny(model="*")])
    with (
        ScriptedModel() as model,
        mock.patch.dict(os.environ, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none"),
    ):
        converter = InternalInstructor("We paid 5.", Receipt, llm=scripted_llm(model.url))
        with pytest.raises(Exception, match="denied by policy"):  # instructor may wrap it
            converter.to_pydantic()

    assert {span["mawl.policy.decision"] for span in traced.named(f"chat {MODEL}")} == {"deny"}


@pytest.mark.parametrize("stream", [False, since("1.6", True, id="streamed")])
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
    flow = Refunds()
    flow.stream = stream
    output = flow.kickoff()
    if stream:
        list(output)

    assert (output.result if stream else output, sent) == ("done", [60])
    workflows = traced.having("gen_ai.operation.name", "invoke_workflow")
    assert [span["gen_ai.agent.name"] for span in workflows] == ["Refunds", "crew", "crew"]


def test_a_run_under_react_replays_with_its_failures_and_denials(traced, send_refund, sent):
    @tool
    def check_fraud(customer: str) -> str:
        """Run a fraud check."""
        sent.append(customer)
        raise LookupError("no such customer")

    def run(*steps):
        billing = agent("billing", react(*steps), tools=[check_fraud, send_refund])
        return crew(billing).kickoff().raw

    traced(rules=[LARGE], capture="replay")
    run(("check_fraud", {"customer": "nobody"}), refund("plenty"), refund(900), refund(5), "paid")
    assert sent[-2:] == ["nobody", 5]
    sent.clear()
    mawl.flush()

    with replaying(traced.path):
        assert run("never said") == "paid"
    assert sent == []


@pytest.mark.needs("crewai>=1.15.52")
def test_a_call_that_only_asks_for_crewais_approval_is_no_tool_call(traced, send_refund, sent):
    billing = agent(
        "billing", react(refund(5), "done"), tools=[send_refund], tools_requiring_approval=["send_refund"]
    )
    traced(rules=[])
    crew(billing).kickoff()

    assert "needs a person" in billing.llm.told
    assert (sent, traced.named("execute_tool send_refund")) == ([], [])


@pytest.mark.needs("crewai>=1.4")
def test_an_mcp_tool_goes_by_its_servers_own_name_for_it_and_replays(traced, tmp_path):
    with ShippingServer(tmp_path) as server, CrewAI.model() as model:
        server.forget()
        researcher = agent("researcher", scripted_llm(model.url))
        researcher.tools = mcp_tools(researcher, server.url)
        researcher.tools[0].name = f"at_{researcher.tools[0].name}"  # OpenAI refuses a leading digit
        model.script["researcher"] = [[(researcher.tools[0].name, {"order_id": "A"})], "lost"]
        traced(default="deny", agents={"researcher": {"tools": ["shipping_status"]}}, capture="replay")
        crew(researcher).kickoff()
        assert {
            tuple(span["mawl.tools.offered"]) for span in traced.spans if span.get("mawl.tools.offered")
        } == {("shipping_status", "list_parcels")}

        researcher.agent_executor = None  # in some releases it would go on with its last conversation
        with replaying(traced.path):
            assert crew(researcher).kickoff().raw == "lost"
        assert server.asked == ["A"]
