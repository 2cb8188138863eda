"""A call as the engine sees it, whether it is about to happen or is read from a trace."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from mawl.context.actors import Actor
from mawl.context.charges import Place
from mawl.state import State, StateError

Kind = Literal["tool", "delegate", "model", "mcp"]

# The `context.*` values that the engine supplies itself.
FACTS = frozenset({"agent", "chain", "depth", "effects", "injection", "mcp", "risk", "tainted", "verified"})

# The rest of MCP (handshake, discovery, listing) needs no grant and brings in no data.
FETCHING_METHODS = ("resources/read", "prompts/get")

# Server addresses that are no address.
SERVER_PENDING = "(pending)"
"""The server of a framework's MCP tool, until the MCP client names it and asks again."""
SERVER_UNKNOWN = "(unknown)"
"""An MCP server whose address cannot be told."""
SERVER_SELF = "(self)"
"""The server of a request that this process is serving. Rules call it `self`."""


@dataclass(slots=True)
class Request:
    kind: Kind
    name: str  # of the tool, delegate or model; the method of an MCP request
    actor: Actor
    arguments: Mapping[str, object] | None = None  # None if a trace does not have them
    key: str | None = None  # equal for equal arguments
    at: float = 0.0  # seconds since the epoch
    context: Mapping[str, object] | None = None  # what `mawl.scope` was given
    server: str | None = None  # an MCP server's command line or URL
    via: str | None = None  # the tool that asks for this delegation, or a tool's name on its server
    marked: bool = False  # a delegation only because a policy marks `via` as one
    handed_off: bool | None = False  # None: too early to tell
    carries: tuple[str, ...] = ()  # protected items in its input that the receiver does not own
    secrets: tuple[str, ...] = ()  # those that its arguments refer to
    effects: tuple[str, ...] | None = None  # as the app's code declares them
    risk: str | None = None
    hinted_effects: tuple[str, ...] | None = None  # as an MCP server's annotations claim them
    definition: str | None = None  # the digest of an MCP tool's definition
    isolated: bool = False
    # A tool that is only a schema, or whose calls will not be seen. Only deny and approve rules decide it.
    ungated: Literal["schema", "unseen"] | None = None
    size: int = 0  # of the input, in bytes
    provider: str | None = None  # of a model
    unloaded: StateError | None = None  # why its conversation, which it depends on, could not be read
    origins_checked: bool = False  # by the process that sent it here, which has the run's origins
    found: dict[object, Any] | None = None  # what has been looked up for it while it is being decided
    # Set by the enforcer, for a call that has totals.
    servers: tuple[str, ...] = ()  # what the policies call its MCP server
    spends: Mapping[str, Decimal] | None = None  # of a budget, by its keys
    states: Mapping[Place, State] | None = None  # those from a store, while it is being decided
    tainted: tuple[bool, bool] = (False, False)  # by other turns or processes, and with an injection

    @property
    def tool(self) -> str | None:
        return self.name if self.kind == "tool" else self.via

    @property
    def starts_root(self) -> bool:
        return self.kind == "delegate" and len(self.actor.authority.chain) == 1

    @property
    def hands_back(self) -> bool:
        return self.handed_off is not False and self.actor.handed_over_by(self.name) is not None
