"""The anthropic client against the scripted model, through each of its ways to ask for a reply."""

import asyncio
import gc
import inspect
import json
import ssl
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import anthropic
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider

import mawl
from mawl.demo import messages_api
from mawl.lab.jobs import Change
from mawl.lab.overlays import overlaying
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from mawl_instrumentations import aws_events
from mawl_instrumentations.clients import http_library
from support.model import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Fail, prompt
from support.provider import Raw, live_and_replayed, tokens
from support.schemas import ARGUMENTS, NAME, SCHEMA, check_rules_decide_at_the_reply
from support.traced import deny

http = http_library(anthropic)
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates is most of a client's cost

ANSWER = '{"verdict": "Order ORD-4417 was lost in transit."}'
ASK = {
    "model": MODEL,
    "max_tokens": 100,
    "system": prompt("clerk"),
    "messages": [{"role": "user", "content": "Where is it?"}],
}


class Verdict(pydantic.BaseModel):
    verdict: str


@pytest.fixture(scope="module")
def _server():
    with messages_api.ScriptedMessages() as model:
        yield model


@pytest.fixture(autouse=True)
def _no_spans_of_its_own(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "false")


@pytest.fixture
def model(_server):
    _server.script = {"clerk": [ANSWER]}
    _server.start_over()
    return _server


def connect(url, kind=anthropic.Anthropic, transport=None, **more):
    pool = http.AsyncClient if kind.__name__.startswith("Async") else http.Client
    http_client = pool(verify=NO_TLS, transport=transport, trust_env=False)
    more = {"max_retries": 0, "http_client": http_client, **more}
    client = kind(base_url=url, api_key="none", **more)
    client._calculate_retry_timeout = lambda *_, **__: 0
    return client


@pytest.fixture
def client(model):
    with connect(model.url) as client:
        yield client


def answering(answer, kind=anthropic.Anthropic, **more):
    """A client with no connection. `answer` makes the response from the request's body."""
    transport = http.MockTransport(lambda request: answer(json.loads(request.content)))
    return connect("http://127.0.0.1", kind, transport, **more)


def frames(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def streaming(chunks):
    return http.Response(200, content=chunks, headers={"content-type": "text/event-stream"})


def passing(request, call_next):
    return call_next(request)


async def passing_async(request, call_next):
    return await call_next(request)


def with_middleware(client):
    middleware = passing if isinstance(client, anthropic.Anthropic) else passing_async
    return client.with_options(middleware=[middleware])


def since(version):
    return pytest.mark.needs(f"anthropic>={version}")


has_middleware, has_runner = since("0.108"), since("0.68")
WHOLE, EVENTS = messages_api.reply({}, ANSWER, [])
WAYS = {
    "create": lambda c: c.messages.create(**ASK),
    "streamed": lambda c: c.messages.create(**ASK, stream=True),
    "parse": lambda c: c.messages.parse(**ASK, output_format=Verdict),
    "helper": lambda c: c.messages.stream(**ASK),
    "raw": lambda c: c.messages.with_raw_response.create(**ASK),
    "lazy": lambda c: c.messages.with_streaming_response.create(**ASK),
    "lazy-streamed": lambda c: c.messages.with_streaming_response.create(**ASK, stream=True),
    "beta": lambda c: c.beta.messages.create(**ASK),
    "beta-helper": lambda c: c.beta.messages.stream(**ASK, output_format=Verdict),
    "middleware": lambda c: with_middleware(c).messages.stream(**ASK),
}
NEWER = {"parse": "0.77", "beta": "0.36", "beta-helper": "0.73", "middleware": "0.108"}
each_way = pytest.mark.parametrize(
    "way", [pytest.param(way, id=name, marks=since(NEWER.get(name, "0"))) for name, way in WAYS.items()]
)
each_client = pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])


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
    assert span["gen_ai.provider.name"] == "anthropic"
    assert span["gen_ai.usage.input_tokens"] == INPUT_TOKENS
    assert span["gen_ai.usage.output_tokens"] == OUTPUT_TOKENS
    assert json.loads(span["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": ANSWER}]
    assert [said["role"] for said in json.loads(span["gen_ai.input.messages"])] == ["system", "user"]


@each_client
@each_way
def test_a_refused_request_is_never_sent(model, traced, kind, way):
    traced(rules=[deny(model=MODEL)])
    with pytest.raises(mawl.PolicyDenied):
        ask(model, kind, way)
    assert model.heard == []


@each_client
@each_way
def test_a_replayed_reply_comes_back_in_the_same_types(model, traced, kind, way):
    met = []
    run = mawl.agent(name="clerk")(lambda: met.append(ask(model, kind, way)[0]))
    with traced(capture="replay"):
        run()
    with replaying(traced.path):
        run()
    assert (met[1], len(model.heard)) == (met[0], 1)


def test_a_replay_can_ask_another_model(model, client, traced):
    run = mawl.agent(name="clerk")(lambda: WAYS["create"](client).content[0].text)
    with traced(capture="replay"):
        run()
    with replaying(traced.path, "model-rerun", model="cheaper"):
        run()
    assert [heard.body["model"] for heard in model.heard] == [MODEL, "cheaper"]


@since("0.47")
def test_thinking_and_citations_survive_a_replay_of_a_stream(traced):
    cited = {"type": "char_location", "cited_text": "lost", "document_index": 0}
    cited |= {"document_title": "Log", "start_char_index": 0, "end_char_index": 4, "file_id": "1"}
    blocks = [
        (
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
        ),
        (None, {"type": "signature_delta", "signature": "c2ln"}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Lost."}),
        (None, {"type": "citations_delta", "citation": cited}),
    ]
    events = [EVENTS[0]]
    for number, (block, delta) in enumerate(blocks):
        index = number // 2
        events += [{"type": "content_block_start", "index": index, "content_block": block}] if block else []
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events += [] if block else [{"type": "content_block_stop", "index": index}]
    replies, seen = [streaming(iter(frames(events + EVENTS[-2:])))], []

    @mawl.agent
    def clerk():
        with answering(lambda _: replies.pop()).messages.stream(**ASK) as stream:
            seen.append(stream.get_final_message().to_dict())

    with traced(capture="replay"):
        clerk()
    with replaying(traced.path):
        clerk()
    assert seen[0] == seen[1]
    assert seen[1]["content"][0]["signature"] == "c2ln"


def test_a_client_made_beforehand_is_held_to_the_policy(client, traced):
    create = client.messages.with_raw_response.create
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        create(**ASK)
    mawl.uninstrument()
    assert create(**ASK).parse().content[0].text == ANSWER


def rewriting(request, call_next):
    return call_next(request.copy(body={**request.json, "model": "dear"}))


@pytest.mark.parametrize(
    "way",
    [
        lambda c: c.messages.create(**ASK, extra_body={"model": "dear"}),
        lambda c: c.post("v1/messages?v=2", body={**ASK, "model": "dear"}, cast_to=http.Response),
        pytest.param(
            lambda c: c.with_options(middleware=[rewriting]).messages.create(**ASK), marks=has_middleware
        ),
    ],
    ids=["extra_body", "post", "middleware"],
)
def test_the_rule_sees_the_model_that_is_really_asked(model, client, traced, way):
    traced(rules=[deny(model="dear")])
    with pytest.raises(mawl.PolicyDenied):
        way(client)
    assert model.heard == []


@has_middleware
@pytest.mark.parametrize("streamed", [False, True])
def test_a_fallback_after_a_refusal_is_a_call_of_its_own(traced, streamed):
    refusal = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "fallback_credit_token": "t"}}
    asked = []

    def answer(body):
        asked.append(body["model"])
        ending = refusal if body["model"] == MODEL else EVENTS[-2]["delta"]
        events = [EVENTS[0], {**EVENTS[-2], "delta": ending}, EVENTS[-1]]
        return streaming(iter(frames(events))) if streamed else http.Response(200, json=WHOLE | ending)

    def run():
        fallback = anthropic.BetaRefusalFallbackMiddleware([{"model": "dear"}])
        with anthropic.BetaFallbackState():
            list(answering(answer, middleware=[fallback]).beta.messages.create(**ASK, stream=streamed))

    traced()
    run()
    assert [(span.name, span["gen_ai.usage.output_tokens"]) for span in traced.spans] == [
        (f"chat {MODEL}", OUTPUT_TOKENS),
        ("chat dear", OUTPUT_TOKENS),
    ]
    traced(rules=[deny(model="dear")])
    asked.clear()
    try:
        run()
    except mawl.PolicyDenied:
        assert not streamed
    assert (asked, traced.denials) == ([MODEL], ["refused"])


def test_messages_given_as_a_generator_are_recorded_and_still_sent(model, client, traced):
    traced(capture="content")
    client.messages.create(**{**ASK, "messages": iter(ASK["messages"])})
    assert model.heard[0].body["messages"] == ASK["messages"]
    assert "Where is it?" in traced.spans[0]["gen_ai.input.messages"]


@since("0.41")
def test_counting_tokens_asks_no_model(traced):
    traced(rules=[deny(model="*")])
    client = answering(lambda _: http.Response(200, json={"input_tokens": 3}))
    assert client.messages.count_tokens(model=MODEL, messages=ASK["messages"]).input_tokens == 3
    assert traced.spans == []


@each_client
def test_an_http_error_is_raised_as_it_was_and_retries_are_one_call(model, traced, kind):
    model.script["clerk"] = [Fail(500)]
    traced()

    def way(client):
        client.max_retries = 1
        return WAYS["streamed"](client)

    with pytest.raises(anthropic.InternalServerError):
        ask(model, kind, way)
    (span,) = traced.spans
    assert (span["error.type"].rpartition(".")[2], len(model.heard)) == ("InternalServerError", 2)


def test_a_replayed_error_is_not_retried_against_the_model(model, traced):
    model.script["clerk"] = [Fail(500)]

    @mawl.agent
    def clerk():
        with pytest.raises(anthropic.InternalServerError):
            WAYS["create"](connect(model.url, max_retries=1))

    with traced(capture="replay"):
        clerk()
    with replaying(traced.path):
        clerk()
    assert len(model.heard) == 2


def test_an_injected_fault_is_the_clients_own_error(model, traced):
    traced()
    with injecting([Fault(kind="timeout", model=MODEL)]), pytest.raises(anthropic.APITimeoutError):
        WAYS["create"](connect(model.url, max_retries=1))
    assert model.heard == []


def test_an_overlays_instructions_are_sent_once_in_each_attempt(traced):
    replies, sent = [http.Response(200, json=WHOLE), http.Response(529, json={})], []
    system = [{"type": "text", "text": "Be kind."}]
    traced()
    with overlaying([Change("terse", "instructions", "*", "Be brief.")], 0, lambda *_: None):
        client = answering(lambda body: sent.append(body["system"]) or replies.pop(), max_retries=1)
        client.messages.create(**{**ASK, "system": system})
    assert [[block["text"] for block in blocks] for blocks in sent] == [["Be kind.", "Be brief."]] * 2
    assert (len(system), len(traced.spans)) == (1, 1)


@has_runner
def test_an_overlay_stands_in_for_a_runners_tool(model, traced):
    model.script["clerk"], paid = [[("send_refund", {"amount": 40})], "Done."], []
    traced()
    with overlaying([Change("stub", "results", "send_refund", {"receipt": 7})], 0, lambda *_: None):
        run_tools(model, [refunding(anthropic.Anthropic, paid)], anthropic.Anthropic)
    assert (paid, [block["content"] for block in heard_results(model)]) == ([], ['{"receipt": 7}'])


def test_a_retry_that_succeeds_spends_one_call_of_the_budget(traced):
    replies = [http.Response(200, json=WHOLE), http.Response(529, json={})]
    traced(agents={"app": {"budget": {"model_calls": 1}}})
    with mawl.scope():
        WAYS["create"](answering(lambda _: replies.pop(), max_retries=1))
    assert not traced.one(f"chat {MODEL}").failed


def test_cached_tokens_count_as_input(traced):
    usage = {**WHOLE["usage"], "cache_read_input_tokens": 900, "cache_creation_input_tokens": 50}
    traced()
    WAYS["create"](answering(lambda _: http.Response(200, json={**WHOLE, "usage": usage})))
    (span,) = traced.spans
    assert span["gen_ai.usage.input_tokens"] == INPUT_TOKENS + 950
    assert span["gen_ai.usage.cache_read.input_tokens"] == 900


@pytest.mark.parametrize(("read", "closed"), [(False, False), (False, True), (True, False), (True, True)])
def test_an_abandoned_stream_ends_its_span_once(traced, read, closed):
    traced()
    stream = WAYS["streamed"](answering(lambda _: streaming(iter(frames(EVENTS)))))
    if read:
        next(stream)
    if closed:
        stream.close()
    else:
        del stream
        gc.collect()
    assert [(span["mawl.stopped"], span.failed) for span in traced.spans] == [("cancelled", False)]


@pytest.mark.parametrize("answered", [False, True])
def test_cancelling_ends_the_span(traced, answered):
    async def stalling():
        yield frames(EVENTS)[0]
        await asyncio.Event().wait()

    async def answer(_):
        return streaming(stalling()) if answered else await asyncio.Event().wait()

    async def read():
        async for _ in await WAYS["streamed"](answering(answer, anthropic.AsyncAnthropic)):
            pass

    traced()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(read(), 0.3))
    assert [span["mawl.stopped"] for span in traced.spans] == ["cancelled"]


def test_an_error_in_a_stream_fails_the_span(traced):
    traced()
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}
    with pytest.raises(anthropic.APIError, match="overloaded"):
        list(WAYS["streamed"](answering(lambda _: streaming(iter(frames([EVENTS[0], error]))))))
    assert [span.failed for span in traced.spans] == [True]


@since("0.32")
def test_a_cloud_client_is_named_and_decided_before_its_model_moves_into_the_url(traced):
    transport = http.MockTransport(lambda _: http.Response(200, json=WHOLE))
    where = {"region": "eu", "project_id": "desk", "access_token": "none", "base_url": "http://127.0.0.1"}
    traced()
    pool = http.Client(transport=transport, trust_env=False)
    WAYS["create"](anthropic.AnthropicVertex(**where, http_client=pool))
    assert traced.one(f"chat {MODEL}")["gen_ai.provider.name"] == "gcp.vertex_ai"


@since("0.41")
def test_what_the_gate_cannot_see_is_warned_about_once(client, traced, caplog):
    traced(default="allow")
    tools = [
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "bash_20250124", "name": "bash"},
        {"name": "lookup", "input_schema": {"type": "object"}},
    ]
    for _ in range(2):
        client.messages.create(**ASK, tools=tools, extra_body={"fallbacks": [{"model": "dear"}]})
        answering(lambda _: http.Response(200, json={})).messages.batches.create(requests=[])

    hosted, fallback, batch = (record.getMessage() for record in caplog.records if record.name == "mawl")
    assert ("web_search" in hosted, "fallback" in fallback, "batch" in batch) == (True, True, True)


@pytest.mark.needs("anthropic<1")
@pytest.mark.parametrize("streamed", [False, True])
def test_a_text_completion_is_a_model_call(traced, streamed):
    ending = {"type": "completion", "id": "1", "model": MODEL, "stop_reason": "stop_sequence"}
    pieces = [{**ending, "completion": "Lo", "stop_reason": None}, {**ending, "completion": "st."}]
    replies = [
        streaming(iter(frames(pieces)))
        if streamed
        else http.Response(200, json={**ending, "completion": "Lost."})
    ]

    @mawl.agent
    def clerk():
        asked = {"model": MODEL, "prompt": "Where is it?", "max_tokens_to_sample": 9, "stream": streamed}
        result = answering(lambda _: replies.pop()).completions.create(**asked)
        return "".join(piece.completion for piece in (result if streamed else [result]))

    with traced(rules=[deny(model=MODEL)]), pytest.raises(mawl.PolicyDenied):
        clerk()
    assert replies
    with traced(capture="replay"):
        assert clerk() == "Lost."
    assert "Lost." in traced.named(f"chat {MODEL}")[-1]["gen_ai.output.messages"]


@since("0.32")
def test_on_a_cloud_client_the_rule_sees_the_model_that_goes_into_the_url(traced):
    asked = []
    transport = http.MockTransport(
        lambda request: asked.append(request.url.path) or http.Response(200, json=WHOLE)
    )
    where = {"region": "eu", "project_id": "desk", "access_token": "none", "base_url": "http://127.0.0.1"}
    client = anthropic.AnthropicVertex(**where, http_client=http.Client(transport=transport, trust_env=False))
    traced()
    client.messages.create(**ASK, extra_body={"model": "other"})
    assert f"/models/{traced.spans[0]['gen_ai.request.model']}:" in asked[0]


# The tool runner

LARGE = deny("Too much.", tool="send_refund", when={"args.amount": {"gt": 100}})


def refunding(kind, paid):
    def send_refund(amount: float = 500) -> str:
        paid.append(amount)
        return "sent"

    async def later(amount: float = 500) -> str:
        return send_refund(amount)

    if kind is anthropic.Anthropic:
        return anthropic.beta_tool(send_refund)
    return anthropic.beta_async_tool(later, name="send_refund")


def run_tools(model, tools, kind=anthropic.Anthropic, client=None, **more):
    @mawl.agent
    def clerk():
        runner = (client or connect(model.url, kind)).beta.messages.tool_runner(**ASK, tools=tools, **more)
        done = runner.until_done()
        return (asyncio.run(done) if inspect.isawaitable(done) else done).content[0].text

    return clerk()


def heard_results(model):
    turns = model.heard[-1].body["messages"][1:]
    return [block for turn in turns for block in turn["content"] if block["type"] == "tool_result"]


@each_client
@pytest.mark.parametrize("stream", [False, True])
@has_runner
def test_a_runners_tool_is_decided_on_what_it_will_get_and_the_model_hears_why(model, traced, kind, stream):
    asked, paid = [{"amount": 900}, {}, {"amount": "40"}], []
    model.script["clerk"] = [[("send_refund", arguments) for arguments in asked], "Done."]
    traced(rules=[LARGE])
    assert run_tools(model, [refunding(kind, paid)], kind, stream=stream) == "Done."

    assert paid == [40.0]
    heard = [(bool(block.get("is_error")), "Too much." in block["content"]) for block in heard_results(model)]
    assert heard == [(True, True), (True, True), (False, False)]
    assert {span["gen_ai.agent.name"] for span in traced.named("execute_tool send_refund")} == {"clerk"}


@each_client
@pytest.mark.parametrize("stream", [False, True])
@has_runner
def test_a_runner_is_replayed_with_no_model_and_no_tool(model, traced, kind, stream):
    model.script["clerk"] = [[("send_refund", {"amount": 900})], [("send_refund", {"amount": 40})], "Done."]
    tools = [refunding(kind, paid := [])]
    with traced(rules=[LARGE], capture="replay"):
        run_tools(model, tools, kind, stream=stream)
    with replaying(traced.path):
        assert run_tools(model, tools, kind, stream=stream) == "Done."
    assert (paid, len(model.heard)) == ([40], 3)


@has_runner
def test_a_tool_that_fails_or_is_misused_tells_the_model_what_it_would_have(model, traced):
    @anthropic.beta_tool
    def divide(by: int) -> str:
        return str(1 / by)

    model.script["clerk"] = [[("divide", {"by": 0}), ("divide", {"by": "none"})], "Done."]
    run_tools(model, [divide])
    without = heard_results(model)
    model.start_over()
    traced()
    run_tools(model, [divide])
    assert heard_results(model) == without
    failures = [span["error.type"] for span in traced.named("execute_tool divide")]
    assert failures == ["ZeroDivisionError", "ValueError"]


@has_runner
@each_client
@pytest.mark.parametrize("pin", ["1234", "0000"], ids=["accepted", "refused"])
def test_a_validator_runs_once_and_the_model_hears_what_it_would_have(model, traced, kind, pin):
    seen = []

    def check(given):
        seen.append(given)
        assert given == "1234"
        return int(given)

    def unlock(pin: Annotated[str, pydantic.AfterValidator(check)]) -> str:
        return repr(pin)

    async def later(pin: Annotated[str, pydantic.AfterValidator(check)]) -> str:
        return repr(pin)

    def outcome():
        model.start_over()
        tool = (
            anthropic.beta_tool(unlock)
            if kind is anthropic.Anthropic
            else anthropic.beta_async_tool(later, name="unlock")
        )
        run_tools(model, [tool], kind)
        return heard_results(model)

    model.script["clerk"] = [[("unlock", {"pin": pin})], "Done."]
    without = outcome()
    traced(default="allow")
    assert (outcome(), seen) == (without, [pin, pin])
    assert traced.one("execute_tool unlock")["gen_ai.tool.call.id"] == without[0]["tool_use_id"]


@has_runner
def test_a_partial_function_is_decided_on_converted_arguments(model, traced):
    def pay(paid, amount: float = 500) -> str:
        paid.append(amount)
        return "sent"

    schema = {"type": "object", "properties": {}}
    tool = anthropic.beta_tool(partial(pay, paid := []), name="send_refund", input_schema=schema)
    model.script["clerk"] = [[("send_refund", {}), ("send_refund", {"amount": "40"})], "Done."]
    traced(rules=[LARGE])
    run_tools(model, [tool])
    assert paid == [40.0]


@has_runner
def test_a_secret_is_validated_and_given_to_the_tool_alone(model, traced):
    got = []

    @anthropic.beta_tool
    def unlock(pin: int) -> str:
        return str(got.append(pin))

    model.script["clerk"] = [[("unlock", {"pin": "secret://pin"})], "Done."]
    traced(tools={"unlock": {"secrets": ["pin"]}}, secrets={"pin": "44174417"}.get)
    run_tools(model, [unlock])
    assert (got, "44174417" in str(model.heard[-1].body)) == ([44174417], False)


@has_runner
def test_a_tools_frozen_error_reaches_the_runner_unchanged(model, traced):
    @dataclass(frozen=True)
    class DeclinedError(Exception):
        code: str

    @anthropic.beta_tool
    def charge() -> str:
        raise DeclinedError("51")

    model.script["clerk"] = [[("charge", {})], "Done."]
    traced(default="allow")
    run_tools(model, [charge])
    assert "DeclinedError" in heard_results(model)[0]["content"]


@has_runner
def test_a_decorated_tool_is_one_call_and_a_refused_delegate_is_its_error(model, traced):
    started = []

    @anthropic.beta_tool
    @mawl.tool
    def ask_billing(task: str) -> str:
        return mawl.agent(name="billing")(started.append)(task)

    model.script["clerk"] = [[("ask_billing", {"task": "Pay."})], "Done."]
    traced(rules=[deny("Not billing.", delegate="billing")])
    run_tools(model, [ask_billing])
    assert (started, len(traced.named("execute_tool ask_billing"))) == ([], 1)
    assert "Not billing." in heard_results(model)[0]["content"]


@since("0.69")
def test_a_built_in_tool_is_gated(model, traced):
    ran = []

    class Bash(anthropic.lib.tools.BetaBuiltinFunctionTool):
        def to_dict(self):
            return {"type": "bash_20250124", "name": "bash"}

        def call(self, input):
            ran.append(input["command"])
            yield {"type": "text", "text": "listed"}

    model.script["clerk"] = [[("bash", {"command": "pay"}), ("bash", {"command": "ls"})], "Done."]
    traced(rules=[deny(tool="bash", when={"args.command": {"ne": "ls"}})], capture="content")
    run_tools(model, [Bash()])
    assert ran == ["ls"]
    assert traced.named("execute_tool bash")[1]["gen_ai.tool.call.result"] == '"listed"'


@since("0.68")
def test_a_runners_loop_is_one_run(model, traced):
    @anthropic.beta_tool
    def send_credit(amount: int) -> str:
        """Give a credit."""
        sent.append(amount)
        return "sent"

    sent, model.script["clerk"] = [], [*[[("send_credit", {"amount": 60})]] * 2, "Done."]
    traced(rules=[deny(tool="send_credit", when={"sum.args.amount": {"gt": 100}})])
    connect(model.url, anthropic.Anthropic).beta.messages.tool_runner(**ASK, tools=[send_credit]).until_done()
    assert sent == [60]


@since("1.8")
def test_a_tool_that_is_added_to_a_runner_is_refused_as_its_others_are(model, traced):
    @anthropic.beta_tool
    def void_invoice(number: int) -> str:
        """Void one."""
        raise AssertionError

    model.script["clerk"] = [[("void_invoice", {"number": 1})], "Done."]
    traced(rules=[deny(tool="void_invoice")])
    runner = connect(model.url, anthropic.Anthropic).beta.messages.tool_runner(**ASK, tools=[])
    runner.add_tools(void_invoice)
    mawl.agent(name="clerk")(runner.until_done)()

    assert [span["gen_ai.tool.name"] for span in traced.spans if span.get("mawl.ungated")] == []
    assert traced.denials == ["refused"]


@since("1.12")
def test_a_toolsets_action_is_gated(traced):
    from anthropic.lib.tools._toolsets._runnable import BetaRunnableToolset
    from anthropic.types.beta import BetaToolUseBlock

    ran = []

    class Computer(BetaRunnableToolset):
        toolset_name = "computer"

        def to_dict(self):
            return {"type": "computer_toolset_20260801"}

        def call(self, context, name, input):
            return ran.append(name) or "done"

    def use(name):
        return BetaToolUseBlock(type="tool_use", id="1", name=name, input={}, toolset_name="computer")

    traced(rules=[deny(tool="left_click")])
    refused, allowed = (Computer().tool_result(use(name)) for name in ("left_click", "screenshot"))
    assert (ran, refused["is_error"], allowed.get("is_error", False)) == (["screenshot"], True, False)
    assert "not today" in str(refused["content"])


@each_client
@since("0.103")
def test_a_session_runners_tool_is_gated(traced, kind):
    from anthropic.lib.tools import ToolError, _beta_session_runner

    tool = refunding(kind, paid := [])
    traced(rules=[LARGE])
    assert asyncio.run(_beta_session_runner.run_runnable_tool(tool, {"amount": 40})) == "sent"
    with pytest.raises(ToolError, match="Too much"):
        asyncio.run(_beta_session_runner.run_runnable_tool(tool, {"amount": 900}))
    assert paid == [40]


@since("1.14")
def test_beside_the_clients_own_spans_each_call_counts_once(model, traced):
    model.script["clerk"] = [[("send_refund", {"amount": 40})], "Done."]
    provider = TracerProvider()
    mawl.instrument(out=traced.path, tracer_provider=provider)
    client = connect(model.url, open_telemetry={"tracer_provider": provider})
    run_tools(model, [refunding(anthropic.Anthropic, [])], client=client)

    assert traced.named("anthropic.messages.tool_runner")
    (run,) = traced.runs()
    assert (run.usage.model_calls, run.usage.input_tokens) == (2, 2 * INPUT_TOKENS)
    assert (run.tool_calls, list(run.agents)) == ({"send_refund": 1}, ["clerk"])


@pytest.mark.needs("botocore")
@pytest.mark.parametrize("middleware", [[], [lambda request, send: send(request)]])
def test_a_stream_from_bedrock_is_counted_and_replayed(traced, provider, middleware):
    def ask():
        return [
            event.delta.text
            for event in client.messages.create(**ASK, stream=True)
            if "block_delta" in event.type
        ]

    _, events = messages_api.reply({}, "Lost.", [])
    provider.replies = [Raw(b"".join(map(aws_events.chunk, events)), aws_events.CONTENT_TYPE)]
    keys = {"aws_access_key": "none", "aws_secret_key": "none", "aws_region": "us-east-1"}
    client = anthropic.AnthropicBedrock(base_url=provider.url, middleware=middleware, **keys)

    assert ["".join(pieces) for pieces in live_and_replayed(traced, provider, ask)] == ["Lost."] * 2
    assert tokens(traced.named(f"chat {MODEL}")[0]) == (INPUT_TOKENS, OUTPUT_TOKENS)


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
@pytest.mark.parametrize("stream", [False, True])
def test_rules_decide_a_schema_at_the_reply(traced, model, kind, stream):
    model.script = {"clerk": [[(NAME, ARGUMENTS)]]}
    asked = {**ASK, "stream": stream, "extra_body": {"tools": [{"name": NAME, "input_schema": SCHEMA}]}}

    check_rules_decide_at_the_reply(traced, lambda: connect(model.url, kind).messages.create(**asked))


@pytest.mark.parametrize(
    ("rule", "offered"),
    [
        ({"tool": "web_search"}, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ({"mcp": "*"}, {"mcp_servers": [{"type": "url", "name": "bank", "url": "https://bank.example"}]}),
        ({"model": "claude-opus-*"}, {"fallbacks": [{"model": "claude-opus-4-1"}]}),
    ],
)
def test_a_request_is_refused_if_a_rule_is_for_what_its_provider_would_do(
    traced, model, client, rule, offered
):
    traced(rules=[deny(**rule)])
    with pytest.raises(mawl.PolicyDenied):
        client.messages.create(**ASK, extra_body=offered)

    assert (model.heard, traced.denials) == ([], ["refused"])
