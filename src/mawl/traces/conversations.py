"""`conversation:ID`: all the turns of one conversation, in order, and nobody else's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from mawl import semconv as sc
from mawl.traces.reader import Reader
from mawl.traces.span import Span, TraceError

PREFIX = "conversation:"
# The GenAI conventions' attribute for each, and then those of other instrumentors.
ATTRIBUTES = {
    "conversation": (sc.CONVERSATION_ID, "session.id"),
    "user": (sc.USER_ID, "enduser.id"),
    "tenant": (sc.TENANT_ID,),
}
_NAME = re.compile(rf"(?:(.+?)#)??{PREFIX}(.*?)(?:#run:([0-9a-fA-F]{{1,32}}))?", re.DOTALL)


class ConversationName(NamedTuple):
    """As in `[FILE#]conversation:ID[#run:RUN]`."""

    file: str | None
    id: str
    run: str  # the start of the id of one of its runs, to tell it from others that have its id

    @classmethod
    def parse(cls, text: str) -> ConversationName | None:
        if not (found := _NAME.fullmatch(text)):
            return None
        if not found[2]:
            raise TraceError(f"{PREFIX} needs an id after it; `mawl runs` shows each run's")
        return cls(found[1], found[2], (found[3] or "").lower())


def scope_value(attributes: Mapping[str, Any], name: str) -> str | None:
    """A span's conversation, user or tenant."""
    return next((str(attributes[key]) for key in ATTRIBUTES[name] if key in attributes), None)


class _Turn(NamedTuple):
    spans: list[Span]
    first: Span  # the outermost that names the conversation
    tenant: str | None
    user: str | None
    key: object  # a framework's conversations may share an id, in different namespaces or objects


class ConversationReader(Reader):
    """The runs of one conversation, among those of another reader, oldest first."""

    def __init__(self, among: Reader, name: ConversationName, where: str) -> None:
        super().__init__([f"{PREFIX}{name.id} in {where}"])
        self._among, self._name, self._where = among, name, where

    def _traces(self, cleanup: ExitStack) -> Iterator[dict[str, Span]]:
        self._among.problems = self.problems
        found = [turn for spans in self._among._traces(cleanup) for turn in _turns(spans, self._name.id)]
        if not found:
            raise TraceError(f"{self._where} has no conversation {self._name.id!r}; `mawl runs` lists runs")
        traces: dict[str, dict[str, Span]] = defaultdict(dict)
        for turn in self._of_one(sorted(found, key=lambda turn: turn.first.start)):
            traces[turn.first.trace_id].update((span.span_id, span) for span in turn.spans)
        return iter(traces.values())

    def _of_one(self, turns: list[_Turn]) -> list[_Turn]:
        """An id is unique only within its tenant, and within its framework's namespace."""
        users: dict[object, set[str | None]] = defaultdict(set)
        for turn in turns:
            users[turn.tenant, turn.key].add(turn.user)
        groups: dict[object, list[_Turn]] = defaultdict(list)
        for turn in turns:
            # One person's turns belong together though the key has changed, as it may at a restart.
            is_one_person = turn.user is not None and len(users[turn.tenant, turn.key]) == 1
            groups[turn.tenant, turn.user if is_one_person and turn.key else (turn.key,)].append(turn)
        run, written = self._name.run, f"{PREFIX}{self._name.id}"
        chosen = [one for one in groups.values() if any(t.first.trace_id.startswith(run) for t in one)]
        if len(chosen) == 1:
            return chosen[0]
        if not chosen:
            raise TraceError(f"{written} has no run whose id starts with {run}")
        choices = ", ".join(_choice(one[0]) for one in chosen[:5]) + (", ..." if chosen[5:] else "")
        raise TraceError(f"{len(chosen)} conversations have this id. Add to {written!r} one of {choices}")


def _choice(turn: _Turn) -> str:
    whose = [f"{name} {value[:60]!r}" for name in ("tenant", "user") if (value := getattr(turn, name))]
    return f"#run:{turn.first.trace_id[:12]}" + (f" ({', '.join(whose)})" if whose else "")


def _turns(spans: dict[str, Span], wanted: str) -> list[_Turn]:
    """A whole trace, unless it serves other conversations too. Then each part of it that is in this one."""
    named = {
        id: value for id, span in spans.items() if (value := scope_value(span.attributes, "conversation"))
    }
    # A replay's own runs have the conversation's id too, and are no turns of it.
    if wanted not in named.values() or any(sc.REPLAY_OF in span.attributes for span in spans.values()):
        return []
    children: dict[str, list[Span]] = defaultdict(list)
    for span in spans.values():
        children[span.parent_id if span.parent_id in spans else ""].append(span)
    turns, outside, is_shared = [], children[""], False
    for span in outside:  # which grows
        if named.get(span.span_id) == wanted:
            below = [span]
            for one in below:
                below += children[one.span_id]
            turns.append(_turn(below))
        else:
            is_shared |= span.span_id in named
            outside += children[span.span_id]
    if is_shared or len({turn[2:] for turn in turns}) > 1:
        for turn in turns:
            turn.first.parent_id = ""
        return turns
    return [_turn(list(spans.values()), turns[0].first)] if turns else []


def _turn(spans: list[Span], first: Span | None = None) -> _Turn:
    first = first or spans[0]
    ordered = (first, *spans)
    tenant, user = (
        next(filter(None, (scope_value(span.attributes, name) for span in ordered)), None)
        for name in ("tenant", "user")
    )
    return _Turn(spans, first, tenant, user, str(first.attributes.get(sc.CONVERSATION_KEY, "")))
