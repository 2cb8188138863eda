"""Tempo's HTTP API."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from msgspec import Struct, field

from mawl.semconv import CONVERSATION_ID
from mawl.traces.backends.backend import Backend, Page, PartialTrace, Refusal, WindowTooLong
from mawl.traces.span import TRACE_DIGITS, Span, hex_id

DEFAULT_CUTOFF = 30.0  # seconds; `query_end_cutoff` in Tempo 3

_CUTOFF = re.compile(rb"query_end_cutoff: (?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+(?:\.\d+)?)s)?")


class _Answer(Struct, rename="camel"):
    """Tempo leaves out whatever is empty or zero."""


class _Summary(_Answer):
    trace_id: str = field(name="traceID")
    start_time_unix_nano: int = 0


class _Jobs(_Answer):
    completed_jobs: int = 0
    total_jobs: int = 0


class _Found(_Answer):
    traces: list[_Summary] | None = None
    metrics: _Jobs = field(default_factory=_Jobs)


class _Fetched(_Answer):
    status: str | int = "COMPLETE"
    message: str = ""


class _Values(_Answer):
    tag_values: list[str] | None = None


class Tempo(Backend):
    """The base URL of Tempo's query frontend, and the headers to send to it, such as `X-Scope-OrgID`."""

    product = "Tempo"
    usual_port = 3200
    page_size = 1000
    tick = 10**9

    def find(self, service: str, start: int, end: int, limit: int, conversation: str | None) -> Page:
        wanted = {"resource.service.name": service, f"span.{CONVERSATION_ID}": conversation}
        # A TraceQL string has Go's escapes, which include those that JSON writes here.
        tests = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in wanted.items() if value)
        query: dict[str, str | int] = {
            "q": f"{{ {' && '.join(tests)} }}",
            "start": start // self.tick,
            "end": end // self.tick,
            "limit": limit,
            "spss": 1,
        }
        try:
            found = self.decode(self.get("/api/search", query), _Found)
        except Refusal as refusal:
            if "range specified by start and end exceeds" in str(refusal):  # its `max_duration`
                raise WindowTooLong(str(refusal)) from None
            raise
        starts = {hex_id(one.trace_id, TRACE_DIGITS): one.start_time_unix_nano for one in found.traces or ()}
        return Page(starts, finished=found.metrics.completed_jobs >= found.metrics.total_jobs)

    def fetch(self, trace_id: str) -> list[Span]:
        # Pruning would merge repeated calls into one span.
        body = self.get(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
        if body is None:  # as from a release with no version 2 of this route
            return self.spans_in(self.get(f"/api/traces/{trace_id}"))
        fetched = self.decode(body, _Fetched)
        if fetched.status in ("PARTIAL", 1):
            said = f" ({fetched.message[:200]!r})" if fetched.message else ""
            raise PartialTrace(
                f"it has only part of the trace {trace_id}{said}; raise its max_bytes_per_trace, "
                "or evaluate the collector's file"
            )
        return self.spans_in(body)

    def delay(self) -> float:
        """A search's answer does not say that it was ended early, but Tempo's configuration does."""
        with suppress(Refusal):  # a gateway may serve only the query API
            if b"query_frontend:" in (config := self.get("/status/config") or b""):
                hours, minutes, seconds = (
                    match.groups(b"0") if (match := _CUTOFF.search(config)) else (0, 0, 0)
                )
                return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
        return DEFAULT_CUTOFF

    def services(self) -> list[str]:
        return self.decode(self.get("/api/search/tag/service.name/values"), _Values).tag_values or []
