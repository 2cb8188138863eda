"""The sandbox providers: bubblewrap, and a plain subprocess."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from mawl._internal import diagnostics
from mawl.errors import MawlError
from mawl.sandbox.process import Launch

# What programs need in order to start. Not the whole of `/`: read-only would still give away home
# folders and keys, and a socket file, such as Docker's, can be connected to on a read-only mount.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"),
)
_WALLS = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent"),
    *("--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"),
    *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
)
_READ_ONLY = ("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/")


class SandboxError(MawlError):
    """A command cannot be run as it was asked for."""


class Bubblewrap:
    """Linux namespaces, through `bwrap` 0.8 or later: no network, and only the work folder to write to.

    The command has its own network, process, user and mount namespaces, and no capabilities. So it cannot
    reach the host's loopback either. Home folders, `/tmp`, `/run` and nearly all of `/etc` are not there.

    Args:
        readable: Files and folders that the command may read, besides the system's programs and libraries.
    """

    name = "bubblewrap"

    def __init__(self, *, readable: Iterable[str | os.PathLike[str]] = ()) -> None:
        paths = [readable] if isinstance(readable, str | os.PathLike) else readable
        self.readable = tuple(os.path.abspath(path) for path in paths)  # noqa: PTH100 - links keep their place
        for path in self.readable:
            if not Path(path).exists():
                raise SandboxError(f"{path} cannot be made readable in the sandbox: it does not exist.")

    @property
    def isolated(self) -> bool:
        """Whether this machine really can build the sandbox, which is tried rather than assumed."""
        try:
            _working_bwrap()
        except SandboxError:
            return False
        return True

    @contextmanager
    def _launch(self, argv: Sequence[str], workdir: str, env: Mapping[str, str]) -> Iterator[Launch]:
        bwrap = _working_bwrap()
        mounts = [("--ro-bind", path) for path in self.readable] + [("--bind", workdir)]
        options = [*_WALLS]
        for kind, path in sorted(mounts, key=lambda mount: len(mount[1])):  # a folder, then what is inside it
            options += [kind, path, path]
        options += [*_READ_ONLY, "--chdir", workdir]
        for name, value in {"PATH": "/usr/local/bin:/usr/bin:/bin", **env}.items():
            options += ["--setenv", name, value]
        # By file: on the command line `ps` would show the variables, and in bwrap's own environment
        # LD_PRELOAD would act outside the sandbox.
        with tempfile.TemporaryFile() as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            yield Launch([bwrap, "--args", str(file.fileno()), "--", *argv], {}, "/", True, [file.fileno()])


class Subprocess:
    """A plain child process. It is no isolation: the command has your files, your network and your rights.

    It needs a POSIX system. Of the app's environment variables, it passes on only `PATH`.
    """

    name = "subprocess"
    isolated = False
    readable = ()

    @contextmanager
    def _launch(self, argv: Sequence[str], workdir: str, env: Mapping[str, str]) -> Iterator[Launch]:
        diagnostics.warn_once("The Subprocess provider is no isolation: commands have this process's rights")
        path = os.environ.get("PATH", os.defpath)
        yield Launch(argv, {"PATH": path, **env}, workdir, isolated=False)


_proven: set[str] = set()


def _working_bwrap() -> str:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise SandboxError("The sandbox needs Linux and bubblewrap, and `bwrap` is not on the PATH.")
    if bwrap not in _proven:
        trial = subprocess.run(
            [bwrap, *_WALLS, *_READ_ONLY, "/bin/sh", "-c", ":"],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if trial.returncode:
            raise SandboxError(
                "bubblewrap cannot build a sandbox here; it must be 0.8 or later, and allowed to make user "
                f"namespaces. It says: {' '.join(trial.stderr.split())}"
            )
        _proven.add(bwrap)
    return bwrap
