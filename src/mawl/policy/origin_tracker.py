"""Notes what people say, what tools return and what calls write. The gate and a preview both feed it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence, Set
from functools import lru_cache
from itertools import compress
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
from mawl.policy.spelling import all_spellings, bare, canonical, numbers_in, phrases, spellings, words
from mawl.policy.subjects import exact_key
from mawl.state import Origin, StateError, TargetSource

LONGEST_INPUT = 100_000  # characters of a person's message, or of instructions
_ECHO_CHARACTERS = 2000  # of the arguments, in which any part of a word may be what a result repeats
_MOST_FIELDS = 100  # of one result. More are no fields, but keys
_MOST_SHOWN = 20  # targets
_SHORTEST_PART = 6  # a shorter value is inside another by chance
_PEOPLE = frozenset({USER, SYSTEM, APPROVAL})
_MOST_COMPARED = 10**7  # characters of an input, times the answers that are looked for in it
_LIKE_AN_ID = re.compile(r"[\d@/_]|\w\.\w").search
_cached_phrases = lru_cache(32)(phrases)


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
        self.names_fields = False  # whether to tell apart the fields that one pattern matches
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
        actor.note_origins([Values(USER, _own_phrases(actor, text, phrases))])

    def note_instructions(self, actor: Actor, messages: Iterable[Any]) -> None:
        """Only a root agent's first. Later ones may have been filled in with results."""
        if self.expects_instructions(actor):
            actor.note_origins(
                [Values(SYSTEM, _own_phrases(actor, human.instructions(messages), _cached_phrases))]
            )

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
            self._note_written(request, texts, targets, seen)
        # An app often leaves a tool's effects out. Its arguments are then still followed.
        is_known_write = writes and not (self._is_undeclared(request) and vocabulary.only_reads(request.name))
        return Begun(
            texts,
            seen,
            is_known_write and not approved and not all(self._has_a_source(request, one) for one in targets),
            any(links_in(text) == [text] for text in texts if " " not in text),
            any(vocabulary.is_path(keys[-1]) for keys, _ in given),
        )

    def _note_written(
        self, request: Request, texts: list[str], targets: list[Target], approved: Set[str]
    ) -> None:
        prose = (text for text in texts if " " in text or "\n" in text)
        ids = (word for text in prose for word in (*words(text), *numbers_in(text)) if _LIKE_AN_ID(word))
        values = {*ids, *canonical([*texts, *(one.value for one in targets if one.value)])} - approved
        values -= lookup.in_context(request, (keys for one in self._sources for keys in one.context))
        unvouched = [v for v in values if _PEOPLE.isdisjoint(lookup.origins_of(request.actor, v))]
        request.actor.note_origins([Values(WRITTEN, bare(unvouched))], restricts=True)

    def _is_undeclared(self, request: Request) -> bool:
        return all(engine.effects(request) is None for engine in self._engines)

    def _targets(self, request: Request) -> list[Target]:
        return [target for engine in self._engines for target in engine.judged_values(request)]

    def _has_a_source(self, request: Request, target: Target) -> bool:
        found = (lookup.look_up(request, target, sources) for sources in self._sources)
        return any(one.vouched or one.origins.keys() - {WRITTEN} for one in found)

    def target_sources(self, request: Request) -> list[TargetSource]:
        """Where each of a call's first targets came from, for a person who is asked to approve it."""
        targets = [target for target in dict.fromkeys(self._targets(request)) if target.value is not None]
        found = ([lookup.look_up(request, t, one) for one in self._sources] for t in targets)
        # Those that nothing vouches for come first, so that a long list cannot hide one.
        ranked = sorted(found, key=lambda each: any(one.vouched for one in each))[:_MOST_SHOWN]
        return [lookup.target_source(request.actor, each) for each in ranked]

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
            actor.note_origins([Values(WRITTEN, bare(canonical(list(made))))], restricts=True)
        elif begun and vouches and request.kind == "tool" and self.is_source(request.name):
            actor.note_origins(self._index(request, begun, result, shown.span))

    def _index(self, request: Request, begun: Begun, result: object, span: str) -> list[Values]:
        sources = self._sources_for(request.name)
        named = {pattern: matches for source in sources for pattern, matches in source.fields.items()}
        data = unwrapped(result)
        is_text = data is not result or isinstance(result, str)
        any_field = not all(source.fields for source in sources) and not self._is_document(
            request, begun, is_text
        )
        texts: dict[str | None, list[str]] = {}
        fields: Iterable[Field] = fields_of(data) if named or any_field else ()
        for field in fields:
            if any_field and not field.is_free_text:
                texts.setdefault(None, []).extend(field.values)
            # By the policy's pattern, since a key that it matches may be content, which no store may hold.
            for pattern in (
                pattern for pattern, matches in named.items() if field.name and matches(field.name)
            ):
                name = field.name if self.names_fields and len(texts) < _MOST_FIELDS else pattern
                texts.setdefault(name, []).extend(field.values)
        echo = _Echo(begun.texts)
        return [
            echo.removed(Values(Origin("tool", request.name, name), list(all_spellings(values)), span))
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
        joined = "\n".join(texts)
        self._whole = {"", *bare([*canonical(texts), *words(joined), *numbers_in(joined)])}
        self._text = "\n".join(
            bare(canonical("\n".join(sorted(texts, key=len))[:_ECHO_CHARACTERS].split("\n")))
        )

    def removed(self, found: Values) -> Values:
        forms, echoes = bare(found.values), self._whole
        if len(self._text) > _SHORTEST_PART:
            echoes = echoes | {
                form for form in filter(self._text.__contains__, forms) if len(form) >= _SHORTEST_PART
            }
        if echoes.isdisjoint(forms):
            return found._replace(bare=forms)
        is_own = [form not in echoes for form in forms]
        return found._replace(values=[*compress(found.values, is_own)], bare=[*compress(forms, is_own)])


def _note_given(caller: Actor, result: Result) -> None:
    """What the app itself gets, it may put in a root agent's input, where no person wrote it."""
    state, own = caller.run.state, caller.run.state.own_origins()
    with state.lock.current():
        own.expects_instructions = False
        if result.name:
            own.results.add(result)
        if len(caller.authority.chain) == 1:
            own.answers.add(result)


def _own_phrases(actor: Actor, text: str, split: Callable[[str], set[str]]) -> set[str]:
    """Those of an input, without the earlier answers in it."""
    answers = {
        said
        for tool, _, data in list(actor.run.state.own_origins().answers.results)
        for said in map(str.strip, strings(from_text(f"[{data.decode(errors='replace')}]")))
        # A tool's short values are left, since a person may well type the same.
        if (len(said) >= 20 and " " in said if tool else len(said) >= 4) and len(said) <= len(text)
    }
    # `_` is a letter, so that what is left of a word is no word.
    start = text if len(text) <= LONGEST_INPUT else text[:LONGEST_INPUT] + "_"
    if answers and (len(answers) * len(text) > _MOST_COMPARED or start is not text):
        return split(start) - phrases("\n".join(quoted for answer in answers for quoted in _quoted(answer)))
    for answer in sorted(answers, key=len, reverse=True):
        for quoted in _quoted(answer):
            start = start.replace(quoted, "_")
    return split(start)


def _quoted(text: str) -> set[str]:
    return {text, json.dumps(text)[1:-1], encode(text)[1:-1].decode(), repr(text)[1:-1]}
