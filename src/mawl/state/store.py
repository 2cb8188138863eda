"""The interface that a state store implements. An error from any method refuses the call that needed it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from mawl.state.model import State

T = TypeVar("T")
Key = tuple[str, ...]  # its kind comes first, as in ("conversation", tenant, id)


class StateEntry(Protocol):
    """The state that is kept under one key."""

    @property
    def key(self) -> Key | None:
        """None if the state is private to one run."""

    def read(self) -> State:
        """The state as it is now. The caller must not change it."""

    def update(self, change: Callable[..., T], /, *arguments: object) -> T:
        """Call `change(state, *arguments)`, and commit what it does to the state as one atomic step.

        A store may run it on a snapshot, and again on a newer one if another writer came first. So `change`
        must have no other lasting effect.
        """


class StateStore(Protocol):
    def entry(self, key: Key) -> StateEntry: ...
