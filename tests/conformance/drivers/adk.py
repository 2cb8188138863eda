"""Google ADK: a delegate is an AgentTool, and a hand-off is a transfer to a sub-agent or back."""

import asyncio
import ssl
from unittest import mock

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic import BaseModel

from conformance.team import Driver, overlap
from support.frameworks import has
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test


def model_at(url):
    http = DefaultAsyncHttpxClient(verify=NO_TLS, headers={"Connection": "close"})
    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    if has("google-adk>=2.10"):
        from google.adk.integrations.openai import OpenAILlm

        return OpenAILlm(model=MODEL, client=client)
    from google.adk.models.lite_llm import LiteLlm

    return LiteLlm(MODEL, custom_llm_provider="openai", client=client, api_key="none", max_retries=0)


def report_failure(tool, args, tool_context, error):
    return {"error": str(error)} if isinstance(error, LookupError) else None


def as_json(tool, args, tool_context, tool_response):
    """OpenAILlm cannot send a Pydantic model."""
    return tool_response.model_dump(mode="json") if isinstance(tool_response, BaseModel) else None


def converse(root, question, mode="async"):
    """The events of one turn in a new session."""
    runner = InMemoryRunner(root, app_name="desk")
    runner.auto_create_session = True
    turn = {
        "user_id": "customer",
        "session_id": "chat",
        "new_message": types.UserContent(question),
        "run_config": RunConfig(streaming_mode=StreamingMode.SSE if mode == "stream" else StreamingMode.NONE),
    }

    async def collect():
        async with runner:
            return [event async for event in runner.run_async(**turn)]

    if mode != "sync":
        return asyncio.run(collect())
    with mock.patch("threading.excepthook") as died:  # older releases leave a run's error in its thread
        events = list(runner.run(**turn))
    if died.called:
        raise died.call_args.args[0].exc_value
    return events


class Adk(Driver):
    if not has("google-adk>=2.10"):
        unsupported = {
            "test_other_spans_nest_around_and_inside": "Before 2.10, `Runner.run` does not take the app's "
            "span into its thread. test_adk.py has the other ways to run."
        }

    def keep(self, url, change):
        kept = {}

        async def reserve(item: str, tool_context) -> str:
            """Reserve an item."""
            await overlap(item)
            tool_context.state["kept"] = tool_context.state.get("kept") or {"items": []}
            change(tool_context.state["kept"], item)
            return "reserved"

        def read(callback_context):
            kept.update(callback_context.state.get("kept", {}))

        options = {"instruction": prompt("clerk"), "tools": [reserve], "after_agent_callback": read}
        converse(LlmAgent(name="clerk", model=model_at(url), **options), "Reserve.")
        return kept

    def build(self, lead, url):
        model, built = model_at(url), set()

        def agent(member):
            built.add(member.name)
            servers = [StreamableHTTPConnectionParams(url=member.mcp_url)] if member.mcp_url else []
            return LlmAgent(
                name=member.name,
                model=model,
                instruction=prompt(member.name),
                tools=[
                    *member.tools,
                    *(AgentTool(agent(other)) for other in member.asks),
                    *(McpToolset(connection_params=server) for server in servers),
                ],
                sub_agents=[agent(other) for other in member.hands_off_to if other.name not in built],
                on_tool_error_callback=report_failure,
                after_tool_callback=as_json,
            )

        root = agent(lead)
        return lambda question, mode: converse(root, question, mode)[-1].content.parts[0].text

    def ask(self, agent, task):
        return agent, {"request": task}

    def transfer(self, agent):
        return "transfer_to_agent", {"agent_name": agent}


DRIVER = Adk()
