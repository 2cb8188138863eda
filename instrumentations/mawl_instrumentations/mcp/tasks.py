"""Tool calls that a server runs as tasks. Each stays open until a poll brings what came of it."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import Awaitable, Callable
from typing import Any

from mawl import PolicyDenied, gate
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.wire import Json, mapping

STATUS, RESULT = POLLS = ("tasks/get", "tasks/result")  # from 2026-07-28, the first brings the result too
_MOST_TASKS = 10_000
# The poll has failed, and not the task. 1.x times out with an HTTP status.
_UNANSWERED = (wire.CONNECTION_CLOSED, wire.TIMED_OUT, wire.INVALID_PARAMS, 408)


class _Task:
    def __init__(self, call: wire.ToolRequest, passage: gate.Passage) -> None:
        self._call, self._passage = call, passage
        self._refusal: Json | None = None
        atexit.register(self.abandon)

    @property
    def withholds(self) -> bool:
        return bool(self._refusal or self._call.secrets)

    def concealed(self, reply: Json) -> Json:
        return gate.conceal(reply, self._call.secrets) if self._call.secrets else reply

    def finish(self, reply: Json) -> Json:
        """The reply that the caller may have. What has been withheld is withheld from later polls too."""
        atexit.unregister(self.abandon)
        try:
            return self._refusal or self.concealed(self._passage.finish(reply))
        except PolicyDenied as denied:
            self._refusal = wire.error_result(str(denied))
            return self._refusal

    def abandon(self) -> None:
        """It may well have run, so it stays charged. It opens no `after` gate."""
        atexit.unregister(self.abandon)
        self._passage.fail(asyncio.CancelledError())


class Tasks:
    """Those of one session, or of one server."""

    def __init__(self) -> None:
        self._tasks: dict[str, _Task] = {}

    def awaits(self, method: str, params: object) -> bool:
        """Whether a request is a poll for one of these."""
        return method in POLLS and str(mapping(params).get("taskId")) in self._tasks

    async def run(self, call: Any, proceed: Callable[[], Awaitable[Json]]) -> Json:
        """As `gate.arun`, for a request that may be answered with a task."""

        async def start() -> Json:
            reply = await proceed()
            if isinstance(call, wire.ToolRequest) and _id_of(mapping(reply.get("result"))):
                raise gate.StillRunning(reply)
            return reply

        try:
            return await gate.arun(call, start)
        except gate.StillRunning as running:
            reply, task = running.result, _Task(call, running.passage)
        task_id = _id_of(reply["result"])
        if task_id in self._tasks or len(self._tasks) >= _MOST_TASKS:
            self._tasks.pop(task_id if task_id in self._tasks else next(iter(self._tasks))).abandon()
        self._tasks[task_id] = task
        return task.concealed(reply)

    def polled(self, method: str, params: Json, reply: Json) -> Json:
        """End the call that a poll shows to be over. Returns the reply to pass on."""
        task_id, state = str(params.get("taskId")), mapping(reply.get("result"))
        if (task := self._tasks.get(task_id)) is None:
            return reply
        kind = {"completed": "result", "failed": "error"}.get(str(state.get("status")), "")
        if method == RESULT and mapping(reply.get("error")).get("code") not in _UNANSWERED:
            reply = task.finish(reply)
        elif isinstance(state.get(kind), dict):
            outcome = {kind: state.pop(kind)}
            if (checked := task.finish(outcome)) != outcome:
                status = "completed" if "result" in checked else "failed"
                reply = {"result": state | checked | {"status": status}}
        elif state.get("status") == "cancelled":
            task.abandon()
        else:
            return task.concealed(reply)
        if not task.withholds:
            del self._tasks[task_id]
        return task.concealed(reply)

    def close(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].abandon()


def _id_of(result: Json) -> str:
    """The id of the task that a result stands for, in any revision's form. One with content is no task."""
    task = result.get("task") or mapping(result.get("_meta")).get("modelcontextprotocol.io/task")
    task = result if result.get("resultType") == "task" else mapping(task)
    return "" if result.get("content") or result.get("structuredContent") else str(task.get("taskId", ""))
