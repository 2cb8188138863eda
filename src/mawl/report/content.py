"""A step's captured content as a person reads it, and why any of it is missing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from mawl import semconv as sc
from mawl.content.markers import is_cut, is_redacted
from mawl.evaluation.words import recorded_input, recorded_output
from mawl.report.data import as_text, encode
from mawl.report.phrases import clean_lines
from mawl.traces.dialects.mawl import wrote
from mawl.traces.model import Run, Step

_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # an amount keeps every digit, as in 3.10
_DEEPEST = 12  # levels of JSON that are indented
_SPARE_FRAMES = 60  # of the stack, for what comes between reading a value and writing it
_BOOKKEEPING = frozenset({"role", "name", "finish_reason", "parts", "content", "tool_call_id"})


class Absence(NamedTuple):
    """Why a step shows no content, in a few words, and how to get it."""

    reason: str
    advice: str


NOT_ASKED_FOR = Absence(
    "Left out of this page",
    "The trace holds arguments, results or messages. To see them, add `--content` to `mawl evaluate` or "
    "`mawl serve`.",
)
CAPTURE_OFF = Absence(
    "Not captured",
    "Capture was off, so the spans hold no arguments, results or messages. Run the app again with "
    "`MAWL_CAPTURE=content`, and show that run with `--content`.",
)
OTHER_TRACER = Absence(
    "Not recorded by its tracer",
    "Another instrumentor wrote these spans, and put no content on them. Turn on its content capture, or run "
    "the app with `MAWL_CAPTURE=content mawl run`, and show that run with `--content`.",
)
UNSEEN = Absence(
    "Not seen by mawl",
    "Capture was on, but mawl was not shown the messages of some model calls, such as those for embeddings.",
)
_REDACTED = (
    "[REDACTED] stands for a secret, which was never written. If it is no secret, exempt it with "
    "`mawl.Redaction(exempt_fields=[...])` and run the app again."
)
_HIDDEN = "The tracer or a backend hid a value, or kept only part of it. Its own settings decide that."
_CUTS = {
    r"\d+ more (?:bytes|items)": "A value was cut at the capture limit. To record all of it, raise "
    "`max_content_bytes` in `mawl.instrument()`, or use `mawl run --record`.",
    r"\d+ bytes, sha256 ": "A picture, a sound or another binary is recorded only as its size and digest.",
    r"what span \w+ of run ": "Earlier messages are stored with the run that the marker names. Read both "
    "runs together, as `conversation:ID` does, to see them.",
    r"[^\]]{1,60} #\w+\]": "A value was too large or too deep to read whole, at any capture level.",
}


class Part(NamedTuple):
    label: str  # such as "calls lookup_order"; empty for what was simply said
    value: Any


class Message(NamedTuple):
    role: str  # empty for a value that is no message, such as a tool's arguments
    parts: list[Part]
    number: int | None = None  # among the messages of one agent run's model calls


class Repeated(NamedTuple):
    """Messages that an earlier model call of the same agent run has shown."""

    numbers: list[int]
    last_shown: Step


class Transcript:
    """Gives the content of a run's steps in order. A model is sent its whole history with every call, so
    each message is given once, or a long run's would grow with the square of its length.
    """

    def __init__(self) -> None:
        self._shown: dict[Step | None, dict[str, tuple[int, Step]]] = {}

    def sides(self, step: Step) -> dict[str, list[Message | Repeated]]:
        """What the step was given and what came of it, by heading."""
        given, produced = _value(recorded_input(step)), _value(recorded_output(step))
        sides: dict[str, Iterable[Message | Repeated]]
        if step.kind == "model":
            sides = {
                "Input": self._once(step, _instructions(step) + _messages(given), is_input=True),
                "Output": self._once(step, _messages(produced), is_input=False),
            }
        elif step.kind in ("tool", "mcp"):
            sides = {"Arguments": _plain(given), "Result": _plain(produced)}
        else:
            sides = {"Input": map(_message, _messages(given)), "Output": map(_message, _messages(produced))}
        sides["Error message"] = _plain(step.error_message)
        return {heading: shown for heading, side in sides.items() if (shown := list(side))}

    def _once(self, step: Step, said: list[Any], *, is_input: bool) -> Iterator[Message | Repeated]:
        shown = self._shown.setdefault(step.agent, {})
        keys = list(map(_key, said))
        # A reply, and the last message that it answers, are shown even if the same was said before.
        history = len(said) - 1 if is_input else 0
        known = [at < history and key in shown for at, key in enumerate(keys)]
        for is_known, places in groupby(range(len(said)), known.__getitem__):
            if is_known:
                earlier = [shown[keys[at]] for at in places]
                yield Repeated([number for number, _ in earlier], earlier[-1][1])
            else:
                for at in places:
                    yield _message(said[at], shown.setdefault(keys[at], (len(shown), step))[0])


def _key(said: Any) -> str:
    """Equal for a reply, and for that reply when the model is sent it again."""
    if isinstance(said, dict):
        said = {key: value for key, value in said.items() if key != "finish_reason"}
    return encode(said)


def _value(recorded: Any) -> Any:
    """What a JSON text holds. Other text stays as it is, and so does JSON that is too deep to write out."""
    if isinstance(recorded, str) and recorded.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            value = _decode(recorded)
            encode(reduce(lambda inner, _: [inner], range(_SPARE_FRAMES), value))
            return value
    return recorded


def _instructions(step: Step) -> list[Any]:
    """Other instrumentors keep the system prompt apart from the messages."""
    parts = _value(step.attributes.get(sc.SYSTEM_INSTRUCTIONS))
    return [{"role": "system", "parts": parts}] if parts else []


def _plain(value: Any) -> list[Message]:
    return [] if value is None else [Message("", [Part("", value)])]


def _messages(value: Any) -> list[Any]:
    """The items of a conversation, such as messages and the marker of a cut. Any other value is one item."""
    said = value.get("messages") if isinstance(value, dict) else value
    if not (isinstance(said, list) and any(map(_is_message, said))):
        return [] if value is None else [value]
    rest = said is not value and {key: item for key, item in value.items() if key != "messages" and item}
    return [*said, rest] if rest else said


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and ("parts" in value or "content" in value)


def _message(said: Any, number: int | None = None) -> Message:
    if not _is_message(said):
        return Message("", [Part("", said)], number)
    blocks = [said.get("content"), said.get("parts")]
    flat = [
        one for block in blocks for one in (block if isinstance(block, list) else [block]) if one is not None
    ]
    parts = [part for block in flat for part in _parts(block)]
    parts += [Part(str(key), value) for key, value in said.items() if value and key not in _BOOKKEEPING]
    return Message(" · ".join(str(word) for word in (said["role"], said.get("name")) if word), parts, number)


def _parts(block: Any) -> list[Part]:
    """One block of a message, in the shape of the GenAI conventions, OpenAI or Gemini. Others stay JSON."""
    match block:
        case {"type": "text", "content": text} | {"text": str(text)}:
            return [Part("", _value(text))]
        case {"type": "reasoning", "content": text}:
            return [Part("reasoning", text)]
        case {"type": "tool_call", "name": name, "arguments": given} | {
            "function_call": {"name": name, "args": given}
        }:
            return [Part(f"calls {name}", _value(given))]
        case (
            {"type": "tool_call_response", "response": result}
            | {"type": "tool_call_response", "result": result}
            | {"function_response": {"response": result}}
        ):
            attached = [Part("attached", block["source"])] if block.get("source") else []
            return [Part("result", _value(result)), *attached]
        case {"type": _} if len(block) == 1:  # stands for a tool call that the message has beside it
            return []
    return [Part("", block)]


def readable(value: Any) -> str:
    """Text with its line breaks, or indented JSON in whose strings a line break is one too."""
    return clean_lines(value if isinstance(value, str) else _indented(value, "\n"))


def _indented(value: Any, newline: str) -> str:
    inner = newline + "  "
    if isinstance(value, str):
        return '"' + inner.join(encode(line)[1:-1] for line in re.split(r"\r?\n", value)) + '"'
    if not value or len(newline) > 2 * _DEEPEST or not isinstance(value, dict | list):
        return encode(value)
    if isinstance(value, list):
        return "[" + ",".join(inner + _indented(item, inner) for item in value) + newline + "]"
    members = (f"{inner}{encode(str(key))}: {_indented(item, inner)}" for key, item in value.items())
    return "{" + ",".join(members) + newline + "}"


def _has_content(step: Step) -> bool:
    return recorded_input(step) is not None or recorded_output(step) is not None


def absence(step: Step, asked_for: bool) -> Absence | None:
    """Why a step shows no content. None if it shows some, or had none to record."""
    if _has_content(step) or (step.error_message and not wrote(step)):
        return None if asked_for else NOT_ASKED_FOR
    if step.kind == "workflow" or step.plumbing or step.inferred:
        return None
    if sc.CAPTURE in step.attributes:
        return UNSEEN if step.kind == "model" else None
    return CAPTURE_OFF if wrote(step) else OTHER_TRACER


def absences(run: Run, asked_for: bool) -> list[Absence]:
    """Those to state once for a whole run. Few tracers put content on every kind of span, so that another's
    lacks some is worth saying only if all do.
    """
    found = dict.fromkeys(filter(None, (absence(step, asked_for) for step in run.steps)))
    if any(map(_has_content, run.steps)):
        found.pop(OTHER_TRACER, None)
    return list(found)


def omissions(step: Step) -> list[str]:
    """What was taken out of the content that a step does have, and how to get it."""
    given, produced = recorded_input(step), recorded_output(step)
    text = " ".join(map(as_text, (given, produced, step.error_message)))
    said = [_REDACTED] if is_redacted(text) else []
    if is_cut(text):
        said += [why for marker, why in _CUTS.items() if re.search(rf"\[CUT: {marker}", text)]
    if wrote(step):  # an SDK's or a backend's limit on attributes leaves JSON without its end, and no marker
        texts = [value for value in (given, produced) if isinstance(value, str)]
        lost = any(one.startswith(('{"', '[{"')) and not one.rstrip().endswith(("}", "]")) for one in texts)
    else:  # another tracer's value that cannot be compared is a placeholder, or has lost a part
        sides = (given, step.input_key), (produced, step.output_key)
        lost = not said and any(value is not None and key is None for value, key in sides)
    return [*said, _HIDDEN] if lost else said
