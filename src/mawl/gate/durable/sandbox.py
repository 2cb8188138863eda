"""For an engine whose sandbox imports the app's modules afresh for each workflow."""

from __future__ import annotations

from collections.abc import Iterator

from mawl._internal import diagnostics
from mawl._internal.contextmanagers import contextmanager
from mawl.gate import runtime
from mawl.policy import grants  # noqa: F401 - older sandboxes cannot pass a submodule through in this form

# What a sandbox must share with the process: mawl, and what it imports in the middle of a call.
SHARED_PACKAGES = frozenset(
    {
        "mawl",
        "mawl_instrumentations",
        "opentelemetry",
        "genai_prices",
        "jsonschema",
        "referencing",
        "structlog",
    }
)


@contextmanager
def reimporting() -> Iterator[None]:
    """In this block the app's modules run a second time, and an `instrument()` in them changes nothing."""
    diagnostics.logger()  # first while the worker starts, where a slow import is not taken for a deadlock
    token = runtime.reimporting.set(True)
    try:
        yield
    finally:
        runtime.reimporting.reset(token)
