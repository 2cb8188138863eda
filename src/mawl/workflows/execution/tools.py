"""Builds Pydantic AI tools and toolsets from a workflow's tools and MCP servers."""

from __future__ import annotations

import copy
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import pydantic_ai
from pydantic_ai import AbstractToolset

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.policy.globs import matcher
from mawl.workflows.execution.failures import describe
from mawl.workflows.execution.models import key_in
from mawl.workflows.spec import checks
from mawl.workflows.spec.loading import Workflow
from mawl.workflows.spec.schema import Server, Spec, Tool

_STARTING = 60  # seconds for a server to answer its first request


class Toolbox:
    def __init__(self, workflow: Workflow) -> None:
        """Imports the functions, and calls none."""
        self._workflow, self._spec = workflow, workflow.spec
        self._modules: dict[str, ModuleType] = {}
        self._servers: dict[str, AbstractToolset[None]] = {}
        self.served: dict[str, list[str]] = {}  # each server's tools, once it is connected
        if _may_embed(self._spec):
            from mawl.workflows import embedding

            with suppress(ImportError, MawlError):  # reported when an embedding is needed, if one is
                embedding.load_runtime()  # now, since a function's module may import usearch
        self._own = {name: self._build(name, tool) for name, tool in self._spec.tools.items() if tool.defined}

    def functions(self, agent: str) -> list[pydantic_ai.Tool[None]]:
        granted = matcher(self._spec.agents[agent].tools or ())
        return [tool for name, tool in self._own.items() if granted(name)]

    def toolsets(self, agent: str) -> list[AbstractToolset[None]]:
        granted = matcher(self._spec.agents[agent].tools or ())
        return [
            self._servers[name].filtered(lambda _, tool: granted(tool.name))
            for name in self._servers_of(agent)
        ]

    def is_real(self, name: str) -> bool:
        """Whether a call of this name runs somebody's code."""
        tool = self._spec.tools.get(name)
        return bool(tool and tool.function) or any(name in names for names in self.served.values())

    async def connect(self, exits: AsyncExitStack) -> None:
        """Start the servers that agents use, and hold the names that agents list to what those have."""
        for name in dict.fromkeys(name for agent in self._spec.agents for name in self._servers_of(agent)):
            try:
                server = _toolset(name, self._spec.mcp_servers[name], self._workflow.folder)
                self._servers[name] = await exits.enter_async_context(server)
                self.served[name] = [tool.name for tool in await server.list_tools()]
            except Exception as error:
                raise self._workflow.error(
                    f"cannot connect: {describe(error)}", "mcp_servers", name
                ) from None
        for agent in filter(self._servers_of, self._spec.agents):
            self._check_names(agent)

    def _check_names(self, agent: str) -> None:
        served = [tool for name in self._servers_of(agent) for tool in self.served[name]]
        known = [*self._own, *served]
        for index, listed in enumerate(self._spec.agents[agent].tools or ()):
            found = list(filter(matcher(listed), known))
            twice = next((name for name in found if found.count(name) > 1), None)
            if twice or not found:
                message = f"no tool is named {listed!r}; {suggest(listed, known)}"
                message = f"two of its tools are named {twice}" if twice else message
                raise self._workflow.error(message, "agents", agent, "tools", index)
        for name, step in self._spec.steps.items():
            try:
                if step.agent == agent:
                    checks.counted(self._spec, step, served)
            except Invalid as problem:
                raise self._workflow.error(str(problem), "steps", name, *problem.at) from None

    def _servers_of(self, agent: str) -> list[str]:
        return list(filter(matcher(self._spec.agents[agent].mcp_servers or ()), self._spec.mcp_servers))

    def _build(self, name: str, tool: Tool) -> pydantic_ai.Tool[None]:
        if tool.function is None:

            async def fixed(**_: object) -> object:
                return copy.deepcopy(tool.returns)

            parameters = {"type": "object", "properties": {}, **(tool.input_schema or {})}
            return pydantic_ai.Tool.from_schema(fixed, name, tool.description, parameters)
        try:
            return pydantic_ai.Tool(self._function(tool.function), name=name, description=tool.description)
        except (Exception, SystemExit) as error:  # a script with no main guard exits when it is imported
            raise self._workflow.error(describe(error), "tools", name, "function") from None

    def _function(self, reference: str) -> Callable[..., Any]:
        source, _, name = reference.rpartition(":")
        if source not in self._modules:
            self._modules[source] = _import(source, self._workflow.folder)
        found = {key: value for key, value in vars(self._modules[source]).items() if callable(value)}
        if name not in found:
            raise MawlError(
                f"{source} has no function {name}" + (f"; {suggest(name, found)}" if found else "")
            )
        return found[name]  # type: ignore[no-any-return]


def _may_embed(spec: Spec) -> bool:
    return spec.memory.kind == "vector" or (spec.protocol.accord and spec.protocol.similarity != "difflib")


def _import(source: str, folder: Path) -> ModuleType:
    path = folder / source
    home = str(path.parent if source.endswith(".py") else folder)
    if home not in sys.path:
        sys.path.append(home)  # for its own imports
    if not source.endswith(".py"):
        return importlib.import_module(source)
    found = importlib.util.spec_from_file_location(f"mawl_tools_{path.stem}", path)
    assert found
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _toolset(name: str, server: Server, folder: Path) -> Any:
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    options: dict[str, Any] = {"id": name, "tool_error_behavior": "failed", "init_timeout": _STARTING}
    if server.url:
        headers = {"Authorization": f"Bearer {key_in(server.key_env)}"} if server.key_env else None
        return MCPToolset(server.url, headers=headers, **options)
    # As in an active virtual environment, `python` is the one that mawl runs on.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    passed = {variable: os.environ[variable] for variable in server.pass_env if variable in os.environ}
    env = {"PATH": path, **passed, **server.env}
    command, *arguments = server.argv
    return MCPToolset(StdioTransport(command, arguments, env, str(folder), keep_alive=False), **options)
