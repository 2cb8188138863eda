"""What cannot be known of an argument: what its tool will make of it, or where a path leads."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar

from mawl._internal.contextmanagers import contextmanager

on_this_disk = ContextVar("mawl.on_this_disk", default=True)


class Uncertain(dict[str, object]):
    """The values as they were sent. A condition on one of the `unknown` keys is undecided.

    If it is `incomplete`, so is a condition on any key that it lacks: the tool may have a default there.
    """

    def __init__(
        self, values: Mapping[str, object], unknown: Collection[str], *, incomplete: bool = False
    ) -> None:
        super().__init__(values)
        self.unknown, self.incomplete = unknown, incomplete

    def hides(self, key: str) -> bool:
        return key in self.unknown or (self.incomplete and key not in self)


@contextmanager
def off_this_disk() -> Iterator[None]:
    """Within this, `under` reads the text alone: the paths are in a trace, or on another machine."""
    token = on_this_disk.set(False)
    try:
        yield
    finally:
        on_this_disk.reset(token)
