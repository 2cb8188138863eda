"""One run of a graph: which agent has control at each node, step after step and across a pause."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mawl import gate
from mawl.gate import Task
from mawl_instrumentations.langgraph.content import answer_in
from mawl_instrumentations.langgraph.layout import TASKS, Layout

METADATA_KEY = "mawl_routes_v1"


@dataclass(eq=False)
class Holder:
    """An agent that has control. A node's agent stays open while its tools run, and until control leaves."""

    task: Task
    inside: gate.Passage | None = None  # None if it ran before a pause, or its node's result was cached
    passage: gate.Passage = field(default_factory=gate.Passage)
    update: object = None  # the latest that its own node wrote

    @property
    def name(self) -> str:
        return self.task.actor.name


@dataclass(frozen=True)
class Route:
    """How control comes to a node."""

    holder: Holder | None = None
    chosen: bool = False  # by the holder's `Command` or conditional edge, and so a hand-off
    approved: bool = False


class GraphRun:
    def __init__(self, layout: Layout, *, is_indirect: bool) -> None:
        self.layout = layout
        self.is_indirect = is_indirect  # a node runs it through a tool, or through another call
        self.entry = Route()  # the hand-off, if any, that started a workflow
        self.own: Holder | None = None  # the agent that the whole graph is
        self.position = gate.Position()
        self.routes: dict[str, Route] = {}  # by node, and for a `Send` by `node#number`
        self.holders: dict[str, Holder | None] = {}  # by the id of each task of this step
        self.open: list[Holder] = []
        self.decided: set[tuple[str, str]] = set()  # hand-offs by tools: from which agent, to which node
        self.paused = False
        self.loop: Any = None

    def outcome(self) -> gate.Outcome:
        answer = None if self.paused or self.loop is None else answer_in(self.loop.output)
        return gate.Outcome(answer, paused=self.paused)

    def route_to(self, task: Any) -> Route:
        found = self.routes.get(_key(task))
        if found is None:  # `update_state` has changed what runs next
            found = next((r for key, r in self.routes.items() if key.partition("#")[0] == task.name), None)
        return found or self.entry

    def step(self) -> None:
        """Follow what a finished step wrote to the nodes that will run next."""
        numbers = {id(send): number for number, send in enumerate(self._sends())}
        leaving = [(task, self.route_to(task)) for task in self.loop.tasks.values()]
        for task, _ in leaving:
            self.routes.pop(_key(task), None)
        for task, came in leaving:
            holder = self._holder_after(task, came)
            # A choice holds good through nodes that only act for the agent that made it.
            carried = came.chosen and _name(holder) == _name(came.holder) != task.name
            carried = carried and not self.layout.agent_at(task.name)
            for target, send in self.layout.targets(task.writes):
                chosen = carried or not self.layout.is_fixed(task.name, target)
                key = f"{target}#{numbers.get(id(send))}" if send else target
                if holder and not (key in self.routes and self.routes[key].chosen):
                    self.routes[key] = Route(holder, chosen)
        self.holders.clear()
        staying = [route.holder for key, route in self.routes.items() if self._stays(key, route)]
        for holder in [holder for holder in self.open if holder not in staying]:
            self.release(holder)

    def release(self, holder: Holder, error: BaseException | None = None) -> None:
        if error:
            holder.passage.fail(error)
        else:
            holder.passage.finish(holder.update)
        with suppress(ValueError):  # it had been released already
            self.open.remove(holder)

    def close(self, error: BaseException | None) -> None:
        self.paused = error is not None and gate.ending_of(error) == "interrupted"
        for holder in list(self.open):
            self.release(holder, error)

    def save(self) -> str:
        """The routes, for the checkpoint's metadata. They hold names alone."""
        return json.dumps(
            {
                key: [self.position.route_to(route.holder.task), route.chosen, self._approved(key, route)]
                for key, route in self.routes.items()
                if route.holder
            }
        )

    def restore(self, metadata: Mapping[str, Any]) -> None:
        for key, (names, chosen, approved) in json.loads(metadata.get(METADATA_KEY, "{}")).items():
            if names:
                self.routes[key] = Route(Holder(self.position.retrace(names)), chosen, approved)

    def _approved(self, key: str, route: Route) -> bool:
        assert route.holder
        passed = (route.holder.name, key.partition("#")[0]) in self.decided
        return route.approved or (passed and gate.enforcing())

    def _holder_after(self, task: Any, came: Route) -> Holder | None:
        if task.id in self.holders:
            return self.holders[task.id]
        # It did not run here: its result was cached, or saved before a pause.
        name = self.layout.agent_at(task.name)
        if name is None or (came.holder and came.holder.name == name):
            return came.holder
        before = self.position.route_to(came.holder.task) if came.holder and came.chosen else ()
        return Holder(self.position.retrace([*before, name]))

    def _stays(self, key: str, route: Route) -> bool:
        assert route.holder
        return self.layout.agent_at(key.partition("#")[0]) in (None, route.holder.name)

    def _sends(self) -> list[Any]:
        channel = self.loop.channels[TASKS]
        return list(channel.get()) if channel.is_available() else []


def _name(holder: Holder | None) -> str | None:
    return holder.name if holder else None


def _key(task: Any) -> str:
    return f"{task.name}#{task.path[1]}" if task.path[0] == "__pregel_push" else str(task.name)
