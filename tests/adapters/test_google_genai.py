"""The google-genai client against a server that answers as the Gemini API does."""

import asyncio
import gc
import json

import pytest
from google import genai
from google.genai import errors
from google.oauth2.credentials import Credentials

import mawl
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from support.provider import Raw, budget, events, live_and_replayed, said, tokens
from support.schemas import ARGUMENTS, NAME, check_rules_decide_at_the_reply
from support.traced import deny

MODEL = "gemini-2.5-flash"
ASK = {"model": MODEL, "contents": "Where is it?"}
USAGE = {"promptTokenCount": 100, "candidatesTokenCount": 20, "thoughtsTokenCount": 480}


def reply(*parts, usage=USAGE, **more):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}], "usageMetadata": usage}


WHOLE = reply({"text": "It was lost."}, finishReason="STOP")
STREAM = events(reply({"text": "It was "}, usage={"promptTokenCount": 100}), reply({"text": "lost."}))


async def streamed(client):
    return "".join([chunk.text async for chunk in await client.aio.models.generate_content_stream(**ASK)])


WAYS = {
    "sync": lambda c: c.models.generate_content(**ASK).text,
    "sync-streamed": lambda c: "".join(chunk.text for chunk in c.models.generate_content_stream(**ASK)),
    "async": lambda c: asyncio.run(c.aio.models.generate_content(**ASK)).text,
    "async-streamed": lambda c: asyncio.run(streamed(c)),
    "chat": lambda c: c.chats.create(model=MODEL).send_message(ASK["contents"]).text,
}


def connect(provider):
    return genai.Client(api_key="none", vertexai=False, http_options={"base_url": provider.url})


@pytest.fixture
def client(provider):
    return connect(provider)


@pytest.fixture(params=WAYS)
def ask(request, provider, client):
    """An async client belongs to one event loop. The other was built before mawl was on."""
    provider.replies = [STREAM if "streamed" in request.param else WHOLE]
    return lambda: WAYS[request.param](connect(provider) if "async" in request.param else client)


def test_a_request_is_one_span_and_is_sent_as_it_was(traced, provider, ask):
    ask()
    traced(capture="content")
    assert (ask(), provider.requests[1]) == ("It was lost.", provider.requests[0])

    (span,) = traced.spans
    assert (span.name, span["gen_ai.provider.name"]) == (f"generate_content {MODEL}", "gcp.gemini")
    assert (tokens(span), said(span)) == ((100, 500), [{"type": "text", "content": "It was lost."}])
    assert "Where is it?" in span["gen_ai.input.messages"]


def test_a_denied_model_gets_no_request(traced, provider, ask):
    traced(rules=[deny(model="gemini-2.5-*")])
    with pytest.raises(mawl.PolicyDenied):
        ask()
    assert provider.requests == []


def test_a_budget_counts_thinking(traced, provider, ask):
    traced(**budget(tokens=1000))
    assert provider.reached(ask) == 2


def test_a_replay_gives_the_same_reply(traced, provider, ask):
    assert live_and_replayed(traced, provider, ask) == ("It was lost.",) * 2


def asking(**arguments):
    return reply({"functionCall": {"name": "refund", "args": arguments}})


@pytest.mark.parametrize(
    "how", ["sync", "async", pytest.param("coroutine", marks=pytest.mark.needs("google-genai>=1.21"))]
)
def test_the_functions_that_the_client_runs_are_gated(traced, provider, client, how):
    paid = []

    def refund(amount: int) -> str:
        paid.append(amount)
        return "sent"

    async def later(amount: int) -> str:
        return refund(amount)

    later.__name__ = "refund"
    provider.replies = [asking(amount=900), asking(amount=40), WHOLE]
    traced(rules=[deny(tool="refund", when={"args.amount": {"gt": 100}})])
    asked = {**ASK, "config": {"tools": [later if how == "coroutine" else refund]}}
    client.models.generate_content(**asked) if how == "sync" else asyncio.run(
        client.aio.models.generate_content(**asked)
    )

    assert paid == [40]
    assert "not today" in json.dumps(provider.requests[1])
    assert [span["mawl.tools.offered"] for span in traced.having("gen_ai.request.model", MODEL)] == [
        ["refund"]
    ] * 3


def test_a_marked_function_is_one_call_and_a_replay_does_not_run_it(traced, provider, client):
    paid = []

    @mawl.tool
    def refund(amount: int) -> str:
        paid.append(amount)
        return "sent"

    provider.replies = [asking(amount=40), WHOLE]
    live_and_replayed(
        traced, provider, lambda: client.models.generate_content(**ASK, config={"tools": [refund]}).text
    )
    assert paid == [40]
    assert len([span for span in traced.named("execute_tool refund") if not span.get("mawl.replay.of")]) == 1


def test_vertex_ai_is_told_apart(traced, provider):
    provider.replies = [WHOLE]
    place = {"project": "shop", "location": "us-central1", "http_options": {"base_url": provider.url}}
    traced()
    client = genai.Client(vertexai=True, credentials=Credentials("none"), **place)
    client.models.generate_content(**ASK)

    (span,) = traced.spans
    assert (span["gen_ai.request.model"], span["gen_ai.provider.name"]) == (MODEL, "gcp.vertex_ai")


@pytest.mark.parametrize(("model", "fees"), [(MODEL, 1), ("gemini-3-flash-preview", 2)])
def test_grounding_is_charged(traced, provider, client, model, fees):
    provider.replies = [reply({"text": "Lost."}, groundingMetadata={"webSearchQueries": ["lamp", "lamps"]})]
    traced()
    client.models.generate_content(**{**ASK, "model": model})
    assert traced.spans[0]["mawl.usage.web_searches"] == fees


def test_a_request_that_fails_or_a_stream_that_is_left_ends_its_span(traced, provider, client):
    provider.replies = [Raw(b'{"error": {"code": 400, "message": "No."}}', status=400), STREAM]
    traced()
    with pytest.raises(Exception, match=r"No\.|ClientError") as caught:  # 1.21 wraps it
        list(client.models.generate_content_stream(**ASK))
    next(client.models.generate_content_stream(**ASK))
    gc.collect()

    endings = [span.get("error.type") or span["mawl.stopped"] for span in traced.spans]
    assert endings == [f"{caught.type.__module__}.{caught.type.__name__}", "cancelled"]


def test_a_replay_can_ask_another_model(traced, provider, client):
    provider.replies = [WHOLE]
    run = mawl.agent(name="clerk")(lambda: WAYS["sync"](client))
    with traced(capture="replay"):
        run()
    with replaying(traced.path, "model-rerun", model="cheaper"):
        run()
    assert provider.paths[1].endswith("/models/cheaper:generateContent")


def test_an_injected_fault_is_the_clients_own_error(traced, client):
    traced()
    with injecting([Fault(kind="error", model=MODEL)]), pytest.raises(errors.ServerError) as caught:
        WAYS["sync"](client)
    assert caught.value.code == 500


def test_embeddings_count_toward_a_budget_and_are_replayed(traced, provider, client):
    def embed():
        return (
            client.models.embed_content(model="gemini-embedding-001", contents=["lamp"]).embeddings[0].values
        )

    provider.replies = [{"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": 600}}]
    assert live_and_replayed(traced, provider, embed) == ([0.5], [0.5])
    assert "lamp" in traced.having("gen_ai.provider.name", "gcp.gemini")[0]["gen_ai.input.messages"]
    traced(**budget(tokens=1000))
    assert provider.reached(embed) == 2


@pytest.mark.needs("google-genai>=3")
def test_the_interactions_api_is_warned_about(traced, client, caplog):
    traced(rules=[deny(model="*")])
    assert client.interactions
    assert "Interactions API" in caplog.text


@pytest.mark.parametrize("way", ["generate_content", "generate_content_stream"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_rules_decide_a_schema_at_the_reply(traced, provider, way, asynchronous):
    asking = reply({"functionCall": {"name": NAME, "args": ARGUMENTS}})
    provider.replies = [events(asking, reply({"text": "."})) if "stream" in way else asking]
    config = {"tools": [{"function_declarations": [{"name": NAME}]}]}

    def ask():
        clients.append(client := connect(provider))  # one that is dropped closes its connections
        return getattr((client.aio if asynchronous else client).models, way)(**ASK, config=config)

    clients = []
    check_rules_decide_at_the_reply(traced, ask)


def test_a_cap_holds_across_the_clients_own_loop_and_the_turns_of_a_chat(traced, provider, client):
    def send_refund(amount: int) -> str:
        """Send money back."""
        paid.append(amount)
        return "sent"

    paid, config = [], {"tools": [send_refund]}
    asking = reply({"functionCall": {"name": "send_refund", "args": {"amount": 60}}})
    traced(rules=[deny(tool="send_refund", when={"sum.args.amount": {"gt": 100}})])
    provider.replies = [asking, asking, WHOLE]
    client.models.generate_content(**ASK, config=config)
    assert paid == [60]

    chat = client.chats.create(model=MODEL, config=config)
    for _ in range(2):
        provider.replies = [asking, WHOLE]
        chat.send_message("Refund me.")
    assert paid == [60, 60]
