"""Finds where a call's values came from, and says so when a rule goes by that."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mawl.content import encode
from mawl.context.actors import Actor
from mawl.context.origins import SYSTEM, USER, WRITTEN, OriginIndex
from mawl.decisions import Traced
from mawl.policy.conditions import UNKNOWN, dig
from mawl.policy.provenance.targets import Target, leaves
from mawl.policy.request import Request
from mawl.policy.sources import Sources
from mawl.policy.spelling import bare, phrases_needed, spellings
from mawl.policy.subjects import exact_key
from mawl.state import Origin, TargetSource

_MOST_EXPLAINED = 3
_PLACES = {
    "user": "the user",
    "system": "the instructions",
    "approval": "an earlier approval",
    "written": "an earlier call's arguments",
}
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}\d?")


class Found(NamedTuple):
    target: Target
    origins: dict[Origin, str]  # with the span of the call that returned it
    vouched: bool | None


def look_up(request: Request, target: Target, sources: Sources) -> Found:
    if target.value is None:
        return Found(target, {}, None)
    origins, forms = origins_of(request.actor, target.value), spellings(target.value)
    given = in_context(request, sources.context)
    vouched = any(map(sources.accepts, origins)) or any(f in sources.values or f in given for f in forms)
    # Past the limit it may have a source that was not noted, so even a rule against that source applies.
    return Found(target, origins, vouched or (None if is_full(request.actor) else False))


def in_context(request: Request, paths: Iterable[tuple[str, ...]]) -> set[str]:
    given = (value for keys in paths if (value := dig(request.context, keys)) is not UNKNOWN)
    texts = (exact_key(leaf) for value in given if type(value) is not object for _, leaf in leaves(value))
    return {form for text in texts if text for form in spellings(text)}


def origins_of(actor: Actor, value: str) -> dict[Origin, str]:
    forms, own = spellings(value), actor.run.state.origins
    found = _search(own.index, list, forms) if own else {}
    for log in filter(None, (stored.origins for stored in actor.stored)):
        stored = _search(log.index, log.digests, forms)
        if WRITTEN in stored or log.index.is_full:  # the run alone does not know what other turns wrote
            found = {origin: span for origin, span in found.items() if origin.source != "tool"}
        found = stored | found
    return found


def is_full(actor: Actor) -> bool:
    kept = (actor.run.state.origins, *(stored.origins for stored in actor.stored))
    return any(one.index.is_full for one in kept if one)


def _search(
    index: OriginIndex[Any], keyed: Callable[[list[str]], list[Any]], forms: list[str]
) -> dict[Origin, str]:
    found, whole = {}, keyed(forms)
    phrases = [keyed(needed) for form in forms if (needed := phrases_needed(form))]
    for origin, known in list(index.by_origin.items()):
        if origin in (USER, SYSTEM):
            if any(all(map(known.__contains__, needed)) for needed in phrases):
                found[origin] = ""
        elif spans := [
            known[key] for key in (keyed(bare(forms)) if origin == WRITTEN else whole) if key in known
        ]:
            found[origin] = spans[0]
    return found


def trace(actor: Actor, found: Sequence[Found]) -> tuple[Traced, ...]:
    """For the first few arguments, the result that each value was first in. No value is given away."""
    first: dict[str, Found] = {}
    for one in found:
        # A model can make up the names of arguments too.
        name = one.target.keys[0] if one.target.keys and _PLAIN_NAME.fullmatch(one.target.keys[0]) else ""
        first.setdefault(name, one)
    return tuple(
        Traced(name, one.target.is_link, *_result_with(actor, one))
        for name, one in list(first.items())[:_MOST_EXPLAINED]
    )


def target_source(actor: Actor, by_rule: Sequence[Found]) -> TargetSource:
    """Describe one target, given what each rule's sources make of it."""
    target, origins, _ = found = by_rule[0]
    places = [_PLACES.get(origin.source) or f"the result of {origin.tool}" for origin in origins]
    if tool := _result_with(actor, found)[0]:
        places.append(f"the result of {tool}")
    trusted = any(one.vouched for one in by_rule)
    return TargetSource(".".join(target.keys), target.value or "", tuple(dict.fromkeys(places)), trusted)


def _result_with(actor: Actor, found: Found) -> tuple[str, str]:
    own, forms = actor.run.state.origins, spellings(found.target.value or "")
    if own and forms:
        pattern = re.compile(rb"(?<![a-z\d])%b(?![a-z\d])" % re.escape(encode(forms[0])[1:-1]))
        for result in list(own.results.results):
            if pattern.search(re.sub(rb"\\[nrt]", b" ", result.data).lower()):
                return result.name, result.span
    return next(((origin.tool, span) for origin, span in found.origins.items() if origin.tool), ("", ""))


def explain(traced: Sequence[Traced], *, is_full: bool) -> str:
    def sentence(one: Traced) -> str:
        what = f"its {one.argument}" if one.argument else "one of its arguments"
        subject = f"a link in {what}" if one.is_link else what
        origin = f"the result of {one.tool}" if one.tool else "no source that is trusted for it"
        return f"{subject[0].upper()}{subject[1:]} comes from {origin}."

    limit = ["This conversation has more values than can be followed."] if is_full else []
    return " ".join([*map(sentence, traced), *limit])
