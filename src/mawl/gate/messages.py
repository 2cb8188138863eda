"""Messages in the GenAI conventions' form, and translations from the OpenAI shapes that many frameworks use.

Everything here reads mappings and objects alike, and leaves what it is given as it was.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from mawl import semconv
from mawl.content.history import History
from mawl.gate import billing
from mawl.gate.calls import Attributes, Outcome
from mawl.gate.fields import data_of
from mawl.gate.fields import field as field
from mawl.gate.fields import listed as listed
from mawl.usage import Usage

Part = dict[str, Any]
Message = dict[str, Any]
_REPEATS_A_CALL = ("function_call", "tool_call", "tool_use")  # LangChain has it among the message's calls too


def message(role: str, parts: Iterable[Part], finish_reason: str | None = None) -> Message:
    said = {"role": role, "parts": list(parts)}
    return said | {"finish_reason": finish_reason} if finish_reason else said


def with_source(said: Message, source: object) -> Message:
    """With more that the model reads, and that the conventions have no part for."""
    return said | {"source": source} if source else said


def beside(source: object) -> list[Message]:
    """What a request gives the model apart from its messages, such as a stored prompt's variables."""
    return [with_source(message("system", ()), source)] if source else []


def text(content: object) -> Part:
    return {"type": "text", "content": content}


def reasoning(content: object) -> Part:
    return {"type": "reasoning", "content": content}


def tool_call(call_id: str | None, name: str, arguments: object) -> Part:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": parsed(arguments)}


def tool_response(call_id: str | None, response: object, attached: object = None) -> Part:
    part = {"type": "tool_call_response", "id": call_id, "response": response}
    return part | {"source": attached} if attached else part


def attachment(kind: object, block: object) -> Part:
    """Any other block, whole. The gate opens a document in it, and keeps only a picture's digest."""
    if kind in _REPEATS_A_CALL:
        return {"type": kind}
    if isinstance(block, dict):
        block = {key: value for key, value in block.items() if not _is_bookkeeping(key, value)}
    return {"type": str(kind), "source": block}


def _is_bookkeeping(key: str, value: object) -> bool:
    """What differs between equal requests. LangChain gives each block a random id."""
    return key in ("cache_control", "index", "type") or (key == "id" and str(value).startswith("lc_"))


def parsed(arguments: object) -> object:
    """Arguments that a model wrote as JSON text, or that text if it is no JSON."""
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def content_parts(content: Any) -> list[Part]:
    """Text, or a list of blocks."""
    if isinstance(content, str):
        return [text(content)] if content else []
    words = ((block, block if isinstance(block, str) else field(block, "text")) for block in listed(content))
    return [
        text(said)
        if isinstance(said, str)
        else attachment(field(block, "type") or field(block, "kind") or "file", block)
        for block, said in words
    ]


def reply(
    messages: list[Message], usage: Usage | None, *, model: str | None = None, response_id: str | None = None
) -> Outcome:
    """What `ModelCall.read` returns."""
    reasons = [found["finish_reason"] for found in messages if "finish_reason" in found]
    known = {semconv.RESPONSE_MODEL: model, semconv.RESPONSE_ID: response_id, semconv.FINISH_REASONS: reasons}
    attributes: Attributes = {key: value for key, value in known.items() if value}
    return Outcome(messages, usage=usage, attributes=attributes)


def embedding_inputs(inputs: Any) -> list[Message]:
    """One text, or a list of texts or of tokens."""
    return [message("user", map(text, listed(inputs) or [inputs]))]


# Chat Completions


def from_chat(item: Any, finish_reason: str | None = None) -> Message:
    get = data_of(item)
    role = get("role") or "assistant"
    if role == "tool":
        return message(role, [tool_response(get("tool_call_id"), get("content"))])
    calls = [_from_chat_call(field(call, "id"), call) for call in listed(get("tool_calls"))]
    if role == "assistant" and (function := get("function_call")):
        calls.append(_from_chat_call(None, {"function": function}))
    files = [attachment("file", found)] if (found := get("files")) else ()  # as CrewAI adds them
    said = message(role, [*content_parts(get("content")), *files, *calls], finish_reason)
    return with_source(said, get("reasoning_content")) if role == "assistant" else said


def _from_chat_call(call_id: str | None, call: Any) -> Part:
    if function := field(call, "function"):
        return tool_call(call_id, field(function, "name"), field(function, "arguments"))
    return tool_call(call_id, field(call, "custom", "name"), field(call, "custom", "input"))


def chat_reply(completion: Any) -> Outcome:
    choices = listed(field(completion, "choices"))
    return reply(
        [from_chat(field(choice, "message"), field(choice, "finish_reason")) for choice in choices],
        billing.chat_completions(completion),
        model=field(completion, "model"),
        response_id=field(completion, "id"),
    )


# Responses


def responses_history(items: Any, instructions: object = None, variables: object = None) -> History:
    system = [message("system", content_parts(instructions))] if instructions else []
    system += beside(variables)
    if isinstance(items, str):
        return History((), _from_item, [*system, message("user", [text(items)])])
    return History(listed(items), _from_item, system)


def _from_item(item: Any) -> Message:
    get = data_of(item)
    kind = get("type") or "message"
    if kind == "message":
        return message(get("role") or "assistant", content_parts(get("content")))
    if kind == "reasoning":
        summary = (reasoning(field(part, "text")) for part in listed(get("summary")))
        return with_source(message("assistant", summary), get("content"))
    if kind.endswith("_output"):
        return message("tool", [tool_response(get("call_id"), get("output"))])
    if kind.endswith("_call"):
        asked = tool_call(
            get("call_id"), get("name") or kind, get("arguments") or get("input") or get("action")
        )
        found = get("output") or get("outputs") or get("results")  # by a hosted tool
        return message("assistant", [asked | {"source": found} if found else asked])
    return message("assistant", [attachment(kind, item)])


def responses_reply(response: Any) -> Outcome:
    parts = [part for item in listed(field(response, "output")) for part in _from_item(item)["parts"]]
    calls = any(part["type"] == "tool_call" for part in parts)
    finish_reason = field(response, "incomplete_details", "reason") or ("tool_calls" if calls else "stop")
    return reply(
        [message("assistant", parts, finish_reason)],
        billing.responses(response),
        model=field(response, "model"),
        response_id=field(response, "id") or field(response, "response_id"),
    )


# Both


def tool_names(tools: Any) -> list[str]:
    return [name for tool in listed(tools) for name in _names_of(tool) if isinstance(name, str)]


def _names_of(tool: Any) -> list[Any]:
    if name := field(tool, "function", "name"):
        return [name]
    if (kind := field(tool, "type")) == "namespace":
        return tool_names(field(tool, "tools"))
    return [field(tool, "name") or field(tool, "custom", "name") or kind]
