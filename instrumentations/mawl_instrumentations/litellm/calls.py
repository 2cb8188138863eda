"""A request to LiteLLM as a model call."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import litellm
from litellm._version import version
from litellm.types.utils import ModelResponseStream

from mawl import gate, semconv
from mawl.gate import field, listed, messages
from mawl.patching import release
from mawl_instrumentations.clients import Json
from mawl_instrumentations.openai.apis import Chat
from mawl_instrumentations.overlays import with_instructions

# From this release until the details had a count of cache writes, the prompt's count left them out.
_WRITES_APART = release(version) >= release("1.66")


@dataclass(eq=False, kw_only=True)
class Request(gate.ModelCall):
    layer = "litellm"
    asked: Json  # the function's arguments, with which it is then called

    def sent_as(self) -> gate.ModelCall | None:
        """The call under the name that the provider gets, if that is another. Rules hold for both."""
        name, provider = model_and_provider(self.asked)
        return None if name == self.name else _Routed(name, provider, operation=self.operation)

    def switch(self, model: str) -> bool:
        """A name without a provider goes to the same provider as before."""
        before, after = (name.partition("/")[0] for name in (str(self.asked.get("model")), model))
        keeps = before in litellm.provider_list and after not in litellm.provider_list
        self.asked["model"] = f"{before}/{model}" if keeps else model
        return True

    def dump(self, result: Any) -> object:
        return result.model_dump(warnings=False)

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if status:
            kind = litellm.AuthenticationError if status < 500 else litellm.InternalServerError
        else:
            kind = litellm.Timeout if isinstance(error, TimeoutError) else litellm.APIConnectionError
        return kind(message=str(error), model=self.name, llm_provider=self.provider or "")  # type: ignore[no-any-return]


class _Routed(gate.ModelCall):
    @property
    def layer(self) -> str:  # type: ignore[override]
        return f"litellm.routed.{id(self)}"  # each attempt joins the call, however many there are


class Completion(Request):
    def given(self) -> object:
        return gate.History(listed(self.asked.get("messages")), messages.from_chat)

    def offered(self) -> list[str]:
        return messages.tool_names(self.asked.get("tools") or self.asked.get("functions"))

    def tool_choice(self) -> object:
        return self.asked.get("tool_choice")

    def hosted(self) -> Iterator[tuple[str, object]]:
        if self.asked.get("web_search_options") is not None:
            yield "web_search", None
        for tool in listed(self.asked.get("tools")):
            if str(field(tool, "type")).startswith(("code_", "mcp", "web_")):
                yield str(field(tool, "name") or field(tool, "type")), tool
            elif isinstance(tool, dict) and tool.keys().isdisjoint(("function", "name", "type")):  # Gemini's
                for key in tool.keys() - {"function_declarations", "functionDeclarations"}:
                    yield re.sub("[A-Z]", r"_\g<0>", key).lower(), tool

    def instruct(self, text: str) -> bool:
        sent = list(listed(self.asked.get("messages")))
        first = sent.pop(0) if sent and field(sent[0], "role") == "system" else {"role": "system"}
        self.asked["messages"] = [{**first, "content": with_instructions(first.get("content"), text)}, *sent]
        return True

    def read(self, result: Any) -> gate.Outcome:
        outcome = messages.chat_reply(result)
        outcome.usage = self.billed(result)
        return outcome

    def billed(self, result: Any) -> gate.Usage | None:
        usage = gate.billing.chat_completions(result)
        if usage is None or not any(usage[:2]):  # zero is its word for unknown
            return None
        if usage.cache_write_tokens or not (written := field(result, "usage", "cache_creation_input_tokens")):
            return usage
        given = (usage.input_tokens or 0) + (written if _WRITES_APART else 0)
        return usage._replace(input_tokens=given, cache_write_tokens=written)

    def load(self, data: Any) -> Any:
        return litellm.ModelResponse(**data)

    def chunks(self, result: Any) -> Iterator[Any]:
        """A recorded reply as a stream. It has a chunk for the usage only if the app asks for one."""
        reply = result.model_dump(warnings=False)
        if not field(self.asked, "stream_options", "include_usage"):
            reply["usage"] = None
        for event in Chat(self.name, options=None, body={}).events(reply):
            usage = event.pop("usage")
            event["choices"] = event["choices"] or [{"index": 0, "delta": {}}]  # as LiteLLM pads it
            yield ModelResponseStream(**event, **({"usage": usage} if usage else {}))


class Embedding(Request):
    def given(self) -> object:
        return messages.embedding_inputs(self.asked.get("input"))

    def read(self, result: Any) -> gate.Outcome:
        return messages.reply([], self.billed(result), model=field(result, "model"))

    def billed(self, result: Any) -> gate.Usage | None:
        return gate.billing.embeddings(result)

    def load(self, data: Any) -> Any:
        return litellm.EmbeddingResponse(
            **{**data, "usage": data["usage"] and litellm.Usage(**data["usage"])}
        )


def describe(kind: type[Request], asked: Json) -> Request:
    name, provider = str(asked.get("model") or "unknown"), model_and_provider(asked)[1]
    operation = semconv.EMBEDDINGS if kind is Embedding else semconv.CHAT
    call = kind(name, provider, bool(asked.get("stream")), operation=operation, asked=asked)
    for tool, definition in call.hosted() if isinstance(call, Completion) else ():
        gate.unseen(
            f"the {tool} tool, which runs at the model's provider", hosted=tool, definition=definition
        )
    return call


def model_and_provider(asked: Json) -> tuple[str, str | None]:
    """As they are sent. LiteLLM's own function for this may sign in to the provider."""
    name = str(asked.get("model") or "unknown")
    name = asked.get("deployment_id") or litellm.model_alias_map.get(name, name)
    provider, (prefix, _, rest) = asked.get("custom_llm_provider"), name.partition("/")
    if rest and provider in (None, prefix) and prefix in litellm.provider_list:
        name, provider = rest, prefix
    route, _, rest = name.partition("/")
    if rest and route in ("converse", "invoke", "responses"):  # which of the provider's APIs it uses
        name = rest
    return name, provider or field(litellm.model_cost, name, "litellm_provider")
