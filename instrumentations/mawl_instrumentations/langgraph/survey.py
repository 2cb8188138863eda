"""What a node's code refers to, read before it runs. Nothing of the app's is called to find out."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mawl.gate import contained
from mawl_instrumentations.langgraph.content import is_a

_LOOKED_AT = 400  # values, for one node
_MODELS = (
    ("langchain_core.language_models.base", "BaseLanguageModel"),
    ("langchain.chat_models.base", "_ConfigurableModel"),
    ("openai", "OpenAI"),
    ("openai", "AsyncOpenAI"),
    ("anthropic", "Anthropic"),
    ("anthropic", "AsyncAnthropic"),
)
_TOOL_NODES = (
    ("langgraph.prebuilt.tool_node", "ToolNode"),
    ("langchain.tools.tool_node", "_ToolNode"),  # langchain had its own up to 1.0.2
    ("langchain.agents.tool_node", "ToolNode"),
)
_RUNNABLE_PARTS = ("func", "afunc", "bound", "first", "middle", "last", "steps", "steps__", "runnable")


class Survey(NamedTuple):
    model: bool = False
    tools: bool = False
    graphs: tuple[Any, ...] = ()
    answers: bool = False  # it reads a reply's tool calls, and makes their results


_surveys: WeakKeyDictionary[Any, Survey] = WeakKeyDictionary()


def survey(node: Any) -> Survey:
    if node not in _surveys:
        found = []
        with contained("reading a graph's node"):
            found = list(islice(_reach(node.bound), _LOOKED_AT))
        functions = (value.__func__ if type(value) is MethodType else value for value in found)
        words = {word for one in functions if type(one) is FunctionType for word in _words(one.__code__)}
        _surveys[node] = Survey(
            model=any(map(_is_model, found)),
            tools=any(map(_is_tool, found)) or any(map(_runs_calls, found)),
            graphs=tuple(filter(is_graph, found)),
            answers="tool_calls" in words and not words.isdisjoint(("ToolMessage", "tool_call_id")),
        )
    return _surveys[node]


def is_graph(value: object) -> bool:
    return is_a(value, "langgraph.pregel.protocol", "PregelProtocol")


def is_tool_node(value: object) -> bool:
    return any(is_a(value, *kind) for kind in _TOOL_NODES)


def _is_tool(value: object) -> bool:
    return is_tool_node(value) or is_a(value, "langchain_core.tools.base", "BaseTool")


def _runs_calls(value: Any) -> bool:
    """Code that reads a reply's calls and invokes something, such as tools that it picks at run time."""
    function = value.__func__ if type(value) is MethodType else value
    names = set(_names(function.__code__)) if type(function) is FunctionType else set()
    return "tool_calls" in names and not names.isdisjoint(("invoke", "ainvoke"))


def _is_model(value: Any) -> bool:
    """A model or a provider's client, or the means to make one."""
    kind = value if issubclass(type(value), type) else type(value)
    if kind is FunctionType:
        return bool(value.__name__ == "init_chat_model")
    return any(getattr(sys.modules.get(module), name, None) in kind.__mro__ for module, name in _MODELS)


def _reach(start: object) -> Iterator[Any]:
    found, seen = [start], {id(start)}
    for value in found:
        yield value
        if not (is_graph(value) or _is_tool(value) or _is_model(value)):
            for part in _parts(value):
                if id(part) not in seen:
                    seen.add(id(part))
                    found.append(part)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return _referred_to(value)
    if kind is MethodType:
        return _referred_to(value.__func__, value.__self__)
    if kind is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (dict, list, tuple):
        return list(islice(value.values() if kind is dict else value, 32))
    if is_a(value, "langchain_core.runnables.base", "Runnable"):
        return [vars(value).get(name) for name in _RUNNABLE_PARTS]
    return _referred_to(inspect.getattr_static(kind, "__call__", None), value)


def _referred_to(function: Any, owner: object = None) -> list[Any]:
    if type(function) is not FunctionType:
        return []
    names = dict.fromkeys(_names(function.__code__))
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    for value in map(function.__globals__.get, names):
        # A helper from the same file is followed; a library's function would lead everywhere.
        if type(value) is not FunctionType or value.__globals__ is function.__globals__ or _is_model(value):
            values.append(value)
    if owner is not None:
        attributes = (inspect.getattr_static(owner, name, None) for name in names)
        values += (_bound(found, owner) for found in attributes)
    return values


def _bound(attribute: object, owner: object) -> object:
    return MethodType(attribute, owner) if type(attribute) is FunctionType else attribute


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _words(code: object) -> Iterator[str]:
    """The names that code uses, with its keys and keywords."""
    if isinstance(code, CodeType):
        yield from code.co_names
        code = code.co_consts
    if isinstance(code, tuple):
        for constant in code:
            yield from _words(constant)
    elif isinstance(code, str):
        yield code
