"""The place on the gate's path for replay, fault injection and overlays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mawl.gate.action import Action


class Substitute(NamedTuple):
    """A result to use in place of running the call, in the framework's own shape."""

    result: Any


class Interceptor:
    """Sees each call that the policy has let through, once. What it raises is the call's error."""

    def before(self, action: Action[Any]) -> Substitute | None:
        return None

    def after(self, action: Action[Any], result: Any) -> Any:
        return result


installed: tuple[Interceptor, ...] = ()


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    global installed
    installed += (interceptor,)
    try:
        yield
    finally:
        installed = tuple(other for other in installed if other is not interceptor)
