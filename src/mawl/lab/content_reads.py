"""Finds out whether an analysis step read any content, from which its figures and tables could quote.

No look at the output could tell: a quotation may be one digit, a translation or the height of a bar.
"""

from __future__ import annotations

from typing import Any, TypeVar

from mawl.lab.spec.datasets import Item
from mawl.lab.trials import Trial

_Watched = TypeVar("_Watched")

# The attributes of a trial and its item that hold no content. To read any other is to read content.
_NO_CONTENT = frozenset(
    {"__class__", "study", "factors", "group", "scenario", "item", "id", "repetition", "metrics", "seconds"}
    | {"exit_code", "failed", "timed_out", "is_judged", "scripted", "fingerprint", "forget"}
)


class ContentReads:
    """Gives a step proxies for its trials, and keeps the name of the first content that it reads."""

    def __init__(self) -> None:
        self.first = ""
        self._proxies: dict[int, Any] = {}

    def watch(self, value: _Watched) -> _Watched:
        proxy = _PROXIES.get(type(value))
        if proxy and id(value) not in self._proxies:
            self._proxies[id(value)] = proxy(value, self)
        return self._proxies[id(value)] if proxy else value


def unwatched(trial: Trial) -> Trial:
    return _target(trial)[0] if isinstance(trial, _Proxy) else trial


class _Proxy:
    def __init__(self, real: object, reads: ContentReads) -> None:
        object.__setattr__(self, "_target", (real, reads))

    def __getattribute__(self, name: str) -> Any:
        real, reads = _target(self)
        if name not in _NO_CONTENT:
            reads.first = reads.first or name
        return reads.watch(getattr(real, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_target(self)[0], name, value)


def _target(proxy: _Proxy) -> Any:
    return object.__getattribute__(proxy, "_target")


_PROXIES: dict[type, Any] = {kind: type(kind.__name__, (_Proxy, kind), {}) for kind in (Trial, Item)}
