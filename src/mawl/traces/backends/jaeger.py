"""Jaeger's API v3, which both its version 1 and its version 2 serve."""

from __future__ import annotations

import json
from collections import defaultdict
from datetime import timedelta

from msgspec import Struct

from mawl.semconv import CONVERSATION_ID
from mawl.traces.backends.backend import Backend, Page
from mawl.traces.span import EPOCH, Span

# Unless asked for raw traces, Jaeger may move spans in time and give them other ids.
_RAW = "raw_traces", "rawTraces"


class _Services(Struct):
    services: list[str] | None = None


class Jaeger(Backend):
    """The base URL of Jaeger's UI, and the headers to send to it."""

    product = "Jaeger"
    usual_port = 16686
    page_size = 100  # it answers a search with whole traces
    tick = 1000

    # Parameters have been renamed over its releases. Each release passes over the names that it lacks.

    def find(self, service: str, start: int, end: int, limit: int, conversation: str | None) -> Page:
        values: dict[tuple[str, ...], str | int] = {
            ("service_name", "serviceName"): service,
            ("start_time_min", "startTimeMin"): _rfc3339(
                max(start - self.tick, 0)
            ),  # Cassandra leaves out both ends
            ("start_time_max", "startTimeMax"): _rfc3339(end + self.tick),
            ("num_traces", "search_depth", "searchDepth"): limit,
            _RAW: "true",
        }
        if conversation:
            values["attributes",] = json.dumps({CONVERSATION_ID: conversation})
        query = {f"query.{name}": value for names, value in values.items() for name in names}
        traces: dict[str, list[Span]] = defaultdict(list)
        matches = 0
        for span in self.spans_in(self.get("/api/v3/traces", query)):
            traces[span.trace_id].append(span)
            matches += span.service == service and start <= span.start <= end
        starts = {trace_id: min(span.start for span in spans) for trace_id, spans in traces.items()}
        # Cassandra's index has a row for each span, and a search reads three rows for each trace asked for.
        # Two leaves a margin for rows whose spans are not in the answer.
        return Page(starts, limit_needed=matches // 2, traces=traces)

    def fetch(self, trace_id: str) -> list[Span]:
        return self.spans_in(self.get(f"/api/v3/traces/{trace_id}", dict.fromkeys(_RAW, "true")))

    def services(self) -> list[str]:
        return self.decode(self.get("/api/v3/services"), _Services).services or []


def _rfc3339(nanoseconds: int) -> str:
    moment = EPOCH + timedelta(microseconds=nanoseconds // 1000)
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"
