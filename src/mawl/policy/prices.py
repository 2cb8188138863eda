"""What a model call cost.

Models and their rates come from genai-prices. The sum is done here, so that it is the same for a policy's
own rates and for whichever release an app pins: earlier ones charge nothing for a token that has no rate
of its own.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl.policy.globs import matcher
from mawl.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from mawl.policy.schema import Price

Rates = Mapping[str, float]  # US dollars for a million tokens, or for a thousand searches or requests

_YEAR_9000 = 2.2e11  # a span may claim any time, and `datetime` holds only so much
# What Anthropic and OpenAI ask for a thousand searches, for a model that is listed without such a fee.
_WEB_SEARCHES, _FILE_SEARCHES = 10.0, 2.5
# The GenAI conventions' names that genai-prices does not match by itself.
_PROVIDERS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}
SELF_HOSTED = ("ollama", "hosted_vllm", "vllm", "lm_studio", "llamafile")  # as prefixes of a model's name


def cost_usd(
    model: str | None,
    provider: str | None,
    usage: Usage,
    table: Mapping[str, Price],
    when: float | None = None,
    answered_by: object = None,
    listed: Callable[[str, str | None, str | None, float], Sequence[tuple[int, Rates]]] | None = None,
) -> float | None:
    """The cost by the policy's table, else by the prices that ship with genai-prices, else None.

    Some prices depend on the date or the hour: `when` is in seconds since the epoch, and is now if unknown.
    The model that has answered comes first among those, since a deployment or a router can have any name.
    `listed` takes the place of `tiers_of`.
    """
    given, produced = usage[:2]
    if not model or given is None or produced is None or given < 0 or produced < 0:
        return None
    if not any(usage):  # a local cache has answered
        return 0.0
    if table and (price := _own_price(model, provider, table)):
        return cost_at(usage, {name: rate for name, rate in price if rate is not None})
    minute = (when if when and 0 < when < _YEAR_9000 else time.time()) // 60
    is_other = isinstance(answered_by, str) and not model.startswith(SELF_HOSTED)
    listed = listed or tiers_of
    other = listed(str(answered_by), provider, usage.service_tier, minute) if is_other else None
    for start, rates in other or listed(model, provider, usage.service_tier, minute):
        if given > start:
            return cost_at(usage, rates)
    return None


def load_prices() -> None:
    """Import genai-prices and its data, which reads files, ahead of a call that may be on an event loop."""
    listing_of("gpt-4o", "openai")  # any listed model, since pricing one imports more


def _own_price(model: str, provider: str | None, table: Mapping[str, Price]) -> Price | None:
    """A gateway's name for a model starts with its provider, and the name that is then sent does not."""
    if price := table.get(model) or next((table[key] for key in table if matcher(key)(model)), None):
        return price
    for key, price in table.items():
        prefix, _, name = key.partition("/")
        if name and semconv.PROVIDERS.get(prefix, prefix) == provider and matcher(name)(model):
            return price
    return table.get(model.partition("/")[2])


def cost_at(usage: Usage, rates: Rates) -> float:
    """A kind of token that has no rate of its own costs what the wider kind does."""
    rate = rates.get
    plain, said = rate("input", 0), rate("output", 0)
    if not any(usage[2:]):
        tokens = (usage.input_tokens or 0) * plain + (usage.output_tokens or 0) * said
        return tokens / 1e6 + rate("requests", 0) / 1000
    read, written, heard = rate("cache_read", plain), rate("cache_write", plain), rate("input_audio", plain)
    cached_audio, long_writes = usage.cache_audio_read_tokens or 0, usage.cache_write_1h_tokens or 0
    given = _share(
        usage.input_tokens or 0,
        plain,
        (cached_audio, rate("cache_audio_read", rate("cache_read", heard))),
        ((usage.cache_read_tokens or 0) - cached_audio, read),
        (long_writes, rate("cache_write_1h", 2 * plain if written > plain else written)),  # as at Anthropic
        ((usage.cache_write_tokens or 0) - long_writes, written),
        ((usage.input_audio_tokens or 0) - cached_audio, heard),
    )
    produced = _share(
        usage.output_tokens or 0,
        said,
        (usage.output_audio_tokens or 0, rate("output_audio", said)),
        (usage.output_image_tokens or 0, rate("output_image", said)),
        (usage.reasoning_tokens or 0, rate("output_reasoning", said)),
    )
    fees = (
        rate("requests", 0)
        + max(usage.web_searches or 0, 0) * rate("web_searches", _WEB_SEARCHES)
        + max(usage.file_searches or 0, 0) * rate("storage_searches", _FILE_SEARCHES)
    )
    return (given + produced) / 1e6 + fees / 1000


def _share(total: int, rate_of_rest: float, *parts: tuple[int, float]) -> float:
    """Price each part of a total at its own rate. A provider may report parts that do not fit in it."""
    cost = 0.0
    for count, rate in parts:
        if count > 0:
            cost += min(count, total) * rate
            total = max(total - count, 0)
    return cost + total * rate_of_rest


@lru_cache(maxsize=1024)
def tiers_of(
    model: str, provider: str | None, service_tier: str | None, minute: float
) -> list[tuple[int, Rates]]:
    """A model's rates for prompts of more than each number of tokens, highest first."""
    if (listing := listing_of(model, provider)) is None:
        return []
    varies = service_tier and getattr(listing, "price_variants", None)
    context = [{"service_tier": service_tier, "speed": service_tier}] if varies and service_tier else []
    prices = vars(listing.get_prices(datetime.fromtimestamp(minute * 60, UTC), *context))
    listed = {name.rpartition("_")[0]: price for name, price in prices.items() if price is not None}
    starts = {-1, *(tier.start for price in listed.values() for tier in getattr(price, "tiers", ()))}
    return [
        (start, {name: _rate(price, start) for name, price in listed.items()})
        for start in sorted(starts, reverse=True)
    ]


def _rate(price: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(price, "base", price))


@lru_cache(maxsize=1024)
def listing_of(model: str, provider: str | None) -> ModelInfo | None:
    from genai_prices import Usage, calc_price

    for name, provider_id in _readings(model, _PROVIDERS.get(provider or "", provider)):
        try:
            return calc_price(Usage(), name, provider_id=provider_id).model
        except (LookupError, ValueError):
            continue
    return None


def _readings(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Each model and provider that a name may stand for, the likeliest first.

    Gateways put a provider or a route before the name, as in `bedrock/converse/us.anthropic.claude-...`.
    And an OpenAI-compatible client says "openai" whoever serves the model, so other providers are tried too.
    """
    *prefixes, bare = parts = model.split("/", 8)
    names = ["/".join(parts[index:]) for index in range(len(parts))]
    if provider:
        yield model, provider
    if model.startswith(SELF_HOSTED) and prefixes:
        return
    for index, prefix in enumerate(prefixes, 1):
        yield from ((name, prefix) for name in names[index:])
    yield from ((bare, other) for other in (provider, None, "aws", "openai"))
    yield from ((name, "openrouter") for name in names[:-1])
