from datetime import UTC, datetime

import genai_prices
import pytest

from mawl.policy.prices import cost_usd
from mawl.policy.schema import Price
from mawl.usage import Usage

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


@pytest.mark.parametrize("model", ["gpt-4o-mini", "gemini-2.5-pro", "claude-sonnet-4-5", "sonar"])
@pytest.mark.parametrize("given", [0, 1234, 200_000, 200_001])
def test_remembered_rates_give_exactly_what_genai_prices_does_in_every_tier(model, given):
    usage = genai_prices.Usage(input_tokens=given, output_tokens=77, cache_read_tokens=given // 3)
    provider = "perplexity" if model == "sonar" else None  # it also charges for each request
    expected = genai_prices.calc_price(usage, model, provider_id=provider).total_price
    assert cost_usd(model, provider, Usage(given, 77, given // 3), {}) == float(expected)


def test_a_call_is_priced_as_of_its_own_time():
    before, after = (datetime(2025, month, 1, tzinfo=UTC).timestamp() for month in (5, 7))
    costs = [cost_usd("o3", "openai", Usage(100_000, 0, 0), {}, when) for when in (before, after)]
    assert costs == [1.0, 0.2]
    assert cost_usd("o3", "openai", Usage(100_000, 0, 0), {}, 1e30) == cost_usd(
        "o3", "openai", Usage(100_000, 0, 0), {}
    )


def test_a_model_named_with_its_provider_has_that_providers_price():
    def cost(model):
        return cost_usd(model, None, Usage(1000, 1000, 0), {})

    assert cost("openai/gpt-4o") == cost("gpt-4o") > 0
    assert cost("ollama/gpt-4o") is None
