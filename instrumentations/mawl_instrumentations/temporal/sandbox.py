"""The sandbox imports each module afresh for each workflow. A fresh mawl or framework would check nothing."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from mawl import diagnostics
from mawl.gate import runtime
from mawl.instrumentation import installation
from mawl.patching import Proceed
from mawl.policy import grants  # noqa: F401 - older sandboxes cannot pass a submodule through in this form

_OURS = "mawl", "mawl_instrumentations", "opentelemetry"
# What mawl imports in the middle of a call.
_IMPORTED_LATE = "genai_prices", "jsonschema", "referencing", "structlog"


@functools.cache
def _shared() -> frozenset[str]:
    hooks = (hook for adapter in installation.adapters.known.values() for hook in adapter.hooks)
    return frozenset((*_OURS, *_IMPORTED_LATE, *(hook.package for hook in hooks if hook.installed)))


def create(proceed: Proceed, self: Any, det: object) -> Any:
    if missing := _shared() - self.restrictions.passthrough_modules:
        return replace(
            self, restrictions=self.restrictions.with_passthrough_modules(*missing)
        ).create_instance(det)
    diagnostics.logger()  # first while the worker starts, where a slow import is not taken for a deadlock
    token = runtime.reimporting.set(True)
    try:
        return proceed()
    finally:
        runtime.reimporting.reset(token)
