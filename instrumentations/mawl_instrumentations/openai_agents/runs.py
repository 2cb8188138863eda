"""A run is a workflow. The SDK has no call that spans an agent, so one lasts from turn to turn."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import agents
from agents import Agent, InputGuardrailTripwireTriggered, MaxTurnsExceeded

from mawl import gate
from mawl.gate import field, messages
from mawl.patching import Proceed
from mawl_instrumentations.openai_agents import handoffs, sessions
from mawl_instrumentations.openai_agents.internals import since
from mawl_instrumentations.openai_agents.tools import LAYER, Setting

_RUN_STATE = agents.RunState if since("0.8") else ()

current: ContextVar[Run | None] = ContextVar("mawl.openai_agents.run", default=None)


@dataclass(slots=True, eq=False)
class _Workflow(gate.WorkflowCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=bool(field(result, "interruptions")))


@dataclass(slots=True, eq=False)
class _AgentRun(gate.AgentCall):
    """Its result is the run's, or None if it has handed off."""

    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(field(result, "final_output"), paused=bool(field(result, "interruptions")))

    def dump(self, result: Any) -> object:
        return field(result, "final_output")


class Run:
    def __init__(self, options: Mapping[str, Any], first: Agent[Any], given: object) -> None:
        self.models: dict[int, Any] = {}
        self._options, self._paused = options, given if isinstance(given, _RUN_STATE) else None
        self._name = field(options, "run_config", "workflow_name") or "Agent workflow"
        self._earlier = list(handoffs.made_in(given, first)) if self._paused else []
        self._agent: gate.Passage | None = None
        self._handed_off = False
        self._starting = asyncio.Lock()

    async def through(self, proceed: Callable[[], Awaitable[Any]], failure: Callable[[], Any]) -> Any:
        """`failure` gives the error that a streamed run keeps for its reader in place of raising it."""
        call = _Workflow(self._name, traced=not gate.Position().task.agent)
        conversation = await sessions.conversation(self._options, self._paused if call.traced else None)
        call.conversation, call.passed = conversation, self._passed
        workflow = await gate.abegin(call)
        try:
            with workflow.active(), Setting(current, self):
                result = await proceed()
        except BaseException as error:
            self._end(workflow, None, failure() or error)
            raise
        self._end(workflow, result, failure())
        if call.traced and self._agent:
            with gate.contained("storing a conversation"):
                sessions.note_end(conversation, self._agent, result)
        return result

    def _passed(self) -> dict[str, object]:
        given = self._options.get("context_wrapper", self._options.get("context"))
        return {"context": given.context if isinstance(given, agents.RunContextWrapper) else given}

    def _end(self, workflow: gate.Passage, result: Any, error: BaseException | None) -> None:
        for passage in filter(None, (self._agent, workflow)):
            passage.finish(result) if error is None else passage.fail(error)

    async def turn(self, agent: Agent[Any], given: Any, proceed: Callable[[], Awaitable[Any]]) -> Any:
        with (await self.in_control(agent, given)).active():
            step = await proceed()
        # A turn that live input cut short has no next step.
        if isinstance(getattr(step, "next_step", None), handoffs.steps.NextStepHandoff):
            self._hand_over()
        return step

    async def in_control(self, agent: Agent[Any], given: Any) -> gate.Passage:
        async with self._starting:  # an input guardrail runs beside the first turn
            if self._earlier:
                await self._retrace(given)
            return self._agent or await self._start(agent, given)

    async def _retrace(self, given: Any) -> None:
        """Take a resumed run through its hand-offs again, or its agent would be free of their ceilings."""
        earlier, self._earlier = self._earlier, []
        for source, call, target in earlier:
            with (await self._start(source, given)).active():
                await handoffs.repeat(call, target)
            self._hand_over()

    async def _start(self, agent: Agent[Any], given: Any) -> gate.Passage:
        call = _AgentRun(agent.name, _task(given), agent.handoff_description, human=given)
        call.mode = "pass_control" if self._handed_off else None
        self._agent = await gate.abegin(call)
        return self._agent

    def _hand_over(self) -> None:
        if self._agent:
            self._agent.finish()
        self._agent, self._handed_off = None, True


def _task(given: Any) -> object:
    """The input, or the last thing that the user says in it."""
    if isinstance(given, str):
        return given
    said = [field(item, "content") for item in messages.listed(given) if field(item, "role") == "user"]
    parts = messages.content_parts(said[-1]) if said else ()
    return "\n".join(part["content"] for part in parts if "content" in part) or None


async def run(proceed: Proceed, starting_agent: Agent[Any], input: Any) -> Any:
    return await Run(proceed.kwargs, starting_agent, input).through(proceed, lambda: None)


async def run_streamed(proceed: Proceed, streamed_result: Any, starting_agent: Agent[Any]) -> None:
    """The SDK passes every option by keyword."""
    await _stream(Run(proceed.kwargs, starting_agent, None), proceed, streamed_result)


async def run_or_resume_streamed(
    proceed: Proceed, streamed_result: Any, starting_agent: Agent[Any], run_state: Any, is_resumed_state: bool
) -> None:
    resumed = run_state if is_resumed_state else None
    await _stream(Run(proceed.kwargs, starting_agent, resumed), proceed, streamed_result)


async def _stream(run: Run, proceed: Proceed, result: Any) -> None:
    async def finished() -> Any:
        await proceed()
        return result

    await run.through(finished, lambda: _kept_error(result))


def _kept_error(result: Any) -> Any:
    """What a streamed run will raise to its reader. Only the spans depend on this, and no decision."""
    if stored := field(result, "_stored_exception"):
        return stored
    for checked in (field(result, "_triggered_input_guardrail_result"), *result.input_guardrail_results):
        if checked and checked.output.tripwire_triggered:
            return InputGuardrailTripwireTriggered(checked)
    checks = field(result, "_output_guardrails_task")
    if checks and checks.done() and not checks.cancelled() and checks.exception():
        return checks.exception()
    out_of_turns = result.max_turns is not None and result.current_turn > result.max_turns
    if out_of_turns and not field(result, "_max_turns_handled"):
        return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    return None


async def turn(proceed: Proceed, agent: Agent[Any], original_input: Any) -> Any:
    # A run that was under way when mawl was turned on is taken up in the middle, as the app's own calls.
    run = current.get()
    return await (run.turn(agent, original_input, proceed) if run else proceed())


async def guardrail(proceed: Proceed, agent: Agent[Any], input: Any = None) -> Any:
    """What a guardrail calls is the guarded agent's doing, under its ceiling and budget."""
    if (run := current.get()) is None:
        return await proceed()
    with (await run.in_control(agent, input)).active():
        return await proceed()


async def turn_streamed(proceed: Proceed, agent: Agent[Any], streamed_result: Any) -> Any:
    return await turn(proceed, agent, streamed_result.input)


async def bound_turn(proceed: Proceed, bindings: Any, original_input: Any) -> Any:
    return await turn(proceed, bindings.public_agent, original_input)


async def bound_turn_streamed(proceed: Proceed, bindings: Any, streamed_result: Any) -> Any:
    return await turn(proceed, bindings.public_agent, streamed_result.input)
