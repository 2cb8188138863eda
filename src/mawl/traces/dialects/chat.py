"""Messages and token counts as clients and frameworks write them, in the shape of the GenAI conventions."""

from __future__ import annotations

from typing import Any

from mawl.traces.dialects.values import count, first, items, mapping, message, parsed, usage
from mawl.traces.model import Usage

_ROLES = {"human": "user", "ai": "assistant"} | {
    role: role for role in ("system", "user", "assistant", "tool")
}


def messages(value: Any, role: str) -> Any:
    """A request, a reply or a list of messages. Anything else is returned as it is."""
    whole = mapping(value)
    found = first(whole, "messages", "replies", "choices") or value
    written = found if isinstance(found, list) else [found]
    converted = [_message(one, role) for one in written if not _defines_a_tool(one)]
    return converted if converted and all(converted) else value


def answer(value: Any) -> Any:
    """An agent's answer, without the history that it may return as well."""
    whole = mapping(value)
    if history := items(whole.get("messages")):
        return messages(history[-1], "assistant")
    return whole["output"] if whole.get("output") is not None else value


def _defines_a_tool(value: Any) -> bool:
    """Langfuse lists the tools on offer among the messages."""
    content = mapping(value).get("content")
    return isinstance(content, dict) and content.get("type") == "function"


def _message(value: Any, role: str) -> dict[str, Any] | None:
    if isinstance(value, list) and len(value) == 2 and str(value[0]) in _ROLES:
        return message(_ROLES[value[0]], [value[1]])
    fields = mapping(mapping(value).get("message") or value)
    if len(fields) == 1 and (speaker := next(iter(fields))) in _ROLES:
        fields = {"role": speaker, "content": fields[speaker]}
    if "parts" in fields and "role" in fields:
        return fields
    if fields.keys().isdisjoint(("content", "tool_calls")):
        return None
    content = fields.get("content")
    texts, calls = [], list(map(_call, items(fields.get("tool_calls"))))
    for block in content if isinstance(content, list) else [content]:
        if not isinstance(block, dict):
            texts.append(block)
        elif block.get("type") in ("tool_use", "tool_call") or "tool_call" in block or "tool_name" in block:
            calls.append(_call(block))
        else:
            texts.append(first(mapping(block.get("tool_call_result")) or block, "text", "result", "content"))
    return message(_ROLES.get(str(first(fields, "role", "type")), role), texts, calls)


def _call(value: Any) -> tuple[Any, Any]:
    call = mapping(first(mapping(value), "function", "tool_call") or value)
    return first(call, "name", "tool_name"), first(call, "arguments", "args", "input", "tool_arguments")


def tokens(value: Any, cost: Any = None) -> Usage | None:
    counts = mapping(value)
    given = count(first(counts, "input", "input_tokens", "prompt_tokens"))
    produced = count(first(counts, "output", "output_tokens", "completion_tokens"))
    details = mapping(first(counts, "prompt_tokens_details", "input_tokens_details"))
    cache_read = first(counts, "cache_read_input_tokens", "input_cache_read", "input_cached_tokens")
    cache_write = first(counts, "cache_creation_input_tokens", "input_cache_creation")
    # Langfuse takes each kind of token that has its own price out of the input or output.
    if "input" in counts and (given or 0) + (produced or 0) != count(counts.get("total")):
        given, produced = (
            sum(count(number) or 0 for key, number in counts.items() if side in key)
            for side in ("input", "output")
        )
    return usage(
        given, produced, cache_read or details.get("cached_tokens"), cache_write, parsed(cost) or None
    )
