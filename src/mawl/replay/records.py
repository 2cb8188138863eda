"""The calls of a recorded program, read from its spans and checked to be whole."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Struct

from mawl import semconv
from mawl.decisions import Decision
from mawl.errors import MawlError
from mawl.gate.calls import RequestedCall
from mawl.gate.replay_record import FORMAT_VERSION, RESULT_KEYS, ReplayRecord
from mawl.report.phrases import clean
from mawl.traces import Reader, Span, TraceError
from mawl.traces.abridged import EarlierValues, abridged_in, delta_in, written_in
from mawl.traces.lookup import read_holding
from mawl.traces.trace import Trace

_UNREAD = re.compile(r"\[CUT: [\w ]+ #[0-9a-f]+\]")
_RUN_BY_THE_APP = ("apply_patch_call", "computer_call", "local_shell_call", "shell_call")


class Denial(Struct):
    decision: Decision
    subject: str


class Error(Struct):
    # The module and name of its own class, and then of each base.
    classes: Annotated[list[tuple[str, str]], msgspec.Meta(min_length=1)]
    message: str
    state: Any = None


class InnerLayer(Struct):
    name: str
    server: str | None
    effects: tuple[str, ...] | None
    risk: str | None
    hinted_effects: tuple[str, ...] | None
    definition: str | None


class Change(Struct):
    path: list[Any]
    value: Any = UNSET  # if it was deleted


class Wrote(Struct):
    """What had changed in a state when a tool call ended, since it was last looked at."""

    name: str
    group: int  # which overlapping calls share
    step: int  # in the order of all the process's steps
    changes: list[Change]


class CallData(Struct, eq=False, kw_only=True):
    """The format of a recording: the JSON object in a span's `mawl.replay.result`, from `ReplayRecord`.

    In results and changes, a value that JSON has no type for is `{"mawl.type": NAME, "value": ...}`.
    A key or attribute that the span's `mawl.abridged` names is a list, one of whose items has a `Delta`.
    """

    version: int
    process: str  # a random id
    order: int  # of starting, in that process
    kind: Literal["agent", "tool", "model", "mcp"]
    name: str
    layer: str
    agents: tuple[str, ...]
    parent: str | None = None  # the span of the call around it
    calls: int = 0  # how many ended inside it
    call_id: str | None = None
    offered: tuple[str, ...] = ()
    written_input: msgspec.Raw = msgspec.field(name="input", default=msgspec.Raw(b"null"))  # canonical
    restore_input: Any = None  # set by `read`, if the input is abridged
    input_in: str | None = None  # the span's attribute that has it instead
    files: tuple[str, ...] = ()  # digests of the picture and file objects in the input
    output: Any = None  # canonical, for comparing
    output_in: str | None = None
    asks: tuple[str, ...] = ()  # the tools that a model asked for
    result: Any = UNSET  # in its framework's shape, for serving
    items: list[Any] | None = None  # of a stream
    returned: bool = False  # the stream's generator returned `result`
    error: Error | None = None
    denial: Denial | None = None
    ending: Literal["ok", "failed", "interrupted", "cancelled"] = "ok"
    turned_away: bool = False  # it stopped at the gate
    decision: Decision | None = None
    approval: tuple[str, str | None] | None = None
    effects: tuple[str, ...] | None = None
    delegates: bool = False
    hands_off: bool = False
    only_delegates: bool = False  # by its code at the time, which only a dry run goes by
    wrote: tuple[Wrote, ...] = ()
    left: tuple[Wrote, ...] = ()  # what was there at an agent's end, where overlapping calls had written
    unread_state: bool = False  # a state could not be read, so `wrote` is not whole
    inner: tuple[InnerLayer, ...] = ()  # what inner layers knew of the tool, which a policy may need

    @property
    def input(self) -> Any:
        """Raises `Lacking` if part of it is in a run that the recording does not have."""
        return msgspec.json.decode(self.input_json())

    def input_json(self) -> bytes:
        """Put together at each use, since all the inputs of a long conversation would fill the memory."""
        return self.restore_input().encode() if self.restore_input else bytes(self.written_input)


class Lacking(MawlError):
    """Part of a value is in a span that the recording does not have."""

    checksum = ""  # of the whole, by which an equal one can still be known


class Record(Struct, eq=False):
    """One recorded call, in its place."""

    call: CallData
    span: Span
    parent: Record | None = None
    children: list[Record] = []
    ungated: tuple[str, ...] = ()  # tools that this model call asked for, and that the gate never saw

    @property
    def outermost(self) -> Record:
        return self.parent.outermost if self.parent else self

    def within(self) -> Iterator[Record]:
        for child in self.children:
            yield child
            yield from child.within()


class _Version(Struct):
    version: int


def call_data(record: ReplayRecord) -> CallData:
    """A live call, just as it would be read back from a trace."""
    call = msgspec.json.decode(msgspec.json.encode(record.fields | {"input": None}), type=CallData)
    call.written_input = record.fields["input"]  # a long history, which need not be parsed
    return call


def title(call: CallData) -> str:
    agents = call.agents[:-1] if call.kind == "agent" else call.agents
    return clean(f"{call.kind} {call.name}" + (f" in {' > '.join(agents)}" if agents else ""), 300)


def read(spans: Iterable[Span], source: str) -> list[Record]:
    """In order of starting. Calls made in other processes, such as an MCP server's, are left out.

    What the spans have by reference from runs that are not among them is written into them, if it is found.
    """
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        traces[span.trace_id][span.span_id] = span
    others = cache(partial(_other_runs, source))
    earlier = EarlierValues(chain(*(members.values() for members in traces.values())), lambda _: others())
    for members in traces.values():
        earlier.detach(members.values(), traces)
    found = [record for own in traces.values() for record in _own_records(Trace(own), earlier, source)]
    if not found:
        raise MawlError(
            f"{source} was not recorded for replay. Record a run with `mawl run --record`, "
            'or with capture="replay".'
        )
    programs = {record.call.process: record.span.trace_id[:8] for record in found}
    if len(programs) > 1:
        shown = clean(", ".join(programs.values()), 80)
        raise MawlError(f"{source} holds runs of {len(programs)} processes ({shown}): choose one with --run.")
    records = sorted(found, key=lambda record: record.call.order)
    _link(records, source)
    # The app runs these itself, so a replay cannot hold them, and decides them afresh.
    records = [record for record in records if record.call.layer != RequestedCall.layer]
    _find_ungated(records)
    return records


def _other_runs(source: str) -> list[Span]:
    """Those of the file that the runs were picked from, or else of the local store."""
    with suppress(TraceError), ExitStack() as cleanup:
        reader = Reader([source]) if os.path.exists(source) else read_holding([semconv.CONTINUED])  # noqa: PTH110
        return [span for spans in reader._traces(cleanup) for span in spans.values()]
    return []


def _own_records(trace: Trace, earlier: EarlierValues, source: str) -> Iterator[Record]:
    around: dict[str, CallData | None] = {}  # the nearest call of the recorded program's own
    for span in trace.ordered:
        outer = around[span.span_id] = around.get(span.parent_id)
        if semconv.INPUT_DIGEST not in span.attributes and semconv.REPLAY_RESULT not in span.attributes:
            continue
        call = _parse(span, earlier, source) if span.attributes.get(semconv.CAPTURE) == "replay" else None
        if call and (outer is None or outer.process == call.process):
            around[span.span_id] = call
            yield Record(call, span)
        elif outer and (outer.kind == "agent" or outer.delegates):
            raise MawlError(
                f"{source}: {title(outer)} called another process from its own code, and a replay would "
                "call it again. Make that request in a tool of its own, and record again."
            )


def _parse(span: Span, earlier: EarlierValues, source: str) -> CallData:
    named = f"`{clean(span.name, 80)}`"
    try:
        text = span.attributes[semconv.REPLAY_RESULT]
        version = msgspec.json.decode(text, type=_Version).version
        if not 1 <= version <= FORMAT_VERSION:
            raise MawlError(
                f"{source} was recorded in format {version}, and this mawl replays format "
                f"{FORMAT_VERSION}: upgrade mawl, or record again."
            )
        abridged, fields = (
            abridged_in(span.attributes),
            msgspec.json.decode(text, type=dict[str, msgspec.Raw]),
        )
        for name in abridged & RESULT_KEYS:
            fields[name] = msgspec.Raw(_whole(span, name, earlier, named, source))
        call = msgspec.json.decode(msgspec.json.encode(fields), type=CallData)
        call.restore_input = None
        if key := call.input_in:
            text += span.attributes[key]
            call.written_input = msgspec.json.decode(span.attributes[key], type=msgspec.Raw)
        if (key := call.input_in or "input") in abridged:
            call.restore_input = partial(_whole, span, key, earlier, title(call), source)
        else:
            _ = call.input  # it can be read
        if key := call.output_in:
            text += span.attributes[key]
            output = _whole(span, key, earlier, named, source) if key in abridged else span.attributes[key]
            call.output = msgspec.json.decode(output)
        int(span.trace_id, 16), int(span.span_id, 16)  # a replay links to them
    except (KeyError, TypeError, ValueError, RecursionError, msgspec.DecodeError):
        raise _cut_short(source, f"the content of {named} is not whole") from None
    if _UNREAD.search(text):
        raise MawlError(
            f"{source}: {title(call)} had a value too large or too deep to record, so it cannot be "
            "replayed. Have it pass a reference in place of the value, and record again."
        )
    return call


def _whole(span: Span, name: str, earlier: EarlierValues, call: str, source: str) -> str:
    if text := earlier.whole(span, name):
        return text
    conversation = span.attributes.get(semconv.CONVERSATION_ID)
    remedy = f"`conversation:{clean(str(conversation), 80)}`" if conversation else "the whole recording"
    lacking = Lacking(
        f"{source} lacks a part of the {call}: it is stored with the run "
        f"{clean(earlier.lacking(span, name), 40)}, which is missing or was altered. Replay {remedy}."
    )
    delta = delta_in(written_in(span.attributes, name))
    lacking.checksum = delta.checksum if delta else ""
    raise lacking


def _link(records: list[Record], source: str) -> None:
    earlier: dict[str, Record] = {}
    for record in records:
        if record.call.parent:
            record.parent = earlier.get(record.call.parent)
            if record.parent is None:
                raise _cut_short(source, f"the span around {title(record.call)} is missing")
            record.parent.children.append(record)
        earlier[record.span.span_id] = record
    for record in records:
        if len(record.children) < record.call.calls:
            raise _cut_short(source, f"spans inside {title(record.call)} are missing")


def _cut_short(source: str, sign: str) -> MawlError:
    return MawlError(
        f"{source} was cut short: {sign}. Replay from the file that `mawl run --record --out FILE` writes, "
        "or lift the limits of the exporter and backend (OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, Tempo's "
        "max_attribute_bytes) and record again."
    )


def tools_run_by_the_app(model: CallData, around: CallData | None, asks: Iterable[str]) -> list[str]:
    """Of the tools that a model asks for, those that no hooked framework will take through the gate."""
    if around and around.kind == "agent" and around.layer == model.layer:
        return []
    return [name for name in asks if name in model.offered or name in _RUN_BY_THE_APP]


def _find_ungated(records: list[Record]) -> None:
    """To serve a reply that asks for a tool is to have the app run it, so the gate must know that tool."""
    tools = {record.call.name for record in records if record.call.kind == "tool"}
    latest: dict[Record | None, Record] = {}  # the latest model call in each place
    followed: Counter[Record] = Counter()  # by calls under other names: delegations, and renamed tools
    for record in records:
        if record.call.kind == "model":
            latest[record.parent] = record
        elif (model := latest.get(record.parent)) and record.call.name not in model.call.asks:
            followed[model] += record.call.kind != "mcp"
    for record in records:
        around = record.parent.call if record.parent else None
        if around is None or around.kind == "agent" or around.delegates:
            asks = tools_run_by_the_app(record.call, around, record.call.asks)
            unknown = [name for name in asks if name not in tools]
            record.ungated = tuple(dict.fromkeys(unknown)) if len(unknown) > followed[record] else ()
