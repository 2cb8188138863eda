"""Pieces for LangGraph tests: a scripted chat model that needs no server, and a tool with a side effect."""

import asyncio
import json
from pathlib import Path

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool

from support.frameworks import has

ASK = {"messages": [("user", "Refund my order, please.")]}
USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}


async def drain(items):
    return [item async for item in items]


WAYS = {
    "invoke": lambda runnable, given: runnable.invoke(given),
    "ainvoke": lambda runnable, given: asyncio.run(runnable.ainvoke(given)),
    "stream": lambda runnable, given: list(runnable.stream(given)),
    "astream": lambda runnable, given: asyncio.run(drain(runnable.astream(given))),
    "astream_events": lambda runnable, given: asyncio.run(
        drain(runnable.astream_events(given, version="v2"))
    ),
    "batch": lambda runnable, given: runnable.batch([given]),
    "abatch": lambda runnable, given: asyncio.run(runnable.abatch([given])),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))


def create_agent(model, tools, **options):
    """The prebuilt agent of the installed release."""
    if has("langchain>=1.0.0a14"):
        from langchain.agents import create_agent

        return create_agent(model, tools, **options)
    from langgraph.prebuilt import create_react_agent

    return create_react_agent(model, tools, prompt=options.pop("system_prompt", None), **options)


class Scripted(BaseChatModel):
    """Each step is a list of (tool, arguments). After the last, it says "All done."."""

    model: str = "scripted"
    steps: list = []  # noqa: RUF012 - pydantic copies it

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _reply(self, messages):
        asked = [m.tool_calls[0]["id"] for m in messages if getattr(m, "tool_calls", None)]
        turn = sum(call_id.startswith(self.model) for call_id in asked)
        step = self.steps[turn] if turn < len(self.steps) else []
        calls = [{"name": n, "args": a, "id": f"{self.model}-{turn}-{i}"} for i, (n, a) in enumerate(step)]
        return {"content": "" if calls else "All done.", "tool_calls": calls, "usage_metadata": USAGE}

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**self._reply(messages)))])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        yield ChatGenerationChunk(message=AIMessageChunk(content=""))
        yield ChatGenerationChunk(message=AIMessageChunk(**self._reply(messages)))


def model(name, *steps):
    return Scripted(model=name, steps=list(steps))


def paying(*amounts):
    """One step, with a call for each amount."""
    return [("refund", {"amount": amount}) for amount in amounts]


@tool
def refund(amount: float) -> str:
    """Send money back."""
    with Path("refunds").open("a") as file:
        print(amount, file=file)
    return "sent"


def refunds():
    return (
        [json.loads(line) for line in Path("refunds").read_text().split()] if Path("refunds").exists() else []
    )
