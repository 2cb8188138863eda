"""Replaying with no server: imports the user's agent, and gives it each recorded turn."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import inspect
import pkgutil
import re
import sys
import sysconfig
import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from mawl import gate
from mawl.content import is_redacted
from mawl.errors import MawlError
from mawl.gate.action import Action
from mawl.gate.scopes import scope
from mawl.installation import installation
from mawl.launcher import _forget_shadowed
from mawl.patching import signature
from mawl.policy.request import FACTS
from mawl.replay import turns
from mawl.replay.functions import FunctionChat
from mawl.replay.passed import Passed
from mawl.replay.player import Halted, Player, Stopped
from mawl.replay.records import Record
from mawl.replay.sources import Recording
from mawl.replay.turns import RecordedTurn
from mawl.replay.unrecorded import stand_in
from mawl.replay.writes import _data_classes
from mawl.report.phrases import clean
from mawl.turns import OWN_VALUES, Chat, NotRebuilt, Stores, Turn

REMEDY = (
    "Name a small function of your own in place of the agent, as in `def turn(message, user): ...`. "
    "It gets each turn's recorded input, and calls the agent as your app does."
)
MIDWAY = (
    "The first turn goes on from earlier messages, which this recording did not make. "
    "For all of a conversation's turns, name conversation:ID."
)
_NOT_VALUES = {*FACTS, "state", "headers"}  # which `mawl.scope` would take for something else
_NAME = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*")


def checked(name: str) -> str:
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or "/" in module:
        meant = ".".join(Path(module).with_suffix("").parts)
        raise MawlError(f"{name!r} names a file: write its module, as in {meant}:{attribute or 'agent'}.")
    if not _NAME.fullmatch(name):
        raise MawlError(f"{name!a} is not module:name, as in app:agent.")
    return name


class AgentReplay(gate.Interceptor):
    """`run` raises `MawlError` if the turns cannot be given. What the agent does is the player's to judge."""

    def __init__(self, name: str, recording: Recording, player: Player) -> None:
        self._name, self._player = checked(name), player
        self._recording = recording
        self._replayed: set[Record | None] = set()
        self._chats: dict[object, Chat] = {}
        self._types: list[object] = []  # of two classes with one name, that of the agent's module is meant
        self._passed: dict[Chat, Mapping[str, Any]] = {}  # to each one's last turn
        self._lacking: dict[str, object] = {}  # by its path in a policy: the scope's value that lacks it
        self._number = 0
        self._stand_in = partial(stand_in, self._cannot_rebuild)
        self._refusal: str | None = None

    def arrived(self, action: Action[Any], call: gate.Call) -> None:
        if match := self._player.matches.get(action):
            self._replayed.add(match.record)
        for path, value in self._lacking.items():
            policies = (engine.policy.model_dump_json() for engine in action.setup.engines)
            if action.task.scope.get(path.split(".")[1]) is value and any(path in one for one in policies):
                self._cannot_rebuild(f"`{path}`, which the policy reads and the recording does not hold")

    def run(self) -> None:
        kinds = [pkgutil.resolve_name(a.chat) for a in installation.adapters.known.values() if a.chat]
        try:
            with gate.intercepting(self), closing(asyncio.Runner()) as loop:
                stores = Stores(self._refuse_write, asks_models=self._player.result.mode == "model-rerun")
                for kind in kinds:
                    kind.isolate(stores)
                self._play(*self._load(kinds, loop), loop)
        finally:
            if self._refusal:  # whatever the app has made of the error
                raise MawlError(self._refusal) from None

    def _refuse_write(self, store: str) -> NoReturn:
        self._refuse(
            f"The replay would write to the app's {store}, and mawl has no private stand-in for that. "
            "Name a function of your own that builds the agent without it."
        )

    def _cannot_rebuild(self, noun: str) -> NoReturn:
        self._refuse(f"Turn {self._number} cannot be rebuilt: {clean(noun)}. {REMEDY}")

    def _refuse(self, why: str) -> NoReturn:
        self._refusal = self._refusal or why
        self._player.stop(self._refusal)

    def _load(self, kinds: list[type[Chat]], loop: asyncio.Runner) -> tuple[type[Chat], Any]:
        module, _, path = self._name.partition(":")
        sys.path.insert(0, str(Path.cwd()))
        sys.argv = [module]
        _forget_shadowed(Path.cwd())
        try:
            loaded = importlib.import_module(module)
            self._types += _data_classes(vars(loaded))
            agent: Any = reduce(getattr, path.split("."), loaded)
            if not any(kind.takes(agent) for kind in kinds) and self._is_factory(agent):
                agent = _settled(agent(), loop)
        except (Exception, SystemExit) as error:
            raise MawlError(f"Cannot load {self._name}: {_described(error)}") from None
        for kind in list[type[Chat]]([*kinds, FunctionChat]):
            if kind.takes(agent):
                return kind, agent
        raise MawlError(f"{self._name} is a {type(agent).__name__}, which mawl cannot call. {REMEDY}")

    def _is_factory(self, agent: object) -> bool:
        """A function that takes nothing, where the recorded turns were given something, makes the agent."""
        given = (recorded.turn.input not in ({}, None) for recorded in turns.read(self._recording))
        return inspect.isfunction(agent) and not signature(agent).parameters and any(given)

    def _play(self, kind: type[Chat], agent: Any, loop: asyncio.Runner) -> None:
        for _, block in groupby(
            turns.read(self._recording), lambda recorded: recorded.scope_span or object()
        ):
            with ExitStack() as scopes:
                for position, recorded in enumerate(block):
                    if self._player.stopped:
                        return
                    if position == 0 and ((values := self._scope(recorded)) or recorded.scope_span):
                        scopes.enter_context(scope(**values))
                    # One call may start several agents, as a function or a transfer does.
                    if recorded.calls:
                        is_made = recorded.calls[0] in self._replayed
                    else:
                        is_made = kind is FunctionChat and position > 0
                    if not is_made:
                        self._number += 1
                        self._give(recorded, kind, agent, loop)

    def _scope(self, recorded: RecordedTurn) -> dict[str, Any]:
        built, written = Passed(self._stand_in, self._types), recorded.record.scope if recorded.record else {}
        values = built.values({name: written[name] for name in written.keys() - _NOT_VALUES}, {}, "context.")
        for name, text in recorded.turn.scope.items():
            if name not in values or f"context.{name}" in built.unrecorded:
                values[name] = text
        lacking = ((path, path.split(".")[1]) for path in built.unrecorded)
        self._lacking = {
            p: values[name] for p, name in lacking if name in values.keys() - recorded.turn.scope
        }
        return dict(values)

    def _give(self, recorded: RecordedTurn, kind: type[Chat], agent: Any, loop: asyncio.Runner) -> None:
        turn, result, number = recorded.turn, self._player.result, self._number
        key = turn.scope.get("tenant"), turn.conversation or turn.scope.get("user")
        unnamed = turn.scope.get("tenant"), turn.scope.get("user")
        if turn.resumed and key not in self._chats and unnamed in self._chats:  # the pause gave it its id
            key = unnamed
        is_first = key not in self._chats
        chat = self._chats[key] = self._chats.get(key) or kind(agent)
        built = Passed(self._stand_in, [*self._types, *chat.types()])
        try:
            if kind is not FunctionChat:
                _require_whole(turn, is_first=is_first)
            passed = self._rebuilt(recorded, chat, built)
            _settled(chat.say(replace(turn, passed=passed, stand_in=self._stand_in)), loop)
        except NotRebuilt as missing:
            self._cannot_rebuild(str(missing))
        except (Exception, Halted, BaseExceptionGroup) as error:
            if not (recorded.failed or self._turned_back(error)):
                self._failed(f"Turn {number} raised {_described(error)}")
        if result.divergence:
            result.notes.append(f"It stopped in turn {number}.")
            if is_first and turn.prompt and turn.continues:
                result.notes.append(MIDWAY)
            names = [*(f"`{path}`" for path in built.unrecorded), chat.unrecorded]
            if lacking := ", or ".join(filter(None, names)):
                result.notes.append(f"The recording does not hold {lacking}. If that matters: {REMEDY}")

    def _rebuilt(self, recorded: RecordedTurn, chat: Chat, built: Passed) -> Mapping[str, Any] | None:
        if recorded.record is None:
            if chat.passes:
                self._note(
                    f"The recording does not hold {chat.passes}, so none was given. If that matters: {REMEDY}"
                )
            return None
        for name in OWN_VALUES:
            if is_redacted(str(recorded.record.passed.get(name))):
                self._note(f"Part of a turn's {name} was redacted, so the agent got the marker in its place.")
        self._passed[chat] = built.values(recorded.record.passed, self._passed.get(chat, {}))
        return self._passed[chat]

    def _note(self, note: str) -> None:
        if note not in self._player.result.notes:
            self._player.result.notes.append(note)

    def _turned_back(self, error: BaseException | None) -> bool:
        """Whether the error came of the player's stopping a call, which its diff says more about."""
        divergence = self._player.result.divergence
        while error and not isinstance(error, Stopped | Halted):
            error = error.__cause__ or error.__context__
        return error is not None or bool(divergence and '"raised"' not in divergence.diff)

    def _failed(self, message: str) -> None:
        if self._player.stopped:
            self._player.result.notes.append(message)
        with suppress(Stopped):
            self._player.stop(message)


def _require_whole(turn: Turn, *, is_first: bool) -> None:
    if is_first and turn.resumed:
        raise NotRebuilt("the paused run that it resumes, which conversation:ID would include")
    parts = turns.last_user_parts(turn.prompt)
    if attached := [part.get("type") for part in parts if "source" in part and "response" not in part]:
        raise NotRebuilt(f"its attachment ({attached[0]}), which a recording holds only in part")


def _settled(value: Any, loop: asyncio.Runner) -> Any:
    """Waits for what a call has returned, and reads a stream to its end."""

    async def wait() -> Any:
        result = await value if inspect.isawaitable(value) else value
        if inspect.isasyncgen(result):
            async for _ in result:
                pass
        return result

    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        value = loop.run(wait(), context=contextvars.copy_context())
    if inspect.isgenerator(value):
        deque(value, 0)
    return value


def _described(error: BaseException) -> str:
    """On one line, with the last place in the app's own code that it passed."""
    libraries = ("<", sysconfig.get_path("stdlib"), sys.prefix, str(Path(__file__).parents[1]))
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not f.filename.startswith(libraries) and "mawl_instr" not in f.filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return clean(" ".join(f"{type(error).__name__}: {error}".split()), 300) + place
