"""Model calls."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, ClassVar

from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from opentelemetry.trace import Span

from mawl import gate, semconv
from mawl.gate import Kept, messages, native
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.adk import LAYER, SCOPE
from mawl_instrumentations.adk.tools import carries_answer

Responses = AsyncGenerator[LlmResponse, None]
OPERATION = "generate_content"


@dataclass(kw_only=True, eq=False)
class Request(gate.ModelCall):
    request: LlmRequest
    on_openai: bool

    layer: ClassVar[str] = LAYER

    def given(self) -> object:
        instruction = self.request.config.system_instruction
        parts = messages.content_parts(messages.field(instruction, "parts") or instruction)
        system = [messages.message("system", parts)] if parts else []
        return gate.History(self.request.contents, _message, system)

    def offered(self) -> Sequence[str]:
        return list(self.request.tools_dict)

    def output_tools(self) -> Sequence[str]:
        return [name for name, tool in self.request.tools_dict.items() if carries_answer(tool)]

    def read(self, result: list[LlmResponse]) -> gate.Outcome:
        whole = [response for response in result if not response.partial]
        used = next((r.usage_metadata for r in reversed(result) if r.usage_metadata), None)
        said = [_message(r.content, r.finish_reason and r.finish_reason.lower()) for r in whole if r.content]
        outcome = messages.reply(said, gate.billing.gemini(used))
        outcome.error = next((str(response.error_code) for response in whole if response.error_code), None)
        return outcome

    def dump(self, result: list[LlmResponse]) -> object:
        return [response.model_dump(exclude_none=True) for response in result]

    def load(self, data: Any) -> list[LlmResponse]:
        return [LlmResponse.model_validate(response) for response in data]

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not self.on_openai:
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def own_span(self) -> Span | None:
        return native.current(SCOPE, OPERATION)


def _message(content: Any, finish_reason: str | None = None) -> messages.Message:
    parts = list(_parts(content))
    if any(part["type"] == "tool_call_response" for part in parts):
        return messages.message("tool", parts)
    return messages.message("assistant" if content.role == "model" else "user", parts, finish_reason)


def _parts(content: Any) -> Iterator[messages.Part]:
    for part in content.parts or ():
        if asked := part.function_call:
            yield messages.tool_call(asked.id, asked.name, asked.args)
        elif answered := part.function_response:
            yield messages.tool_response(answered.id, answered.response, messages.field(answered, "parts"))
        elif part.text is not None:
            yield (messages.reasoning if part.thought else messages.text)(part.text)
        else:
            held = {name: value for name, value in vars(part).items() if value is not None}
            yield messages.attachment(min(held, default="empty"), held)


async def _gated(call: Request, responses: Responses) -> Responses:
    """ADK ends its span and runs tools as soon as it has the reply, so the call must be over by then."""
    for tool in call.request.config.tools or ():
        for kind, setting in vars(tool).items():
            if setting is not None and kind != "function_declarations":
                gate.unseen(f"ADK's {kind} tool, which runs at the provider", hosted=kind)
    reply: list[LlmResponse] = []
    if call.streamed:
        async with aclosing(gate.astream(call, lambda: responses, Kept())) as stream:
            async for response in stream:
                if reply or (response.finish_reason and not response.partial):
                    reply.append(response)
                else:
                    yield response
    else:
        reply = await gate.arun(call, lambda: _all(responses))
    for response in reply:
        yield response


async def _all(responses: Responses) -> list[LlmResponse]:
    return [response async for response in responses]


def _respond(
    proceed: Proceed, response_generator: Responses, invocation_context: Any, llm_request: LlmRequest
) -> Any:
    if invocation_context.run_config.support_cfc:
        gate.unseen("the model's side of an ADK live session")
        return proceed()
    call = Request(
        llm_request.model or "unknown",
        streamed=invocation_context.run_config.streaming_mode == StreamingMode.SSE,
        attributes={semconv.OPERATION: OPERATION},
        request=llm_request,
        on_openai=getattr(response_generator, "__qualname__", "").startswith(("OpenAI", "LiteLlm")),
    )
    return proceed(response_generator=_gated(call, response_generator))


class Delegated(gate.ModelCall):
    @property
    def layer(self) -> str:  # type: ignore[override]
        return f"{LAYER}.{id(self)}"  # each try joins the one call


def _generate(proceed: Proceed, llm_request: LlmRequest) -> Any:
    """A model that wraps others, as `FallbackModel` does, may pass the request on under another name."""
    name = llm_request.model
    if name and any(call.name != name for call in gate.current_layers(Request)):
        return _decided_again(Delegated(name), proceed)
    return proceed()


async def _decided_again(call: gate.ModelCall, proceed: Proceed) -> Responses:
    await gate.abegin(call)  # it joins the open call, and so has nothing to end
    async with aclosing(proceed()) as responses:
        async for response in responses:
            yield response


def install(patch: Patcher) -> None:
    patch.intercept("google.adk.flows.llm_flows.base_llm_flow:BaseLlmFlow._run_and_handle_error", _respond)
    patch.intercept_overrides(BaseLlm, "generate_content_async", _generate)
