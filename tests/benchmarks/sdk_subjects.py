"""Each library, set up as its users would set it up, with its own telemetry off.

Each function takes a span processor and whether to capture content, and returns a tool decorator.
Imports are inside them, since start-up is measured too and no process may hold two of the libraries.
"""

import os
import sys


def stay_offline():
    """Fail loudly, before anything is sent, if a library reaches for the network after all."""

    def check(event, _):
        if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
            print(f"A benchmark tried to use the network ({event}).", file=sys.stderr)
            os._exit(3)

    sys.addaudithook(check)


def null_processor():
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Discard(SpanExporter):
        count, last = 0, None

        def export(self, spans):
            self.count, self.last = self.count + len(spans), spans[-1]
            return SpanExportResult.SUCCESS

    exporter = Discard()
    return BatchSpanProcessor(exporter), exporter


def provider_for(processor):
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider()
    provider.add_span_processor(processor)
    return provider


def bare(processor, capture):
    return provider_for(processor).get_tracer("bare")


def mawl(processor, capture, policy=None):
    import mawl

    level = "content" if capture else "none"
    mawl.instrument(policy, capture=level, tracer_provider=provider_for(processor))
    return mawl.tool


def traceloop(processor, capture):
    os.environ.update(
        TRACELOOP_TELEMETRY="false", TRACELOOP_METRICS_ENABLED="false", TRACELOOP_TRACE_CONTENT=str(capture)
    )
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import tool

    Traceloop.init(app_name="bench", processor=processor, telemetry_enabled=False)
    return tool()


def openinference(processor, capture):
    from openinference.instrumentation import OITracer, TraceConfig

    config = TraceConfig(hide_inputs=not capture, hide_outputs=not capture)
    return OITracer(provider_for(processor).get_tracer("bench"), config).tool


def logfire(processor, capture):
    import logfire

    logfire.configure(
        send_to_logfire=False,
        console=False,
        metrics=False,
        fleet=False,
        additional_span_processors=[processor],
    )
    return logfire.instrument(extract_args=capture, record_return=capture)
