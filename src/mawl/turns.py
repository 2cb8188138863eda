"""What an adapter implements so that `mawl replay --agent` can call its framework's agents."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NoReturn

import wrapt

from mawl.content.capture import redacted
from mawl.content.deltas import checksum
from mawl.content.encoding import encode
from mawl.content.plain import Walk
from mawl.patching import Patcher

OWN_VALUES = "input", "answer"  # of those that are passed with a turn, the ones that are recorded whole
WITHHELD = "mawl.withheld"  # the type of a value that a recording holds only the checksum of


class NotRebuilt(Exception):
    """The recording lacks something that a turn was given. The message is a noun that names it."""


@dataclass(frozen=True)
class Turn:
    """What a recording holds of one call that the app made of its agent."""

    input: Any  # the agent's task, or what a person gave a workflow
    said: Any = None  # the part of the input that was a person's own
    agent: str | None = None  # the first agent that ran
    task: Any = None  # that agent's
    scope: Mapping[str, str] = field(default_factory=dict)  # conversation, user and tenant
    session: str | None = None  # the framework's own id of the conversation, unless a scope overruled it
    resumed: bool | None = None  # unknown without a `session`
    prompt: Sequence[Any] = ()  # of the first model call, as GenAI messages
    calls_before_prompt: Mapping[str, str] = field(default_factory=dict)  # each tool's name, by call id
    # What the adapter named in the call's `passed`, rebuilt. None if the recording has no such record.
    passed: Mapping[str, Any] | None = None
    # Given a noun, it makes a value that ends the replay if it is used.
    stand_in: Callable[[str], Any] = lambda _: None

    def options(self, *names: str) -> dict[str, Any]:
        """Those of these keyword arguments that the app passed."""
        return {
            name: self.passed[name] for name in names if self.passed and self.passed.get(name) is not None
        }

    @property
    def conversation(self) -> str | None:
        return self.scope.get("conversation") or self.session

    @property
    def text(self) -> str:
        if not isinstance(self.input, str):
            raise NotRebuilt("its input, which was not text")
        return self.input

    @property
    def continues(self) -> bool:
        """Whether the model was shown earlier turns."""
        return not self.prompt or any(message["role"] == "assistant" for message in self.prompt)

    @property
    def answers_a_pause(self) -> bool:
        """For a run that is paused on a tool call: whether this turn resumes it, and is no new message."""
        if self.resumed is not None:
            return self.resumed
        return not self.prompt or any("response" in part for part in self.prompt[-1]["parts"])

    def approvals(self, waiting: Mapping[str, str]) -> dict[str, bool]:
        """Which of the calls that wait for a person went on to run. `waiting` has tools' names by call id."""
        ran = self.calls_before_prompt
        if ran.keys() & waiting.keys():
            return {call: call in ran for call in waiting}
        asked, allowed = Counter(waiting.values()), Counter(ran.values())  # the ids are made up afresh
        if unclear := [name for name in asked if 0 < allowed[name] < asked[name]]:
            raise NotRebuilt(f"which of the calls of {unclear[0]} were approved")
        return {call: name in allowed for call, name in waiting.items()}

    def response_to(self, call_id: str) -> Any:
        """What the model was told of a call, such as why a person refused it."""
        parts = (part for message in reversed(self.prompt) for part in message["parts"])
        found = (part["response"] for part in parts if part.get("id") == call_id and "response" in part)
        return next(found, None)


class Chat:
    """One conversation with an agent. Its module must import the framework only inside functions."""

    kinds: ClassVar[tuple[str, ...]] = ()  # the classes of the agents that it calls, as `module:Class`
    classes: tuple[str, ...] = ()  # the framework's own that a turn's `passed` may hold, named likewise
    passes: str | None = None  # what it takes from a turn's `passed`
    unrecorded: str | None = None  # what else an app may pass, which no recording holds

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    @classmethod
    def takes(cls, agent: object) -> bool:
        return any(is_a(agent, kind) for kind in cls.kinds)

    @staticmethod
    def isolate(stores: Stores) -> None:
        """Keep the framework from writing to the app's sessions, whoever calls it."""

    def types(self) -> Iterable[object]:
        """The types that the agent declares for what is passed to it."""
        return filter(None, map(_loaded, self.classes))

    def say(self, turn: Turn) -> object:
        """Run one turn, or return an awaitable that does. May raise `NotRebuilt`."""
        raise NotImplementedError


def is_a(value: object, kind: str) -> bool:
    """`isinstance` for `module:Class`, which imports nothing."""
    found = _loaded(kind)
    return isinstance(found, type) and isinstance(value, found)


def _loaded(kind: str) -> object:
    module, _, name = kind.partition(":")
    return getattr(sys.modules.get(module), name, None)


def checksum_of(value: object) -> str:
    """By which a replay knows a withheld value that it has made again. A large one is never read whole."""
    walk = Walk()
    walk.room = 2**18
    return checksum(encode(redacted(walk.visit(value))))


class Stores:
    """Patches on a framework's storage classes, each made when its module is imported, and for good."""

    def __init__(self, refuse: Callable[[str], NoReturn], *, asks_models: bool) -> None:
        self.refuse = refuse  # ends the replay; give it a noun for what would have been written to
        self.asks_models = asks_models  # so that what a provider stores is written to as well
        self._patcher = Patcher()

    def redirect(self, base: str, private: Callable[[Any], Any], methods: Iterable[str] = ()) -> None:
        """Send the public methods of `module:Class` and its subclasses to `private(instance)`.

        That returns the instance itself if it is in memory.
        """

        def read(instance: Any, name: str, method: Any) -> Any:
            other = private(instance)
            return method if other is instance else getattr(other, name)

        self._when_imported(base, partial(_intercept_reads, read, frozenset(methods)))

    def forbid(self, base: str, *methods: str, unless: Callable[[Any], object] = lambda _: False) -> None:
        """Refuse the replay if one of these methods is called, on a store that has no private stand-in."""

        def read(instance: Any, name: str, method: Any) -> Any:
            return method if unless(instance) else lambda *_, **__: self.refuse(type(instance).__name__)

        self._when_imported(base, partial(_intercept_reads, read, frozenset(methods)))

    def intercept(self, target: str, handler: Callable[..., Any]) -> None:
        """As `Patcher.intercept`."""
        self._when_imported(target, lambda _: self._patcher.intercept(target, handler))

    def _when_imported(self, target: str, install: Callable[[Any], None]) -> None:
        module, _, path = target.partition(":")

        def imported(found: object) -> None:
            is_installed = "-packages" in str(getattr(found, "__file__", ""))
            if not (is_installed or hasattr(found, path.partition(".")[0])):
                return  # the app's own module of that name, such as `agents.run`
            try:
                install(pkgutil.resolve_name(target))
            except Exception as error:
                self.refuse(f"store behind {target}, which cannot be patched ({error})")

        wrapt.register_post_import_hook(imported, module)


def _intercept_reads(read: Callable[[Any, str, Any], Any], names: frozenset[str], kind: Any) -> None:
    """One hook on the base class sees a method as any subclass has it, whenever that is defined."""
    declared = inspect.getmembers_static(kind, inspect.isfunction)
    names = names or frozenset(name for name, _ in declared if not name.startswith("_"))

    def get(instance: Any, name: str) -> Any:
        value = super(kind, instance).__getattribute__(name)
        return read(instance, name, value) if name in names else value

    kind.__getattribute__ = get
