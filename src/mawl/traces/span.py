"""A span, whichever file format it came in."""

from __future__ import annotations

import binascii
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from mawl.errors import MawlError

INTERNAL, SERVER, CLIENT = 1, 2, 3
KINDS = {"INTERNAL": INTERNAL, "SERVER": SERVER, "CLIENT": CLIENT, "PRODUCER": 4, "CONSUMER": 5}
TRACE_DIGITS, SPAN_DIGITS = 32, 16
EPOCH = datetime.fromtimestamp(0, UTC)


class TraceError(MawlError):
    """Traces cannot be found or read, or hold nothing to evaluate."""


class Span(Struct, gc=False):
    """One span, in the same shape from every file format."""

    trace_id: str  # lower-case hex, like the other two
    span_id: str
    parent_id: str  # empty on a root
    name: str
    kind: int
    start: int  # nanoseconds since the epoch
    end: int
    attributes: dict[str, Any]
    events: Sequence[tuple[str, Mapping[str, Any]]]
    failed: bool  # its status is ERROR
    message: str  # of its status
    scope: str
    service: str | None


def hex_id(written: str | None, digits: int) -> str:
    """An id in lower-case hex, from hex of any case or width, or from base64. Empty if absent or zero."""
    if not written:
        return ""
    if written[-1] == "=":  # both sizes of id need padding in base64
        written = binascii.a2b_base64(written.replace("-", "+").replace("_", "/")).hex()
    written = written.lower().removeprefix("0x")
    return written.zfill(digits) if written.strip("0") else ""


def span_kind(written: object) -> int:
    """From OTLP's number, or from a name such as `SPAN_KIND_CLIENT`, `SpanKind.CLIENT` or `client`."""
    text = str(written).upper()
    return int(text) if text.isdecimal() else KINDS.get(text.replace(".", "_").rpartition("_")[2], 0)


def nanoseconds(moment: datetime) -> int:
    """Since the epoch. A time with no zone is local."""
    return ((moment if moment.tzinfo else moment.astimezone()) - EPOCH) // timedelta(microseconds=1) * 1000


def is_error(code: object) -> bool:
    return str(code).upper().endswith(("2", "ERROR"))
