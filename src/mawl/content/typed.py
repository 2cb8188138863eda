"""A value as JSON from which it can be built again: keys in their order, and each type named."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from mawl.content.attachments import is_picture
from mawl.content.plain import Walk

TYPE, VALUE = "mawl.type", "value"
INT_KEYS, PAIRS, PICTURE = "dict[int]", "dict[Any]", "PIL.Image"
Attributes = Callable[[Any], Mapping[str, Any] | None]


def encode_typed(value: object, attributes: Attributes | None = None) -> bytes:
    """As `encode`, but what JSON has no type for is `{"mawl.type": its class's name, "value": ...}`.

    With `attributes`, objects of other classes are written as what that finds, and keys keep their types.
    """
    return msgspec.json.encode(_TypedWalk(attributes).visit(value))


class _TypedWalk(Walk):
    __slots__ = ("_attributes",)

    def __init__(self, attributes: Attributes | None) -> None:
        super().__init__()
        self._attributes = attributes

    def opaque(self, value: object) -> Any:
        found = self._attributes(value) if self._attributes else None
        return super().opaque(value) if found is None else self.pairs(found.items())

    def visit(self, value: Any) -> Any:
        kind, name = type(value), type(value).__qualname__
        if kind is Decimal:
            return {TYPE: name, VALUE: str(value)}
        if kind is io.BytesIO and not value.closed:
            return {TYPE: name, VALUE: [self.visit(value.getvalue()), value.tell()]}
        if is_picture(value):
            with suppress(OSError, ValueError):  # it is closed, or PNG has no such mode
                value.save(png := io.BytesIO(), "PNG", compress_level=1)
                return {TYPE: PICTURE, VALUE: self.text(base64.b64encode(png.getvalue()).decode())}
        if self._attributes and kind is dict and not all(type(key) is str for key in value):
            return {TYPE: PAIRS, VALUE: super().visit(list(map(list, value.items())))}
        # Latin-1 loses no byte, and redaction can still read it.
        plain = super().visit(value.decode("latin-1") if kind is bytes else value)
        if kind is dict and value and all(type(key) is int for key in value) and len(plain) == len(value):
            return {TYPE: INT_KEYS, VALUE: {str(key): plain.get(str(key)) for key in value}}
        if value is None or kind in (str, int, bool, list) or (kind is float and math.isfinite(value)):
            return plain
        return plain if kind is dict and TYPE not in value else {TYPE: name, VALUE: plain}
