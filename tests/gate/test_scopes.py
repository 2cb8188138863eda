"""Identity, conversations, context items, and authority across processes."""

import contextvars
import decimal
import json

import pytest

import mawl
from mawl.gate import remote
from support.traced import deny

CARD = "4929-1111-2222-3333"


def tool(name):
    return mawl.tool(name=name)(lambda amount=0, **_: f"{name} ran")


def agent(name, work):
    return mawl.agent(name=name)(lambda task="a task": work())


def rule_against(work):
    try:
        work()
    except mawl.PolicyDenied as denied:
        return denied.decision.rule


def test_a_scope_is_one_run_whose_values_rules_can_read(traced):
    traced(rules=[deny(tool="pay", when={"context.plan": {"ne": "gold"}})])
    clerk = agent("clerk", lambda: tool("pay")(plan="gold", context={"plan": "gold"}))

    assert rule_against(clerk) == "refused"
    with mawl.scope(conversation="c-1", user="u-3", tenant="acme", plan="gold"):
        assert (clerk(), clerk()) == ("pay ran", "pay ran")

    outside, first, second = traced.named("invoke_agent clerk")
    assert (first["gen_ai.conversation.id"], first["user.id"], first["mawl.tenant.id"]) == (
        "c-1",
        "u-3",
        "acme",
    )
    assert outside.get("gen_ai.conversation.id") is None
    assert outside["mawl.workflow.id"] != first["mawl.workflow.id"] == second["mawl.workflow.id"]
    assert first["mawl.task.id"] != second["mawl.task.id"]


def test_a_scope_that_ends_in_another_context_ends_quietly(traced, caplog):
    traced()
    scope = mawl.scope(user="u-3", headers={})  # as a web framework runs the two halves of a dependency
    contextvars.Context().run(scope.__enter__)
    contextvars.Context().run(scope.__exit__, None, None, None)

    assert (traced.one("mawl.scope")["user.id"], caplog.records) == ("u-3", [])


def test_a_scope_cannot_set_what_the_engine_does():
    with pytest.raises(TypeError, match=r"context\.tainted"):
        mawl.scope(tainted=False)


def test_an_agent_called_app_is_not_the_app(traced):
    traced(default="deny")
    assert rule_against(agent("app", agent("billing", lambda: None))) == "no-grant"


SHARED = {
    "budget.tool_calls": {"agents": {"clerk": {"budget": {"tool_calls": 1}}}},
    "sum": {"rules": [{**deny(tool="pay", when={"sum.args.amount": {"gt": 100}}), "id": "sum"}]},
    "taint": {
        "tools": {"pay": {"output": "untrusted"}},
        "rules": [{**deny(tool="pay", when={"context.tainted": {"eq": True}}), "id": "taint"}],
    },
}


def turn(**scope):
    with mawl.scope(**scope) as entered:
        return rule_against(agent("clerk", lambda: tool("pay")(60))), entered.save()


@pytest.mark.parametrize("rule", SHARED)
def test_turns_of_one_conversation_share_state_and_no_others_do(rule, traced):
    traced(**SHARED[rule])
    assert turn(conversation="c-1")[0] is None
    assert turn(conversation="c-1")[0] == rule
    assert turn(conversation="c-2")[0] is None
    assert turn(conversation="c-1", tenant="another")[0] is None
    assert [turn()[0], turn()[0]] == [None, None]


@pytest.mark.parametrize("rule", SHARED)
def test_state_is_saved_and_restored_and_an_old_copy_gives_nothing_back(rule, traced):
    traced(**SHARED[rule])
    with mawl.scope(conversation="c-1") as scope:
        fresh = scope.save()
    _, spent = turn(conversation="c-1")
    mawl.uninstrument()

    traced(**SHARED[rule])
    assert turn(conversation="c-1", state=spent)[0] == rule
    assert turn(conversation="c-1", state=fresh)[0] == rule


def test_format_1_of_saved_state_opens(traced):
    state = (
        '{"version":1,"tainted":false,"injected":false,"succeeded":["check"],"sums":[[["pay","amount"],"50"]],'
        '"spending":{"clerk":{"tool_calls":1,"model_calls":0,"tokens":0,"cost_usd":0.0,"tokens_unknown":false,'
        '"cost_unknown":false,"past_seconds":0.5}}}'
    )
    traced(**SHARED["sum"], tools={"pay": {"after": ["check"]}})
    assert turn(state=state)[0] == "sum"
    with pytest.raises(mawl.MawlError, match="not a state"):
        turn(state=state[:-9])


def test_a_scope_inside_an_agent_joins_its_run_to_the_conversation(traced):
    def work(*conversations):
        tool("pay")(20)
        for name in conversations:
            with mawl.scope(conversation=name):
                tool("pay")(20)

    traced(**SHARED["sum"])
    assert [rule_against(agent("clerk", lambda: work("a"))) for _ in range(3)] == [None, None, "sum"]
    with pytest.raises(mawl.MawlError, match="one conversation"):
        agent("clerk", lambda: work("b", "c"))()


def test_the_innermost_conversation_and_tenant_are_the_ones_that_count(traced):
    traced(**SHARED["sum"])
    with mawl.scope(conversation="outer"):
        assert [turn(tenant=name)[0] for name in "ab"] == [None, None]
        assert turn(conversation="c-1")[0] is None
    assert turn(conversation="c-1")[0] == "sum"


def test_taint_leaves_an_inner_scope_and_reaches_a_turn_that_is_under_way(traced):
    traced(**SHARED["taint"])
    with mawl.scope(user="u-3"):
        turn(conversation="c-1")
        assert rule_against(tool("pay")) == "taint"
    with mawl.scope(conversation="c-2"):
        contextvars.Context().run(turn, conversation="c-2")
        assert rule_against(tool("pay")) == "taint"


def test_the_apps_decimal_context_does_not_round_a_sum(traced):
    traced(**SHARED["sum"])
    with decimal.localcontext(prec=1), mawl.scope():
        assert [rule_against(lambda: tool("pay")(4)) for _ in range(30)].count(None) == 25


def test_a_delegations_span_says_why_and_what_was_given_and_withheld(traced):
    @mawl.tool
    def ask(reason):
        return agent("billing", lambda: None)()

    def lead():
        mawl.remember("locale", "de", "workflow")
        mawl.remember("card", CARD, "protected")
        ask("The customer wants money back.")

    traced(
        agents={
            "lead": {"tools": ["ask"], "passes": ["get_*"], "budget": {"tool_calls": 5}},
            "billing": {"tools": ["get_balance", "send_refund"], "mcp_servers": ["bank"]},
        },
        mcp_servers={"bank": {"command": "bank"}, "web": {"command": "web"}},
        capture="content",
    )
    agent("lead", lead)()

    prefix = "mawl.delegation."
    span = traced.one("invoke_agent billing")
    said = {
        key.removeprefix(prefix): value for key, value in span.attributes.items() if key.startswith(prefix)
    }
    assert said == {
        "from": "lead",
        "from_task": traced.one("invoke_agent lead")["mawl.task.id"],
        "via": traced.one("execute_tool ask").id,
        "mode": "return_to_caller",
        "depth": 1,
        "chain": ["lead", "billing"],
        "reason": "The customer wants money back.",
        "tools.granted": ["get_balance"],
        "tools.withheld": ["ask", "send_refund"],
        "servers.granted": ["bank"],
        "servers.withheld": ["web"],
        "context.granted": ["locale"],
        "context.withheld": ["card"],
        "budget": json.dumps({"tool_calls": 4}),
    }
    assert traced.one("execute_tool ask")["gen_ai.transfer.target.name"] == "billing"


def test_a_mark_covers_one_start_of_the_agent_that_it_names(traced):
    started = []
    researcher, billing = (
        agent(name, lambda name=name: started.append(name)) for name in ("researcher", "billing")
    )
    ask = mawl.tool(name="ask")(lambda: [rule_against(start) for start in (billing, researcher, researcher)])
    traced(
        agents={"lead": {"delegates_to": ["researcher"]}},
        tools={"ask": {"delegates_to": "researcher"}},
        limits={"fan_out": 2},
    )
    assert agent("lead", ask)() == ["no-grant", None, None]
    traced(tools={"ask": {"delegates_to": "researcher"}}, limits={"fan_out": 1})
    assert agent("lead", ask)() == ["limit.fan_out", None, "limit.fan_out"]
    assert started == ["researcher"] * 3


def test_each_class_of_context_goes_as_far_as_it_should(traced):
    kinds = ["public", "workflow", "task", "protected", "secret"]

    def visible():
        return [kind for kind in kinds if mawl.recall(kind) == f"the {kind} value"]

    def lead():
        for kind in kinds:
            mawl.remember(kind, f"the {kind} value", kind)
        return visible(), agent("helper", visible)(), agent("billing", visible)()

    traced(agents={"billing": {"context": ["protected"]}})
    assert agent("lead", lead)() == (kinds, ["public", "workflow"], ["public", "workflow", "protected"])


@pytest.mark.parametrize("mode", ["enforce", "audit", None])
def test_passing_on_a_protected_value_is_a_finding_with_capture_off(mode, traced):
    started = []

    def lead():
        mawl.remember("card", {"number": CARD}, "protected")
        return rule_against(lambda: agent("helper", lambda: started.append(1))(f"Look up {CARD}, please"))

    traced(mode=mode) if mode else traced()
    assert agent("lead", lead)() == ("context" if mode == "enforce" else None)
    assert bool(started) == (mode != "enforce")
    assert traced.one("invoke_agent helper")["mawl.context.leaked"] == ["card"]
    assert "context-leak" in [finding.rule for finding in traced.runs()[0].findings]
    assert CARD not in traced.text


def test_a_tools_result_can_be_protected_by_the_policy_alone(traced):
    get_card = mawl.tool(name="get_card")(lambda: json.dumps({"number": CARD}))

    def lead():
        number = json.loads(get_card())["number"]
        return [rule_against(lambda n=name: agent(n, lambda: None)(number)) for name in ("helper", "billing")]

    traced(
        tools={"get_card": {"output": "protected"}},
        agents={"billing": {"context": ["get_card"]}},
        capture="replay",
    )
    assert agent("lead", lead)() == ["context", None]
    assert CARD not in traced.text


class TestAcrossProcesses:
    """Each side has its own policy and its own context. The MCP tests do the same between real processes."""

    def sent(self, traced, **policy):
        traced(agents={"lead": {"passes": ["read", "pay"]}}, **policy)
        with mawl.scope(user="u-3"):
            return agent("lead", agent("billing", lambda: (tool("read")(), mawl.headers())[1]))()

    def received(self, headers, work):
        def serve():
            with mawl.scope(headers={name.title(): value for name, value in headers.items()}):
                return rule_against(work)

        return contextvars.Context().run(serve)

    def test_unsigned_baggage_narrows_and_never_grants(self, traced):
        headers = self.sent(traced, tools={"read": {"output": "untrusted"}})

        traced(default="deny", agents={"billing": {"tools": ["pay"]}, "app": {"tools": ["read", "erase"]}})
        assert [self.received(headers, tool(name)) for name in ("read", "pay", "erase")] == [
            None,
            "no-grant",
            "ceiling",
        ]
        traced(rules=[deny(tool="pay", agent="billing", when={"context.tainted": {"eq": True}})])
        assert self.received(headers, tool("pay")) == "refused"
        assert len({span.trace_id for span in traced.spans}) == 1

    def test_signed_baggage_names_the_caller_while_it_is_whole_and_fresh(self, traced, monkeypatch):
        monkeypatch.setenv("MAWL_BAGGAGE_KEY", "shared")
        headers, other = self.sent(traced), self.sent(traced)
        monkeypatch.setattr(remote, "VALID_SECONDS", -1)
        expired = self.sent(traced)
        forged = {
            **headers,
            "baggage": f"{other['baggage'].split(',')[0]},{headers['baggage'].split(',')[1]}",
        }

        allow = {"id": "known", "effect": "allow", "tool": "pay", "agent": "billing"}
        traced(default="deny", rules=[{**allow, "when": {"context.user": {"eq": "u-3"}}}])
        assert self.received(headers, tool("pay")) is None
        assert [self.received(bad, tool("pay")) for bad in (expired, forged)] == ["no-grant"] * 2
        monkeypatch.setenv("MAWL_BAGGAGE_KEY", "another")
        assert self.received(headers, tool("pay")) == "no-grant"

    @pytest.mark.parametrize("key", ["", "shared"])
    def test_baggage_does_not_start_the_receivers_conversation_afresh(self, key, traced, monkeypatch):
        monkeypatch.setenv("MAWL_BAGGAGE_KEY", key)
        traced(agents={"lead": {"budget": {"tool_calls": 1}}})
        with mawl.scope(conversation="theirs"):
            headers = agent("lead", mawl.headers)()

        def nested(name):
            with mawl.scope(conversation=name), mawl.scope(headers=headers):
                return rule_against(lambda: tool("pay")(40))

        def together(name):
            with mawl.scope(conversation=name, headers=headers):
                return rule_against(lambda: tool("pay")(40))

        traced(**SHARED["sum"])
        for serve in (nested, together):
            assert [serve(serve.__name__) for _ in range(3)] == [None, None, "sum"]

    def test_an_agent_that_reads_headers_stays_itself_and_is_narrowed(self, traced):
        def handle(headers, name):
            with mawl.scope(headers=headers):
                return rule_against(tool(name))

        sent = self.sent(traced)
        traced(agents={"handler": {"tools": ["read", "erase"]}})
        cases = [({}, "pay"), (sent, "pay"), (sent, "erase"), (sent, "read")]
        assert agent("handler", lambda: [handle(*case) for case in cases])() == [
            "no-grant",
            "no-grant",
            "ceiling",
            None,
        ]

    def test_what_is_left_of_a_budget_goes_along(self, traced):
        traced(agents={"lead": {"budget": {"tool_calls": 2}}})
        headers = agent("lead", lambda: (tool("read")(), mawl.headers())[1])()

        traced(default="allow")
        assert self.received(headers, tool("read")) is None
        assert self.received(headers, lambda: [tool("read")() for _ in range(2)]) == "budget.tool_calls"

    @pytest.mark.parametrize(
        "baggage", ["mawl.chain=%00", "mawl.chain=eJwDAAAAAAE,mawl.signature=%C3%A9", "=,;"]
    )
    def test_damaged_baggage_counts_as_none(self, baggage, traced):
        traced(default="deny", agents={"app": {"tools": ["read"]}})
        assert [self.received({"baggage": baggage}, tool(name)) for name in ("read", "pay")] == [
            None,
            "no-grant",
        ]
