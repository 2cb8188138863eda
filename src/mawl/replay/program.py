"""Replaying a whole program, or an imported agent, in this process."""

from __future__ import annotations

import json
import os
import sys
import threading
from types import TracebackType

from mawl.content import commands
from mawl.errors import MawlError
from mawl.gate import interceptors
from mawl.installation import Settings
from mawl.launcher import Program
from mawl.replay.agent import AgentReplay
from mawl.replay.player import Halted, Player
from mawl.replay.results import Difference
from mawl.replay.session import Guard
from mawl.replay.sources import Recording
from mawl.store import Command, TraceStore


def choose(given: list[str], recording: Recording) -> Command:
    if given:
        return Command(tuple(given), os.curdir)
    if recording.command is None:
        raise MawlError("Name the program to run, as in `-- app.py ARGS`, or its agent: --agent module:name.")
    if commands.lacks_credentials(recording.command.argv):
        print("The command's credentials were not kept. To give them: -- app.py ARGS", file=sys.stderr)
    return recording.command


def replay(
    subject: Command | AgentReplay, recording: Recording, player: Player, settings: Settings, *, as_json: bool
) -> int:
    """Returns the exit code. The replay is never turned off, since exit handlers may call tools too."""
    guard = Guard()
    interceptors.installed += (player, guard)
    report = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    if as_json:
        os.dup2(2, 1)
    code: object = None
    try:
        guard.start(settings)  # before the folder changes, so that it writes to this store
        if isinstance(subject, AgentReplay):
            subject.run()
        else:
            code = _run(subject, player)
    except Halted:
        pass
    finally:
        player.close()
    guard.verdict()
    result = player.result
    ended_badly = any(record.call.ending != "ok" for record in recording.records if record.parent is None)
    if code and not ended_badly and not result.divergence:
        result.divergence = Difference(f"The program failed (exit {code}), and the recorded run did not.")
    sys.stdout.flush()
    with report:
        print(json.dumps(result.as_json(), indent=2) if as_json else f"\n{result}", file=report)
    return 0 if result.ok else 1


def _run(command: Command, player: Player) -> object:
    try:
        os.chdir(command.cwd)
    except OSError as error:
        raise MawlError(f"{command.cwd}: {error.strerror}. Name the program to run, after --.") from None
    program = Program.parse(list(command.argv))
    TraceStore.note_command(commands.without_credentials(program.command))
    show = sys.excepthook

    def unless_stopped(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        if not player.stopped:  # the diff says more than a traceback through the framework would
            show(kind, error, at)

    sys.excepthook = unless_stopped
    code: object = None
    try:
        program.run()
    except SystemExit as leaving:
        code = leaving.code
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
            code = 1
    except BaseExceptionGroup:
        if not player.stopped:
            raise
    _wait_for_threads()
    return code


def _wait_for_threads() -> None:
    """As the interpreter would. Only its own function also lets go of the idle workers of thread pools."""
    threading._shutdown()  # type: ignore[attr-defined]
