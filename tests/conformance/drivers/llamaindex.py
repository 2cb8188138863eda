"""LlamaIndex: a delegate is a tool that runs an agent, and agents that hand off are an AgentWorkflow."""

import asyncio
import inspect
import os
import ssl

import openai
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from llama_index.llms.openai_like import OpenAILike

from conformance.team import Driver, overlap
from support.model import MODEL, prompt

os.environ.pop("TIKTOKEN_CACHE_DIR", None)  # so that it uses its bundled vocabulary, and downloads none
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
NO_KEEPALIVE = type(openai.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)  # a run has its own loop
CAN_WAIT = "streaming" in FunctionAgent.model_fields  # for a whole reply; an old release always streams


def http():
    return openai.DefaultAsyncHttpxClient(verify=NO_TLS, limits=NO_KEEPALIVE)


class Parallel(OpenAILike):
    """Before 0.14.6 an agent that does not stream leaves this option out, and gets only the first call."""

    async def achat_with_tools(self, *args, **options):
        return await super().achat_with_tools(*args, **{"allow_parallel_tool_calls": True, **options})


def llm(url):
    return Parallel(
        model=MODEL,
        api_base=url,
        api_key="none",
        context_window=32000,
        is_chat_model=True,
        is_function_calling_model=True,
        max_retries=0,
        additional_kwargs={"stream_options": {"include_usage": True}},
        async_openai_client=openai.AsyncOpenAI(
            base_url=url, api_key="none", max_retries=0, http_client=http()
        ),
    )


def asking(agent):
    async def ask(input: str) -> str:
        return str(await agent.run(user_msg=input))

    return FunctionTool.from_defaults(ask, name=f"ask_{agent.name}")


async def mcp_tools(url):
    from llama_index.tools.mcp import BasicMCPClient, McpToolSpec

    options = {"http_client": http()} if "http_client" in inspect.signature(BasicMCPClient).parameters else {}
    return await McpToolSpec(BasicMCPClient(url, **options)).to_tool_list_async()


class LlamaIndex(Driver):
    modes = ("async", "stream")  # its agents have no synchronous API
    if not CAN_WAIT:
        unsupported = {
            "test_faults_in_a_delegate_and_its_model_reach_the_agent_that_asked": (
                "an old release's agents always stream, and no text is injected into a stream"
            ),
        }

    def keep(self, url, change):
        async def reserve(ctx: Context, item: str) -> str:
            """Reserve an item."""
            await overlap(item)
            if hasattr(ctx.store, "edit_state"):
                async with ctx.store.edit_state() as state:
                    change(state["state"], item)
            else:
                change(await ctx.store.get("state"), item)
            return "reserved"

        async def run():
            options = {"system_prompt": prompt("clerk"), "initial_state": {"items": []}}
            clerk = FunctionAgent(name="clerk", llm=llm(url), tools=[reserve], **options)
            await clerk.run(user_msg="Reserve.", ctx=(ctx := Context(clerk)))
            return await ctx.store.get("state")

        return asyncio.run(run())

    def build(self, lead, url):
        model, agents, team = llm(url), [], [lead]

        def make(member):
            agent = FunctionAgent(
                name=member.name,
                description=prompt(member.name).replace("You are", "Ask"),
                system_prompt=prompt(member.name),
                llm=model,
                tools=[
                    *member.tools,
                    *(asking(make(other)) for other in member.asks),
                    *(asyncio.run(mcp_tools(member.mcp_url)) if member.mcp_url else ()),
                ],
                can_handoff_to=[other.name for other in member.hands_off_to],
            )
            agents.append(agent)
            return agent

        for member in team:
            team += [m for m in member.hands_off_to if not any(m is known for known in team)]
        top = AgentWorkflow([*map(make, team)], root_agent=lead.name) if team[1:] else make(lead)

        async def run(question, mode):
            for agent in agents if CAN_WAIT else ():
                agent.streaming = mode == "stream"
            handler = top.run(user_msg=question)
            if mode == "stream":
                async for _ in handler.stream_events():
                    pass
            return str(await handler)

        return lambda question, mode: asyncio.run(run(question, mode))

    def transfer(self, agent):
        return "handoff", {"to_agent": agent, "reason": "It is theirs to do."}


DRIVER = LlamaIndex()
