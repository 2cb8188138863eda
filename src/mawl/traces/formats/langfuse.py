"""Langfuse's observations, from its UI's downloads, its API and its exports to blob storage.

An observation keeps the attributes of the span that it was made from in its metadata. Its own fields become
the attributes that Langfuse's SDK would have sent.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

KEYS = frozenset({"id", "traceid", "type", "starttime"})
PREFIX = "langfuse.observation."

_FIELDS = {
    "type": "type",
    "input": "input",
    "output": "output",
    "level": "level",
    "statusmessage": "status_message",
    "providedmodelname": "model.name",
    "model": "model.name",
    "usage": "usage_details",
    "usagedetails": "usage_details",
    "costdetails": "cost_details",
}


def as_span(observation: dict[str, Any]) -> dict[str, Any]:
    fields = {key.lower().replace("_", ""): value for key, value in observation.items()}
    metadata = _mapping(fields.get("metadata"))
    original, resource, scope = (
        _part(metadata, name) for name in ("attributes", "resourceAttributes", "scope")
    )
    own = {name: fields[key] for key, name in _FIELDS.items() if fields.get(key) not in (None, "", {})}
    own |= {f"metadata.{key}": value for key, value in metadata.items()}
    return {
        "trace_id": fields["traceid"],
        "span_id": fields["id"],
        "parent_id": fields.get("parentobservationid"),
        "name": fields.get("name"),
        "start_time": fields["starttime"],
        "end_time": fields.get("endtime"),
        "status_code": fields.get("level"),
        "status_message": fields.get("statusmessage"),
        "attributes": original | {PREFIX + name: value for name, value in own.items()},
        "resource": resource,
        "scope": scope,
    }


def _part(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Take a part out of the metadata, where it is either a mapping or flattened into dotted keys."""
    flattened = [key for key in metadata if key.startswith(f"{name}.")]
    return _mapping(metadata.pop(name, None)) | {key[len(name) + 1 :]: metadata.pop(key) for key in flattened}


def _mapping(value: Any) -> dict[str, Any]:
    with suppress(msgspec.DecodeError):
        while isinstance(value, str):
            value = msgspec.json.decode(value)
    return value if isinstance(value, dict) else {}
