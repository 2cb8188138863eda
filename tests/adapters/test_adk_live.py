"""ADK's live sessions, which have ways of their own to run a tool. The model is scripted."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from google.adk.agents import LiveRequestQueue, LlmAgent
from google.adk.agents.run_config import RunConfig, ToolThreadPoolConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.adk.runners import InMemoryRunner
from google.genai import types

from support.traced import deny

WAYS = ["plain", "streaming", "sync in a thread", "async in a thread"]


class Connection(BaseLlmConnection):
    """Asks for one refund, and keeps what it is told of it."""

    def __init__(self, key):
        self.unasked, self.told = [key], asyncio.Queue()

    async def receive(self):
        if self.unasked:
            asked = types.Part.from_function_call(name="send_refund", args={"key": self.unasked.pop()})
            yield LlmResponse(content=types.ModelContent([asked]))
        await asyncio.Event().wait()

    async def send_content(self, content, **_):
        if "pending" not in (told := content.model_dump_json()):
            self.told.put_nowait(told)

    async def close(self, *_, **__):
        pass

    send_history = send_realtime = send_context_update = close


def tool_for(way, ran):
    def sync(key: str):
        ran.append(key)
        return {"sent with": key}

    async def plain(key: str):
        return sync(key)

    async def streaming(key: str):
        yield sync(key)

    tool = {"streaming": streaming, "sync in a thread": sync}.get(way, plain)
    tool.__name__ = "send_refund"
    return tool


async def session(way, key, ran):
    connection = Connection(key)

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            raise NotImplementedError

        @asynccontextmanager
        async def connect(self, llm_request):
            yield connection

    runner = InMemoryRunner(
        LlmAgent(name="billing", model=Scripted(model="live"), tools=[tool_for(way, ran)])
    )
    runner.auto_create_session = True
    config = RunConfig(tool_thread_pool_config=ToolThreadPoolConfig() if "thread" in way else None)

    async def listen():
        queue = LiveRequestQueue()
        events = runner.run_live(user_id="u", session_id="s", live_request_queue=queue, run_config=config)
        async with aclosing(events):
            async for _ in events:
                pass

    listening = asyncio.create_task(listen())
    try:
        return await asyncio.wait_for(connection.told.get(), 60)
    finally:
        listening.cancel()
        await asyncio.wait([listening])


@pytest.mark.parametrize("way", WAYS)
def test_a_denied_tool_does_not_run(traced, way):
    traced(rules=[deny("closed today", tool="send_refund")])

    assert "closed today" in asyncio.run(session(way, "k", ran := []))
    assert (ran, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize("way", WAYS)
def test_a_granted_tool_is_one_call_and_keeps_its_secret(traced, way):
    traced(
        default="deny",
        agents={"billing": {"tools": ["send_refund"], "budget": {"tool_calls": 1}}},
        tools={"send_refund": {"secrets": ["BANK"]}},
        secrets={"BANK": "open-sesame"},
    )
    told = asyncio.run(session(way, "secret://BANK", ran := []))

    assert (ran, traced.denials) == (["open-sesame"], [])
    assert "secret://BANK" in told
    assert "open-sesame" not in told
