"""Recognises a tool result that reports an error, on a span whose status says that all went well.

The step's own outcome is left as recorded, since a policy was told of a success and must decide alike again.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from mawl.evaluation.words import recorded_output

if TYPE_CHECKING:
    from mawl.traces.model import Step

ERROR_RESULT = "an error in its result"  # stands where an `error.type` would

_OPENING = 160  # characters
_TOPICS = "handling|logging|reporting|tracking|monitoring|checking|correcting|budgeting"
_ERROR = re.compile(
    rf"""\W{{0,4}}(?:
        (?:[\w.]+\.)?[A-Z]\w+(?:Error|Exception)(?::\s|\(|$)                     # ValueError: ...
      | (?i:
          (?:(?:tool|api|http|fatal|internal|server|unexpected|validation|execution|connection)\ ){{0,2}}
          (?:error|exception|failed|failure|fatal)
          (?:\*\*)?(?:[:!\]>]|\ [-(]|(?:\ code:?)?\ \d{{3}}\b)(?![\s*]*(?:0|none|null|false)\b)
        | error\.?$
        | error\ (?:while|when|during|occurred|in\ (?:tool|call)|(?!{_TOPICS})[a-z]+ing)\b
        | an\ (?:\w+\ )?(?:error|exception)\ (?:has\ )?occurred
        | traceback\ \(most\ recent
        | (?:failed\ to|unable\ to|could\ not)\ (?!find|locate)[a-z]
        | (?:tool\ call|tool\ execution|request|command|operation)\ failed\b
      ))""",
    re.VERBOSE,
)
_HINTS = ("error", "fail", "false", "exception", "traceback", "unable", "could not")
_ENVELOPE = frozenset({"code", "detail", "details", "message", "ok", "reason", "status", "success", "type"})


def returned_error(step: Step) -> bool:
    """Whether a step is a tool call that succeeded by its status, and failed by its result."""
    if step.kind != "tool" or step.outcome != "ok" or (recorded := recorded_output(step)) is None:
        return False
    if type(recorded) is str and recorded[:1] in "{[":
        # Parsing every result would cost more than all the rules together.
        opening = recorded[:_OPENING].lower()
        for hint in _HINTS:
            if hint in opening:
                break
        else:
            return False
    return not step.plumbing and not (step.delegation and step.delegation.child) and _is_error(step.output)


def _is_error(result: Any) -> bool:
    for _ in range(4):  # frameworks and MCP wrap what a tool returns
        match result:
            case str():
                return _ERROR.match(result[:_OPENING].strip()) is not None
            case dict() if _is_error_object(result):
                return True
            case [{"type": "text", "text": inner}] | [{"type": "text", "content": inner}]:
                result = inner
            case {"type": "tool", "content": inner} | {"content": [{"type": "text", "text": inner}]}:
                result = inner
            case dict() if len(result) == 1 and result.keys() <= {"content", "output", "result", "text"}:
                [result] = result.values()
            case _:
                break
    return False


def _is_error_object(result: dict[str, Any]) -> bool:
    get = result.get
    if get("isError") is True or get("is_error") is True or get("success") is False:
        return True
    stated = [key for key, value in result.items() if value not in (None, "", [], {})]
    # A record that was looked up, such as a job's, may hold an error of its own after its id.
    first = next((key for key in stated if key not in _ENVELOPE), None)
    if first in ("error", "error_message"):
        said = result[first]
        return said is True or type(said) is dict or (type(said) is str and said.lower() != "none")
    return get("status") == "error" and "status" in stated[:1]
