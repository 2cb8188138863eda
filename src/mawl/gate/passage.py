"""What an adapter holds between the start and the end of a call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mawl.contextmanagers import contextmanager
from mawl.gate import interceptors, runtime
from mawl.gate.runtime import Tokens
from mawl.gate.tape import Tape
from mawl.policy.decision import Decision


class Passage:
    """This one does nothing, as when mawl is off. `Action` is the one that does."""

    __slots__ = ()

    tape: Tape | None = None  # only with `capture="replay"`
    timeout: tuple[float, Decision] | None = None
    awaits_approval = False

    def activate(self) -> Tokens | None:
        """Make this the current call and span. Give the result to `deactivate`, in the same task."""
        return None

    @staticmethod
    def deactivate(tokens: Tokens | None) -> None:
        if tokens:
            runtime.leave(tokens)

    @contextmanager
    def active(self) -> Iterator[None]:
        tokens = self.activate()
        try:
            yield
        finally:
            self.deactivate(tokens)

    def substitute(self) -> interceptors.Substitute | None:
        """The result that an interceptor has in place of running the call, if any has."""
        return None

    async def asubstitute(self) -> interceptors.Substitute | None:
        found = self.substitute()
        if found and found.wait:
            await found.wait()
        return found

    def saw(self, item: object) -> None:
        """A piece of a streamed result is about to reach the caller."""

    def finish(self, result: Any = None) -> Any:
        """End with a result, and return the one to pass on. Raises `PolicyDenied` if none may be."""
        return result

    def fail(self, error: BaseException) -> BaseException:
        """End with an error, and return the one to raise. Only the first end counts."""
        return error
