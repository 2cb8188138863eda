"""CrewAI: a crew of one task. A hand-off is a delegation tool whose result is the final answer."""

import asyncio
import os
import ssl
import tempfile

import httpx
from crewai import Agent, Crew, Task
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.mcp import MCPServerHTTP
from crewai.tools import tool
from crewai.tools.agent_tools.delegate_work_tool import DelegateWorkTool
from crewai.tools.mcp_native_tool import MCPNativeTool
from openai import AsyncOpenAI, OpenAI

from conformance.team import Driver
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
STORAGE = tempfile.TemporaryDirectory()  # CrewAI would make a folder under the home directory for each test
os.environ["CREWAI_STORAGE_DIR"] = STORAGE.name


class MCPTool(MCPNativeTool):
    def _run(self, **arguments):
        """CrewAI's own makes the call in an `except` block, whose error comes back on disconnecting."""
        return asyncio.run(self._run_async(**arguments))


def mcp_tools(holder, url):
    found = holder.get_mcp_tools([MCPServerHTTP(url=url)])
    for each in found:
        object.__setattr__(each, "__class__", MCPTool)
    return found


class ScriptedLLM(OpenAICompletion):
    def _build_sync_client(self):
        return OpenAI(**self._get_client_params(), http_client=httpx.Client(verify=NO_TLS))

    def _build_async_client(self):
        http = httpx.AsyncClient(verify=NO_TLS, limits=httpx.Limits(max_keepalive_connections=0))
        return AsyncOpenAI(**self._get_client_params(), http_client=http)


def scripted_llm(url, kind=ScriptedLLM):
    return kind(model=MODEL, provider="openai", base_url=url, api_key="none", max_retries=0)


def agent(role, llm, **options):
    return Agent(
        role=role, goal="Help.", backstory=prompt(role), llm=llm, **{"max_retry_limit": 0, **options}
    )


class CrewAI(Driver):
    modes = ("sync", "async", "stream")
    unsupported = dict.fromkeys(
        ["test_a_hand_back_is_no_loop_and_no_deeper", "test_concurrent_runs_of_one_delegate_replay"],
        "CrewAI refuses to start an agent that is already running",
    )

    def build(self, lead, url):
        llm, agents = scripted_llm(url), {}

        def add(member):
            if member.name not in agents:
                built = agents[member.name] = agent(member.name, llm, tools=[*map(tool, member.tools)])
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
            task = Task(description=question, expected_output="One line.", agent=agents[lead.name])
            crew = Crew(agents=[*agents.values()], tasks=[task], stream=mode == "stream", tracing=False)
            output = asyncio.run(crew.akickoff()) if mode == "async" else crew.kickoff()
            if mode == "stream":
                list(output)
                output = output.result
            return output.raw

        add(lead)
        return run

    def ask(self, agent, task):
        return "delegate_work_to_coworker", {"coworker": agent, "task": task, "context": ""}

    def transfer(self, agent):
        return f"transfer_to_{agent}", {"coworker": agent, "task": "Take over the refund.", "context": ""}


DRIVER = CrewAI()
