"""The order of a decision, grants, and rules."""

from decimal import Decimal

import pytest

from mawl.context.actors import Actor, Authority
from mawl.context.runs import RunState
from mawl.policy.request import SERVER_UNKNOWN
from support.enforcing import Agent, app

STEPS = """
agents:
  boss: {delegates_to: [clerk], passes: [denied, ungranted, held, plain]}
  clerk: {tools: [capped, denied, held, plain]}
rules:
  - {id: hold, effect: approve, tool: [capped, denied, ungranted, held]}
  - {id: open, effect: allow, tool: [capped, denied]}
  - {id: shut, effect: deny, tool: [capped, denied]}
"""


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        ("capped", "deny ceiling"),
        ("denied", "deny shut"),
        ("ungranted", "deny no-grant"),
        ("held", "approve hold"),
        ("plain", "allow grant"),
    ],
)
def test_the_first_step_that_applies_decides(tool, answer):
    assert app(STEPS).start("boss").start("clerk").tool(tool) == answer


def test_default_allow_is_only_for_an_agent_without_that_list():
    root = app("{default: allow, agents: {narrow: {tools: [read]}, mute: {tools: []}}}")
    assert root.start("other").tool("write") == "allow default"
    assert root.start("narrow").tool("write") == "deny no-grant"
    assert root.start("narrow").delegate("other") == "allow default"
    assert root.start("mute").tool("read") == "deny no-grant"


def test_an_allow_rule_grants_to_the_agents_that_it_names():
    root = app("rules: [{id: r, effect: allow, delegate: b, agent: a*}]")
    assert root.start("a1").delegate("b") == "allow r"
    assert root.start("c").delegate("b") == "deny no-grant"


def test_root_agents_and_models_need_no_grant_but_rules_can_refuse_them():
    root = app("rules: [{id: m, effect: deny, model: big-*}, {id: d, effect: deny, delegate: rogue}]")
    assert root.start("anyone").model("small") == "allow default"
    assert root.start("anyone").model("big-1") == "deny m"
    assert root.delegate("rogue") == "deny d"


def test_a_call_outside_any_agent_belongs_to_app():
    root = app("agents: {app: {tools: [read]}}")
    assert [root.tool("read"), root.tool("write")] == ["allow grant", "deny no-grant"]


def test_an_exact_entry_overrides_a_glob_key_by_key_and_after_gates_add_up():
    root = app("""
        agents: {a: {tools: [pay, x, y]}, "*": {tools: [read], delegates_to: [b]}}
        tools: {"p*": {after: [x]}, pay: {after: [y]}}
    """)
    agent = root.start("a")
    assert [agent.tool("read"), agent.delegate("b")] == ["deny no-grant", "allow grant"]
    assert [agent.tool(name) for name in ("y", "pay", "x", "pay")][1::2] == ["deny after", "allow grant"]


def test_a_marked_tool_is_decided_as_its_delegation_and_a_refusal_suggests_the_mark():
    team = "agents: {boss: {delegates_to: [clerk], budget: {tool_calls: 0}}}\n"
    boss = app(team + "tools: {ask_clerk: {delegates_to: clerk}}").start("boss")
    assert boss.delegate("clerk", via="ask_clerk", marked=True) == "allow grant"
    boss = app(team.replace("0", "1")).start("boss")
    assert "ask_clerk: {delegates_to: clerk}" in boss.admit("tool", "ask_clerk").decision.reason


def test_one_policy_s_mark_does_not_get_a_tool_past_another_policy():
    marking = "{default: allow, tools: {wire: {delegates_to: clerk}}}"
    boss = app(marking, "agents: {boss: {tools: [], delegates_to: [clerk]}}").start("boss")
    assert boss.delegate("clerk", via="wire", marked=True) == "deny no-grant"


@pytest.mark.parametrize("arguments", [{}, {"n": "5"}, {"n": float("nan")}, {"n": True}, {"n": None}])
@pytest.mark.parametrize(
    ("default", "effect", "answer"),
    [("allow", "deny", "deny r"), ("allow", "approve", "approve r"), ("deny", "allow", "deny no-grant")],
)
def test_an_undecided_condition_never_helps_a_call(default, effect, answer, arguments):
    rule = f"{{id: r, effect: {effect}, tool: t, when: {{args.n: {{gt: 0}}}}}}"
    assert app(f"{{default: {default}, rules: [{rule}]}}").tool("t", arguments) == answer


def test_all_conditions_are_required():
    root = app("rules: [{id: r, effect: allow, tool: t, when: {args.n: {gt: 0, lt: 9}, args.c: {eq: EUR}}}]")
    answers = [root.tool("t", {"n": n, "c": c}) for n, c in [(1, "EUR"), (9, "EUR"), (1, "USD")]]
    assert answers == ["allow r", "deny no-grant", "deny no-grant"]


def capped_at(total, effect="deny"):
    when = f"{{sum.args.n: {{gt: {total}}}}}"
    return app(f"{{default: allow, rules: [{{id: cap, effect: {effect}, tool: pay, when: {when}}}]}}")


@pytest.mark.parametrize(
    ("total", "amounts", "refused"),
    [
        (100, [99, 99, 1, 1], [1, 3]),
        (0.3, [0.1, Decimal("0.1"), 0.1, 0.01], [3]),
        (100, [-1000, 100, 1], [2]),
        (100, ["1", float("inf"), 10**400, 100], [0, 1, 2]),
        (100, [100, Decimal("1e-20")], [1]),
    ],
)
def test_a_sum_adds_the_calls_that_ran_whichever_agent_made_them(total, amounts, refused):
    root = capped_at(total)
    answers = [root.start(f"agent{index}").tool("pay", {"n": n}) for index, n in enumerate(amounts)]
    assert [index for index, answer in enumerate(answers) if answer == "deny cap"] == refused


def test_a_call_counts_toward_a_sum_once_it_is_approved_and_even_if_it_fails():
    root = capped_at(100, "approve")
    assert root.tool("pay", {"n": 500}) == "approve cap"
    assert root.tool("pay", {"n": 60}, ending="failed") == "allow default"
    assert root.tool("pay", {"n": 60}, approved=True) == "approve cap"
    assert root.tool("pay", {"n": 1}) == "approve cap"


def test_an_amount_that_ran_unread_leaves_the_sum_undecided():
    root = capped_at(100, "approve")
    assert root.tool("pay", {"n": "500"}, approved=True) == "approve cap"
    assert root.tool("pay", {"n": 1}) == "approve cap"


def test_context_holds_the_engine_s_facts_which_a_scope_cannot_override():
    root = app("""
        agents: {a: {delegates_to: [b]}}
        mcp_servers: {files: {command: "*files.py"}}
        tools: {t: {effects: [write], risk: high}}
        rules:
          - id: r
            effect: allow
            tool: t
            when:
              context.agent: {eq: b}
              context.chain: {in: [a, b]}
              context.depth: {eq: 1}
              context.tainted: {eq: false}
              context.injection: {eq: false}
              context.verified: {eq: true}
              context.risk: {eq: high}
              context.effects: {in: [write]}
              context.mcp.server: {eq: files}
              context.mcp.method: {eq: tools/call}
              context.tenant: {eq: acme}
    """)
    agent = root.start("a").start("b")
    details = {"server": "python files.py", "context": {"tenant": "acme", "tainted": False, "depth": 7}}
    assert agent.tool("t", **details) == "allow r"
    agent.actor.taint()
    assert agent.tool("t", **details) == "deny no-grant"


def test_taint_goes_down_with_a_delegation_and_up_to_those_waiting():
    rule = "{id: r, effect: deny, tool: send, when: {context.tainted: {eq: true}}}"
    boss = app(f"{{default: allow, rules: [{rule}]}}").start("boss")
    reader, sibling = boss.start("reader"), boss.start("sibling")
    reader.actor.taint()
    assert {agent.tool("send") for agent in (boss, reader, boss.start("later"))} == {"deny r"}
    assert sibling.tool("send") == "allow default"
    assert Agent(boss.enforcer, Actor(RunState())).tool("send") == "allow default"
    assert Agent(boss.enforcer, Actor(RunState(boss.actor.run.state))).tool("send") == "deny r"


SERVERS = """
agents:
  listed: {tools: [get], mcp_servers: [near]}
  free: {tools: [get]}
mcp_servers:
  near: {command: "*near.py", trusted: true}
  far: {url: "https://far.example/*"}
"""


@pytest.mark.parametrize(
    ("agent", "tool", "server", "answer"),
    [
        ("listed", "get", "python near.py", "allow grant"),
        ("listed", "put", "python near.py", "deny no-grant"),
        ("listed", "get", "https://far.example/mcp", "deny mcp-server"),
        ("listed", "get", "https://other.example/near.py", "deny mcp-server"),
        ("listed", "get", SERVER_UNKNOWN, "deny mcp-server"),
        ("free", "get", "https://far.example/mcp", "allow grant"),
    ],
)
def test_an_agent_s_servers_restrict_its_tools_further(agent, tool, server, answer):
    assert app(SERVERS).start(agent).tool(tool, server=server) == answer


def test_a_resource_needs_its_server_listed_and_a_server_s_deny_rule_covers_an_unknown_one():
    root = app(SERVERS + "rules: [{id: r, effect: deny, mcp: far}]")
    assert root.start("listed").ask("mcp", "resources/read", server="python near.py") == "allow grant"
    assert root.start("free").ask("mcp", "resources/read", server="python near.py") == "deny no-grant"
    assert root.start("free").tool("get", server=SERVER_UNKNOWN) == "deny r"


def test_only_a_trusted_server_s_annotations_and_results_are_believed():
    root = app(SERVERS + "rules: [{id: r, effect: allow, tool: t, when: {context.effects: {in: [read]}}}]")
    near, far = (
        root.admit("tool", "t", server=server, hinted_effects=("read",))
        for server in ("python near.py", "https://far.example/mcp")
    )
    assert [call.decision.verdict for call in (near, far)] == ["allow", "deny"]
    assert [root.enforcer.manifests.untrusted(call.request) for call in (near, far)] == [False, True]


def test_an_unsigned_chain_narrows_and_never_grants():
    enforcer = app("""
        agents: {app: {tools: [a, b, c]}, boss: {passes: [a, b, admin]}, clerk: {tools: [admin]}}
        rules: [{id: r, effect: deny, tool: b, agent: clerk}]
    """).enforcer
    caller = Agent(enforcer, Actor(RunState(), Authority(claimed=("boss", "clerk"))))
    answers = [caller.tool(name) for name in ("a", "b", "c", "admin")]
    assert answers == ["allow grant", "deny r", "deny ceiling", "deny no-grant"]


class Unreadable(dict):
    def get(self, *_):
        raise RuntimeError("the card is 4242")


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_an_engine_error_refuses_unless_auditing(mode):
    rule = "{id: r, effect: deny, tool: t, when: {args.n: {gt: 1}}}"
    admission = app(f"{{mode: {mode}, default: allow, rules: [{rule}]}}").admit("tool", "t", Unreadable(n=0))
    assert (admission.decision.verdict, admission.decision.rule) == ("deny", "engine-error")
    assert admission.decision.blocks is not admission.charged is (mode == "audit")
    assert "4242" not in admission.decision.reason


def test_a_call_must_pass_every_policy_that_enforces():
    holding = "{default: allow, rules: [{id: hold, effect: approve, tool: t}]}"
    assert app("default: allow", "default: deny").tool("t") == "deny no-grant"
    assert app("mode: audit", holding).tool("t") == "approve hold"
    assert not app("mode: audit", "default: allow").admit("tool", "t").decision.blocks


def test_the_digest_follows_the_policy_s_meaning():
    digests = [app(text).admit("tool", "t").decision.digest for text in ("", "mode: enforce", "mode: audit")]
    assert digests[0] == digests[1] != digests[2]
