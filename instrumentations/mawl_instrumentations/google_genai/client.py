"""The patches on the client's requests."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from google.genai import types
from google.genai.client import AsyncClient, Client

from mawl import gate, semconv
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.clients import Json
from mawl_instrumentations.google_genai import loops, tools
from mawl_instrumentations.google_genai.api import Embedding, Generation, Request, fold
from mawl_instrumentations.replies import AsyncStream, Replayed, SyncStream, sending


def _model_call(client: Any, path: str, body: Json, *, streamed: bool = False) -> Request | None:
    resource, _, method = path.partition("?")[0].rpartition(":")
    name = resource.rpartition("models/")[2]
    kind: type[Request]
    if method in ("generateContent", "streamGenerateContent"):
        kind, operation = Generation, semconv.GENERATE_CONTENT
    elif method in ("embedContent", "batchEmbedContents") or (method == "predict" and "embed" in name):
        kind, operation = Embedding, semconv.EMBEDDINGS
    else:
        if method == "batchGenerateContent":
            gate.unseen("the model calls in a Gemini batch", models=[name])
        return None
    address = urlsplit(gate.field(client, "_http_options", "base_url") or "")
    provider = "gcp.vertex_ai" if client.vertexai else "gcp.gemini"
    attributes: gate.Attributes = {semconv.SERVER_ADDRESS: address.hostname} if address.hostname else {}
    call = kind(name, provider, streamed, attributes, operation, path=path, body=body)
    for tool in call.hosted():
        gate.unseen(f"the {tool} tool, which runs at the model's provider", hosted=tool)
    return call


def _json(response: Any) -> Json:
    return response if isinstance(response, dict) else json.loads(response.body or "{}")


class _Reply:
    """Turns a response into JSON for the gate, and back if an interceptor has other JSON in its place."""

    def __init__(self, wrapped: bool) -> None:
        self._wrapped = wrapped  # whether this release has an `HttpResponse` here, and not the JSON
        self._response: Any = None
        self._json: Json | None = None

    def read(self, response: Any) -> Json:
        self._response, self._json = response, _json(response)
        return self._json

    def response(self, reply: Json) -> Any:
        if reply is self._json:
            return self._response
        return types.HttpResponse(headers={}, body=json.dumps(reply)) if self._wrapped else reply


class _Chunks:
    def __init__(self) -> None:
        self._reply: Json = {}

    def add(self, item: Any) -> bool:
        fold(self._reply, _json(item))
        return False  # usage may follow the last candidate

    def result(self) -> Json:
        return self._reply


def _request(wrapped: bool, proceed: Proceed, self: Any, path: str, request_dict: Json) -> Any:
    if (call := _model_call(self, path, request_dict)) is None:
        return proceed()
    reply = _Reply(wrapped)
    return reply.response(gate.run(call, lambda: reply.read(proceed(path=call.path))))


async def _request_async(wrapped: bool, proceed: Proceed, self: Any, path: str, request_dict: Json) -> Any:
    if (call := _model_call(self, path, request_dict)) is None:
        return await proceed()
    reply = _Reply(wrapped)

    async def send() -> Json:
        return reply.read(await proceed(path=call.path))

    return reply.response(await gate.arun(call, send))


def _stream(wrapped: bool, proceed: Proceed, self: Any, path: str, request_dict: Json) -> Iterator[Any]:
    """Like the client's own generator, it sends nothing until it is read."""
    if (call := _model_call(self, path, request_dict, streamed=True)) is None:
        yield from proceed()
        return
    passage, chunks = gate.begin(call), _Chunks()
    with sending(passage):
        found = passage.substitute()
        source = [_Reply(wrapped).response(found.result)] if found else proceed(path=call.path)
    yield from SyncStream(source, passage, chunks.add, chunks.result)


async def _stream_async(wrapped: bool, proceed: Proceed, self: Any, path: str, request_dict: Json) -> Any:
    if (call := _model_call(self, path, request_dict, streamed=True)) is None:
        return await proceed()
    passage, chunks = await gate.abegin(call), _Chunks()
    with sending(passage):
        found = await passage.asubstitute()
        source = (
            Replayed(iter([_Reply(wrapped).response(found.result)]))
            if found
            else await proceed(path=call.path)
        )
    return AsyncStream(source, passage, chunks.add, chunks.result)


def _connect(proceed: Proceed) -> Any:
    model = filter(None, [proceed.kwargs.get("model")])
    gate.unseen("what google-genai sends over a Live API connection", models=model)
    return proceed()


def _interactions(client: Any, resource: Any, _: object) -> Any:
    gate.unseen("what google-genai sends to the Interactions API")
    return resource


def install(patch: Patcher) -> None:
    client = patch.first("google.genai._api_client:BaseApiClient", "google.genai._api_client:ApiClient")
    patch.intercept(f"{client}.request", partial(_request, patch.since("1.21")))
    patch.intercept(f"{client}.async_request", partial(_request_async, patch.since("1.21")))
    patch.intercept(f"{client}.request_streamed", partial(_stream, patch.since("1.22")))
    patch.intercept(f"{client}.async_request_streamed", partial(_stream_async, patch.since("1.22")))
    patch.intercept("google.genai.live:AsyncLive.connect", _connect)
    for kind in Client, AsyncClient:
        patch.intercept_reads(kind, "interactions", _interactions)
    tools.install(patch)
    loops.install(patch)
