"""What `capture="replay"` keeps of a turn besides its input, so that `mawl replay --agent` can give it again.

It is one JSON object, in `mawl.replay.turn`: what the app `passed` to its framework, and the `scope`.
An app's `deps` or context often leads to its clients, and to tables of every customer. So only fields are
kept, and whatever may be more is withheld. `mawl.replay.passed` builds the values again.
"""

from __future__ import annotations

import dataclasses
import datetime
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from types import NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from mawl import semconv
from mawl._internal.diagnostics import contained
from mawl.content.attachments import read
from mawl.content.typed import TYPE, VALUE, encode_typed
from mawl.gate.action import Action
from mawl.gate.calls import AgentCall, WorkflowCall
from mawl.gate.tool_state import attributes_of, holds_data
from mawl.turns import OWN_VALUES, WITHHELD, checksum_of

_SCALARS = NoneType, int, float, Decimal, UUID, Enum, datetime.date, datetime.time, datetime.timedelta
_PLACE = re.compile(r"~?/|[A-Za-z]:\\|[\w+.-]+://")  # a path or an address, which would lead to production
_MOST_FIELDS, _MOST_ITEMS, _LONGEST_TEXT, _DEEPEST = 64, 16, 4096, 3


def note_turn(action: Action[Any], call: AgentCall | WorkflowCall | None = None) -> None:
    """`call` is the one that the app made, if the action is not a scope."""
    if action.setup.capture.level != "replay":
        return
    with contained("recording a turn"):
        passed = call.passed() if call and call.passed else {}
        record = {
            "passed": {name: (_whole if name in OWN_VALUES else _kept)(v) for name, v in passed.items()},
            "scope": {name: _kept(value) for name, value in action.task.scope.items()},
        }
        action.span.add({semconv.REPLAY_TURN: action.span.content(msgspec.json.encode(record))})


def _whole(value: object) -> object:
    return {TYPE: WITHHELD} if read(value).attachments else msgspec.Raw(encode_typed(value))


def _kept(value: Any, depth: int = 0) -> object:
    kind = type(value)
    is_sequence = kind in (list, set, frozenset) or issubclass(kind, tuple)
    if _is_scalar(value) or (is_sequence and len(value) <= _MOST_ITEMS and all(map(_is_scalar, value))):
        return msgspec.Raw(encode_typed(value))
    fields = _fields(value, depth)
    if fields is None or len(fields) > _MOST_FIELDS or not all(type(name) is str for name in fields):
        return {TYPE: WITHHELD, VALUE: checksum_of(value) if is_sequence or kind is dict else None}
    kept = {name: _kept(item, depth + 1) for name, item in list(fields.items())}
    return kept if kind is dict else {TYPE: kind.__qualname__, VALUE: kept}


def _is_scalar(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_TEXT and not _PLACE.match(value)
    return issubclass(type(value), _SCALARS)


def _fields(value: Any, depth: int) -> Mapping[Any, Any] | None:
    """Inside another value, a dict may be a table and a plain object a client."""
    kind: Any = type(value)
    if kind is dict and len(value) <= _MOST_FIELDS:
        rows = [item for item in value.values() if type(item) is not str and not _is_scalar(item)]
        is_table = len(rows) == len(value) > 1 and len(set(map(type, rows))) == 1
        return None if value and (depth or is_table) else value
    if depth > _DEEPEST or issubclass(kind, dict | list | tuple | set | str) or not holds_data(kind):
        return None
    is_model = hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind)
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__") or kind is SimpleNamespace
    fields = attributes_of(value) if depth == 0 or is_model or is_record else None
    if fields and is_model:  # which is as long as the model, and no data
        fields.pop("__pydantic_fields_set__", None)
    return fields
