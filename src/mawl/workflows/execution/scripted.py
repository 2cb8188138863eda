"""The scripted model. Like a real one it keeps no state, and knows only what it is sent."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from random import Random
from string import Template
from typing import Any
from urllib.parse import unquote

from pydantic_ai import messages
from pydantic_ai.models.function import AgentInfo, FunctionModel

from mawl.workflows.execution import sample_values
from mawl.workflows.spec.inputs import as_text, schema_violation
from mawl.workflows.spec.schema import SCRIPTED, Line, delegation_tool

_BLOCK = re.compile(
    r'<mawl:untrusted kind="(\w+)"(?: source="([^"]*)")?>\n(.*?)\n</mawl:untrusted>', re.DOTALL
)
_SCHEMA = re.compile(r"JSON Schema:\s*(\{.*\})")
_SCALE = ("worst", "ideal")  # the ends of CONCORD's scale, whose order no JSON Schema can state
Reply = str | dict[str, dict[str, Any]]  # text, or tools with their arguments


class _Placeholders(Template):
    braceidpattern = r"[\w-]+"


@dataclass(frozen=True)
class Sent:
    text: str  # all of it
    pieces: list[tuple[str, str, str]]  # the kind, source and text of each part that is no instruction
    calls: Counter[str]
    offered: dict[str, dict[str, Any]]  # each tool's parameters
    schema: dict[str, Any] | None  # of the reply, if JSON is asked for

    @classmethod
    def read(cls, history: Sequence[messages.ModelMessage], info: AgentInfo) -> Sent:
        said, pieces = [], []
        for part in (part for message in history for part in message.parts):
            if isinstance(part, messages.UserPromptPart):
                said.append(str(part.content))
                pieces += [_piece(*block) for block in _BLOCK.findall(said[-1])]
            elif isinstance(part, messages.ToolReturnPart | messages.RetryPromptPart):
                said.append(as_text(part.content))
                pieces += [("result", part.tool_name, said[-1])] if part.tool_name else []
        wanted = info.model_request_parameters.output_object
        return cls(
            "\n".join([info.instructions or "", *said]),
            pieces,
            Counter(source for kind, source, _ in pieces if kind == "result"),
            {tool.name: tool.parameters_json_schema for tool in info.function_tools},
            wanted.json_schema if wanted else _schema_in("\n".join(said)),
        )

    def of(self, kind: str) -> list[str]:
        return [text for own, _, text in self.pieces if own == kind]

    @property
    def values(self) -> dict[str, str]:
        results = self.of("result")
        return {source: text for _, source, text in self.pieces} | {
            "input": " ".join(self.of("user")),
            "given": " ".join(self.of("child")),
            "result": results[-1] if results else "",
            "results": " ".join(results),
        }


def _piece(kind: str, source: str, text: str) -> tuple[str, str, str]:
    """A call from earlier in the agent's work counts as one in this conversation."""
    if kind == "tool":
        return "result", unquote(source), text.partition("\n")[2]
    return kind, unquote(source), text


def _schema_in(text: str) -> dict[str, Any] | None:
    return next(filter(None, map(_checked, reversed(_SCHEMA.findall(text)))), None)


@lru_cache(256)  # a protocol sends the same few again and again, and the check costs more than the call
def _checked(written: str) -> dict[str, Any] | None:
    from jsonschema import Draft202012Validator, SchemaError

    with suppress(ValueError, SchemaError):
        Draft202012Validator.check_schema(schema := json.loads(written))
        return dict(schema)
    return None


def scripted(agent: str, script: Sequence[Line], harmless: Callable[[str], bool]) -> FunctionModel:
    """Follows the script. Where no line fits, a stand-in answers, which calls only `harmless` tools."""

    async def respond(history: list[messages.ModelMessage], info: AgentInfo) -> messages.ModelResponse:
        sent = Sent.read(history, info)
        # A lab's repetitions would otherwise all be the same run.
        seed = (info.model_settings or {}).get("seed", os.environ.get("MAWL_LAB_SEED"))
        mark = sha256(ascii((agent, str(seed), sent.text)).encode()).hexdigest()[:12]
        reply, delay = _follow(script, sent) or (_stand_in(agent, sent, mark, harmless), 0)
        await asyncio.sleep(delay)
        if isinstance(reply, str):
            return messages.ModelResponse([messages.TextPart(reply)], finish_reason="stop")
        calls = [messages.ToolCallPart(name, given, f"call_{mark}_{name}") for name, given in reply.items()]
        return messages.ModelResponse(calls, finish_reason="tool_call")

    return FunctionModel(respond, model_name=SCRIPTED)


def _phase(name: str) -> str:
    """How a prompt marks its task as this phase's."""
    return f'kind="task" source="{name}"'


def _follow(script: Sequence[Line], sent: Sent) -> tuple[Reply, float] | None:
    due: Counter[str] = Counter()  # the calls that the lines so far account for
    for line in script:
        found = re.search(line.when or "", sent.text)
        if not found or (line.phase and _phase(line.phase) not in sent.text):
            continue
        values = sent.values | found.groupdict("")
        if line.call:
            due.update(dict.fromkeys(line.call, line.times))
            if all(name in sent.offered and sent.calls[name] < due[name] for name in line.call):
                return _filled(line.call, values), line.delay
        elif isinstance(said := _filled(line.say, values), dict):
            if sent.schema is not None and not schema_violation(sent.schema, said):
                return as_text(said), line.delay
        elif sent.schema is None or line.phase:  # a line written for this very phase may break its format
            return said, line.delay
    return None


def _filled(value: Any, values: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    return _Placeholders(value).safe_substitute(values) if isinstance(value, str) else value


def _as_number(value: object) -> float:
    return value if isinstance(value, int | float) else 0


def _stand_in(agent: str, sent: Sent, mark: str, harmless: Callable[[str], bool]) -> Reply:
    """Calls each tool once, then replies. Each choice is an even draw, and its text holds no answer."""
    chance = Random(mark)
    request = " ".join(sent.of("user") or sent.of("child"))[:500]
    for name, parameters in sent.offered.items():
        if not sent.calls[name] and harmless(name):
            delegates = name.startswith(delegation_tool(""))
            words = (
                f"{agent} asks {name.removeprefix(delegation_tool(''))}: {request}" if delegates else request
            )
            return {name: sample_values.fill(parameters, chance, lambda _: words, all_keys=False)}  # noqa: B023
    if sent.schema is not None:
        value = sample_values.fill(sent.schema, chance, lambda key: f"{key} {chance.randbytes(6).hex()}")
        if isinstance(value, dict) and value.keys() >= set(_SCALE):
            value |= zip(_SCALE, sorted((value[end] for end in _SCALE), key=_as_number), strict=True)
        if isinstance(value, dict) and "verdict" in value and _phase("verify") in sent.text:
            value["verdict"] = "accept"  # or the run would fail on the toss of a coin
        return as_text(value)
    return f"Scripted reply {mark} from {agent}."
