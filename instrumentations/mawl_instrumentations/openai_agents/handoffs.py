"""Hand-offs, which are decided before their `on_handoff` callback runs."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from agents import Agent, Handoff, HandoffOutputItem, RunState, ToolCallOutputItem, handoff

from mawl import gate
from mawl.gate.messages import field
from mawl.policy.decision import PolicyDenied
from mawl_instrumentations.openai_agents.tools import LAYER, Args, Kwargs, Wrapped, as_written

_Answer = HandoffOutputItem | ToolCallOutputItem


@dataclass(slots=True, eq=False)
class _HandOff(gate.ToolCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(self.dump(result))

    def dump(self, result: Any) -> object:
        return {"assistant": field(result, "name")}


def _call(asked: Any, target: str, schema: Any = None) -> _HandOff:
    arguments = as_written(asked.arguments, schema)
    return _HandOff(asked.name, arguments, asked.call_id, target=target, mode="pass_control")


async def execute(wrapped: Wrapped, _: Any, args: Args, kwargs: Kwargs) -> Any:
    first, *ignored = kwargs["run_handoffs"]  # the SDK acts on the first alone
    real, gated = first.handoff, copy.copy(first.handoff)

    async def invoke(context: Any, arguments: str) -> Any:
        async def proceed() -> Any:
            agent = await real.on_invoke_handoff(context, arguments)
            if agent.name != real.agent_name:  # a hand-built one may choose its agent as it runs
                await gate.ahand_off(agent.name)
            return agent

        try:
            return await gate.arun(_call(first.tool_call, real.agent_name, real.input_json_schema), proceed)
        except PolicyDenied:
            # With this set, the SDK shows the error to the model and leaves control where it is.
            gated.failure_error_function = lambda _, denied: str(denied)
            raise

    gated.on_invoke_handoff = invoke
    return await wrapped(*args, **{**kwargs, "run_handoffs": [replace(first, handoff=gated), *ignored]})


def made_in(state: RunState[Any]) -> Iterator[tuple[Agent[Any], Any, Agent[Any]]]:
    """Each hand-off of a paused run: who made it, the model's call, and who took over.

    An input filter may have dropped a hand-off's items, but the model's replies are always kept.
    """
    items = [*state._generated_items, *state._session_items]
    answers = {field(i.raw_item, "call_id"): i for i in items if isinstance(i, _Answer)}
    agent = state._starting_agent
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
    return {h.tool_name: h._agent_ref and h._agent_ref() for h in offered}


async def repeat(asked: Any, target: Agent[Any]) -> None:
    """Put an earlier hand-off to the gate again, without running its callback."""
    (await gate.abegin(_call(asked, target.name))).finish(target)
