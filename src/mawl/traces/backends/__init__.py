"""Runs read from a tracing backend's query API."""

from mawl.traces.backends.backend import Backend
from mawl.traces.backends.jaeger import Jaeger
from mawl.traces.backends.reader import BackendReader
from mawl.traces.backends.search import Search
from mawl.traces.backends.tempo import Tempo

__all__ = ["Backend", "BackendReader", "Jaeger", "Search", "Tempo"]
