"""The review chain: five agents on a plain loop. Only the model is scripted."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Mapping
from typing import Any

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from opentelemetry import trace

import mawl
from mawl import gate
from mawl.content import encode
from mawl.demo.replies import MODEL
from mawl.demo.scripts import QUESTION, Script, Step
from mawl.gate import messages


@mawl.tool
def check_calendar(month: str) -> str:
    return f"No sale ran in {month}."


@mawl.tool
def estimate_loss(minutes: int, failure_rate: float) -> str:
    if minutes <= 0:
        raise ValueError("an outage has to have a length")
    return f"about {minutes * failure_rate * 900:,.0f} USD"


@mawl.tool
def check_claims(draft: str) -> str:
    return f"{sum(word[0].isdigit() for word in draft.split())} figures were checked"


@mawl.tool
def grade(review: str) -> str:
    return "A" if "holds" in review else "D"


@mawl.tool
def publish(text: str) -> str:
    return f"Published: {text}"


TOOLS: dict[str, Any] = {
    tool.__name__: tool for tool in (check_calendar, estimate_loss, check_claims, grade, publish)
}


class ScriptedCall(gate.ModelCall):
    """Counts four bytes as a token."""

    def __init__(self, history: list[messages.Message]) -> None:
        super().__init__(MODEL, "scripted")
        self.history = history

    def given(self) -> object:
        return self.history

    def read(self, result: messages.Message) -> gate.Outcome:
        return messages.reply([result], gate.Usage(len(encode(self.history)) // 4, len(encode(result)) // 4))


def _say(step: Step, known: Mapping[str, str]) -> messages.Message:
    def fill(value: object) -> object:
        return value.format_map(known) if isinstance(value, str) else value

    if isinstance(step, str):
        return messages.message("assistant", [messages.text(fill(step))], "stop")
    calls = [messages.tool_call(None, name, {k: fill(v) for k, v in given.items()}) for name, given in step]
    return messages.message("assistant", calls, "tool_calls")


class _Team:
    def __init__(self, script: Script, library: ClientSession) -> None:
        self.script, self.library = script, library

    async def ask(self, name: str, task: str) -> str:
        @mawl.agent(name=name)
        async def agent(task: str) -> str:
            history, known = [messages.message("user", [messages.text(task)])], {"task": task}
            steps = iter(self.script[name])
            while True:
                reply = gate.run(ScriptedCall([*history]), lambda: _say(next(steps), known))
                if reply["finish_reason"] == "stop":
                    return str(reply["parts"][0]["content"])
                results = await asyncio.gather(*(self.use(c["name"], c["arguments"]) for c in reply["parts"]))
                known.update(zip((call["name"] for call in reply["parts"]), results, strict=True))
                history += [
                    reply,
                    messages.message("tool", (messages.tool_response(None, r) for r in results)),
                ]

        return await agent(task)

    async def use(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            if name in self.script:
                return await self.ask(name, **arguments)
            if name in TOOLS:
                return str(TOOLS[name](**arguments))
            return str(messages.field((await self.library.call_tool(name, arguments)).content[0], "text"))
        except (ValueError, mawl.PolicyDenied) as error:
            return f"Error: {error}"


async def run(*scripts: Script) -> list[str]:
    """Run the team once for each script. Returns the trace ids."""
    server = StdioServerParameters(command=sys.executable, args=["-m", "mawl.demo.library"])
    traces = []
    async with stdio_client(server) as (reader, writer), ClientSession(reader, writer) as library:
        await library.initialize()
        for script in scripts:
            with mawl.scope():
                traces.append(trace.format_trace_id(trace.get_current_span().get_span_context().trace_id))
                await _Team(script, library).ask("orchestrator", QUESTION)
    return traces
