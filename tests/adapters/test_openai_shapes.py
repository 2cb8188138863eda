"""The less usual forms of requests and replies are decided and charged as the usual ones are."""

from contextlib import suppress

import openai
import pytest

import mawl
from support.provider import budget, completion, events
from support.schemas import NAME
from support.traced import deny

HELLO = [{"role": "user", "content": "Hello."}]
SECRET = "DE89370400440532013000"
ASKED = {"name": NAME, "arguments": "{}"}
RESPONSE = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
responses = pytest.mark.needs("openai>=1.99")


@pytest.fixture
def client(provider):
    return openai.OpenAI(base_url=provider.url, api_key="none", max_retries=0)


def chunk(delta, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": None}
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
        **more,
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("offer", "said"),
    [
        ({"functions": [{"name": NAME}]}, {"function_call": ASKED}),
        (
            {"tools": [{"type": "custom", "custom": {"name": NAME}}]},
            {"tool_calls": [{"id": "1", "custom": {"name": NAME, "input": "x"}}]},
        ),
        ({}, {"tool_calls": [{"id": "1", "type": "function", "function": ASKED}]}),
    ],
)
def test_a_denied_tool_is_not_handed_over_however_it_is_offered(
    traced, provider, client, offer, said, stream
):
    whole, seen = completion(), []
    whole["choices"][0]["message"] |= said
    provider.replies = [events(chunk(said), chunk({})) if stream else whole]
    traced(rules=[deny(tool=NAME)])
    with pytest.raises(mawl.PolicyDenied):
        seen.extend(client.chat.completions.create(model="m", messages=HELLO, stream=stream, **offer))
    assert seen == []


@responses
@pytest.mark.parametrize(
    "offer",
    [
        {"prompt": {"id": "p1"}},
        {"tools": [{"type": "namespace", "name": "a", "tools": [{"type": "function", "name": NAME}]}]},
    ],
)
def test_nor_is_one_of_a_stored_prompt_or_a_namespace(traced, provider, client, offer):
    provider.replies = [RESPONSE | {"output": [{"type": "function_call", "call_id": "1", **ASKED}]}]
    traced(rules=[deny(tool=NAME)])
    with pytest.raises(mawl.PolicyDenied):
        client.responses.create(model="m", input="Hello.", **offer)


@pytest.mark.parametrize(
    "ask",
    [
        lambda c: c.chat.completions.create(
            model="m", messages=[{"role": "assistant", "reasoning_content": SECRET}]
        ),
        pytest.param(
            lambda c: c.chat.completions.create(model="m", messages=HELLO, prediction={"content": SECRET}),
            marks=responses,
        ),
        pytest.param(
            lambda c: c.responses.create(prompt={"id": "p1", "variables": {"a": SECRET}}), marks=responses
        ),
        pytest.param(
            lambda c: c.responses.create(
                model="m", input=[{"type": "reasoning", "content": [{"text": SECRET}]}]
            ),
            marks=responses,
        ),
    ],
)
def test_a_secret_is_found_beside_the_messages(traced, provider, client, ask):
    traced(name="desk")
    with mawl.scope():
        mawl.remember("account", SECRET, "secret")
        with pytest.raises(mawl.PolicyDenied):
            ask(client)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("key", "last"),
    [
        ("content", {"error": {"message": "Overloaded."}}),
        ("reasoning_content", chunk({"content": "Yes."})),
        ("content", chunk({}, usage={"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0})),
    ],
)
def test_a_long_stream_with_no_usage_is_charged_for_what_came(traced, provider, client, key, last):
    def ask():
        with suppress(openai.APIError):
            list(client.chat.completions.create(model="m", messages=HELLO, stream=True))

    provider.replies = [events(*[chunk({key: "word " * 400})] * 5, last)]
    traced(**budget(tokens=2000))
    assert provider.reached(ask) == 1


@pytest.mark.parametrize("deployment", ["support", "gpt-4o-mini"])
def test_the_model_that_answers_sets_the_price(traced, provider, client, deployment):
    used = {"prompt_tokens": 100_000, "completion_tokens": 10_000, "total_tokens": 110_000}
    provider.replies = [completion(**used) | {"model": "gpt-4o-2024-08-06"}]
    traced(**budget(cost_usd=1))

    assert provider.reached(lambda: client.chat.completions.create(model=deployment, messages=HELLO)) == 3
    assert traced.runs()[0].usage.cost_usd == pytest.approx(3 * 0.35)
