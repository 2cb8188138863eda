"""Tools that no hook runs: those that are only schemas, and those that the provider runs."""

import asyncio
import json
from pathlib import Path

import openai
import pytest
from typer.testing import CliRunner

import mawl
from mawl.cli.app import app
from mawl.errors import MawlError
from mawl.evaluation.preview import preview
from mawl.policy_tools.learn import learn
from mawl.replay import replaying
from mawl.traces import Reader
from support.model import MODEL, ScriptedModel, prompt
from support.schemas import ARGUMENTS, FUNCTION, NAME, SCHEMA, check_rules_decide_at_the_reply
from support.traced import deny

CHAT = {"model": MODEL, "messages": [{"role": "system", "content": prompt("clerk")}]}
RESPONSES = {"model": MODEL, "instructions": prompt("clerk"), "input": "Close it."}
responses = pytest.mark.needs("openai>=1.66")


@pytest.fixture
def model():
    with ScriptedModel({"clerk": [[(NAME, ARGUMENTS)]]}) as scripted:
        yield scripted


def connect(model, kind=openai.OpenAI):
    return kind(base_url=model.url, api_key="none", max_retries=0)


def chat(model, **more):
    return connect(model).chat.completions.create(**CHAT, **{"tools": [FUNCTION], **more})


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", pytest.param("responses", marks=responses)])
def test_rules_decide_a_schema_at_the_reply(traced, model, kind, stream, api):
    def ask():
        client = connect(model, kind)
        if api == "chat":
            return client.chat.completions.create(**CHAT, tools=[FUNCTION], stream=stream)
        tool = {"type": "function", "name": NAME, "parameters": SCHEMA}
        return client.responses.create(**RESPONSES, tools=[tool], stream=stream)

    check_rules_decide_at_the_reply(traced, ask)


def test_an_async_approver_is_awaited_on_the_app_s_own_loop(traced, model):
    async def main():
        loop = asyncio.get_running_loop()

        async def approver(_):
            return asyncio.get_running_loop() is loop

        traced(rules=[deny(tool=NAME, effect="approve")], approver=approver)
        return await connect(model, openai.AsyncOpenAI).chat.completions.create(**CHAT, tools=[FUNCTION])

    assert asyncio.run(main()).choices[0].message.tool_calls


def test_requests_add_up_and_a_refused_reply_is_charged_for_none_of_its_calls(traced, model):
    traced(rules=[deny(tool=NAME, when={"sum.args.amount": {"gt": 100}})])
    handed = []
    with mawl.scope():
        for amounts in [60], [30, 30], [40], [1]:
            model.script["clerk"] = [[(NAME, {"amount": amount}) for amount in amounts]]
            try:
                calls = chat(model).choices[0].message.tool_calls
            except mawl.PolicyDenied:
                continue
            handed += [json.loads(call.function.arguments)["amount"] for call in calls]

    assert handed == [60, 40]


def test_a_tool_that_is_gated_is_decided_when_it_is_called_and_not_before(traced, model):
    shut = mawl.tool(name="shut_account")(lambda account: "shut")
    model.script["clerk"] = [[("shut_account", ARGUMENTS)]]
    traced(rules=[deny(tool="shut_account")])
    chat(model, tools=[{"type": "function", "function": {"name": "shut_account"}}])
    with pytest.raises(mawl.PolicyDenied):
        shut("A-9")

    assert traced.denials == ["refused"]


@pytest.mark.parametrize(("pattern", "denials"), [("*", []), (NAME, ["refused"])])
def test_a_forced_tool_is_a_structured_answer_unless_a_rule_names_it(traced, model, pattern, denials):
    traced(rules=[deny(tool=pattern)])
    with pytest.raises(mawl.PolicyDenied) if denials else mawl.scope():
        chat(model, tool_choice={"type": "function", "function": {"name": NAME}})

    assert traced.denials == denials


def test_with_no_rule_the_request_is_a_finding_with_capture_off(traced, model):
    traced()
    mawl.agent(name="clerk")(chat)(model)

    assert traced.one(f"chat {MODEL}")["mawl.tools.requested"] == [NAME]
    assert [finding.rule for finding in traced.runs()[0].findings] == ["ungated-call"]
    Path("policy.yaml").write_text("{version: 1, default: allow}")
    words = ["policy", "coverage", "policy.yaml", str(traced.path), "--fail-on-gap"]
    covered = CliRunner().invoke(app, words)
    assert (covered.exit_code, "1 call that passed no hook" in covered.output) == (1, True)


def test_a_preview_agrees_and_a_replay_does_not_take_it_for_a_tool_that_it_can_hold(traced, model):
    rules = [deny(tool=NAME, when={"args.account": {"eq": "B-1"}})]
    clerk = mawl.agent(name="clerk")(lambda: chat(model).id)
    with traced(default="deny", rules=rules, capture="replay"):
        clerk()

    previewed = preview(mawl.Policy(version=1, rules=rules), Reader([Path(traced.path)]))
    assert (previewed.changes, previewed.undecided) == ([], [])
    with pytest.raises(MawlError, match="would really run it"), replaying(traced.path):
        clerk()


SEARCH = {"type": "web_search_preview"}
SERVER = {"type": "mcp", "server_url": "https://bank.example/mcp", "allowed_tools": ["wire"]}


@responses
@pytest.mark.parametrize(
    ("tool", "rule", "is_sent"),
    [
        (SEARCH, {"tool": "web_search"}, False),
        (SEARCH, {"tool": "web_*", "effect": "approve"}, False),
        (SEARCH, {"tool": "web_search", "when": {"args.query": {"exists": True}}}, False),
        (SEARCH, {"tool": "*", "when": {"context.tainted": {"eq": True}}}, False),
        (SEARCH, {"tool": "web_search", "when": {"context.user": {"eq": "bob"}}}, True),
        (SEARCH, {"tool": "web_search", "agent": "billing"}, True),
        (SEARCH, {"tool": "send_refund"}, True),
        (SERVER, {"tool": "wire"}, False),
        (SERVER, {"mcp": "bank"}, False),
        (SERVER, {"mcp": "shop"}, True),
    ],
)
def test_a_request_is_refused_if_a_rule_is_for_a_tool_that_its_provider_runs(
    traced, model, tool, rule, is_sent
):
    servers = {name: {"url": f"https://{name}.example/*"} for name in ("bank", "shop")}
    traced(rules=[deny(**rule)], mcp_servers=servers, approver=lambda _: True)
    with mawl.scope(user="ann"), mawl.scope() if is_sent else pytest.raises(mawl.PolicyDenied):
        connect(model).responses.create(**RESPONSES, tools=[tool])

    assert (bool(model.heard), traced.denials) == (is_sent, [] if is_sent else ["refused"])


@responses
def test_audit_mode_records_such_a_request_and_sends_it(traced, model):
    traced(mode="audit", rules=[deny(tool="web_search")])
    connect(model).responses.create(**RESPONSES, tools=[SEARCH])

    assert (len(model.heard), traced.denials) == (1, ["refused"])


def test_an_open_policy_allows_the_schemas_of_the_runs_that_it_is_learned_from(traced, model):
    model.script["clerk"] = [[(NAME, {"account": "A-9"})]]
    traced(capture="content")
    mawl.agent(name="clerk")(lambda: mawl.tool(name="note")(lambda: None)() or chat(model))()
    mawl.flush()
    Path("open.yaml").write_text((learned := learn(Reader([traced.path]), is_open=True)).text)
    mawl.instrument("open.yaml", "later.jsonl")

    assert mawl.agent(name="clerk")(lambda: chat(model))().choices[0].message.tool_calls
    assert f"[{NAME}]" in learned.caveats[0]
