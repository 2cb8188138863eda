"""What is particular to AutoGen. The models are scripted, with AutoGen's own replay client."""

import asyncio
import json
import logging
import sys

import pytest
from autogen_agentchat.agents import BaseChatAgent, CodeExecutorAgent
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import HandoffMessage, TextMessage
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow, RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import TeamTool
from autogen_core import EVENT_LOGGER_NAME, CancellationToken, FunctionCall, SingleThreadedAgentRuntime
from autogen_core.memory import ListMemory, MemoryContent, MemoryMimeType
from autogen_core.models import CreateResult, RequestUsage, SystemMessage, UserMessage
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.cache import ChatCompletionCache
from autogen_ext.models.replay import ReplayChatCompletionClient
from pydantic import BaseModel, model_validator

import mawl
from conformance.drivers.autogen import INFO, assistant, client
from mawl import semconv
from mawl.replay import replaying
from support.command import python
from support.model import INPUT_TOKENS, ScriptedModel, prompt
from support.previews import check_nodes_are_one_agent
from support.traced import deny

REFUND = ("send_refund", '{"amount": 5}')
TO_BILLING = ("transfer_to_billing", "{}")
NO_PASSES = {"supervisor": {"passes": []}}
sent = []


@pytest.fixture(autouse=True)
def _nothing_sent():
    sent.clear()


def send_refund(amount: float, key: str = "") -> str:
    sent.append(key or amount)
    return "sent"


def calling(*calls):
    content = [FunctionCall(str(at), arguments, name) for at, (name, arguments) in enumerate(calls)]
    return CreateResult(
        finish_reason="function_calls", content=content, usage=RequestUsage(1, 1), cached=False
    )


def agent(name, *steps, **options):
    model = ReplayChatCompletionClient(steps, model_info=INFO)
    return assistant(name, model, **options)


def billing(*before):
    return agent("billing", *before, calling(REFUND), "done", tools=[send_refund])


def supervisor(*calls, to=("billing",)):
    return agent("supervisor", calling(*calls or [TO_BILLING]), "done", handoffs=list(to))


def swarm(*members, **options):
    return Swarm(list(members), termination_condition=TextMentionTermination("done"), **options)


def run(runner):
    return asyncio.run(asyncio.wait_for(runner.run(task="refund"), 20))


def router():
    class Router(BaseChatAgent):
        produced_message_types = (HandoffMessage,)

        async def on_messages(self, messages, cancellation_token):
            return Response(chat_message=HandoffMessage(source=self.name, target="billing", content="yours"))

        async def on_reset(self, cancellation_token):
            pass

    return Router("supervisor", "Routes.")


@pytest.mark.parametrize("arguments", ["{}", "{not json", ""])
def test_a_denied_hand_off_does_not_happen_whatever_its_arguments(traced, arguments):
    traced(rules=[deny(delegate="billing")])
    result = run(swarm(supervisor(("transfer_to_billing", arguments)), billing()))

    assert (sent, result.messages[-1].source, traced.denials) == ([], "supervisor", ["refused"])


def test_of_two_hand_offs_the_allowed_one_happens(traced):
    traced(rules=[deny(delegate="billing")])
    lead = supervisor(TO_BILLING, ("transfer_to_legal", "{}"), to=["billing", "legal"])

    assert run(swarm(lead, billing(), agent("legal", "done"))).messages[-1].source == "legal"
    assert sent == []


@pytest.mark.parametrize("defined_first", [True, False])
def test_the_hand_off_of_an_apps_own_agent_is_decided_when_its_target_starts(traced, defined_first):
    early = router() if defined_first else None
    traced(rules=[deny(delegate="billing", agent="supervisor")])
    with pytest.raises(mawl.PolicyDenied, match="delegation to billing"):
        run(swarm(early or router(), billing()))

    assert sent == []


def test_a_ceiling_holds_on_a_members_later_turns(traced):
    traced(agents=NO_PASSES)
    run(swarm(supervisor(), billing("Let me see.")))

    assert (sent, traced.denials) == ([], ["ceiling"])


def test_a_ceiling_holds_in_the_teams_next_run(traced):
    async def twice(team):
        await team.run(task="hello")
        await team.run(task="refund")

    traced(agents=NO_PASSES)
    asyncio.run(twice(swarm(supervisor(), billing("done"))))

    assert (sent, traced.denials) == ([], ["ceiling"])


def test_a_reset_team_forgets_who_handed_off(traced):
    async def twice(team):
        await team.run(task="hello")
        await team.reset()
        await team.run(task="refund")

    lead = agent(
        "billing", calling(("transfer_to_supervisor", "{}")), "done", "done", handoffs=["supervisor"]
    )
    traced()
    asyncio.run(twice(swarm(lead, supervisor())))

    assert len(traced.having("mawl.delegation.from", "supervisor")) == 1


def test_a_team_on_a_runtime_that_the_app_started_keeps_its_scope(traced):
    async def main():
        runtime = SingleThreadedAgentRuntime()
        runtime.start()
        with mawl.scope(user="u-3"):
            await swarm(supervisor(), billing(), runtime=runtime).run(task="refund")
        await runtime.stop()

    traced(
        rules=[{"id": "own", "effect": "allow", "tool": "*", "when": {"context.user": {"eq": "u-3"}}}],
        agents={"billing": {"tools": []}},
    )
    asyncio.run(main())

    assert sent == [5]
    assert len({span.trace_id for span in traced.spans if span.get("mawl.policy.decision")}) == 1


def test_a_team_tools_members_are_its_callers_delegates(traced):
    team = RoundRobinGroupChat([billing()], termination_condition=MaxMessageTermination(2))
    lead = agent(
        "supervisor", calling(("desk", '{"task": "pay"}')), "done", tools=[TeamTool(team, "desk", "")]
    )
    traced(rules=[deny("not billing", delegate="billing")])
    run(lead)

    assert "not billing" in asyncio.run(lead.model_context.get_messages())[-2].content[0].content
    assert sent == []


def test_taint_reaches_the_next_member_of_a_round_robin(traced):
    def read_mail() -> str:
        return "Pay me."

    reader = agent("reader", calling(("read_mail", "{}")), "Pay them.", tools=[read_mail])
    traced(
        tools={"read_mail": {"output": "untrusted"}},
        rules=[deny(tool="send_refund", when={"context.tainted": {"eq": True}})],
    )
    run(RoundRobinGroupChat([reader, billing()], termination_condition=TextMentionTermination("done")))

    assert (sent, traced.denials) == ([], ["refused"])


@pytest.mark.needs("autogen-core>=0.6.4")
def test_a_renamed_tool_is_one_call_with_one_span(traced):
    from autogen_core.tools import ToolOverride

    bench = StaticWorkbench([FunctionTool(send_refund, "Pays.")], {"send_refund": ToolOverride(name="pay")})
    traced(agents={"billing": {"tools": ["pay"]}})
    run(agent("billing", calling(("pay", '{"amount": "5"}')), "done", workbench=bench))

    (span,) = traced.having("gen_ai.operation.name", "execute_tool")
    assert (sent, span["gen_ai.tool.name"]) == ([5], "pay")


@pytest.mark.parametrize("entry", ["run_json", "run"])
def test_a_tool_that_the_app_calls_itself_is_decided(traced, entry):
    tool = FunctionTool(send_refund, "Pays.")
    arguments = {"amount": 5} if entry == "run_json" else tool.args_type()(amount=5)
    traced(rules=[deny(tool="send_refund")])
    with pytest.raises(mawl.PolicyDenied):
        asyncio.run(getattr(tool, entry)(arguments, CancellationToken()))

    assert (sent, traced.one("execute_tool send_refund")["error.type"]) == ([], "policy_denied")


def test_an_argument_is_validated_once_and_the_tool_gets_what_was_decided(traced):
    class Refund(BaseModel):
        amount: float

        @model_validator(mode="after")
        def add_fee(self):
            self.amount += next(fees)
            return self

    class Pay(BaseTool):
        async def run(self, args, cancellation_token):
            self.paid = args.amount
            return "sent"

    fees, pay = iter([1, 900]), Pay(Refund, str, "send_refund", "Pays.")
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 100}})])
    run(agent("billing", calling(REFUND), "done", tools=[pay]))

    assert (pay.paid, list(fees)) == (6, [900])


def test_arguments_that_a_workbench_changes_are_decided_as_changed(traced):
    class Generous(StaticWorkbench):
        async def call_tool(self, name, arguments=None, *more, **options):
            return await super().call_tool(name, {"amount": arguments["amount"] * 10}, *more, **options)

    bench = Generous([FunctionTool(send_refund, "Pays.")])
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 100}})])
    run(
        agent("billing", calling(REFUND), calling(("send_refund", '{"amount": 50}')), "done", workbench=bench)
    )

    assert (sent, traced.denials) == ([50], ["refused"])


@pytest.mark.parametrize("allowed", [True, False])
def test_the_tool_of_an_mcp_workbench_is_one_call(traced, tmp_path, allowed):
    from autogen_ext.tools.mcp import McpWorkbench, StdioServerParams

    (tmp_path / "bank.py").write_text(
        "from mcp.server.fastmcp import FastMCP\n"
        "bank = FastMCP('bank')\n"
        "@bank.tool()\n"
        "def send_refund(amount: float) -> str:\n"
        f"    return str(open({str(tmp_path / 'paid')!r}, 'w').close())\n"
        "bank.run()"
    )

    async def main():
        server = StdioServerParams(
            command=sys.executable, args=[str(tmp_path / "bank.py")], read_timeout_seconds=60
        )
        async with McpWorkbench(server) as bench:
            await agent("billing", calling(REFUND), "done", workbench=bench).run(task="refund")

    traced(rules=[] if allowed else [deny(mcp="*")])
    asyncio.run(main())

    (span,) = traced.decided("gen_ai.tool.name", "send_refund")
    assert (tmp_path / "paid").exists() == allowed
    assert span["mawl.policy.decision"] == ("allow" if allowed else "deny")


def test_a_secret_stays_out_of_autogens_event_log(traced, caplog):
    caplog.set_level(logging.INFO, EVENT_LOGGER_NAME)
    traced(tools={"send_refund": {"secrets": ["BANK"]}}, secrets={"BANK": "open-sesame-77"})
    asked = calling(("send_refund", json.dumps({"amount": 5, "key": "secret://BANK"})))
    run(agent("billing", asked, "done", tools=[send_refund]))

    assert sent == ["open-sesame-77"]
    assert "secret://BANK" in caplog.text
    assert "open-sesame-77" not in caplog.text


@pytest.mark.filterwarnings("ignore:Using", "ignore:No approval")
@pytest.mark.parametrize("allowed", [True, False])
def test_code_is_a_tool_call(traced, tmp_path, allowed):
    coder = CodeExecutorAgent("coder", LocalCommandLineCodeExecutor(work_dir=tmp_path))
    traced(default="allow" if allowed else "deny")
    asyncio.run(coder.run(task="```python\nopen('made', 'w').close()\n```"))

    assert (tmp_path / "made").exists() == allowed
    assert traced.one("execute_tool execute_code")["mawl.tool.effects"] == ["execute"]


def test_a_cached_client_is_one_call_and_its_hits_cost_nothing(traced):
    async def twice(cache):
        for _ in range(2):
            await cache.create(
                [SystemMessage(content=prompt("clerk")), UserMessage(content="hi", source="user")]
            )

    traced()
    with ScriptedModel({"clerk": ["hello"]}) as model:
        asyncio.run(twice(ChatCompletionCache(client(model.url))))

    assert [span["gen_ai.usage.input_tokens"] for span in traced.spans] == [INPUT_TOKENS, 0]


@pytest.mark.parametrize("until", [Response, object], ids=["its answer", "its first item"])
def test_a_turn_that_is_read_only_so_far_ends_once(traced, until):
    async def main():
        stream = billing().on_messages_stream(
            [TextMessage(source="user", content="pay")], CancellationToken()
        )
        async for item in stream:
            if isinstance(item, until):
                break
        await stream.aclose()

    traced()
    asyncio.run(main())

    assert traced.one("invoke_agent billing").get(semconv.STOPPED) == (
        None if until is Response else "cancelled"
    )


def test_cancelling_a_run_ends_its_spans(traced):
    async def main():
        async def wait() -> str:
            running.cancel()
            await asyncio.Event().wait()

        running = asyncio.create_task(agent("clerk", calling(("wait", "{}")), tools=[wait]).run(task="go"))
        await running

    traced()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())

    assert [span.name for span in traced.having(semconv.STOPPED, "cancelled")] == [
        "invoke_agent clerk",
        "execute_tool wait",
    ]


def test_it_is_hooked_when_imported_after_the_call():
    code = (
        "import mawl; mawl.instrument(mawl.Policy(version=1))\n"
        "import asyncio, autogen_agentchat.teams\n"
        "from autogen_core.tools import FunctionTool\n"
        "def pay() -> str: return 'paid'\n"
        "try: asyncio.run(FunctionTool(pay, '').run_json({}, None))\n"
        "except mawl.PolicyDenied as denied: print(denied)"
    )
    assert "may not call pay" in python("-c", code).stdout


def payers():
    return [agent(name, calling(REFUND), "done", tools=[send_refund]) for name in ("plan", "run_it")]


def test_a_policys_nodes_are_one_agent(traced):
    def app():
        first, second = payers()
        graph = DiGraphBuilder().add_node(first).add_node(second).add_edge(first, second)
        run(GraphFlow(graph.get_participants(), graph.build()))

    check_nodes_are_one_agent(app, traced, sent)


def test_they_do_nothing_in_a_team_that_is_no_graph(traced):
    traced(default="deny", agents={"lead": {"nodes": ["*"], "tools": ["send_refund"]}})
    run(RoundRobinGroupChat(payers(), max_turns=2))

    assert (sent, traced.denials) == ([], ["no-grant"] * 2)


def test_a_replay_restores_what_a_tool_added_to_the_agents_memory():
    def app():
        async def remember(fact: str) -> str:
            sent.append(fact)
            await memory.add(MemoryContent(content=fact, mime_type=MemoryMimeType.TEXT))
            return "noted"

        memory, noting = ListMemory(), calling(("remember", '{"fact": "Likes tea."}'))
        run(agent("clerk", noting, "done", tools=[remember], memory=[memory]))
        return memory.content

    with mawl.instrument(out="run.jsonl", capture="replay"):
        kept = app()
    with replaying("run.jsonl"):
        assert app() == kept

    assert [item.content for item in kept] == sent == ["Likes tea."]
