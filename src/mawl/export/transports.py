"""One attempt to hand a request to an OTLP endpoint, over HTTP or gRPC.

The SDK's exporters answer only "failed". Keeping a batch alive takes knowing why: the endpoint is
away, it will not have this client, or it objects to something in the batch.
"""

from __future__ import annotations

import gzip
import math
import os
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Protocol

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.util.re import parse_env_headers

from mawl.export import address, request
from mawl.export.address import Address, setting
from mawl.export.encode import Json


class Failure(Exception):
    """The request was not taken. The message never quotes the URL or the endpoint's own words."""


class Unavailable(Failure):
    """The same request may succeed later."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Objection(Failure):
    """The request is too large, or a span in it is bad."""


class Transport(Protocol):
    def send(self, spans: Json) -> int:
        """Return how many spans the endpoint took and then discarded, or raise a Failure."""

    def close(self) -> None: ...


def transport_for(where: Address) -> Transport:
    return Grpc(where) if where.protocol == address.GRPC else Http(where)


class Http:
    def __init__(self, where: Address) -> None:
        import requests

        self._url, self._json = where.url, where.protocol == address.JSON
        self._timeout, self._gzip = _timeout(), setting("COMPRESSION").lower() == "gzip"
        self._verify = setting("CERTIFICATE") or True
        self._session = requests.Session()
        self._session.headers.update(_headers())
        self._session.headers["content-type"] = "application/json" if self._json else "application/x-protobuf"
        if self._gzip:
            self._session.headers["content-encoding"] = "gzip"
        if certificate := setting("CLIENT_CERTIFICATE"):
            self._session.cert = (certificate, key) if (key := setting("CLIENT_KEY")) else certificate

    def send(self, spans: Json) -> int:
        import requests

        body = msgspec.json.encode(spans) if self._json else request.protobuf(spans)
        try:
            # A redirect would turn the POST into a GET, or take the headers to another host.
            response = self._session.post(
                self._url,
                data=gzip.compress(body, 1) if self._gzip else body,
                timeout=self._timeout,
                verify=self._verify,
                allow_redirects=False,
            )
        except requests.exceptions.SSLError:
            raise Failure("the TLS handshake failed") from None
        except requests.Timeout:
            raise Unavailable("no answer in time") from None
        except requests.ConnectionError:
            raise Unavailable("no connection") from None
        except (OSError, ValueError) as error:  # a certificate file is missing, or a header is malformed
            raise Failure(f"the request could not be made ({type(error).__name__})") from None
        status = response.status_code
        if status in (429, 502, 503, 504):
            raise Unavailable(f"HTTP {status}", _retry_after(response.headers.get("retry-after", "")))
        if status in (400, 413):
            raise Objection(f"HTTP {status}")
        if not 200 <= status < 300:
            raise Failure(f"HTTP {status}")
        return _discarded(response.content, as_json=self._json)

    def close(self) -> None:
        self._session.close()


class Grpc:
    _METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
    _PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS")

    def __init__(self, where: Address) -> None:
        import grpc  # type: ignore[import-untyped, unused-ignore]

        self._grpc, self._where = grpc, where
        self._timeout, self._headers = _timeout(), tuple(_headers().items())
        self._compression = grpc.Compression.Gzip if setting("COMPRESSION").lower() == "gzip" else None
        self._channel: Any = None  # opened late: a server that forks its workers must not hand one down

    def send(self, spans: Json) -> int:
        body = request.protobuf(spans)
        try:
            with _calls.lock:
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
        if code in self._PASSING or (code == "RESOURCE_EXHAUSTED" and delay is not None):
            return Unavailable(f"gRPC {code}", delay or 0.0)
        return (Objection if code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED") else Failure)(f"gRPC {code}")


class _Calls:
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


_calls = _Calls()


def _headers() -> dict[str, str]:
    return dict(parse_env_headers(setting("HEADERS"), liberal=True))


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
