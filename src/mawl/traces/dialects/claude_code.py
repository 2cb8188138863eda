"""Claude Code and the Claude Agent SDK. A tool call is three spans, and a sub-agent has none."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_part_of_input
from mawl.traces.dialects.steps import delegate, fail, new_step
from mawl.traces.dialects.values import count, text, usage
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MARKER = "span.type"


def read(span: Span, trace: Trace) -> Step | None:
    match span.name:
        case "claude_code.interaction":
            return new_step("agent", "claude-code", span, span.attributes.get("user_prompt"))
        case "claude_code.llm_request":
            return _model(span)
        case "claude_code.tool":
            return _tool(span, trace)
    return None if span.name.startswith("claude_code.") else genai.read(span, trace)


def _failed(span: Span) -> bool:
    return span.attributes.get("success") in (False, "false")


def _model(span: Span) -> Step:
    get = span.attributes.get
    step = genai.model(span)
    step.name = (text(get("model")) or step.name).partition("[")[0] or step.name  # `[1m]` is a context size
    if (uncached := count(get("input_tokens"))) is not None:
        read, written = count(get("cache_read_tokens")), count(get("cache_creation_tokens"))
        step.usage = usage(uncached + (read or 0) + (written or 0), get("output_tokens"), read, written)
    if _failed(span):
        fail(step, text(get("status_code")) or "error", get("error"))
    return step


def _tool(span: Span, trace: Trace) -> Step:
    get = span.attributes.get
    step = new_step("tool", get("tool_name"), span)
    step.call_id = text(get("tool_use_id"))
    if command := get("full_command"):
        set_input(step, {"command": command})
    elif path := get("file_path"):
        set_part_of_input(step, {"file_path": path})
    for phase in trace.children(span):
        if phase.name == "claude_code.tool.blocked_on_user" and phase.attributes.get("decision") == "reject":
            step.outcome = "denied"
        elif phase.name == "claude_code.tool.execution" and _failed(phase):
            fail(step, message=phase.attributes.get("error"))
    if step.name in ("Agent", "Task"):
        delegate(step, text(get("subagent_type")) or "subagent", "return_to_caller")
    return step
