"""Tells which of the client's requests are model calls."""

from __future__ import annotations

from typing import Any

from mawl import gate
from mawl.gate import field, listed
from mawl.patching import Patcher
from mawl_instrumentations import clients
from mawl_instrumentations.anthropic import attempts
from mawl_instrumentations.anthropic.api import APIS, Request

_UNSEEN = {
    "v1/messages/batches": "the model calls in a message batch",
    "v1/sessions": "what a managed agent does at Anthropic",
}
# Each cloud client's provider, and whether it moves the model's name into the URL.
_CLOUDS = {
    "AnthropicBedrock": ("aws.bedrock", True),
    "AnthropicBedrockMantle": ("aws.bedrock", False),
    "AnthropicVertex": ("gcp.vertex_ai", True),
}


def install(patch: Patcher) -> None:
    if patch.since("0.108"):  # which brought middleware
        attempts.install(patch, _model_call)
    else:
        clients.intercept_requests(patch, "anthropic", _model_call)
    if patch.since("0.68"):  # which brought the tool runner
        from mawl_instrumentations.anthropic import runners

        runners.install(patch)


def _model_call(client: Any, options: Any, stream: bool) -> Request | None:
    path = clients.posted_to(options)
    if path in _UNSEEN:
        asked = listed(field(options.json_data, "requests"))
        gate.unseen(_UNSEEN[path], models={str(field(one, "params", "model")) for one in asked})
    if path not in APIS:
        return None
    kinds = (kind.__name__.removeprefix("Async") for kind in type(client).__mro__)
    provider, model_in_url = next(filter(None, map(_CLOUDS.get, kinds)), ("anthropic", False))
    body = clients.body_of(options, model_in_url=model_in_url)
    # Later releases turn Bedrock's stream into server-sent events for the app's middleware.
    converted = hasattr(client, "_prepare_stream_response") and client._middleware
    call = APIS[path](
        str(body.get("model") or "unknown"),
        provider=provider,
        streamed=stream,
        attributes=clients.server_of(client),
        options=options,
        body=body,
        aws_framed=provider == "aws.bedrock" and model_in_url and not converted,
    )
    for name in call.hosted():
        gate.unseen(f"the {name} tool, which runs at the model's provider", hosted=name)
    for server in listed(body.get("mcp_servers")):
        gate.unseen(
            "the mcp_toolset tool, which runs at the model's provider",
            hosted="mcp_toolset",
            definition=server,
        )
    if fallbacks := body.get("fallbacks"):
        what = "the fallback models, which the model's provider turns to by itself"
        gate.unseen(what, models=[str(field(one, "model") or one) for one in listed(fallbacks)])
    return call
