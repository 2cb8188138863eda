from datetime import UTC, datetime
from itertools import product

import genai_prices
import pytest

from mawl.policy.prices import cost_usd
from mawl.policy.schema import Price
from mawl.usage import Usage

NOVA = "us.amazon.nova-lite-v1:0"
TABLE = {"gpt-*": Price(input=1, output=2), "gpt-4o": Price(input=10, output=20)}


def test_the_table_comes_first_and_an_exact_name_before_a_glob():
    assert cost_usd("gpt-4o", "openai", Usage(1_000_000, 500_000, 0), TABLE) == 20
    assert cost_usd("gpt-4o-mini", "openai", Usage(1_000_000, 500_000, 400_000), TABLE) == 2


def test_the_built_in_prices_discount_cached_tokens():
    full = cost_usd("gpt-4o-2024-08-06", "openai", Usage(1000, 100, None), {})
    assert full == pytest.approx(0.0035)
    assert 0 < cost_usd("gpt-4o-2024-08-06", "openai", Usage(1000, 100, 900), {}) < full


@pytest.mark.parametrize("provider", ["gcp.gemini", "openai", "my-gateway", None])
def test_a_known_model_is_priced_whatever_client_reached_it(provider):
    assert cost_usd("gemini-2.5-flash", provider, Usage(1000, 100, 0), {}) > 0


@pytest.mark.parametrize("call", [("home-made", 1, 1), (None, 1, 1), ("gpt-4o", None, 1), ("gpt-4o", -5, 1)])
def test_an_unknown_cost_is_none_and_never_zero(call):
    model, tokens_in, tokens_out = call
    assert cost_usd(model, "openai", Usage(tokens_in, tokens_out, 0), TABLE) is None


PARTS = {
    "plain": {},
    "cache": {"cache_read_tokens": 400, "cache_write_tokens": 300, "cache_write_1h_tokens": 100},
    "audio": {
        "cache_read_tokens": 400,
        "input_audio_tokens": 200,
        "cache_audio_read_tokens": 50,
        "output_audio_tokens": 30,
    },
    "image": {"output_image_tokens": 70},
}


@pytest.mark.needs("genai-prices>=0.4")  # earlier ones charge nothing for a kind of token without a rate
@pytest.mark.parametrize("parts", PARTS.values(), ids=PARTS)
def test_the_sum_is_what_genai_prices_makes_it_in_every_tier(parts):
    models = [
        "gpt-4o-mini",
        "gpt-audio",
        "gemini-2.5-pro",
        "gemini-2.5-flash-image",
        "claude-sonnet-4-5",
        "sonar",
    ]
    for model, given in product(models, (1234, 200_000, 200_001)):
        usage = genai_prices.Usage(input_tokens=given, output_tokens=77, **parts)
        provider = "perplexity" if model == "sonar" else None  # it also charges for each request
        expected = genai_prices.calc_price(usage, model, provider_id=provider).total_price
        assert cost_usd(model, provider, Usage(given, 77, **parts), {}) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("parts", "dollars"),
    [
        ({}, 0.3),
        ({"cache_read_tokens": 100_000}, 0.03),
        ({"cache_write_tokens": 100_000}, 0.375),
        ({"cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000}, 0.6),
        ({"web_searches": 8}, 0.38),
        ({"input_audio_tokens": 100_000}, 0.3),  # it has no rate of its own, and is not free
        ({"cache_read_tokens": 900_000, "cache_write_tokens": -5}, 0.03),
    ],
)
def test_each_kind_of_use_has_its_rate_on_every_release_of_genai_prices(parts, dollars):
    usage = Usage(100_000, 0, **parts)
    assert cost_usd("claude-sonnet-4-0", "anthropic", usage, {}) == pytest.approx(dollars)


def test_a_tables_name_with_a_provider_holds_for_that_provider_alone():
    table, usage = {"gemini/tuned-*": Price(input=1, output=1)}, Usage(1_000_000, 0)
    assert [cost_usd("tuned-1", provider, usage, table) for provider in ("gcp.gemini", "openai")] == [1, None]


def test_the_table_can_give_each_kind_a_rate():
    table = {"m": Price(input=10, output=20, cache_read=1, cache_write=15, web_searches=500)}
    usage = Usage(3_000_000, 0, 1_000_000, cache_write_tokens=1_000_000, web_searches=2)
    assert cost_usd("m", None, usage, table) == 10 + 1 + 15 + 1


@pytest.mark.needs("genai-prices>=0.4")
def test_a_service_tier_has_its_own_prices():
    tiers = "flex", None, "priority"
    flex, standard, priority = (cost_usd("gpt-5", "openai", Usage(99, 9, service_tier=t), {}) for t in tiers)
    assert (flex, priority) == pytest.approx((standard / 2, standard * 2))


@pytest.mark.parametrize(("model", "provider"), [("sonar", "perplexity"), ("home-made", None)])
def test_a_reply_from_a_local_cache_costs_nothing(model, provider):
    assert cost_usd(model, provider, Usage(0, 0), {}) == 0


def test_a_call_is_priced_as_of_its_own_time():
    before, after = (datetime(2025, month, 1, tzinfo=UTC).timestamp() for month in (5, 7))
    costs = [cost_usd("o3", "openai", Usage(100_000, 0, 0), {}, when) for when in (before, after)]
    assert costs == pytest.approx([1.0, 0.2])
    assert cost_usd("o3", "openai", Usage(100_000, 0, 0), {}, 1e30) == cost_usd(
        "o3", "openai", Usage(100_000, 0, 0), {}
    )


@pytest.mark.parametrize("provider", [None, "openai"])
@pytest.mark.parametrize(
    ("name", "model", "seller"),
    [
        ("openai/gpt-4o", "gpt-4o", "openai"),
        ("litellm_proxy/openai/gpt-4o", "gpt-4o", "openai"),
        ("models/gemini-2.5-flash", "gemini-2.5-flash", "gcp.gemini"),
        ("vertex_ai/gemini-2.5-flash", "gemini-2.5-flash", "gcp.vertex_ai"),
        ("mistral/mistral-large-latest", "mistral-large-latest", "mistral_ai"),
        ("text-embedding-3-small", "text-embedding-3-small", "openai"),
        *(
            pytest.param(name, NOVA, "aws.bedrock", marks=pytest.mark.needs("genai-prices>=0.0.56"))
            for name in (
                NOVA,
                f"bedrock/converse/{NOVA}",
                f"arn:aws:bedrock:us-east-1:1:inference-profile/{NOVA}",
            )
        ),
    ],
)
def test_a_model_has_its_price_under_a_gateways_name_for_it(name, model, seller, provider):
    assert cost_usd(name, provider, Usage(1000, 100), {}) == cost_usd(model, seller, Usage(1000, 100), {}) > 0


def test_a_model_on_the_apps_own_server_has_no_listed_price():
    assert cost_usd("ollama/gpt-4o", None, Usage(1000, 1000), {}) is None
