"""The patches on LangChain's tools."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from mawl import PolicyDenied, gate
from mawl.gate import encode, field, listed
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.langgraph import nodes
from mawl_instrumentations.langgraph.arguments import arguments, function_of
from mawl_instrumentations.langgraph.content import LAYER, answer_in, is_a, is_command, is_message
from mawl_instrumentations.langgraph.replayed import Results, graph_state, state_types, written_by
from mawl_instrumentations.overlays import as_text
from mawl_instrumentations.recording import overrides

Parsed = tuple[tuple[Any, ...], dict[str, Any]]  # what a tool's `_run` is called with
Parse = Callable[[Any, Any, str | None], Parsed]  # takes the tool, its input and the call's id

_MCP_MODULES = ("langchain.mcp.", "langchain_mcp_adapters.")
_INHERITED = frozenset({"super", "BaseTool", "StructuredTool"})
_calling: ContextVar[Tool | None] = ContextVar("mawl.langgraph.tool", default=None)


class Tool(gate.ToolCall):
    """A context manager, inside which LangChain gets this call's arguments in place of parsing them again.

    Validators and default factories are the app's code. Run twice, they might make something that the policy
    has not seen.
    """

    layer = LAYER

    def __init__(self, parse: Parse, tool: Any, given: Any, call_id: str | None) -> None:
        self.tool = tool
        self.parsed: list[Parsed | Exception] = []  # until it is taken
        # Another call of this tool is under way if its approver or a callback has made this one.
        token = _calling.set(None)
        try:
            args, kwargs = parse(tool, dict(given) if isinstance(given, dict) else given, call_id)
            self.parsed.append((args, kwargs))
        except Exception as error:
            self.parsed.append(error)
            args, kwargs = ((), given) if isinstance(given, dict) else ((given,), {})
        finally:
            _calling.reset(token)
        over_mcp = (field(tool, "coroutine", "__module__") or "").startswith(_MCP_MODULES)
        server = gate.SERVER_PENDING if over_mcp else None
        super().__init__(tool.name, arguments(tool, given, args, kwargs), call_id, server=server)

    def __enter__(self) -> Tool:
        self._token = _calling.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # the garbage collector is closing it, in another context
            _calling.reset(self._token)
        del self._token
        if self.parsed and isinstance(self.parsed[0], Exception):
            self.parsed.clear()  # its traceback leads back to this call

    def take(self, given: Any, parse_again: Proceed) -> Any:
        """Secrets are resolved only here, so that LangChain's callbacks see the references."""
        if isinstance(parsed := self.parsed.pop(), Exception):
            if not self.secrets:
                try:
                    raise parsed
                finally:
                    del parsed
        elif not self.secrets:
            return parsed
        else:
            args, kwargs = self.reveal(parsed[0]), self._revealed(parsed[1])
            left = encode([args, [kwargs[name] for name in kwargs if name in self.arguments]])
            if not any(reference.encode() in left for reference in self.secrets):
                return args, kwargs
        # The schema refuses a reference, or makes of it an object that the secret cannot be put into.
        return parse_again(tool_input=self._revealed(given))

    def _revealed(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return self.reveal(given)
        return {**given, **self.reveal({name: given[name] for name in given if name in self.arguments})}

    def refuse(self, denied: PolicyDenied) -> Any:
        from langchain_core.messages import ToolMessage

        if self.call_id is None:  # the app's own call: there is no model to tell
            raise denied
        return ToolMessage(str(denied), tool_call_id=self.call_id, name=self.name, status="error")

    def read(self, result: Any) -> gate.Outcome:
        if is_message(result):
            failed = field(result, "status") == "error"
            return gate.Outcome(_without_ids(result.content), error="tool_error" if failed else None)
        if is_command(result):
            return gate.Outcome(answer_in(result.update), attached=_added_by(result) or None)
        return gate.Outcome(result)

    def dump(self, result: Any) -> object:
        return Results(self.call_id).dump(result)

    def load(self, data: Any) -> Any:
        loaded = Results(self.call_id).load(data)
        if is_message(loaded):
            loaded.tool_call_id = self.call_id
        for agent in _hand_offs(loaded):
            gate.hand_off(agent)
        return loaded

    def written(self, dumped: Any) -> gate.State | None:
        return written_by(dumped)

    def state(self) -> Iterable[gate.State]:
        return graph_state()

    def code(self) -> Iterable[object]:
        own = overrides(self.tool, "langchain_core.", "_run", "_arun", "run", "arun")
        return filter(None, [function_of(self.tool), field(self.tool, "coroutine"), *own])

    def wrap(self, value: object) -> Any:
        from langchain_core.messages import ToolMessage

        if self.call_id is None:
            return value
        return ToolMessage(as_text(value), tool_call_id=self.call_id, name=self.name)

    def types(self) -> Iterable[object]:
        own = (field(sys.modules.get("langgraph.types"), name) for name in ("Interrupt", "Overwrite"))
        return function_of(self.tool), *own, *state_types()


def _added_by(command: Any) -> list[object]:
    """The messages of a `Command` before its last, less those that the graph has already."""
    update = dict(command.update) if isinstance(command.update, list | tuple) else command.update
    if not (earlier := listed(field(update, "messages"))[:-1]):
        return []
    node = nodes.running.get()
    channel = node and node.run.loop.channels.get("messages")
    known = {field(m, "id"): m for m in channel.get()} if channel and channel.is_available() else {}
    return [answer_in([message]) for message in earlier if known.get(field(message, "id")) != message]


def _without_ids(content: Any) -> Any:
    """LangChain gives each content block a random id, which would make equal results look different."""
    if not isinstance(content, list):
        return content
    return [
        {key: value for key, value in block.items() if key != "id"}
        if isinstance(block, dict) and str(block.get("id")).startswith("lc_")
        else block
        for block in content
    ]


def _hand_offs(result: Any) -> Iterator[str]:
    if node := nodes.running.get():
        for command in filter(is_command, result if isinstance(result, list) else [result]):
            yield from node.agents_for(command)


def _run(parse: Parse, proceed: Proceed, self: Any, tool_input: Any, tool_call_id: str | None) -> Any:
    def run() -> Any:
        result = proceed()
        for agent in _hand_offs(result):
            gate.hand_off(agent)
        return result

    with nodes.acting().active(), Tool(parse, self, tool_input, tool_call_id) as call:
        return gate.run(call, run)


async def _arun(parse: Parse, proceed: Proceed, self: Any, tool_input: Any, tool_call_id: str | None) -> Any:
    async def run() -> Any:
        try:
            result = await proceed()
        except Exception as error:
            # Older MCP adapters raise a server's error result, a refusal too, and that would end the run.
            refusal = gate.Position().refusal
            if refusal and is_a(error, "langchain_core.tools.base", "ToolException"):
                raise refusal from None
            raise
        for agent in _hand_offs(result):
            await gate.ahand_off(agent)
        return result

    with nodes.acting().active(), Tool(parse, self, tool_input, tool_call_id) as call:
        return await gate.arun(call, run)


class OwnRun(Tool):
    """At a subclass's own `run` or `invoke`, which gets its input as it came."""

    layer = f"{LAYER}.own"

    def __init__(self, tool: Any, given: Any, call_id: str | None) -> None:
        if field(given, "type") == "tool_call":
            given, call_id = given["args"], given["id"]
        defaults = {name: about["default"] for name, about in tool.args.items() if "default" in about}
        self.tool = tool
        arguments = defaults | (given if isinstance(given, dict) else {next(iter(tool.args), "input"): given})
        gate.ToolCall.__init__(self, tool.name, arguments, call_id)


def _own_run(method: Any, tool: Any, args: Any, kwargs: Any) -> OwnRun | None:
    """None if the method leads to `BaseTool.run`, as LangChain's own do."""
    if method.__module__.startswith("langchain_core."):
        return None
    code, around = field(inspect.unwrap(method.__func__), "__code__"), gate.current_call()
    if (code and not _INHERITED.isdisjoint(code.co_names)) or (
        isinstance(around, Tool) and around.tool is tool
    ):
        return None
    return OwnRun(
        tool, args[0] if args else kwargs.get("input", kwargs.get("tool_input")), kwargs.get("tool_call_id")
    )


def _own(method: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if (call := _own_run(method, tool, args, kwargs)) is None:
        return method(*args, **kwargs)
    with nodes.acting().active():
        return gate.run(call, lambda: method(*call.reveal(args[:1]), *args[1:], **kwargs))


def _aown(method: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    async def run(call: OwnRun) -> Any:
        with nodes.acting().active():
            return await gate.arun(call, lambda: method(*call.reveal(args[:1]), *args[1:], **kwargs))

    return run(call) if (call := _own_run(method, tool, args, kwargs)) else method(*args, **kwargs)


def _to_args_and_kwargs(proceed: Proceed, self: Any, tool_input: Any) -> Any:
    call = _calling.get()
    return call.take(tool_input, proceed) if call and call.tool is self and call.parsed else proceed()


def install(patch: Patcher) -> None:
    from langchain_core.tools.base import BaseTool

    takes_id = patch.since("0.3.23")

    def parse(tool: Any, given: Any, call_id: str | None) -> Any:
        return tool._to_args_and_kwargs(given, call_id) if takes_id else tool._to_args_and_kwargs(given)

    patch.intercept("langchain_core.tools.base:BaseTool.run", partial(_run, parse))
    patch.intercept("langchain_core.tools.base:BaseTool.arun", partial(_arun, parse))
    patch.intercept_overrides(BaseTool, "_to_args_and_kwargs", _to_args_and_kwargs)
    gate.gated_tools.watch(patch, BaseTool, lambda tool: field(tool, "name"))
    for method, handler in {"invoke": _own, "run": _own, "ainvoke": _aown, "arun": _aown}.items():
        patch.wrap_overrides(BaseTool, method, handler)
