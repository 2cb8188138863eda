"""A scripted model behind OpenAI's Chat Completions and Responses APIs, on a loopback port.

The demo, the examples and the tests run real frameworks against it. The system prompt ("You are the
billing agent.") picks an agent's script, and the number of that agent's calls already in the conversation
picks the step. It reads no result.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from mawl.demo import replies
from mawl.demo.replies import MODEL as MODEL
from mawl.demo.replies import Calls, Json, Reply


def prompt(agent: str) -> str:
    return f"You are the {agent} agent."


@dataclass
class Fail:
    """A step that the server answers with an HTTP error."""

    status: int = 400


@dataclass
class Heard:
    agent: str
    body: Json

    @property
    def text(self) -> str:
        return json.dumps(self.body)


Step = str | Sequence[tuple[str, Mapping[str, Any]]] | Fail  # the answer, or tools with their arguments


class ScriptedModel:
    """A context manager. `script` has each agent's steps, of which the last is repeated."""

    def __init__(self, script: Mapping[str, Sequence[Step]] | None = None) -> None:
        self.script = dict(script or {})
        self.apis: dict[str, Callable[[Json, str | None, Calls], Reply]] = {
            "/v1/chat/completions": replies.chat_completion,
            "/v1/responses": replies.response,
        }
        self.start_over()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: _Handler(self, *args))
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> ScriptedModel:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def start_over(self) -> None:
        self.heard: list[Heard] = []
        self._numbers = itertools.count(1)

    def told(self, agent: str) -> str:
        """All that was sent to the model on an agent's behalf."""
        return "\n".join(heard.text for heard in self.heard if heard.agent == agent)

    def next_step(self, body: Json) -> tuple[str | None, Calls] | Fail:
        items = body.get("messages") or body.get("input")
        items = items if isinstance(items, list) else []
        system = [body.get("instructions"), body.get("system")]
        system += [item["content"] for item in items if item.get("role") in ("system", "developer")]
        agent = next((name for name in self.script if prompt(name) in json.dumps(system)), None)
        if agent is None:
            return Fail(404)
        self.heard.append(Heard(agent, body))
        conversation, steps = json.dumps(items), self.script[agent]
        turn = next(turn for turn in itertools.count() if f"call_{agent}_{turn}_" not in conversation)
        step = steps[min(turn, len(steps) - 1)]
        if isinstance(step, Fail):
            return step
        if isinstance(step, str):
            return step, []
        number = next(self._numbers)
        return None, [
            (f"call_{agent}_{turn}_{number}_{index}", name, json.dumps(arguments))
            for index, (name, arguments) in enumerate(step)
        ]


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, model: ScriptedModel, *args: Any) -> None:
        self.model = model
        super().__init__(*args)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = self.model.next_step(body)
        if isinstance(step, Fail):
            return self._send(
                step.status, "application/json", json.dumps({"error": {"message": "scripted failure"}})
            )
        whole, events = self.model.apis[self.path.partition("?")[0]](body, *step)
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        lines = [
            (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events
        ]
        done = "" if "type" in events[0] else "data: [DONE]\n\n"
        return self._send(200, "text/event-stream", "".join(lines) + done)

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
