"""What both ends make of a message and of the events that answer it.

The SDK's types are protobuf messages from 1.0 on, and Pydantic models before it.
"""

from __future__ import annotations

import base64
import hashlib
import json
import uuid
from typing import Any

import pydantic
from a2a import types
from google.protobuf.json_format import MessageToDict

from mawl import gate
from mawl.gate import contained

IS_PROTOBUF = not issubclass(types.Message, pydantic.BaseModel)

_FAILED = {"failed": "task_failed", "rejected": "task_rejected", "canceled": "task_canceled"}
_PAUSED = {"input_required", "auth_required"}
_OVER = {"completed", *_FAILED, *_PAUSED}


class Answer:
    """Put together from a task's events."""

    def __init__(self) -> None:
        self.state = "unspecified"
        self._said: list[object] = []
        self._artifacts: dict[str, list[object]] = {}

    @property
    def is_whole(self) -> bool:
        return self.state in _OVER

    def add(self, event: Any) -> None:
        with contained("reading an A2A event"):
            if IS_PROTOBUF and isinstance(event, types.StreamResponse):
                if payload := event.WhichOneof("payload"):
                    self.add(getattr(event, payload))
            elif isinstance(event, types.Message):
                self.state, self._said = "completed", _values(event)
            elif isinstance(event, types.TaskArtifactUpdateEvent):
                self._extend(event.artifact, append=bool(event.append))
            else:
                self.state, self._said = _state(event.status), _values(event.status.message)
                for artifact in getattr(event, "artifacts", None) or ():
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


def is_paused(task: Any) -> bool:
    return _state(task.status) in _PAUSED


def purpose(message: Any) -> str:
    """A signature holds for this message alone, so an agent that gets it cannot ask for more in our name."""
    as_sent = json.loads(json.dumps(_parts(message)), parse_int=float)  # protobuf has only floats
    parts = json.dumps(as_sent, sort_keys=True)
    return f"a2a {message.message_id} {hashlib.sha256(parts.encode()).hexdigest()}"


def text_message(text: str, **ids: str) -> Any:
    """An agent's message."""
    role = types.Role.ROLE_AGENT if IS_PROTOBUF else types.Role.agent
    return types.Message(message_id=str(uuid.uuid4()), role=role, parts=[{"text": text}], **ids)


def rejection(request: Any, reason: str) -> Any:
    """The event that ends a request's task as rejected."""
    ids = {"task_id": request.task_id, "context_id": request.context_id}
    state = types.TaskState.TASK_STATE_REJECTED if IS_PROTOBUF else types.TaskState.rejected
    status = types.TaskStatus(state=state, message=text_message(reason, **ids))
    if request.current_task:
        return types.TaskStatusUpdateEvent(status=status, **ids, **({} if IS_PROTOBUF else {"final": True}))
    return types.Task(id=request.task_id, context_id=request.context_id, status=status)


def _state(status: Any) -> str:
    name: str = types.TaskState.Name(status.state) if IS_PROTOBUF else status.state.name
    return name.removeprefix("TASK_STATE_").lower()


def _parts(holder: Any) -> list[dict[str, Any]]:
    """As JSON in the form of 1.0, so that two ends on either side of that release agree."""
    return list(map(MessageToDict if IS_PROTOBUF else _older_part, holder.parts if holder else ()))


def _older_part(part: Any) -> dict[str, Any]:
    given = part.model_dump(mode="json", by_alias=True)
    file = given.get("file") or {}
    content = {
        "text": given.get("text"),
        "data": given.get("data"),
        "url": file.get("uri"),
        "raw": file.get("bytes"),
    }
    about = {
        "metadata": given.get("metadata"),
        "filename": file.get("name"),
        "mediaType": file.get("mimeType"),
    }
    return {k: v for k, v in content.items() if v is not None} | {k: v for k, v in about.items() if v}


def _values(holder: Any) -> list[object]:
    return [_value(part) for part in _parts(holder)]


def _value(part: dict[str, Any]) -> object:
    match part:
        case {"text": value} | {"data": value}:
            return value
        case {"url": url}:
            return {"url": url}
    try:
        raw = base64.b64decode(part.get("raw", ""))
    except ValueError:  # nothing checks it before 1.0
        raw = part["raw"].encode()
    return {"file": part.get("filename", ""), "sha256": hashlib.sha256(raw).hexdigest()}


def _joined(values: list[Any], between: str) -> object:
    if values and all(isinstance(value, str) for value in values):
        return between.join(values)
    return values[0] if len(values) == 1 else values or None
