import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mawl.policy import Policy, globs
from mawl.policy_tools import implication, patterns, reach
from mawl.policy_tools.lint import lint
from mawl.policy_tools.reach import Reach

DESK = """
version: 1
agents:
  supervisor: {delegates_to: [researcher, billing], passes: [lookup_*, check_fraud, send_refund]}
  researcher: {tools: [lookup_*], mcp_servers: [shipping]}
  billing: {tools: [check_fraud, send_refund]}
mcp_servers:
  shipping: {command: "*shipping.py"}
tools:
  ask_researcher: {delegates_to: researcher}
  lookup_order: {input_schema: {properties: {id: {}}}, output_schema: {properties: {ok: {}}}}
  send_refund: {after: [check_fraud], input_schema: {properties: {amount: {}}}}
rules:
  - {id: large, effect: approve, tool: send_refund, when: {args.amount: {gt: 100}}}
  - {id: huge, effect: deny, tool: send_refund, when: {args.amount: {gt: 1000}}}
"""


def policy(text):
    return Policy.model_validate(yaml.safe_load(text))


def rule(text):
    return "", f"  - {{id: extra, {text}}}\n"


def gate(text):
    return "after: [check_fraud]", f"after: [{{{text}}}]"


def total(keys, tools="send_refund", also=""):
    return rule(f"effect: deny, tool: {tools}, {keys}, when: {{sum.args.amount: {{gt: 5}}, {also}}}")


def test_a_sound_policy_draws_only_notes_on_what_delegates_reach():
    assert [remark.message for remark in lint(policy(DESK))] == [
        "supervisor reaches lookup_* only through researcher.",
        "supervisor reaches check_fraud, send_refund only through billing.",
    ]


FAULTS = [
    ("deny, tool: send_refund", "deny, tool: send_refnd", "error unknown-tool", "did you mean send_refund?"),
    ("after: [check_fraud]", "after: [verify]", "error unknown-tool", "No agent is granted verify."),
    ("  send_refund: {after", "  sendrefund: {after", "error unknown-tool", "did you mean send_refund?"),
    (*rule("effect: deny, tool: send_email"), "warning unknown-tool", "No agent is granted send_email."),
    ("[researcher, billing]", "[researcher, biling]", "warning unknown-agent", "did you mean billing?"),
    ("mcp_servers: [shipping]", "mcp_servers: [shiping]", "error unknown-server", "did you mean 'shipping'?"),
    ('{command: "*shipping.py"}', "{}", "error unmatched-server", "no command or url"),
    ('{command: "*shipping.py"}', "{url: ship.example/mcp}", "error unmatched-server", "starts with http"),
    ('"*shipping.py"', '"*", trusted: true', "warning trusts-all", "every server"),
    ("gt: 1000", "gte: 50", "error never-fires", "large can never fire: huge decides"),
    (
        *rule("effect: deny, tool: send_refund, when: {args.amount: {gt: 2000}}"),
        "warning never-fires",
        "huge",
    ),
    (*rule("effect: approve, tool: send_refund, agent: researcher"), "error never-fires", "grants nothing"),
    (*rule("effect: allow, model: gpt-*"), "warning never-fires", "allowed without it"),
    (
        *rule("effect: allow, agent: billing, tool: send_refund, when: {args.amount: {lte: 5}}"),
        "error never-fires",
        "deny the opposite case",
    ),
    ("gt: 100}", "gt: 100, lt: 50}", "error impossible-condition", "No value of args.amount"),
    ("args.amount: {gt: 1000}", "context.tainted: {eq: 'true'}", "error impossible-condition", "tainted"),
    ("args.amount: {gt: 1000}", "context.risk: {in: [severe]}", "error impossible-condition", "risk"),
    ("args.amount: {gt: 1000}", "context.effects: {eq: write}", "error impossible-condition", "use in"),
    ("args.amount: {gt: 1000}", "context.taint: {eq: true}", "warning unknown-context", "context.tainted?"),
    ("args.amount: {gt: 1000}", "sum.args.amont: {gt: 1}", "warning unknown-argument", "'amount'?"),
    ("{gt: 1000}", "{regex: '(\\w+ ?)+'}", "warning slow-regex", "repeat inside a repeat"),
    (
        "tools:\n",
        "tools:\n  check_fraud: {after: [send_refund]}\n",
        "error after-cycle",
        "wait for one another",
    ),
    (
        "[check_fraud, send_refund]}",
        "[check_fraud, send_refund, wire]}",
        "warning over-ceiling",
        "cannot use wire",
    ),
    (
        "tools: [lookup_*]",
        "tools: [lookup_*, ask_researcher]",
        "error marked-tool",
        "decided as a delegation",
    ),
    (*gate("tool: check_frod"), "error unknown-tool", "did you mean check_fraud?"),
    (*gate("tool: send_refund, once: true"), "error after-cycle", "send_refund after send_refund"),
    (*gate("tool: check_fraud, same: [amont]"), "warning unknown-argument", "of send_refund has no amont"),
    (*gate("tool: lookup_order, same: {amount: n}"), "warning unknown-argument", "of lookup_order has no n"),
    (*gate("tool: lookup_order, when: {result.okk: {eq: 1}}"), "warning unknown-argument", "'ok'?"),
    (*gate("tool: check_fraud, when: {result: {gt: 2, lt: 1}}"), "error impossible-condition", "of result"),
    ("args.amount: {gt: 1000}", "count: {lt: 1}", "error impossible-condition", "1 for the first call"),
    ("args.amount: {gt: 1000}", "count: {gt: 3, lt: 4}", "error impossible-condition", "whole number"),
    (*total("per: args.order"), "warning unknown-argument", "has no order"),
    (*total("per: context.usr"), "warning unknown-context", "context.user?"),
    (*total("per: context.chain"), "error impossible-condition", "is a list"),
    (*total("per: context.user"), "note no-window", "never frees up"),
    (*total("per: run", tools="[send_refund, lookup_order]"), "warning unknown-argument", "lookup_order has"),
    (*total("per: run", also="args.currency: {eq: EUR}"), "warning unfiltered-total", "any args.currency"),
    (*total("agent: billing", tools="'*'"), "warning unfiltered-total", "the calls of researcher"),
    (
        "billing: {",
        "billing: {budget: [{tokens: 1}, {tool_calls: 1, per: args.order}], ",
        "warning unknown-argument",
        "send_refund has no order",
    ),
    ("refund: {after", "refund: {effects: [execute], after", "note store-access", "reset its totals"),
]


@pytest.mark.parametrize(("old", "new", "kind", "words"), FAULTS)
def test_each_fault_is_found(old, new, kind, words):
    remarks = lint(policy(DESK.replace(old, new) if old else DESK + new))
    found = {f"{remark.severity} {remark.code}": remark.message for remark in remarks}
    assert words in found[kind]


@pytest.mark.parametrize(
    "sound",
    [
        "effect: allow, agent: researcher, tool: check_fraud, when: {context.region: {eq: eu}}",
        "effect: allow, tool: lookup_order",
        "effect: approve, tool: ask_researcher",
        "effect: approve, delegate: supervisor",
        "effect: deny, tool: check_fraud, when: {args.n: {gt: 1, lt: 1.5}, args.id: {regex: '(a+b)+'}}",
        "effect: deny, tool: send_refund, agent: billing, when: {sum.args.amount: {gt: 5}}",
        "effect: deny, tool: '*', agent: billing, when: {count: {gt: 1, lte: 3, not_in: [2]}}",
        "effect: deny, tool: check_fraud, per: args.to, when: {count: {gt: 5}, args.to: {ne: us}}",
        "effect: deny, mcp: self, when: {context.effects: {in: [write]}, context.chain: {in: [billing]}}",
    ],
)
def test_a_sound_rule_draws_no_complaint(sound):
    assert {remark.severity for remark in lint(policy(DESK + rule(sound)[1]))} == {"note"}


DAILY = "per: context.user, within: 24h"


@pytest.mark.parametrize(
    ("first", "second", "test", "hidden"),
    [
        ("tool: a", f"tool: a, {DAILY}", "gt", False),
        (f"tool: a, {DAILY}", "tool: a", "gt", False),
        (f"tool: a, {DAILY}", "tool: a, per: args.id, within: 24h", "gt", False),
        (f"tool: a, {DAILY}", "tool: a, per: context.user, within: 7d", "gt", False),
        (f"tool: a, {DAILY}", "tool: a, per: context.user", "gt", False),
        (f"tool: a, {DAILY}", "tool: a, per: context.user, resets: daily", "gt", False),
        (f"tool: a, {DAILY}", "tool: a, per: context.user, within: 1d", "gt", True),
        (f"tool: [a, b], {DAILY}", "tool: a, per: context.user, within: 1h", "gt", True),
        ("tool: a, per: all, resets: monthly", "tool: a, per: all, resets: daily", "gt", True),
        ("tool: a, per: all, resets: monthly", "tool: a, per: all, resets: weekly", "gt", False),
        ("tool: a, per: all, resets: daily", "tool: a, per: all, resets: monthly", "gt", False),
        ("tool: a", "tool: a", "lt", True),
        ("tool: [a, b]", "tool: a", "lt", False),
        ("tool: a", "tool: a, agent: x", "lt", False),
    ],
)
def test_a_total_hides_only_one_that_it_includes(first, second, test, hidden):
    rules = [
        f"{{id: r{n}, effect: deny, {keys}, when: {{count: {{{test}: 5}}}}}}"
        for n, keys in enumerate((first, second))
    ]
    remarks = lint(policy(f"{{version: 1, default: allow, rules: [{', '.join(rules)}]}}"))
    assert [remark.at for remark in remarks if remark.code == "never-fires"] == [("rules", 1)] * hidden


def test_a_tool_that_runs_code_draws_no_note_unless_it_is_granted():
    remarks = lint(policy("{version: 1, agents: {a: {tools: [read]}}, tools: {sh: {effects: [execute]}}}"))
    assert [remark.code for remark in remarks] == ["unknown-tool"]


def test_reach_follows_delegates_within_ceilings_and_deny_rules():
    reach = Reach(
        policy("""
        version: 1
        agents:
          boss: {tools: [plan], delegates_to: [strict, lax], passes: [get_*, pay, drop]}
          strict: {delegates_to: [clerk], passes: []}
          lax: {delegates_to: [clerk]}
          clerk: {tools: ["*_order", pay, drop, wire]}
        rules:
          - {id: never, effect: deny, tool: drop}
          - {id: ask, effect: approve, tool: pay}
        """)
    )
    assert [(g.name, g.chain[1:], g.within, [r.id for r in g.rules]) for g in reach.tools("boss")] == [
        ("plan", (), (), []),
        ("*_order", ("lax", "clerk"), ("boss",), []),
        ("pay", ("lax", "clerk"), (), ["ask"]),
    ]
    assert reach.withheld("clerk") == {"boss": ["wire"], "strict": ["*_order", "pay", "wire"]}


def test_a_hand_back_reaches_past_the_agent_s_own_ceiling():
    reach = Reach(
        policy("""
        version: 1
        agents:
          triage: {delegates_to: [reader, billing]}
          reader: {delegates_to: [triage], passes: []}
          billing: {tools: [pay]}
        """)
    )
    [grant] = reach.tools("reader")
    assert (grant.name, grant.chain, grant.handed_back_to) == (
        "pay",
        ("reader", "triage", "billing"),
        "triage",
    )
    assert reach.withheld("billing") == {}


def test_under_default_allow_an_agent_with_a_short_list_reaches_everything_through_others():
    remarks = lint(policy("{version: 1, default: allow, agents: {reader: {tools: [read]}}}"))
    assert [remark.message for remark in remarks] == ["reader reaches * only through *."]


NAMES = st.lists(st.sampled_from(["a", "b", "ab", "*", "?", "[ab]"]), min_size=1, max_size=4).map("".join)


@given(st.lists(NAMES, unique=True), NAMES)
def test_an_index_of_patterns_finds_what_trying_each_would(written, name):
    index = patterns.Patterns(written)

    assert index.overlapping(name) == [one for one in written if globs.overlaps(one, name)]
    assert index.cover(name) == globs.covers(written, name)


def test_a_slip_is_found_among_many_names():
    index = patterns.Patterns([f"report_{number}" for number in range(500)] + ["send_refund"])

    assert {index.nearest(slip, 0.8) for slip in ("end_refund", "send_refnud")} == {"send_refund"}


def rules_by_glob(numbers):
    tools = [f"tool{n}_*" for n in numbers]
    return {"desk": {"tools": tools}}, [{"tool": tool} for tool in tools]


def rules_by_value(numbers):
    return {"desk": {"tools": ["pay"]}}, [{"tool": "pay", "when": {"args.to": {"eq": n}}} for n in numbers]


def rules_by_agent(numbers):
    agents = {f"agent{n}": {"tools": ["pay"]} for n in numbers}
    boss = {"delegates_to": list(agents), "passes": ["pay"]}
    return {"boss": boss, **agents}, [{"tool": "pay", "agent": name} for name in agents]


@pytest.mark.parametrize("shape", [rules_by_glob, rules_by_value, rules_by_agent])
def test_names_are_compared_in_proportion_to_the_rules(shape, monkeypatch):
    compared = []
    for module, name in (globs, "_cover"), (globs, "_overlap"), (implication, "shadows"):
        plain = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *both, plain=plain: compared.append(1) or plain(*both))

    def comparisons(count):
        agents, rules = shape(range(count))
        rules = [{"id": f"rule{n}", "effect": "approve", **rule} for n, rule in enumerate(rules)]
        compared.clear()
        remarks = lint(Policy.model_validate({"version": 1, "agents": agents, "rules": rules}))
        assert {remark.severity for remark in remarks} <= {"note"}
        return len(compared)

    assert 0 < comparisons(100) <= 11 * comparisons(10)


def test_routes_too_many_to_follow_get_a_warning_and_the_other_checks_go_on(monkeypatch):
    monkeypatch.setattr(reach, "MOST_STEPS", 1000)
    agents = {f"agent{n}": {"tools": ["pay"], "delegates_to": [f"agent{(n + 1) % 50}"]} for n in range(50)}
    rules = [{"id": "slip", "effect": "deny", "tool": "payy"}]
    remarks = lint(Policy.model_validate({"version": 1, "agents": agents, "rules": rules}))

    assert [remark.code for remark in remarks] == ["unknown-tool", "too-connected"]
