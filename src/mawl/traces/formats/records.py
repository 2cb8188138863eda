"""Exports with one JSON object for each span: the SDK's console output, and those of other tools.

They differ in what they call each field, so one table of names reads them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import msgspec

from mawl.otlp import structs
from mawl.traces.formats import langfuse, otlp
from mawl.traces.span import SPAN_DIGITS, TRACE_DIGITS, Span, hex_id, is_error, nanoseconds, span_kind

Record = dict[str, Any]

# The names of each field, in lower case and without `_` or `.`. A second word is a key within the first.
_NAMES = {
    "trace_id": ("context trace_id", "contexttraceid", "traceid"),
    "span_id": ("context span_id", "contextspanid", "spanid"),
    "parent_id": ("parentspanid", "parentid", "parent span_id"),
    "name": ("name", "spanname"),
    "kind": ("kind", "spankind"),
    "start": ("starttimeunixnano", "starttime", "starttimens", "timestamp"),
    "end": ("endtimeunixnano", "endtime", "endtimens"),
    "duration": ("duration", "durationnano"),
    "attributes": ("attributes", "spanattributes"),
    "events": ("events", "spanevents"),
    "event_names": ("eventsname",),
    "event_attributes": ("eventsattributes",),
    "status": ("statuscode", "status status_code", "status code", "status"),
    "message": ("statusmessage", "status description", "status message"),
    "scope": ("scopename", "scope name", "instrumentationscope name"),
    "service": ("servicename",),
    "resource": ("resourceattributes", "resource attributes", "resource"),
}
_COLUMN = "attributes."  # Phoenix's data frame has a column for each attribute
# Phoenix gathers these into lists and mappings, where OpenInference has a key for each value.
_NESTED = ("llm", "tool", "tool_call", "input", "output", "openinference", "agent", "graph", "gen_ai")
_FLATTENED = ("llm.input_messages", "llm.output_messages", "llm.tools")
_PHOENIX_KINDS = {"LLM", "TOOL", "AGENT", "CHAIN"}

_Layout = dict[str, list[tuple[str, str]]]  # for each field, where a record may have it


def is_span(record: Any) -> bool:
    return isinstance(record, dict) and _layout(tuple(record)) is not None


def is_log(record: Any) -> bool:
    """CloudWatch keeps a span's log records beside it."""
    return isinstance(record, dict) and "body" in record and "timeUnixNano" in record


def read(record: Any) -> Span:
    if not isinstance(record, dict) or (layout := _layout(tuple(record))) is None:
        raise ValueError("a span has no trace id, span id, name or start time")
    if "observation" in layout:
        return read(langfuse.as_span(record))

    get = partial(_field, record, layout)
    attributes = _attributes(get("attributes"))
    for key, name in layout["columns"]:
        if (value := record[key]) is not None:
            attributes[name] = value
    if "mlflow.traceRequestId" in attributes:  # it quotes the strings of whatever dialect it is sent
        attributes = {key: _unquoted(value) for key, value in attributes.items()}
    kind = get("kind")
    if "span_kind" in record:
        attributes = dict(_as_openinference(attributes))
        if kind in _PHOENIX_KINDS:
            attributes.setdefault("openinference.span.kind", kind)
    try:
        start = _time(get("start"))
        end = _time(get("end")) or start + int(float(get("duration") or 0))
    except (ValueError, OverflowError):
        times = ", ".join(repr(str(one)[:40]) for one in map(get, ("start", "end", "duration")) if one)
        raise ValueError(f"a span has times that are neither ISO 8601 nor plain numbers ({times})") from None
    service = get("service") or _attributes(get("resource")).get("service.name")
    events = [(event.get("name") or event.get("Name"), _of_event(event)) for event in _listed(get("events"))]
    events += zip(get("event_names") or (), get("event_attributes") or (), strict=False)
    return Span(
        trace_id=_id(get("trace_id"), TRACE_DIGITS),
        span_id=_id(get("span_id"), SPAN_DIGITS),
        parent_id=_id(get("parent_id"), SPAN_DIGITS),
        name=str(get("name") or ""),
        kind=span_kind(kind),
        start=start,
        end=end,
        attributes=attributes,
        events=[(str(name or ""), _attributes(fields)) for name, fields in events],
        failed=not isinstance(status := get("status"), dict) and is_error(status),
        message=str(get("message") or ""),
        scope=str(get("scope") or ""),
        service=str(service) if service else None,
    )


def trace_id(record: Any) -> str:
    """Of a plain record, for a fraction of what reading it costs. Empty for anything else."""
    layout = _layout(tuple(record)) if isinstance(record, dict) else None
    written = _field(record, layout, "trace_id") if layout and "trace_id" in layout else None
    return _id(written, TRACE_DIGITS) if isinstance(written, str) else ""


def _field(record: Record, layout: _Layout, field: str) -> Any:
    for key, inner in layout[field]:
        value = record[key]
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


@lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...]) -> _Layout | None:
    """`None` unless a record with these keys is a span. A log record or a score has ids too, but no end."""
    plain = {key.lower().replace("_", "").replace(".", "").replace(" ", ""): key for key in keys}
    if langfuse.KEYS.issubset(plain):
        return {"observation": []}
    layout = {}
    for field, names in _NAMES.items():
        paths = (name.partition(" ") for name in names)
        layout[field] = [(plain[key], inner) for key, _, inner in paths if key in plain]
    layout["columns"] = [(key, key.removeprefix(_COLUMN)) for key in keys if key.startswith(_COLUMN)]
    timed = layout["start"] and (layout["end"] or layout["duration"] or "timestamp" not in plain)
    return layout if timed and layout["trace_id"] and layout["span_id"] and layout["name"] else None


def _id(written: Any, digits: int) -> str:
    if type(written) is int:
        written = f"{written:x}"
    elif written in ("None", "null"):
        return ""
    return hex_id(written and written.removeprefix("tr-"), digits)  # as MLflow shows a trace's id


def _time(written: Any) -> int:
    """A time with no zone is UTC. A number's unit is the one that puts it after 1973 and before 2262."""
    if isinstance(written, str) and written and not written.replace(".", "", 1).isdecimal():
        moment = datetime.fromisoformat(written)
        return nanoseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    number = float(written) if "." in str(written) else int(written or 0)
    return int(number * next((unit for unit in (10**9, 10**6, 10**3) if 10**17 <= number * unit < 2**63), 1))


def _unquoted(value: Any) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(value) if isinstance(value, str) and value.startswith('"') else value
    return value


def _listed(events: Any) -> Any:
    """In CSV from pandas, events stay text, since their times are code. The status still says what failed."""
    return () if events is None or isinstance(events, str) else events


def _of_event(event: Record) -> Any:
    return event.get("attributes") or event.get("Attributes")


def _attributes(written: Any) -> Record:
    """From a mapping, its JSON text, or OTLP's list of pairs."""
    if isinstance(written, str):
        written = msgspec.json.decode(written) if written.startswith(("{", "[")) else None
    if isinstance(written, list):
        return otlp.attributes(msgspec.convert(otlp.camel_keys(written), list[structs.Pair], strict=False))
    return written if isinstance(written, dict) else {}


def _as_openinference(attributes: Record, prefix: str = "", within_list: bool = False) -> Iterator[Any]:
    for name, value in attributes.items():
        key = prefix + name
        if isinstance(value, dict) and (within_list or key.partition(".")[0] in _NESTED):
            if key.endswith((".value", "json_schema", "arguments", "result")):  # content, and not more keys
                yield key, value
            else:
                yield from _as_openinference(value, f"{key}.", within_list)
        elif isinstance(value, list) and (within_list or key in _FLATTENED):
            yield from _as_openinference(
                {str(index): one for index, one in enumerate(value)}, f"{key}.", True
            )
        elif value is not None:
            yield key, value


def rows(table: Record) -> list[Record] | None:
    """The records of a table that pandas or ClickHouse wrote by columns, or as a header and rows."""
    header = table.get("columns") or table.get("meta")
    if isinstance(header, list) and isinstance(data := table.get("data"), list):
        names = [name["name"] if isinstance(name, dict) else name for name in header]
        return [dict(zip(names, row, strict=True)) if isinstance(row, list) else row for row in data]
    if all(isinstance(column, dict | list) for column in table.values()) and is_span(table):
        columns = [column.values() if isinstance(column, dict) else column for column in table.values()]
        return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
    return None
