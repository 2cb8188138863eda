"""The export, short of running it. tests/stack/test_flags.py runs it in the Collector, against the engine."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from mawl.cli.policy import app
from mawl.errors import MawlError
from mawl.policy import conditions, schema
from mawl.policy_tools.ottl import Translation, operators
from mawl.policy_tools.ottl.language import literal
from mawl.policy_tools.ottl.patterns import Rewritten
from support.enforcing import policy

POLICY = """\
version: 1
agents:
  billing:
    tools: [pay]
    budget: {tool_calls: 3}
rules:
  - id: total
    effect: deny
    tool: pay
    when:
      args.amount: {gt: 0}
      sum.args.amount: {gt: 100}
"""


def omitted(text):
    return {omission.what: omission.reason for omission in Translation(policy(text)).omissions}


def test_every_operator_has_a_translation():
    assert operators.OPERATORS.keys() == conditions.OPERATORS.keys()


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ("sum.args.n: {gt: 1}", "other calls"),
        ("count: {gt: 1}", "other calls"),
        ("context.tainted: {eq: true}", "other calls"),
        ("context.depth: {gt: 1}", "agents above"),
        ("context.mcp.server: {eq: shop}", "MCP server"),
        ("context.tenant: {eq: acme}", "inside the app"),
        ("context.risk: {eq: high}", "declares it for no tool"),
        ("args.n: {eq: 9007199254740993}", "rounds"),
        ("args.s: {regex: 'a(?!b)'}", "look-ahead"),
        (r"args.s: {regex: '(a)\1'}", "back-reference"),
        ("args.s: {regex: 'a++'}", "possessive"),
        ("args.s: {regex: '(?>a)'}", "atomic"),
        (r"args.s: {regex: 'a\B'}", r"\B"),
        ("args.s: {regex: '(a{40}){40}'}", "1000"),
        ("args.s: {regex: '(?i)é'}", "case"),
        (r"args.s: {under: 'C:\data'}", "POSIX"),
        ("args.s: {under: [/srv, data]}", "absolute"),
    ],
)
def test_a_condition_that_cannot_be_translated_is_listed_with_the_reason(when, reason):
    found = omitted(f"rules: [{{id: r, effect: deny, tool: t, when: {{{when}}}}}]")
    assert reason in found.pop(f"rule r, {when.partition(':')[0]}")
    assert found == {}


def test_each_key_that_can_refuse_a_call_is_translated_or_listed():
    text = """
    agents:
      a: {tools: [t], delegates_to: [b], mcp_servers: [], passes: [], budget: {tokens: 0},
          context: [x], capabilities: [y], nodes: [n]}
    tools:
      t: {delegates_to: b, needs: [y], effects: [], risk: low, after: [u], output: protected,
          input_schema: {}, output_schema: {}, timeout: 1, max_output_bytes: 0, breaker: {failures: 1},
          pin: p, secrets: [s], isolation: required}
    rules: [{id: r, effect: deny, mcp: shop}]
    limits: {depth: 0, output_bytes: 1}
    monitors: {loop: {}}
    """
    agent = set(schema.AgentSpec.model_fields) - {"tools", "delegates_to", "context", "capabilities"}
    tool = set(schema.ToolSpec.model_fields) - {"delegates_to", "needs", "effects", "risk"}
    tool -= {"targets", "not_targets"}  # a rule that reads them is listed
    assert set(omitted(text)) == {
        *(f"agents.a.{key}" for key in agent),
        *(f"tools.t.{key}" for key in tool),
        *("rule r", "limits.depth", "limits.output_bytes", "monitors.loop"),
    }


def test_a_rule_on_origins_or_targets_is_listed():
    text = (
        "rules: [{id: r, effect: deny, tool: t, when: {args.to: {not_from: user}, targets: {host: a.org}}}]"
    )
    assert set(omitted(text)) == {"rule r, args.to", "rule r, targets"}


def test_totals_budgets_in_a_list_and_bound_gates_are_listed():
    text = """
    agents: {a: {budget: [{tokens: 1}, {cost_usd: 5, per: context.user, resets: monthly}]}}
    tools: {t: {after: [{tool: u, same: [id], once: true}]}}
    rules: [{id: r, effect: deny, tool: t, per: all, within: 1h, when: {count: {gt: 1}, sum.args.n: {gt: 1}}}]
    """
    assert set(omitted(text)) == {"agents.a.budget", "tools.t.after", "rule r, count", "rule r, sum.args.n"}


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_any_text_becomes_one_literal_that_the_collector_will_not_expand(text):
    written = literal(text)
    assert re.fullmatch(r'"(\\.|[ !#%-\[\]-~])*"', written)
    assert written[1:-1].encode().decode("unicode_escape") == text


PIECES = ["a", "B", "-", ".", r"\.", r"\d", r"\W", r"\s", "[a-c]", r"[^a\d]", "^", "$", r"\b", "\n", "é"]
PATTERNS = st.recursive(
    st.sampled_from(PIECES),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["{}{}", "{}|{}", "(?:{})*{}", "({}){{,2}}{}", "(?s:{}){}", "(?m:{}{})", "(?:{})+?{}"]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@given(PATTERNS, st.lists(st.text("aAbB1-. \n\x1cé", max_size=4), max_size=20))
def test_a_rewritten_pattern_means_what_it_did(pattern, texts):
    rewritten = Rewritten(pattern)
    # Python spells two things in another way. What else is left reads the same in both.
    again = re.sub(r"\\x\{(\w+)\}", lambda code: f"\\U{int(code[1], 16):08x}", rewritten.text).replace(
        r"\z", r"\Z"
    )
    for text in texts:
        if (text.isascii() or not rewritten.needs_ascii) and not (
            rewritten.needs_no_last_newline and text[-1:] == "\n"
        ):
            assert bool(re.search(again, text, re.ASCII)) == bool(re.search(pattern, text))


def export(*arguments):
    Path("policy.yaml").write_text(POLICY)
    return CliRunner().invoke(app, ["export", "policy.yaml", *arguments], catch_exceptions=False)


@pytest.mark.needs("typer>=0.16")  # whose test runner keeps stderr apart
def test_the_command_prints_a_configuration_and_says_what_it_left_out():
    done = export("--collector", "--service", "pay-*")
    assert yaml.safe_load(done.stdout) == Translation(policy(POLICY), ["pay-*"]).config()
    assert done.stderr.splitlines() == [
        "policy.yaml:5: not translated: agents.billing.budget: it depends on other calls",
        "policy.yaml:12: not translated: rule total, sum.args.amount: it depends on other calls",
    ]


def test_json_has_both():
    report = json.loads(export("--collector", "--format", "json").stdout)
    assert report["config"] == Translation(policy(POLICY)).config()
    assert [omission["line"] for omission in report["untranslated"]] == [5, 12]


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "--collector"), (["--collector", "-o", "policy.yaml"], "also an input")]
)
def test_bad_arguments_write_nothing(arguments, message):
    with pytest.raises(MawlError, match=message):
        export(*arguments)
    assert Path("policy.yaml").read_text() == POLICY
