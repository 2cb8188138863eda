"""MCP requests as the gate's calls. Each gives a JSON-RPC reply: `{"result": ...}` or `{"error": ...}`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from mawl import PolicyDenied, gate, semconv
from mawl_instrumentations.overlays import as_text

Json = dict[str, Any]
R = TypeVar("R", bound="OtherRequest")
CALL, READ, GET = DECIDED = ("tools/call", "resources/read", "prompts/get")
LIST_CHANGED = "notifications/tools/list_changed"
REFUSED = -31403  # JSON-RPC and MCP reserve -32768 to -32000
CONNECTION_CLOSED, TIMED_OUT, INVALID_PARAMS, INTERNAL_ERROR = -32000, -32001, -32602, -32603
_CONTENT = {"content", "contents", "messages"}
TAINT = "mawl.taint"  # in a result's `_meta` or an error's `data`


class Request:
    """What a tool call and any other request have in common."""

    name: str
    layer: ClassVar[str] = "mcp"
    refused = False
    answers_with_result = False

    def refuse(self, denied: PolicyDenied) -> Json:
        self.refused = True
        if self.answers_with_result:
            return error_result(str(denied))
        return {"error": {"code": REFUSED, "message": str(denied)}}

    def report(self, error: Exception) -> Json:
        if isinstance(error, TimeoutError | ConnectionError):
            code = TIMED_OUT if isinstance(error, TimeoutError) else CONNECTION_CLOSED
        elif self.answers_with_result:
            return error_result(str(error))
        else:
            code = INTERNAL_ERROR
        return {"error": {"code": code, "message": str(error)}}

    def read(self, result: Json) -> gate.Outcome:
        if error := result.get("error"):
            code = str(error["code"])
            return gate.Outcome(error, code, attributes={semconv.RPC_STATUS_CODE: code})
        body = {key: value for key, value in result["result"].items() if key != "_meta"}
        # An earlier revision has no such field, so with any content the app would take this for a result.
        if body.get("resultType") == "input_required" and not body.keys() & _CONTENT:
            return gate.Outcome(body, paused=True)
        if isinstance(body.get("content"), list):
            return gate.Outcome(_answer(body), semconv.TOOL_ERROR if body.get("isError") else None)
        return gate.Outcome(body.get("contents", body.get("messages", body)))


class ToolRequest(Request, gate.ToolCall):
    answers_with_result = True

    def wrap(self, value: object) -> Json:
        """As the SDK's servers send it, since a client checks the data against the tool's output schema."""
        data = value if isinstance(value, dict) else {"result": value}
        content = [{"type": "text", "text": as_text(value)}]
        return {"result": {"resultType": "complete", "content": content, "structuredContent": data}}


class OtherRequest(Request, gate.McpCall):
    pass


def error_result(text: str) -> Json:
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def with_taint(reply: Json, level: str) -> Json:
    """Tell the caller that the reply may carry untrusted data, which it cannot know of a server it trusts."""
    kind, place = ("result", "_meta") if "result" in reply else ("error", "data")
    notes = reply[kind].get(place)
    if not isinstance(notes, dict | None):
        return reply
    return {kind: {**reply[kind], place: {**(notes or {}), TAINT: level}}}


def dump(model: Any) -> Json:
    if isinstance(model, dict):
        return model
    data: Json = model.model_dump(by_alias=True, mode="json", exclude_none=True)
    return data


def mapping(value: object) -> Json:
    return dict(value) if type(value) is dict or isinstance(value, Mapping) else {}


def subject(params: Json) -> str:
    return str(params.get("name", ""))


def purpose(method: str, params: Json) -> str:
    """What a signed chain is good for."""
    return f"{method} {subject(params)}".strip()


def other_call(kind: type[R], method: str, params: Json, server: str, attributes: Json) -> R:
    """Rules see a resource as `args.uri`, and a prompt as `args.name` and `args.arguments`."""
    arguments: Json = {key: params[key] for key in ("uri", "name", "arguments") if key in params}
    attributes = {semconv.MCP_RESOURCE_URI: params.get("uri"), **attributes}
    return kind(method, server, arguments, subject(params) if method == GET else None, attributes)


def _answer(result: Json) -> object:
    """What a tool said. Servers say it twice, as text and as data; if the two differ, it is both."""
    blocks = [block["text"] if "text" in mapping(block) else block for block in result["content"]]
    said = blocks[0] if len(blocks) == 1 else blocks
    if (data := result.get("structuredContent")) is None:
        return said
    wrapped = isinstance(data, dict) and data.keys() == {"result"}  # as the SDK sends what is no object
    meant = [data["result"], data] if wrapped else [data]
    if not blocks or any(form in meant for form in _forms(said, blocks)):
        return meant[0]
    return {"content": said, "structuredContent": data}


def _forms(said: object, blocks: list[Any]) -> Iterator[object]:
    """One by one, since parsing is slow and the first is mostly the one."""
    yield from (said, blocks)
    yield _parsed(said)
    yield [_parsed(block) for block in blocks]


def _parsed(block: Any) -> object:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(block)
    return block
