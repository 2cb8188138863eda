"""Small helpers for reading captured content and for writing messages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from mawl.traces.dialects.content import RecordedStep

_WORD = re.compile(r"\w+")
# Keys that frame a message in the common formats, and say nothing themselves.
_FRAMING = frozenset({"role", "type", "finish_reason"})

# The first of these verbs in a tool's name says whether it changes anything.
_READING = frozenset(
    "analyze browse calculate check compare compute count describe estimate explain extract "  # noqa: SIM905
    "fetch find get grep inspect list load look lookup parse plan preview quote read reflect retrieve search "
    "show summarize think translate validate verify view".split()
)
_WRITING = frozenset(
    "add append book cancel create delete edit insert modify pay post remove replace run save "  # noqa: SIM905
    "send set transfer update write".split()
)


def recorded_input(step: Any) -> Any:
    """A step's input as its span has it, which costs no parsing."""
    return step.given.recorded if type(step) is RecordedStep else step.input


def recorded_output(step: Any) -> Any:
    return step.produced.recorded if type(step) is RecordedStep else step.output


def text_of(content: Any) -> str:
    """Every value in parsed content, however deeply nested, as one string."""
    if type(content) is str:
        return content
    pieces = []
    pending = [content]
    for value in pending:
        kind = type(value)
        if kind is str:
            pieces.append(value)
        elif kind is dict:
            for key, item in value.items():
                if key not in _FRAMING:
                    pending.append(item)
        elif kind is list or kind is tuple:
            pending += value
        elif value is not None:
            pieces.append(str(value))
    return "\n".join(pieces)


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


@lru_cache(maxsize=1024)
def name_parts(name: str) -> tuple[str, ...]:
    """`fetchInvoice_pdf` is fetch, invoice, pdf."""
    return tuple(part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


@lru_cache(maxsize=1024)
def only_reads(tool: str) -> bool:
    """Whether a tool's name says that it changes nothing, as `get_order` and `crm_search` do."""
    parts = name_parts(tool)
    first = next((at for at, part in enumerate(parts) if part in _READING or part in _WRITING), None)
    if first is None or parts[first] in _WRITING:
        return False
    rest = parts[first + 1 :]
    # As in `get_or_create_user` and `check_out`.
    return rest[:1] not in (("in",), ("out",)) and not ({"and", "or"} & set(rest) and _WRITING & set(rest))


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def times(count: int) -> str:
    return "once" if count == 1 else "twice" if count == 2 else f"{count:,} times"


def listed(names: Iterable[str], most: int = 5) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def size(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e3:.1f} KB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def error_name(error_type: str | None) -> str | None:
    """An `error.type` without its module. `_OTHER` is the conventions' word for no idea."""
    if not error_type or error_type == "_OTHER":
        return None
    name = error_type.rpartition(".")[2]
    return name if name.isidentifier() else error_type
