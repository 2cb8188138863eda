"""LangChain's messages and LangGraph's state, as the gate records them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from mawl.gate import field, listed, messages

LAYER = "langchain"
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` with no import: this package is loaded in the middle of the framework's own."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_message(value: object) -> bool:
    return is_a(value, "langchain_core.messages.base", "BaseMessage")


def are_messages(values: list[Any]) -> bool:
    """Asks once for each class, since a history is long and has few."""
    return all(map(is_message, dict(zip(map(type, values), values, strict=True)).values()))


def is_command(value: object) -> bool:
    return is_a(value, "langgraph.types", "Command")


def translate(message: Any, finish_reason: str | None = None) -> messages.Message:
    if message.type == "tool":
        return messages.message("tool", [messages.tool_response(message.tool_call_id, message.content)])
    calls = [messages.tool_call(c["id"], c["name"], c["args"]) for c in listed(field(message, "tool_calls"))]
    role = field(message, "role") or _ROLES.get(message.type, message.type)
    return messages.message(role, [*messages.content_parts(message.content), *calls], finish_reason)


def task_in(state: Any) -> object:
    """What a graph or a node is asked, without the ids that would make equal tasks differ."""
    if is_command(state):
        return None  # a resume
    if isinstance(state, Mapping) and "messages" in state:
        said = task_in(state["messages"])
        return said if len(state) == 1 else {**state, "messages": said}
    if isinstance(state, list):
        said = [_said(item) for item in state]
        return said[0] if len(said) == 1 else said
    return _said(state)


def answer_in(state: Any) -> object:
    """The last message of a state or an update, or else all of it."""
    said = state if isinstance(state, list) else field(state, "messages")
    if not said:
        return state or None
    return _said(said[-1] if isinstance(said, list) else said)


def _said(item: Any) -> object:
    match item:
        case (str(), content) if isinstance(item, tuple):
            return content
        case {"role": _, "content": content}:
            return content
    if not is_message(item):
        return item
    calls = [{call["name"]: call["args"]} for call in listed(field(item, "tool_calls"))]
    content = item.content if isinstance(item.content, str) else _text(item.content) or item.content
    return [content, *calls] if calls else content


def _text(blocks: list[Any]) -> str:
    texts = (block.get("text") if field(block, "type") == "text" else block for block in blocks)
    return "".join(text for text in texts if isinstance(text, str))
