"""The Vercel AI SDK. One `generateText` or `streamText` is a loop of model and tool calls: an agent run."""

from __future__ import annotations

from mawl.traces.dialects import genai
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import new_step
from mawl.traces.dialects.values import first, items, mapping, message, text, tool_names, usage
from mawl.traces.model import Step
from mawl.traces.span import Span
from mawl.traces.trace import Trace

OPERATION = "ai.operationId"

_LOOPS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_ANSWER = ("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")


def read(span: Span, trace: Trace) -> Step | None:
    attributes = span.attributes
    operation = str(attributes[OPERATION])
    if operation in _LOOPS:
        name = attributes.get("ai.telemetry.functionId") or operation.removeprefix("ai.")
        return new_step("agent", name, span, attributes.get("ai.prompt"), first(attributes, *_ANSWER))
    if operation == "ai.toolCall":
        step = new_step("tool", attributes.get("ai.toolCall.name"), span)
        step.call_id = text(attributes.get("ai.toolCall.id"))
        set_input(step, first(attributes, "ai.toolCall.args", "ai.toolCall.input"))
        genai.set_result(step, first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
        return step
    return _model(span) if operation.endswith((".doGenerate", ".doStream")) else None


def _model(span: Span) -> Step:
    attributes = span.attributes
    step = genai.model(span)
    step.name = text(attributes.get("ai.model.id")) or step.name
    if provider := text(attributes.get("ai.model.provider")):
        step.provider = provider.partition(".")[0]  # as in `openai.chat`
    given = first(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens")
    produced = first(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens")
    step.usage = usage(given, produced, attributes.get("ai.usage.cachedInputTokens")) or step.usage
    step.offered = tool_names(attributes.get("ai.prompt.tools"))
    set_input(step, attributes.get("ai.prompt.messages"))
    calls = [
        (call.get("toolName"), first(call, "input", "args"))
        for call in map(mapping, items(attributes.get("ai.response.toolCalls")))
    ]
    if (answer := first(attributes, *_ANSWER)) or calls:
        set_output(step, [message("assistant", [answer], calls)])
    return step
