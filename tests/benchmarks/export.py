"""What exporting one span costs, in CPU time against the bare SDK: python tests/benchmarks/export.py"""

import statistics
import tempfile
import time
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from mawl import semconv
from mawl.export import allowlist
from mawl.export.files import FileSink
from mawl.export.telemetry import SinkProcessor
from mawl.otlp import encode, request

SPANS, ROUNDS = 500, 41
NAMES = sorted(allowlist.OWN - semconv.CONTENT)
ATTRIBUTES = dict.fromkeys(NAMES[:10], "a typical short value") | dict(
    zip(NAMES[10:13], (True, 7, 1024), strict=True)
)


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


class Collect(SpanProcessor, list):
    on_end = list.append


def ended(scope):
    provider, spans = TracerProvider(), Collect()
    provider.add_span_processor(spans)
    for _ in range(SPANS):
        provider.get_tracer(scope).start_span("execute_tool send_refund", attributes=ATTRIBUTES).end()
    return spans


def cases(folder):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard()))
    tracer, twelve = provider.get_tracer("bare"), dict(list(ATTRIBUTES.items())[:12])

    def floor():
        for _ in range(SPANS):
            with tracer.start_as_current_span("execute_tool send_refund", attributes=twelve):
                pass
        provider.force_flush()

    own, foreign, tap = ended(semconv.SCOPE), ended("framework"), SinkProcessor()
    tap.sinks = [FileSink(Path(folder, "spans.jsonl"))]
    lines = [encode.line(span, ATTRIBUTES) for span in own]
    return {
        "the floor: a bare span with 12 attributes": floor,
        "the official protobuf encoder": lambda: encode_spans(own).SerializeToString(),
        "mawl's span, encoded and written to a file": lambda: [tap.on_end(span) for span in own],
        "a framework's span, filtered as well": lambda: [tap.on_end(span) for span in foreign],
        "a line turned into protobuf for an endpoint": lambda: request.protobuf(request.merged(lines)),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = cases(folder)
        times = {name: [] for name in work}
        for _ in range(ROUNDS):
            for name, case in work.items():
                start = time.process_time()
                case()
                times[name].append((time.process_time() - start) / SPANS)
    floors = next(iter(times.values()))
    for name, seconds in times.items():
        ratio = statistics.median(case / floor for case, floor in zip(seconds, floors, strict=True))
        print(f"{name:46}{statistics.median(seconds) * 1e6:6.1f} µs {ratio:5.2f} floors")


if __name__ == "__main__":
    main()
