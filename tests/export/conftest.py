from contextlib import closing

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.util._once import Once

from mawl.content import Capture
from mawl.export import Telemetry
from mawl.store import TraceStore
from support.receivers import ClosedPort, GrpcReceiver, HttpReceiver


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(TraceStore, "command", None)


class Exporting(Telemetry):
    def start(self, out=None, endpoint=None, provider=None, capture="none"):
        self.configure(out=out, endpoint=endpoint, tracer_provider=provider, capture=Capture(capture))

    def emit(self, *names, attributes=None):
        for name in names:
            self.tracer.start_span(name, attributes=attributes).end()


@pytest.fixture
def telemetry():
    with closing(Exporting()) as telemetry:
        yield telemetry


class App(TracerProvider):
    """An app's own provider."""

    def __init__(self, wrap=lambda exporter: exporter, **options):
        super().__init__(shutdown_on_exit=False, **options)
        self.exporter = InMemorySpanExporter()
        self.add_span_processor(SimpleSpanProcessor(wrap(self.exporter)))

    @property
    def names(self):
        return [span.name for span in self.exporter.get_finished_spans()]


@pytest.fixture
def make_app():
    return App


@pytest.fixture
def app():
    return App()


@pytest.fixture
def http():
    with closing(HttpReceiver()) as receiver:
        yield receiver


@pytest.fixture(params=["http/protobuf", "http/json", "grpc"])
def receiver(request, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    with closing(GrpcReceiver() if request.param == "grpc" else HttpReceiver()) as receiver:
        yield receiver


@pytest.fixture
def nobody():
    with closing(ClosedPort()) as port:
        yield port.url
