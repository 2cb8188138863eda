"""Reads a tool's source to tell whether it only delegates, and so may run again in a replay.

The answer is no unless everything that the code calls is known to be harmless.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import functools
import inspect
import json
import linecache
import logging
import sys
from collections import Counter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from mawl.gate.calls import AgentCall, ToolCall
from mawl.gate.tool_state import FRAMEWORKS, package_of

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_STARTS_AN_AGENT = frozenset(
    {"__call__", "ainvoke", "arun", "astream", "invoke", "invoke_async", "iter", "kickoff", "kickoff_async"}
    | {"on_messages", "run", "run_async", "run_stream", "run_streamed", "run_sync", "stream", "stream_async"}
)
_READS = frozenset(  # methods that are harmless on whatever has them
    {"endswith", "final_output_as", "format", "items", "join", "keys", "lower", "model_dump", "split"}
    | {"model_dump_json", "startswith", "strip", "to_input_list", "upper", "values"}
)
_HARMLESS = bool, dict, enumerate, float, int, isinstance, len, list, range, repr, str, tuple, zip
_MAKE_DELEGATING_TOOLS = (
    "deepagents.middleware.subagents",
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
    "mawl.workflows.",
)
_DEEPEST = 4


class _Instance(NamedTuple):
    """An object that the code makes."""

    kind: type


def only_delegates(call: ToolCall) -> bool:
    try:
        return all(_is_harmless(function, call.name, 0) for function in call.code())
    except Exception:  # such as a name that is not bound yet
        return False


def _is_harmless(callee: Any, tool: str, depth: int) -> bool:
    """Whether to call it does no more than compute, and make calls that pass the gate."""
    if isinstance(callee, functools.partial):
        return _is_harmless(callee.func, tool, depth)
    if isinstance(callee, type):
        is_data = dataclasses.is_dataclass(callee) or hasattr(callee, "__pydantic_fields__")
        is_plain = callee in _HARMLESS or issubclass(callee, Exception)
        is_data = is_data and not hasattr(callee, "__post_init__")
        return depth > 0 and (is_plain or is_data or package_of(callee) in (*FRAMEWORKS, "langchain_core"))
    owner, function = (callee.__self__, callee.__func__) if type(callee) is MethodType else (None, callee)
    if not isinstance(function, FunctionType):
        return any(callee is known for known in _HARMLESS) or (depth > 0 and _is_entry(callee, "__call__"))
    module = function.__globals__.get("__name__", "")
    if module == "mawl.gate.decorators":
        call = vars(function)["_mawl_describe"](())
        is_served = isinstance(call, AgentCall) or (depth > 0 and call.name != tool)  # or it joins this one
        inner = vars(function)["__wrapped__"]
        return is_served or _is_harmless(inner if owner is None else MethodType(inner, owner), tool, depth)
    if module.startswith(_MAKE_DELEGATING_TOOLS) or _is_standard(function):
        return True
    found = definitions(function.__code__) if depth <= _DEEPEST else []
    return bool(found) and all(_Body(node, function, owner).is_harmless(tool, depth + 1) for node in found)


def _is_standard(function: FunctionType) -> bool:
    waits = (getattr(sys.modules.get("asyncio"), name, None) for name in ("gather", "run", "wait_for"))
    return function in (json.dumps, json.loads, *waits) or function.__globals__ is vars(logging)


def _is_entry(receiver: Any, method: str) -> bool:
    """Whether a method is a framework's own way to run an agent."""
    kind = receiver.kind if isinstance(receiver, _Instance) else receiver
    bases = kind.__mro__ if isinstance(kind, type) else type(kind).__mro__
    definer = next((base for base in bases if method in vars(base)), None)
    is_tool = any("Tool" in base.__name__ for base in bases)
    return method in _STARTS_AN_AGENT and not is_tool and package_of(definer) in FRAMEWORKS


@functools.lru_cache(256)
def definitions(code: CodeType) -> list[_Definition]:
    """Several, if there are lambdas on one line. None without the source."""
    return [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        if isinstance(node, _Definition)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]


class _Body:
    def __init__(self, definition: _Definition, function: FunctionType, owner: object) -> None:
        body = definition.body if isinstance(definition.body, list) else [definition.body]
        self._nodes = [node for statement in body for node in ast.walk(statement)]
        code, cells = function.__code__, function.__closure__ or ()
        self._bindings = Counter(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        self._bindings.update(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in self._nodes
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )
        self._assigned = {
            node.targets[0].id: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        self._local = {*code.co_varnames, *code.co_cellvars, *self._bindings}
        self._names = vars(builtins) | function.__globals__
        self._names |= {name: cell.cell_contents for name, cell in zip(code.co_freevars, cells, strict=True)}
        if owner is not None and self._bindings[first := code.co_varnames[0]] == 1:
            self._local.discard(first)
            self._names[first] = owner

    def is_harmless(self, tool: str, depth: int) -> bool:
        for node in self._nodes:
            match node:
                case ast.Global() | ast.Nonlocal() | ast.AugAssign():
                    return False
                case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                    return False
                case ast.Call() if not self._may_call(node.func, tool, depth):
                    return False
        return True

    def _may_call(self, callee: ast.expr, tool: str, depth: int) -> bool:
        if isinstance(callee, ast.Attribute):
            receivers = self._values(callee.value)
            if receivers and all(_is_entry(receiver, callee.attr) for receiver in receivers):
                return True
            if callee.attr in _READS and all(isinstance(receiver, str | dict) for receiver in receivers):
                return True
        found = self._values(callee)
        return bool(found) and all(_is_harmless(value, tool, depth) for value in found)

    def _values(self, node: ast.expr) -> list[Any]:
        """All that an expression may stand for. Empty if that is not known."""
        match node:
            case ast.Name(name) if name not in self._local:
                return [self._names[name]]
            case ast.Name(name) if self._bindings[name] == 1 and name in self._assigned:
                return self._values(self._assigned[name])
            case ast.Subscript(value):
                held = self._values(value)
                is_known = all(isinstance(one, dict) for one in held)
                return [item for one in held for item in dict.values(one)] if is_known else []
            case ast.Attribute(value, name):
                found = [_attribute(one, name) for one in self._values(value)]
                return [] if any(one is None for one in found) else found
            case ast.Call(callee):
                made = self._values(callee)
                return [*map(_Instance, made)] if all(isinstance(kind, type) for kind in made) else []
        return []


def _attribute(owner: Any, name: str) -> Any:
    found = None if isinstance(owner, _Instance) else inspect.getattr_static(owner, name, None)
    is_bound = not isinstance(owner, type | ModuleType) and name not in getattr(owner, "__dict__", ())
    return MethodType(found, owner) if is_bound and isinstance(found, FunctionType) else found
