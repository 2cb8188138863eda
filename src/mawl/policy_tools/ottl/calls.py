"""Statements that read a call out of a GenAI span. What the span does not show stays nil."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mawl import semconv as sc
from mawl.content.markers import REDACTED, cut
from mawl.policy.globs import is_glob
from mawl.policy.schema import Policy
from mawl.policy_tools.ottl.language import (
    all_of,
    any_of,
    assign,
    attribute,
    equals,
    literal,
    matches,
    negated,
    variable,
)
from mawl.policy_tools.ottl.patterns import named

KIND, NAME, AGENT, TOOL = map(variable, ("kind", "name", "agent", "tool"))
# A tool that its framework would perhaps have shown mawl as a delegation, to judge by its name
MAY_DELEGATE = equals(variable("may delegate"), True)

_OPERATION, _ARGUMENTS = attribute(sc.OPERATION), attribute(sc.TOOL_ARGUMENTS)
_IS_TOOL = all_of(equals(_OPERATION, sc.EXECUTE_TOOL), f"IsString({attribute(sc.TOOL_NAME)})")
_IS_MODEL = all_of(
    equals(_OPERATION, sc.CHAT, "generate_content", "text_completion"),
    f"IsString({attribute(sc.REQUEST_MODEL)})",
)
_DELEGATING = ("transfer_to_*", "handoff_to_*", "*to[ _]coworker")
# What stands in for a value that was left out: mawl's two markers, and OpenInference's.
_LEFT_OUT = "|".join(map(re.escape, (REDACTED, cut("").removesuffix("]"), "__REDACTED__")))


def selection(services: Sequence[str]) -> str:
    """The spans to look at. An MCP server's span is the same call as its client's, without the caller."""
    return all_of(
        *([named('resource.attributes["service.name"]', services)] if services else []),
        any_of(_IS_TOOL, _IS_MODEL),
        equals(attribute(sc.POLICY_DECISION), None),
        "span.kind != SPAN_KIND_SERVER",
    )


def read(policy: Policy) -> Iterator[str]:
    """Sets KIND, NAME, AGENT and TOOL. For a delegation, NAME is the delegate and TOOL what asked."""
    target, delegate = attribute(sc.TRANSFER_TARGET), variable("delegate")
    yield from assign(AGENT, attribute(sc.AGENT_NAME), _is_name(attribute(sc.AGENT_NAME)))
    yield from assign(KIND, '"model"')
    yield from assign(NAME, attribute(sc.REQUEST_MODEL), _IS_MODEL)
    yield from assign(TOOL, attribute(sc.TOOL_NAME), _IS_TOOL)
    yield from assign(KIND, '"tool"', _IS_TOOL)
    yield from assign(NAME, TOOL, _IS_TOOL)
    for applies, marked in overrides(policy.tools, "delegates_to", TOOL):
        yield from assign(delegate, literal(marked), applies)
    yield from assign(delegate, target, _IS_TOOL, _is_name(target))
    yield from assign(KIND, '"delegate"', f"{delegate} != nil")
    yield from assign(NAME, delegate, f"{delegate} != nil")
    likely = [*_DELEGATING, *(name for name in policy.agents if not is_glob(name))]
    yield from assign(variable("may delegate"), "true", equals(KIND, "tool"), named(TOOL, likely))
    yield from assign(variable("args"), _ARGUMENTS, _IS_TOOL, f"IsMap({_ARGUMENTS})")
    # Text that is no JSON, as when it was cut short, fails here and so stays unknown.
    yield from assign(variable("args"), f"ParseJSON({_ARGUMENTS})", _IS_TOOL, f"IsString({_ARGUMENTS})")


def _is_name(value: str) -> str:
    return all_of(f"IsString({value})", f'{value} != ""')


def overrides(specs: Mapping[str, Any], key: str, name: str) -> Iterator[tuple[str, Any]]:
    """Each entry that sets a key, as a test of a name and the value. A later one overrides an earlier."""
    setting = {pattern: getattr(spec, key) for pattern, spec in specs.items() if key in spec.model_fields_set}
    yield from ((named(name, pattern), value) for pattern, value in setting.items() if is_glob(pattern))
    yield from ((equals(name, pattern), value) for pattern, value in setting.items())


def argument(keys: tuple[str, ...]) -> str:
    return variable(".".join(("args", *keys)))


def is_shown(keys: tuple[str, ...]) -> str:
    """An argument that is absent is not known to be missing: the tool may have a default for it."""
    return equals(variable(f"shows {'.'.join(keys)}"), True)


def read_argument(keys: tuple[str, ...]) -> Iterator[str]:
    """One step down a path, from a parent that has been read."""
    parent, key, value = argument(keys[:-1]), keys[-1], argument(keys)
    shown = variable(f"shows {'.'.join(keys)}")
    ways = {literal(key): all_of(f"IsMap({parent})", f"ContainsValue(Keys({parent}), {literal(key)})")}
    if len(keys) > 1 and key.isdecimal() and int(key) < 2**31:
        ways[str(int(key))] = all_of(f"IsList({parent})", f"Len({parent}) > {int(key)}")
    for index, there in ways.items():
        yield from assign(value, f"{parent}[{index}]", there)
    whole = negated(all_of(f"IsString({value})", matches(value, _LEFT_OUT)))
    yield from assign(shown, "true", any_of(*ways.values()), whole)
