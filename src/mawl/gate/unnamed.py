"""A name for an agent that the app has given none, so that two such do not share their grants.

It is the variable that the agent is assigned to. For one as plain as `agent`, it is the function or module.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from mawl._internal.diagnostics import contained
from mawl.gate import interceptors
from mawl.gate.control import policy_names
from mawl.patching import Patcher

_PLAIN = frozenset({"agent", "app", "graph", "main", "init", "__main__"})
_ON_THE_WAY = ("EXTENDED_ARG", "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")  # to `self.x =`
_RETURNED = "return"

_names: dict[int, str | None] = {}  # by the `id` of an object, for as long as that lives


def watch_agents(patch: Patcher, target: str, *packages: str) -> None:
    """Note where the app makes an agent, by calling the method `target` itself or through these packages."""
    within = (*packages, "mawl", "mawl_instrumentations", "pydantic", "wrapt")

    def make(wrapped: Callable[..., Any], instance: object, args: Any, kwargs: Any) -> Any:
        if not kwargs.get("name"):
            with contained("naming an agent"):
                frame: FrameType | None = sys._getframe(1)
                while frame and frame.f_globals.get("__name__", "").partition(".")[0] in within:
                    frame = frame.f_back
                _keep(instance, _assigned_in(frame))
        return wrapped(*args, **kwargs)

    patch.wrap(target, make)


def name_of_unnamed(agent: object, default: str, builder: object = None) -> str:
    """The framework's `default` stands if it is the only one that the policy, or a recording, knows.

    `builder` is the object whose method made the agent, if that is not the agent itself.
    """
    if id(key := agent if builder is None else builder) not in _names:
        _keep(key, _global_holding(agent))
    name = _names.get(id(key))
    return name if name and (_is_known(name) or not _is_known(default)) else default


def _is_known(name: str) -> bool:
    return policy_names(name) or any(found.knows_agent(name) for found in interceptors.installed)


def _keep(agent: object, name: str | None) -> None:
    if id(agent) not in _names:
        weakref.finalize(agent, _names.pop, id(agent), None).atexit = False
    _names[id(agent)] = name


def _assigned_in(frame: FrameType | None) -> str | None:
    places = []
    while frame:
        variable = _assigned(frame.f_code, frame.f_lasti)
        places += [variable, frame.f_code.co_name, frame.f_globals.get("__name__", "")]
        if variable != _RETURNED:  # else it is a factory, and its caller names the agent
            break
        frame = frame.f_back
    variables, functions, modules = places[0::3], places[1::3], places[2::3]
    return _telling(*variables[-1:], *reversed(functions), *modules[-1:])


def _telling(*names: str | None) -> str | None:
    words = (name.rpartition(".")[2] for name in names if name and name != _RETURNED)
    return next((w for w in words if w.isidentifier() and w.strip("_") not in _PLAIN and w.strip("_")), None)


@lru_cache(1024)
def _assigned(code: CodeType, offset: int) -> str | None:
    """The variable or attribute that the call at this offset is assigned to, or `_RETURNED`."""
    steps = list(dis.get_instructions(code))
    made = [step for step in steps if step.offset <= offset][-1]
    # Python 3.11 has two instructions for a call, and may make it at the first.
    later = steps[steps.index(made) + (2 if made.opname == "PRECALL" else 1) :]
    step = next((step for step in later[:3] if not step.opname.startswith(_ON_THE_WAY)), None)
    if step is None or not step.opname.startswith("STORE_"):
        return _RETURNED if step and step.opname == "RETURN_VALUE" else None
    name = step.argval[0] if isinstance(step.argval, tuple) else step.argval  # two instructions in one
    returns = (first.argval for first, second in pairwise(later) if second.opname == "RETURN_VALUE")
    is_plain = not isinstance(name, str) or name in _PLAIN
    return _RETURNED if name in returns and is_plain else name if isinstance(name, str) else None


def _global_holding(agent: object) -> str | None:
    """For an agent that was made before `instrument()`."""
    for module, loaded in list(sys.modules.items()):
        for name, value in list(vars(loaded).items()) if type(loaded) is type(sys) else ():
            if value is agent:
                return _telling(name, module)
    return None
