"""CrewAI: a crew of one task. A hand-off is a delegation tool whose result is the final answer."""

import asyncio
import inspect
import json
import os
import ssl
import tempfile
import threading

import httpx
from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, start
from crewai.tools import tool
from crewai.tools.agent_tools.delegate_work_tool import DelegateWorkTool
from openai import AsyncOpenAI, OpenAI
from pydantic import create_model

from conformance.team import Driver
from support.frameworks import has
from support.model import MODEL, Fail, ScriptedModel, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
STORAGE = tempfile.TemporaryDirectory()  # CrewAI would make a folder under the home directory for each test
os.environ["CREWAI_STORAGE_DIR"] = STORAGE.name
UNSUPPORTED = [
    (
        "crewai",
        "CrewAI refuses to start an agent that is already running",
        "test_a_hand_back_is_no_loop_and_no_deeper",
        "test_concurrent_runs_of_one_delegate_replay",
    ),
    (
        "crewai<1.9",
        "ReAct has the tools, their calls and their results in the prompt's text",
        "test_a_divergence_holds_though_the_framework_and_the_app_swallow_it",
        "test_a_model_span_names_its_model_its_tools_and_the_results_it_was_given",
        "test_content_is_recorded_in_the_conventions_form",
    ),
    (
        "crewai<1.9",
        "ReAct calls a tool that raises six times",
        "test_a_failing_tool_is_recorded_as_failed_and_the_run_goes_on",
        "test_an_exact_replay_asks_no_model_runs_no_tool_and_gives_the_same_answer",
        "test_faults_in_tools_reach_the_model_and_the_run_goes_on",
    ),
    (
        "crewai<1.9",
        "ReAct does not make the same call twice in a row",
        "test_a_monitor_stops_the_run",
        "test_equal_mcp_calls_look_equal",
        "test_faults_in_a_delegate_and_its_model_reach_the_agent_that_asked",
        "test_repeats_and_duplicates_show_with_no_content",
    ),
    (
        "crewai<1.4",
        "CrewAI has no `MCPServerHTTP`",
        "test_a_denied_mcp_tool_never_reaches_its_server",
        "test_a_rule_can_grant_a_whole_mcp_server",
        "test_an_mcp_result_taints_unless_its_server_is_trusted",
        "test_an_mcp_tool_is_one_call_that_names_its_server",
        "test_an_mcp_tools_field_vouches_for_the_argument_of_another",
        "test_an_mcp_tool_is_served_and_the_policy_still_knows_its_server",
        "test_an_overlay_stands_in_for_an_mcp_tool",
    ),
]


def mcp_tools(holder, url):
    from crewai.mcp import MCPServerHTTP
    from crewai.tools.mcp_native_tool import MCPNativeTool

    class MCPTool(MCPNativeTool):
        def _run(self, **arguments):
            """CrewAI's own makes the call in an `except` block, whose error comes back on disconnecting."""
            return asyncio.run(self._run_async(**arguments))

    found = holder.get_mcp_tools([MCPServerHTTP(url=url)])
    for each in found:
        object.__setattr__(each, "__class__", MCPTool)
    return found


def scripted_llm(url):
    if not has("crewai>=1"):
        return LLM(model=f"openai/{MODEL}", base_url=url, api_key="none", max_retries=0)
    from crewai.llms.providers.openai.completion import OpenAICompletion

    class ScriptedLLM(OpenAICompletion):
        def _build_sync_client(self):
            return OpenAI(**self._get_client_params(), http_client=httpx.Client(verify=NO_TLS))

        def _build_async_client(self):
            http = httpx.AsyncClient(verify=NO_TLS, limits=httpx.Limits(max_keepalive_connections=0))
            return AsyncOpenAI(**self._get_client_params(), http_client=http)

    return ScriptedLLM(model=MODEL, provider="openai", base_url=url, api_key="none", max_retries=0)


class OneCallAtATime(ScriptedModel):
    """Before 1.10 CrewAI makes one call for each reply, and before 1.9 it reads that from ReAct's text."""

    def next_step(self, body):
        step = super().next_step(body)
        if isinstance(step, Fail):
            return step
        answer, calls = step
        if calls:
            # Only the last call has the id that takes the script on to its next step.
            mark = calls[0][0].replace("call_", "part_").rsplit("_", 2)[0]
            said = json.dumps(body["messages"])
            made = sum(f"{mark}_{n}" in said for n in range(len(calls)))
            calls = [calls[made] if made == len(calls) - 1 else (f"{mark}_{made}", *calls[made][1:])]
        if has("crewai>=1.9"):
            return answer, calls
        if calls:
            return "Thought: {}\nAction: {}\nAction Input: {}".format(*calls[0]), []
        return f"Thought: done\nFinal Answer: {answer}", []


def agent(role, llm, **options):
    return Agent(
        role=role, goal="Help.", backstory=prompt(role), llm=llm, **{"max_retry_limit": 0, **options}
    )


def as_tool(function):
    made = tool(function)
    if has("crewai<1.7.2"):  # whose own schema leaves out the function's defaults
        parameters = inspect.signature(function).parameters.values()
        fields = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
        made.args_schema = create_model(made.name, **fields)
    return made


def wait_for_event_handlers():
    """They run in a pool, with a copy of their call's context, and these releases do not wait for them."""
    if has("crewai>=1,<1.9"):
        from crewai.events import crewai_event_bus

        pool = crewai_event_bus._sync_executor
        all_idle = threading.Barrier(pool._max_workers)
        list(pool.map(all_idle.wait, [60] * all_idle.parties))


class CrewAI(Driver):
    # Streaming in 1.6 to 1.9 loses a reply's tokens or its tool calls. `test_crewai.py` tries it there.
    modes = ("sync", "async", "stream") if has("crewai>=1.10") else ("sync", "async")
    model = ScriptedModel if has("crewai>=1.10") else OneCallAtATime
    unsupported = {  # noqa: RUF012
        test: reason for releases, reason, *tests in UNSUPPORTED if has(releases) for test in tests
    }

    def keep(self, url, change):
        class Reserving(Flow):
            @start()
            def work(self):
                def reserve(item: str) -> str:
                    """Reserve an item."""
                    change(self.state["kept"], item)
                    return "reserved"

                self.state["kept"] = {"items": []}
                clerk = agent("clerk", scripted_llm(url), tools=[as_tool(reserve)], cache=False)
                task = Task(description="Reserve.", expected_output="One line.", agent=clerk)
                Crew(agents=[clerk], tasks=[task], cache=False, tracing=False).kickoff()

        (flow := Reserving()).kickoff()
        wait_for_event_handlers()
        return flow.state["kept"]

    def build(self, lead, url):
        llm, agents = scripted_llm(url), {}

        def add(member):
            if member.name not in agents:
                built = agents[member.name] = agent(
                    member.name, llm, tools=[*map(as_tool, member.tools)], cache=False
                )
                if member.asks:
                    built.tools.append(DelegateWorkTool(agents=[*map(add, member.asks)], description="Ask."))
                for other in member.hands_off_to:
                    name = f"transfer_to_{other.name}"
                    built.tools.append(
                        DelegateWorkTool(
                            name=name, agents=[add(other)], description=name, result_as_answer=True
                        )
                    )
                if member.mcp_url:
                    for found in mcp_tools(built, member.mcp_url):
                        found.name = found.original_tool_name  # CrewAI's own has the port in it
                        built.tools.append(found)
            return agents[member.name]

        def run(question, mode):
            if has("crewai>=1.8,<1.14.7"):  # whose agents go on with their last conversation
                for used in filter(None, (each.agent_executor for each in agents.values())):
                    used.messages.clear()
            task = Task(description=question, expected_output="One line.", agent=agents[lead.name])
            options = {"stream": mode == "stream", "cache": False, "tracing": False}
            crew = Crew(agents=[*agents.values()], tasks=[task], **options)
            akickoff = crew.akickoff if has("crewai>=1.7") else crew.kickoff_async
            output = asyncio.run(akickoff()) if mode == "async" else crew.kickoff()
            if mode == "stream":
                list(output)
                output = output.result
            wait_for_event_handlers()
            return output.raw.partition("\n\n\nYou ONLY have")[0]  # ReAct adds this to every third result

        add(lead)
        return run

    def ask(self, agent, task):
        return "delegate_work_to_coworker", {"coworker": agent, "task": task, "context": ""}

    def transfer(self, agent):
        return f"transfer_to_{agent}", {"coworker": agent, "task": "Take over the refund.", "context": ""}


DRIVER = CrewAI()
