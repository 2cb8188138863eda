"""Pydantic AI's runs, requests and tool calls, as the gate's calls."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, ModelRetry
from pydantic_ai import messages as native
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ToolFailed
from pydantic_ai.models import ModelRequestContext

from mawl import gate, semconv
from mawl.gate import PolicyDenied, messages

LAYER = "pydantic_ai"


def _native_span(operation: str) -> trace.Span | None:
    """With its own instrumentation on, Pydantic AI has just opened a span for this very call."""
    span = trace.get_current_span()
    attributes = getattr(span, "attributes", None) or {}
    is_ours = messages.field(span, "instrumentation_scope", "name") == "pydantic-ai"
    taken = semconv.INPUT_DIGEST in attributes
    return span if is_ours and not taken and attributes.get(semconv.OPERATION) == operation else None


class Run(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.output, paused=isinstance(result.output, DeferredToolRequests))

    def dump(self, result: Any) -> object:
        return result.output

    def own_span(self) -> trace.Span | None:
        return _native_span(semconv.INVOKE_AGENT)


class Tool(gate.ToolCall):
    layer = LAYER
    function: object = None

    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise ToolFailed(str(denied)) from denied  # ModelRetry would end the run at the second denial

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.return_value if isinstance(result, native.ToolReturn) else result)

    def types(self) -> Iterable[object]:
        return self.function, native.ToolReturn, native.MultiModalContent, native.ModelRequestPart

    def own_span(self) -> trace.Span | None:
        return _native_span(semconv.EXECUTE_TOOL)


class ToolFunction(Tool):
    layer = f"{LAYER}.function"


class OutputFunction(Tool):
    def refuse(self, denied: PolicyDenied) -> NoReturn:
        raise ModelRetry(str(denied)) from denied  # the only error here that the model gets to see


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    context: ModelRequestContext

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        history = self.context.messages
        instructions = messages.field(history[-1], "instructions") if history else None
        system = [messages.message("system", [messages.text(instructions)])] if instructions else []
        return gate.History(history, _translate, system)

    def offered(self) -> Sequence[str]:
        parameters = self.context.model_request_parameters
        return [tool.name for tool in (*parameters.function_tools, *parameters.output_tools)]

    def switch(self, model: str) -> bool:
        if named := "_model_name" in vars(self.context.model):
            self.context.model = copy.copy(self.context.model)
            vars(self.context.model)["_model_name"] = model
        return named

    def instruct(self, text: str) -> bool:
        sent = self.context.model_request_parameters
        parts = [*(sent.instruction_parts or ()), native.InstructionPart(text)]
        self.context.model_request_parameters = replace(sent, instruction_parts=parts)
        return True

    def read(self, result: native.ModelResponse) -> gate.Outcome:
        used = result.usage
        usage = gate.Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens or None)
        return messages.reply(
            list(_translate(result)),
            usage if used.input_tokens or used.output_tokens else None,  # zero is its word for unknown
            model=result.model_name,
            response_id=result.provider_response_id,
        )

    def own_error(self, error: Exception, status: int | None) -> Exception:
        return (
            ModelHTTPError(status, self.name, str(error)) if status else ModelAPIError(self.name, str(error))
        )

    def dump(self, result: native.ModelResponse) -> object:
        return native.ModelMessagesTypeAdapter.dump_python([result], mode="json")[0]

    def load(self, data: Any) -> native.ModelMessage:
        return native.ModelMessagesTypeAdapter.validate_python([data])[0]

    def own_span(self) -> trace.Span | None:
        return _native_span(semconv.CHAT)


def _translate(item: native.ModelMessage) -> Iterator[messages.Message]:
    if isinstance(item, native.ModelResponse):
        yield messages.message("assistant", map(_said, item.parts), item.finish_reason)
        return
    for part in item.parts:
        content = messages.field(part, "content")
        if call_id := messages.field(part, "tool_call_id"):
            yield messages.message("tool", [messages.tool_response(call_id, content)])
        elif content is not None:  # the others are the framework's own bookkeeping
            role = "system" if isinstance(part, native.SystemPromptPart) else "user"
            yield messages.message(role, messages.content_parts(content))


def _said(part: native.ModelResponsePart) -> messages.Part:
    if isinstance(part, native.TextPart):
        return messages.text(part.content)
    if isinstance(part, native.ThinkingPart):
        return messages.reasoning(part.content)
    if isinstance(part, native.BaseToolCallPart):
        return messages.tool_call(part.tool_call_id, part.tool_name, part.args)
    return {"type": part.part_kind}


def task_of(prompt: object, history: Sequence[native.ModelMessage]) -> object:
    """A hand-off brings no prompt, only the conversation, so its task is what the user last said."""
    said = (
        part.content for item in history for part in item.parts if isinstance(part, native.UserPromptPart)
    )
    return prompt if prompt is not None else [None, *said][-1]
