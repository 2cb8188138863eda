"""A loopback server that answers in the shapes of Tempo's API reference and its `tempo.proto`. Not Tempo."""

import base64
import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

KINDS = {1: "SPAN_KIND_INTERNAL", 2: "SPAN_KIND_SERVER", 3: "SPAN_KIND_CLIENT"}


class TempoLookalike:
    """Holds `support.spans.Trace`s, all of the service "desk". `interfere(request)` may answer first."""

    def __init__(self):
        self.traces, self.partial, self.requests = [], set(), []
        self.has_v2, self.jobs_left = True, 0
        self.cutoff, self.config = 0, None  # `query_end_cutoff` in seconds, and the text of /status/config
        self.interfere = lambda request: None
        self._random = random.Random(0)
        tempo = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                request = SimpleNamespace(
                    path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers
                )
                tempo.requests.append(request)
                status, body, *headers = tempo.interfere(request) or tempo._answer(request)
                self.send_response(status)
                for name, value in headers:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        route, _, last = request.path.rpartition("/")
        trace = next((trace for trace in self.traces if trace.id == last), None)
        if request.path == "/status/config" and self.config:
            return 200, self.config
        if request.path == "/api/search":
            if int(request.query["end"]) - int(request.query["start"]) > 168 * 3600:
                return 400, "range specified by start and end exceeds 168h0m0s"
            return 200, self._search(request.query)
        if request.path == "/api/search/tag/service.name/values":
            return 200, {"tagValues": ["desk"]}
        if route == "/api/v2/traces" and self.has_v2:
            answer = {"trace": {"resourceSpans": _batches(trace)} if trace else {}, "metrics": {}}
            cut = {"status": "PARTIAL", "message": "Trace exceeds maximum size"}
            return 200, answer | (cut if last in self.partial else {})
        if route == "/api/traces" and trace:
            return 200, {"batches": _batches(trace)}
        return 404, "404 page not found"

    def _search(self, query):
        """The first matches that turn up, which differ from one search to the next."""
        pattern = r'\{ resource\.service\.name = (".*?")(?: && span\.gen_ai\.conversation\.id = (".*"))? \}'
        service, conversation = map(json.loads, re.fullmatch(pattern, query["q"]).groups("null"))
        start, end = int(query["start"]) * 10**9, int(query["end"]) * 10**9
        end = min(end, int(time.time() - self.cutoff) * 10**9) if self.cutoff else end
        assert start < end
        matches = [
            {"traceID": trace.id.lstrip("0"), "startTimeUnixNano": str(trace.spans[0].start)}
            for trace in self.traces
            if service == "desk" and trace.spans[0].start <= end and trace.now >= start
            if conversation
            in (None, *(span.attributes.get("gen_ai.conversation.id") for span in trace.spans))
        ]
        self._random.shuffle(matches)
        found = {"traces": matches[: int(query["limit"])]} if matches else {}
        return found | {"metrics": {"completedJobs": 3, "totalJobs": 3 + self.jobs_left}}


def _batches(trace):
    def as_protobuf_json(fields):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
        if "kind" in fields:
            fields["kind"] = KINDS[fields["kind"]]
        if "code" in fields:
            fields["code"] = "STATUS_CODE_ERROR"
        return fields

    return json.loads(json.dumps(trace.request()), object_hook=as_protobuf_json)["resourceSpans"]
