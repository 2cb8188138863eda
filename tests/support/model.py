"""A scripted model behind OpenAI's Chat Completions and Responses APIs, on a loopback port.

The system prompt ("You are the billing agent") picks an agent's script, and the number of that agent's
calls already in the conversation picks the step. The model reads no result, so tests judge by side
effects and by what it was sent.
"""

import itertools
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "scripted-model"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


def prompt(agent):
    return f"You are the {agent} agent."


@dataclass
class Fail:
    """A step that the server answers with an HTTP error."""

    status: int = 400


@dataclass
class Heard:
    agent: str
    body: dict

    @property
    def text(self):
        return json.dumps(self.body)


class ScriptedModel:
    """`script` maps an agent to its steps. A step is the final text, or a list of (tool, arguments)."""

    def __init__(self, script=None):
        self.script = script or {}
        self.heard = []
        self._numbers = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def start_over(self):
        self.heard, self._numbers = [], itertools.count(1)

    def told(self, agent):
        """All that was sent to the model on an agent's behalf."""
        return "\n".join(heard.text for heard in self.heard if heard.agent == agent)

    def next_step(self, body):
        """The step as (text, calls), each call an (id, name, JSON arguments); or a `Fail`."""
        items = body.get("messages") or body.get("input")
        items = items if isinstance(items, list) else []
        system = [body.get("instructions"), body.get("system")]
        system += [item["content"] for item in items if item.get("role") in ("system", "developer")]
        agent = next(name for name in self.script if prompt(name) in json.dumps(system))
        self.heard.append(Heard(agent, body))
        turn = 0
        while f"call_{agent}_{turn}_" in json.dumps(items):
            turn += 1
        step = self.script[agent][min(turn, len(self.script[agent]) - 1)]
        if isinstance(step, Fail):
            return step
        if isinstance(step, str):
            return step, []
        number = next(self._numbers)
        return None, [
            (f"call_{agent}_{turn}_{number}_{index}", name, json.dumps(arguments))
            for index, (name, arguments) in enumerate(step)
        ]


def _pieces(text):
    return [text[start : start + 12] for start in range(0, len(text), 12)]


def _chat_completion(body, text, calls):
    """The whole reply, and the same as a stream's events."""
    head = {"id": "chatcmpl-1", "created": 1700000000, "model": MODEL}
    finish = "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in calls]
    message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text or ""))]
    for index, call in enumerate(calls):
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):  # like the real API, only when asked
        chunks.append({"choices": [], "usage": usage})
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def _response(body, text, calls):
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    output = [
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
    events = [
        {
            "type": "response.created",
            "response": {**whole, "status": "in_progress", "output": [], "usage": None},
        }
    ]
    for index, item in enumerate(output):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"arguments": ""} if calls else {"content": []}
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
                for p in _pieces(text)
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


APIS = {"/v1/chat/completions": _chat_completion, "/v1/responses": _response}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = self.server.model.next_step(body)
        if isinstance(step, Fail):
            return self._send(
                step.status, "application/json", json.dumps({"error": {"message": "scripted failure"}})
            )
        whole, events = APIS[self.path](body, *step)
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        lines = [
            (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events
        ]
        return self._send(
            200, "text/event-stream", "".join(lines) + "data: [DONE]\n\n" * ("messages" in body)
        )

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
