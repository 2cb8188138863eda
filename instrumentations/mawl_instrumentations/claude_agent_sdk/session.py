"""One conversation with the Claude Code process. Its hooks come in tasks of their own, tied only by ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from mawl import gate
from mawl.gate.control import Position
from mawl.gate.interceptors import is_staged
from mawl.gate.messages import listed
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.claude_agent_sdk import calls
from mawl_instrumentations.claude_agent_sdk.calls import Json

MAIN = "claude"  # the agent of a session that no agent of the app's has started


@dataclass
class Use:
    """A tool call, from its first hook to its result."""

    call: calls.Tool
    passage: gate.Passage = field(default_factory=gate.Passage)
    refusal: Exception | None = None
    decided: anyio.Event = field(default_factory=anyio.Event)
    rewrites: int = 0


class Session:
    def __init__(self, servers: Mapping[str, Any], in_process: Mapping[str, Any]) -> None:
        self._servers, self._in_process = servers, in_process
        self._own = gate.Passage()
        self._home = self._main = Position()
        self._answer: gate.Outcome | None = None
        self._hooked = self.is_bypassed = False
        self.uses: dict[str, Use] = {}
        self._origins: dict[str, tuple[gate.Passage, object]] = {}  # by agent: who started it, and its task
        self._agents: dict[str, gate.Passage | PolicyDenied] = {}

    async def open(self) -> None:
        if self._home.task.agent is None:
            self._own = await gate.abegin(calls.Agent(MAIN))
            with self._own.active():
                self._home = self._main = Position()

    def next_turn(self) -> None:
        here = Position()
        self._main, self._answer = here if here.task.agent else self._home, None

    def close(self) -> None:
        left = [*(use.passage for use in self.uses.values()), *self._agents.values()]
        for passage in reversed(left):
            if isinstance(passage, gate.Passage):
                passage.fail(GeneratorExit())
        self._own.finish(self._answer) if self._answer else self._own.fail(GeneratorExit())

    # Tool calls

    async def decide(self, asked: Json) -> Use:
        """The app's hooks run beside ours, and whichever comes first opens the call."""
        self._hooked = True
        if use := self.uses.get(asked["tool_use_id"]):
            await use.decided.wait()
            return use
        use = self.uses[asked["tool_use_id"]] = Use(calls.tool(asked, self._servers, self._in_process))
        try:
            with _refusing(use), (await self._agent(asked)).active():
                use.passage = await gate.abegin(use.call)
        finally:
            use.decided.set()
        return use

    async def decide_again(self, use: Use, arguments: Json) -> None:
        if use.refusal is None and arguments != use.call.arguments:
            use.rewrites += 1
            rewritten = replace(use.call, arguments=arguments)
            vars(rewritten)["layer"] = f"{calls.LAYER}.{use.rewrites}"  # a layer joins a call only once
            with _refusing(use), use.passage.active():
                await gate.abegin(rewritten)

    def end(self, use_id: str, result: object) -> PolicyDenied | None:
        """Gives the refusal, if the result may not be passed on."""
        try:
            if use := self.uses.pop(use_id, None):
                use.passage.finish(result)
        except PolicyDenied as denied:
            return denied
        return None

    # Sub-agents

    async def start_agent(self, told: Json) -> None:
        """No hook can stop a sub-agent here, so one that is refused has each of its tools refused."""
        with suppress(PolicyDenied):
            await self._agent(told)

    def stop_agent(self, agent_id: str, outcome: gate.Outcome) -> None:
        if isinstance(passage := self._agents.pop(agent_id, None), gate.Passage):
            passage.finish(outcome)

    async def _agent(self, told: Json) -> gate.Passage:
        if (agent_id := told.get("agent_id")) is None:
            return self._main
        if agent_id not in self._agents:
            origin, task = self._origins.get(agent_id, (self._main, None))
            try:
                with origin.active():
                    self._agents[agent_id] = await gate.abegin(calls.Agent(told["agent_type"], task))
            except PolicyDenied as denied:
                self._agents[agent_id] = denied
        if isinstance(found := self._agents[agent_id], PolicyDenied):
            raise found
        return found

    # The messages on their way to the app, for what no hook tells

    def note(self, frame: Json) -> None:
        match frame:
            case {"subtype": "task_started", "task_id": agent_id, "tool_use_id": use_id}:
                if use := self.uses.get(use_id):
                    self._origins[agent_id] = use.passage, frame.get("prompt")
            case {"subtype": "task_notification", "task_id": agent_id, "status": status}:
                error = None if status == "completed" else str(status)
                self.stop_agent(agent_id, gate.Outcome(frame.get("summary"), error))
            case {"type": "user", "message": {"content": blocks}}:
                for block in listed(blocks):  # a call that the app's own permissions turned down ends here
                    if block.get("type") == "tool_result":
                        error = "tool_error" if block.get("is_error") else None
                        self.is_bypassed |= not (error or self._hooked)
                        self.end(block["tool_use_id"], gate.Outcome(block.get("content"), error))
            case {"type": "result"}:
                failure = frame.get("subtype") if frame.get("subtype") != "success" else "api_error"
                self._answer = gate.Outcome(frame.get("result"), failure if frame.get("is_error") else None)
            case {"type": "error"}:
                self._answer = gate.Outcome(error=type(frame.get("exception")).__name__)


@contextmanager
def _refusing(use: Use) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # An overlay's or a fault's error must be a refusal too: out of a hook, it would let the tool run.
        if not (isinstance(error, PolicyDenied) or is_staged(error)):
            raise
        use.refusal = error
        use.passage.fail(error)
