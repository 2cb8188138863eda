"""One tool call in a workflow, in the real sandbox. A history, just begun, stands in for the server."""

import asyncio
from collections.abc import Callable

from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

_STARTED = {
    "workflowType": {"name": "Refund"},
    "taskQueue": {"name": "probe"},
    "originalExecutionRunId": "run",
}
_EVENTS = [
    {"eventType": "WorkflowExecutionStarted", "workflowExecutionStartedEventAttributes": _STARTED},
    {"eventType": "WorkflowTaskScheduled", "workflowTaskScheduledEventAttributes": {}},
    {"eventType": "WorkflowTaskStarted", "workflowTaskStartedEventAttributes": {"scheduledEventId": 2}},
]
_tools: list[Callable[[str], str]] = []


@workflow.defn
class Refund:
    @workflow.run
    async def run(self) -> None:
        import mawl  # here, so that it is the sandbox that imports it

        mawl.tool(_tools.pop())("4417")


def attempt(tool: Callable[[str], str]) -> None:
    _tools.append(tool)
    events = [{"eventId": n, "eventTime": "2025-01-01T00:00:00Z", **e} for n, e in enumerate(_EVENTS, 1)]
    history = WorkflowHistory.from_json("probe", {"events": events})
    replayer = Replayer(workflows=[Refund], debug_mode=True)
    asyncio.run(replayer.replay_workflow(history, raise_on_replay_failure=False))
