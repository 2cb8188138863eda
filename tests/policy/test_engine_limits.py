"""Ceilings, budgets, limits, manifests and monitors."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.policy import Policy
from support.enforcing import Agent, app

ALLOWED = "allow default"


def boss_under(text):
    return app(f"default: allow\n{text}").start("boss")


def test_ceilings_intersect_down_the_chain_and_do_not_bind_their_owner():
    boss = boss_under("agents: {boss: {passes: [a, b]}, lead: {tools: [b, c], passes: own}}")
    clerk = boss.start("lead").start("clerk")
    assert [clerk.tool(name) for name in "abc"] == ["deny ceiling", ALLOWED, "deny ceiling"]
    assert boss.tool("c") == ALLOWED


def test_a_budget_covers_the_subtree_and_counts_only_calls_that_ran():
    boss = boss_under("agents: {boss: {budget: {tool_calls: 2, model_calls: 1}}, clerk: {tools: [t]}}")
    clerk = boss.start("clerk")
    assert clerk.tool("other") == "deny no-grant"
    assert clerk.tool("t", ending="interrupted") == "allow grant"
    assert [clerk.tool("t", ending="failed"), boss.tool("t")] == ["allow grant", ALLOWED]
    assert boss.start("clerk").tool("t") == "deny budget.tool_calls"
    assert [clerk.model(), boss.model()] == [ALLOWED, "deny budget.model_calls"]


@pytest.mark.parametrize(("key", "limit"), [("tokens", 100), ("cost_usd", 0.0001)])
def test_tokens_and_cost_refuse_the_call_after_the_one_that_overshot(key, limit):
    boss = boss_under(
        f"agents: {{boss: {{budget: {{{key}: {limit}}}}}}}\nprices: {{m: {{input: 1, output: 1}}}}"
    )
    clerk = boss.start("clerk")
    assert [clerk.model(tokens=(50, 10)) for _ in range(3)] == [ALLOWED, ALLOWED, f"deny budget.{key}"]
    assert boss.tool("t") == f"deny budget.{key}"


def test_an_unknown_price_refuses_the_next_call_with_the_cause():
    boss = boss_under("agents: {boss: {budget: {cost_usd: 100}}}")
    assert boss.model("home-made", (1, 1)) == ALLOWED
    assert "price" in boss.admit("model", "home-made").decision.reason


def test_a_call_with_no_usage_is_charged_an_estimate():
    boss = boss_under("agents: {boss: {budget: {tokens: 1000}}}")
    answers = [boss.model(tokens=(None, None), size=1600) for _ in range(3)]
    assert answers == [ALLOWED, ALLOWED, "deny budget.tokens"]


def test_calls_in_flight_hold_what_the_model_last_used():
    boss = boss_under("agents: {boss: {budget: {tokens: 5000}}}")
    boss.model(tokens=(0, 2000))
    assert [boss.admit("model", "m").charged for _ in range(3)] == [True, True, False]


def test_a_negative_token_count_buys_no_room():
    boss = boss_under("agents: {boss: {budget: {tokens: 100}}}")
    boss.model(tokens=(-1000, 0))
    assert boss.model() == "deny budget.tokens"


def test_seconds_count_only_while_the_agent_runs():
    root = app("{default: allow, agents: {boss: {budget: {seconds: 10}}}}")
    first = root.start("boss", at=100)
    root.enforcer.leave(first.actor, {}, 106)
    second = root.start("boss", at=500)
    assert [second.tool("t", at=503), second.tool("t", at=505)] == [ALLOWED, "deny budget.seconds"]


def test_call_counts_are_exact_under_threads():
    boss = boss_under("agents: {boss: {budget: {tool_calls: 500}}}")
    clerks = [boss.start(f"clerk{n}") for n in range(8)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            allowed = pool.map(lambda clerk: sum(clerk.tool("t") == ALLOWED for _ in range(200)), clerks)
            assert sum(allowed) == 500
    finally:
        sys.setswitchinterval(interval)


def test_depth_counts_hand_offs_and_a_hand_back_returns_to_the_earlier_depth_and_authority():
    boss = boss_under("agents: {boss: {passes: [a]}}\nlimits: {depth: 1}")
    clerk = boss.start("clerk", handed_off=True)
    assert [clerk.delegate("other", handed_off=True), clerk.tool("b")] == ["deny limit.depth", "deny ceiling"]
    back = clerk.start("boss", handed_off=True)
    assert [back.delegate("other", handed_off=True), back.tool("b")] == [ALLOWED, ALLOWED]


def test_a_loop_is_refused_and_so_is_a_hand_back_to_an_agent_that_is_waiting():
    clerk = boss_under("").start("clerk")
    assert [clerk.delegate("boss"), clerk.delegate("boss", handed_off=True)] == ["deny loop"] * 2


def test_recursion_needs_a_depth_limit_and_a_new_task():
    clerk = boss_under("limits: {depth: 3}").start("clerk", key="one")
    assert [clerk.delegate("clerk", key="one"), clerk.delegate("clerk", key="two")] == ["deny loop", ALLOWED]


def test_fan_out_is_for_one_agent_run_and_tasks_for_the_whole_run():
    boss = boss_under("limits: {fan_out: 2, tasks: 3}")
    first, second = boss.start("a"), boss.start("b")
    answers = [boss.delegate("c"), first.delegate("c"), second.delegate("c")]
    assert answers == ["deny limit.fan_out", ALLOWED, "deny limit.tasks"]


def test_repeats_are_equal_calls_in_one_agent_run():
    boss = boss_under("limits: {repeats: 2}")
    assert [boss.tool("t", key=key) for key in "xxxy"] == [ALLOWED, ALLOWED, "deny limit.repeats", ALLOWED]
    assert boss.start("clerk").tool("t", key="x") == ALLOWED


def test_retries_are_failures_in_a_row():
    boss = boss_under("limits: {retries: 1}")
    endings = ["failed", "ok", "failed", "failed", "ok"]
    assert [boss.tool("t", ending=ending) for ending in endings] == [ALLOWED] * 4 + ["deny limit.retries"]


def test_after_needs_a_success_by_any_agent_earlier_in_the_run():
    boss = boss_under("tools: {pay: {after: [check_*]}}")
    boss.admit("tool", "check_a")
    boss.tool("check_b", ending="failed")
    assert boss.tool("pay") == "deny after"
    boss.start("clerk").tool("check_b")
    assert boss.tool("pay") == ALLOWED


@pytest.mark.parametrize(
    ("manifest", "good", "bad", "check"),
    [
        (
            "pin: abc",
            {"server": "s", "definition": "abc"},
            {"server": "s", "definition": "abd"},
            "manifest.pin",
        ),
        ("pin: abc", {"server": "s", "definition": "abc"}, {"server": "s"}, "manifest.pin"),
        ("isolation: required", {"isolated": True}, {}, "manifest.isolation"),
        ("input_schema: {required: [n]}", {"arguments": {"n": 1}}, {}, "manifest.input_schema"),
        ("secrets: [PAY_*]", {"secrets": ("PAY_KEY",)}, {"secrets": ("PAY_KEY", "ROOT")}, "secret"),
    ],
)
def test_a_manifest_is_held_against_each_call(manifest, good, bad, check):
    boss = boss_under(f"tools: {{t: {{{manifest}}}}}")
    assert [boss.tool("t", **good), boss.tool("t", **bad)] == [ALLOWED, f"deny {check}"]


def test_a_result_is_held_to_the_smaller_cap_and_to_its_schema():
    boss = boss_under(
        "limits: {output_bytes: 9}\ntools: {t: {max_output_bytes: 99, output_schema: {type: array}}}"
    )
    review = boss.enforcer.manifests.of("t").review
    assert [review([1], 9), review("[1]", 9)] == [None, None]
    assert [review([1], 10).rule, review({}, 2).rule] == ["limit.output_bytes", "manifest.output_schema"]


def test_a_breaker_opens_rests_and_closes():
    boss = boss_under("tools: {t: {breaker: {failures: 2, seconds: 10}}}")
    calls = [(0, "failed"), (1, "failed"), (5, "ok"), (12, "failed"), (13, "ok"), (30, "ok"), (31, "failed")]
    refused = [at for at, ending in calls if boss.tool("t", at=at, ending=ending) == "deny manifest.breaker"]
    assert refused == [5, 13]


def test_protected_items_go_only_to_agents_granted_them():
    boss = boss_under("agents: {clerk: {context: [card]}}")
    assert [boss.delegate(name, carries=("card",)) for name in ("clerk", "temp")] == [ALLOWED, "deny context"]


@pytest.mark.parametrize(("mode", "stops"), [("enforce", True), ("audit", False)])
def test_a_monitor_fires_once_and_may_stop_the_run(mode, stops):
    boss = boss_under(f"mode: {mode}\nmonitors: {{tool_abuse: {{threshold: 1, stop: true}}}}")
    calls = [boss.admit("tool", "t") for _ in range(3)] + [boss.admit("model", "m")]
    assert [len(call.alarms) for call in calls] == [0, 1, 0, 0]
    assert [call.decision.blocks for call in calls] == [False, stops, stops, stops]


AGENTS, TOOLS = st.sampled_from("ABCD"), st.sampled_from("wxyz")
SPECS = st.fixed_dictionaries(
    {},
    optional={
        "tools": st.lists(TOOLS, min_size=2, max_size=4),
        "passes": st.just("own") | st.lists(TOOLS, max_size=3),
        "budget": st.fixed_dictionaries({"tool_calls": st.integers(0, 3), "model_calls": st.integers(0, 2)}),
    },
)
MOVES = st.tuples(st.integers(0, 2), st.sampled_from(["wait", "hand off", "work"]), AGENTS)


@given(
    st.fixed_dictionaries(dict.fromkeys("ABCD", SPECS)),
    st.lists(MOVES, min_size=4, max_size=12),
    st.booleans(),
)
def test_no_agent_exceeds_a_ceiling_or_call_budget_above_it(specs, moves, rule_grants_all):
    """Holds the engine to a plain model of the chain, both ways: it refuses nothing else either."""
    rules = [{"id": "all", "effect": "allow", "tool": "*"}] if rule_grants_all else []
    root = app(Policy(version=1, default="allow", agents=specs, rules=rules, limits={"depth": 9}))
    running = [(root.start("A"), [("A", False)])]  # each with its chain: names, and whether handed control
    spent = Counter()

    def fits(chain, kind):
        limits = {name: specs[name].get("budget", {}).get(kind, 999) for name, _ in chain}
        return all(spent[name, kind] < limit for name, limit in limits.items())

    def passes(name, tool):
        ceiling = specs[name].get("passes", [tool])
        return tool in (specs[name].get("tools", []) if ceiling == "own" else ceiling)

    for back, move, target in moves:
        agent, chain = running[-1 - back % len(running)]
        handed_off = move == "hand off"
        if move != "work" and agent.delegate(target, handed_off=handed_off) == ALLOWED:
            waited_for = max(index for index, (_, handed) in enumerate(chain) if not handed)
            earlier = [i for i in range(waited_for, len(chain)) if handed_off and chain[i][0] == target]
            chain = chain[: earlier[-1] + 1] if earlier else [*chain, (target, handed_off)]
            agent = Agent(root.enforcer, agent.actor.start(target, handed_off=handed_off))
            running.append((agent, chain))
        tool = "wxyz"["ABCD".index(target) - back]
        granted = rule_grants_all or tool in specs[chain[-1][0]].get("tools", [tool])
        within = all(passes(name, tool) for name, _ in chain[:-1])
        for kind, answer, permitted in [
            ("tool_calls", agent.tool(tool), granted and within),
            ("model_calls", agent.model(), True),
        ]:
            assert answer.startswith("allow") == (permitted and fits(chain, kind))
            if answer.startswith("allow"):
                spent.update({(name, kind) for name, _ in chain})
