"""Formats a scripted step as a Chat Completions or Responses API reply."""

from __future__ import annotations

from typing import Any

from mawl import semconv

MODEL = semconv.SCRIPTED_MODEL
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20

Json = dict[str, Any]
Calls = list[tuple[str, str, str]]  # id, tool, arguments as JSON
Reply = tuple[Json, list[Json]]  # whole, and as a stream's events


def _pieces(text: str) -> list[str]:
    return [text[start : start + 12] for start in range(0, len(text), 12)]


def chat_completion(body: Json, text: str | None, requested: Calls) -> Reply:
    head = {"id": "chatcmpl-1", "created": 1700000000, "model": MODEL}
    finish = "tool_calls" if requested else "stop"
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    calls: list[Json] = [
        {"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in requested
    ]
    message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    deltas: list[Json] = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text or ""))]
    for index, call in enumerate(calls):
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
    ]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):  # like the real API, only when asked
        chunks.append({"choices": [], "usage": usage})
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def response(body: Json, text: str | None, calls: Calls) -> Reply:
    part: Json = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    output: list[Json] = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": n,
            "arguments": a,
            "status": "completed",
        }
        for id, n, a in calls
    ] or [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}]
    whole = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1700000000,
        "model": MODEL,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events: list[Json] = [
        {
            "type": "response.created",
            "response": {**whole, "status": "in_progress", "output": [], "usage": None},
        }
    ]
    for index, item in enumerate(output):
        place = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"arguments": ""} if calls else {"content": []}
        events.append(
            {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}}
        )
        if calls:
            events.append(
                {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            )
        else:
            place["content_index"] = 0
            events.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
            events += [
                {"type": "response.output_text.delta", **place, "delta": p, "logprobs": []}
                for p in _pieces(text or "")
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]
