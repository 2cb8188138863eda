"""The patches on the client."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from openai import AsyncAzureOpenAI, AsyncStream, AzureOpenAI, Stream
from openai._legacy_response import LegacyAPIResponse
from openai._response import BaseAPIResponse

from mawl import gate, semconv
from mawl.diagnostics import contained
from mawl.gate.recording import error_type
from mawl.patching import Patcher
from mawl_instrumentations import bodies
from mawl_instrumentations.openai.apis import APIS, Json, Request, Responses

# Other providers' models are reached through this client too, and have prices of their own.
_PROVIDERS = {
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
}


def install(patch: Patcher) -> None:
    patch.wrap("openai._base_client:SyncAPIClient.request", _request)
    patch.wrap("openai._base_client:AsyncAPIClient.request", _request_async)


def _request(wrapped: Callable[..., Any], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    asked = _asked(*args, **kwargs)
    if (call := _model_call(client, asked)) is None:
        return wrapped(*args, **kwargs)
    exchange = _Exchange(call, gate.begin(call), asked["options"])
    with exchange.sending():
        if found := exchange.passage.substitute():
            result = client._process_response(response=_answer(client, call, asked, found.result), **asked)
        else:
            result = wrapped(*args, **kwargs)
    return exchange.answered(result, asynchronous=False)


async def _request_async(
    wrapped: Callable[..., Any], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    asked = _asked(*args, **kwargs)
    if (call := _model_call(client, asked)) is None:
        return await wrapped(*args, **kwargs)
    exchange = _Exchange(call, await gate.abegin(call), asked["options"])
    with exchange.sending():
        if found := await exchange.passage.asubstitute():
            answer = _answer(client, call, asked, found.result)
            result = await client._process_response(response=answer, **asked)
        else:
            result = await wrapped(*args, **kwargs)
    return exchange.answered(result, asynchronous=True)


def _asked(cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None, **_: Any) -> Json:
    return {"cast_to": cast_to, "options": options, "stream": stream, "stream_cls": stream_cls}


def _model_call(client: Any, asked: Json) -> Request | None:
    options, address = asked["options"], client.base_url
    api = APIS.get("/" + urlsplit(options.url).path.strip("/"))
    if api is None or options.method.lower() != "post":
        return None
    parts = (options.json_data, options.extra_json)
    sent = {key: value for part in parts if isinstance(part, Mapping) for key, value in part.items()}
    azure = isinstance(client, AzureOpenAI | AsyncAzureOpenAI)
    # A client made for one Azure deployment sends chats there, whichever model they name.
    deployment = api is not Responses and azure and client._azure_deployment
    call = api(
        str(deployment or sent.get("model") or "unknown"),
        provider="azure.ai.openai" if azure else _PROVIDERS.get(address.host, "openai"),
        streamed=asked["stream"],
        attributes={
            semconv.SERVER_ADDRESS: address.host,
            semconv.SERVER_PORT: address.port or (443 if address.scheme == "https" else 80),
        },
        body=sent,
        options=options,
        deployed=bool(deployment),
    )
    for kind in call.hosted():
        gate.unseen(f"the {kind} tool, which runs at the model's provider", hosted=kind)
    return call


class _Exchange:
    """A request that the gate has let through."""

    def __init__(self, call: Request, passage: gate.Passage, options: Any) -> None:
        self.call, self.passage = call, passage
        # `parse` raises if a reply does not fit its type, and that reply has been paid for all the same.
        self._replies: list[Any] = []
        if callable(parser := options.post_parser):
            options.post_parser = partial(_keeping, self._replies, parser)

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with self.passage.active():
                yield
        except BaseException as error:
            if self._replies:
                self.call.unparsed = error_type(error)
                self.passage.finish(self._replies[0])
            self.passage.fail(error)
            raise

    def answered(self, result: Any, *, asynchronous: bool) -> Any:
        if isinstance(result, Stream | AsyncStream):
            response = result.response
        elif isinstance(result, BaseAPIResponse | LegacyAPIResponse):
            response = result.http_response
        else:
            return self.passage.finish(result)
        with contained("following a model's reply"):
            bodies.follow(response, bodies.Reply(self.call, self.passage), asynchronous=asynchronous)
        return result


def _keeping(replies: list[Any], parser: Callable[[Any], Any], reply: Any) -> Any:
    replies.append(reply)
    return parser(reply)


def _answer(client: Any, call: Request, asked: Json, reply: Json) -> Any:
    """A recorded reply as an HTTP response, from which the client builds whatever the app asked for."""
    request = client._build_request(asked["options"])
    http = sys.modules[type(request).__module__.partition(".")[0]]  # httpx or httpx2
    if not call.streamed:
        return http.Response(200, json=reply, request=request)
    events = "".join(f"data: {json.dumps(event)}\n\n" for event in call.events(reply))
    return http.Response(200, text=events, headers={"content-type": "text/event-stream"}, request=request)
