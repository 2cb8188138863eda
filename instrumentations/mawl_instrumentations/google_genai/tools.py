"""The functions that the client runs by itself, with automatic function calling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from google.genai import _extra_utils

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.google_genai.api import LAYER


class Tool(gate.ToolCall):
    """The client shows the model the text of whatever a function raises, a denial too."""

    layer = LAYER

    def __init__(self, function: Callable[..., Any], given: dict[str, Any]) -> None:
        super().__init__(function.__name__, gate.name_arguments(function, (), given))
        self._function = function

    def types(self) -> list[object]:
        return [self._function]


def _invoke(proceed: Proceed, function_to_invoke: Callable[..., Any]) -> Any:
    @functools.wraps(function_to_invoke)  # the client converts the arguments by its signature
    def gated(**given: Any) -> Any:
        call = Tool(function_to_invoke, given)
        return gate.run(call, lambda: function_to_invoke(**call.reveal(given)))

    return proceed(function_to_invoke=gated)


def _invoke_async(proceed: Proceed, function_to_invoke: Callable[..., Any]) -> Any:
    @functools.wraps(function_to_invoke)
    async def gated(**given: Any) -> Any:
        call = Tool(function_to_invoke, given)
        return await gate.arun(call, lambda: function_to_invoke(**call.reveal(given)))

    return proceed(function_to_invoke=gated)


def _note_functions(proceed: Proceed, config: Any) -> Any:
    """If the client is not to call them, they are only schemas."""
    if not (disabled := proceed()):
        for tool in gate.listed(gate.field(config, "tools")):
            gate.gated_tools.note(gate.field(tool, "__name__"))
    return disabled


def install(patch: Patcher) -> None:
    patch.intercept("google.genai._extra_utils:should_disable_afc", _note_functions)
    seam = "google.genai._extra_utils:invoke_function_from_dict_args"
    patch.intercept(seam, _invoke)
    if hasattr(_extra_utils, "get_function_response_parts_async"):  # earlier releases await no function
        patch.intercept(f"{seam}_async", _invoke_async)
