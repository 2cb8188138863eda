"""Hand-offs, which are decided before their `on_handoff` callback runs."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from agents import Agent, Handoff, HandoffOutputItem, ItemHelpers, ToolCallOutputItem, handoff

from mawl import gate
from mawl.gate import PolicyDenied, field
from mawl.patching import Proceed
from mawl_instrumentations.openai_agents.arguments import as_written
from mawl_instrumentations.openai_agents.internals import captured, is_sdks, since
from mawl_instrumentations.openai_agents.tools import LAYER, state_in

steps = import_module("agents.run_internal.run_steps" if since("0.8") else "agents._run_impl")
_Answer = HandoffOutputItem | ToolCallOutputItem


@dataclass(slots=True, eq=False)
class _HandOff(gate.ToolCall):
    layer = LAYER
    handoff: Any = None
    context: Any = None

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(self.dump(result))

    def dump(self, result: Any) -> object:
        return {"assistant": field(result, "name")}

    def load(self, data: Any) -> Any:
        if agent := _target_of(self.handoff):
            return agent
        raise gate.CannotServe(
            f"chooses its agent in code that may do more. To let it run, give --allow-side-effect {self.name}"
        )

    def state(self) -> Iterable[gate.State]:
        return state_in(self.context)

    def code(self) -> Iterable[object]:
        invoke = field(self.handoff, "on_invoke_handoff")
        made = invoke.args[0] if isinstance(invoke, partial) and is_sdks(invoke.func) else invoke
        made = captured(made, "_invoke_handoff_impl") or made
        return filter(None, [captured(made, "on_handoff") if captured(made, "agent") else invoke])


def _call(asked: Any, target: str, schema: Any = None) -> _HandOff:
    arguments = as_written(asked.arguments, schema)
    return _HandOff(asked.name, arguments, asked.call_id, target=target, mode="pass_control")


class _Attempt:
    """The model's first hand-off, which is the only one that the SDK makes."""

    def __init__(self, run_handoffs: list[Any]) -> None:
        self._first, *self._ignored = run_handoffs
        self.asked, self.handoff = self._first.tool_call, self._first.handoff
        self.refusal: str | None = None

    def gated(self) -> list[Any]:
        """The SDK's list, with a copy of the hand-off in it. The app's own is shared between runs."""
        gated = copy.copy(self.handoff)
        gated.on_invoke_handoff = partial(self._invoke, weakref.proxy(gated))
        return [replace(self._first, handoff=gated), *self._ignored]

    async def _invoke(self, gated: Any, context: Any, arguments: str) -> Any:
        async def proceed() -> Any:
            agent = await self.handoff.on_invoke_handoff(context, arguments)
            if agent.name != self.handoff.agent_name:  # a hand-built one may choose its agent as it runs
                await gate.ahand_off(agent.name)
            return agent

        call = _call(self.asked, self.handoff.agent_name, self.handoff.input_json_schema)
        call.handoff, call.context = self.handoff, context
        try:
            return await gate.arun(call, proceed)
        except PolicyDenied as denied:
            self.refusal = str(denied)
            # With this set, the SDK shows the error to the model and leaves control where it is.
            gated.failure_error_function = lambda _, error: str(error)
            raise


async def execute(proceed: Proceed, run_handoffs: list[Any]) -> Any:
    return await proceed(run_handoffs=_Attempt(run_handoffs).gated())


async def execute_and_answer(
    proceed: Proceed,
    run_handoffs: list[Any],
    new_step_items: list[Any],
    new_response: Any,
    original_input: Any,
    pre_step_items: list[Any],
    context_wrapper: Any,
) -> Any:
    """Before 0.25 a hand-off that fails ends the run, so the step that answers a refusal is made here."""
    attempt = _Attempt(run_handoffs)
    try:
        return await proceed(run_handoffs=attempt.gated())
    except PolicyDenied:
        if attempt.refusal is None:  # it is something else's, in one of the app's hooks
            raise
    given = proceed.kwargs
    answer = ItemHelpers.tool_call_output_item(attempt.asked, attempt.refusal)
    if since("0.20"):
        context_wrapper._mark_tool_call_completed(answer)
    agent = given["public_agent" if since("0.14") else "agent"]
    items = [*new_step_items, ToolCallOutputItem(agent, answer, output=attempt.refusal)]
    checks = ("tool_input_guardrail_results", "tool_output_guardrail_results") if since("0.3.3") else ()
    checked = {name: list(given.get(name) or ()) for name in checks}
    return steps.SingleStepResult(
        original_input, new_response, pre_step_items, items, steps.NextStepRunAgain(), **checked
    )


def made_in(state: Any, first: Agent[Any]) -> Iterator[tuple[Agent[Any], Any, Agent[Any]]]:
    """Each hand-off of a paused run: who made it, the model's call, and who took over.

    An input filter may have dropped a hand-off's items, but the model's replies are always kept.
    """
    items = [*state._generated_items, *state._session_items]
    answers = {field(i.raw_item, "call_id"): i for i in items if isinstance(i, _Answer)}
    agent = state._starting_agent if since("0.14") else first
    target: Agent[Any] | None
    for reply in state._model_responses:
        for asked in (item for item in reply.output if item.type == "function_call"):
            answer = answers.get(asked.call_id)
            if isinstance(answer, HandoffOutputItem):
                agent, target = answer.source_agent, answer.target_agent
            elif answer or reply is state._model_responses[-1]:
                continue  # it failed, or is no hand-off, or is still to be made
            else:
                target = _targets(agent).get(asked.name)
            if agent and target:
                yield agent, asked, target
                agent = target
                break


def _targets(agent: Agent[Any] | None) -> dict[str, Any]:
    offered = [h if isinstance(h, Handoff) else handoff(h) for h in field(agent, "handoffs") or ()]
    return {h.tool_name: _target_of(h) for h in offered}


def _target_of(offered: Any) -> Any:
    if not since("0.8.4"):
        return captured(offered.on_invoke_handoff, "agent")
    return offered._agent_ref and offered._agent_ref()


async def repeat(asked: Any, target: Agent[Any]) -> None:
    """Put an earlier hand-off to the gate again, without running its callback."""
    (await gate.abegin(_call(asked, target.name))).finish(target)
