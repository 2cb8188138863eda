import pytest
import yaml

from mawl.policy import Policy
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
  send_refund: {after: [check_fraud], input_schema: {properties: {amount: {}}}}
rules:
  - {id: large, effect: approve, tool: send_refund, when: {args.amount: {gt: 100}}}
  - {id: huge, effect: deny, tool: send_refund, when: {args.amount: {gt: 1000}}}
"""


def policy(text):
    return Policy.model_validate(yaml.safe_load(text))


def rule(text):
    return "", f"  - {{id: extra, {text}}}\n"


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
        "effect: deny, tool: lookup_order, when: {args.n: {gt: 1, lt: 1.5}, args.id: {regex: '(a+b)+'}}",
        "effect: deny, mcp: self, when: {context.effects: {in: [write]}, context.chain: {in: [billing]}}",
    ],
)
def test_a_sound_rule_draws_no_complaint(sound):
    assert {remark.severity for remark in lint(policy(DESK + rule(sound)[1]))} == {"note"}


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
