"""A run is a workflow. The SDK has no call that spans an agent, so one lasts from turn to turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import Agent, InputGuardrailTripwireTriggered, MaxTurnsExceeded, RunState
from agents.run_internal.run_steps import NextStepHandoff

from mawl import gate
from mawl.gate import messages, runtime
from mawl.gate.messages import field
from mawl_instrumentations.openai_agents import handoffs
from mawl_instrumentations.openai_agents.tools import LAYER, Args, Kwargs, Wrapped, setting

current: ContextVar[Run | None] = ContextVar("mawl.openai_agents.run", default=None)


@dataclass(slots=True, eq=False)
class _Workflow(gate.WorkflowCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(paused=bool(result.interruptions))


@dataclass(slots=True, eq=False)
class _AgentRun(gate.AgentCall):
    """Its result is the run's, or None if it has handed off."""

    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(field(result, "final_output"), paused=bool(field(result, "interruptions")))

    def dump(self, result: Any) -> object:
        return field(result, "final_output")


class Run:
    def __init__(self, config: Any, resumed: object) -> None:
        self.models: dict[int, Any] = {}
        self._name = field(config, "workflow_name") or "Agent workflow"
        self._resumed = resumed if isinstance(resumed, RunState) else None
        self._agent: gate.Passage | None = None
        self._handed_off = False

    async def through(self, proceed: Callable[[], Awaitable[Any]], failure: Callable[[], Any]) -> Any:
        """`failure` gives the error that a streamed run keeps for its reader in place of raising it."""
        around = runtime.current.get()
        workflow = await gate.abegin(_Workflow(self._name, traced=not (around and around.task.agent)))
        try:
            with workflow.active(), setting(current, self):
                result = await proceed()
        except BaseException as error:
            self._end(workflow, None, failure() or error)
            raise
        self._end(workflow, result, failure())
        return result

    def _end(self, workflow: gate.Passage, result: Any, error: BaseException | None) -> None:
        for passage in filter(None, (self._agent, workflow)):
            passage.finish(result) if error is None else passage.fail(error)

    async def turn(self, agent: Agent[Any], given: Any, proceed: Callable[[], Awaitable[Any]]) -> Any:
        if self._resumed:
            await self._retrace(self._resumed, given)
        with (self._agent or await self._start(agent, given)).active():
            step = await proceed()
        # A turn that live input cut short has no next step.
        if isinstance(getattr(step, "next_step", None), NextStepHandoff):
            self._hand_over()
        return step

    async def _retrace(self, state: RunState[Any], given: Any) -> None:
        """Take a resumed run through its hand-offs again, or its agent would be free of their ceilings."""
        self._resumed = None
        for source, call, target in handoffs.made_in(state):
            with (await self._start(source, given)).active():
                await handoffs.repeat(call, target)
            self._hand_over()

    async def _start(self, agent: Agent[Any], given: Any) -> gate.Passage:
        call = _AgentRun(agent.name, _task(given), agent.handoff_description)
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


async def run(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    given = args[1] if len(args) > 1 else kwargs.get("input")
    return await Run(kwargs.get("run_config"), given).through(lambda: wrapped(*args, **kwargs), lambda: None)


async def run_streamed(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> None:
    result = kwargs["streamed_result"]

    async def proceed() -> Any:
        await wrapped(*args, **kwargs)
        return result

    def failure() -> BaseException | None:
        if result._stored_exception:
            return result._stored_exception  # type: ignore[no-any-return]
        if tripped := result._triggered_input_guardrail_result:
            return InputGuardrailTripwireTriggered(tripped)
        if (
            result.max_turns is not None
            and result.current_turn > result.max_turns
            and not result._max_turns_handled
        ):
            return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
        return None

    resumed = kwargs["run_state"] if kwargs["is_resumed_state"] else None
    await Run(kwargs["run_config"], resumed).through(proceed, failure)


async def turn(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    return await _turn(kwargs["bindings"], kwargs["original_input"], lambda: wrapped(*args, **kwargs))


async def turn_streamed(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    result, bindings, *_ = args
    return await _turn(bindings, result.input, lambda: wrapped(*args, **kwargs))


def _turn(bindings: Any, given: Any, proceed: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    # A run that was under way when mawl was turned on is taken up in the middle, as the app's own calls.
    run = current.get()
    return run.turn(bindings.public_agent, given, proceed) if run else proceed()
