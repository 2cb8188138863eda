import os
import signal
import threading
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import set_tracer_provider

from mawl import semconv
from mawl.errors import MawlError
from mawl.store import TraceStore
from support.exported import names, spans, stored_names


def test_with_no_provider_and_no_destination_spans_go_to_the_store(telemetry):
    telemetry.start()
    assert not Path(".mawl").exists()
    telemetry.emit("a")
    assert stored_names() == ["a"]


def test_the_apps_provider_is_used_and_nothing_is_written(telemetry, app):
    set_tracer_provider(app)
    telemetry.start()
    telemetry.emit("a")
    (span,) = app.exporter.get_finished_spans()
    scope = span.instrumentation_scope
    assert (scope.name, scope.schema_url) == (semconv.SCOPE, semconv.SCHEMA_URL)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_app_and_the_file_both_get_every_span_once(telemetry, app, when, caplog):
    library = trace.get_tracer("library")
    if when == "before":
        set_tracer_provider(app)
    telemetry.start(out="t.jsonl")
    if when == "after":
        set_tracer_provider(app)
    telemetry.start(out="t.jsonl")
    with library.start_as_current_span("request"):
        telemetry.emit("call")
    assert trace.get_tracer_provider() is app
    assert app.names == names("t.jsonl") == ["call", "request"]
    assert not caplog.records


def test_a_later_provider_takes_over_tracers_and_decorators_already_in_use(telemetry, app):
    telemetry.start(out="t.jsonl")

    @trace.get_tracer("library").start_as_current_span("decorated")
    def work():
        pass

    work()
    with telemetry.tracer.start_as_current_span("straddles"):
        set_tracer_provider(app)
        work()
    assert app.names == ["decorated"]
    assert names("t.jsonl") == ["decorated", "decorated", "straddles"]


def test_a_later_provider_ends_the_default_store_without_losing_open_spans(telemetry, app):
    telemetry.start()
    with telemetry.tracer.start_as_current_span("early"):
        set_tracer_provider(app)
    telemetry.emit("late")
    assert (stored_names(), app.names) == (["early"], ["late"])


def test_under_the_launcher_the_store_goes_on_beside_a_later_provider(telemetry, app):
    telemetry.start()
    TraceStore.note_command(["app.py"])
    set_tracer_provider(app)
    telemetry.emit("a")
    assert stored_names() == app.names == ["a"]


def test_spans_of_the_global_api_join_the_trace_with_no_parent_missing(telemetry):
    early = trace.get_tracer("early")
    telemetry.start(out="t.jsonl")
    with early.start_as_current_span("request"), telemetry.tracer.start_as_current_span("agent"):
        node = trace.get_tracer("late", "1.0").start_span("node")
        with trace.use_span(node, end_on_exit=True):
            telemetry.emit("tool")
    found = spans("t.jsonl")
    assert [span["name"] for span in found] == ["tool", "node", "agent", "request"]
    assert [span.get("parentSpanId") for span in found] == [*(span["spanId"] for span in found[1:]), None]
    assert len({span["traceId"] for span in found}) == 1


def test_libraries_still_see_that_no_provider_is_set(telemetry):
    telemetry.start()
    tracer = trace.get_tracer("library")
    tracer.start_span("a").end()
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert isinstance(tracer._tracer, trace.NoOpTracer)


def test_a_given_provider_gets_no_spans_that_it_did_not_get_before(telemetry, app):
    telemetry.start(provider=app, out="t.jsonl")
    trace.get_tracer("library").start_span("other").end()
    telemetry.emit("a")
    assert app.names == names("t.jsonl") == ["a"]


def test_the_file_has_parents_from_the_global_provider_beside_a_given_one(telemetry, make_app):
    given, shared = make_app(), make_app()
    telemetry.start(provider=given, out="t.jsonl")
    set_tracer_provider(shared)
    with trace.get_tracer("library").start_as_current_span("request"):
        telemetry.emit("call")
    assert (given.names, shared.names, names("t.jsonl")) == (["call"], ["request"], ["call", "request"])


def test_changed_arguments_take_effect(telemetry, make_app):
    first, second = make_app(), make_app()
    telemetry.start(provider=first, out="1.jsonl")
    telemetry.emit("a")
    telemetry.start(provider=second, out="2.jsonl")
    telemetry.emit("b")
    first.get_tracer("library").start_span("no longer ours").end()
    assert (names("1.jsonl"), names("2.jsonl"), second.names) == (["a"], ["b"], ["b"])


@pytest.mark.parametrize("bad", [{"out": "."}, {"endpoint": "not a url"}])
def test_a_bad_destination_is_refused_and_the_last_one_stays(telemetry, bad):
    telemetry.start(out="t.jsonl")
    with pytest.raises(MawlError):
        telemetry.start(**bad)
    telemetry.emit("a")
    assert names("t.jsonl") == ["a"]


def test_a_provider_that_records_nothing_does_not_silence_a_file(telemetry):
    set_tracer_provider(trace.NoOpTracerProvider())
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    assert names("t.jsonl") == ["a"]


def test_a_provider_without_processors_keeps_the_spans_and_the_user_is_told(telemetry, app, caplog):
    class Vendor(trace.TracerProvider):
        def get_tracer(self, *args, **kwargs):
            return app.get_tracer(*args, **kwargs)

    set_tracer_provider(Vendor())
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    assert app.names == ["a"]
    assert "takes no span processors" in caplog.text


def test_a_span_that_is_recorded_and_not_sampled_is_not_exported(telemetry, make_app):
    provider = make_app(sampler=sampling.StaticSampler(sampling.Decision.RECORD_ONLY))
    telemetry.start(provider=provider, out="t.jsonl")
    telemetry.emit("a")
    assert not Path("t.jsonl").exists()


def test_flush_reaches_the_apps_own_exporter(telemetry, app):
    batched = InMemorySpanExporter()
    app.add_span_processor(BatchSpanProcessor(batched, schedule_delay_millis=60_000))
    telemetry.start(provider=app)
    telemetry.emit("a")
    assert telemetry.flush()
    assert len(batched.get_finished_spans()) == 1
    app.shutdown()


def hooks():
    proxy = trace.ProxyTracer
    handler = signal.getsignal(signal.SIGTERM)
    return trace._set_tracer_provider, proxy.start_span, proxy.start_as_current_span, os._exit, handler


def test_close_undoes_everything_and_configure_may_follow(telemetry, app, http):
    before = hooks()
    for name in "ab":
        telemetry.start(provider=app, endpoint=f"{http.url}/first")
        telemetry.start(provider=app, endpoint=http.url, out="t.jsonl")
        telemetry.emit(name)
        telemetry.close()
        assert hooks() == before
        assert "mawl-export" not in [thread.name for thread in threading.enumerate()]
        app.get_tracer("library").start_span("between").end()
    assert names("t.jsonl") == http.names == ["a", "b"]
    assert app.names == ["a", "between", "b", "between"]


def test_a_file_needs_no_thread_and_no_signal_handler(telemetry):
    threads, (*_, leave, handler) = set(threading.enumerate()), hooks()
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    assert set(threading.enumerate()) <= threads
    assert hooks()[-2:] == (leave, handler)
