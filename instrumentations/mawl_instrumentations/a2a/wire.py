"""What both ends make of a message and of the events that answer it."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from a2a.types import Message, Task, TaskArtifactUpdateEvent, TaskState
from google.protobuf.json_format import MessageToDict

from mawl import gate
from mawl.diagnostics import contained

_FAILED = {
    TaskState.TASK_STATE_FAILED: "task_failed",
    TaskState.TASK_STATE_REJECTED: "task_rejected",
    TaskState.TASK_STATE_CANCELED: "task_canceled",
}
_PAUSED = {TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED}
_OVER = {TaskState.TASK_STATE_COMPLETED, *_FAILED, *_PAUSED}


class Answer:
    """Put together from a task's events."""

    def __init__(self) -> None:
        self.state = TaskState.TASK_STATE_UNSPECIFIED
        self._said: list[object] = []
        self._artifacts: dict[str, list[object]] = {}

    @property
    def is_whole(self) -> bool:
        return self.state in _OVER

    def add(self, event: Any) -> None:
        with contained("reading an A2A event"):
            if isinstance(event, Message):
                self.state, self._said = TaskState.TASK_STATE_COMPLETED, _values(event)
            elif isinstance(event, TaskArtifactUpdateEvent):
                self._extend(event.artifact, append=event.append)
            else:
                self.state, self._said = event.status.state, _values(event.status.message)
                for artifact in event.artifacts if isinstance(event, Task) else ():
                    self._extend(artifact, append=False)

    def _extend(self, artifact: Any, *, append: bool) -> None:
        values = self._artifacts.setdefault(artifact.artifact_id, [])
        values[len(values) if append else 0 :] = _values(artifact)

    def outcome(self) -> gate.Outcome:
        values = [_joined(values, "") for values in (*self._artifacts.values(), self._said) if values]
        return gate.Outcome(_joined(values, "\n"), _FAILED.get(self.state), paused=self.state in _PAUSED)


class Run(gate.AgentCall):
    def read(self, result: Any) -> gate.Outcome:
        return result.outcome() if isinstance(result, Answer) else gate.Outcome(result)


def task(message: Any) -> object:
    return _joined(_values(message), "\n")


def purpose(message: Any) -> str:
    """A signature holds for this message alone, so an agent that gets it cannot ask for more in our name."""
    parts = json.dumps([MessageToDict(part) for part in message.parts], sort_keys=True)
    return f"a2a {message.message_id} {hashlib.sha256(parts.encode()).hexdigest()}"


def _values(holder: Any) -> list[object]:
    return [_value(part) for part in holder.parts]


def _value(part: Any) -> object:
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "data":
            return MessageToDict(part.data)
        case "url":
            return {"url": part.url}
    return {"file": part.filename, "sha256": hashlib.sha256(part.raw).hexdigest()}


def _joined(values: list[Any], between: str) -> object:
    if values and all(isinstance(value, str) for value in values):
        return between.join(values)
    return values[0] if len(values) == 1 else values or None
