"""A step's input and output, worked out when they are first asked for.

Content is most of a trace file, and scoring looks at little of it. Parsing it all would double the cost.
"""

from __future__ import annotations

import re
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from mawl.content.markers import is_cut, is_redacted
from mawl.traces.dialects.values import parsed
from mawl.traces.model import Step

_canonical = msgspec.json.Encoder(order="sorted").encode
# What other instrumentors write in place of a whole value.
_PLACEHOLDER = re.compile(
    r"(__|<|\[)(redacted|not serializable|not specified|hidden)(__|>|\])", re.IGNORECASE
)
_TEMPO_CUT = 2048  # bytes; Tempo cuts a longer value there, and leaves no mark


class Content(Struct, gc=False):
    recorded: Any = None
    digest: str | None = None
    stated_size: int | None = None
    _value: Any = UNSET
    _key: Any = UNSET

    @property
    def value(self) -> Any:
        if self._value is UNSET:
            value = parsed(self.recorded)
            self._value = None if type(value) is str and _PLACEHOLDER.fullmatch(value) else value
        return self._value

    @property
    def key(self) -> str | None:
        if self._key is UNSET:
            written = self.digest or self._comparable()
            hidden = written and (is_redacted(written) or "_REDACTED_" in written or "[Scrubbed " in written)
            self._key = None if hidden else written
        return self._key  # type: ignore[no-any-return]

    @property
    def size(self) -> int | None:
        if self.stated_size is None and (written := self._comparable()) is not None:
            self.stated_size = len(written.encode())
        return self.stated_size

    def _comparable(self) -> str | None:
        """The value as text that does not depend on the order of its keys, unless part of it is missing."""
        written = self.recorded
        if type(written) is str and written.startswith('[{"role"') and written.endswith("}]"):
            value = written  # messages, which their instrumentor always writes in one way
        elif (value := self.value) is None:
            return None
        elif type(value) is not str:
            try:
                value = _canonical(value).decode()
            except (TypeError, ValueError, RecursionError):
                return None
        elif value is written and (value.startswith(('{"', '[{"')) or len(value.encode()) == _TEMPO_CUT):
            return None
        return None if is_cut(value) or "runcated]" in value else value


NOTHING = Content()


class RecordedStep(Step, eq=False, kw_only=True):
    """A step whose six content fields are read from these two. Only this module tells it from a `Step`."""

    given: Content
    produced: Content


for _field, _source in {"input": "given", "output": "produced"}.items():
    for _suffix, _part in {"": "value", "_key": "key", "_size": "size"}.items():
        setattr(RecordedStep, _field + _suffix, property(attrgetter(f"{_source}.{_part}")))


def set_input(step: Any, recorded: Any) -> None:
    step.given = Content(recorded)


def set_output(step: Any, recorded: Any) -> None:
    step.produced = Content(recorded)


def set_part_of_input(step: Any, recorded: Any) -> None:
    """Some of a call's arguments. They can be shown, but not compared."""
    step.given = Content(recorded, _key=None)


def set_measures(
    step: Any, given: tuple[str | None, int | None], produced: tuple[str | None, int | None]
) -> None:
    """The digest and size of each side, which hold even where the content is cut, redacted or absent."""
    step.given = Content(step.given.recorded, *given)
    step.produced = Content(step.produced.recorded, *produced)


def output_may_contain(step: Any, part: str) -> bool:
    """False if the step's output surely does not hold `part`. It costs no parsing."""
    return type(step.produced.recorded) is not str or part in step.produced.recorded


def fill_input(step: Any, source: Any) -> None:
    step.given = _filled(step.given, source.given)


def fill_output(step: Any, source: Any) -> None:
    step.produced = _filled(step.produced, source.produced)


def _filled(own: Content, other: Content) -> Content:
    """`own`, with what it lacks taken from `other`. A digest beats a key made from content."""
    if other is NOTHING:
        return own
    if own.recorded is None and own.digest is None:
        return other
    measured = own if own.digest or not other.digest else other
    recorded = other.recorded if own.recorded is None else own.recorded
    if measured is own and recorded is own.recorded:
        return own
    return Content(recorded, measured.digest, measured.stated_size)
