"""The rules of a learned policy, each with a comment on the evidence for it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from mawl.evaluation.words import plural
from mawl.policy.globs import matcher
from mawl.policy.provenance import vocabulary
from mawl.policy_tools.learned_sources import sources_of
from mawl.policy_tools.observed import ObservedPermissions, ObservedTool
from mawl.policy_tools.yaml_text import as_yaml, int_if_whole, pattern, slug, unique_name

_WRITES = ["read", "write", "network", "external"]
_FINAL_TOOLS = [
    *(
        glob
        for verb in vocabulary.FINAL[:-1]
        for glob in (f"*[{verb[0].upper()}{verb[0]}]{verb[1:]}*", f"*{verb.upper()}*")
    ),
    *("book", "book[A-Z_.-]*", "Book[A-Z]*", "*[_.-]book", "*[_.-]book[_.-]*", "*_BOOK_*"),  # and no notebook
]
_HELD = "A person must confirm this target."


class RuleWriter:
    def __init__(self, observed: ObservedPermissions, *, is_open: bool) -> None:
        self._observed, self._is_open = observed, is_open
        self._acting = {n: tool for n, tool in sorted(observed.tools.items()) if n and tool.is_judged}
        self._ids: list[str] = []

    def lines(self) -> Iterator[str]:
        if self._is_open:
            yield from self._grants()
        yield from self._caps()
        yield from self._any_targets() if self._is_open else self._known_targets()
        if served := sorted(self._observed.served):
            when = {"context.mcp.method": {"in": served}}
            yield from self._rule(
                "What this process was asked as a server.", "serve", "allow", mcp="self", when=when
            )

    def _rule(self, evidence: str, stem: str, effect: str, **keys: object) -> Iterator[str]:
        self._ids.append(unique_name(stem, self._ids))
        yield f"# {evidence}"
        yield f"- id: {self._ids[-1]}"
        yield from (f"  {key}: {as_yaml(value)}" for key, value in {"effect": effect, **keys}.items())

    def _grants(self) -> Iterator[str]:
        users = sorted(pattern(name) for name, agent in self._observed.agents.items() if name and agent.tools)
        if not users:
            return
        evidence = "Agents that used any tool may use others, apart from those that run code."
        yield from self._rule(
            evidence, "other-tools", "allow", agent=users, tool="*", when=_effects({"in": _WRITES})
        )
        evidence = "A tool that declares no effects is taken to write."
        yield from self._rule(
            evidence, "undeclared-tools", "allow", agent=users, tool="*", when=_effects({"exists": False})
        )

    def _caps(self) -> Iterator[str]:
        for name, tool in self._acting.items():
            for keys, largest in sorted(tool.largest.items()):
                if largest > 0 and tool.always_shows(keys) and vocabulary.is_quantity(keys[-1]):
                    yield from self._cap(name, tool, keys, largest)

    def _cap(self, name: str, tool: ObservedTool, keys: tuple[str, ...], largest: float) -> Iterator[str]:
        bound = 10 ** math.ceil(math.log10(5 * largest)) if self._is_open else int_if_whole(2 * largest)
        # A missing value meets a rule, so one that is sometimes left out must be there to count.
        tests = {"exists": True, "gt": bound} if tool.numeric[keys] < tool.calls else {"gt": bound}
        path = ".".join(keys)
        return self._rule(
            f"The largest in {plural(tool.numeric[keys], 'call')} was {int_if_whole(largest)}.",
            f"cap-{slug(name)}-{slug(path)}",
            "approve" if self._is_open else "deny",
            tool=_names([name]),
            when={f"args.{path}": tests},
            reason=f"The {path} may be at most {bound}.",
        )

    def _known_targets(self) -> Iterator[str]:
        """Tools whose targets had the same sources share a rule."""
        groups: dict[str, list[str]] = defaultdict(list)
        for name, tool in self._acting.items():
            groups[repr(sources_of([tool.origins])[0])].append(name)
        for names in groups.values():
            sources, evidence = sources_of(self._acting[name].origins for name in names)
            stem = f"targets-{slug(names[0])}" if len(names) == 1 else "targets"
            yield from self._targets(evidence, stem, _names(names), sources)

    def _any_targets(self) -> Iterator[str]:
        seen = self._observed.tools.items()
        sources, evidence = sources_of((tool.origins for tool in self._acting.values()), any_result=True)
        yield from self._targets(evidence, "targets", "*", sources, _effects({"not_in": ["read"]}))
        final = (tool.origins for name, tool in seen if tool.is_judged and matcher(_FINAL_TOOLS)(name))
        sources, evidence = sources_of(final)
        evidence = f"Being in a list is no reason to delete or book a thing. {evidence}"
        yield from self._targets(
            evidence, "final-targets", _FINAL_TOOLS, sources, _effects({"not_in": ["read"]})
        )

    def _targets(
        self,
        evidence: str,
        stem: str,
        tools: object,
        sources: list[object],
        when: dict[str, object] | None = None,
    ) -> Iterator[str]:
        when = {**(when or {}), "targets": {"not_from": sources}}
        return self._rule(evidence, stem, "approve", tool=tools, when=when, reason=_HELD)


def _effects(tests: dict[str, object]) -> dict[str, object]:
    return {"context.effects": tests}


def _names(names: list[str]) -> object:
    return pattern(names[0]) if len(names) == 1 and "," not in names[0] else list(map(pattern, names))
