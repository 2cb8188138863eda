"""An exported policy in the real Collector, against the engine's own verdicts on the same calls."""

import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import yaml

from mawl import semconv as sc
from mawl.context.actors import Actor, Authority
from mawl.context.runs import APP, RunState
from mawl.policy import Policy
from mawl.policy.engine import Engine
from mawl.policy.request import Request
from mawl.policy_tools.ottl import PROCESSOR, Translation
from mawl.traces import parse_spans
from stack import desk
from stack.operands import CONDITIONS, may_be_undecided
from stack.programs import eventually
from support.command import mawl
from support.spans import SERVER, Trace, pairs

pytestmark = pytest.mark.stack


@dataclass
class Call:
    name: str
    arguments: dict | None = None
    agent: str | None = "clerk"
    kind: str = "tool"
    target: str | None = None
    structured: bool = False
    extra: dict = field(default_factory=dict)

    def span(self, trace):
        extra = {sc.AGENT_NAME: self.agent, sc.TRANSFER_TARGET: self.target, **self.extra}
        if self.kind == "model":
            return trace.model(name=self.name, extra=extra)
        given = {sc.TOOL_ARGUMENTS: self.arguments} if self.structured else {}
        return trace.tool(self.name, self.arguments, extra=given | extra)

    def decision(self, engine):
        request = Request(
            self.kind, self.name, Actor(RunState(), Authority((APP, self.agent))), self.arguments
        )
        if self.kind == "tool" and (target := self.target or engine.directory.tool(self.name).delegates_to):
            request = replace(request, kind="delegate", name=target, via=self.name, marked=not self.target)
        decision = engine.decide(request)
        return None if decision.verdict == "allow" else (decision.verdict, decision.rule)


@pytest.fixture
def flags(stack, sink):
    """For each policy and its calls, the flag that the Collector puts on each call's span."""

    def run(cases):
        configs = [Translation(policy, [f"app-{n}"]).config() for n, (policy, _) in enumerate(cases)]
        groups = [
            group for config in configs for group in config["processors"][PROCESSOR]["trace_statements"]
        ]
        configs[0]["processors"][PROCESSOR] = {
            "error_mode": "ignore",
            "trace_statements": groups,
        }  # logs errors
        Path("flags.yaml").write_text(yaml.safe_dump(configs[0], width=10**9))
        collector = stack.collector(sink.at, Path("flags.yaml").resolve(), "file.yaml")
        sent = []
        for number, (_, calls) in enumerate(cases):
            trace = Trace()
            sent.append([call.span(trace).id for call in calls])
            request = trace.request()
            request["resourceSpans"][0]["resource"]["attributes"] = pairs({"service.name": f"app-{number}"})
            collector.send(request)
        collector.stop()
        failures = [line for line in collector.log.splitlines() if "failed to" in line]
        assert [line for line in failures if "ParseJSON" not in line] == []
        found = {
            span.span_id: (verdict := span.attributes.get(sc.FLAG_DECISION))
            and (verdict, span.attributes[sc.FLAG_RULE])
            for line in collector.file.read_bytes().splitlines()
            for span in parse_spans(line)
        }
        return [[found[id] for id in ids] for ids in sent]

    return run


def policy_of(*rules, **keys):
    return Policy.model_validate({"version": 1, "rules": list(rules), **keys})


def test_each_operator_agrees_with_the_engine_on_each_value(flags):
    cases, operators = [], []
    for (operator, operand, values), effect in itertools.product(CONDITIONS, ("deny", "allow")):
        rule = {"id": "r", "effect": effect, "tool": "t", "when": {"args.v": {operator: operand}}}
        policy = policy_of(rule, default="allow" if effect == "deny" else "deny")
        assert Translation(policy).omissions == []
        calls = [
            Call("t", {"v": value}, structured=structured) for value in values for structured in (False, True)
        ]
        cases.append((policy, calls))
        operators.append(operator)

    for operator, (policy, calls), found in zip(operators, cases, flags(cases), strict=True):
        engine = Engine(policy)
        for call, flag in zip(calls, found, strict=True):
            if not (flag and flag[0] == "undecided" and may_be_undecided(operator, call.arguments["v"])):
                assert flag == call.decision(engine), (policy.rules, call)


AGENTS = ["boss", "clerk", "clerk-2", 'the "x" \\ $desk']
TOOLS = ["pay", "pay_all", "look_up", "ask", 'odd "tool" ${x}', "[ab]", "a"]
TOOL_NAMES = [*TOOLS, "*", "pay*", "*_*", "?"]
AGENT_NAMES = [*AGENTS, "*", "clerk*", "*-?"]
VALUES = {
    "n": [0, 50, 500, "500", None],
    "s": ["ord-1", "x ord-1", "other", 3],
    "o": [{"k": [1, 9]}, {"k": {"1": 9}}],
}
WHEN = [
    ("args.n", {"gt": 100}),
    ("args.n", {"gte": 0, "lte": 50}),
    ("args.n", {"exists": True, "ne": 50}),
    ("args.s", {"regex": "ord-[0-9]"}),
    ("args.s", {"not_in": ["other"]}),
    ("args.o.k.1", {"eq": 9}),
    ("args.o.k.1", {"lt": 9}),
    ("context.agent", {"glob": "clerk*"}),
    ("context.risk", {"in": ["high", "critical"]}),
    ("context.effects", {"in": ["write"]}),
]


def random_policy(rng):
    def some(names):
        return rng.sample(names, rng.randint(1, 2))

    def rule(number):
        subject, names = rng.choice(
            [("tool", TOOL_NAMES)] * 4 + [("delegate", AGENT_NAMES), ("model", ["*", "big*"])]
        )
        when = {} if subject == "model" else dict(rng.sample(WHEN, rng.randint(0, 2)))
        agent = {"agent": some(AGENT_NAMES)} if rng.random() < 0.4 else {}
        effect = rng.choice(["allow", "deny", "approve"])
        return {"id": f'rule "{number}" \\ $', "effect": effect, subject: some(names), "when": when, **agent}

    def agent():
        lists = {"tools": rng.sample(TOOL_NAMES, rng.randint(0, 3)), "delegates_to": some(AGENT_NAMES)}
        return {key: names for key, names in lists.items() if rng.random() < 0.7}

    tools = {
        "*": {"risk": "low", "effects": ["read"]},
        rng.choice(TOOLS): {"risk": "critical", "effects": []},
        rng.choice(TOOL_NAMES[-3:]): {"risk": "high", "effects": rng.choice([["write"], ["read", "write"]])},
    }
    tools.setdefault("ask", {})["delegates_to"] = "clerk"
    return policy_of(
        *map(rule, range(rng.randint(0, 6))),
        default=rng.choice(["allow", "deny"]),
        agents={name: agent() for name in rng.sample(AGENT_NAMES, rng.randint(0, 4))},
        tools=tools,
    )


def random_call(rng):
    agent = rng.choice([*AGENTS, "stranger"])
    if rng.random() < 0.1:
        return Call(rng.choice(["big-1", "small"]), {}, agent, "model")
    arguments = {key: rng.choice(values) for key, values in VALUES.items()}
    target = rng.choice([name for name in AGENTS if name != agent]) if rng.random() < 0.2 else None
    name = rng.choice([tool for tool in TOOLS if tool != "ask" or agent != "clerk"])  # that would be a loop
    return Call(name, arguments, agent, target=target, structured=rng.random() < 0.3)


def test_whole_policies_agree_with_the_engine_when_the_span_shows_everything(flags):
    rng = random.Random(8)
    cases = [(random_policy(rng), [random_call(rng) for _ in range(120)]) for _ in range(50)]
    seen = Counter()
    for (policy, calls), found in zip(cases, flags(cases), strict=True):
        engine = Engine(policy)
        for call, flag in zip(calls, found, strict=True):
            assert flag == call.decision(engine), (policy, call)
            seen[call.kind, flag and (flag[0], flag[1] == "no-grant")] += 1
    assert len(seen) == 7
    assert min(seen.values()) > 20


def hidden(call, rng):
    """The call as a span might show it, with something left out."""
    key = rng.choice(list(VALUES))
    fewer = {name: value for name, value in call.arguments.items() if name != key}
    arguments = rng.choice(
        [None, fewer, {**fewer, key: "[REDACTED]"}, {**fewer, key: "ord[CUT: 9 bytes]"}, call.arguments]
    )
    extra = {sc.TOOL_ARGUMENTS: json.dumps(call.arguments)[:-3]} if rng.random() < 0.1 else {}
    return replace(call, arguments=arguments, agent=rng.choice([None, call.agent]), extra=extra)


def test_what_a_span_leaves_out_is_never_taken_for_certain(flags):
    rng = random.Random(9)
    whole = [(random_policy(rng), [random_call(rng) for _ in range(120)]) for _ in range(50)]
    cases = [(policy, [hidden(call, rng) for call in calls]) for policy, calls in whole]
    seen = Counter()
    for (policy, calls), found in zip(whole, flags(cases), strict=True):
        engine = Engine(policy)
        for call, flag in zip(calls, found, strict=True):
            seen[verdict := flag and flag[0]] += 1
            decision = call.decision(engine)
            assert verdict in ("undecided", decision and decision[0]), (policy, call)
    assert min(seen[verdict] for verdict in (None, "deny", "approve", "undecided")) > 100


def test_what_cannot_be_translated_or_told_apart_is_undecided(flags):
    def rule(effect, **keys):
        return {"id": "r", "effect": effect, **keys}

    large = {"args.n": {"gt": 100}}
    summed = policy_of(rule("deny", tool="pay", when={**large, "sum.args.n": {"gt": 0}}), default="allow")
    by_server = policy_of(rule("deny", mcp="shop"), default="allow")
    cases = [
        (summed, [Call("pay", {"n": 500}), Call("pay", {"n": 5})]),
        (by_server, [Call("pay", extra={sc.MCP_METHOD: "tools/call"}), Call("pay")]),
        (policy_of(rule("allow", mcp="shop")), [Call("pay")]),
        (
            policy_of(rule("allow", tool="pay", when={"context.user": {"eq": "bo"}})),
            [Call("pay"), Call("wire")],
        ),
        (
            policy_of(agents={"billing": {}}),
            [Call("Ask question to coworker"), Call("billing"), Call("wire", agent=None)],
        ),
        (policy_of(rule("deny", tool="*"), default="allow"), [Call("transfer_to_billing"), Call("pay")]),
    ]
    unsure, ungranted, denied = ("undecided", "r"), ("undecided", "no-grant"), ("deny", "no-grant")
    assert flags(cases) == [
        [unsure, None],
        [unsure, None],
        [ungranted],
        [ungranted, denied],
        [ungranted, ungranted, denied],
        [unsure, ("deny", "r")],
    ]


def test_a_flag_sets_off_the_same_alerts_and_mawls_own_spans_count_once(stack, sink):
    Path("policy.yaml").write_text("version: 1" + desk.POLICY)
    mawl("policy", "export", "--collector", "policy.yaml", "--output", "flags.yaml")
    collector = stack.collector(sink.at, Path("flags.yaml").resolve())
    _, webhook = stack.alerting(collector)
    desk.play(collector, "denial", "fine", capture="content")
    trace, billing = Trace(), {sc.AGENT_NAME: "billing"}
    with trace.agent("billing"):
        trace.tool("send_refund", {"amount": 20}, extra=billing)
        trace.tool("send_refund", extra=billing)
        trace.tool("shred", extra=billing)
        with trace.tool("send_refund", {"amount": 500}, extra=billing):
            trace.tool("send_refund", {"amount": 500}, kind=SERVER)  # the same call, in an MCP server
    collector.send(trace.request())

    counts = {
        ("denied", "refund-cap"): 1,
        ("would_deny", "refund-cap"): 1,
        ("would_deny", "no-grant"): 1,
        ("undecided", "refund-cap"): 1,
    }
    collector.comes_to({("desk", *key): count for key, count in counts.items()}, "policy", "outcome", "rule")
    alerts = {("MawlDenied", "refund-cap"), ("MawlWouldDeny", "refund-cap"), ("MawlEscalation", "no-grant")}
    eventually(lambda: webhook.firing("alertname", "rule") == alerts)
    assert sum(sc.FLAG_DECISION in str(span) for span in sink.spans) == 3
