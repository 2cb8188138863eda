"""A tool's arguments are validated for the decision, and the app's validators must not run a second time."""

from __future__ import annotations

import json
from types import MethodType
from typing import Any

import wrapt

from mawl.patching import Proceed


class Validation:
    """What a tool's own type makes of the JSON that a model wrote: a value, or an error."""

    def __init__(self, tool: Any, written: str) -> None:
        self._written = written
        self.value: Any = None
        self._errors: list[Exception] = []
        try:
            self.value = tool.args_type().model_validate(json.loads(written))
        except Exception as error:
            self._errors.append(error.with_traceback(None))  # or it would hold this frame, and so itself

    def reuse(self, run_json: Proceed, tool: Any, given: Any) -> Any:
        """Make the call with this in place of the tool's type, unless a workbench changed the arguments."""
        method = run_json.function
        if type(method) is not MethodType or given != json.loads(self._written):
            return run_json()
        return method.__func__(_Validated(tool, self), *run_json.args, **run_json.kwargs)

    def model_validate(self, _: object) -> Any:
        if self._errors:
            raise self._errors.pop()
        return self.value


class _Validated(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The tool as one call of `run_json` sees it. The tool itself is shared, and is left as it is."""

    def __init__(self, tool: Any, validation: Validation) -> None:
        super().__init__(tool)
        self._self_validation = validation

    @property
    def _args_type(self) -> Validation:
        return self._self_validation
