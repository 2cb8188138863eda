"""A workflow's agents, built on Pydantic AI. Layouts, steps and patterns only arrange calls to them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pydantic_ai
from pydantic_ai import messages
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed, UnexpectedModelBehavior, UsageLimitExceeded

from mawl import gate, semconv
from mawl.decisions import denial_in
from mawl.gate.calls import Attributes
from mawl.policy.directory import Directory
from mawl.prompts import Layer, assemble
from mawl.workflows.execution import models
from mawl.workflows.execution.briefs import Brief
from mawl.workflows.execution.call_log import CallLog
from mawl.workflows.execution.failures import RunStopped, WorkFailed, describe
from mawl.workflows.execution.scripted import scripted
from mawl.workflows.execution.tools import Toolbox
from mawl.workflows.memory import Memory
from mawl.workflows.protocols import Team
from mawl.workflows.spec.inputs import schema_violation
from mawl.workflows.spec.loading import Workflow
from mawl.workflows.spec.schema import Pattern, delegation_tool
from mawl.workflows.spec.to_policy import askable
from mawl_instrumentations.pydantic_ai import SPAN_ATTRIBUTES

T = TypeVar("T")
Patterns = Mapping[Pattern, Callable[["AgentSession", Brief], Awaitable[str]]]
_AS_JSON = "Reply with one JSON object, and nothing else. It must fit this JSON Schema: {schema}"


class Crew:
    """The models, tools, memory and protocols that the agents of one run share."""

    def __init__(
        self, workflow: Workflow, patterns: Patterns, exits: AsyncExitStack, progress: Callable[[str], None]
    ) -> None:
        """Raises for any fault that can be found without making a call."""
        self.patterns = patterns
        self.workflow, self.spec, self.progress = workflow, workflow.spec, progress
        self.notes: list[str] = []
        self.toolbox, self.directory = Toolbox(workflow), Directory(workflow.policy)
        for name, step in self.spec.steps.items():
            try:
                pydantic_ai.StructuredDict(step.output_schema or {"type": "object"})
            except pydantic_ai.UserError as error:
                raise workflow.error(str(error), "steps", name, "output_schema") from None
        chosen = dict.fromkeys(map(self.spec.model_of, self.spec.agents))
        real = {choice: models.connect(choice, exits) for choice in chosen if not choice.scripted}
        self.models = {
            name: real.get(self.spec.model_of(name)) or self._scripted(name) for name in self.spec.agents
        }
        self.team = Team(self.spec.protocol, self.spec.roster, self._consult, workflow.folder)
        self._exits = exits
        self._protocol_sessions = {
            name: AgentSession(self, name, consulted=True) for name in self.spec.agents
        }

    async def connect(self) -> None:
        """Connect the servers and open the memory, which have spans and so belong inside the run."""
        await self.toolbox.connect(self._exits)
        self.memory = Memory(self.spec.memory, self.workflow.folder)

    def session(self, agent: str) -> AgentSession:
        return AgentSession(self, agent)

    def note(self, what: str, instead: str) -> None:
        """Something went wrong, and the run does `instead`, unless the workflow is strict."""
        if self.spec.strict:
            raise RunStopped(f"{what}, and the workflow is strict")
        self.notes.append(f"{what}; {instead}")

    def may_go_on(self, error: Exception) -> bool:
        if any(isinstance(cause, RunStopped) for cause in (error, error.__cause__)):
            return False
        return self.spec.on_denial == "continue" or denial_in(error) is None

    def harmless(self, tool: str) -> bool:
        return not self.toolbox.is_real(tool) or self.directory.tool(tool).effects == ["read"]

    def _scripted(self, agent: str) -> pydantic_ai.models.Model:
        return scripted(agent, self.spec.agents[agent].script, self.harmless)

    async def _consult(self, agent: str, text: str) -> str:
        session, message = self._protocol_sessions[agent], Layer("child", text, "protocol")
        brief = Brief(
            "Your team follows a protocol. Reply to its message as it asks.", (message,), "protocol"
        )

        async def reply() -> str:
            try:
                return await session.say(brief, tools=True)
            except WorkFailed:
                return ""  # to a protocol, a missing answer

        return await session.gated(brief, reply)


class AgentSession:
    """One agent working on one task, with the log of the tool calls that it has made for it."""

    def __init__(self, crew: Crew, name: str, *, consulted: bool = False) -> None:
        self._consulted = consulted  # by a protocol, which wants this agent's own word and no delegate's
        self.crew, self.name, self.spec = crew, name, crew.spec.agents[name]
        self.pattern = self.spec.pattern or crew.spec.pattern
        self.call_log = CallLog()
        model = crew.spec.model_of(name)
        self._tags = model.tags or model.scripted  # a script finds its input by them

    async def gated(
        self,
        brief: Brief,
        body: Callable[[], Awaitable[T]],
        *,
        needs: Sequence[str] = (),
        attributes: Attributes | None = None,
    ) -> T:
        """Runs `body` as one agent call at the gate. The Pydantic AI runs inside it join its span."""
        self.crew.progress(f"{self.name}: {brief.phase}")
        described = {semconv.WORKFLOW_PATTERN: self.pattern, **brief.attributes, **(attributes or {})}
        call = gate.AgentCall(self.name, brief.recorded, self.spec.role, needs, attributes=described)
        return await gate.arun(call, body)

    async def work(self, brief: Brief) -> str:
        """One run of the agent, by its reasoning pattern."""
        return await self.gated(brief, lambda: self.reason(brief))

    async def reason(self, brief: Brief) -> str:
        return await self.crew.patterns[self.pattern](self, brief)

    async def say(self, brief: Brief, *, tools: bool = False) -> str:
        return str(await self._turn(brief, self._agent(brief, str, tools=tools)))

    async def act(self, brief: Brief) -> str | None:
        """One model call, and the tools that it asks for. Returns its answer, if it gave one instead."""
        answer = await self._turn(brief, self._agent(brief, str, tools=True), once=True)
        return None if answer is None else str(answer)

    async def decide(
        self, brief: Brief, schema: dict[str, Any], *, tools: bool = False
    ) -> dict[str, Any] | None:
        """A JSON object that fits the schema. None if the model gives none in three tries."""
        shape = pydantic_ai.StructuredDict(schema)
        native = self.crew.spec.model_of(self.name).structured == "native"
        kind = pydantic_ai.NativeOutput if native else pydantic_ai.PromptedOutput
        agent = self._agent(brief, kind(shape, template=_AS_JSON), tools=tools)

        @agent.output_validator
        async def fits(value: dict[str, Any]) -> dict[str, Any]:
            if found := schema_violation(schema, value):
                raise pydantic_ai.ModelRetry(found[1])
            return value

        try:
            return dict(await self._turn(brief, agent))
        except _UnusableReply:
            return None

    def abilities(self) -> str:
        """Its tools' names, for a turn in which it is to think about them and call none."""
        served = [name for names in self.crew.toolbox.served.values() for name in names]
        granted = self.crew.directory.agent(self.name).tools or ()
        names = [tool.name for tool in self._tools()] + [one for one in served if one in granted]
        return f" You will be able to call: {', '.join(names)}." if names else ""

    def _agent(self, brief: Brief, output: Any, *, tools: bool) -> pydantic_ai.Agent[None, Any]:
        crew, choice = self.crew, self.crew.spec.model_of(self.name)
        described = {**brief.attributes, **({semconv.MODEL_SCRIPTED: True} if choice.scripted else {})}
        return pydantic_ai.Agent(
            crew.models[self.name],
            name=self.name,
            instructions=assemble(self._instructions(), brief.instruction, tags=self._tags).system,
            output_type=output,
            model_settings=models.settings_of(choice),
            retries=2,
            tools=self._tools() if tools else (),
            toolsets=crew.toolbox.toolsets(self.name) if tools else None,
            capabilities=[_ToolFailures(crew, self.call_log)],
            metadata={SPAN_ATTRIBUTES: described},
        )

    def _instructions(self) -> list[Layer]:
        role = f"You are the {self.name} agent." + (f" Your role: {self.spec.role}" if self.spec.role else "")
        layers = [Layer("agent", role, self.name)]
        if use := self.spec.prompt:
            layers.append(self.crew.workflow.prompts[self.name].layer(**use.variables))
        if self.spec.instructions:
            layers.append(Layer("agent", self.spec.instructions, self.name))
        if description := self.crew.spec.description:
            layers.append(Layer("workflow", description, self.crew.workflow.name))
        return layers

    def _tools(self) -> list[pydantic_ai.Tool[None]]:
        crew = self.crew
        own = [*crew.toolbox.functions(self.name), *map(pydantic_ai.Tool[None], crew.memory.tools(self.name))]
        if self._consulted:
            return own
        delegations = map(self._delegation, askable(crew.spec, self.name))
        return [*own, *delegations, *map(pydantic_ai.Tool[None], crew.team.tools(self.name))]

    def _delegation(self, target: str) -> pydantic_ai.Tool[None]:
        async def ask(task: str) -> str:
            request = Layer("child", task, self.name)
            brief = Brief(
                f"{self.name} has a request for you. Carry it out, and reply.", (request,), "request"
            )
            return await self.crew.session(target).work(replace(brief, verbatim=True))

        role = self.crew.spec.agents[target].role
        about = f"Give {target} a task, with all that it needs to know." + (
            f" Its role: {role}" if role else ""
        )
        return pydantic_ai.Tool(ask, name=delegation_tool(target), description=about)

    def _data(self, brief: Brief) -> str:
        layers = [Layer("memory", self.crew.memory.prompt(self.name))]
        if not self._consulted:
            layers.append(Layer("child", self.crew.team.notes(), "protocol"))
        layers = [*(layer for layer in layers if layer.text), *brief.given]
        for tool, arguments, result, _ in self.call_log.done:
            layers.append(Layer("tool", f"You have already called {tool} with {arguments}:\n{result}", tool))
        return assemble(layers, tags=self._tags).user or "Begin."

    async def _turn(self, brief: Brief, agent: pydantic_ai.Agent[None, Any], *, once: bool = False) -> Any:
        most = self.crew.spec.max_turns
        limits = pydantic_ai.UsageLimits(request_limit=most)
        try:
            async with agent.iter(self._data(brief), usage_limits=limits) as run:
                node, acted = run.next_node, False
                try:
                    while not agent.is_end_node(node) and not (once and acted):
                        acted = agent.is_call_tools_node(node)
                        node = await run.next(node)
                finally:
                    pending = node.request.parts if agent.is_model_request_node(node) else ()
                    parts = (part for item in run.all_messages() for part in item.parts)
                    self.call_log.enter([*parts, *pending])
        except UsageLimitExceeded:
            raise WorkFailed(f"{self.name} had not finished after {most} model calls (max_turns)") from None
        except UnexpectedModelBehavior as error:
            raise _UnusableReply(f"{self.name}'s model gave no usable reply ({error.message})") from None
        return run.result.output if run.result else None


class _UnusableReply(WorkFailed):
    """The model replied, but with nothing, or not in the form that was asked for."""


@dataclass
class _ToolFailures(AbstractCapability[None]):
    """Reports a failed tool or delegate to the calling model. A denial too, unless it stops the run."""

    crew: Crew
    call_log: CallLog

    async def wrap_tool_execute(
        self,
        ctx: pydantic_ai.RunContext[None],
        *,
        call: messages.ToolCallPart,
        handler: Any,
        args: Any,
        **_: Any,
    ) -> Any:
        harmless = self.crew.harmless(call.tool_name)
        try:
            return await self.call_log.watch(call, partial(handler, args), harmless=harmless)
        except asyncio.CancelledError:
            if not harmless:
                self.crew.notes.append(f"a call to {call.tool_name} was cut off, and may have had its effect")
            raise
        except SystemExit:  # or the process would end, with no answer and perhaps with 0
            raise RunStopped("a tool called sys.exit") from None
        except Exception as error:
            if not self.crew.may_go_on(error):
                if denied := denial_in(error):
                    raise denied from None
                raise
            if isinstance(error, _FOR_THE_MODEL):
                raise
            raise ToolFailed(describe(error)) from error


_FOR_THE_MODEL = (
    ToolFailed,
    pydantic_ai.ModelRetry,
    pydantic_ai.exceptions.ToolFailedError,
    pydantic_ai.exceptions.ToolRetryError,
)
