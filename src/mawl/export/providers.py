"""Works with the global TracerProvider, which the app can set only once, and at any time.

mawl never sets it. While it is unset, the API's proxy tracers use mawl's provider, and mawl is
notified when the app sets one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import ProxyTracer, ProxyTracerProvider, Tracer, TracerProvider

from mawl._internal.diagnostics import contained
from mawl.export.patches import Patches


def global_provider() -> TracerProvider | None:
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, ProxyTracerProvider) else provider


class StandIn:
    def __init__(self, on_set: Callable[[], None]) -> None:
        self._provider: TracerProvider | None = None
        self._tracers: dict[tuple[str, str | None], Tracer] = {}
        self._on_set: Callable[[], None] | None = on_set
        self._patches = Patches()
        with contained("hooking the OpenTelemetry API"):
            # `set_tracer_provider` looks this up on each call, however it was itself imported.
            self._patches.wrap(trace, "_set_tracer_provider", self._notifying)
            # Only these two: libraries read `ProxyTracer._tracer` to learn whether a provider is set.
            self._patches.wrap(ProxyTracer, "start_span", self._diverting)
            self._patches.wrap(ProxyTracer, "start_as_current_span", self._diverting)

    def divert_to(self, provider: TracerProvider | None) -> None:
        """Give `provider` the spans that are opened through the global API."""
        self._provider, self._tracers = provider, {}

    def remove(self) -> None:
        self.divert_to(None)
        self._on_set = None
        self._patches.undo()

    def _notifying(self, set_provider: Callable[..., None]) -> Callable[..., None]:
        def notify(*args: Any, **kwargs: Any) -> None:
            set_provider(*args, **kwargs)
            if self._on_set:
                with contained("adopting the app's tracer provider"):
                    self._on_set()

        return notify

    def _diverting(self, start: Callable[..., Any]) -> Callable[..., Any]:
        def divert(proxy: ProxyTracer, *args: Any, **kwargs: Any) -> Any:
            return start(_Diverted(proxy, self._tracer_for), *args, **kwargs)

        return divert

    def _tracer_for(self, proxy: ProxyTracer) -> Tracer | None:
        provider, tracers = self._provider, self._tracers
        if provider is None:
            return None
        key = proxy._instrumenting_module_name, proxy._instrumenting_library_version
        if key not in tracers:
            tracers[key] = provider.get_tracer(*key, proxy._schema_url, proxy._attributes)
        return tracers[key]


class _Diverted:
    """A proxy tracer as its own methods see it.

    The tracer is chosen on each use: `start_as_current_span` may decorate a function long before
    the app sets its provider.
    """

    def __init__(self, proxy: ProxyTracer, choose: Callable[[ProxyTracer], Tracer | None]) -> None:
        self._proxy, self._choose = proxy, choose

    @property
    def _tracer(self) -> Tracer:
        return self._choose(self._proxy) or self._proxy._tracer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._proxy, name)
