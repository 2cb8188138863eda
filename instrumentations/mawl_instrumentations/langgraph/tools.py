"""The patches on LangChain's tools."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from mawl import PolicyDenied, gate
from mawl.gate import runtime
from mawl.gate.messages import field
from mawl.patching import Patcher
from mawl_instrumentations.langgraph import nodes
from mawl_instrumentations.langgraph.content import LAYER, answer_in, is_a, is_command, is_message
from mawl_instrumentations.overlays import as_text

_MCP_MODULES = ("langchain.mcp.", "langchain_mcp_adapters.")


class Tool(gate.ToolCall):
    layer = LAYER

    def __init__(self, tool: Any, given: Any, call_id: str | None) -> None:
        self.tool, self.input = tool, given
        # Validators and default factories are the app's code. They run once, here, and the tool gets
        # what they made: run again, they might make something that the policy has not seen.
        self.parsed: Any = None
        try:
            self.parsed = tool._parse_input(dict(given) if isinstance(given, dict) else given, call_id)
        except Exception as error:
            self.parsed = error
        over_mcp = (field(tool, "coroutine", "__module__") or "").startswith(_MCP_MODULES)
        arguments = _arguments(tool, given if isinstance(self.parsed, Exception) else self.parsed)
        super().__init__(tool.name, arguments, call_id, server=gate.SERVER_PENDING if over_mcp else None)

    def refuse(self, denied: PolicyDenied) -> Any:
        from langchain_core.messages import ToolMessage

        if self.call_id is None:  # the app's own call: there is no model to tell
            raise denied
        return ToolMessage(str(denied), tool_call_id=self.call_id, name=self.name, status="error")

    def read(self, result: Any) -> gate.Outcome:
        if is_message(result):
            failed = field(result, "status") == "error"
            return gate.Outcome(_without_ids(result.content), error="tool_error" if failed else None)
        return gate.Outcome(answer_in(result.update) if is_command(result) else result)

    def dump(self, result: Any) -> object:
        return _dump(result)

    def load(self, data: Any) -> Any:
        loaded = _load(data)
        if is_message(loaded):
            loaded.tool_call_id = self.call_id
        return loaded

    def wrap(self, value: object) -> Any:
        from langchain_core.messages import ToolMessage

        if self.call_id is None:
            return value
        return ToolMessage(as_text(value), tool_call_id=self.call_id, name=self.name)

    def types(self) -> Iterable[object]:
        return _function(self.tool), field(sys.modules.get("langgraph.types"), "Interrupt")


def _without_ids(content: Any) -> Any:
    """LangChain gives each content block a random id, which would make equal results look different."""
    if not isinstance(content, list):
        return content
    return [
        {key: value for key, value in block.items() if key != "id"}
        if isinstance(block, dict) and str(block.get("id")).startswith("lc_")
        else block
        for block in content
    ]


def _dump(value: Any) -> object:
    """Plain data, with each message, `Command` and `Send` marked as one."""
    if is_message(value):
        return {"mawl.kind": "message", "fields": {**value.model_dump(), **_artifact(value)}}
    if is_command(value):
        return {
            "mawl.kind": "Command",
            "fields": {k: _dump(getattr(value, k)) for k in ("graph", "update", "goto")},
        }
    if is_a(value, "langgraph.types", "Send"):
        return {"mawl.kind": "Send", "fields": {"node": value.node, "arg": _dump(value.arg)}}
    if isinstance(value, dict):
        return {key: _dump(item) for key, item in value.items()}
    return [_dump(item) for item in value] if isinstance(value, list) else value


def _artifact(message: Any) -> dict[str, Any]:
    """As it is, so that its class is recorded."""
    return {"artifact": message.artifact} if hasattr(message, "artifact") else {}


def _load(data: Any) -> Any:
    from langchain_core.messages import messages_from_dict

    match data:
        case {"mawl.kind": "message", "fields": fields}:
            return messages_from_dict([{"type": fields["type"], "data": fields}])[0]
        case {"mawl.kind": "Command" | "Send" as kind, "fields": fields}:
            from langgraph.types import Command, Send

            return (Command if kind == "Command" else Send)(**_load(fields))
        case dict():
            return {key: _load(item) for key, item in data.items()}
        case list():
            return [_load(item) for item in data]
    return data


def _function(tool: Any) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _arguments(tool: Any, given: Any) -> dict[str, Any]:
    """What the tool's function will get, less what LangChain injects (state, store, runtime)."""
    function = _function(tool)
    parameters = inspect.signature(function).parameters.values() if inspect.isroutine(function) else ()
    if not isinstance(given, dict):  # a lone value is passed by position
        given = {next((p.name for p in parameters), "input"): given}
    elif is_a(tool, "langchain_core.tools.simple", "Tool") and len(given) == 1:  # whatever its key
        given = given | {next((p.name for p in parameters), "input"): next(iter(given.values()))}
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty and p.name != "config"}
    return _own(tool, defaults | given)


def _own(tool: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Older releases miss an injected runtime if the tool's schema is plain JSON, as an MCP tool's is."""
    own = tool._filter_injected_args(given).items()
    return {
        name: value for name, value in own if not is_a(value, "langgraph.prebuilt.tool_node", "ToolRuntime")
    }


def _hand_offs(result: Any) -> Iterator[str]:
    if node := nodes.running.get():
        for command in filter(is_command, result if isinstance(result, list) else [result]):
            yield from node.agents_for(command)


def _call(tool: Any, args: Any, kwargs: Any) -> Tool:
    return Tool(tool, args[0] if args else kwargs.get("tool_input"), kwargs.get("tool_call_id"))


def _run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    def proceed() -> Any:
        result = wrapped(*args, **kwargs)
        for agent in _hand_offs(result):
            gate.hand_off(agent)
        return result

    with nodes.acting().active():
        return gate.run(_call(tool, args, kwargs), proceed)


async def _arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    async def proceed() -> Any:
        result = await wrapped(*args, **kwargs)
        for agent in _hand_offs(result):
            await gate.ahand_off(agent)
        return result

    with nodes.acting().active():
        return await gate.arun(_call(tool, args, kwargs), proceed)


def _parse_input(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    call = field(runtime.current.get(), "call")
    if not (isinstance(call, Tool) and call.tool is tool and args and call.parsed is not None):
        return wrapped(*args, **kwargs)
    given, parsed, call.parsed = args[0], call.parsed, None
    if call.secrets:  # resolved only here, so that LangChain's callbacks see the references
        own = _own(tool, given) if isinstance(given, dict) else None
        revealed = call.reveal(given) if own is None else {**given, **call.reveal(own)}
        return wrapped(revealed, *args[1:], **kwargs)
    if next(kind for kind in type(tool).__mro__ if "_parse_input" in vars(kind)).__name__ != "BaseTool":
        return wrapped(*args, **kwargs)  # a subclass is in the middle of its own parsing
    if isinstance(parsed, Exception):
        raise parsed
    return parsed


def install(patch: Patcher) -> None:
    patch.wrap("langchain_core.tools.base:BaseTool.run", _run)
    patch.wrap("langchain_core.tools.base:BaseTool.arun", _arun)
    patch.wrap("langchain_core.tools.base:BaseTool._parse_input", _parse_input)
