"""One conversation with the Claude Code process. Its hooks come in tasks of their own, tied only by ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from mawl import gate
from mawl.gate import PolicyDenied, Position, contextmanager, is_staged, listed, report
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
    caller: str | None = None  # the id of the sub-agent that makes it
    has_started: bool = False  # the agent that it asks for


class Session:
    def __init__(self, servers: Mapping[str, Any], in_process: Mapping[str, Any], *, enforcing: bool) -> None:
        self._servers, self._in_process, self.enforcing = servers, in_process, enforcing
        self._own = gate.Passage()
        self._home = self._main = Position()
        self._answer: gate.Outcome | None = None
        self._hooked = self._is_root = self.is_bypassed = False
        self.uses: dict[str, Use] = {}
        self._origins: dict[str, tuple[gate.Passage, object]] = {}  # by agent: who started it, and its task
        self._agents: dict[str, gate.Passage | PolicyDenied] = {}

    @property
    def has_agents(self) -> bool:
        """Whether any sub-agent is running."""
        return bool(self._agents)

    async def open(self) -> None:
        if self._home.task.agent is None:
            self._is_root = not isinstance(self._home.call, gate.ToolCall)
            self._own = await gate.abegin(calls.Agent(MAIN))
            with self._own.active():
                self._home = self._main = Position()

    def next_turn(self) -> None:
        here = Position()
        self._main, self._answer = here if here.task.agent else self._home, None

    def hear(self, prompt: Json) -> None:
        """Inside an agent of the app's, a prompt may be a model's words."""
        if self._main is self._home and self._is_root:
            with self._main.active():
                gate.user_input(prompt)

    def close(self) -> None:
        left = [*(use.passage for use in self.uses.values()), *self._agents.values()]
        for passage in reversed(left):
            if isinstance(passage, gate.Passage):
                passage.fail(GeneratorExit())
        self._own.finish(self._answer) if self._answer else self._own.fail(GeneratorExit())
        self.uses, self._origins, self._agents = {}, {}, {}

    # Tool calls

    async def decide(self, asked: Json) -> Use:
        """The app's hooks run beside ours, and whichever comes first opens the call."""
        self._hooked = True
        if use := self.uses.get(asked["tool_use_id"]):
            await use.decided.wait()
            return use
        use = self.uses[asked["tool_use_id"]] = Use(calls.Tool(str(asked.get("tool_name")), {}))
        use.caller = asked.get("agent_id")
        try:
            with self._refusing(use), (await self._agent(asked)).active():
                use.call = calls.tool(asked, self._servers, self._in_process)
                use.passage = await gate.abegin(use.call)
        finally:
            use.decided.set()
        return use

    async def decide_again(self, use: Use, arguments: Json) -> None:
        if use.refusal is None and arguments != use.call.arguments:
            use.rewrites += 1
            rewritten = replace(use.call, arguments=arguments)
            vars(rewritten)["layer"] = f"{calls.LAYER}.{use.rewrites}"  # a layer joins a call only once
            with self._refusing(use), use.passage.active():
                await gate.abegin(rewritten)

    @contextmanager
    def _refusing(self, use: Use) -> Iterator[None]:
        """An error must become a refusal: out of a hook, it would let the tool run."""
        try:
            yield
        except Exception as error:
            if isinstance(error, PolicyDenied) or is_staged(error):
                use.refusal = error
            else:
                report("deciding a call", error, outcome=f"the call {self._fate}")
                use.refusal = gate.engine_error(error, use.call.name) if self.enforcing else None
            if use.refusal:
                use.passage.fail(use.refusal)

    @property
    def _fate(self) -> str:
        return "is refused" if self.enforcing else "goes on"

    def end(self, use_id: str, result: object) -> PolicyDenied | None:
        """Gives the refusal, if the result may not be passed on."""
        if use := self.uses.pop(use_id, None):
            try:
                use.passage.finish(result)
            except PolicyDenied as denied:
                return denied
            except Exception as error:
                report("checking a result", error, outcome=f"the result {self._fate}")
                return gate.engine_error(error, use.call.name) if self.enforcing else None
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
            origin, task = self._origins.get(agent_id) or self._origin_by_type(told["agent_type"])
            try:
                with origin.active():
                    self._agents[agent_id] = await gate.abegin(calls.Agent(told["agent_type"], task))
            except PolicyDenied as denied:
                self._agents[agent_id] = denied
        if isinstance(found := self._agents[agent_id], PolicyDenied):
            raise found
        return found

    def _origin_by_type(self, name: str) -> tuple[gate.Passage, object]:
        """Early releases say which call has started a background agent only once that call has ended."""
        asking = [u for u in self.uses.values() if u.call.target == name and not (u.refusal or u.has_started)]
        if len({use.caller for use in asking}) != 1:
            return self._main, None
        asking[0].has_started = True
        return asking[0].passage, asking[0].call.arguments.get("prompt")

    # The messages on their way to the app, for what no hook tells

    def note(self, frame: Json) -> None:
        match frame:
            case {"subtype": "task_started", "task_id": agent_id, "tool_use_id": use_id}:
                if use := self.uses.get(use_id):
                    use.has_started = True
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
                self._answer = gate.Outcome(error=type(frame.get("exception", Exception())).__name__)
