"""Measures how much a delegation gives its delegate to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from mawl import semconv
from mawl.traces.dialects.values import count, items, mapping

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Step


def passed_size(link: Delegation) -> int | None:
    """In bytes: the delegate's task or, for a hand-off, the history that its model is first sent."""
    child = link.child
    if link.refused:
        return None
    if link.mode == "return_to_caller":
        size = None if child is None else child.input_size
        return link.via.input_size if size is None and link.via is not None else size
    if child is None:
        return None
    turn = next((call for call in child.children if call.is_turn), None)
    if turn is None or turn.input_size is None:
        return child.input_size
    return max(0, turn.input_size - _instructions_size(turn))


def _instructions_size(turn: Step) -> int:
    """The delegate's own system prompt is in that input too, and nobody passed it."""
    if (stated := count(turn.attributes.get(semconv.INSTRUCTIONS_SIZE))) is not None:
        return stated
    own = (message for message in items(turn.input) if mapping(message).get("role") in semconv.INSTRUCTING)
    return sum(len(msgspec.json.encode(message)) for message in own)
