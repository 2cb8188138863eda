"""A model provider on loopback, for tests that say exactly what it replies."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import mawl
from mawl.replay import replaying


class Raw(NamedTuple):
    body: bytes
    content_type: str = "application/json"
    status: int = 200
    headers: dict | None = None


def events(*items):
    return Raw("".join(f"data: {json.dumps(item)}\n\n" for item in items).encode(), "text/event-stream")


class Provider:
    """Gives its `replies` in turn, and the last from then on. Each is JSON, or `Raw`."""

    def __init__(self):
        self.replies, self.requests, self.paths = [], [], []
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                provider.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                provider.paths.append(self.path)
                reply = provider.replies.pop(0) if provider.replies[1:] else provider.replies[0]
                reply = reply if isinstance(reply, Raw) else Raw(json.dumps(reply).encode())
                self.send_response(reply.status)
                framing = {"Content-Type": reply.content_type, "Content-Length": len(reply.body)}
                for name, value in (framing | (reply.headers or {})).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply.body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reached(self, ask, times=5):
        """How many requests arrive when one run of the agent `clerk` calls `ask` until it is refused."""

        @mawl.agent
        def clerk():
            for _ in range(times):
                try:
                    ask()
                except mawl.PolicyDenied:
                    return

        before = len(self.requests)
        clerk()
        return len(self.requests) - before


def budget(**limits):
    """For `traced(**budget(...))`."""
    return {"agents": {"clerk": {"budget": limits}}}


def completion(text="Done.", finish="stop", **usage):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120} | usage
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def claude(text="Done.", **usage):
    said = {"id": "m1", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
    usage = {"input_tokens": 100, "output_tokens": 20} | usage
    return said | {"content": [{"type": "text", "text": text}], "usage": usage}


def tokens(span):
    return span.get("gen_ai.usage.input_tokens"), span.get("gen_ai.usage.output_tokens")


def said(span):
    """The parts of the reply that a span has recorded."""
    return [part for message in json.loads(span["gen_ai.output.messages"]) for part in message["parts"]]


def live_and_replayed(traced, provider, ask):
    """What `ask` returns when it is recorded, and when that is replayed, which must send nothing."""
    run = mawl.agent(name="clerk")(ask)
    with traced(capture="replay"):
        live = run()
    sent = len(provider.requests)
    with replaying(traced.path):
        again = run()
    assert len(provider.requests) == sent
    return live, again
