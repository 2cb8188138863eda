from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mawl
from mawl.evaluation.preview import preview
from mawl.policy import load
from mawl.policy_tools.learn import learn
from mawl.policy_tools.lint import lint
from support.enforcing import app, policy
from support.spans import Trace, read


def learned_from(*runs):
    Path("learned.yaml").write_text(learn(runs).text, encoding="utf-8")
    learned = load("learned.yaml")
    result = preview(learned, runs)
    assert result.changes == result.undecided == []
    return learned


def paying(*calls, agent="clerk", tool="pay", extra=None):
    trace = Trace()
    with trace.agent(agent):
        for arguments in calls:
            with trace.tool(tool, arguments, extra=extra):
                pass
    return trace.run()


def caps(learned):
    return {path: tests for rule in learned.rules for path, tests in rule.when.items() if path != "targets"}


def test_agents_edges_marks_ceilings_and_budgets():
    trace = Trace()
    with trace.agent("boss"):
        with trace.model(tokens=(900, 100)):
            pass
        with trace.tool("ask", {}), trace.agent("clerk"), trace.tool("pay", {}):
            pass
    learned = learned_from(trace.run())
    assert learned.model_dump(exclude_defaults=True, exclude={"rules"}) == {
        "version": 1,
        "agents": {
            "boss": {
                "delegates_to": ["clerk"],
                "passes": ["pay"],
                "budget": {"tool_calls": 6, "model_calls": 6, "tokens": 2000},
            },
            "clerk": {"tools": ["pay"]},
        },
        "tools": {"ask": {"delegates_to": "clerk"}},
        "limits": {"depth": 1},
    }
    assert {remark.severity for remark in lint(learned)} == {"note"}


def test_no_ceiling_or_budget_is_learned_over_work_that_the_trace_does_not_show():
    trace = Trace()
    with trace.agent("boss"), trace.tool("pass_on", {}, extra={"gen_ai.transfer.target.name": "clerk"}):
        pass
    learned = learned_from(trace.run(), paying({}))
    assert learned.agents["boss"].model_dump(exclude_defaults=True) == {"delegates_to": ["clerk"]}
    assert learned.limits.depth is None


def test_a_lone_call_is_pointed_out_as_too_little_to_learn_from():
    trace = Trace()
    with trace.model():
        pass
    assert "each call is a run of its own" in learn([trace.run()]).caveats[0]
    assert learn([paying({}, extra={"mawl.tool.effects": ["write"]})]).caveats == []


def test_no_token_budget_is_learned_where_a_model_reports_no_usage():
    trace = Trace()
    with trace.agent("boss"):
        for tokens in ((10, 10), None):
            with trace.model(tokens=tokens):
                pass
    assert learned_from(trace.run()).agents["boss"].budget.tokens is None


def test_a_token_budget_has_room_for_what_calls_side_by_side_hold():
    trace = Trace()
    with trace.agent("boss"):
        calls = [trace.model("word " * 1600, tokens=(10, 10)) for _ in range(3)]
        for call in calls:
            call.end = trace.tick()

    assert learned_from(trace.run()).agents["boss"].budget.tokens == 7000


def test_quantities_are_capped_at_twice_the_largest_and_ids_and_text_are_not_pinned():
    first = {
        "amount": 42.5,
        "fee": {"cents": 3},
        "order_id": 1001,
        "userId": 7,
        "note": "secret plan",
        "ok": True,
    }
    learned = learned_from(paying(first), paying({**first, "amount": 10, "tip": 2}))
    assert caps(learned) == {"args.amount": {"gt": 85}, "args.fee.cents": {"gt": 6}}
    assert "secret plan" not in Path("learned.yaml").read_text()


@pytest.mark.parametrize(
    "run",
    [
        paying({"amount": 5}, extra={"mawl.tool.effects": ["read"]}),
        paying({"amount": 5}, {"amount": "five"}),
        paying({"amount": 5}, {"amount": "[REDACTED]"}),
        paying({"amount": 5}, None),
        paying({"amount": 0, "offset": 10, "limit": 5, "total_pages": 3}),
    ],
)
def test_no_cap_on_a_read_on_what_is_no_quantity_or_where_some_value_is_not_a_known_number(run):
    assert "cap-" not in learn([run]).text


@pytest.mark.parametrize(
    ("address", "name", "elsewhere"),
    [
        ("/opt/env/bin/python /srv/app/shipping.py --fast", "shipping", "python shipping.py --fast"),
        ("npx -y @acme/files /data", "files", "npx -y @acme/files /srv/data"),
        (
            "/opt/env/bin/python3.12 -m git --root=/srv/a",
            "git",
            "python -m git --root=.",
        ),
        ("/opt/env/bin/notes-server", "notes-server", "/usr/bin/notes-server"),
        ("http://127.0.0.1:8123/mcp", "127-0-0-1", "http://127.0.0.1:9000/mcp"),
    ],
)
def test_a_server_is_named_and_matched_by_how_it_is_reached(address, name, elsewhere):
    learned = learned_from(paying({}, extra={"mawl.mcp.address": address}))
    assert learned.agents["clerk"].mcp_servers == [name]
    assert not learned.mcp_servers[name].trusted
    clerk = app(learned).start("clerk")
    assert [clerk.tool("pay", server=one) for one in (elsewhere, "python x.py")] == [
        "allow grant",
        "deny mcp-server",
    ]


def test_a_cap_on_an_optional_number_lets_a_call_leave_it_out():
    pay = mawl.tool(name="pay")(lambda tip=None: None)
    with mawl.instrument(out="t.jsonl", capture="content"):
        pay(2)
        pay()
    assert caps(learned_from(*read("t.jsonl"))) == {"args.tip": {"exists": True, "gt": 4}}


def test_a_refused_call_teaches_nothing():
    @mawl.agent
    def clerk():
        mawl.tool(name="read")(lambda: None)()
        with pytest.raises(mawl.PolicyDenied):
            mawl.tool(name="wire")(lambda: None)()

    with mawl.instrument(policy("agents: {clerk: {tools: [read]}}"), "t.jsonl"):
        clerk()
    assert learned_from(*read("t.jsonl")).agents["clerk"].tools == ["read"]
    assert "Left out 1 call" in Path("learned.yaml").read_text()


HOSTILE = st.sampled_from(
    ["*", "a, b", "no", "010", "<<", "x\ndefault: allow", "\u201cq\u201d", " a", "[a]", "😀"]
)
NAMES = HOSTILE | st.text(st.characters(codec="utf-8"), min_size=1, max_size=5)


@settings(max_examples=30)
@given(NAMES, NAMES, NAMES)
def test_a_name_in_a_trace_grants_that_name_and_changes_nothing_else(agent, tool, argument):
    learned = learned_from(paying({argument: 1}, agent=agent, tool=tool))
    assert learned.default == "deny"
    assert app(learned).start(agent).tool("something else") == "deny no-grant"
    assert app(learned).start("someone else").tool(tool, {argument: 1}) == "deny no-grant"
