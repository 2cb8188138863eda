"""Validates an export request and converts it to lines for the store. Also encodes the responses."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped, unused-ignore]
from msgspec import Raw
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from mawl.otlp import encode, transcode
from mawl.otlp.protobuf import TooManyValues
from mawl.otlp.structs import Request, SpanIds
from mawl.server.refusal import Refusal
from mawl.traces import TraceError, parse_spans

JSON, PROTOBUF = "application/json", "application/x-protobuf"
ENCODINGS = ("identity", "gzip", "deflate")

MAX_SPANS = 50_000
_GROWTH = 4  # in the store: JSON is longer than protobuf, and each trace's line repeats the resource
_FIELDS_PER_MB = 100_000  # thrice what real spans fill a body with; parsing more would take gigabytes
DEFAULT_MB, MOST_MB = 20, 60  # of a request, once decompressed
LONGEST_LINE = _GROWTH * MOST_MB * 2**20

_TRACE_ID = re.compile("(?!0{32})[0-9a-fA-F]{32}").fullmatch
_SPAN_ID = re.compile("(?!0{16})[0-9a-fA-F]{16}").fullmatch
_PARENT_ID = re.compile("|[0-9a-fA-F]{16}").fullmatch
_RPC_CODES = {401: 16, 403: 7, 404: 12, 405: 12, 408: 4, 429: 8, 503: 14}  # any other is INVALID_ARGUMENT


_decode_request = msgspec.json.Decoder(Request[Raw, Raw]).decode
_decode_ids = msgspec.json.Decoder(SpanIds).decode


class _Received(NamedTuple):
    head: bytes  # an item of `resourceSpans`, up to where its spans begin
    span_id: str
    span: bytes


@dataclass
class Batch:
    lines: list[bytes] = field(default_factory=list)  # one for each trace, so that it can be read back alone
    rejected: int = 0
    error_message: str = ""  # why the first was rejected, or a warning

    def reject(self, why: str) -> None:
        self.rejected += 1
        self.error_message = self.error_message or why[:300]


def read(body: bytes, media_type: str, encoding: str, max_mb: int = DEFAULT_MB) -> Batch:
    """Only what the evaluator can read back gets into the lines. Raises `Refusal`."""
    body = _decompressed(body, encoding, max_mb)
    room_mb = max(max_mb, DEFAULT_MB)  # a lower limit is only one on bytes
    is_json = media_type == JSON
    if body.count(b"," if is_json else b"\x12") > room_mb * _FIELDS_PER_MB:  # 0x12 opens each span and value
        raise too_large(f"holds over {room_mb * _FIELDS_PER_MB:,} fields")
    batch = Batch()
    received = _from_json(body, batch) if is_json else _from_protobuf(body)
    for spans in _by_trace(received, batch, room_mb * _GROWTH):
        if is_json and _read_error(spans):
            spans = [span for span in spans if _is_readable(span, batch)]
        if spans:
            batch.lines.append(_line(spans))
    return batch


def success(batch: Batch, media_type: str) -> bytes:
    response = ExportTraceServiceResponse()
    if batch.error_message:
        response.partial_success.rejected_spans = batch.rejected
        response.partial_success.error_message = batch.error_message
    return _serialized(response, media_type)


def failure(refusal: Refusal, media_type: str) -> bytes:
    return _serialized(Status(code=_RPC_CODES.get(refusal.status, 3), message=str(refusal)), media_type)


def too_large(how: str) -> Refusal:
    return Refusal(413, f"the request {how}; send smaller batches")


def over_limit(max_mb: int) -> Refusal:
    return Refusal(413, f"the request is over {max_mb} MiB; send smaller batches, or raise --max-request-mb")


def _serialized(message: Message, media_type: str) -> bytes:
    if media_type == PROTOBUF:
        return message.SerializeToString()
    return json_format.MessageToJson(message, indent=None).encode()


def _decompressed(body: bytes, encoding: str, max_mb: int) -> bytes:
    limit = max_mb * 2**20
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, limit + 1)
            if not stream.eof and len(body) <= limit:
                raise EOFError
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, f"the body is not valid {encoding}, or is cut short") from None
    if len(body) > limit:
        raise over_limit(max_mb)
    return body


def _from_protobuf(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    try:
        yield from transcode.spans(body)
    except TooManyValues as error:
        raise Refusal(413, str(error)) from None
    except ValueError:
        raise Refusal(400, "the body is not an OTLP ExportTraceServiceRequest in protobuf") from None


def _from_json(body: bytes, batch: Batch) -> Iterator[tuple[bytes, bytes]]:
    request = _parsed(body)
    if request.resource_spans is None and b'"' in body:
        batch.error_message = "the request has no resourceSpans, so nothing was kept; keys are lowerCamelCase"
    for group in request.resource_spans or ():
        for scoped in group.scope_spans or ():
            if scoped.spans:
                resource, scope = group.resource or b"{}", scoped.scope or b"{}"
                head = encode.head(resource, group.schema_url, scope, scoped.schema_url)
                yield from ((head, bytes(span)) for span in scoped.spans)


def _parsed(body: bytes) -> Request[Raw, Raw]:
    try:
        try:
            return _decode_request(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # JavaScript writes half a surrogate pair where it cuts a string
            mended = json.dumps(json.loads(body, parse_constant=str), ensure_ascii=False)
            return _decode_request(mended.encode(errors="replace"))
    except (msgspec.DecodeError, ValueError) as error:
        raise Refusal(400, f"the body is not an OTLP/JSON request: {error}") from None
    except RecursionError:
        raise Refusal(400, "the body is nested too deeply") from None


def _by_trace(spans: Iterator[tuple[bytes, bytes]], batch: Batch, stored_mb: int) -> list[list[_Received]]:
    traces: dict[str, list[_Received]] = {}
    size = 0
    for count, (head, span) in enumerate(spans, 1):
        try:
            ids = _decode_ids(span)
        except (msgspec.DecodeError, ValueError):
            ids = SpanIds()
        if _TRACE_ID(ids.trace_id) and _SPAN_ID(ids.span_id) and _PARENT_ID(ids.parent_span_id or ""):
            traces.setdefault(ids.trace_id.lower(), []).append(_Received(head, ids.span_id, span))
        else:
            batch.reject("a trace id has 16 bytes and a span id 8, not all zero; JSON has them in hex")
        size += len(head) + len(span) + 30  # as if each span had a line to itself
        if count > MAX_SPANS:
            raise too_large(f"holds over {MAX_SPANS:,} spans")
        if size > stored_mb * 2**20:
            raise too_large(f"could take over {stored_mb} MiB to store")
    return list(traces.values())


def _line(spans: list[_Received]) -> bytes:
    scopes = b",".join(
        b"%b%b]}]}" % (head, b",".join([received.span for received in group]))
        for head, group in groupby(spans, attrgetter("head"))
    )
    # In valid JSON a line break is only ever white space.
    return b'{"resourceSpans":[%b]}\n' % scopes.replace(b"\n", b"").replace(b"\r", b"")


def _read_error(spans: list[_Received]) -> str:
    try:
        times = [time for span in parse_spans(_line(spans)) for time in (span.start, span.end)]
    except TraceError as error:
        return str(error).partition(" - at ")[0]  # the place is in the line, not in the request
    return "" if 0 <= min(times) <= max(times) < 2**64 else "a time does not fit in 64 bits"


def _is_readable(received: _Received, batch: Batch) -> bool:
    if why := _read_error([received]):
        batch.reject(f"span {received.span_id}, or its resource or scope: {why}")
    return not why
