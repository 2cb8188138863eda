"""What a model call cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mawl.policy.globs import matcher

if TYPE_CHECKING:
    from mawl.policy.schema import Price

# Where the GenAI conventions and genai-prices name a provider differently.
_PROVIDERS = {
    "aws.bedrock": "aws",
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex_ai": "google",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}


def cost_usd(
    model: str | None,
    provider: str | None,
    input_tokens: int | None,
    output_tokens: int | None,
    cache_read_tokens: int | None,
    table: Mapping[str, Price],
) -> float | None:
    """The cost by the policy's table, else by the prices that ship with genai-prices, else None.

    Cached tokens are part of `input_tokens`. The table has no rate for them, so it charges them in full.
    """
    if not model or input_tokens is None or output_tokens is None or min(input_tokens, output_tokens) < 0:
        return None
    price = table.get(model) or next((table[pattern] for pattern in table if matcher(pattern)(model)), None)
    if price is not None:
        return (input_tokens * price.input + output_tokens * price.output) / 1_000_000

    from genai_prices import Usage, calc_price

    cached = min(max(cache_read_tokens or 0, 0), input_tokens)
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    # An OpenAI-compatible client says "openai" whoever serves the model, so the model alone is tried too.
    for provider_id in (_PROVIDERS.get(provider, provider), None) if provider else (None,):
        try:
            return float(calc_price(usage, model, provider_id=provider_id).total_price)
        except (LookupError, ValueError):
            continue
    return None
