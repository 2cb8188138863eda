"""Where spans go: a file, the local store, an OTLP endpoint, or the app's own provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mawl.export.telemetry import Telemetry

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

__all__ = ["Telemetry", "filtered"]


def filtered(exporter: SpanExporter) -> SpanExporter:
    """Wrap one of the app's exporters, so that all its spans obey mawl's current capture level.

    With capture off, and while mawl is not running, only kinds, names, ids and counts pass.
    With it on, content passes redacted.
    """
    from mawl.export.wrapper import FilteredExporter

    return FilteredExporter(exporter)
