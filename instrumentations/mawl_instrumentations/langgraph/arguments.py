"""A tool's arguments by name, as a policy sees them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from mawl.patching import signature
from mawl_instrumentations.langgraph.content import is_a

_FROM_LANGCHAIN = ("callbacks", "config", "run_manager")  # it fills in parameters of these names
# By name, since `ToolRuntime` has been in two packages, and old releases have none.
_INJECTED = {"InjectedToolArg", "ToolRuntime"}

_Marks = dict[str, bool]  # whether each parameter is injected
_known: WeakKeyDictionary[object, _Marks] = WeakKeyDictionary()  # weak, as apps make tools for each request


def function_of(tool: Any) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def arguments(tool: Any, given: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What the tool's function will get, less what LangChain injects (state, store, runtime).

    `args` and `kwargs` are what LangChain has made of the input that was `given`.
    """
    function = function_of(tool)
    parameters = signature(function).parameters if inspect.isroutine(function) else {}
    found = {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.default is not parameter.empty and name not in _FROM_LANGCHAIN
    }
    found |= kwargs
    if len(args) == 1 and isinstance(given, dict) and len(given) == 1:  # also under the key that it came by
        found |= dict.fromkeys(given, args[0])
    found |= zip(parameters or ["input"], args, strict=False)
    injected = _injected(tool.args_schema, function)
    return {
        name: value
        for name, value in found.items()
        if name not in injected and not is_a(value, "langgraph.prebuilt.tool_node", "ToolRuntime")
    }


def _injected(schema: Any, function: Any) -> set[str]:
    """Where the schema and the function differ, the schema holds: it says what the model is offered."""
    marks = _remembered(_marks_of_function, getattr(function, "__func__", function))
    if isinstance(schema, dict):
        marks = marks | dict.fromkeys(schema.get("properties", ()), False)
    else:
        marks = marks | _remembered(_marks_of_model, schema)
    return {name for name, is_injected in marks.items() if is_injected}


def _remembered(read: Callable[[Any], _Marks], annotated: Any) -> _Marks:
    if not isinstance(annotated, type | FunctionType):
        return read(annotated)
    if (marks := _known.get(annotated)) is None:
        marks = _known[annotated] = read(annotated)
    return marks


def _marks_of_function(function: Any) -> _Marks:
    try:
        hints = get_type_hints(function, include_extras=True)
    except Exception:  # a name in an annotation is not defined, or it is no function
        hints = getattr(function, "__annotations__", {})
    return {name: _is_injected(hint) for name, hint in hints.items()}


def _marks_of_model(schema: Any) -> _Marks:
    signature = getattr(schema, "__signature__", None)  # Pydantic 1 and 2 both give a model one
    fields = signature.parameters if signature else {}
    return {name: _is_injected(field.annotation) for name, field in fields.items()}


def _is_injected(hint: Any) -> bool:
    marks = get_origin(hint) or hint, *get_args(hint)[1:]
    kinds = (mark if isinstance(mark, type) else type(mark) for mark in marks)
    return any(base.__name__ in _INJECTED for kind in kinds for base in kind.__mro__)
