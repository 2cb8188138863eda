"""Runs a command as a tool call at the gate."""

from __future__ import annotations

import asyncio
import math
import os
import shlex
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from mawl import gate, semconv
from mawl.sandbox.process import Result, supervise
from mawl.sandbox.providers import Bubblewrap, SandboxError, Subprocess

Command = str | Sequence[str | os.PathLike[str]]
Provider = Bubblewrap | Subprocess


class Options(TypedDict, total=False):
    provider: Provider
    workdir: str | os.PathLike[str] | None
    env: Mapping[str, str] | None
    stdin: str
    timeout: float
    max_memory: int | None
    max_output: int


def run(command: Command, **options: Unpack[Options]) -> Result:
    """Run a command, if the policy allows the tool `sandbox` with these arguments.

    Rules read each option as `args.*`, and also `args.program` and `args.readable`. `args.command` is always
    text. The span has `process.exit.code` and `mawl.sandbox.provider` and, if the command failed, an
    `error.type` of `nonzero_exit`, `time_limit` or `output_limit`.

    Args:
        command: A list of a program and its arguments, or one string for `/bin/sh`.
        provider: Default: `Bubblewrap()`. If that cannot work here the call fails; it never falls back.
        workdir: The folder that it starts in and may write to, which is also its `HOME` and `TMPDIR`.
            Default: a new one, removed afterwards.
        env: Its variables, which may be `secret://NAME` references. The app's own are not passed on.
        stdin: Its input. A `secret://NAME` is resolved here and in `env`, if the tool is granted it. One in
            the command is not, since `ps` would show it.
        timeout: Seconds until it is killed, with all that it started. Default: 30.
        max_memory: Bytes of address space for each process, or None for no limit. Past it, allocations fail,
            so a runtime that reserves a lot, such as the JVM, needs more. Default: 1 GiB.
        max_output: Bytes of stdout and stderr together, past which it is killed. Default: 1 MiB.

    Raises:
        PolicyDenied: The policy refuses it.
        SandboxError: An argument is wrong, or the provider does not work on this machine.
    """
    call = _call(command, **options)
    cancelled = threading.Event()
    try:
        return gate.run(call, lambda: call.execute(cancelled))
    finally:
        cancelled.set()  # a manifest's timeout leaves the work behind on a thread


async def arun(command: Command, **options: Unpack[Options]) -> Result:
    """As `run`, without blocking the event loop. Cancelling it kills the command."""
    call = await asyncio.to_thread(lambda: _call(command, **options))
    cancelled = threading.Event()
    try:
        return await gate.arun(call, lambda: asyncio.to_thread(call.execute, cancelled))
    finally:
        cancelled.set()


@dataclass(slots=True, eq=False, kw_only=True)
class _SandboxCall(gate.ToolCall):
    provider: Provider
    argv: list[str]
    arguments: Mapping[str, Any]

    def read(self, result: Result) -> gate.Outcome:
        error = (
            f"{result.exceeded}_limit" if result.exceeded else "nonzero_exit" if result.exit_code else None
        )
        return gate.Outcome(result, error, attributes={semconv.EXIT_CODE: result.exit_code})

    def load(self, data: Any) -> Result:
        return Result(**data)

    def execute(self, cancelled: threading.Event) -> Result:
        given = self.arguments
        # Not in the command itself, which a shell would parse and `ps` would show.
        env, stdin = self.reveal((given["env"], given["stdin"]))
        _check_text([*env, *env.values()])
        # The shell sets the limit, since `preexec_fn` can deadlock in a process that has threads.
        limit = f"ulimit -v {given['max_memory'] // 1024} && " if given["max_memory"] else ""
        argv = ["/bin/sh", "-c", f'{limit}exec "$@"', "sandbox", *self.argv]
        with ExitStack() as stack:
            workdir = given["workdir"] or stack.enter_context(
                tempfile.TemporaryDirectory(prefix="mawl-sandbox-", ignore_cleanup_errors=True)
            )
            env = {"HOME": workdir, "TMPDIR": workdir, "LANG": "C.UTF-8", **env}
            launch = stack.enter_context(self.provider._launch(argv, workdir, env))
            try:
                return supervise(launch, stdin, given["timeout"], given["max_output"], cancelled)
            except OSError as error:  # a command too long for the system, say
                raise SandboxError(f"The command could not be started: {error.strerror}.") from error


def _call(
    command: Command,
    *,
    provider: Provider | None = None,
    workdir: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float = 30,
    max_memory: int | None = 2**30,
    max_output: int = 2**20,
) -> _SandboxCall:
    provider = provider or Bubblewrap()
    if not isinstance(provider, Provider):
        raise SandboxError(f"provider must be Bubblewrap() or Subprocess(), not {provider!r}.")
    if not command:
        raise SandboxError("The command is empty.")
    shell = isinstance(command, str)
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else [_word(word) for word in command]
    env = dict(env or {})
    _check_text([*argv, *env, *env.values()])
    if not all(name and "=" not in name for name in env):
        raise SandboxError("The name of a variable cannot be empty or have `=` in it.")
    if not isinstance(stdin, str):
        raise SandboxError(f"stdin must be text, not {type(stdin).__name__}.")
    _check_limits(timeout, max_memory, max_output)
    folder = None if workdir is None else Path(workdir).resolve()  # so that rules see where it really is
    if folder and not folder.is_dir():
        raise SandboxError(f"The work folder {workdir} is not a folder that exists.")
    arguments = {
        "command": command if shell else shlex.join(argv),
        "program": argv[0],
        "provider": provider.name,
        "workdir": folder and str(folder),
        "readable": list(provider.readable),
        "env": env,
        "stdin": stdin,
        "timeout": timeout,
        "max_memory": max_memory,
        "max_output": max_output,
    }
    return _SandboxCall(
        name="sandbox",
        arguments=arguments,
        effects=("execute",),
        isolated=provider.isolated,
        attributes={semconv.SANDBOX_PROVIDER: provider.name},
        provider=provider,
        argv=argv,
    )


def _word(word: str | os.PathLike[str]) -> str:
    return os.fspath(word) if isinstance(word, os.PathLike) else word


def _check_text(words: Sequence[object]) -> None:
    # bwrap reads its options parted by NULs, so one inside a value would start an option of its own.
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise SandboxError("A command's words and variables must be text, with no NUL character.")
    try:
        os.fsencode("".join(map(str, words)))
    except UnicodeEncodeError:
        raise SandboxError("A command's words and variables must be valid Unicode.") from None


def _check_limits(timeout: float, max_memory: int | None, max_output: int) -> None:
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise SandboxError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if max_memory is not None and not (isinstance(max_memory, int) and max_memory >= 2**20):
        raise SandboxError(f"max_memory must be a number of bytes, 1 MiB or more, not {max_memory!r}.")
    if not (isinstance(max_output, int) and max_output > 0):
        raise SandboxError(f"max_output must be a positive number of bytes, not {max_output!r}.")
