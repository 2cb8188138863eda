"""An agent or a team is one conversation until it is reset. Its saved state says which."""

from __future__ import annotations

from typing import Any

from mawl import gate
from mawl.patching import Proceed
from mawl_instrumentations.autogen.spans import LAYER
from mawl_instrumentations.conversations import new_id

_KEY = "mawl_conversation"  # in the object, and in its saved state


def conversation(holder: Any, *, resumed: bool = False) -> gate.Conversation:
    return gate.Conversation(LAYER, vars(holder).setdefault(_KEY, new_id()), resumed=resumed)


async def reset(proceed: Proceed, self: Any) -> None:
    await proceed()
    vars(self).pop(_KEY, None)


async def save(proceed: Proceed, self: Any) -> Any:
    """One that has not run has no id yet, so a state that only primes others does not tie them together."""
    state = await proceed()
    return {**state, _KEY: vars(self)[_KEY]} if _KEY in vars(self) else state


async def load(proceed: Proceed, self: Any, state: Any) -> None:
    await proceed(state={key: value for key, value in state.items() if key != _KEY})
    vars(self).pop(_KEY, None)
    if _KEY in state:
        vars(self)[_KEY] = state[_KEY]
