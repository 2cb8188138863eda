"""Decodes OTLP protobuf, and its attributes as Python values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, TracesData

T = TypeVar("T")


class TooManyValues(ValueError):
    pass


def decode(message: bytes) -> Sequence[ResourceSpans]:
    """Parse a `TracesData` or an `ExportTraceServiceRequest`, which are the same on the wire."""
    try:
        return TracesData.FromString(message).resource_spans
    except DecodeError:
        raise ValueError("not valid OTLP protobuf") from None


class Walker:
    """Reads up to `max_values` values in all. `binary` converts those that are bytes."""

    def __init__(self, max_values: float = math.inf, binary: Callable[[bytes], object] = bytes) -> None:
        self._max_values = self._room = max_values
        self._binary = binary

    def attributes(self, pairs: Sequence[KeyValue]) -> dict[str, Any]:
        # Most values are strings, and those cost no call.
        return {
            pair.key: (value := pair.value).string_value or self._value(value) for pair in self.counted(pairs)
        }

    def counted(self, items: Sequence[T]) -> Sequence[T]:
        self._room -= len(items)
        if self._room < 0:
            raise TooManyValues(f"a span holds over {self._max_values:,} values")
        return items[:]  # a list is quicker to iterate over than protobuf's container

    def _value(self, value: AnyValue) -> Any:
        match value.WhichOneof("value"):
            case "int_value" | "string_value" | "bool_value" | "double_value" as scalar:
                return getattr(value, scalar)
            case "array_value":
                return [self._value(item) for item in self.counted(value.array_value.values)]
            case "kvlist_value":
                return self.attributes(value.kvlist_value.values)
            case "bytes_value":
                return self._binary(value.bytes_value)
        return None
