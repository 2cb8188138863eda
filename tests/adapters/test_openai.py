"""The openai client against the scripted model, through each of its ways to ask for a reply."""

import asyncio
import base64
import gc
import gzip
import inspect
import json
import ssl
import struct
from contextlib import AsyncExitStack, contextmanager
from itertools import cycle

import openai
import pydantic
import pytest
from opentelemetry import trace

import mawl
from mawl import gate
from mawl.replay import replaying
from mawl_instrumentations.clients import http_library
from mawl_instrumentations.openai.apis import Chat
from support.frameworks import has
from support.model import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Fail, ScriptedModel, prompt
from support.provider import budget, events, live_and_replayed, tokens
from support.traced import deny

http = http_library(openai)
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates is most of a client's cost

ANSWER = '{"verdict": "Order ORD-4417 was lost in transit."}'
CHAT = {"model": MODEL, "messages": [{"role": "system", "content": prompt("clerk")}]}
USAGE = {"extra_body": {"stream_options": {"include_usage": True}}}
RESPONSES = {"model": MODEL, "instructions": prompt("clerk"), "input": "Where is it?"}


class Verdict(pydantic.BaseModel):
    verdict: str


@pytest.fixture(scope="module")
def _server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(_server):
    _server.script = {"clerk": [ANSWER]}
    _server.start_over()
    return _server


def connect(url, kind=openai.OpenAI, transport=None, **more):
    pool = http.AsyncClient if issubclass(kind, openai.AsyncOpenAI) else http.Client
    more = {
        "max_retries": 0,
        "http_client": pool(verify=NO_TLS, transport=transport, trust_env=False),
        **more,
    }
    return kind(base_url=url, api_key="none", **more)


@pytest.fixture
def client(model):
    with connect(model.url) as client:
        yield client


def answering(chunks, kind=openai.OpenAI, url="http://127.0.0.1/v1", headers=None, **more):
    """A client with no connection, whose replies come in exactly these chunks."""
    headers = {"content-type": "application/json", **(headers or {})}
    transport = http.MockTransport(lambda _: http.Response(200, content=chunks(), headers=headers))
    return connect(url, kind, transport, **more)


def wire(model, **more):
    """The bytes of the scripted model's reply to a chat."""
    return http.post(f"{model.url}/chat/completions", json={**CHAT, **more}, verify=NO_TLS).content


def helpers(client):
    return client.chat.completions if has("openai>=1.92") else client.beta.chat.completions


WAYS = {
    "chat": lambda c: c.chat.completions.create(**CHAT),
    "chat-streamed": lambda c: c.chat.completions.create(**CHAT, **USAGE, stream=True),
    "chat-parse": lambda c: helpers(c).parse(**CHAT, response_format=Verdict),
    "chat-helper": lambda c: helpers(c).stream(**CHAT, **USAGE),
    "chat-raw": lambda c: c.chat.completions.with_raw_response.create(**CHAT),
    "chat-raw-streamed": lambda c: c.with_raw_response.chat.completions.create(**CHAT, **USAGE, stream=True),
    "chat-lazy": lambda c: c.chat.completions.with_streaming_response.create(**CHAT),
    "responses": lambda c: c.responses.create(**RESPONSES),
    "responses-streamed": lambda c: c.responses.create(**RESPONSES, stream=True),
    "responses-parse": lambda c: c.responses.parse(**RESPONSES, text_format=Verdict),
    "responses-helper": lambda c: c.responses.stream(**RESPONSES, text_format=Verdict),
    "responses-lazy-streamed": lambda c: c.responses.with_streaming_response.create(**RESPONSES, stream=True),
}


def since(version):
    return pytest.mark.needs(f"openai>={version}")


def release_with(way):
    newer = {"responses": "1.66", "helper": "1.40", "parse": "1.40", "lazy": "1.8", "raw-streamed": "1.8"}
    return since(next((version for word, version in newer.items() if word in way), "1"))


CLIENTS = [openai.OpenAI, openai.AsyncOpenAI]
each_client = pytest.mark.parametrize("kind", CLIENTS)
each_way = pytest.mark.parametrize(
    "way", [pytest.param(way, id=name, marks=release_with(name)) for name, way in WAYS.items()]
)
# Each way once, on the two clients by turns.
each_way_once = pytest.mark.parametrize(
    ("way", "kind"),
    [
        pytest.param(WAYS[name], kind, id=name, marks=release_with(name))
        for name, kind in zip(WAYS, cycle(CLIENTS))
    ],
)


def ask(model, kind, way):
    """Use a result to its end, whatever it is. Gives the types met on the way, and all that was in it."""

    async def use():
        types = []

        async def arrived(value):
            value = await value if inspect.isawaitable(value) else value
            types.append(type(value))
            return value

        client = connect(model.url, kind)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: arrived(client.close()))
            result = await arrived(way(client))
            if hasattr(result, "__aenter__"):
                result = await arrived(stack.enter_async_context(result))
            elif hasattr(result, "__enter__"):
                result = await arrived(stack.enter_context(result))
            if hasattr(result, "http_response"):
                result = await arrived(result.parse())
            if isinstance(result, pydantic.BaseModel):
                return types, [result]
            return types, [item async for item in result] if hasattr(result, "__aiter__") else list(result)

    return asyncio.run(use())


@each_client
@each_way
def test_a_reply_is_one_span_and_reaches_the_app_as_it_would_have(model, traced, kind, way):
    without = ask(model, kind, way)
    traced(capture="content")
    assert ask(model, kind, way) == without
    assert model.heard[0].body == model.heard[1].body

    (span,) = traced.spans
    assert (span.name, span.failed, span.get("mawl.stopped")) == (f"chat {MODEL}", False, None)
    assert span["gen_ai.usage.input_tokens"] == INPUT_TOKENS
    assert span["gen_ai.usage.output_tokens"] == OUTPUT_TOKENS
    assert json.loads(span["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": ANSWER}]
    assert prompt("clerk") in span["gen_ai.input.messages"]


@each_way_once
def test_a_refused_request_is_never_sent(model, traced, kind, way):
    traced(rules=[deny(model=MODEL)])
    with pytest.raises(mawl.PolicyDenied):
        ask(model, kind, way)
    assert model.heard == []


class Tape(gate.Interceptor):
    """Records one reply, and then answers with it."""

    data = None

    def before(self, action):
        return self.data and gate.Substitute(action.call.load(json.loads(self.data)))

    def after(self, action, result):
        self.data = json.dumps(action.call.dump(result))
        return result


@each_way_once
def test_a_recorded_reply_comes_back_in_the_same_types(model, traced, kind, way):
    traced()
    with gate.intercepting(Tape()):
        (live, _), (replayed, _) = ask(model, kind, way), ask(model, kind, way)

    assert (replayed, len(model.heard)) == (live, 1)
    first, second = traced.spans
    for key in ("mawl.output.digest", "gen_ai.usage.output_tokens"):
        assert first[key] == second[key]


def test_streamed_tool_calls_are_put_together(model, client, traced):
    calls = [("lookup", {"order_id": "ORD-4417", "full": True}), ("terms", {"topic": "parcels lost at sea"})]
    model.script["clerk"] = [calls]
    traced(capture="content")
    tools = [{"type": "function", "function": {"name": name}} for name, _ in calls]
    list(client.chat.completions.create(**CHAT, tools=tools, stream=True))

    (span,) = traced.spans
    parts = json.loads(span["gen_ai.output.messages"])[0]["parts"]
    assert [(part["name"], part["arguments"]) for part in parts] == calls
    assert span["mawl.tools.offered"] == ["lookup", "terms"]


def test_a_client_and_its_wrappers_made_beforehand_are_held_to_the_policy(model, client, traced):
    create = client.chat.completions.with_raw_response.create
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        create(**CHAT)
    mawl.uninstrument()
    assert create(**CHAT).parse().choices[0].message.content == ANSWER


@pytest.mark.parametrize(
    "way",
    [
        lambda c: c.chat.completions.create(**CHAT, extra_body={"model": "dear"}),
        lambda c: c.post("/completions", body={"model": "dear", "prompt": "Once"}, cast_to=http.Response),
        lambda c: c.post("chat/completions?v=2", body={"model": "dear"}, cast_to=http.Response),
    ],
    ids=["extra_body", "completions", "post"],
)
def test_the_rule_sees_the_model_that_is_really_asked(client, traced, way):
    traced(rules=[deny(model="dear")])
    with pytest.raises(mawl.PolicyDenied):
        way(client)


def test_requests_that_ask_no_model_pass_untouched(traced):
    traced(rules=[deny(model="*")])
    client = answering(lambda: b'{"data": [], "object": "list"}')
    assert (client.get("/chat/completions", cast_to=http.Response).json()["data"], traced.spans) == ([], [])


def test_an_http_error_is_raised_as_it_was_and_retries_are_one_call(model, traced):
    model.script["clerk"] = [Fail(500)]
    traced()
    client = connect(model.url, max_retries=1)
    client._calculate_retry_timeout = lambda *_, **__: 0
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**CHAT, stream=True)

    (span,) = traced.spans
    assert (span.failed, len(model.heard)) == (True, 2)


@since("1.40")
def test_a_reply_that_does_not_parse_still_spends_its_tokens(model, client, traced):
    model.script["clerk"] = ["no JSON"]
    traced(agents={"app": {"budget": {"tokens": INPUT_TOKENS}}})
    with mawl.scope():
        with pytest.raises(pydantic.ValidationError):
            WAYS["chat-parse"](client)
        with pytest.raises(mawl.PolicyDenied, match="tokens"):
            WAYS["chat"](client)

    span = traced.named(f"chat {MODEL}")[0]
    assert span["error.type"].endswith("ValidationError")
    assert span["gen_ai.usage.input_tokens"] == INPUT_TOKENS


@since("1.66")
def test_a_stream_is_counted_at_its_last_event_though_the_app_reads_no_further(client, traced):
    traced()
    stream = WAYS["responses-streamed"](client)
    while next(stream).type != "response.completed":
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert traced.spans[0]["gen_ai.usage.output_tokens"] == OUTPUT_TOKENS


@pytest.mark.parametrize(("read", "closed"), [(False, False), (False, True), (True, False), (True, True)])
def test_an_abandoned_stream_ends_its_span_once(model, traced, read, closed):
    lines = wire(model, stream=True).splitlines(keepends=True)
    traced()
    stream = WAYS["chat-streamed"](answering(lambda: iter(lines)))
    if read:
        next(stream)
    if closed:
        stream.close() if has("openai>=1.8") else stream.response.close()
    else:
        del stream
        gc.collect()

    assert [(span["mawl.stopped"], span.failed) for span in traced.spans] == [("cancelled", False)]


def test_cancelling_a_reader_ends_the_span(model, traced):
    first = wire(model, stream=True).split(b"\n\n")[0] + b"\n\n"

    async def stalling():
        yield first
        await asyncio.Event().wait()

    async def main():
        stream = await WAYS["chat-streamed"](answering(stalling, openai.AsyncOpenAI))
        await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        assert [span["mawl.stopped"] for span in traced.spans] == ["cancelled"]

    traced()
    asyncio.run(main())


@pytest.mark.parametrize("streamed", [False, True])
@since("1.8")
def test_a_compressed_reply_in_odd_pieces_is_read(model, traced, streamed):
    packed = gzip.compress(wire(model, stream=streamed, **USAGE["extra_body"]).replace(b"\n", b"\r\n"))
    client = answering(lambda: (bytes([byte]) for byte in packed), headers={"content-encoding": "gzip"})
    traced(capture="content")
    with client.chat.completions.with_streaming_response.create(**CHAT, stream=streamed) as response:
        assert b"".join(response.iter_bytes(7)) == gzip.decompress(packed)

    (span,) = traced.spans
    assert json.loads(span["gen_ai.output.messages"])[0]["parts"][0]["content"] == ANSWER
    assert span["gen_ai.usage.output_tokens"] == OUTPUT_TOKENS


def test_an_error_in_a_stream_fails_the_span(traced):
    traced()
    client = answering(lambda: iter([b'data: {"error": {"message": "overloaded"}}\n\n']))
    with pytest.raises(openai.APIError, match="overloaded" if has("openai>=1.14") else "during streaming"):
        list(WAYS["chat-streamed"](client))
    assert [span.failed for span in traced.spans] == [True]


@pytest.mark.parametrize(("deployment", "asked"), [(None, MODEL), ("dear", "dear")])
def test_azure_is_named_and_its_deployment_is_the_model(model, traced, deployment, asked):
    reply = wire(model)
    where = {"azure_endpoint": "http://127.0.0.1", "azure_deployment": deployment, "api_version": "1"}
    traced()
    WAYS["chat"](answering(lambda: reply, openai.AzureOpenAI, None, **where))

    (span,) = traced.spans
    assert (span["gen_ai.provider.name"], span["gen_ai.request.model"]) == ("azure.ai.openai", asked)


def test_on_azure_the_rule_sees_the_model_that_goes_into_the_url(traced):
    client = answering(
        lambda: b"{}", openai.AzureOpenAI, None, azure_endpoint="http://127.0.0.1", api_version="1"
    )
    traced(rules=[deny(model=MODEL)])
    with pytest.raises(mawl.PolicyDenied):
        client.chat.completions.create(**CHAT, extra_body={"model": "cheap"})


def test_another_model_is_asked_without_a_change_to_what_the_app_gave(model, client, traced):
    extra = {"model": MODEL}
    run = mawl.agent(name="clerk")(lambda: client.chat.completions.create(**CHAT, extra_body=extra).id)
    with traced(capture="replay"):
        run()
    with replaying(traced.path, "model-rerun", model="cheaper"):
        run()
    assert ([heard.body["model"] for heard in model.heard], extra) == ([MODEL, "cheaper"], {"model": MODEL})


def test_a_stream_that_has_ended_holds_nothing_of_its_call(client, traced):
    traced()
    stream = WAYS["chat-streamed"](client)
    list(stream)
    gc.collect()
    assert [found for found in gc.get_objects() if type(found) is Chat] == []


def test_an_assistants_run_is_warned_about(traced, caplog):
    traced(default="allow")
    answering(lambda: b"{}").post("/threads/thread_1/runs", body={}, cast_to=http.Response)
    assert "an assistant" in caplog.text


@contextmanager
def in_a_frameworks_call():
    passage = gate.begin(gate.ModelCall("alias"))
    with passage.active():
        yield
    passage.finish([])


def test_under_a_frameworks_call_it_is_that_call_and_is_decided_on_the_real_model(model, client, traced):
    traced(default="allow")
    with in_a_frameworks_call():
        list(WAYS["chat-streamed"](client))
    assert [(span.name, span["server.address"]) for span in traced.spans] == [("chat alias", "127.0.0.1")]

    traced(rules=[deny(model=MODEL)])
    with in_a_frameworks_call(), pytest.raises(mawl.PolicyDenied):
        WAYS["chat"](client)
    assert len(model.heard) == 1


@since("1.66")
def test_what_the_gate_cannot_see_is_warned_about_once(client, traced, caplog):
    traced(default="allow")
    realtime = getattr(client, "realtime", None) or client.beta.realtime
    tools = [{"type": "web_search"}, {"type": "function", "name": "lookup", "parameters": {}}]
    for _ in range(2):
        client.responses.create(**RESPONSES, tools=tools)
        realtime.connect(model=MODEL)  # connects only when entered

    hosted, socket = (record.getMessage() for record in caplog.records if record.name == "mawl")
    assert "web_search" in hosted
    assert "Realtime WebSocket" in socket


@pytest.mark.parametrize("index", [None, 0])
def test_streamed_tool_calls_without_indexes_of_their_own_stay_apart(traced, index):
    def piece(arguments, name=None):
        call = {"index": index, "id": name, "function": {"name": name, "arguments": arguments}}
        return {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}

    traced(capture="content")
    body = events(piece('{"a": ', "first"), piece("1}"), piece('{"b": ', "second"), piece("2}")).body
    list(answering(lambda: iter([body])).chat.completions.create(**CHAT, stream=True))

    (said,) = json.loads(traced.one(f"chat {MODEL}")["gen_ai.output.messages"])
    assert [(p["name"], p["arguments"]) for p in said["parts"]] == [("first", {"a": 1}), ("second", {"b": 2})]


def test_embeddings_count_toward_a_budget_and_are_replayed(traced, provider):
    packed = base64.b64encode(struct.pack("<2f", 0.5, 0.25)).decode()
    vector = packed if has("openai>=2") else [0.5, 0.25]  # an early client unpacks it only with numpy
    provider.replies = [{"data": [{"index": 0, "embedding": vector}], "usage": {"prompt_tokens": 600}}]
    client, name = connect(provider.url), "text-embedding-3-small"

    def embed():
        return client.embeddings.create(model=name, input="lamp").data[0].embedding

    live, again = live_and_replayed(traced, provider, embed)
    assert live == again == [0.5, 0.25]
    assert traced.runs()[0].usage.cost_usd == pytest.approx(600 * 0.02 / 1e6)
    with replaying(traced.path, "model-rerun", model="cheaper"):
        mawl.agent(name="clerk")(embed)()
    assert provider.requests[-1]["model"] == name
    traced(**budget(tokens=1000))
    assert provider.reached(embed) == 2
    assert tokens(traced.named(f"embeddings {name}")[0]) == (600, 0)
