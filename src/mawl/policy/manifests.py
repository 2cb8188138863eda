"""What the policies in force say of a tool, beyond whether it may be called."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import get_args

from mawl.decisions import Check, Decision
from mawl.policy.directory import CACHED_NAMES
from mawl.policy.engine import Engine, severity
from mawl.policy.guards import schema_check
from mawl.policy.request import Request
from mawl.policy.schema import Risk

# Given a result and its size in bytes, the reason to keep it from the agent, if there is one.
ResultCheck = Callable[[object, int], Decision | None]


@dataclass(frozen=True, slots=True)
class Manifest:
    delegates_to: str | None
    needs: tuple[str, ...]
    effects: tuple[str, ...] | None  # all that any policy declares
    risk: str | None
    output: frozenset[str]  # how the policies class its results
    timeout: tuple[float, Decision] | None
    result_checks: tuple[ResultCheck, ...]
    size_checks: tuple[ResultCheck, ...]  # those of them that need only the size

    def too_large(self, size: int) -> Decision | None:
        return max(
            filter(None, (check(None, size) for check in self.size_checks)), key=severity, default=None
        )

    def review(self, result: object, size: int) -> Decision | None:
        refusals = filter(None, (check(result, size) for check in self.result_checks))
        return max(refusals, key=severity, default=None)


class Manifests:
    def __init__(self, engines: list[Engine]) -> None:
        self._engines = engines
        self.of = lru_cache(CACHED_NAMES)(self._combine)

    def untrusted(self, request: Request) -> bool:
        """Whether the result of this call taints its caller."""
        for engine in self._engines:
            output = engine.directory.tool(request.tool).output if request.tool else None
            if output == "untrusted":
                return True
            if request.server and output != "trusted" and not engine.directory.trusts(request.server):
                return True
        return False

    def _combine(self, tool: str) -> Manifest:
        specs = [(engine, engine.directory.tool(tool)) for engine in self._engines]
        timeouts = [
            (spec.timeout, engine.answer("deny", Check.TIMEOUT, _too_slow(spec.timeout)))
            for engine, spec in specs
            if spec.timeout is not None
        ]
        effects = [spec.effects for _, spec in specs if spec.effects is not None]
        sizes, shapes = [], []
        for engine, spec in specs:
            caps = [
                cap for cap in (spec.max_output_bytes, engine.policy.limits.output_bytes) if cap is not None
            ]
            if caps:
                sizes.append(_size_check(engine, min(caps)))
            if spec.output_schema is not None:
                shapes.append(_shape_check(engine, schema_check(spec.output_schema)))
        return Manifest(
            delegates_to=next((spec.delegates_to for _, spec in specs if spec.delegates_to), None),
            needs=tuple(dict.fromkeys(need for _, spec in specs for need in spec.needs)),
            effects=tuple(dict.fromkeys(chain(*effects))) if effects else None,
            risk=max((spec.risk for _, spec in specs if spec.risk), key=get_args(Risk).index, default=None),
            output=frozenset(spec.output for _, spec in specs if spec.output),
            timeout=min(timeouts, key=lambda pair: (not pair[1].enforced, pair[0]), default=None),
            result_checks=(*sizes, *shapes),
            size_checks=tuple(sizes),
        )


def _too_slow(seconds: float) -> str:
    return f"It took over {seconds:g} seconds. It did start, and may have had its effect."


def _size_check(engine: Engine, cap: int) -> ResultCheck:
    refusal = engine.answer("deny", Check.OUTPUT_SIZE, f"It ran, but its result is over {cap} bytes.")
    return lambda _, size: refusal if size > cap else None


def _shape_check(engine: Engine, fault: Callable[[object], str | None]) -> ResultCheck:
    def check(result: object, _: int) -> Decision | None:
        try:
            where = fault(result)
            if where and isinstance(result, str):  # most frameworks turn a result into JSON text
                with suppress(ValueError):
                    where = fault(json.loads(result))
        except Exception as error:
            reason = f"It ran, but its result could not be checked ({type(error).__name__})."
            return engine.answer("deny", Check.ENGINE_ERROR, reason)
        reason = f"It ran, but its result breaks the schema at {where}."
        return engine.answer("deny", Check.OUTPUT_SCHEMA, reason) if where else None

    return check
