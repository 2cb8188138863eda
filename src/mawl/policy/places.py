"""Where an argument points: the `host` and `under` operators.

`host` reads the text alone, with no DNS. `under` also looks for symbolic links, where it has the disk.
Text that two reasonable programs would read differently is undecided (None), never guessed at.
"""

from __future__ import annotations

import ipaddress
import ntpath
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath

from mawl._internal.event_loop import loop_hidden
from mawl.policy.uncertain import on_this_disk

Host = str | ipaddress.IPv4Address | ipaddress.IPv6Address
TextTest = Callable[[str], bool | None]

MAX_LENGTH = 10_000

_DOMAIN = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*\.?"
# No backslash, space or control character: browsers, curl and urllib disagree about them.
_HOST_AND_REST = rf"({_DOMAIN}|\[[0-9a-f:.]+\])(?::[0-9]{{1,5}})?(?:[/?#][^\x00-\x20\x7f\\]*)?"
_FLAGS = re.ASCII | re.IGNORECASE
# Other schemes may ignore their host (`file:`) or let the query replace it (`postgresql:`).
_URL = re.compile(
    rf"(?:https?|wss?|ftps?|sftp|ssh|git)://(?:[\w.~%!$&'()*+,;=:-]*@)?{_HOST_AND_REST}", _FLAGS
)
_BARE = re.compile(_HOST_AND_REST, _FLAGS)
# No `%` or `!` before the `@`: some mail servers forward by them.
_MAILBOX = rf"[\w.+'=-]+@({_DOMAIN})"
_ADDRESS = re.compile(rf"(?:mailto:)?{_MAILBOX}|[^\x00-\x1f<>@:/\\(]*<{_MAILBOX}>", _FLAGS)
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_HOST_PATTERN = re.compile(rf"(\*\.)?({_DOMAIN})", _FLAGS)

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
# A home folder, a variable, a URL or a drive, which the tool may expand; or a character that it may split at.
_UNCLEAR_POSIX = re.compile(r"^[~$\s]|^[A-Za-z][\w+.-]*:|[\x00-\x1f\\]")
# Device paths, 8.3 short names, streams, and the trailing dots and spaces that Windows drops.
_UNCLEAR_WINDOWS = re.compile(r"^[\\/]{2}[?.]|[\x00-\x1f]|~[0-9]|..:|(?: |[^\\/.]\.+|\.{3})(?:[\\/]|$)")


def consensus(answers: Iterable[bool | None]) -> bool | None:
    """The answer that all give. A mixed list is undecided: it meets a `deny` rule, and no `allow` rule."""
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def any_of(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return True if True in distinct else consensus(distinct)


def host_test(patterns: Sequence[str]) -> TextTest:
    """Whether a URL, a bare host, or every address in a list of e-mail addresses is at one of these hosts."""
    names: set[str] = set()
    suffixes: list[str] = []
    networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
    for pattern in patterns:
        named = _HOST_PATTERN.fullmatch(pattern)
        if named and isinstance(name := _host(named[2]), str):
            if named[1]:
                suffixes.append(f".{name}")
            else:
                names.add(name)
            continue
        try:
            networks.append(ipaddress.ip_network(pattern))
        except ValueError:
            raise ValueError(
                f"takes hosts such as example.com, *.example.com or 10.0.0.0/8, in ASCII and with no scheme, "
                f"port or path; {pattern!r} is not one"
            ) from None
    parents = tuple(suffixes)

    def listed(host: Host | None) -> bool | None:
        if isinstance(host, str):
            return host in names or host.endswith(parents)
        return None if host is None else any(host in network for network in networks)

    return lambda text: consensus(map(listed, _hosts(text))) if len(text) <= MAX_LENGTH else None


def _hosts(text: str) -> list[Host | None]:
    if found := _URL.fullmatch(text) or ("@" not in text and _BARE.fullmatch(text)):
        return [_host(found[1])]
    addresses = [_ADDRESS.fullmatch(part.strip(" ")) for part in re.split("[,;]", text)]
    return [_host(address[1] or address[2]) if address else None for address in addresses]


def _host(text: str) -> Host | None:
    name = text.lower().removesuffix(".")
    try:
        if name.startswith("["):
            address = ipaddress.IPv6Address(name[1:-1])
            return address.ipv4_mapped or address
        if _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
            return ipaddress.IPv4Address(name)  # refuses 127.1, 0x7f.0.0.1 and 2130706433
    except ValueError:
        return None
    return name


def under_test(folders: Sequence[str]) -> TextTest:
    """Whether a path is in one of these folders. Undecided if a symbolic link leads into them or out."""
    tests = [_under(folder) for folder in folders]
    could_be_here = os.name == "nt" or not all(map(_WINDOWS_ROOT.match, folders))

    def test(path: str) -> bool | None:
        written = any_of(inside(path) for inside in tests)
        if written is None or not (could_be_here and on_this_disk.get()):
            return written
        if not written and os.name == "nt" and path[0] in "\\/":
            return False  # to look at a share would be to log in to a host that a model has named
        try:
            with loop_hidden():
                parents = [_resolved(folder) for folder in folders]
                # A tool may take out `..` before it opens the path, or leave that to the system.
                targets = [_resolved(form) for form in {path, os.path.normpath(path)}]
        except (OSError, ValueError):
            return None
        # A folder that is itself a link has a second name.
        written = written or any(map(PurePath(os.path.normpath(path)).is_relative_to, parents))
        return consensus([written, *(any(map(target.is_relative_to, parents)) for target in targets)])

    return test


def _resolved(path: str) -> PurePath:
    """Where a path leads. Unless it is strict, `realpath` takes a link that it cannot read for a file."""
    try:
        return PurePath(os.path.realpath(path, strict=True))
    except (FileNotFoundError, NotADirectoryError):
        nearest = PurePath(os.path.realpath(path))
    # What follows the missing name may have come back to the disk, by `..`.
    with suppress(FileNotFoundError, NotADirectoryError):
        return PurePath(os.path.realpath(nearest, strict=True))
    return nearest


def _under(folder: str) -> TextTest:
    """By the text alone, with `.` and `..` resolved."""
    split = _windows_parts if _WINDOWS_ROOT.match(folder) else _posix_parts
    parent = split(folder)
    if parent is None or "*" in folder:
        raise ValueError(
            f"takes plain folders such as /srv/data, with no ~, * or leading ..; {folder!r} is not one"
        )
    folded = [part.casefold() for part in parent]

    def test(path: str) -> bool | None:
        parts = split(path) if len(path) <= MAX_LENGTH else None
        if parts is None or (parts[0] == ".") != (parent[0] == "."):
            return None  # one is relative, and the tool's working folder is unknown
        start = parts[: len(parent)]
        if start == parent:
            return True
        return None if [part.casefold() for part in start] == folded else False  # the same folder on macOS

    return test


def _posix_parts(path: str) -> list[str] | None:
    """The root (`/`, or `.` for a relative path), then each name."""
    if not path or _UNCLEAR_POSIX.search(path):
        return None
    names = [name for name in posixpath.normpath(path).split("/") if name not in ("", ".")]
    return None if ".." in names else ["/" if path[0] == "/" else ".", *names]


def _windows_parts(path: str) -> list[str] | None:
    if not _WINDOWS_ROOT.match(path) or _UNCLEAR_WINDOWS.search(path):
        return None
    return ntpath.normpath(path).lower().rstrip("\\").split("\\")
