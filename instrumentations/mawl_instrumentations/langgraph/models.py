"""The patches on LangChain's models."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

from mawl import gate
from mawl.gate import contained, field, first_step, listed, messages
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.langgraph import nodes
from mawl_instrumentations.langgraph.content import LAYER, are_messages, is_message, translate
from mawl_instrumentations.overlays import with_instructions

_CHAT = "langchain_core.language_models.chat_models:BaseChatModel"
_COMPLETION = "langchain_core.language_models.llms:BaseLLM"
_NAMED_BY = ("model", "model_id", "model_name")
# Tools that the provider runs itself, by how their type starts.
_HOSTED = ("code_", "file_search", "image_generation", "mcp", "web_")
_STRUCTURED = "ls_structured_output_format"  # what `with_structured_output` binds, and `generate` takes away

_structured: ContextVar[bool] = ContextVar("mawl.langgraph.structured", default=False)


class Chat(gate.ModelCall):
    layer = LAYER
    cached: bool | None = None  # whether LangChain's cache had every reply, if it was asked

    def __init__(self, model: Any, given: Any, kwargs: Any, *, streamed: bool = False) -> None:
        self.model, self.input, self.tools = model, given, kwargs.get("tools")
        self._offered: list[str] | None = None
        self.choice, self.is_structured = (
            kwargs.get("tool_choice"),
            _structured.get() or _STRUCTURED in kwargs,
        )
        known = {}
        with contained("naming a model"):
            known = model._get_ls_params(**kwargs)
        name = known.get("ls_model_name") or getattr(model, "model_id", None) or type(model).__name__
        super().__init__(str(name), known.get("ls_provider"), streamed)
        for tool in listed(self.tools):
            if str(kind := field(tool, "type")).startswith(_HOSTED):
                gate.unseen(f"{kind}, a tool that the model's provider runs", hosted=kind, definition=tool)

    def redirected(self, proceed: Proceed, original: Any) -> Proceed:
        """The same call, to the model that a replay may have switched to."""
        if self.model is not original:
            proceed.function = proceed.function.__func__.__get__(self.model)  # type: ignore[attr-defined]
        return proceed

    def given(self) -> object:
        if not isinstance(self.input, str | list | tuple) and not hasattr(self.input, "to_messages"):
            return None
        return gate.History(self._messages(), translate)

    def _messages(self) -> Sequence[Any]:
        if isinstance(self.input, list) and are_messages(self.input):
            return self.input  # converting them again would cost more than all the rest
        return self.model._convert_input(self.input).to_messages()  # type: ignore[no-any-return]

    def offered(self) -> Sequence[str] | None:
        """Gemini's and Bedrock's integrations bind tools in their providers' forms."""
        if self._offered is None:
            tools = (
                field(tool, "function_declarations") or [field(tool, "toolSpec") or tool]
                for tool in listed(self.tools)
            )
            self._offered = messages.tool_names([tool for group in tools for tool in group])
        return self._offered

    def schemas(self) -> Sequence[str] | None:
        return self.offered()

    def output_tools(self) -> Sequence[str]:
        names = self.offered() if self.is_structured else None
        return names if names and len(names) == 1 else ()

    def tool_choice(self) -> object:
        return self.choice

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not any(kind.__module__.startswith("langchain_openai.") for kind in type(self.model).__mro__):
            return error
        from mawl_instrumentations.openai.errors import client_error

        return client_error(error, status)

    def switch(self, model: str) -> bool:
        names = [name for name in _NAMED_BY if getattr(self.model, name, None) == self.name]
        names = [name for name in names if name in type(self.model).model_fields]
        if self.streamed or not names:  # a stream is already bound to its model
            return False
        self.model = self.model.model_copy(update=dict.fromkeys(names, model))
        return True

    def instruct(self, text: str) -> bool:
        from langchain_core.messages import SystemMessage

        if self.streamed or isinstance(self, Completion) or not isinstance(self.input, list):
            return False  # a stream is already bound to its messages
        sent = list(self.input)
        first = sent.pop(0) if sent and isinstance(sent[0], SystemMessage) else SystemMessage("")
        self.input = [first.model_copy(update={"content": with_instructions(first.content, text)}), *sent]
        return True

    def read(self, result: Any) -> gate.Outcome:
        if result is None:
            return gate.Outcome()
        replies = [result] if is_message(result) else [found.message for found in result.generations]
        about, used = replies[0].response_metadata, field(replies[0], "usage_metadata")
        reason = about.get("finish_reason") or about.get("stop_reason")
        reason = reason or ("tool_calls" if field(replies[0], "tool_calls") else "stop")
        usage = gate.Usage(0, 0) if self.cached else used and _usage(used, about)
        translated = [translate(reply, reason) for reply in replies]
        return messages.reply(translated, usage, model=about.get("model_name"), response_id=about.get("id"))

    def dump(self, result: Any) -> object:
        replies = [result] if is_message(result) else [found.message for found in result.generations]
        return [reply.model_dump(exclude={"type", "tool_call_chunks", "chunk_position"}) for reply in replies]

    def load(self, data: Any) -> Any:
        from langchain_core.messages import AIMessage, AIMessageChunk
        from langchain_core.outputs import ChatGeneration, ChatResult

        if self.streamed:
            return [AIMessageChunk(**reply, chunk_position="last") for reply in data]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**reply)) for reply in data])


def _usage(used: Any, about: Any) -> gate.Usage:
    given, produced = used.get("input_token_details") or {}, used.get("output_token_details") or {}
    tier = next((name for name in ("priority", "flex") if name in given), None)
    prefix = f"{tier}_" if tier else ""  # as ChatOpenAI names the details of such a call
    long_writes = given.get("ephemeral_1h_input_tokens") or 0
    written = given.get(f"{prefix}cache_creation") or long_writes + given.get("ephemeral_5m_input_tokens", 0)
    return gate.Usage(
        used["input_tokens"],
        used["output_tokens"],
        given.get(f"{prefix}cache_read") or None,
        produced.get(f"{prefix}reasoning") or None,
        written or None,
        long_writes or None,
        input_audio_tokens=given.get("audio") or None,
        output_audio_tokens=produced.get("audio") or None,
        web_searches=field(about, "usage", "server_tool_use", "web_search_requests") or None,
        service_tier=tier,
    )


class Completion(Chat):
    """A call to a model that takes and gives plain text."""

    def given(self) -> object:
        if self.streamed:
            return super().given()
        return [messages.message("user", [messages.text(prompt)]) for prompt in self.input]

    def read(self, result: Any) -> gate.Outcome:
        texts = ["".join(result)] if self.streamed else [g.text for each in result.generations for g in each]
        used = field(result, "llm_output", "token_usage")
        usage = gate.Usage(0, 0) if self.cached else gate.billing.chat_completions({"usage": used or None})
        return messages.reply(
            [messages.message("assistant", [messages.text(t)], "stop") for t in texts], usage
        )

    def dump(self, result: Any) -> object:
        return result if self.streamed else [[found.text for found in each] for each in result.generations]

    def load(self, data: Any) -> Any:
        from langchain_core.outputs import Generation, LLMResult

        if self.streamed:
            return data
        return LLMResult(generations=[[Generation(text=text) for text in each] for each in data])


class Chunks(gate.Collector):
    def __init__(self) -> None:
        self._chunks: list[Any] = []

    def add(self, item: Any) -> None:
        self._chunks.append(item)

    def result(self) -> Any:
        first, *rest = self._chunks or [None]
        return first + rest if first is not None and rest else first


class Events(gate.Collector):
    """LangChain builds the reply from the events itself."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def add(self, item: Any) -> None:
        pass

    def result(self) -> Any:
        return self._stream.output_message


def _place() -> gate.Passage:
    if node := nodes.running.get():
        node.start(node.before_model())
    return nodes.acting()


async def _aplace() -> gate.Passage:
    if node := nodes.running.get():
        await node.astart(node.before_model())
    return nodes.acting()


@gate.contextmanager
def _generating(proceed: Proceed) -> Iterator[None]:
    outer = _structured.get()
    _structured.set(_STRUCTURED in proceed.kwargs)
    try:
        yield
    finally:
        _structured.set(outer)  # `reset` would raise if an abandoned coroutine is closed elsewhere


def _generate(proceed: Proceed) -> Any:
    with _generating(proceed):
        return proceed()


async def _agenerate(proceed: Proceed) -> Any:
    with _generating(proceed):
        return await proceed()


def _chat(proceed: Proceed, self: Any, messages: Any) -> Any:
    with _place().active():
        call = Chat(self, messages, proceed.kwargs)
        return gate.run(call, lambda: call.redirected(proceed, self)(messages=call.input))


async def _achat(proceed: Proceed, self: Any, messages: Any) -> Any:
    with (await _aplace()).active():
        call = Chat(self, messages, proceed.kwargs)
        return await gate.arun(call, lambda: call.redirected(proceed, self)(messages=call.input))


def _complete(proceed: Proceed, self: Any, prompts: Any) -> Any:
    with _place().active():
        call = Completion(self, prompts, proceed.kwargs)
        return gate.run(call, lambda: call.redirected(proceed, self)())


async def _acomplete(proceed: Proceed, self: Any, prompts: Any) -> Any:
    with (await _aplace()).active():
        call = Completion(self, prompts, proceed.kwargs)
        return await gate.arun(call, lambda: call.redirected(proceed, self)())


def _streamed(call: Chat, source: Iterator[Any], collector: gate.Collector) -> Iterator[Any]:
    yield from gate.stream(call, lambda: source, collector, at=_place())


async def _astreamed(call: Chat, source: AsyncIterator[Any], collector: gate.Collector) -> AsyncIterator[Any]:
    async with aclosing(gate.astream(call, lambda: source, collector, at=await _aplace())) as items:
        step = first_step(items)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            yield item
            step = anext(items)


def _stream(through: Callable[..., Any], proceed: Proceed, self: Any, input: Any) -> Any:
    if not self._should_stream(async_api=through is _astreamed, **{**proceed.kwargs, "stream": True}):
        return proceed()  # it falls back on `invoke`
    return through(Chat(self, input, proceed.kwargs, streamed=True), proceed(), Chunks())


def _streamed_events(call: Chat, source: Iterator[Any], collector: gate.Collector) -> Iterator[Any]:
    """LangChain reads no further than the last event, so the call must have ended by then."""
    events = _streamed(call, source, collector)
    for event in events:
        yield from [event, *events] if event["event"] == "message-finish" else [event]


def _events(through: Callable[..., Any], proceed: Proceed, self: Any, messages: Any, stream: Any) -> Any:
    around = gate.current_call()
    if isinstance(around, Chat) and around.model is self:
        return proceed()
    return through(Chat(self, messages, proceed.kwargs, streamed=True), proceed(), Events(stream))


def _stream_text(through: Callable[..., Any], proceed: Proceed, self: Any, input: Any) -> Any:
    from langchain_core.language_models.llms import BaseLLM

    own = ("_stream", "_astream") if through is _astreamed else ("_stream",)
    if all(getattr(type(self), name) is getattr(BaseLLM, name) for name in own):
        return proceed()  # it falls back on `invoke`
    return through(Completion(self, input, proceed.kwargs, streamed=True), proceed(), gate.Collector())


def _note_lookup(found: Any) -> Any:
    if isinstance(call := gate.current_call(), Chat):
        call.cached = isinstance(found, list) and call.cached is not False
    return found


async def _alookup(proceed: Proceed) -> Any:
    return _note_lookup(await proceed())


def install_for_caches(patch: Patcher) -> None:
    from langchain_core.caches import BaseCache

    patch.intercept_overrides(BaseCache, "lookup", lambda proceed: _note_lookup(proceed()))
    patch.intercept_overrides(BaseCache, "alookup", _alookup)


def _as_function(proceed: Proceed, function: Any) -> Any:
    schema = proceed()
    if isinstance(function, type):  # a pydantic model or a TypedDict
        gate.gated_tools.note_schema(field(schema, "name"))
    return schema


def install(patch: Patcher) -> None:
    patch.intercept("langchain_core.utils.function_calling:convert_to_openai_function", _as_function)
    patch.intercept(f"{_CHAT}.generate", _generate)
    patch.intercept(f"{_CHAT}.agenerate", _agenerate)
    patch.intercept(f"{_CHAT}._generate_with_cache", _chat)
    patch.intercept(f"{_CHAT}._agenerate_with_cache", _achat)
    patch.intercept(f"{_CHAT}.stream", partial(_stream, _streamed))
    patch.intercept(f"{_CHAT}.astream", partial(_stream, _astreamed))
    if patch.since("1.3.2"):  # behind `stream_v2`, which became `stream_events(version="v3")`
        patch.intercept(f"{_CHAT}._iter_v2_events", partial(_events, _streamed_events))
        patch.intercept(f"{_CHAT}._aiter_v2_events", partial(_events, _astreamed))


def install_for_completions(patch: Patcher) -> None:
    patch.intercept(f"{_COMPLETION}.generate", _complete)
    patch.intercept(f"{_COMPLETION}.agenerate", _acomplete)
    patch.intercept(f"{_COMPLETION}.stream", partial(_stream_text, _streamed))
    patch.intercept(f"{_COMPLETION}.astream", partial(_stream_text, _astreamed))
