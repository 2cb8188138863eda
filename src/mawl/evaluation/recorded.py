"""Reads the facts that a policy tests from a step's spans. What they omit is `UNKNOWN`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from mawl import semconv as sc
from mawl.content.markers import is_cut, is_redacted
from mawl.context.runs import APP
from mawl.policy.conditions import UNKNOWN
from mawl.policy.request import SERVER_SELF, SERVER_UNKNOWN
from mawl.traces.dialects.mawl import wrote
from mawl.traces.dialects.values import items, parsed
from mawl.traces.model import Step

_MAX_DEPTH = 64
_SECRET = re.compile(r"secret://(\w+)", re.ASCII)


class Partial(dict[str, object]):
    """A mapping that may have had more keys than were recorded."""

    def get(self, key: str, default: object = None, /) -> object:
        return super().get(key, UNKNOWN)


class Unrecorded(Partial):
    """One of which nothing was recorded."""


def caller_of(step: Step) -> str:
    return step.agent.name if step.agent else APP


def server_of(step: Step) -> str | None:
    """The address of the MCP server that a call went to, as the engine takes it."""
    if address := step.attributes.get(sc.MCP_ADDRESS):
        return str(address)
    if sc.MCP_METHOD not in step.attributes:
        return None
    return SERVER_SELF if wrote(step) else SERVER_UNKNOWN


def names(step: Step, attribute: str) -> tuple[str, ...]:
    return tuple(map(str, items(step.attributes.get(attribute))))


def ran(step: Step) -> bool:
    """False for a call that a policy turned away. A refusal from further in also ends a call as denied."""
    if step.outcome != "denied" or step.children or step.attributes.get(sc.POLICY_STAGE) == "result":
        return True
    ruling = step.ruling
    return ruling is not None and (
        not ruling.enforced
        or ruling.verdict == "allow"
        or (ruling.verdict, ruling.approval) == ("approve", "approved")
    )


def arguments(step: Step) -> dict[str, object]:
    given = known(parsed(step.attributes.get(sc.TOOL_ARGUMENTS)) if step.kind == "mcp" else step.input)
    if not isinstance(given, dict):
        return Unrecorded()
    # Other instrumentors record what the model sent, without the tool's defaults.
    return given if wrote(step) else Partial(given)


def result(step: Step) -> object:
    if step.output is not None:
        return known(step.output)
    return known(parsed(step.attributes[sc.TOOL_RESULT])) if sc.TOOL_RESULT in step.attributes else UNKNOWN


def known(value: Any, depth: int = 0) -> object:
    """A recorded value, with `UNKNOWN` for each part that was redacted or cut."""
    if depth > _MAX_DEPTH or _stands_in(value):
        return UNKNOWN
    if isinstance(value, dict):
        kept = {key: known(item, depth + 1) for key, item in value.items() if not _stands_in(key)}
        return kept if len(kept) == len(value) else Partial(kept)
    if isinstance(value, list):
        if value and isinstance(value[-1], str) and is_cut(value[-1]):
            return UNKNOWN
        return [known(item, depth + 1) for item in value]
    return value


def has_gaps(value: object) -> bool:
    return any(part is UNKNOWN or isinstance(part, Partial) for part in _parts(value))


def texts(value: object) -> Iterator[str]:
    return (part for part in _parts(value) if isinstance(part, str))


def secrets(step: Step) -> tuple[str, ...]:
    referred = (name for text in texts(step.input) for name in _SECRET.findall(text))
    return names(step, sc.SECRETS_USED) or tuple(dict.fromkeys(referred))


def _stands_in(value: object) -> bool:
    return isinstance(value, str) and (is_redacted(value) or is_cut(value))


def _parts(value: object) -> Iterator[object]:
    pending = [value]
    for part in pending:
        yield part
        if isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part
