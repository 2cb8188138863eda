"""How the launcher's settings reach the processes that a launched program starts.

A forked child has them already. One that `multiprocessing` spawns unpickles them before it imports the
app. A reloader runs the program's own command again, and that is turned into `python -m mawl.workers`.
"""

from __future__ import annotations

import base64
import os
import pickle
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wrapt

from mawl.installation import Settings, installation, portable
from mawl.launcher import Program
from mawl.patching import Patcher, Proceed
from mawl.store import Command, TraceStore

_VARIABLE = "MAWL_RELAUNCH"
_execve = os.execve  # before it is patched
_PYTHON_OPTION = re.compile(r"-([WX].+|[bBdEiIOPqRsSuv]+)")


def launch(settings: Settings | None, command: Command | None) -> None:
    """Put `mawl run`'s settings in force, here and in the program's workers."""
    TraceStore.command = command
    os.environ["MAWL_STORE"] = str(TraceStore.default().root)  # a worker may change folder
    installation.apply(settings, None)
    patch = Patcher()
    patch.intercept("subprocess:Popen.__init__", _start_process)
    for name in ("execv", "execve"):  # the others call these
        patch.wrap(f"os:{name}", _replace_process)
    wrapt.register_post_import_hook(
        lambda _: patch.intercept("multiprocessing.spawn:get_preparation_data", _prepare_child),
        "multiprocessing.spawn",
    )


class _Launched:
    """Unpickling one puts the settings in force."""

    def __reduce__(self) -> tuple[object, ...]:
        return launch, (portable(installation.launcher), TraceStore.command)


def _prepare_child(proceed: Proceed) -> dict[str, object]:
    return {**proceed(), "mawl": _Launched()}


def _start_process(proceed: Proceed, args: Any, env: Any, shell: bool) -> None:
    if not shell and isinstance(args, list | tuple) and (command := _relaunching(args)):
        proceed(args=command, env=_with_settings(env))
    else:
        proceed()


def _replace_process(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    if len(args) > 1 and (command := _relaunching(args[1])):
        return _execve(args[0], command, _with_settings(args[2] if args[2:] else kwargs.get("env")))
    return wrapped(*args, **kwargs)


def _relaunching(command: Sequence[Any]) -> list[str] | None:
    """The command under the launcher, if it runs the launched program again in this interpreter."""
    if not (command and TraceStore.command):
        return None
    python, *words = map(os.fsdecode, command)
    options = []
    while words and (words[0] in ("-W", "-X") or _PYTHON_OPTION.fullmatch(words[0])):
        options += words[: (taken := 1 if _PYTHON_OPTION.fullmatch(words[0]) else 2)]
        del words[:taken]
    if words[:2] == ["-m", __name__]:  # a relaunched program repeats the command that it was given
        del words[:2]
    if python == sys.executable and words and _is_the_program(words, TraceStore.command):
        return [python, *options, "-m", __name__, *words]
    return None


def _is_the_program(words: list[str], launched: Command) -> bool:
    if words[0] == "-m":
        return words[:2] == list(launched.argv[:2])
    main = getattr(sys.modules["__main__"], "__file__", None)
    return main is not None and Path(main).resolve() in (
        Path(words[0]).resolve(),
        Path(launched.cwd, words[0]).resolve(),
    )


def _with_settings(env: Mapping[Any, Any] | None) -> dict[Any, Any]:
    packed = base64.b64encode(zlib.compress(pickle.dumps(_Launched()))).decode()
    return {
        "MAWL_STORE": str(TraceStore.default().root),
        **(os.environ if env is None else env),
        _VARIABLE: packed,
    }


if __name__ == "__main__":
    # Whoever can set a process's environment can run code in it, so the pickle is believed.
    pickle.loads(zlib.decompress(base64.b64decode(os.environ.pop(_VARIABLE))))
    Program.parse(["python", *sys.argv[1:]]).run()
