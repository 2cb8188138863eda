"""Reports the writes of served tools that a recording of format 3 or older does not have."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection, Iterator
from contextlib import suppress

from mawl import gate
from mawl.gate import tool_state
from mawl.gate.delegating import definitions
from mawl.replay.results import Difference

_CONTEXT = ("context", "deps")  # the attributes under which frameworks hand a tool the app's own object
_ADDS = ("add", "append", "extend", "insert", "update")


class LostWrites:
    """A write that the tool's source is sure to make fails the replay. Any other state gets a note."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = ignored
        self._tools: dict[str, None] = {}
        self._states: dict[str, None] = {}
        self.certain: list[Difference] = []

    def served(self, call: gate.ToolCall, *, succeeded: bool) -> None:
        with suppress(Exception):  # a state or a source that cannot be read
            for state in (state for state in call.state() if state.value is not None):
                self._tools[call.name] = self._states[state.name] = None
                for path in _sure_writes(call, state) if succeeded and "context" in state.name else ():
                    lost = Difference(
                        f"The tool {call.name} writes `{'.'.join(path)}` to {state.name}, which this "
                        f"recording lacks. Record again or, to go on without it, give --ignore {path[-1]}"
                    )
                    if lost not in self.certain and not any(key in self._ignored for key in path):
                        self.certain.append(lost)

    def notes(self) -> Iterator[str]:
        if self._tools:
            yield (
                "This recording is from an earlier mawl, which did not keep all that tools write. What "
                f"{', '.join(self._tools)} wrote to {' or '.join(self._states)} may be lost. "
                "To be sure, record again."
            )


def _sure_writes(call: gate.ToolCall, state: gate.State) -> Iterator[list[str]]:
    """Those that come before any way out of the tool's body, and under no condition."""
    for function in filter(callable, call.code()):
        code = inspect.unwrap(function).__code__
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for statement in definitions(code)[0].body:  # type: ignore[union-attr]
            match statement:
                case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
                    path, is_call = _path(target), False
                case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _ADDS:
                    path, is_call = _path(target), True
                case _ if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
                    break
                case _:
                    continue
            if len(path) > 2 and path[0] in given and path[0] not in call.arguments and path[1] in _CONTEXT:
                holder = gate.field(state.value, *path[2 : None if is_call else -1])
                if isinstance(holder, dict | list | set) or (
                    not is_call and tool_state.holds_data(type(holder))  # type: ignore[arg-type]
                ):
                    yield [key for key in path[2:] if key] or [path[1]]


def _path(node: ast.expr) -> list[str]:
    match node:
        case ast.Attribute(inner, key) | ast.Subscript(inner, ast.Constant(str(key))):
            return [*_path(inner), key]
        case ast.Subscript(inner):
            return [*_path(inner), ""]  # a key that is worked out
    return [node.id if isinstance(node, ast.Name) else ""]
