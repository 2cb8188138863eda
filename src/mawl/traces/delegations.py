"""Finds delegations. mawl's spans record them; in others they are inferred from nesting and hand-offs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from mawl import semconv as sc
from mawl.traces.dialects import mawl
from mawl.traces.dialects.content import fill_input, fill_output, output_may_contain
from mawl.traces.dialects.values import count, items, mapping, same_name
from mawl.traces.model import Delegation, Mode, Step
from mawl.traces.trace import Trace

_APP = "app"  # the caller of what is called outside any agent
# A bank's `transfer_to_savings` looks the same, so a name counts only if that agent then starts.
_HAND_OFF_NAMES = ("transfer_", "handoff")
_HAND_OFF = re.compile(r"(?:transfer|handoff)(?:_back)?_to_(.+)")
_FARTHEST_BACK = 200  # agents; a hand-back is not sought further up a chain
_TARGET_ARGUMENTS = ("agent_name", "to_agent")


def find(steps: list[Step], trace: Trace) -> list[Delegation]:
    """Link the steps, which are in an order that has parents first, and return their delegations."""
    finder = _Finder(steps, trace)
    for step in steps:
        if step.kind == "agent":
            finder.agent(step)
        elif step.kind == "tool" and (
            step.delegation or trace.destinations or step.name.startswith(_HAND_OFF_NAMES)
        ):
            finder.tool(step)
    return finder.finish()


class _Finder:
    def __init__(self, steps: list[Step], trace: Trace) -> None:
        self._steps = steps
        self._has_ours = "mawl" in trace.dialects
        self._trace = trace
        self._found: list[Delegation] = []
        self._hand_offs: dict[Step | None, list[tuple[str, Step]]] = {}  # by caller, until targets start
        self._latest: dict[Step | None, Step] = {}  # the agent that started last within each step
        self._by_id: dict[object, Step] = {}
        self._names: set[str] = set()
        self._linked: set[Step] = set()

    def tool(self, tool: Step) -> None:
        if asked := tool.delegation:
            asked.via, asked.caller, asked.span_id = tool, tool.agent, tool.span_id
            asked.source = tool.agent.name if tool.agent else str(tool.attributes.get(sc.AGENT_NAME) or _APP)
            asked.depth = _depth(tool.agent) + 1
            asked.refused = tool.outcome == "denied"
            self._found.append(asked)
            target = asked.target if asked.mode == "pass_control" else None
        else:
            target = None if mawl.wrote(tool) else self._trace.destinations.get(tool.span_id) or _target(tool)
        if target is not None and tool.outcome == "ok":
            self._hand_offs.setdefault(tool.agent, []).append((same_name(target), tool))

    def agent(self, agent: Step) -> None:
        around = agent.parent
        while around and around.kind == "workflow":
            around = around.parent
        before = self._latest.get(around)
        self._latest[around] = agent
        if self._has_ours and mawl.wrote(agent):
            self._recorded(agent)
        elif self._hand_offs and (via := self._hand_off(before, agent) or self._hand_off(agent.agent, agent)):
            self._link(agent, via.agent, via, "pass_control")
        elif before and before.end <= agent.start and _asked_for(before, agent):
            self._link(agent, before, None, "pass_control")
        elif around and around.kind == "tool" and (around.agent or around.delegation):
            self._link(agent, around.agent, around, "pass_control" if around.plumbing else "return_to_caller")
        elif agent.agent:
            self._link(agent, agent.agent, None, "return_to_caller")
        self._names.add(agent.name)
        self._linked.add(agent)

    def finish(self) -> list[Delegation]:
        kept = []
        for delegation in self._found:
            lost_source = delegation.source == _APP and self._trace.orphans
            if (via := delegation.via) and (not delegation.target or (lost_source and not mawl.wrote(via))):
                # One end is neither named nor in the trace. The call is still no ordinary tool call.
                via.delegation, via.plumbing = None, True
                if delegation.child:
                    delegation.child.delegation = None
            else:
                kept.append(delegation)
        return kept

    def _recorded(self, agent: Step) -> None:
        get = agent.attributes.get
        if not (source := get(sc.DELEGATION_FROM)):
            return
        if not self._by_id:
            for step in self._steps:
                if step.kind == "agent":
                    self._by_id["task", str(step.attributes.get(sc.TASK_ID, step.span_id))] = step
                elif step.kind == "tool":
                    self._by_id.update(dict.fromkeys((step.span_id, *step.other_spans), step))
        via = self._by_id.get(str(get(sc.DELEGATION_VIA)))
        by_task = self._by_id.get(("task", str(get(sc.DELEGATION_FROM_TASK))))
        caller = by_task or (via or agent).agent
        # Only an agent that came earlier can be the caller, so that no chain of callers is a circle.
        if caller and (caller.name != source or caller not in self._linked):
            caller = None
        mode: Mode = "pass_control" if get(sc.DELEGATION_MODE) == sc.PASS_CONTROL else "return_to_caller"
        delegation = self._link(agent, caller, via, mode)
        delegation.source, delegation.mode = str(source), mode
        if (depth := count(get(sc.DELEGATION_DEPTH))) is not None:
            delegation.depth = depth

    def _hand_off(self, caller: Step | None, agent: Step) -> Step | None:
        waiting = self._hand_offs.get(caller, []) if caller else []
        name = same_name(agent.name)
        for index in reversed(range(len(waiting))):
            if waiting[index][0] in ("", name):
                return waiting.pop(index)[1]
        return None

    def _link(self, agent: Step, caller: Step | None, via: Step | None, mode: Mode) -> Delegation:
        delegation = via.delegation if via else None
        if delegation is None or delegation.child is not None:  # one tool call may start several agents
            span_id = via.span_id if via and not via.delegation else agent.span_id
            source = caller.name if caller else _APP
            delegation = Delegation(
                source=source, target="", mode=mode, span_id=span_id, caller=caller, via=via
            )
            self._found.append(delegation)
            if via and not via.delegation:
                via.delegation, via.plumbing = delegation, False
        delegation.target, delegation.child, agent.delegation = agent.name, agent, delegation
        # An agent that was stopped after it had begun to work was not refused.
        delegation.refused = agent.outcome == "denied" and not agent.children
        if delegation.refused and via and via.outcome == "failed":  # the refusal, as the framework's error
            via.outcome, via.error = "denied", sc.POLICY_DENIED
        delegation.depth = _depth(caller) + 1
        if delegation.mode == "pass_control" and agent.name in self._names:
            earlier = (one for one in islice(_callers(caller), _FARTHEST_BACK) if one.name == agent.name)
            delegation.depth = next(map(_depth, earlier), delegation.depth)
        elif via and delegation.mode == "return_to_caller" and not mawl.wrote(agent):
            _share_content(via, agent)
        return delegation


def _callers(agent: Step | None) -> Iterator[Step]:
    while agent:
        yield agent
        agent = agent.delegation.caller if agent.delegation else None


def _depth(agent: Step | None) -> int:
    return agent.delegation.depth if agent and agent.delegation else 0


def _target(tool: Step) -> str | None:
    if tool.name in ("transfer_to_agent", "handoff_to_agent", "handoff"):
        arguments = mapping(tool.input)
        return str(next((arguments[key] for key in _TARGET_ARGUMENTS if key in arguments), ""))
    return match[1] if (match := _HAND_OFF.fullmatch(tool.name)) else None


def _asked_for(before: Step, agent: Step) -> bool:
    """Whether an agent's last act was to call for a hand-off that has no span."""
    last = before.children[-1] if before.children else None
    if last is None or before.outcome != "ok":
        return False
    if last.kind != "model":  # a hand-off may be asked for together with tool calls
        last = next((step for step in reversed(before.children) if step.kind == "model"), None)
        if last is None or last.output is None:
            return False
    if not output_may_contain(last, "_to_"):
        return False
    if last.output is None:
        reasons = str(last.attributes.get(sc.FINISH_REASONS))
        return "tool_call" in reasons and agent.parent is not None and agent.parent is before.parent
    parts = (mapping(part) for message in items(last.output) for part in items(mapping(message).get("parts")))
    asked = (_HAND_OFF.fullmatch(str(part.get("name"))) for part in parts if part.get("type") == "tool_call")
    return any(match and same_name(match[1]) == same_name(agent.name) for match in asked)


def _share_content(via: Step, agent: Step) -> None:
    """Many agent spans hold no content. The tool that ran the agent has its task and its answer."""
    if via.input != {}:
        fill_input(agent, via)
    if via.outcome == "ok":
        fill_output(agent, via)
