"""Tells which of the client's requests are model calls."""

from __future__ import annotations

import re
from typing import Any

from openai import AsyncAzureOpenAI, AzureOpenAI

from mawl import gate, semconv
from mawl.patching import Patcher
from mawl_instrumentations import clients
from mawl_instrumentations.openai.apis import APIS, Embeddings, Request, Responses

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
_HOSTED_RUN = re.compile(r"threads/([^/]+/)?runs|agents/sessions")


def install(patch: Patcher) -> None:
    clients.intercept_requests(patch, "openai", _model_call)


def _model_call(client: Any, options: Any, stream: bool) -> Request | None:
    path = clients.posted_to(options)
    if (api := APIS.get(path)) is None:
        if path and _HOSTED_RUN.fullmatch(path):
            gate.unseen("what an assistant or a hosted agent does at OpenAI")
        return None
    azure = isinstance(client, AzureOpenAI | AsyncAzureOpenAI)
    by_deployment = azure and api is not Responses
    body = clients.body_of(options, model_in_url=by_deployment)
    # A client made for one Azure deployment sends chats there, whichever model they name.
    deployment = by_deployment and client.base_url.path.partition("/deployments/")[2].strip("/")
    call = api(
        str(deployment or body.get("model") or "unknown"),
        provider="azure.ai.openai" if azure else _PROVIDERS.get(client.base_url.host, "openai"),
        streamed=stream,
        attributes=clients.server_of(client),
        operation=semconv.EMBEDDINGS if api is Embeddings else semconv.CHAT,
        options=options,
        body=body,
        deployed=bool(deployment),
    )
    for kind, tool in call.hosted_tools():
        gate.unseen(f"the {kind} tool, which runs at the model's provider", hosted=kind, definition=tool)
    return call
