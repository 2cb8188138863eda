"""Works out which sources a tool's targets had in recorded runs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mawl.context.origins import SYSTEM, USER
from mawl.evaluation.words import plural
from mawl.policy.provenance import vocabulary
from mawl.policy.provenance.lookup import Found, in_context
from mawl.policy.provenance.targets import Keys, Target, is_address, links_in
from mawl.policy.request import Request
from mawl.policy.spelling import spellings
from mawl.policy_tools.yaml_text import pattern
from mawl.state import Origin

_SCOPED = ("user", "tenant")
# A rule with these has every source of every target looked up.
EVERY_SOURCE = ["user", "system", {"tool": "*"}, {"tool": "*", "field": "*"}]
MOST_LISTED = 8  # values of one argument. With more, they are no fixed list
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z_ -]{0,40}\d?")  # any other key is data
_OF_A_MACHINE = re.compile(r"^(?:[~./]|[a-z]:\\)|://|localhost|^(?:\d+\.){3}\d|\[|:\d|[\da-f]{8}-[\da-f]{4}-")


@dataclass
class ObservedTargets:
    """Those of one tool, or of several that share a rule."""

    named: Counter[str] = field(default_factory=Counter)  # by the source that is a name, such as `user`
    results: Counter[frozenset[Origin]] = field(default_factory=Counter)  # by all the fields that had it
    unexplained: dict[Keys, Counter[str | None]] = field(default_factory=lambda: defaultdict(Counter))
    hidden: int = 0  # by redaction

    def add(self, request: Request, found: Found) -> None:
        target, origins = found.target, found.origins
        if target.value is None:
            # A password is worth a rule, though the trace cannot show that the user typed it.
            if (
                target.keys
                and not vocabulary.is_password(target.keys[-1])
                and vocabulary.role_of(target.keys[-1]) == "target"
            ):
                self.unexplained[target.keys][None] += 1
            else:
                self.hidden += 1
            return
        forms = spellings(target.value)
        scoped = (f"context.{key}" for key in _SCOPED if in_context(request, [(key,)]).intersection(forms))
        fields = frozenset(
            o for o in origins if o.tool and (o.field is None or _FIELD_NAME.fullmatch(o.field))
        )
        if name := next(scoped, None) or next((o.source for o in (USER, SYSTEM) if o in origins), None):
            self.named[name] += 1
        elif fields:
            self.results[fields] += 1
        else:
            self.unexplained[target.keys][target.value.strip() if _can_be_listed(target) else None] += 1

    @property
    def untraceable(self) -> list[Keys]:
        """The arguments that no rule could vouch for and still allow these runs."""
        return sorted(
            k for k, values in self.unexplained.items() if None in values or len(values) > MOST_LISTED
        )

    @property
    def listed(self) -> Counter[str | None]:
        return sum(
            (values for keys, values in self.unexplained.items() if keys not in self.untraceable), Counter()
        )


def _can_be_listed(target: Target) -> bool:
    """An outside party's address can. An id is one run's own, and a path or a local URL is one machine's."""
    value = (target.value or "").strip()
    is_party = is_address(value) or links_in(value) == [value] or vocabulary.is_party(target.keys[-1])
    forms = spellings(value)
    return (
        is_party
        and bool(forms)
        and value.isprintable()
        and len(value) <= 100
        and not _OF_A_MACHINE.search(forms[0])
    )


def sources_of(tools: Iterable[ObservedTargets], *, any_result: bool = False) -> tuple[list[object], str]:
    """The sources that vouch for all of these tools' targets, and the evidence for them."""
    tools = list(tools)
    named = sum((tool.named for tool in tools), Counter[str]())
    listed = sum((tool.listed for tool in tools), Counter[str | None]())
    results = sum((tool.results for tool in tools), Counter[frozenset[Origin]]())
    sources: list[object] = ["user", "approval", *sorted(named.keys() - {"user"})]
    counts = [
        (count, f"from {'the user' if name == 'user' else name}") for name, count in named.most_common()
    ]
    if any_result:
        sources.append({"tool": "*"})
        covered = {origins for origins in results if any(origin.field is None for origin in origins)}
        counts.append((sum(map(results.pop, covered)), "from the fields of results"))
    by_tool: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for origin, count in _fewest(results):
        by_tool[origin.tool, origin.field is None].append(pattern(origin.field or ""))
        counts.append((count, f"from {pattern(origin.tool)}{f'.{origin.field}' if origin.field else ''}"))
    for (tool, is_any_field), names in sorted(by_tool.items()):
        fields = {} if is_any_field else {"field": names[0] if len(names) == 1 else sorted(names)}
        sources.append({"tool": pattern(tool).replace(",", "?"), **fields})
    if listed:
        sources.append({"values": sorted(filter(None, listed))})
    counts += [(listed.total(), "with no source, listed here"), (sum(t.hidden for t in tools), "redacted")]
    if not (total := sum(count for count, _ in counts)):
        return sources, "No target was seen."
    return sources, f"Of {plural(total, 'target')}: {', '.join(f'{n} {what}' for n, what in counts if n)}."


def _fewest(results: Counter[frozenset[Origin]]) -> Iterable[tuple[Origin, int]]:
    """Fields that between them had every value, those that an outsider can least easily write first."""
    while results:
        counts = Counter[Origin]()
        for origins, count in results.items():
            safest = min(map(_exposure, origins))
            counts.update({origin: count for origin in origins if _exposure(origin) == safest})
        best = min(counts, key=lambda origin: (-counts[origin], origin.tool, origin.field or ""))
        yield best, sum(results.pop(origins) for origins in list(results) if best in origins)


def _exposure(origin: Origin) -> int:
    if origin.field is None:
        return 2
    role = vocabulary.role_of(origin.field)
    return 3 if role == "text" or vocabulary.is_sender(origin.field) else int(role != "target")
