"""What each provider's reply is charged."""

import genai_prices
import pytest

import mawl
from mawl import gate
from mawl.gate import Usage, billing
from mawl.replay import replaying
from support.provider import budget, claude, completion, tokens

CHAT = completion(
    prompt_tokens_details={"cached_tokens": 40, "cache_write_tokens": 10, "audio_tokens": 5},
    completion_tokens_details={"reasoning_tokens": 7, "audio_tokens": 3},
)
CLAUDE = claude(
    cache_read_input_tokens=900,
    cache_creation_input_tokens=50,
    cache_creation={"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 20},
    server_tool_use={"web_search_requests": 2},
)
BEDROCK = {
    "inputTokens": 100,
    "outputTokens": 20,
    "totalTokens": 600,
    "cacheReadInputTokens": 240,
    "cacheWriteInputTokens": 240,
    "cacheDetails": [{"ttl": "1h", "inputTokens": 200}, {"ttl": "5m", "inputTokens": 40}],
}
GEMINI = {
    "promptTokenCount": 100,
    "toolUsePromptTokenCount": 11,
    "cachedContentTokenCount": 60,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 480,
    "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 70}, {"modality": "AUDIO", "tokenCount": 30}],
    "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 25}],
    "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 15}],
}


@pytest.mark.needs("genai-prices>=0.4")  # the releases that apps pin miss some of these
@pytest.mark.parametrize(
    ("usage", "reply", "provider", "flavor"),
    [
        (billing.chat_completions(CHAT), CHAT, "openai", "chat"),
        (billing.anthropic(CLAUDE["usage"]), CLAUDE, "anthropic", "default"),
        (billing.bedrock(BEDROCK), {"usage": BEDROCK}, "aws", "default"),
        (billing.gemini(GEMINI), {"usageMetadata": GEMINI}, "google", "default"),
    ],
)
def test_counts_agree_with_those_that_genai_prices_extracts(usage, reply, provider, flavor):
    theirs = genai_prices.extract_usage(
        reply | {"model": None}, provider_id=provider, api_flavor=flavor
    ).usage
    names = ["output_reasoning_tokens" if name == "reasoning_tokens" else name for name in Usage._fields]
    assert list(usage) == [vars(theirs).get(name) for name in names]


def test_thinking_that_shows_only_in_the_total_is_output():
    assert billing.chat_completions(completion(total_tokens=600)) == Usage(100, 500, None, 480)
    assert billing.chat_completions(completion(total_tokens=0)) == Usage(100, 20)


def test_compaction_is_added_and_the_replys_own_iteration_is_not():
    own = {"type": "message", "input_tokens": 100, "output_tokens": 20}
    compaction = {
        "type": "compaction",
        "input_tokens": 6000,
        "output_tokens": 9,
        "cache_read_input_tokens": 1,
    }
    assert billing.anthropic(claude(iterations=[compaction, own])["usage"]) == Usage(6101, 29, 1)


def test_searches_are_counted_from_a_responses_output():
    web = [
        {"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")
    ]
    reply = {"usage": {"input_tokens": 1, "output_tokens": 2}, "output": [*web, {"type": "file_search_call"}]}
    assert billing.responses(reply) == Usage(1, 2, web_searches=2, file_searches=1)


def test_cached_tokens_that_the_total_shows_to_be_in_the_input_are_not_added():
    used = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120, "cacheReadInputTokens": 60}
    assert billing.bedrock(used) == Usage(100, 20, 60)


class Reported(gate.ModelCall):
    def read(self, result):
        return gate.Outcome([], usage=result)


@pytest.mark.parametrize(
    ("model", "usage"),
    [
        ("claude-sonnet-4-0", billing.anthropic(CLAUDE["usage"])),
        ("gemini-2.5-flash", billing.gemini(GEMINI)),
        ("gpt-4o", Usage(100, 20, file_searches=3, service_tier="priority")),
    ],
)
def test_the_evaluator_finds_the_cost_that_the_gate_charges(traced, model, usage):
    ask = mawl.agent(name="clerk")(lambda: gate.run(Reported(model), lambda: usage))
    traced()
    ask()
    traced(**budget(cost_usd=1))
    ask()

    unpriced, priced = (span.get("mawl.usage.cost_usd") for span in traced.named(f"chat {model}"))
    assert unpriced is None
    assert [run.usage.cost_usd for run in traced.runs()] == pytest.approx([priced, priced], abs=1e-6)


def test_a_provider_has_the_conventions_name(traced):
    traced()
    gate.run(Reported("m", "mistral"), lambda: None)
    assert traced.one("chat m")["gen_ai.provider.name"] == "mistral_ai"


class Client(Reported):
    layer = "client"

    def billed(self, result):
        return result


def test_a_clients_usage_overrules_its_frameworks_live_and_in_a_replay(traced):
    def framework():
        gate.run(Client("m"), lambda: Usage(580, 20, 480))
        return [100, 20]

    class Framework(gate.ModelCall):
        def read(self, result):
            return gate.Outcome([], usage=Usage(*result))

    run = mawl.agent(name="clerk")(lambda: gate.run(Framework("m"), framework))
    with traced(capture="replay"):
        run()
    with traced(capture="replay"), replaying(traced.path):
        run()
    assert [tokens(span) for span in traced.named("chat m")] == [(580, 20)] * 2


def test_further_calls_inside_a_model_call_are_each_counted_once(traced):
    def framework():
        gate.run(Client("e", operation="embeddings"), lambda: Usage(7, 0))
        for _ in range(2):
            gate.run(Client("m"), lambda: Usage(100, 20))
        return Usage(200, 40)

    traced()
    mawl.agent(name="clerk")(lambda: gate.run(Reported("m"), framework))()
    (run,) = traced.runs()
    assert (run.usage.model_calls, run.usage.input_tokens, run.usage.output_tokens) == (3, 207, 40)
