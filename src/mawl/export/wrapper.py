"""Wraps one of the app's exporters to apply mawl's capture level."""

from __future__ import annotations

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from mawl._internal.diagnostics import contained
from mawl.export.filtering import held
from mawl.export.telemetry import Telemetry


class FilteredExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        passed = []
        for span in spans:
            with contained("filtering a span"):  # one that cannot be filtered must not go out
                passed.append(held(span, Telemetry.capture))
        return self._exporter.export(passed)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._exporter.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._exporter.shutdown()
