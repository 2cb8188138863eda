"""Builds the Pydantic AI model that a workflow names."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack
from typing import Any, NoReturn, cast

from pydantic_ai import ModelSettings, UserError, models, providers
from pydantic_ai.models.function import FunctionModel

from mawl.content import register_secret
from mawl.errors import MawlError
from mawl.gate import interceptors
from mawl.workflows.spec.schema import Model

_SETTINGS = {"temperature", "top_p", "seed", "max_tokens", "timeout"}


def settings_of(choice: Model) -> ModelSettings:
    return cast(ModelSettings, choice.model_dump(include=_SETTINGS, exclude_none=True))


def key_in(variable: str) -> str:
    if not (key := os.environ.get(variable, "").strip()):
        raise MawlError(f"the environment variable {variable} is not set")
    register_secret(key)
    return key


def connect(choice: Model, exits: AsyncExitStack) -> models.Model:
    """Sends nothing. A replay may never ask the model, so there a missing key is an error only if it does."""
    try:
        key = key_in(choice.key_env) if choice.key_env else None
        return _at_url(choice, key, exits) if choice.url else _by_name(choice, key)
    except (MawlError, UserError, ImportError, ValueError) as cause:
        error = MawlError(f"the model {choice.name} cannot be used: {str(cause).splitlines()[0]}")
    if not any(interceptor.fails_closed for interceptor in interceptors.installed):
        raise error

    async def unavailable(*_: object) -> NoReturn:
        raise error

    return FunctionModel(unavailable, model_name=choice.name if choice.url else choice.name.partition(":")[2])


def _by_name(choice: Model, key: str | None) -> models.Model:
    def with_key(provider: str) -> providers.Provider[Any]:
        try:
            return providers.infer_provider_class(provider)(api_key=key)  # type: ignore[call-arg]
        except TypeError:
            raise MawlError(f"{provider} takes no key; remove key_env") from None

    return models.infer_model(choice.name, with_key if key else providers.infer_provider)


def _at_url(choice: Model, key: str | None, exits: AsyncExitStack) -> models.Model:
    from openai import AsyncOpenAI, Omit
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    # The client would add what the environment holds for OpenAI itself, and none of that is for this URL.
    ambient = [
        line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    ]
    headers: dict[str, Any] = {
        name: Omit()
        for name in ("OpenAI-Organization", "OpenAI-Project", *ambient)
        if name and name.lower() != "authorization"
    }
    headers["Authorization"] = f"Bearer {key or 'none'}"
    client = AsyncOpenAI(base_url=choice.url, api_key=key or "none", default_headers=headers)
    exits.push_async_callback(client.close)
    # Small servers know only the older name of the cap on tokens, and ignore the newer one.
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=client.base_url.host == "api.openai.com"
    )
    return OpenAIChatModel(choice.name, provider=OpenAIProvider(openai_client=client), profile=profile)
