"""Makes one attempt to send a request to an OTLP endpoint, and says why it failed.

The official exporters report only success or failure, after retries of their own that can take a minute.
Saving a batch takes knowing the cause, at once: the endpoint is away, it refuses this client, or it
rejects something in the batch.
"""

from __future__ import annotations

import gzip
import math
import os
import ssl
import threading
import time
import zlib
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import requests
import urllib3
import wrapt
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers

from mawl._internal import http
from mawl.export import address
from mawl.export.address import Address, setting
from mawl.otlp import request
from mawl.otlp.encode import Json

_MAX_RESPONSE_BYTES = 4 * 2**20
_COMPRESSORS: dict[object, Any] = {"gzip": gzip.compress, "deflate": zlib.compress}


class Failure(Exception):
    """The request failed. The message never quotes the URL or the endpoint's own words."""


class Unavailable(Failure):
    """The same request may succeed later."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class BatchRejected(Failure):
    """The request is too large, or a span in it is bad."""


def _follow_gevent(event: object) -> None:
    """mawl may import urllib3 before gevent patches `ssl`, and then all HTTPS would recurse without end."""
    if type(event).__name__ == "GeventDidPatchBuiltinModulesEvent":
        vars(urllib3.util.ssl_)["SSLContext"] = ssl.SSLContext


wrapt.register_post_import_hook(lambda events: events.subscribers.append(_follow_gevent), "gevent.events")


def transport_for(where: Address) -> Http | Grpc:
    """Its `send` returns how many spans the endpoint took and then discarded, or raises a `Failure`."""
    return Grpc(where) if where.protocol == address.GRPC else Http(where)


class Http:
    """Sends through the official exporter, which chooses the headers, TLS settings and compression."""

    def __init__(self, where: Address) -> None:
        from opentelemetry.exporter.otlp.proto.http import Compression
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        self._session = _ExporterSession(as_json=where.protocol == address.JSON)
        # Older exporters raise on a timeout with a fraction, and on a compression that they do not know.
        exporter = partial(OTLPSpanExporter, where.url, timeout=_timeout(), session=self._session)
        try:
            self._exporter = exporter()
        except ValueError:
            self._exporter = exporter(compression=Compression.NoCompression)

    def send(self, spans: Json) -> int:
        session = self._session
        session.body = msgspec.json.encode(spans) if session.as_json else request.protobuf(spans)
        session.result = Failure("the exporter made no request")
        self._exporter.export(())  # the session supplies the spans
        if isinstance(session.result, Failure):
            raise session.result
        return session.result

    def close(self) -> None:
        self._session.close()


class _ExporterSession(http.Session):
    """Puts `body` in the exporter's request, and keeps the `result` that the exporter would not report.

    The exporter takes only the SDK's span objects, where mawl's spans wait as OTLP/JSON. Its encoder
    cannot write JSON, and drops trace flags and a link's trace state.
    """

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self.as_json, self.body = as_json, b""
        self.result: int | Failure = 0

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        try:
            self.result = self._read(super().request(method, url, **options | self._overrides(options)))
        except (OSError, ValueError) as error:
            self.result = _connection_failure(error)
        self.body = b""
        success = requests.Response()
        success.status_code = 200  # or the exporter would retry, and log the URL and the endpoint's words
        return success

    def _overrides(self, options: dict[str, Any]) -> dict[str, Any]:
        headers = self.headers.copy()
        headers.update(options.get("headers") or {})
        if self.as_json:
            headers["content-type"] = "application/json"
        compress = _COMPRESSORS.get(headers.get("content-encoding"))
        return {
            "headers": headers,
            "data": compress(self.body, 1) if compress else self.body,
            # Or REQUESTS_CA_BUNDLE would outrank the OTLP variable, and an empty one turn verification off.
            "verify": options.get("verify") or self.verify or True,
            "stream": True,
        }

    def _read(self, response: requests.Response) -> int | Failure:
        status, body = response.status_code, http.read(response, _MAX_RESPONSE_BYTES)
        if status in (429, 502, 503, 504):
            return Unavailable(f"HTTP {status}", _retry_after(response.headers.get("retry-after", "")))
        if not 200 <= status < 300:
            return (BatchRejected if status in (400, 413) else Failure)(f"HTTP {status}")
        if http.is_web_page(response, body):
            return Failure("the answer is a web page, so this is not an OTLP endpoint")
        return _discarded(body, as_json=self.as_json)


def _connection_failure(error: Exception) -> Failure:
    if isinstance(error, requests.exceptions.SSLError) and not _hung_up(error):
        return Failure("the TLS handshake failed")
    if isinstance(error, requests.Timeout):
        return Unavailable("no answer in time")
    if isinstance(error, requests.ConnectionError | requests.exceptions.ChunkedEncodingError):
        return Unavailable("no connection")
    # A certificate file is missing, or a header is malformed.
    return Failure(f"the request could not be made ({type(error).__name__})")


def _hung_up(error: BaseException | None) -> bool:
    """Whether a TLS error comes from a closed connection, as behind a load balancer during a restart."""
    closed = ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError
    return error is not None and (
        any(isinstance(one, closed) for one in (error, *error.args)) or _hung_up(error.__context__)
    )


class Grpc:
    """Calls the service itself, since the official gRPC exporter has nothing like `session`.

    That one hides the status code and any partial success, and retries a request that is too large.
    """

    _METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
    _RETRYABLE = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS")

    def __init__(self, where: Address) -> None:
        import grpc  # type: ignore[import-untyped, unused-ignore]

        self._grpc, self._where = grpc, where
        self._timeout = _timeout()
        self._headers = tuple(parse_env_headers(setting("HEADERS"), liberal=True).items())
        self._compression = grpc.Compression.Gzip if setting("COMPRESSION").lower() == "gzip" else None
        self._channel: Any = None  # opened late: a server that forks its workers must not hand one down

    def send(self, spans: Json) -> int:
        body = request.protobuf(spans)
        try:
            with _fork_guard.lock:
                self._channel = self._channel or self._connect()
                answer = self._channel.unary_unary(self._METHOD)(body, self._timeout, self._headers)
        except self._grpc.RpcError as error:
            raise self._failure(error) from None
        except (OSError, ValueError) as error:
            raise Failure(f"the request could not be made ({type(error).__name__})") from None
        return _discarded(answer, as_json=False)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _connect(self) -> Any:
        # Without a pool of its own, a new channel would inherit the last one's back-off.
        options = [("grpc.use_local_subchannel_pool", 1)]
        if self._where.url.startswith("http:"):
            return self._grpc.insecure_channel(self._where.host, options, self._compression)
        files = map(setting, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"))
        credentials = self._grpc.ssl_channel_credentials(
            *(Path(f).read_bytes() if f else None for f in files)
        )
        return self._grpc.secure_channel(self._where.host, credentials, options, self._compression)

    def _failure(self, error: Any) -> Failure:
        code, delay = error.code().name, _retry_delay(dict(error.trailing_metadata() or ()))
        if code == "UNAVAILABLE":
            self.close()
        if code in self._RETRYABLE or (code == "RESOURCE_EXHAUSTED" and delay is not None):
            return Unavailable(f"gRPC {code}", delay or 0.0)
        return (BatchRejected if code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED") else Failure)(
            f"gRPC {code}"
        )


class _ForkGuard:
    """gRPC does not work in a child that was forked during a call, so a fork waits a moment for it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._reset)

    def _pause(self) -> None:
        self.lock.acquire(timeout=0.25)

    def _resume(self) -> None:
        with suppress(RuntimeError):  # the call outlasted the wait
            self.lock.release()

    def _reset(self) -> None:
        self.lock = threading.RLock()


_fork_guard = _ForkGuard()


def _timeout() -> float:
    """In seconds, as the Python SDK reads the variable."""
    with suppress(ValueError):
        if 0 < (seconds := float(setting("TIMEOUT"))) < math.inf:
            return seconds
    return 10.0


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped, unused-ignore]

    retry = error_details_pb2.RetryInfo()
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(retry):
                return float(retry.retry_delay.ToMilliseconds() / 1000)
    return None


def _discarded(answer: bytes, *, as_json: bool) -> int:
    with suppress(DecodeError, *request.MALFORMED):  # the status said yes, whatever the body says
        if as_json:
            return int(msgspec.json.decode(answer)["partialSuccess"]["rejectedSpans"])
        return ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans
    return 0
