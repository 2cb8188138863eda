"""What a model call cost."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING

from mawl.policy.globs import matcher
from mawl.usage import Usage

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import ModelInfo, ModelPrice

    from mawl.policy.schema import Price

_YEAR_9000 = 2.2e11  # a span may claim any time, and `datetime` holds only so much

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
    usage: Usage,
    table: Mapping[str, Price],
    when: float | None = None,
) -> float | None:
    """The cost by the policy's table, else by the prices that ship with genai-prices, else None.

    Cached tokens are part of `input_tokens`. The table has no rate for them, so it charges them in full.
    Some prices depend on the date or the hour: `when` is in seconds since the epoch, and is now if unknown.
    """
    input_tokens, output_tokens, cache_read_tokens = usage[:3]
    if not model or input_tokens is None or output_tokens is None or input_tokens < 0 or output_tokens < 0:
        return None
    if table and (price := table.get(model) or next((table[p] for p in table if matcher(p)(model)), None)):
        return (input_tokens * price.input + output_tokens * price.output) / 1_000_000
    if (listing := _listing(model, provider)) is None:
        return None
    cached = min(max(cache_read_tokens or 0, 0), input_tokens)
    return float(listing.tariff(when).cost(input_tokens, output_tokens, cached))


def load_prices() -> None:
    """Import genai-prices and its data, which reads files, ahead of a call that may be on an event loop."""
    _listing("gpt-4o", "openai")  # any listed model, since pricing one imports more


class _Tariff:
    """One set of prices. genai-prices checks it anew for each call, so it is asked only for the rates."""

    def __init__(self, prices: ModelPrice) -> None:
        self._prices = prices
        tiers = [tier for price in vars(prices).values() for tier in getattr(price, "tiers", ())]
        self._flat_up_to = min((tier.start for tier in tiers), default=inf)
        self._request = self._ask(0, 0, 0)
        self._input = self._ask(1, 0, 0) - self._request
        self._output = self._ask(0, 1, 0) - self._request
        self._cached = self._ask(1, 0, 1) - self._request

    def cost(self, given: int, produced: int, cached: int) -> Decimal:
        if given > self._flat_up_to:
            return self._ask(given, produced, cached)
        return (
            self._request + (given - cached) * self._input + cached * self._cached + produced * self._output
        )

    def _ask(self, given: int, produced: int, cached: int) -> Decimal:
        from genai_prices import Usage

        usage = Usage(input_tokens=given, output_tokens=produced, cache_read_tokens=cached)
        return self._prices.calc_price(usage)["total_price"]


class _Listing:
    """A model in genai-prices, with each tariff that it has had."""

    def __init__(self, model: ModelInfo) -> None:
        self._model = model
        every = [one.prices for one in model.prices] if isinstance(model.prices, list) else [model.prices]
        self._tariffs = {id(prices): _Tariff(prices) for prices in every}

    def tariff(self, when: float | None) -> _Tariff:
        prices = self._model.prices
        if isinstance(prices, list):
            moment = (
                datetime.fromtimestamp(when, UTC) if when and 0 < when < _YEAR_9000 else datetime.now(UTC)
            )
            prices = self._model.get_prices(moment)
        return self._tariffs[id(prices)]


@lru_cache(maxsize=1024)
def _listing(model: str, provider: str | None) -> _Listing | None:
    from genai_prices import Usage, calc_price

    # An OpenAI-compatible client says "openai" whoever serves the model, so the model alone is tried too.
    for provider_id in (_PROVIDERS.get(provider, provider), None) if provider else (None,):
        try:
            return _Listing(calc_price(Usage(), model, provider_id=provider_id).model)
        except (LookupError, ValueError):
            continue
    prefix, _, name = model.partition("/")  # as LiteLLM names a model
    try:
        return _Listing(calc_price(Usage(), name, provider_id=prefix).model) if name else None
    except (LookupError, ValueError):
        return None
