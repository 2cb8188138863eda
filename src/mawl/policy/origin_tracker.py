"""Notes what people say, what tools return and what calls write. The gate and a preview both feed it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

from mawl.content import encode, strings
from mawl.context.actors import Actor
from mawl.context.origins import APPROVAL, SYSTEM, USER, WRITTEN, Result, Values
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine
from mawl.policy.provenance import human, lookup, vocabulary
from mawl.policy.provenance.results import Field, fields_of
from mawl.policy.provenance.targets import Target, leaves, links_in
from mawl.policy.provenance.wrappings import from_text, unwrapped
from mawl.policy.request import Request
from mawl.policy.sources import Sources, ToolSource
from mawl.policy.spelling import canonical, phrases, spellings, words
from mawl.policy.subjects import exact_key
from mawl.state import Origin, StateError

LONGEST_INPUT = 100_000  # characters of a person's message, or of instructions
_ECHO_CHARACTERS = 2000  # of the arguments, in which any part of a word may be what a result repeats
_MOST_FIELDS = 100  # of one result, that a source names. More are no fields, but keys
_SHORTEST_PART = 6  # a shorter value is inside another by chance
_LIKE_AN_ID = re.compile(r"[\d@/_]|\w\.\w").search
_instruction_phrases = lru_cache(32)(phrases)


class Begun(NamedTuple):
    """A call as it was let through. Its tool may yet change the arguments."""

    texts: list[str]  # of its arguments
    approved: Set[str]
    is_unvouched_write: bool
    fetches: bool  # what a link leads to, which anyone may have written
    reads_file: bool


class Tracker:
    def __init__(self, engines: Sequence[Engine], sources: Sequence[Sources]) -> None:
        self._engines, self._sources = engines, sources
        self._follows_results = any(one.tools for one in sources)
        self._sources_for = lru_cache(CACHED_NAMES)(self._find_sources)
        self.wants_instructions = any("system" in one.people for one in sources)

    @classmethod
    def of(cls, engines: Sequence[Engine]) -> Tracker | None:
        """None if no rule asks where a value came from."""
        conditions = (condition for e in engines for rule in e.rules.all for condition in rule.conditions)
        sources = [c.operand for c in conditions if isinstance(c.operand, Sources)]
        return cls(engines, sources) if sources else None

    def _find_sources(self, tool: str) -> list[ToolSource]:
        return [source for one in self._sources for source in one.tools if source.tool(tool)]

    def is_source(self, tool: str) -> bool:
        return bool(self._sources_for(tool))

    # What an agent is given.

    def note_human(self, actor: Actor, text: str) -> None:
        actor.run.state.own_origins().expects_instructions = True
        actor.note_origins([Values(USER, phrases(_own_words(actor, text)))])

    def note_instructions(self, actor: Actor, messages: Iterable[Any]) -> None:
        """Only a root agent's first. Later ones may have been filled in with results."""
        if self.expects_instructions(actor) and (text := _own_words(actor, human.instructions(messages))):
            actor.note_origins([Values(SYSTEM, _instruction_phrases(text))])

    def expects_instructions(self, actor: Actor) -> bool:
        is_root = len(actor.authority.chain) == 2
        return self.wants_instructions and is_root and actor.run.state.own_origins().expects_instructions

    def note_answer(self, caller: Actor, answer: object) -> None:
        """A model's or an agent's."""
        is_app = len(caller.authority.chain) == 1
        _note_given(caller, Result("", "", encode(answer) if is_app else b""))

    # Calls.

    def writes(self, request: Request) -> bool:
        """Whether what it is given must be followed, since a later result could repeat it."""
        if not self._follows_results or request.kind != "tool":
            return False
        return any(set(engine.effects(request) or ["write"]) != {"read"} for engine in self._engines)

    def load(self, request: Request) -> StateError | None:
        try:
            for stored in request.actor.stored:
                stored.load_origins()
        except StateError as error:
            return error
        return None

    def begin(self, request: Request, *, approved: bool) -> Begun | None:
        writes = self.writes(request)
        if not (writes or approved or (request.kind == "tool" and self.is_source(request.name))):
            return None
        given = [(keys, text) for keys, value in leaves(request.arguments) if (text := exact_key(value))]
        texts = [text for _, text in given]
        targets = self._targets(request) if writes or approved else []
        seen = {form for one in targets if approved and one.value for form in spellings(one.value)}
        if writes:
            vouched = seen | lookup.in_context(request, (keys for s in self._sources for keys in s.context))
            ids = filter(
                _LIKE_AN_ID, (word for text in texts if " " in text or "\n" in text for word in words(text))
            )
            written = {*ids, *canonical([*texts, *(one.value for one in targets if one.value)])}
            request.actor.note_origins([Values(WRITTEN, written - vouched)], restricts=True)
        return Begun(
            texts,
            seen,
            writes and not approved and not all(self._has_a_source(request, one) for one in targets),
            any(links_in(text) == [text] for text in texts if " " not in text),
            any(vocabulary.is_path(keys[-1]) for keys, _ in given),
        )

    def _targets(self, request: Request) -> list[Target]:
        return [target for engine in self._engines for target in engine.judged_values(request)]

    def _has_a_source(self, request: Request, target: Target) -> bool:
        found = (lookup.look_up(request, target, sources) for sources in self._sources)
        return any(one.vouched or one.origins.keys() - {WRITTEN} for one in found)

    def note_approval(self, request: Request, begun: Begun) -> None:
        request.actor.note_origins([Values(APPROVAL, begun.approved)])

    def note_result(
        self, request: Request, begun: Begun | None, result: object, shown: Result, *, vouches: bool
    ) -> None:
        """`vouches` is false for an error, and for what a model may have written."""
        actor = request.actor
        _note_given(actor, shown)
        if begun and begun.is_unvouched_write:  # or the id of what it made would stand for its target
            made = (value for field in fields_of(unwrapped(result)) for value in field.values)
            actor.note_origins([Values(WRITTEN, set(canonical(list(made))))], restricts=True)
        elif begun and vouches and request.kind == "tool" and self.is_source(request.name):
            actor.note_origins(self._index(request, begun, result, shown.span))

    def _index(self, request: Request, begun: Begun, result: object, span: str) -> list[Values]:
        sources = self._sources_for(request.name)
        named: list[Callable[[str], bool]] = [source.field for source in sources if source.field]
        data = unwrapped(result)
        is_text = data is not result or isinstance(result, str)
        any_field = len(named) < len(sources) and not self._is_document(request, begun, is_text)
        texts: dict[str | None, list[str]] = {}
        fields: Iterable[Field] = fields_of(data) if named or any_field else ()
        for field in fields:
            if any_field and not field.is_free_text:
                texts.setdefault(None, []).extend(field.values)
            if named and field.name and len(texts) < _MOST_FIELDS and any(it(field.name) for it in named):
                texts.setdefault(field.name, []).extend(field.values)
        echo = _Echo(begun.texts)
        return [
            Values(Origin("tool", request.name, name), echo.removed(set(canonical(values))), span)
            for name, values in texts.items()
        ]

    def _is_document(self, request: Request, begun: Begun, is_text: bool) -> bool:
        """A page or a file is free text, even if its author wrote it as JSON."""
        is_outside = any(
            engine.directory.tool(request.name).output == "untrusted"
            or "network" in (engine.effects(request) or ())
            for engine in self._engines
        )
        return begun.fetches or (is_text and (begun.reads_file or is_outside))


class _Echo:
    """What a result may only be repeating of its call's arguments."""

    def __init__(self, texts: list[str]) -> None:
        self._whole = {"", *canonical(texts), *words("\n".join(texts))}
        text = "\n".join(sorted(texts, key=len))[:_ECHO_CHARACTERS].lower()
        self._text = text + text.replace(" ", "") if " " in text else text

    def removed(self, values: set[str]) -> set[str]:
        values -= self._whole
        if len(self._text) > _SHORTEST_PART:
            values -= {
                value for value in filter(self._text.__contains__, values) if len(value) >= _SHORTEST_PART
            }
        return values


def _note_given(caller: Actor, result: Result) -> None:
    """What the app itself gets, it may put in a root agent's input, where no person wrote it."""
    state, own = caller.run.state, caller.run.state.own_origins()
    with state.lock.current():
        own.expects_instructions = False
        if result.name:
            own.results.add(result)
        if len(caller.authority.chain) == 1:
            own.answers.add(result)


def _own_words(actor: Actor, text: str) -> str:
    """An input without the earlier answers in it, and without the word that the limit cuts."""
    answers = (
        said
        for tool, _, data in list(actor.run.state.own_origins().answers.results)
        for said in map(str.strip, strings(from_text(f"[{data.decode(errors='replace')}]")))
        # A tool's short values are left, since a person may well type the same.
        if (len(said) >= 20 and " " in said if tool else len(said) >= 4) and len(said) <= len(text)
    )
    for answer in sorted(set(answers), key=len, reverse=True):
        for quoted in answer, json.dumps(answer)[1:-1], encode(answer)[1:-1].decode(), repr(answer)[1:-1]:
            text = text.replace(quoted, "_")  # a letter, so that what is left of a word is no word
    return text if len(text) <= LONGEST_INPUT else text[:LONGEST_INPUT] + "_"
