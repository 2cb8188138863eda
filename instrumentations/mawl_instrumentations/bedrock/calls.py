"""A request to Bedrock as a model call. Its result is botocore's parsed response, with the body read."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError

from mawl import gate, semconv
from mawl.gate import field
from mawl_instrumentations.bedrock import formats
from mawl_instrumentations.clients import Json

# Each operation that asks a model, and the key of its response that is still to be read.
OPERATIONS = {
    "Converse": None,
    "ConverseStream": "stream",
    "InvokeModel": "body",
    "InvokeModelWithResponseStream": "body",
}
_METRICS = "amazon-bedrock-invocationMetrics"  # in the last chunk of any model's stream
# Those counts, and the headers that have them when a reply is not streamed.
_COUNTS = {
    "inputTokens": ("inputTokenCount", "input"),
    "outputTokens": ("outputTokenCount", "output"),
    "cacheReadInputTokens": ("cacheReadInputTokenCount", "cache-read-input"),
    "cacheWriteInputTokens": ("cacheWriteInputTokenCount", "cache-write-input"),
}


@dataclass(eq=False, kw_only=True)
class Request(gate.ModelCall):
    layer = "bedrock"
    client: Any
    action: str  # one of the operations
    request: Json  # from which botocore builds what it sends
    format: formats.Format

    @property
    def key(self) -> str | None:
        return OPERATIONS[self.action]

    def given(self) -> object:
        return self.format.given()

    def offered(self) -> list[str] | None:
        return self.format.offered()

    def tool_choice(self) -> object:
        return field(self.format.body, "toolConfig", "toolChoice") or field(self.format.body, "tool_choice")

    def read(self, result: Json) -> gate.Outcome:
        if "Error" in result:
            return gate.Outcome(error=str(result["Error"].get("Code") or "ClientError"))
        outcome = self.format.translate(self._reply(result))
        outcome.usage = self.billed(result)
        if self.operation == semconv.EMBEDDINGS:
            outcome.value = []
        return outcome

    def billed(self, result: Json) -> gate.Usage | None:
        """A model's own format may say more than Bedrock's counts do, as of compaction."""
        metrics, headers = result.get(_METRICS) or {}, field(result, "ResponseMetadata", "HTTPHeaders") or {}
        found = {
            name: metrics.get(metric, headers.get(f"x-amzn-bedrock-{header}-token-count"))
            for name, (metric, header) in _COUNTS.items()
        }
        counted = gate.billing.bedrock({name: int(n) for name, n in found.items() if n is not None})
        reply = self._reply(result)
        own = self.format.billed(reply) if isinstance(reply, dict) else None
        known = [usage for usage in (own, counted) if usage and None not in usage[:2]]
        return max(known, key=lambda usage: usage.input_tokens or 0, default=None)

    def _reply(self, result: Json) -> Any:
        return result.get(self.key) if self.key else result

    def fold(self, result: Json, event: Json) -> bool:
        """Add a stream's event to the result, and say whether that is now whole."""
        if self.key == "stream":
            return self.format.fold(result["stream"], event)
        piece = decoded(event["chunk"]["bytes"])
        if metrics := piece.pop(_METRICS, None):
            result[_METRICS] = metrics
        self.format.fold(result["body"], piece)
        return bool(metrics)

    def events(self, result: Json) -> Iterator[Json]:
        if self.key == "stream":
            return self.format.events(result["stream"])
        *pieces, last = self.format.events(result["body"])
        pieces.append({**last, _METRICS: result[_METRICS]} if _METRICS in result else last)
        return ({"chunk": {"bytes": json.dumps(piece).encode()}} for piece in pieces)

    def switch(self, model: str) -> bool:
        for key in ("url", "url_path"):
            base, _, rest = self.request[key].rpartition("/model/")
            self.request[key] = f"{base}/model/{quote(model, safe='')}/{rest.partition('/')[2]}"
        return True

    def instruct(self, text: str) -> bool:
        if not isinstance(self.format, formats.Converse):
            return False
        self.format.body["system"] = [*self.format.body.get("system", ()), {"text": text}]
        self.request["body"] = json.dumps(self.format.body).encode()
        return True

    def own_error(self, error: Exception, status: int | None) -> Exception:
        if not status:
            kind = ReadTimeoutError if isinstance(error, TimeoutError) else EndpointConnectionError
            return kind(endpoint_url=self.request["url"])  # type: ignore[no-any-return]
        code = "AccessDeniedException" if status == 403 else "InternalServerException"
        said = {
            "Error": {"Code": code, "Message": str(error)},
            "ResponseMetadata": {"HTTPStatusCode": status},
        }
        own: ClientError = self.client.exceptions.from_code(code)(said, self.action)
        return own  # type: ignore[no-any-return]


def describe(client: Any, action: str, request: Json) -> Request:
    if hasattr(request["body"], "read"):  # `invoke_model` takes a file too
        request["body"] = request["body"].read()
    address = urlsplit(request["url"])
    name = unquote(address.path.rpartition("/model/")[2].partition("/")[0])
    body, streamed = decoded(request["body"] or b"{}"), action.endswith("Stream")
    port = address.port or (443 if address.scheme == "https" else 80)
    call = Request(
        name,
        "aws.bedrock",
        streamed,
        {semconv.SERVER_ADDRESS: address.hostname or "", semconv.SERVER_PORT: port},
        client=client,
        action=action,
        request=request,
        format=formats.Converse(body) if "Converse" in action else formats.of_model(name, body, streamed),
        operation=semconv.EMBEDDINGS if "embed" in name else semconv.CHAT,
    )
    for tool in call.format.hosted():
        gate.unseen(f"the {tool} tool, which runs at the model's provider", hosted=tool)
    return call


def decoded(body: Any) -> Any:
    """A body's JSON, or the body as it is."""
    with suppress(ValueError):
        return json.loads(body)
    return body
