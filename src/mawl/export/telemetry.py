"""Which provider makes mawl's spans, and where they go."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import (
    INVALID_SPAN,
    NoOpTracer,
    NoOpTracerProvider,
    ProxyTracerProvider,
    Span,
    Tracer,
    TracerProvider,
    get_current_span,
)
from opentelemetry.util.types import AttributeValue

from mawl import semconv
from mawl._internal import diagnostics
from mawl._internal.diagnostics import contained
from mawl.content import Capture
from mawl.errors import MawlError
from mawl.export import address, filtering, limits
from mawl.export.address import Address
from mawl.export.deferred import DeferredSink
from mawl.export.exits import EXIT_SECONDS, Exits
from mawl.export.files import FileSink, StoreSink
from mawl.export.ids import IdGenerator
from mawl.export.providers import StandIn, global_provider
from mawl.export.unsampled import UnsampledSpan
from mawl.otlp import encode
from mawl.store import TraceStore


class Sink(Protocol):
    def write(self, line: bytes) -> None: ...

    def flush(self, timeout: float) -> bool:
        """Whether everything written since the last flush has arrived."""

    def finish(self, timeout: float) -> None:
        """The process may end now: flush, and say what was lost. More spans may yet come."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...


# How to make each sink, by a key that stays the same as long as the destination does
Destinations = dict[object, Callable[[Exits], Sink]]


class _StoreKey(NamedTuple):
    variable: str | None


class SinkProcessor(sdk.SpanProcessor):
    """Hands a provider's spans to mawl's sinks. A processor cannot be removed, so it is emptied."""

    def __init__(self) -> None:
        self.sinks: Sequence[Sink] = ()
        self.capture = Capture()
        self.limits: limits.Limits | None = None

    def on_end(self, span: sdk.ReadableSpan) -> None:
        if not (sinks := self.sinks) or not span.context.trace_flags.sampled:
            return
        try:
            attributes = filtering.attributes_of(span)
            if self.limits or not filtering.is_clean(span, attributes, self.capture):
                span = filtering.held(span, self.capture)
                span = self.limits.apply(span) if self.limits else span
                attributes = filtering.attributes_of(span)
            line = encode.line(span, attributes)
            for sink in sinks:
                sink.write(line)
        except Exception as error:
            diagnostics.report("exporting a span", error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return _flush([sink.flush for sink in self.sinks], timeout_millis / 1000)


class Telemetry:
    """The tracer for mawl's spans, and the exporters behind it."""

    capture: ClassVar[Capture] = Capture()  # the level in force, for `filtered`

    def __init__(self) -> None:
        self.tracer: Tracer = NoOpTracer()
        self._lock = threading.RLock()
        self._given: TracerProvider | None = None
        self._own: sdk.TracerProvider | None = None
        self._own_processor, self._unsampled_processor = SinkProcessor(), SinkProcessor()
        self._follows_parents = False
        self._processors: dict[int, SinkProcessor] = {}  # by the provider's id, since some cannot be hashed
        self._stand_in: StandIn | None = None
        self._sinks: dict[object, Sink] = {}
        self._asked: list[object] = []  # the keys of those that were given as arguments
        self._level = Capture()
        self._exits = Exits(self._finish)
        _instances.add(self)

    def configure(
        self,
        *,
        out: str | os.PathLike[str] | None,
        endpoint: str | None,
        tracer_provider: TracerProvider | None,
        capture: Capture,
        also: tuple[Path | None, str | None] = (None, None),
    ) -> None:
        """Put these settings in force. A destination that has not changed is left running.

        `also` is a second file and endpoint: the app's own, when the launcher has given it others.
        """
        asked = _named(*also) | _named(out, endpoint)
        with self._lock:
            if self._stand_in is None:
                self._stand_in = StandIn(on_set=self._route)
                self._exits = Exits(self._finish)
                self._exits.watch()
            self._given = None if isinstance(tracer_provider, ProxyTracerProvider) else tracer_provider
            before, wanted = self._sinks, self._destinations(asked, has_endpoint=bool(endpoint))
            self._sinks = {key: before.get(key) or make(self._exits) for key, make in wanted.items()}
            self._asked = list(asked)
            Telemetry.capture = self._level = capture
            self._route()
            _close([sink for key, sink in before.items() if key not in self._sinks])

    def flush(self, timeout: float = 5.0) -> bool:
        """Whether every ended span has reached its destination, the app's own exporters included."""
        flushes: list[Callable[[float], bool]] = [sink.flush for sink in self._sinks.values()]
        if self._stand_in and (force := getattr(self._app_provider(), "force_flush", None)):
            flushes.append(lambda seconds: force(max(1, int(seconds * 1000))) is not False)
        return _flush(flushes, timeout)

    def leaves_out_children_of(self, parent: Span) -> bool:
        """Whether a span that started now would not be recorded, because its parent is not."""
        return (
            self._follows_parents
            and parent is get_current_span()
            and parent is not INVALID_SPAN
            and not parent.get_span_context().trace_flags.sampled
        )

    def write_unsampled(self, span: UnsampledSpan, attributes: dict[str, AttributeValue]) -> None:
        """Write a span to the file or the store that it would have gone to, and to nowhere else."""
        resource = getattr(self.tracer, "resource", None) or Resource.get_empty()
        self._unsampled_processor.on_end(span.ended(attributes, resource))

    def close(self) -> None:
        with self._lock:
            if self._stand_in is None:
                return
            self._stand_in.remove()
            self._exits.remove()
            for processor in self._own_processor, self._unsampled_processor, *self._processors.values():
                processor.sinks = ()
            sinks = list(self._sinks.values())
            self._sinks, self._stand_in, self._own, self._given = {}, None, None, None
            self.tracer, Telemetry.capture = NoOpTracer(), Capture()
            _close(sinks)

    def _destinations(self, asked: Destinations, *, has_endpoint: bool) -> Destinations:
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            return {}
        exporters = address.exporters()
        if "none" in exporters:
            return asked
        # An app with a provider has exporters of its own, which read the same variables.
        if not has_endpoint and (self._own or not self._app_provider()):
            asked = asked | _endpoint_in_environment(exporters)
        store = TraceStore.default()
        return asked or {_StoreKey(os.environ.get("MAWL_STORE")): partial(DeferredSink, StoreSink(store))}

    def _shared(self) -> list[Sink]:
        """The sinks that the app's provider feeds too. To type `mawl run` is to ask for a record."""
        return [
            sink
            for key, sink in self._sinks.items()
            if key in self._asked or (TraceStore.command and isinstance(key, _StoreKey))
        ]

    def _app_provider(self) -> TracerProvider | None:
        return self._given or global_provider()

    def _route(self) -> None:
        with self._lock:
            if self._stand_in is None:
                return
            provider, shared = self._app_provider(), self._shared()
            if provider is None or (isinstance(provider, NoOpTracerProvider) and shared):
                provider = self._own = self._own or self._new_provider()
            # Spans that began on mawl's provider end there, even if the app has since set its own.
            self._own_processor.capture, self._own_processor.sinks = self._level, list(self._sinks.values())
            attached = self._attach(provider) if shared and provider is not self._own else []
            for known, processor in self._processors.copy().items():
                processor.capture, processor.sinks = self._level, shared if known in map(id, attached) else ()
            self._stand_in.divert_to(None if self._app_provider() else provider)
            self.tracer = provider.get_tracer(semconv.SCOPE, schema_url=semconv.SCHEMA_URL)
            self._follows_parents = _follows_parents(provider)
            fed = self._own_processor.sinks if provider is self._own else shared
            self._unsampled_processor.capture = self._level
            self._unsampled_processor.limits = limits.Limits.from_environment()
            self._unsampled_processor.sinks = [sink for sink in fed if isinstance(sink, DeferredSink)]

    def _new_provider(self) -> sdk.TracerProvider:
        provider = sdk.TracerProvider(
            id_generator=IdGenerator(), shutdown_on_exit=False, span_limits=limits.for_the_sdk()
        )
        self._own_processor.limits = limits.Limits.from_environment()
        provider.add_span_processor(self._own_processor)
        return provider

    def _attach(self, provider: TracerProvider) -> list[TracerProvider]:
        if not hasattr(provider, "add_span_processor"):
            diagnostics.warn_once(
                "the app's tracer provider takes no span processors, so only it gets mawl's spans",
                provider=type(provider).__name__,
            )
            return []
        attached = [provider]
        # Spans on the global provider can be the parents of those on a given one. Either could be a
        # wrapper of the other unless both are the SDK's, and then each span would be seen twice.
        other = global_provider()
        if isinstance(provider, sdk.TracerProvider) and isinstance(other, sdk.TracerProvider):
            attached.append(other)
        for each in attached:
            if id(each) not in self._processors:
                processor = self._processors[id(each)] = SinkProcessor()
                weakref.finalize(each, self._processors.pop, id(each)).atexit = False
                each.add_span_processor(processor)
        return attached

    def _finish(self) -> None:
        for sink in self._sinks.values():
            with contained("flushing spans"):
                sink.finish(EXIT_SECONDS)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        for sink in self._sinks.values():
            with contained("restarting export after a fork"):
                sink.after_fork()


def _follows_parents(provider: TracerProvider) -> bool:
    """Whether the provider's sampler is sure to drop each child of a span that it has dropped."""
    sampler = getattr(provider, "sampler", None)
    if type(sampler) in (sampling.ParentBased, sampling.ParentBasedTraceIdRatio):
        return "localParentNotSampled:AlwaysOffSampler" in sampler.get_description()  # type: ignore[union-attr]
    return sampler is sampling.ALWAYS_OFF or type(sampler) is sampling.TraceIdRatioBased


def _named(out: str | os.PathLike[str] | None, endpoint: str | None) -> Destinations:
    named = _endpoint(Address.parse(endpoint)) if endpoint else {}
    if out:
        path = Path(out).expanduser().absolute()
        if path.is_dir():
            raise MawlError(f"out must name a file, and {out} is a folder")
        # Known by the name given, so that it stays the same file if the app has changed folder.
        named[Path(out)] = partial(DeferredSink, FileSink(path))
    return named


def _endpoint(where: Address) -> Destinations:
    def make(exits: Exits) -> Sink:
        from mawl.export.endpoint import EndpointSink

        return EndpointSink(where, TraceStore.default(), exits)

    return {where: make}


def _endpoint_in_environment(exporters: set[str]) -> Destinations:
    """The variables may be meant for another program, so a fault in them does not stop the app."""
    if exporters - {"otlp"}:
        diagnostics.warn_once("of the values of OTEL_TRACES_EXPORTER, mawl follows only otlp and none")
    try:
        where = Address.from_environment() if "otlp" in exporters or not exporters else None
    except MawlError as error:
        diagnostics.warn_once("mawl ignores the OTLP endpoint in the environment", cause=str(error))
        return {}
    return _endpoint(where) if where else {}


def _flush(flushes: Sequence[Callable[[float], bool]], timeout: float) -> bool:
    deadline, done = time.monotonic() + timeout, 0
    for flush in flushes:
        with contained("flushing spans"):
            done += flush(max(0.0, deadline - time.monotonic()))
    return done == len(flushes)


def _close(sinks: Sequence[Sink]) -> None:
    for sink in sinks:
        with contained("closing an exporter"):
            sink.finish(EXIT_SECONDS)
            sink.close()


_instances: weakref.WeakSet[Telemetry] = weakref.WeakSet()


def _after_fork() -> None:
    for telemetry in _instances:
        telemetry._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
