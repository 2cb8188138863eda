"""What a policy says of one agent, tool or server, with its globs resolved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from mawl.context.actors import Authority
from mawl.context.runs import APP
from mawl.policy.globs import is_glob, matcher
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, SERVER_UNKNOWN
from mawl.policy.schema import AgentSpec, Policy, ToolSpec

Spec = TypeVar("Spec", AgentSpec, ToolSpec)
CACHED_NAMES = 4096  # models invent names, so no cache keyed by one may grow for ever


class Directory:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.agent = _merger(AgentSpec, policy.agents)
        self.tool = _merger(ToolSpec, policy.tools)
        self.server = lru_cache(CACHED_NAMES)(self._server)

    def _server(self, address: str) -> str | None:
        """The first name under `mcp_servers` that fits how a server is reached."""
        if address == SERVER_SELF:
            return "self"
        if address in (SERVER_PENDING, SERVER_UNKNOWN):
            return None
        is_url = address.startswith(("http://", "https://"))
        # Some clients add a slash to the URL that they were given.
        spellings = {address, address.removesuffix("/")} if is_url else {address}
        for name, spec in self._policy.mcp_servers.items():
            pattern = spec.url if is_url else spec.command
            if pattern is not None and any(map(matcher(pattern), spellings)):
                return name
        return None

    def trusts(self, address: str) -> bool:
        spec = self._policy.mcp_servers.get(self.server(address) or "")
        return address == SERVER_SELF or (spec is not None and spec.trusted)

    def passes(self, agent: str) -> tuple[str, ...] | None:
        spec = self.agent(agent)
        if spec.passes == "own":
            return tuple(spec.tools or ())
        return None if spec.passes is None else tuple(spec.passes)

    def ceilings(self, authority: Authority) -> list[tuple[str, tuple[str, ...]]]:
        """Each ceiling over an agent, with who set it."""
        above = (APP, *authority.claimed, *authority.earlier, *authority.chain[1:])[:-1]
        own = [(name, passes) for name in above if (passes := self.passes(name)) is not None]
        return own + [("a caller in another process", ceiling) for ceiling in authority.ceilings]


def _merger(section: type[Spec], specs: Mapping[str, Spec]) -> Callable[[str], Spec]:
    """Later globs override earlier ones key by key, the exact name overrides all; `after` gates add up."""
    globbed = [(matcher(pattern), spec) for pattern, spec in specs.items() if is_glob(pattern)]

    @lru_cache(CACHED_NAMES)
    def merge(name: str) -> Spec:
        found = [spec for matches, spec in globbed if matches(name)]
        if name in specs:
            found.append(specs[name])
        values = {key: getattr(spec, key) for spec in found for key in spec.model_fields_set}
        if "after" in values:
            gates = (tool for spec in found for tool in getattr(spec, "after", ()))
            values["after"] = list(dict.fromkeys(gates))
        return section().model_copy(update=values)

    return merge
