"""The OpenTelemetry GenAI conventions, old and new. Most other dialects are these with a difference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mawl import semconv as sc
from mawl.traces.dialects.content import set_output
from mawl.traces.dialects.steps import delegate, fail, new_step
from mawl.traces.dialects.values import (
    first,
    mapping,
    message,
    numbered,
    parsed,
    same_name,
    text,
    tool_names,
    usage,
)
from mawl.traces.model import Step, Usage
from mawl.traces.span import CLIENT, Span
from mawl.traces.trace import Trace
from mawl.usage import Usage as Billed

_DEFINITIONS = "gen_ai.tool.definitions"
_OLD_INPUT_TOKENS, _OLD_OUTPUT_TOKENS = "gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"
_CACHE_READ = (
    sc.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
)
_CACHE_WRITE = (
    sc.CACHE_WRITE_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
)
_COST = (
    sc.COST_USD,
    "gen_ai.usage.cost",
    "gen_ai.usage.total_cost",
    "gen_ai.cost.total_cost",
    "operation.cost",
)
_DETAILS = {
    key: name
    for key, name in zip(sc.USAGE, Billed._fields, strict=True)
    if key not in (sc.INPUT_TOKENS, sc.OUTPUT_TOKENS, sc.CACHE_READ_TOKENS, sc.CACHE_WRITE_TOKENS)
}
_RARER_USAGE = {_OLD_INPUT_TOKENS, _OLD_OUTPUT_TOKENS, *_CACHE_READ, *_CACHE_WRITE, *_COST, *_DETAILS}
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read(span: Span, trace: Trace) -> Step | None:
    operation = span.attributes.get(sc.OPERATION)
    if type(operation) is str and operation in _OPERATIONS:
        return _OPERATIONS[operation](span)
    if operation == sc.EMBEDDINGS and sc.POLICY_DECISION in span.attributes:  # budgets count these
        return model(span)
    operation = _implied_operation(span) if operation is None else _nearest_operation(str(operation), span)
    return _OPERATIONS[operation](span) if operation else None


def workflow(span: Span) -> Step:
    name = first(span.attributes, "gen_ai.workflow.name", sc.AGENT_NAME)
    return new_step("workflow", name or _subject(span), span)


def agent(span: Span) -> Step:
    attributes = span.attributes
    if span.name == "Agent workflow" and sc.AGENT_NAME not in attributes:  # the OpenAI Agents SDK's trace
        return workflow(span)
    given, produced = _messages(span)
    step = new_step("agent", attributes.get(sc.AGENT_NAME) or _subject(span), span, given, produced)
    if offered := attributes.get(_DEFINITIONS) or attributes.get("gen_ai.agent.tools"):
        step.offered = tool_names(offered)
    return step


def tool(span: Span) -> Step:
    get = span.attributes.get
    given, result = get(sc.TOOL_ARGUMENTS), get(sc.TOOL_RESULT)
    if given is None and result is None:
        given, result = get("gen_ai.tool.args"), get("gen_ai.output")  # any-agent's
    step = new_step("tool", get(sc.TOOL_NAME) or _subject(span), span, given, result)
    step.call_id = text(get(sc.TOOL_CALL_ID))
    if result is not None:
        _read_error_flag(step, result)
    if target := get(sc.TRANSFER_TARGET):
        passes_control = get(sc.TRANSFER_MODE) == sc.PASS_CONTROL
        delegate(step, str(target), "pass_control" if passes_control else "return_to_caller")
    return step


def handoff(span: Span) -> Step:
    step = new_step("tool", "handoff", span)
    target = text(span.attributes.get("gen_ai.handoff.to_agent"))
    delegate(step, target if target and target != "unknown" else "", "pass_control")
    if not (step.error or step.error_message):  # the SDK's instrumentor gives every hand-off the status ERROR
        step.outcome = "ok"
    return step


def set_result(step: Step, result: Any) -> None:
    set_output(step, result)
    _read_error_flag(step, result)


def _read_error_flag(step: Step, result: Any) -> None:
    if type(result) is not str or 'rror"' in result:  # spares nearly every result from being parsed
        output = mapping(step.output)
        if output.get("isError") is True or output.get("is_error") is True:
            fail(step)


def model(span: Span) -> Step:
    attributes = span.attributes
    get = attributes.get
    given, produced = _messages(span)
    step = new_step("model", get(sc.REQUEST_MODEL) or get(sc.RESPONSE_MODEL), span, given, produced)
    step.provider = text(get(sc.PROVIDER_NAME) or get("gen_ai.system"))
    if _RARER_USAGE.isdisjoint(attributes):
        step.usage = usage(get(sc.INPUT_TOKENS), get(sc.OUTPUT_TOKENS))
    else:
        step.usage = _usage(attributes)
    if _DEFINITIONS in attributes:
        step.offered = tool_names(attributes[_DEFINITIONS])
    return step


_OPERATIONS: dict[str, Callable[[Span], Step]] = {
    sc.INVOKE_WORKFLOW: workflow,
    sc.INVOKE_AGENT: agent,
    sc.EXECUTE_TOOL: tool,
    sc.CHAT: model,
    "generate_content": model,
    "text_completion": model,
    "call_llm": model,
    "agent_handoff": handoff,
}


def _nearest_operation(written: str, span: Span) -> str:
    """An operation that is spelled another way, or that the conventions do not list."""
    operation = same_name(written)
    if operation in _OPERATIONS:
        return operation
    if operation.startswith("invoke_"):  # a swarm, a graph or a runner
        return sc.INVOKE_WORKFLOW
    answered = first(span.attributes, sc.OUTPUT_TOKENS, _OLD_OUTPUT_TOKENS)
    generates = operation.startswith("chat_") or (answered and sc.REQUEST_MODEL in span.attributes)
    return sc.CHAT if generates else ""


def _implied_operation(span: Span) -> str:
    """Spans from before `gen_ai.operation.name` was required."""
    attributes = span.attributes
    if (word := span.name.partition(" ")[0]) in (sc.INVOKE_AGENT, sc.INVOKE_WORKFLOW, sc.EXECUTE_TOOL):
        return word
    if sc.TOOL_NAME in attributes:
        return sc.EXECUTE_TOOL
    if sc.REQUEST_MODEL in attributes and "embed" not in span.name.lower():
        answered = first(attributes, sc.INPUT_TOKENS, _OLD_INPUT_TOKENS, sc.RESPONSE_MODEL) is not None
        return sc.CHAT if answered or span.kind == CLIENT or span.failed else ""
    return ""


def _subject(span: Span) -> str:
    """The second half of a name such as `invoke_agent billing`."""
    operation, _, subject = span.name.partition(" ")
    return subject if subject and operation.startswith(("invoke_", "execute_")) else span.name


def _usage(attributes: dict[str, Any]) -> Usage | None:
    return usage(
        first(attributes, sc.INPUT_TOKENS, _OLD_INPUT_TOKENS),
        first(attributes, sc.OUTPUT_TOKENS, _OLD_OUTPUT_TOKENS),
        first(attributes, *_CACHE_READ),
        first(attributes, *_CACHE_WRITE),
        first(attributes, *_COST),
        **{name: attributes[key] for key, name in _DETAILS.items() if key in attributes},
    )


def _messages(span: Span) -> tuple[Any, Any]:
    given, produced = span.attributes.get(sc.INPUT_MESSAGES), span.attributes.get(sc.OUTPUT_MESSAGES)
    if given is None and produced is None and span.scope != sc.SCOPE:
        given, produced = messages_in_events(span)
        given = given or _flattened(span, "gen_ai.prompt")
        produced = produced or _flattened(span, "gen_ai.completion") or span.attributes.get("gen_ai.output")
    return given, produced


def messages_in_events(span: Span) -> tuple[Any, Any]:
    """Input and output, from the span events of any generation of the conventions."""
    given: list[Any] = []
    produced: list[Any] = []
    whole: dict[str, Any] = {}
    for name, fields in span.events:
        if name in _ROLES:
            given.append(message(_ROLES[name], [parsed(first(fields, "content", "gen_ai.event.content"))]))
        elif name == "gen_ai.choice":
            content = parsed(first(fields, "message", "content", "gen_ai.event.content"))
            produced.append(message("assistant", [mapping(content).get("content", content)]))
        elif name.startswith("gen_ai."):
            whole.update(fields)
    return (
        first(whole, sc.INPUT_MESSAGES, "gen_ai.prompt") or given or None,
        first(whole, sc.OUTPUT_MESSAGES, "gen_ai.completion") or produced or None,
    )


def _flattened(span: Span, key: str) -> Any:
    if f"{key}.0.role" not in span.attributes and f"{key}.0.content" not in span.attributes:
        return span.attributes.get(key)
    return [
        message(
            one.get("role"),
            [one.get("content")],
            [(call.get("name"), call.get("arguments")) for call in numbered(one, "tool_calls.")],
        )
        for one in numbered(span.attributes, f"{key}.")
    ]
