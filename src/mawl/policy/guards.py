"""The checks that come before any rule: limits and manifests.

Each function returns a guard, a test of one request. A plan holds only the guards that its policy
asks for, so a feature that is not used costs nothing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from mawl.content import encode
from mawl.decisions import Check
from mawl.policy.request import SERVER_PENDING, Request
from mawl.policy.schema import Limits, ToolSpec


class Breach(NamedTuple):
    check: Check
    reason: str
    detail: str | None = None


Guard = Callable[[Request], Breach | None]


def _guard(check: Check, reason: str, broken: Callable[[Request], object]) -> Guard:
    return lambda request: Breach(check, reason) if broken(request) else None


def delegation_limits(limits: Limits) -> Iterator[Guard]:
    depth, fan_out, tasks = limits.depth, limits.fan_out, limits.tasks

    def loops(request: Request) -> bool:
        """Recursion is a loop unless it has a new task and a depth limit bounds it."""
        if request.hands_back or request.name not in request.actor.authority.chain[1:]:
            return False
        earlier = [actor.task for actor in request.actor.lineage() if actor.name == request.name]
        return depth is None or (request.key is not None and request.key in earlier)

    yield _guard(Check.LOOP, "That agent is already at work further up this chain.", loops)
    if depth is not None:
        reason = f"Delegation may go {depth} deep."
        yield _guard(Check.DEPTH, reason, lambda r: r.actor.depth >= depth and not r.hands_back)
    if fan_out is not None:
        reason = f"An agent may delegate {fan_out} times."
        yield _guard(
            Check.FAN_OUT,
            reason,
            lambda r: (r.actor.original or r.actor).delegations >= fan_out and not r.starts_root,
        )
    if tasks is not None:
        reason = f"A run may have {tasks} delegated tasks."
        yield _guard(Check.TASKS, reason, lambda r: r.actor.run.tasks >= tasks and not r.starts_root)


def repetition_limits(limits: Limits) -> Iterator[Guard]:
    repeats, retries = limits.repeats, limits.retries
    if repeats is not None:
        yield _guard(
            Check.REPEATS,
            f"The same call may be made {repeats} times. Use the result you have.",
            lambda r: r.key is not None and r.actor.repeats.get((r.name, r.key), 0) >= repeats,
        )
    if retries is not None:
        yield _guard(
            Check.RETRIES,
            f"It keeps failing, and may be tried again only {retries} times.",
            lambda r: r.actor.failures.get(r.name, 0) > retries,
        )


def manifest(spec: ToolSpec, server: str | None) -> Iterator[Guard]:
    if spec.pin is not None and server not in (None, SERVER_PENDING):
        reason = "The tool's definition is not the one that was pinned, or was never listed."
        yield _guard(Check.PIN, reason, lambda r: r.definition != spec.pin)
    if spec.isolation:
        yield _guard(Check.ISOLATION, "It may run only in an isolating sandbox.", lambda r: not r.isolated)
    if spec.input_schema is not None:
        fault = schema_check(spec.input_schema)

        def fits(request: Request) -> Breach | None:
            where = fault(request.arguments)
            return (
                Breach(Check.INPUT_SCHEMA, f"The arguments break the schema at {where}.") if where else None
            )

        yield fits


def schema_check(schema: Mapping[str, Any]) -> Callable[[object], str | None]:
    """A function that says which part of the schema a value breaks. It never quotes the value."""
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry, so that a `$ref` to a URL is an error and never a download.
    validator = validator_for(schema)(schema, registry=Registry())

    def fault(value: object) -> str | None:
        error = next(validator.iter_errors(json.loads(encode(value))), None)
        return None if error is None else "/".join(map(str, error.absolute_schema_path)) or "its root"

    return fault
