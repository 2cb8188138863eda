"""Jaeger's API v3, which both its version 1 and its version 2 serve."""

from __future__ import annotations

from datetime import timedelta

from msgspec import Struct

from mawl.traces.backends.backend import Backend, Page
from mawl.traces.span import EPOCH, Span


class _Services(Struct):
    services: list[str] | None = None


class Jaeger(Backend):
    """The base URL of Jaeger's UI, and the headers to send to it."""

    product = "Jaeger"
    usual_port = 16686
    page_size = 100  # it answers a search with whole traces
    tick = 1000

    # Parameters have been renamed over its releases. Each release passes over the names that it lacks.

    def find(self, service: str, start: int, end: int, limit: int) -> Page:
        values: dict[tuple[str, ...], str | int] = {
            ("service_name", "serviceName"): service,
            ("start_time_min", "startTimeMin"): _rfc3339(start),
            ("start_time_max", "startTimeMax"): _rfc3339(end),
            ("num_traces", "search_depth", "searchDepth"): limit,
        }
        query = {f"query.{name}": value for names, value in values.items() for name in names}
        starts: dict[str, int] = {}
        for span in self.spans_in(self.get("/api/v3/traces", query)):
            starts[span.trace_id] = min(span.start, starts.get(span.trace_id, span.start))
        return Page(starts)

    def fetch(self, trace_id: str) -> list[Span]:
        # Unless asked for raw traces, Jaeger may move spans in time and give them other ids.
        raw = {"raw_traces": "true", "rawTraces": "true"}
        return self.spans_in(self.get(f"/api/v3/traces/{trace_id}", raw))

    def services(self) -> list[str]:
        return self.decode(self.get("/api/v3/services"), _Services).services or []


def _rfc3339(nanoseconds: int) -> str:
    moment = EPOCH + timedelta(microseconds=nanoseconds // 1000)
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"
