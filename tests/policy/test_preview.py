"""Preview over other instrumentors' traces, and over traces with gaps."""

import pytest

import mawl
from mawl.evaluation.preview import preview, rule_on
from mawl.traces import Reader
from support.enforcing import policy
from support.spans import Trace, read


def answers(run, text, kind="tool"):
    decisions = rule_on(run, policy(text))
    return [d and f"{d.verdict} {d.rule}" for step, d in decisions.items() if step.kind == kind]


def calling(*calls, name="pay"):
    trace = Trace()
    with trace.agent("clerk"):
        for arguments in calls:
            with trace.tool(name, arguments, "done"):
                pass
    return trace.run()


def denying(when):
    return f"default: allow\nrules: [{{id: r, effect: deny, tool: pay, when: {when}}}]"


ALLOWED = "allow default"


def test_a_call_is_undecided_only_if_what_is_missing_matters():
    run = calling({"n": 5}, {"n": 500}, None, {"n": "[REDACTED]"}, {"n": 5, "card": "[REDACTED]"}, {})
    assert answers(run, denying("{args.n: {gt: 100}}")) == [ALLOWED, "deny r", None, None, ALLOWED, None]
    assert set(answers(run, denying("{args.n: {gt: 100}, context.agent: {eq: other}}"))) == {ALLOWED}
    assert set(answers(run, denying("{args.n: {gt: 100}}") + "\ntools: {pay: {after: [x]}}")) == {
        "deny after"
    }


def test_an_unrecorded_argument_is_not_taken_to_be_absent():
    assert answers(calling(None), denying("{args.force: {exists: true}}")) == [None]


def test_one_unrecorded_amount_leaves_later_sums_undecided():
    run = calling({"n": 60}, {"n": 60}, None, {"n": 1})
    assert answers(run, denying("{sum.args.n: {gt: 100}}")) == [ALLOWED, "deny r", None, None]


def totalling(keys, when="count: {gt: 1}"):
    return f"default: allow\nrules: [{{id: r, effect: deny, tool: pay, when: {{{when}}}, {keys}}}]"


def test_a_count_needs_no_arguments_unless_they_say_whose_it_is():
    assert answers(calling(None, None), totalling("per: all")) == [ALLOWED, "deny r"]
    run = calling({"id": 1}, {"id": "[REDACTED]"}, None, {"id": 2})
    assert answers(run, totalling("per: args.id")) == [ALLOWED, None, None, None]


@pytest.mark.parametrize("per", ["context.user", "context.region"])
def test_a_total_or_budget_whose_owner_no_span_holds_is_undecided(per):
    assert answers(calling({}), totalling(f"per: {per}")) == [None]
    budget = f"default: allow\nagents: {{clerk: {{budget: {{tool_calls: 5, per: {per}}}}}}}"
    assert answers(calling({}), budget) == [None]


@pytest.mark.parametrize(
    ("checked", "result", "paid", "answer"),
    [
        ({"id": 1}, {"ok": True}, {"id": 1}, ALLOWED),
        ({"id": 1}, '{"ok": true}', {"id": "1"}, ALLOWED),
        ({"id": 1}, {"ok": False}, {"id": 1}, "deny after"),
        ({"id": 1}, {"ok": True}, {"id": 2}, "deny after"),
        (None, {"ok": True}, {"id": 1}, None),
        ({"id": 1}, None, {"id": 1}, None),
        ({"id": 1}, {"ok": "[REDACTED]"}, {"id": 1}, None),
        ({"id": 1}, {"ok": True}, None, None),
        ({"id": "[REDACTED]"}, {"ok": True}, {"id": "[REDACTED]"}, None),
    ],
)
def test_a_bound_gate_is_undecided_without_both_calls_arguments_and_the_result(checked, result, paid, answer):
    trace = Trace()
    with trace.agent("clerk"):
        trace.tool("check", checked, result)
        trace.tool("pay", paid, "done")
    gate = "{tool: check, same: [id], when: {result.ok: {eq: true}}}"
    assert answers(trace.run(), f"default: allow\ntools: {{pay: {{after: [{gate}]}}}}") == [ALLOWED, answer]


def test_windows_go_by_the_trace_s_own_times():
    trace = Trace()
    with trace.agent("clerk"):
        for seconds in (0, 30, 31):
            trace.now += seconds * 10**9
            trace.tool("pay", {}, "done")
    assert answers(trace.run(), totalling("per: all, within: 1m")) == [ALLOWED, "deny r", ALLOWED]


def test_a_user_s_runs_add_up_in_a_preview_which_spends_nothing(desk):
    desk.enforce("", capture="content")
    for user in "ann", "bo", "ann":
        desk.pays(60, user=user)
    mawl.flush()
    text = totalling("per: context.user, within: 1h", "sum.args.amount: {gt: 100}")
    for _ in range(2):
        assert preview(policy(text), Reader(["spans.jsonl"])).verdicts == {"allow": 2, "deny": 1}
    desk.enforce(text)
    assert desk.pays(100, user="ann")


@pytest.mark.parametrize("path", ["context.user", "context.region"])
def test_a_scope_s_value_that_no_span_holds_is_undecided(path):
    assert answers(calling({}), denying(f"{{{path}: {{eq: x}}}}")) == [None]


def test_a_refusal_reaches_the_calls_that_depended_on_it():
    trace = Trace()
    with trace.agent("clerk"):
        for name in ("check", "pay"):
            with trace.tool(name, {}):
                pass
    text = "agents: {clerk: {tools: [pay]}}\ntools: {pay: {after: [check]}}"
    assert answers(trace.run(), text) == ["deny no-grant", "deny after"]


def test_a_call_still_running_opens_no_gate():
    trace = Trace()
    with trace.agent("clerk"), trace.tool("check", {}), trace.tool("pay", {}):
        pass
    assert answers(trace.run(), "{default: allow, tools: {pay: {after: [check]}}}") == [ALLOWED, "deny after"]


def test_another_instrumentor_s_delegation_needs_no_mark_and_ceilings_hold_across_skewed_clocks():
    trace = Trace()
    with trace.agent("boss"), trace.tool("ask", {}), trace.agent("clerk"), trace.tool("pay", {}) as late:
        pass
    late.start -= 10**12
    text = "agents: {boss: {delegates_to: [clerk], passes: []}, clerk: {tools: [pay]}}"
    assert answers(trace.run(), text) == ["allow grant", "deny ceiling"]


def test_an_unnamed_mcp_server_is_undecided_where_the_policy_cares_which():
    trace = Trace()
    with trace.agent("clerk"), trace.tool("get", {}, extra={"mcp.method.name": "tools/call"}):
        pass
    assert answers(trace.run(), "agents: {clerk: {tools: [get]}}") == ["allow grant"]
    assert answers(trace.run(), "agents: {clerk: {tools: [get], mcp_servers: [files]}}") == [None]


@pytest.mark.parametrize(
    ("manifest", "answer"),
    [
        ("max_output_bytes: 2", "deny limit.output_bytes"),
        ("output_schema: {type: object}", "deny manifest.output_schema"),
        ("timeout: 0.000001", "deny manifest.timeout"),
        ("max_output_bytes: 99, output_schema: {type: string}, timeout: 99", ALLOWED),
    ],
)
def test_results_are_held_to_manifests(manifest, answer):
    assert answers(calling({}), f"default: allow\ntools: {{pay: {{{manifest}}}}}") == [answer]


def test_turns_of_a_conversation_add_up_in_a_preview_and_not_in_one_run_s_rulings():
    pay = mawl.tool(name="pay")(lambda n: n)
    with mawl.instrument(out="t.jsonl", capture="content"):
        for conversation in ("one", "two", "one"):
            with mawl.scope(conversation=conversation):
                pay(60)
    runs, text = read("t.jsonl"), denying("{sum.args.n: {gt: 100}}")
    assert [(change.run, change.after) for change in preview(policy(text), runs).changes] == [
        (runs[2].id, "deny")
    ]
    assert [answers(run, text) for run in runs] == [[ALLOWED]] * 3


def test_a_looser_policy_shows_what_it_would_let_through():
    with mawl.instrument(policy(""), "t.jsonl"), pytest.raises(mawl.PolicyDenied):
        mawl.tool(name="pay")(lambda: None)()
    [change] = preview(policy("default: allow"), read("t.jsonl")).changes
    assert (change.agent, change.name, change.before, change.after) == ("app", "pay", "deny", "allow")


def test_a_call_whose_caller_or_earlier_calls_are_lost_is_undecided():
    rules = mawl.Policy(
        version=1, agents={"desk": {"tools": ["check", "pay"]}}, tools={"pay": {"after": ["check"]}}
    )
    trace = Trace()
    with trace.agent("desk"):
        trace.tool("check")
        trace.tool("pay", extra={"gen_ai.agent.name": "desk"})
    _, check, pay = trace.spans
    assert preview(rules, [trace.run()]).verdicts == {"allow": 3}
    for survivor, why in (check, "its caller's span is missing"), (pay, "spans are missing from the run"):
        found = preview(rules, [trace.run([survivor])])
        assert (found.changes, [call.reason for call in found.undecided]) == ([], [why])
