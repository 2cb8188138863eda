"""Workflows, and the agents' turns in them. No one function spans a turn, so its steps share a `Run`."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ToolCall
from workflows import Context
from workflows.errors import WorkflowCancelledByUser, WorkflowRuntimeError
from workflows.events import Event, StopEvent

from mawl import gate
from mawl.gate import Position, Task, contained, denial_in, field
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.llamaindex import memories, tools
from mawl_instrumentations.llamaindex.models import LAYER

_AGENTS = BaseWorkflowAgent, AgentWorkflow
_STEPS = "run_agent_step", "parse_agent_output", "call_tool", "aggregate_tool_results"
# In a Context: how control came to its current agent, which the next run goes on with.
_ROUTE = "mawl_route"
_run: ContextVar[Run | None] = ContextVar("mawl.llamaindex.run", default=None)


class Turn(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(field(result, "structured_response") or field(result, "response", "content"))


class Run:
    def __init__(self, workflow: Any, ctx: Any) -> None:
        self.workflow = workflow
        self._is_resumed = isinstance(workflow, _AGENTS) and ctx is not None and ctx.is_running
        self._whole = gate.begin(
            gate.WorkflowCall(type(workflow).__name__, traced=not isinstance(workflow, BaseWorkflowAgent))
        )
        with self._whole.active():
            self.position = Position()
        self._lock = asyncio.Lock()  # a resumed run may begin with several steps at once
        self._name: str | None = None
        self._chat: gate.Passage | None = None
        self._turn = gate.Passage()
        self._task: Task | None = None

    async def turn_of(self, name: str, store: Any) -> gate.Passage:
        async with self._lock:
            if self._chat is None:
                await self._open_chat(store)
            if name != self._name:
                self._turn.finish()
                handed_by = self._task or await self._resumed(name, store)
                call = Turn(name, await store.get("user_msg_str", default=None), handed_by=handed_by)
                if handed_by:
                    await store.set(_ROUTE, [*self.position.route_to(handed_by), name])
                with self.position.active():
                    self._turn = await gate.abegin(call)
                    with self._turn.active():
                        self._name, self._task = name, Position().task
            return self._turn

    async def _open_chat(self, store: Any) -> None:
        """Not at the run's start, which cannot wait for the store, and has yet to put a memory in it."""
        call = gate.WorkflowCall(type(self.workflow).__name__, traced=False)
        call.conversation = await memories.conversation(store, resumed=self._is_resumed)
        with self.position.active():
            self._chat = await gate.abegin(call)
            with self._chat.active():
                self.position = Position()

    async def _resumed(self, name: str, store: Any) -> Task | None:
        *before, last = await store.get(_ROUTE, default=[None])
        return self.position.retrace(before) if last == name else None

    def fail(self, error: BaseException) -> None:
        stopped = isinstance(error, WorkflowCancelledByUser)
        for passage in filter(None, (self._turn, self._chat, self._whole)):
            passage.fail(asyncio.CancelledError() if stopped else error)

    def end(self, done: asyncio.Future[Any]) -> None:
        if error := asyncio.CancelledError() if done.cancelled() else done.exception():
            self.fail(error)
            return
        result = done.result()
        for passage in filter(None, (self._turn, self._chat, self._whole)):
            with contained("ending a run"):
                passage.finish(result.result if isinstance(result, StopEvent) else result)


def _start(proceed: Proceed, self: Any, ctx: Any) -> Any:
    run = Run(self, ctx)
    token = _run.set(run)
    try:
        with run.position.active():
            handler = proceed()
    except BaseException as error:
        run.fail(error)
        raise
    finally:
        _run.reset(token)
    # A newer handler is no future. A task that awaited it would end the spans after the app had gone on.
    (handler if asyncio.isfuture(handler) else handler._result_task).add_done_callback(run.end)
    return handler


def _fail(proceed: Proceed, exception: BaseException) -> Any:
    """Before 0.14 a workflow wraps what a step raises. A refusal is to leave it as itself."""
    denied = denial_in(exception) if isinstance(exception, WorkflowRuntimeError) else None
    return proceed(exception=denied or exception)


async def _step(proceed: Proceed, self: Any) -> Any:
    run = _run.get()
    if run is None or run.workflow is not self:
        gate.unseen("the agents of a LlamaIndex run whose start mawl did not see")
        return await proceed()
    ctx, event = _context_and_event(proceed)
    if isinstance(self, AgentWorkflow):
        name = field(event, "current_agent_name") or await ctx.store.get("current_agent_name")
    else:
        name = gate.name_of_unnamed(self, self.name) if self.name == "Agent" else self.name
    turn = await run.turn_of(name, ctx.store)
    asked = None
    if isinstance(event, ToolCall):
        asked = tools.Asked(event.tool_name, event.tool_id, _may_take_over(self, name))
    token = tools.asked.set(asked)
    try:
        with turn.active():
            return await proceed()
    finally:
        tools.asked.reset(token)


def _context_and_event(step: Proceed) -> tuple[Any, Any]:
    """By type, since a subclass may name its step's parameters as it likes."""
    given = [*step.args, *step.kwargs.values()]
    return next(v for v in given if isinstance(v, Context)), next(v for v in given if isinstance(v, Event))


def _may_take_over(workflow: Any, name: str) -> list[str]:
    if not isinstance(workflow, AgentWorkflow):
        return []
    listed = workflow.agents[name].can_handoff_to
    return [other for other in workflow.agents if listed is None or other in listed]


def install(patch: Patcher) -> None:
    patch.intercept("workflows:Workflow.run", _start)
    gate.watch_agents(
        patch, f"{BaseWorkflowAgent.__module__}:BaseWorkflowAgent.__init__", "llama_index", "workflows"
    )
    if not patch.since("0.14"):
        patch.intercept("workflows.handler:WorkflowHandler.set_exception", _fail)
    for kind in _AGENTS:
        for step in _STEPS:
            patch.intercept_overrides(kind, step, _step)
