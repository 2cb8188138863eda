"""Spans that are too many or too large for where they go: none is lost needlessly, and a loss alerts."""

import base64
import random
from contextlib import suppress

import pytest
from requests import HTTPError

from stack.programs import eventually, samples
from support.spans import Trace

pytestmark = pytest.mark.stack

MIB = 2**20


def bulky(size):
    trace = Trace()
    with trace.agent("reader"):
        trace.tool("read", result=base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode())
    return trace


def total(server, name, **labels):
    return sum(value for found, value in samples(server.url, name) if labels.items() <= found.items())


@pytest.mark.parametrize(
    ("file", "addresses"), [("serve.yaml", ["SERVE"]), ("shards.yaml", [f"SERVE_{n}" for n in range(4)])]
)
def test_a_batch_of_large_spans_is_split_to_fit(stack, sink, file, addresses):
    server = stack.serve()
    one_batch = "processors.batch.timeout=1h"  # which the Collector sends on as it stops
    sizes = []
    sink.answer = lambda spans: sizes.append(sum(span.ByteSize() for span in spans))
    collector = stack.collector(sink.at, file, settings=[one_batch], **dict.fromkeys(addresses, server.at))
    for number, size in enumerate([3 * MIB] * 8 + [19 * MIB]):
        trace = bulky(size)
        trace.id = f"{number + 1:031x}0"  # all for one shard
        collector.send(trace.request())
    collector.stop()

    eventually(lambda: total(server, "mawl_runs_total", status="completed") == 9)
    assert total(server, "mawl_serve_problems_total", kind="refused") == 0
    assert 15 * MIB < max(sizes) < 20 * MIB < sum(sizes) / 2
    assert len(sink.spans) == 18


def test_a_lower_limit_is_met_once_the_collector_knows_it_and_alerts_until_then(stack, sink):
    server = stack.serve("--max-request-mb", "1")

    def send_through(collector):
        first, second = bulky(700_000), bulky(700_001)
        collector.send(first.request([*first.spans, *second.spans]))

    send_through(stack.collector(sink.at, "serve.yaml", SERVE=server.at, BATCH_MAX_BYTES="1000000"))
    eventually(lambda: total(server, "mawl_runs_total", status="completed") == 2)

    unaware = stack.collector(sink.at, "serve.yaml", SERVE=server.at)
    prometheus, webhook = stack.alerting(unaware, server)
    assert prometheus.query("ALERTS") == []
    send_through(unaware)
    expected = {
        ("MawlServeRefusing", None, None),
        ("MawlCollectorDropping", "send_failed", "otlp_http/serve"),
    }
    eventually(lambda: webhook.firing("alertname", "reason", "exporter") == expected)
    assert total(server, "mawl_serve_requests_total", code="413") == 1


@pytest.mark.parametrize(
    ("reason", "files", "settings"),
    [
        ("queue_full", [], ["exporters.otlp_http/jaeger.sending_queue={queue_size: 1, num_consumers: 1}"]),
        ("refused", [], ["processors.memory_limiter={limit_mib: 2, spike_limit_mib: 1}"]),
        ("sampler_full", ["sample.yaml"], ["processors.tail_sampling={num_traces: 1, decision_wait: 1s}"]),
    ],
)
def test_what_the_collector_drops_by_itself_alerts(stack, sink, reason, files, settings):
    sink.answer = lambda spans: sink.AWAY
    collector = stack.collector(sink.at, *files, settings=settings, SAMPLE_PERCENT="0")
    _, webhook = stack.alerting(collector)

    def has_fired():
        with suppress(HTTPError):
            collector.send(Trace().request([span for _ in range(3) for span in bulky(10).spans[1:]]))
        return webhook.firing("alertname", "reason")

    assert eventually(has_fired) == {("MawlCollectorDropping", reason)}
