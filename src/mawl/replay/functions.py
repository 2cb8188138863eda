"""Gives recorded turns to a function: a `@mawl.agent`, or the user's own, which calls an agent."""

from __future__ import annotations

import inspect
import re
import typing
from inspect import Parameter
from typing import Any

import pydantic

from mawl.patching import signature
from mawl.turns import Chat, NotRebuilt, Turn

_OBJECT = re.compile(r" #[0-9a-f]{12}>?$")  # how a recording ends the name of an object that it cannot read


class FunctionChat(Chat):
    @classmethod
    def takes(cls, agent: object) -> bool:
        return callable(agent) and not isinstance(agent, type)

    def say(self, turn: Turn) -> object:
        declared = signature(self.agent)
        bound = inspect.BoundArguments(declared, self._arguments(declared, turn))
        return self.agent(*bound.args, **bound.kwargs)

    def _arguments(self, declared: inspect.Signature, turn: Turn) -> dict[str, Any]:
        variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        names = [name for name, parameter in declared.parameters.items() if parameter.kind not in variadic]
        passed = turn.passed or {}
        given = turn.options("answer").get("answer", turn.input)
        # An agent with several parameters is recorded with their names, and one with a single one without.
        if not (len(names) != 1 and isinstance(given, dict) and given.keys() <= declared.parameters.keys()):
            given = dict.fromkeys(names[:1], given)
        facts = {**passed, "user": None, "tenant": None, **turn.scope, "conversation": turn.conversation}
        facts |= {"resumed": turn.resumed}
        arguments = {name: value for name, value in facts.items() if name in names}
        arguments |= {name: self._typed(name, value) for name, value in given.items()}
        for name in names:
            if name not in arguments and declared.parameters[name].default is Parameter.empty:
                raise NotRebuilt(f"the argument `{name}`, which the recording does not hold")
        return arguments

    def _typed(self, name: str, value: Any) -> Any:
        """The recorded JSON as the type that the live function declares."""
        if isinstance(value, str) and _OBJECT.search(value):
            raise NotRebuilt(f"the argument `{name}`, which was an object that a recording cannot hold")
        try:
            kind = typing.get_type_hints(self.agent)[name]
        except Exception:  # it has none, or one that only a type checker can read
            return value
        try:
            return value if kind is float else pydantic.TypeAdapter(kind).validate_python(value)
        except (pydantic.ValidationError, pydantic.PydanticUserError):
            if kind in (str, int, bool, list, dict):  # the app did not keep to its own annotation either
                return value
            raise NotRebuilt(f"the argument `{name}`, as a {getattr(kind, '__name__', kind)}") from None
