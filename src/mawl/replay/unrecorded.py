"""The stand-in for a value that an app passed with a turn, and that the recording does not hold."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from mawl.gate import tool_state


class Unrecorded:
    """To use it ends the replay. Tools are served, so a client that only they use is not missed."""

    __slots__ = ("_refuse",)

    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def __getattribute__(self, name: str) -> Any:
        # Libraries ask any value for its class and protocols. The app's `isinstance` would be misled.
        asker = sys._getframe(1).f_globals.get("__name__", "")
        if not name.startswith("__") or (name == "__class__" and tool_state.is_the_apps(asker)):
            _use(self)
        return object.__getattribute__(self, name)

    def __deepcopy__(self, _: object) -> Unrecorded:
        return self


def _use(value: Unrecorded, *_: object, **__: object) -> NoReturn:
    refuse: Callable[[], NoReturn] = object.__getattribute__(value, "_refuse")
    refuse()


for _name in (
    *("bool", "len", "iter", "next", "aiter", "contains", "getitem", "setitem", "call", "enter", "aenter"),
    *("eq", "ne", "lt", "le", "gt", "ge", "hash", "str", "repr", "format", "fspath", "int", "float"),
    *("add", "radd", "truediv"),
):
    setattr(Unrecorded, f"__{_name}__", _use)


def is_in_unrecorded(root: object, path: Iterable[Any]) -> bool:
    """Whether a write goes into a stand-in. It can then be left out, since nothing can read it back."""
    with suppress(LookupError, TypeError):
        for key in path:
            if type(root) is Unrecorded:
                return True
            root = tool_state._member(root, key)
    return False


def stand_in(refuse: Callable[[str], NoReturn], noun: str) -> Unrecorded:
    return Unrecorded(partial(refuse, f"{noun}, which the agent uses and the recording does not hold"))
