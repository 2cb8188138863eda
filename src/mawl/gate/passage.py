"""What an adapter holds between the start and the end of a call."""

from __future__ import annotations

from collections.abc import Iterable
from types import TracebackType
from typing import Any

from mawl.decisions import Decision
from mawl.gate.action import Action
from mawl.gate.current import Tokens, leave
from mawl.gate.interceptors import Hindrance, Substitute


class Passage:
    """Handle for a call opened by `gate.begin`. End it with `finish` or `fail`. A no-op when mawl is off."""

    __slots__ = ("action", "timeout")

    def __init__(self) -> None:
        self.action: Action[Any] | None = None
        self.timeout: tuple[float, Decision] | None = None

    def active(self) -> _Active:
        """A block in which this is the current call and span."""
        return _Active(self)

    def activate(self) -> Tokens | None:
        """Make this the current call and span. Give the result to `deactivate`, in the same task."""
        return None

    @staticmethod
    def deactivate(tokens: Tokens | None) -> None:
        if tokens:
            leave(tokens)

    def substitute(self) -> Substitute | None:
        """The result that an interceptor has in place of running the call, if any has."""
        return None

    async def asubstitute(self) -> Substitute | None:
        found = self.substitute()
        if found and found.wait:
            await found.wait()
        return found

    def saw(self, item: object, is_progress: bool = False) -> None:
        """A piece of a streamed result is about to reach the caller. Raises `PolicyDenied` if it may not.

        A report of progress is no part of the result, and so does not count toward its size.
        """

    def holds_back(self, item: object) -> bool:
        """Whether a piece of a model's reply must be kept from the app until `finish` has returned."""
        return False

    def finish(self, result: Any = None) -> Any:
        """End with a result, and return the one to pass on. Raises `PolicyDenied` if none may be."""
        return result

    async def afinish(self, result: Any = None) -> Any:
        """As `finish`, for a model's reply, whose requests may have to wait for an approver or a store."""
        return self.finish(result)

    def fail(self, error: BaseException) -> BaseException:
        """End with an error, and return the one to raise. Only the first end counts."""
        return error

    # For the gate itself.

    @property
    def own_action(self) -> Action[Any] | None:
        """The call, if this is the layer that records it."""
        return None

    def prepare_to_run(self) -> Iterable[Hindrance]:
        """Resolve the call's secrets and start its clocks. Returns what interceptors put in the way."""
        return ()

    def turn_away(self, error: BaseException) -> None:
        """The call will not run."""
        if self.action and self.action.replay_record:
            self.action.replay_record.fields["turned_away"] = True


class StillRunning(BaseException):
    """Raise it from the `proceed` of `gate.arun` if the work goes on after its first `result`.

    It comes out of `arun` with the call still open, and whoever catches it must end its `passage`.
    """

    passage: Passage

    def __init__(self, result: Any) -> None:
        self.result = result


class _Active:
    __slots__ = ("_passage", "_tokens")

    def __init__(self, passage: Passage) -> None:
        self._passage = passage

    def __enter__(self) -> None:
        self._tokens = self._passage.activate()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        Passage.deactivate(self._tokens)


OFF = Passage()
