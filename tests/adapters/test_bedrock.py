"""boto3 and aiobotocore against a server that answers as Bedrock does."""

import asyncio
import base64
import gc
import io
import json

import boto3
import pytest
from botocore.config import Config

import mawl
from mawl import gate
from mawl.adapters import Hook
from mawl.demo import messages_api
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from mawl_instrumentations import aws_events
from support.provider import Raw, budget, claude, live_and_replayed, said, tokens
from support.schemas import ARGUMENTS, NAME, SCHEMA, check_rules_decide_at_the_reply
from support.traced import deny

converses = pytest.mark.needs("botocore>=1.34.116")
MODEL = "us.amazon.nova-lite-v1:0"
SETTINGS = {"region_name": "us-east-1", "aws_access_key_id": "none", "aws_secret_access_key": "none"}
ASK = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": "Where is it?"}]}]}
CLAUDE = {
    "anthropic_version": "bedrock-2023-05-31",
    "messages": [{"role": "user", "content": "Where is it?"}],
}
USAGE = {"inputTokens": 100, "outputTokens": 20, "cacheReadInputTokens": 480, "totalTokens": 600}
USE = {"toolUseId": "t1", "name": "track"}
PARTS = [
    {"type": "text", "content": "One moment."},
    {"type": "tool_call", "id": "t1", "name": "track", "arguments": {"order": 4}},
]


def frames(*events):
    """Each event is its type and its payload."""
    return Raw(b"".join(aws_events.frame(*event) for event in events), aws_events.CONTENT_TYPE)


def chunks(*pieces):
    metrics = {"inputTokenCount": 100, "outputTokenCount": 20, "cacheReadInputTokenCount": 480}
    pieces = *pieces[:-1], {**pieces[-1], "amazon-bedrock-invocationMetrics": metrics}
    return frames(*(("chunk", {"bytes": base64.b64encode(json.dumps(p).encode()).decode()}) for p in pieces))


def counted(reply):
    counts = {"input": 100, "output": 20, "cache-read-input": 480}
    return Raw(
        json.dumps(reply).encode(), headers={f"x-amzn-bedrock-{k}-token-count": n for k, n in counts.items()}
    )


def at(index, **piece):
    return {"contentBlockIndex": index, **piece}


CONTENT = [{"text": "One moment."}, {"toolUse": {**USE, "input": {"order": 4}}}]
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": CONTENT}},
    "stopReason": "tool_use",
    "usage": USAGE,
}
EVENTS = [
    ("messageStart", {"role": "assistant"}),
    ("contentBlockDelta", at(0, delta={"text": "One moment."})),
    ("contentBlockStop", at(0)),
    ("contentBlockStart", at(1, start={"toolUse": USE})),
    ("contentBlockDelta", at(1, delta={"toolUse": {"input": '{"order": 4}'}})),
    ("contentBlockStop", at(1)),
    ("messageStop", {"stopReason": "tool_use"}),
    ("metadata", {"usage": USAGE}),
]
FINE = [
    *EVENTS[:1],
    *(("contentBlockDelta", at(0, delta={"text": t})) for t in ("One ", "moment.")),
    *EVENTS[2:],
]
NOVA = json.dumps({"messages": ASK["messages"]})
WAYS = {
    "converse": (CONVERSED, "converse", ASK),
    "converse-streamed": (frames(*EVENTS), "converse_stream", ASK),
    "invoke": (counted(CONVERSED), "invoke_model", {"modelId": MODEL, "body": NOVA}),
    "invoke-streamed": (
        chunks(*({kind: payload} for kind, payload in EVENTS)),
        "invoke_model_with_response_stream",
        {"modelId": MODEL, "body": NOVA},
    ),
}


def read(response):
    """All that an app would find in a response."""
    body = response.get("stream") or response.get("body")
    if hasattr(body, "read"):
        return json.loads(body.read())
    if body is None:
        return response["output"]
    return [json.loads(event["chunk"]["bytes"]) if "chunk" in event else event for event in body]


async def ask_async(url, method, arguments):
    from aiobotocore.session import get_session

    async with get_session().create_client("bedrock-runtime", endpoint_url=url, **SETTINGS) as client:
        response = await getattr(client, method)(**arguments)
        if "stream" in method:
            return read({"body": [event async for event in response.get("stream") or response["body"]]})
        return json.loads(await response["body"].read()) if "body" in response else response["output"]


@pytest.fixture
def client(provider):
    once = Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", endpoint_url=provider.url, config=once, **SETTINGS)


@pytest.fixture(
    params=[
        pytest.param(
            (name, by), id=f"{name}-{by}", marks=[pytest.mark.needs(by), *[converses][: "conv" in name]]
        )
        for name in WAYS
        for by in ("boto3", "aiobotocore")
    ]
)
def ask(request, provider, client):
    """Each way to ask, on a client that was built before mawl was on."""
    name, by = request.param
    reply, method, arguments = WAYS[name]
    provider.replies = [reply]
    if by == "boto3":
        return lambda: read(getattr(client, method)(**arguments))
    return lambda: asyncio.run(ask_async(provider.url, method, arguments))


def test_a_request_is_one_span_and_the_app_gets_what_it_did(traced, provider, ask):
    before = ask()
    traced(capture="content")
    assert (ask(), provider.requests[1]) == (before, provider.requests[0])

    (span,) = traced.spans
    assert (span.name, span["gen_ai.provider.name"]) == (f"chat {MODEL}", "aws.bedrock")
    assert (tokens(span), said(span)) == ((580, 20), PARTS)
    assert "Where is it?" in span["gen_ai.input.messages"]


def test_a_denied_model_gets_no_request(traced, provider, ask):
    traced(rules=[deny(model="*nova*")])
    with pytest.raises(mawl.PolicyDenied):
        ask()
    assert provider.requests == []


def test_a_budget_counts_cached_tokens(traced, provider, ask):
    traced(**budget(tokens=1000))
    assert provider.reached(ask) == 2


def test_a_replay_gives_the_same_reply(traced, provider, ask):
    live, again = live_and_replayed(traced, provider, ask)
    assert again == live


def test_claudes_format_is_read_whole_and_streamed(traced, provider, client):
    _, events = messages_api.reply({}, None, [("t1", "track", '{"order": 4}')])
    provider.replies = [claude(cache_creation_input_tokens=50), chunks(*events)]
    traced(capture="content")
    client.invoke_model(modelId="claude", body=io.BytesIO(json.dumps(CLAUDE).encode()))
    read(client.invoke_model_with_response_stream(modelId="claude", body=json.dumps(CLAUDE)))

    whole, streamed = traced.spans
    assert provider.requests == [CLAUDE, CLAUDE]
    assert (tokens(whole), said(whole)) == ((150, 20), [{"type": "text", "content": "Done."}])
    assert (tokens(streamed), said(streamed)) == ((580, 20), PARTS[1:])


def test_any_other_format_is_counted_and_replayed(traced, provider, client):
    provider.replies = [counted({"generation": "Lost."}), chunks({"generation": "Lo"}, {"generation": "st."})]
    asked = {"modelId": "meta.llama3", "body": '{"prompt": "Where is it?"}'}
    methods = client.invoke_model, client.invoke_model_with_response_stream

    live, again = live_and_replayed(traced, provider, lambda: [read(method(**asked)) for method in methods])
    assert again == live
    assert [tokens(span) for span in traced.named("chat meta.llama3")[:2]] == [(580, 20)] * 2


def test_embeddings_are_counted_and_their_vectors_are_not_captured(traced, provider, client):
    provider.replies = [Raw(b'{"embedding": [0.5]}', headers={"x-amzn-bedrock-input-token-count": 7})]
    traced(capture="content")
    client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body='{"inputText": "lamp"}')

    span = traced.one("embeddings amazon.titan-embed-text-v2:0")
    assert (tokens(span), said(span)) == ((7, 0), [])


@converses
def test_pieces_of_text_are_joined(traced, provider, client):
    provider.replies = [frames(*FINE)]
    traced(capture="content")
    read(client.converse_stream(**ASK))
    assert said(traced.spans[0]) == PARTS


def test_the_model_that_a_handler_puts_in_is_the_one_decided(traced, provider, client):
    traced(rules=[deny(model="arn:*/costly")])
    arn = "arn:aws:bedrock:us-east-1:1:inference-profile/costly"
    client.meta.events.register("provide-client-params", lambda params, **_: params.update(modelId=arn))
    with pytest.raises(mawl.PolicyDenied):
        client.invoke_model(modelId=MODEL, body=NOVA)
    assert provider.requests == []


THROTTLED = Raw(b'{"message": "Slow down."}', status=429, headers={"x-amzn-ErrorType": "ThrottlingException"})


def test_an_error_keeps_its_class_live_and_in_a_replay(traced, provider, client):
    def ask():
        with pytest.raises(client.exceptions.ThrottlingException) as caught:
            client.invoke_model(modelId=MODEL, body=NOVA)
        return str(caught.value)

    provider.replies = [THROTTLED]
    live, again = live_and_replayed(traced, provider, ask)
    assert again == live
    assert traced.named(f"chat {MODEL}")[0]["error.type"] == "ThrottlingException"


def test_a_frameworks_retry_is_still_its_one_call(traced, provider, client):
    def retrying():
        with pytest.raises(client.exceptions.ThrottlingException):
            client.invoke_model(modelId=MODEL, body=NOVA)
        client.invoke_model(modelId=MODEL, body=NOVA)

    provider.replies = [THROTTLED, counted(CONVERSED)]
    traced()
    gate.run(gate.ModelCall(MODEL), retrying)
    assert [span.get("error.type") for span in traced.spans] == [None]


def test_a_stream_that_fails_or_is_left_ends_its_span(traced, provider, client):
    def stream():
        return client.invoke_model_with_response_stream(modelId=MODEL, body=NOVA)["body"]

    provider.replies = [frames(("throttlingException", {"message": "Slow down."}))]
    traced()
    with pytest.raises(client.exceptions.ClientError):
        list(stream())
    (closed := stream()).close()
    assert len(traced.spans) == 2
    del closed
    stream()
    gc.collect()

    endings = [span.get("error.type") or span["mawl.stopped"] for span in traced.spans]
    assert endings == ["botocore.exceptions.EventStreamError", "cancelled", "cancelled"]


def test_a_replay_can_ask_another_model(traced, provider, client):
    provider.replies = [counted(CONVERSED)]
    run = mawl.agent(name="clerk")(lambda: client.invoke_model(modelId=MODEL, body=NOVA) and None)
    with traced(capture="replay"):
        run()
    with replaying(traced.path, "model-rerun", model="nova:2"):
        run()
    assert provider.paths[1] == "/model/nova%3A2/invoke"


def test_an_injected_fault_is_the_clients_own_error(traced, client):
    traced()
    with (
        injecting([Fault(kind="error", model=MODEL)]),
        pytest.raises(client.exceptions.InternalServerException),
    ):
        client.invoke_model(modelId=MODEL, body=NOVA)


def test_other_services_are_left_alone(traced, provider):
    provider.replies = [{"TableNames": ["orders"]}]
    traced(rules=[deny(model="*")])
    database = boto3.client("dynamodb", endpoint_url=provider.url, **SETTINGS)
    assert mawl.agent(name="clerk")(lambda: database.list_tables()["TableNames"])() == ["orders"]
    assert [span.name for span in traced.spans] == ["invoke_agent clerk"]


def test_a_release_from_before_bedrock_counts_as_not_installed():
    assert Hook("botocore.client", "", "botocore", "99", "100", began_then=True).installed is None


@converses
@pytest.mark.parametrize("streamed", [False, True])
def test_rules_decide_a_schema_at_the_reply(traced, provider, streamed):
    use = {"toolUseId": "t1", "name": NAME}
    whole = {
        **CONVERSED,
        "output": {"message": {"role": "assistant", "content": [{"toolUse": {**use, "input": ARGUMENTS}}]}},
    }
    start = "contentBlockStart", at(1, start={"toolUse": use})
    arguments = "contentBlockDelta", at(1, delta={"toolUse": {"input": json.dumps(ARGUMENTS)}})
    provider.replies = [frames(*EVENTS[:3], start, arguments, *EVENTS[5:]) if streamed else whole]
    client = boto3.client("bedrock-runtime", endpoint_url=provider.url, **SETTINGS)
    asked = {**ASK, "toolConfig": {"tools": [{"toolSpec": {"name": NAME, "inputSchema": {"json": SCHEMA}}}]}}

    def ask():
        return iter(client.converse_stream(**asked)["stream"]) if streamed else client.converse(**asked)

    check_rules_decide_at_the_reply(traced, ask)
