"""OTLP receivers on loopback. They read requests with the official protobuf classes."""

import base64
import gzip
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)


def parse_json(body):
    """OTLP/JSON differs from protobuf's JSON only in its ids. An unknown field is an error here."""

    def hex_ids(fields):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
        return fields

    return json_format.ParseDict(json.loads(body, object_hook=hex_ids), ExportTraceServiceRequest())


def spans_in(request):
    return [
        span for origin in request.resource_spans for source in origin.scope_spans for span in source.spans
    ]


class Receiver:
    """`answer(spans)` may return a status to fail with, or wait. `discard` makes a success partial."""

    def __init__(self):
        self.requests, self.headers, self.paths = [], [], []
        self.attempts = self.discard = 0
        self.answer = lambda spans: None
        self.released = threading.Event()

    @property
    def spans(self):
        return [span for request in self.requests for span in spans_in(request)]

    @property
    def names(self):
        return [span.name for span in self.spans]

    def hang(self):
        self.answer = lambda spans: self.released.wait(20) and self.AWAY

    def _receive(self, request, headers):
        self.attempts += 1
        if status := self.answer(spans_in(request)):
            return status, None
        self.requests.append(request)
        self.headers.append({name.lower(): value for name, value in headers})
        response = ExportTraceServiceResponse()
        if self.discard:
            response.partial_success.rejected_spans = self.discard
        return None, response


class HttpReceiver(Receiver):
    AWAY, BAD, FORBIDDEN = 503, 400, 401

    def __init__(self, tls=None):
        super().__init__()
        self.failure_headers = {}
        self.page = None  # a content type and a body, in place of OTLP's answer
        self.hang_ups = 0  # how many connections to close with no answer
        receiver = self

        class Server(ThreadingHTTPServer):
            def finish_request(self, connection, client):
                if receiver.hang_ups:
                    receiver.hang_ups -= 1
                    connection.recv(65536)
                    return
                with (
                    tls.wrap_socket(connection, server_side=True) if tls else nullcontext(connection) as ready
                ):
                    super().finish_request(ready, client)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver._serve(self)

            def log_message(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that has given up
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def _serve(self, http):
        self.paths.append(http.path)
        body = http.rfile.read(int(http.headers["content-length"]))
        if encoding := http.headers["content-encoding"]:
            body = {"gzip": gzip, "deflate": zlib}[encoding].decompress(body)
        as_json = http.headers["content-type"] == "application/json"
        request = parse_json(body) if as_json else ExportTraceServiceRequest.FromString(body)
        status, response = self._receive(request, http.headers.items())
        http.send_response(status or 200)
        for name, value in self.failure_headers.items() if status else ():
            http.send_header(name, value)
        if self.page:
            http.send_header("Content-Type", self.page[0])
        http.end_headers()
        if self.page:
            http.wfile.write(self.page[1])
        elif not status:
            http.wfile.write(
                json_format.MessageToJson(response).encode() if as_json else response.SerializeToString()
            )

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


class GrpcReceiver(Receiver):
    AWAY, BAD, FORBIDDEN = "UNAVAILABLE", "INVALID_ARGUMENT", "UNAUTHENTICATED"

    def __init__(self, credentials=None):
        import grpc
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

        super().__init__()
        self._codes, self.trailers = grpc.StatusCode, ()
        self._server = grpc.server(ThreadPoolExecutor(2))
        service.add_TraceServiceServicer_to_server(self, self._server)
        if credentials:
            self.url = f"https://127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        else:
            self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def Export(self, request, context):  # noqa: N802 - the service's own name
        status, response = self._receive(request, context.invocation_metadata())
        if status:
            context.set_trailing_metadata(self.trailers)
            context.abort(self._codes[status], "refused")
        return response

    def close(self):
        self.released.set()
        self._server.stop(0).wait()


class ClosedPort:
    """Bound, so that nobody else has it, and not listening, so that connections are refused."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    def close(self):
        self._socket.close()
