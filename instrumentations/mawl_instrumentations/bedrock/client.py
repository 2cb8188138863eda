"""The patches on botocore's and aiobotocore's clients."""

from __future__ import annotations

import io
import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.response import StreamingBody

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.bedrock.calls import OPERATIONS, Request, decoded, describe
from mawl_instrumentations.clients import Json
from mawl_instrumentations.replies import AsyncStream, Replayed, Stream, SyncStream, sending

_UNSEEN = {
    **dict.fromkeys(
        ("InvokeAgent", "InvokeInlineAgent", "InvokeFlow"), "what an agent or a flow does at Bedrock"
    ),
    **dict.fromkeys(("RetrieveAndGenerate", "RetrieveAndGenerateStream"), "a Bedrock knowledge base's model"),
    **dict.fromkeys(("StartAsyncInvoke", "CreateModelInvocationJob"), "the model calls in a Bedrock job"),
}


class HttpError(Exception):
    """Recorded, never raised: botocore raises its own error for the status."""


def _model_call(client: Any, operation: Any, request: Json) -> Request | None:
    name = operation.name
    if (name in OPERATIONS or name in _UNSEEN) and operation.service_model.service_name.startswith("bedrock"):
        if name in OPERATIONS:
            return describe(client, name, request)
        gate.unseen(_UNSEEN[name])
    return None


def _request(proceed: Proceed, self: Any, operation_model: Any, request_dict: Json) -> Any:
    if (call := _model_call(self, operation_model, request_dict)) is None:
        return proceed()
    joins, passage = gate.in_model_call(), gate.begin(call)
    with sending(passage):
        found = passage.substitute()
        http, parsed = _recorded(call, found.result) if found else proceed()
        if isinstance(body := parsed.get("body"), StreamingBody):
            parsed["body"] = body.read()
    if (whole := _whole(call, passage, parsed, joins=joins)) is None:
        return http, _followed(call, passage, parsed, SyncStream)
    return http, _answered(
        parsed, whole, passage.finish(whole), lambda data: StreamingBody(io.BytesIO(data), len(data))
    )


async def _request_async(proceed: Proceed, self: Any, operation_model: Any, request_dict: Json) -> Any:
    if (call := _model_call(self, operation_model, request_dict)) is None:
        return await proceed()
    joins, passage = gate.in_model_call(), await gate.abegin(call)
    with sending(passage):
        found = await passage.asubstitute()
        http, parsed = _recorded(call, found.result) if found else await proceed()
        if not call.streamed and hasattr(parsed.get("body"), "read"):
            parsed["body"] = await parsed["body"].read()
    if (whole := _whole(call, passage, parsed, joins=joins)) is None:
        return http, _followed(call, passage, parsed, AsyncStream)
    return http, _answered(parsed, whole, await passage.afinish(whole), _AsyncBody)


def _recorded(call: Request, result: Json) -> tuple[Any, Json]:
    parsed, about = (
        {key: value for key, value in result.items() if "-" not in key},
        result["ResponseMetadata"],
    )
    if call.key in parsed:
        parsed[call.key] = Replayed(call.events(result)) if call.streamed else _encoded(result["body"])
    return AWSResponse(call.request["url"], about["HTTPStatusCode"], about["HTTPHeaders"], None), parsed


def _whole(call: Request, passage: gate.Passage, parsed: Json, *, joins: bool) -> Json | None:
    """The call's result, unless that is still to be streamed."""
    if joins and "Error" in parsed:
        passage.fail(HttpError())  # so that a framework's retry is still the same call
        return None
    if call.key not in parsed:
        return parsed
    return None if call.streamed else {**parsed, "body": decoded(parsed["body"])}


def _followed(call: Request, passage: gate.Passage, parsed: Json, kind: type[Stream]) -> Json:
    if call.key is None or call.key not in parsed:
        return parsed
    result = {**parsed, call.key: {}}
    return {**parsed, call.key: kind(parsed[call.key], passage, partial(call.fold, result), lambda: result)}


def _answered(parsed: Json, whole: Json, checked: Json, body: Callable[[bytes], object]) -> Json:
    if whole is parsed:
        return checked
    return {**parsed, "body": body(parsed["body"] if checked is whole else _encoded(checked["body"]))}


def _encoded(body: Any) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


class _AsyncBody:
    """A body that has been read, in place of aiobotocore's, which only an open connection can make."""

    def __init__(self, data: bytes) -> None:
        self._data = io.BytesIO(data)

    async def read(self, amt: int | None = None) -> bytes:
        return self._data.read(amt)

    async def iter_chunks(self, chunk_size: int = 1024) -> AsyncIterator[bytes]:
        while chunk := self._data.read(chunk_size):
            yield chunk

    async def iter_lines(self, chunk_size: int = 1024, keepends: bool = False) -> AsyncIterator[bytes]:
        for line in self._data.read().splitlines(keepends):
            yield line

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.iter_chunks()

    async def __aenter__(self) -> _AsyncBody:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def close(self) -> None:
        pass


def install(patch: Patcher) -> None:
    patch.intercept("botocore.client:BaseClient._make_request", _request)


def install_async(patch: Patcher) -> None:
    patch.intercept("aiobotocore.client:AioBaseClient._make_request", _request_async)
