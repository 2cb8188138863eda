"""The numbers at which rules fire."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import msgspec

from mawl.errors import MawlError


class Thresholds(msgspec.Struct, frozen=True, kw_only=True):
    """The numbers at which rules fire. Each has its place in a formula of `docs/scoring.md`."""

    repeats: Annotated[int, msgspec.Meta(ge=2)] = 3
    failures: Annotated[int, msgspec.Meta(ge=2)] = 3
    depth: Annotated[int, msgspec.Meta(ge=0)] | None = None  # None: the policy's limit, or DEFAULT_DEPTH
    fan_out: Annotated[int, msgspec.Meta(ge=1)] | None = None  # likewise
    calls: Annotated[int, msgspec.Meta(ge=1)] = 10
    tools: Annotated[int, msgspec.Meta(ge=1)] = 20
    context_bytes: Annotated[int, msgspec.Meta(ge=0)] = 4000
    serial_seconds: Annotated[float, msgspec.Meta(ge=0)] = 1.0


DEFAULT_DEPTH = 4
DEFAULT_FAN_OUT = 8
BARE_REPLY = 100  # output tokens; a reply that only hands off takes no more


def parse_thresholds(settings: Iterable[str]) -> Thresholds:
    """Read `NAME=NUMBER` settings, as typed on a command line."""
    known = Thresholds.__struct_fields__
    values = {}
    for setting in settings:
        written, _, value = setting.partition("=")
        name = written.strip().replace("-", "_")
        if name not in known:
            import difflib

            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(known)}"
            raise MawlError(f"no threshold is called {written!r}; {hint}")
        values[name] = value.strip()
    try:
        return msgspec.convert(values, Thresholds, strict=False)
    except msgspec.ValidationError as error:
        raise MawlError(f"a threshold is written NAME=NUMBER, such as repeats=5. {error}") from None
