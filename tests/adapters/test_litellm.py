"""LiteLLM against a server that answers as Anthropic or OpenAI does."""

import asyncio
import gc
import json

import litellm
import pytest
from litellm import Router, acompletion, aembedding, completion, embedding  # before mawl is on, as apps do

import mawl
from mawl import gate
from mawl.demo import messages_api
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from support import provider as replies
from support.provider import Raw, budget, claude, events, live_and_replayed, said, tokens
from support.schemas import ARGUMENTS, FUNCTION, NAME, check_rules_decide_at_the_reply
from support.traced import deny

MODEL = "anthropic/claude-haiku-4-5"
QUESTION = [{"role": "user", "content": "Where is it?"}]
DOWN = Raw(b'{"error": {"type": "invalid_request_error", "message": "No."}}', status=400)
WHOLE = claude("It was lost.", cache_creation_input_tokens=480)
_, STREAM = messages_api.reply({}, "It was lost.", [])
STREAM[0]["message"]["usage"] = {"input_tokens": 580, "output_tokens": 1}
STREAM[-2]["usage"] = {"output_tokens": 20}


def text(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


async def streamed(**asked):
    return text([chunk async for chunk in await acompletion(MODEL, QUESTION, stream=True, **asked)])


WAYS = {
    "sync": lambda **at: completion(MODEL, QUESTION, **at).choices[0].message.content,
    "sync-streamed": lambda **at: text(completion(model=MODEL, messages=QUESTION, stream=True, **at)),
    "async": lambda **at: asyncio.run(acompletion(MODEL, QUESTION, **at)).choices[0].message.content,
    "async-streamed": lambda **at: asyncio.run(streamed(stream_options={"include_usage": True}, **at)),
}


@pytest.fixture(autouse=True)
def _no_collection_during_a_request():
    """LiteLLM leaves a stream's response open in a cycle. Freeing it under httpcore's lock deadlocks."""
    gc.disable()
    yield
    gc.collect(1)
    gc.enable()


@pytest.fixture
def at(provider, monkeypatch):
    monkeypatch.setattr(litellm, "suppress_debug_info", True)
    provider.replies = [WHOLE]
    return {"api_base": provider.url, "api_key": "none"}


@pytest.fixture(params=WAYS)
def ask(request, provider, at):
    provider.replies = [events(*STREAM) if "streamed" in request.param else WHOLE]
    return lambda: WAYS[request.param](**at)


def test_a_request_is_one_span_and_is_sent_as_it_was(traced, provider, ask):
    ask()
    traced(capture="content")
    assert (ask(), provider.requests[1]) == ("It was lost.", provider.requests[0])

    (span,) = traced.spans
    assert (span.name, span["gen_ai.provider.name"]) == (f"chat {MODEL}", "anthropic")
    assert (tokens(span), said(span)) == ((580, 20), [{"type": "text", "content": "It was lost."}])
    assert "Where is it?" in span["gen_ai.input.messages"]


@pytest.mark.parametrize("name", ["anthropic/*", "claude-haiku-*"])
def test_a_model_is_denied_by_either_of_its_names(traced, provider, ask, name):
    traced(rules=[deny(model=name)])
    with pytest.raises(mawl.PolicyDenied):
        ask()
    assert (provider.requests, traced.denials) == ([], ["refused"])


def test_a_budget_counts_tokens_and_calls(traced, provider, ask):
    traced(**budget(tokens=1000))
    assert provider.reached(ask) == 2
    traced(**budget(model_calls=3))
    assert provider.reached(ask) == 3


def test_a_replay_gives_the_same_reply(traced, provider, ask):
    assert live_and_replayed(traced, provider, ask) == ("It was lost.",) * 2


def test_a_streamed_tool_call_is_replayed(traced, provider, at):
    def ask():
        reply = litellm.stream_chunk_builder(list(completion(MODEL, QUESTION, stream=True, **at)))
        (call,) = reply.choices[0].message.tool_calls
        return call.id, call.function.name, json.loads(call.function.arguments)

    provider.replies = [events(*messages_api.reply({}, None, [("t1", "track", '{"order": 4}')])[1])]
    assert live_and_replayed(traced, provider, ask) == (("t1", "track", {"order": 4}),) * 2


@pytest.mark.parametrize("name", [MODEL, "claude-haiku-4-5"])
def test_a_price_holds_under_either_name(traced, at, name):
    traced(**budget(cost_usd=9), prices={name: {"input": 1000, "output": 1000}})
    mawl.agent(name="clerk")(lambda: completion(MODEL, QUESTION, **at))()
    assert traced.one(f"chat {MODEL}")["mawl.usage.cost_usd"] == pytest.approx(0.6)


def test_an_alias_is_decided_as_its_model(traced, provider, at, monkeypatch):
    monkeypatch.setattr(litellm, "model_alias_map", {"smart": MODEL})
    traced(rules=[deny(model="claude-*")])
    with pytest.raises(mawl.PolicyDenied):
        completion("smart", QUESTION, **at)
    assert provider.requests == []


def test_a_framework_litellm_and_the_openai_client_make_one_call(traced, provider, at):
    provider.replies = [replies.completion()]
    traced(**budget(model_calls=2))
    ask = lambda: gate.run(gate.ModelCall("openai/m"), lambda: completion("openai/m", QUESTION, **at))  # noqa: E731
    assert provider.reached(ask) == 2
    assert [span.name for span in traced.spans if span.name.startswith("chat")] == ["chat openai/m"] * 3


class Framework(gate.ModelCall):
    def read(self, result):
        return gate.messages.chat_reply(result)


@pytest.mark.needs("litellm>=1.60")
def test_a_reply_from_its_cache_costs_nothing(traced, provider, at, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    traced()
    for _ in range(2):
        completion(model=MODEL, messages=QUESTION, **at)
    gate.run(Framework(MODEL), lambda: completion(model=MODEL, messages=QUESTION, **at))
    assert (len(provider.requests), list(map(tokens, traced.spans))) == (1, [(580, 20), (0, 0)])


def router(at):
    groups = {"main": MODEL, "spare": "anthropic/spare"}
    models = [
        {"model_name": group, "litellm_params": {"model": model, **at}} for group, model in groups.items()
    ]
    return Router(models, fallbacks=[{"main": ["spare"]}], num_retries=1)


FALLBACKS = {
    "keyword": lambda at: completion(model=MODEL, messages=QUESTION, fallbacks=["anthropic/spare"], **at),
    "keyword-async": lambda at: asyncio.run(
        acompletion(model=MODEL, messages=QUESTION, fallbacks=["anthropic/spare"], **at)
    ),
    "router": lambda at: router(at).completion("main", QUESTION),
    "router-async": lambda at: asyncio.run(router(at).acompletion("main", QUESTION)),
}
LATER = {"keyword-async": pytest.mark.needs("litellm>=1.60")}
each_fallback = pytest.mark.parametrize(
    "way", [pytest.param(way, id=name, marks=LATER.get(name, ())) for name, way in FALLBACKS.items()]
)


@each_fallback
def test_a_denial_does_not_fall_back(traced, provider, at, way):
    traced(rules=[deny(model="claude-*")])
    with pytest.raises(mawl.PolicyDenied):
        way(at)
    assert (provider.requests, traced.denials) == ([], ["refused"])


@each_fallback
def test_a_fallback_is_decided_as_its_own_model(traced, provider, at, way):
    provider.replies = [DOWN]
    traced(rules=[deny(model="spare")])
    with pytest.raises(mawl.PolicyDenied):
        way(at)
    assert {body["model"] for body in provider.requests} == {"claude-haiku-4-5"}


@each_fallback
def test_a_fallback_that_answers_is_charged_once(traced, provider, at, way):
    provider.replies = [DOWN, WHOLE]
    traced()
    way(at)
    assert [tokens(span) for span in traced.spans] == [(None, None), (580, 20)]


def test_a_stream_keeps_its_class_and_one_that_is_left_is_cancelled(traced, provider, at):
    provider.replies = [events(*STREAM)]
    traced()
    stream = completion(MODEL, QUESTION, stream=True, **at)
    assert isinstance(stream, litellm.CustomStreamWrapper)
    next(stream)
    del stream
    gc.collect()
    assert [span["mawl.stopped"] for span in traced.spans] == ["cancelled"]


def test_text_completions_are_calls_too(traced, at):
    traced()
    litellm.text_completion(model=MODEL, prompt="Where is it?", **at)
    asyncio.run(litellm.atext_completion(model=MODEL, prompt="Where is it?", **at))
    assert [tokens(span) for span in traced.spans] == [(580, 20)] * 2


@pytest.mark.parametrize("embed", [embedding, lambda **asked: asyncio.run(aembedding(**asked))])
def test_embeddings_count_toward_a_budget_and_are_replayed(traced, provider, at, embed):
    def ask():
        return embed(model="openai/text-embedding-3-small", input=["lamp"], **at).data[0]["embedding"]

    usage = {"prompt_tokens": 600, "total_tokens": 600}
    provider.replies = [{"model": "e", "data": [{"index": 0, "embedding": [0.5]}], "usage": usage}]
    assert live_and_replayed(traced, provider, ask) == ([0.5], [0.5])
    traced(**budget(tokens=1000))
    assert provider.reached(ask) == 2


def test_a_replay_can_ask_another_model(traced, provider, at):
    run = mawl.agent(name="clerk")(lambda: WAYS["sync"](**at))
    with traced(capture="replay"):
        run()
    with replaying(traced.path, "model-rerun", model="cheaper"):
        run()
    assert provider.requests[1]["model"] == "cheaper"


def test_an_injected_fault_is_litellms_own_error(traced, at):
    traced()
    with injecting([Fault(kind="error", model=MODEL)]), pytest.raises(litellm.InternalServerError):
        WAYS["sync"](**at)


@pytest.mark.parametrize("function", [completion, acompletion])
@pytest.mark.parametrize("stream", [False, True])
def test_rules_decide_a_schema_at_the_reply(traced, provider, at, function, stream):
    whole, pieces = messages_api.reply({}, None, [("toolu_1", NAME, json.dumps(ARGUMENTS))])
    provider.replies = [events(*pieces) if stream else whole]

    def ask():
        reply = function(MODEL, QUESTION, tools=[FUNCTION], stream=stream, **at)
        return (piece for piece in reply) if stream and function is completion else reply

    check_rules_decide_at_the_reply(traced, ask)


@pytest.mark.needs("litellm>=1.75")
@pytest.mark.parametrize(
    "ask",
    [
        lambda **at: litellm.responses("Hello.", MODEL, **at),
        lambda **at: asyncio.run(litellm.aresponses(input="Hello.", model=MODEL, **at)),
        lambda **at: asyncio.run(litellm.anthropic_messages(5, QUESTION, MODEL, **at)),
        lambda **at: asyncio.run(litellm.anthropic.messages.acreate(5, QUESTION, MODEL, **at)),
    ],
)
def test_a_denied_model_is_not_reached_by_another_api(traced, provider, ask):
    provider.replies = [WHOLE]
    traced(rules=[deny(model="claude-haiku-4-5")])
    with pytest.raises(mawl.PolicyDenied):
        ask(api_base=provider.url, api_key="none")
    assert provider.requests == []


def test_a_rule_holds_for_a_tool_of_geminis_own(traced, provider):
    traced(rules=[deny(tool="google_search")])
    with pytest.raises(mawl.PolicyDenied):
        completion(MODEL, QUESTION, tools=[{"googleSearch": {}}], api_base=provider.url, api_key="none")
