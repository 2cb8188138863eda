"""The A2A SDK's client and server: in one process, and then in two."""

import asyncio
import hashlib
import json
import os
import ssl
import subprocess
import sys
import time
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from a2a import types
from a2a.client import ClientCallContext, ClientConfig, ClientFactory, errors
from a2a.server.context import ServerCallContext
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value

import mawl
from mawl.replay import Diverged, replaying
from mawl_instrumentations.a2a import wire
from support import teller
from support.teller import V1
from support.traced import deny, read_spans

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates is most of a client's cost
HERE = "http://127.0.0.1:1"  # never connected to: these requests go straight to the app
SERVER, CLIENT = 2, 3
KEY = "shared-by-both-ends"
TAINTED = {"context.tainted": {"eq": True}}

REJECTED = types.TaskState.TASK_STATE_REJECTED if V1 else types.TaskState.rejected

before_v1 = pytest.mark.needs("a2a-sdk<1")
each_handler = pytest.mark.parametrize(
    "kind",
    ["DefaultRequestHandler", pytest.param("LegacyRequestHandler", marks=pytest.mark.needs("a2a-sdk>=1"))],
)
each_mode = pytest.mark.parametrize("streaming", [False, True])


def connect(url=HERE, app=None, binding="JSONRPC", streaming=True, hooks=None):
    transport = app and httpx.ASGITransport(app)
    pool = httpx.AsyncClient(transport=transport, verify=NO_TLS, trust_env=False, event_hooks=hooks)
    bindings = {"supported_protocol_bindings" if V1 else "supported_transports": [binding]}
    return ClientFactory(ClientConfig(streaming=streaming, httpx_client=pool, **bindings)).create(
        teller.card(url)
    )


def message(words, *parts, **ids):
    role = types.Role.ROLE_USER if V1 else types.Role.user
    return types.Message(message_id=str(uuid.uuid4()), role=role, parts=[{"text": words}, *parts], **ids)


def as_data(value):
    return ParseDict(value, Value()) if V1 else value


def send(client, words, name="billing", headers=None, parts=(), **ids):
    sent, state = message(words, *parts, **ids), {"mawl.agent": name}
    if V1:
        context = ClientCallContext(state=state, service_parameters=headers)
        return client.send_message(types.SendMessageRequest(message=sent), context=context if name else None)
    context = ClientCallContext(state={**state, "http_kwargs": {"headers": headers or {}}})
    return client.send_message(sent, context=context if name else None)


async def ask(client, words, **more):
    return [event async for event in send(client, words, **more)]


@asynccontextmanager
async def closing(client):
    try:
        yield client
    finally:
        await client.close()


def as_agent(work, name="supervisor"):
    async def run():
        await work()

    asyncio.run(mawl.agent(name=name)(run)())


def delegate(client, words, caller="supervisor", **more):
    events = []

    async def work():
        async with closing(client):
            events.extend(await ask(client, words, **more))

    as_agent(work, caller)
    return events


def payload(event):
    if V1:
        return getattr(event, event.WhichOneof("payload"))
    return event[1] or event[0] if isinstance(event, tuple) else event


def said(events):
    """The text of messages and artifacts. Before 1.0 a streamed task keeps growing."""
    holders = []
    for item in map(payload, events):
        whole = isinstance(item, types.Task) and len(events) == 1
        holders += item.artifacts or () if whole else [getattr(item, "artifact", item)]
    return "".join(
        getattr(part, "root", part).text for held in holders for part in getattr(held, "parts", ())
    )


def status(events):
    return payload(events[-1]).status


def ends(spans, name="billing"):
    """The client's and the server's span of a run."""
    runs = [span for span in spans if span.name == f"invoke_agent {name}"]
    return [next(span for span in runs if span.kind == kind) for kind in (CLIENT, SERVER)]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def app(ran):
    """Built before `instrument()`."""
    return teller.app(teller.card(HERE), ran.append)


@each_handler
@each_mode
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize(("words", "answer"), [("reply", "Here."), ("look pay", "look: done. pay: done. ")])
def test_a_message_is_one_delegation_and_its_events_are_unchanged(
    traced, ran, kind, streaming, binding, words, answer
):
    app = teller.app(teller.card(HERE), ran.append, kind)
    before, after = (connect(app=app, binding=binding, streaming=streaming) for _ in range(2))
    without = delegate(before, words)
    traced(capture="content")
    events = delegate(after, words)
    assert [(type(payload(e)), said([e])) for e in events] == [(type(payload(e)), said([e])) for e in without]

    for span in ends(traced.spans):
        assert (span.failed, span.get("mawl.stopped")) == (False, None)
        assert json.loads(span["gen_ai.input.messages"])[0]["parts"][0]["content"] == words
        assert json.loads(span["gen_ai.output.messages"])[0]["parts"][0]["content"] == answer
    (run,) = traced.runs()
    assert [(edge.source, edge.target) for edge in run.delegations] == [("supervisor", "billing")]


@each_mode
def test_a_refused_message_is_never_sent(traced, streaming):
    sent = []
    client = connect(app=lambda *request: sent.append(request), streaming=streaming)
    traced(agents={"supervisor": {"delegates_to": ["shipping"]}})
    with pytest.raises(mawl.PolicyDenied, match="billing"):
        delegate(client, "pay")
    assert sent == []


@each_handler
@each_mode
def test_a_server_rejects_the_task_with_the_reason(traced, ran, kind, streaming):
    client = connect(app=teller.app(teller.card(HERE), ran.append, kind), streaming=streaming)
    traced(rules=[deny("Closed today.", delegate="billing")])
    ending = status(delegate(client, "pay", name="accounts"))
    assert (ending.state, ran) == (REJECTED, [])
    assert "Closed today." in str(ending.message)
    assert traced.one("invoke_agent accounts")["error.type"] == "task_rejected"


def test_an_agent_is_named_by_its_address_and_not_by_its_card(traced, app, ran):
    traced(agents={"supervisor": {"delegates_to": ["billing"]}})
    with pytest.raises(mawl.PolicyDenied, match=r"delegate to 127\.0\.0\.1:1/rpc\."):
        delegate(connect("http://user:word@127.0.0.1:1", app), "pay", name=None)
    traced(agents={"supervisor": {"delegates_to": ["127.0.0.1:1/*"]}})
    delegate(connect(app=app), "pay", name=None)
    assert ran == ["pay"]


@pytest.mark.parametrize(
    ("mark", "name"), [(mawl.tool(name="ask_billing"), None), (mawl.agent(name="billing"), "billing")]
)
def test_a_marked_tool_or_an_agent_of_that_name_is_the_same_delegation(traced, app, ran, mark, name):
    traced(
        agents={"supervisor": {"delegates_to": ["billing"], "passes": ["look"]}},
        tools={"ask_billing": {"delegates_to": "billing"}},
    )

    @mark
    async def work():
        await ask(connect(app=app), "look pay", name=name)

    as_agent(work)
    (run,) = traced.runs()
    assert ([(edge.source, edge.target) for edge in run.delegations], ran) == (
        [("supervisor", "billing")],
        ["look"],
    )


def test_each_message_of_a_task_is_held_to_its_own_caller(traced, app, ran):
    traced(agents={"intern": {"passes": ["look"]}})

    async def talk():
        client = connect(app=app, streaming=False)
        (asked,) = await mawl.agent(name="supervisor")(lambda: ask(client, "pay ask"))()
        await mawl.agent(name="intern")(lambda: ask(client, "look pay", task_id=payload(asked).id))()

    asyncio.run(talk())
    assert ran == ["pay", "look"]
    assert [span["mawl.stopped"] for span in ends(traced.spans)] == ["interrupted"] * 2


@each_mode
def test_a_remote_answer_is_untrusted(traced, app, ran, streaming):
    traced(rules=[deny(tool="email", when=TAINTED)])
    email = mawl.tool(name="email")(lambda: ran.append("email"))

    async def work():
        email()
        await ask(connect(app=app, streaming=streaming), "reply")
        email()

    with pytest.raises(mawl.PolicyDenied):
        as_agent(work)
    assert ran == ["email"]


def test_an_executor_that_raises_fails_both_ends(traced, app):
    traced()
    with pytest.raises(errors.A2AError if V1 else errors.A2AClientError):
        delegate(connect(app=app, streaming=False), "crash")
    assert [span.failed for span in ends(traced.spans)] == [True, True]


@each_mode
def test_stopping_at_the_last_event_is_no_cancellation(traced, app, streaming):
    async def work():
        events = send(connect(app=app, streaming=streaming), "reply")
        await anext(events)
        assert ends(traced.spans)[0].get("mawl.stopped") is None

    traced()
    as_agent(work)


def test_the_apps_own_headers_and_baggage_are_kept(traced, app):
    sent, mine = [], {"Baggage": "desk=7", "X-Desk": "north"}

    async def note(request):
        sent.append(request.headers)

    traced()
    delegate(connect(app=app, hooks={"request": [note]}), "reply", headers=mine)
    (baggage,) = sent[0].get_list("baggage")
    assert ("desk=7" in baggage, "mawl.chain=" in baggage, sent[0]["x-desk"]) == (True, True, "north")
    assert mine == {"Baggage": "desk=7", "X-Desk": "north"}


def test_a_server_that_hides_the_headers_is_warned_about(traced, ran, caplog):
    traced(default="allow")
    handler = teller.handler(teller.card(HERE), teller.Teller(ran.append))
    request = (types.SendMessageRequest if V1 else types.MessageSendParams)(message=message("pay"))
    asyncio.run(handler.on_message_send(request, ServerCallContext()))
    assert "state['headers']" in caplog.text


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_a_server_built_beforehand_goes_by_its_cards_name(traced, app, ran, binding):
    traced(agents={"billing": {"tools": ["look"]}})
    delegate(connect(app=app, binding=binding), "look pay", name="accounts")
    assert ran == ["look"]


def test_data_and_files_are_read_alike_on_every_release(traced, app):
    file = {"raw": b"4417", "filename": "bill"} if V1 else {"file": {"bytes": "NDQxNw==", "name": "bill"}}
    data = as_data({"total": 2.5})
    traced(capture="content")
    delegate(connect(app=app), "reply", parts=[{"data": data}, file])
    for span in ends(traced.spans):
        assert json.loads(json.loads(span["gen_ai.input.messages"])[0]["parts"][0]["content"]) == [
            "reply",
            {"total": 2.5},
            {"file": "bill", "sha256": hashlib.sha256(b"4417").hexdigest()},
        ]


def test_a_signature_is_for_the_same_thing_on_every_release():
    data = as_data({"total": 2})
    sent = message("pay", {"data": data})
    digest = hashlib.sha256(b'[{"text": "pay"}, {"data": {"total": 2.0}}]').hexdigest()
    assert wire.purpose(sent) == f"a2a {sent.message_id} {digest}"


@pytest.mark.needs("a2a-sdk>=1")
def test_an_agent_with_a_tenant_is_still_named_by_its_address(traced):
    card = teller.card(HERE)
    card.supported_interfaces[0].tenant = "north"
    client = ClientFactory(ClientConfig(httpx_client=httpx.AsyncClient(verify=NO_TLS))).create(card)
    traced(rules=[deny(delegate="127.0.0.1:1/rpc")])
    with pytest.raises(mawl.PolicyDenied):
        delegate(client, "pay", name=None)


@pytest.mark.needs("a2a-sdk>=1")  # the older handler's own span cannot pass such an error on
def test_an_executors_frozen_error_is_recorded_as_it_is(traced):
    @dataclass(frozen=True)
    class ClosedError(Exception):
        why: str

    class Failing(teller.Teller):
        async def execute(self, context, event_queue):
            raise ClosedError("today")

    def raised():
        handler = teller.handler(teller.card(HERE), Failing(None))
        request = (types.SendMessageRequest if V1 else types.MessageSendParams)(message=message("pay"))
        try:
            asyncio.run(handler.on_message_send(request, ServerCallContext(state={"headers": {}})))
        except Exception as error:
            return type(error)

    without = raised()
    traced()
    assert raised() is without is not None
    (served,) = [span for span in traced.spans if span.name.startswith("invoke_agent")]
    assert served["error.type"].endswith("ClosedError")


@before_v1
@each_mode
@pytest.mark.filterwarnings("ignore:A2AClient is deprecated")
def test_the_older_client_is_held_to_the_policy(traced, app, ran, streaming):
    from a2a.client import A2AClient

    client = A2AClient(
        httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False), url=f"{HERE}/rpc"
    )

    async def work():
        asked = {"id": 1, "params": {"message": message("look pay")}}
        if not streaming:
            return await client.send_message(types.SendMessageRequest(**asked))
        return [
            event async for event in client.send_message_streaming(types.SendStreamingMessageRequest(**asked))
        ]

    traced(rules=[deny(delegate="127.0.0.1:1/rpc")])
    with pytest.raises(mawl.PolicyDenied):
        as_agent(work)
    assert ran == []
    traced(agents={"supervisor": {"passes": ["look"]}})
    as_agent(work)
    assert ran == ["look"]


@before_v1
def test_an_interceptor_still_writes_to_the_apps_own_state(traced, app):
    class Noting:
        async def intercept(self, method, payload, http, card, context):
            context.state["seen"] = True
            return payload, http

    client, context = connect(app=app, streaming=False), ClientCallContext()
    client._transport.interceptors.append(Noting())
    traced()
    as_agent(lambda: anext(client.send_message(message("reply"), context=context)))
    assert context.state == {"seen": True}


# Two processes

POLICY = {
    "version": 1,
    "agents": {"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["look", "pay", "email"]}},
    "rules": [{"id": "tainted", "effect": "deny", "tool": "email", "when": TAINTED}],
}


@dataclass
class Remote:
    folder: Path
    url: str

    @property
    def ran(self):
        return (self.folder / "ran").read_text().split()

    def wait_for(self, trace_id):
        """The server's spans in a trace, once its exporter has written the agent's."""
        for _ in range(500):
            spans = [span for span in read_spans(self.folder / "server.json") if span.trace_id == trace_id]
            if any(span.name == "invoke_agent billing" for span in spans):
                return spans
            time.sleep(0.02)
        raise AssertionError("the server wrote no span in the caller's trace")


@pytest.fixture(scope="module")
def _process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teller")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    settings = {**os.environ, "MAWL_BAGGAGE_KEY": KEY, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    command = [sys.executable, "-P", teller.__file__, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings, cwd=folder) as server:
        try:
            yield Remote(folder, server.stdout.readline().strip())
        finally:
            server.kill()


@pytest.fixture
def remote(_process):
    (_process.folder / "ran").write_text("")
    return _process


def test_an_agent_known_only_by_its_address_is_still_one_edge(traced, remote):
    traced()
    delegate(connect(remote.url), "look", name=None)

    trace_id = traced.one("invoke_agent supervisor").trace_id
    remote.wait_for(trace_id)
    (run,) = [
        run for run in mawl.evaluate(traced.path, remote.folder / "server.json").runs if run.id == trace_id
    ]
    assert [edge.source for edge in run.delegations] == ["supervisor"]


@each_mode
@pytest.mark.parametrize("key", [KEY, "another"], ids=["signed", "unsigned"])
def test_two_processes_have_one_trace_one_edge_and_narrowed_authority(
    traced, remote, monkeypatch, streaming, key
):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", key)
    traced(agents={"supervisor": {"passes": ["look", "close"]}})
    events = delegate(connect(remote.url, streaming=streaming), "look pay close")
    assert remote.ran == ["look"]  # the caller does not pass `pay`, and the server does not grant `close`
    assert "pay: ceiling" in said(events)

    trace_id = traced.one("invoke_agent supervisor").trace_id
    client, server = ends([*traced.spans, *remote.wait_for(trace_id)])
    assert (server.parent_id, server["mawl.delegation.from"]) == (client.id, "supervisor")
    both = Path("both.json")
    both.write_text(traced.text + (remote.folder / "server.json").read_text())
    (run,) = [run for run in mawl.evaluate(both).runs if run.id == trace_id]
    assert [(edge.source, edge.target) for edge in run.delegations] == [("supervisor", "billing")]
    assert sorted(run.agents) == ["billing", "supervisor"]


def test_a_signed_caller_needs_the_servers_grant(traced, remote, monkeypatch):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", KEY)
    traced()
    events = delegate(connect(remote.url), "pay", caller="intern")
    assert (status(events).state, remote.ran) == (REJECTED, [])


def test_a_signature_holds_for_no_other_message(traced, remote, monkeypatch):
    async def reword(request):
        request.stream = httpx.ByteStream(request.content.replace(b"look", b"pay "))

    monkeypatch.setenv("MAWL_BAGGAGE_KEY", KEY)
    traced()
    delegate(connect(remote.url, hooks={"request": [reword]}), "look")
    trace_id = traced.one("invoke_agent supervisor").trace_id
    _, server = ends([*traced.spans, *remote.wait_for(trace_id)])
    assert server["mawl.workflow.id"] != traced.one("invoke_agent supervisor")["mawl.workflow.id"]


def test_taint_and_budget_cross_over(traced, remote):
    traced(agents={"supervisor": {"budget": {"tool_calls": 2}}}, tools={"fetch": {"output": "untrusted"}})

    async def work():
        mawl.tool(name="fetch")(lambda: "a page")()
        async with closing(connect(remote.url)) as client:
            await ask(client, "email look pay")

    as_agent(work)
    assert remote.ran == ["look"]


@pytest.mark.parametrize("how", ["closed", "cancelled"])
def test_leaving_a_stream_ends_the_span(traced, remote, how):
    async def work():
        async with closing(connect(remote.url)) as client:
            events = send(client, "stall")
            await anext(events), await anext(events)
            if how == "closed":
                await events.aclose()
                await asyncio.sleep(
                    0 if V1 else 0.2
                )  # which leaves its transport's stream for the loop to close
            else:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(events), 0.01)
            assert traced.one("invoke_agent billing")["mawl.stopped"] == "cancelled"

    traced()
    as_agent(work)


def test_a_replay_serves_the_tool_that_asked_a_remote_agent(traced, remote):
    heard = []

    @mawl.tool
    async def ask_billing():
        async with closing(connect(remote.url)) as client:
            return said(await ask(client, "pay"))

    async def work():
        heard.append(await ask_billing())

    with traced(capture="replay"):
        as_agent(work)
    with replaying(traced.path):
        as_agent(work)
    assert (heard, remote.ran) == (["pay: done. "] * 2, ["pay"])


def test_a_replay_stops_before_a_message_that_no_tool_holds(traced, remote):
    with traced(capture="replay"):
        delegate(connect(remote.url), "pay")
    with pytest.raises(Diverged, match="A2A"), replaying(traced.path):
        delegate(connect(remote.url), "pay")
    assert remote.ran == ["pay"]
