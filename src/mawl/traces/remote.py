"""Trace files behind a URL, such as `s3://bucket/traces/`, through fsspec."""

from __future__ import annotations

import glob
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mawl.traces.span import TraceError

_URL = re.compile(r"[a-z][a-z0-9+]+(://|::)", re.IGNORECASE)
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?\w[\w-]*=.*")


class RemoteFile(NamedTuple):
    filesystem: Any  # fsspec's, which pickles as the arguments that make it
    path: str


class Found(NamedTuple):
    name: str
    file: RemoteFile
    size: int
    in_folder: bool


def is_url(given: str) -> bool:
    return bool(_URL.match(given))


def shown(url: str) -> str:
    """Without a password, or the query that signs it."""
    return _CREDENTIALS.sub("", url)


def find(url: str) -> tuple[list[Found], bool]:
    """The files that a URL stands for, and whether it names just one."""
    try:
        import fsspec
    except ImportError:
        raise TraceError(f"{shown(url)}: to read a URL, install mawl with its [dask] extra") from None
    with _as_os_errors():
        filesystem, path = fsspec.core.url_to_fs(url)
        named = filesystem.isfile(path)
        pattern = not named and glob.has_magic(path)
        entries = filesystem.glob(path, detail=True) if pattern else {path: filesystem.info(path)}
        found = []
        for match, entry in sorted(entries.items()):
            in_folder = entry["type"] == "directory"
            inside = filesystem.find(match, detail=True) if in_folder else {match: entry}
            for name, details in sorted(inside.items(), key=lambda item: item[0].split("/")):
                if details.get("size") is None:
                    raise OSError("the server does not give the file's size")
                label = url if named else filesystem.unstrip_protocol(name)
                found.append(Found(shown(label), RemoteFile(filesystem, name), details["size"], in_folder))
        return found, named


class Download(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        with _as_os_errors():
            self._stream = file.filesystem.open(file.path, "rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        with _as_os_errors():
            data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each of fsspec's drivers has errors of its own, and may quote the URL in them."""
    try:
        yield
    except FileNotFoundError:
        raise OSError("no such file or folder") from None
    except Exception as error:
        raise OSError(shown(str(error)) or type(error).__name__) from None
