import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from mawl._internal import syntax
from mawl.errors import PolicyError
from mawl.policy import Policy, load
from mawl.policy.engine import Engine
from support import enforcing

CLEAN = """\
version: 1
name: café 😀
agents:
  billing: {tools: [get_*, send_refund], budget: {tokens: 1000}}
mcp_servers:
  shipping: {command: "*shipping.py", trusted: true}
rules:
  - id: large
    effect: deny
    tool: send_refund
    when: {args.amount: {gt: 100}}
"""
DATA = yaml.safe_load(CLEAN)


def loaded(content):
    Path("p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load("p.yaml")


def rule(rest):
    return f"version: 1\nrules:\n  - id: r\n    effect: deny\n    {rest}\n"


def when(conditions):
    return rule(f"tool: t\n    when: {conditions}")


def total(*keys):
    return rule("\n    ".join(["tool: t", "when: {count: {gt: 3}}", *keys]))


def after(gates):
    return f"version: 1\ntools:\n  t:\n    after: {gates}\n"


def budget(written):
    return f"version: 1\nagents:\n  a:\n    budget: {written}\n"


SAME = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "markers": f"---\n{CLEAN}...\n---\n",
    "stray tabs": CLEAN.replace("rules:\n", "rules:\t\n\t\n\t# note\n").replace("effect: ", "effect:\t"),
    "yes": CLEAN.replace("true", "yes"),
    "exponent": CLEAN.replace("1000", "1e3"),
    "whole float": CLEAN.replace("1000", "1000.0"),
    "underscore": CLEAN.replace("1000", "1_000"),
    "empty section": CLEAN + "limits:\ntools:\n",
    "json": json.dumps(DATA, separators=(",", ":")),
    "json with tabs": json.dumps({"$schema": "policy.json", **DATA}, indent="\t"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_loads_the_same_however_it_was_saved(content):
    assert loaded(content) == Policy.model_validate(DATA)


def test_words_that_old_yaml_would_convert_stay_names():
    policy = loaded("version: 1\nname: 2030-01-02\nagents:\n  no: {tools: [on, 010, 1:30]}\n  404:\n")
    assert policy.name == "2030-01-02"
    assert {name: spec.tools for name, spec in policy.agents.items()} == {
        "no": ["on", "010", "1:30"],
        "404": None,
    }


def test_anchors_and_merges():
    policy = loaded(
        "version: 1\nagents:\n  a: &base {tools: &t [x], passes: own}\n  b: {<<: *base, passes: *t}\n"
    )
    assert (policy.agents["b"].tools, policy.agents["b"].passes) == (["x"], ["x"])


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
WRONG = [
    ("", "1: the file is empty"),
    ("# only this\n", "1: the file is empty"),
    ("```yaml\nversion: 1\n```\n", "1: the file holds a Markdown fence"),
    ("version:\u00a01\nname: x\n", "1: there is a special space character here"),
    ('{\n// note\n"version": 1}', "2: a comment starts with #"),
    ('{\n\t"version": 1\n\t"name": "x"}', "3: not valid YAML or JSON"),
    ('version: "1"', "1: version should be 1, not '1'; remove the quotes"),
    ("- a\n", "1: the file should be a mapping"),
    ("name: x\n", "1: the file needs the key 'version'"),
    ("future: 1\nversion: 2\n", "2: version: this release of mawl reads policies of version 1, not 2"),
    ("version: true\n", "1: version: this release"),
    ("verison: 1\n", "1: unknown key 'verison'; did you mean 'version'?"),
    (
        "version: 1\nagents:\n  a:\n    tols: [x]\n",
        "4: unknown key 'tols' in agents.a; did you mean 'tools'?",
    ),
    (
        "version: 1\nagents:\n  a: {budget: {token: 1}}\n",
        "3: unknown key 'token' in agents.a.budget; did you mean",
    ),
    ("version: 1\nlimits: {depth:4}\n", "2: unknown key 'depth:4' in limits; put a space after the colon"),
    ("version: 1\nlimits: {zzz: 4}\n", "expected one of depth, fan_out"),
    (
        "version: 1\nmode: enforced\n",
        "2: mode should be 'enforce' or 'audit', not 'enforced'; did you mean 'enforce'",
    ),
    ("version: 1\nmonitors:\n  lop: {}\n", "not 'lop'; did you mean 'loop'?"),
    ("version: 1\nmode: audit\nmode: enforce\n", "3: the key 'mode' is written twice; it is also on line 2"),
    ('{"version": 1,\n"version": 1}', "2: the key 'version' is written twice"),
    ("version: 1\nagents:\n  a:\n    tools:\n", "4: agents.a.tools has no value"),
    ("version: 1\nlimits:\n  depth:\n", "3: limits.depth has no value"),
    ("version: 1\nmode:\n", "2: mode has no value"),
    (
        "version: 1\nagents:\n  a: {tools: x}\n",
        "3: agents.a.tools should be a list, not 'x'; put it in [brackets]",
    ),
    (
        "version: 1\nagents:\n  a: {tools: [404]}\n",
        "3: agents.a.tools[0] should be text, not 404; put it in quotes",
    ),
    ("version: 1\nagents:\n  a: {passes: all}\n", "should be a list or 'own'"),
    ("version: 1\nagents:\n  a: {tools: [*]}\n", "3: a pattern that starts with * needs quotes"),
    ("version: 1\ntools:\n  *_x: {}\n", "3: a pattern that starts with * needs quotes"),
    ("version: 1\nagents:\n\ta: {}\n", "3: the line is indented with a tab"),
    ("version: 1\nlimits: {depth: 010}\n", "2: limits.depth: 010 can be read in two ways"),
    ("version: 1\nlimits: {depth: -1}\n", "2: limits.depth should be greater than or equal to 0"),
    ("version: 1\nlimits: {depth: true}\n", "should be a whole number, not true"),
    ("version: 1\n---\nmode: audit\n", "3: a second document"),
    ("version: 1\nname: !!python/name:os.getcwd x\n", "2: YAML tags are not supported"),
    ("version: 1\nname: [a\nmode: audit\n", "3: not valid YAML or JSON"),
    ("version: 1\nname: a\0\n", "2: the text holds the control character U+0000"),
    ("version: 1\nname: café\n".encode("cp1252"), "2: the text is not UTF-8"),
    (
        rule("tool: *_refund"),
        "5: *_refund names no earlier anchor; a pattern that starts with * needs quotes",
    ),
    (rule("tool: a, b"), "5: rules[0].tool: 'a, b' would be one name; write a list, [a, b]"),
    (rule("tool: []"), "an empty list matches nothing"),
    (rule("tool: \u201csend\u201d"), "is in curly quotes"),
    (
        rule("tool: [a, send\u200b]"),
        "5: rules[0].tool[1]: 'send\\u200b' has a space at one end or an invisible",
    ),
    (rule("agent: a"), "3: rules[0]: a rule needs one of tool, delegate, model or mcp"),
    (rule("tool: a\n    model: b"), "6: rules[0].model: a rule has one subject, and this has tool and model"),
    (rule("tool: a\n  - {id: r, effect: deny, tool: b}"), "6: rules[1].id: an earlier rule has the id 'r'"),
    (
        rule("tool: a").replace("id: r", "id: ceiling"),
        "3: rules[0].id: 'ceiling' is the name of a built-in check",
    ),
    (when("{amount: {gt: 1}}"), "6: rules[0].when.amount: must start with args."),
    (when('{"args.items[0]": {gt: 1}}'), "must be plain names joined by dots"),
    (when("{args.a: 5}"), "should be a mapping"),
    (when("{args.a: }"), "needs an operator"),
    (when("{args.a: {eq: }}"), "has no value"),
    (when("{args.a: {ge: 1}}"), "unknown operator; did you mean 'gte'?"),
    (when("{args.a: {gt: 1,000}}"), "a comma cannot be part of a number"),
    (when("\n      args.a:\n        gt: $100"), "8: rules[0].when.args.a.gt: takes a number, not '$100'"),
    (when("{args.a: {gt: 1e999}}"), "takes a number"),
    (when("{args.country: {in: [SE, NO]}}"), '6: NO can be read in two ways; write "NO" for text'),
    (when("{args.zip: {eq: 01234}}"), "01234 can be read in two ways"),
    (when('{args.a: {regex: "\\d+"}}'), "6: in double quotes a backslash is an escape"),
    (when("{sum.args.a: {glob: x}}"), "a sum can only be compared with a number"),
    (
        "version: 1\ntools:\n  t:\n    input_schema:\n      type: objet\n",
        "5: tools.t.input_schema.type: not a valid",
    ),
    ("version: 1\ntools:\n  t: {input_schema: {$ref: other.json}}\n", "mawl fetches no other"),
    ("version: 1\ntools:\n  t: {input_schema: {$schema: [1]}}\n", "not a valid JSON Schema"),
    (total("per: User"), "7: rules[0].per: 'User' is not run, conversation, all, or a path"),
    (total("per: user"), "did you mean 'context.user'?"),
    (total("per: session"), "did you mean 'conversation'?"),
    (total("per: arguments.id"), "did you mean 'args.id'?"),
    (total("per: order_id"), "write args.order_id for an argument, or context.order_id"),
    (total("per: day"), "for its time, write within: 24h"),
    (total("per: context.user, args.id"), "write a list"),
    (total("per: [context.user, run]"), "7: rules[0].per[1]: run cannot be listed with anything else"),
    (total("per: []"), "write all"),
    (total("within: 24h"), "7: rules[0].within: a window must say whose total it is"),
    (total("per: all", "within: 24"), "8: rules[0].within: 24 has no unit"),
    (total("per: all", "within: 1 day"), "write 1d, not 1 day"),
    (total("per: all", "within: 2w"), "write 14d, not 2w"),
    (total("per: all", "within: 1M"), "write 30d, or 1m if you meant minutes"),
    (total("per: all", "within: daily"), "resets: daily"),
    (total("per: all", "within: 0s"), "a window is longer than nothing"),
    (total("per: all", "resets: day"), "not 'day'; did you mean 'daily'?"),
    (total("per: all", "resets: hourly"), "use within"),
    (total("per: all", "within: 1h", "resets: daily"), "9: rules[0].resets: a window either slides or"),
    (total("per: all", "window: 1h"), "8: rules[0].window: this key is not read here; write within"),
    (total("timezone: UTC"), "at its top level"),
    (rule("tool: t\n    count: {gt: 3}"), "as in when: {count"),
    (rule("tool: t\n    per: all"), "6: rules[0].per: per needs a total"),
    (when("{count: 10}"), "with an operator, as in {gt: 10}"),
    (when("{count: {gt: 1}, within: 1h}"), "6: rules[0].when.within: this is no condition; move it"),
    (when("{count: {gt: 1, within: 1h}}"), "move it out of when"),
    (when("{result.ok: {eq: true}}"), "use an after gate's when"),
    (after("{tool: c}"), "4: tools.t.after: should be a list"),
    (after("\n      - tool: c\n      - same: [id]"), "6: tools.t.after[1]: a gate needs the key 'tool'"),
    (after("[{tool: [a, b]}]"), "a gate names one tool"),
    (after("[{tool: c, sam: [id]}]"), "did you mean 'same'?"),
    (after("[{tool: c, same: id}]"), "not 'id'; put it in [brackets]"),
    (after("[{tool: c, same: }]"), "4: tools.t.after[0].same: names no argument"),
    (after("[{tool: c, same: {id: result.id}}]"), "only arguments can be compared"),
    (after("[{tool: c, when: {result.ok: true}}]"), "as in {eq: true}"),
    (after("[{tool: c, when: {ok: {eq: true}}}]"), "must be result, or start with result. or args."),
    (after("[c]\n    once: true"), "5: tools.t.once: this key is not read here; it goes in a gate"),
    (budget("[{tokens: 1}, {token: 1}]"), "unknown key 'token' in agents.a.budget[1]; did you mean 'tokens'"),
    (budget("[{tokens: 1}, {per: all}]"), "4: agents.a.budget[1].per: this budget limits nothing"),
    (budget("{tokens: 1, per: args.id}"), "only tool calls have arguments"),
    (budget("{tokens: 1}\n    per: all"), "5: agents.a.per: this key is not read here; it goes in a budget"),
    (
        "version: 1\ntimezone: New York\n",
        "2: timezone: 'New York' is not a known time zone; did you mean 'Am",
    ),
    ("version: 1\ntimezone: PST\n", "write a name such as Europe/Paris"),
    (BOMB, "over 100,000 values, counting what aliases repeat"),
    ("a: &a [*a]", "names no earlier anchor"),
    ("[" * 60 + "]" * 60, "deeper than the limit of 50"),
    ("[" * 100_000, "nesting"),
    ("#" * 1_000_001, "over the limit of 1,000,000 bytes"),
]


@pytest.mark.parametrize(("content", "message"), WRONG, ids=[message[:50] for _, message in WRONG])
def test_a_fault_is_one_line_with_its_place_and_cause(content, message):
    with pytest.raises(PolicyError) as caught:
        loaded(content)
    assert str(caught.value).startswith("p.yaml:")
    assert (f"p.yaml:{message}" if message[0].isdigit() and ": " in message[:4] else message) in str(
        caught.value
    )
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("path", "cause"), [("absent.yaml", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read(path, cause):
    with pytest.raises(PolicyError, match=cause):
        load(path)


def test_a_policy_built_in_code_is_checked_too():
    bad = {"id": "r", "effect": "deny", "tool": "t", "when": {"args.a": {"gt": "1"}}}
    with pytest.raises(ValidationError, match="takes a number"):
        Policy(version=1, rules=[bad])


def test_a_policy_of_the_last_release_keeps_its_digest():
    written = """
    agents:
      a: {tools: [t], budget: {seconds: 9, cost_usd: 2, tokens: 5, model_calls: 4, tool_calls: 3}}
    tools: {t: {after: [u], risk: low}}
    rules: [{id: r, effect: deny, tool: t, agent: a, when: {sum.args.n: {gt: 1}}, reason: No.}]
    """
    assert Engine(enforcing.policy(written)).digest == "00e5cb0d38f5"


def test_a_schema_may_refer_to_itself():
    schema = {"$defs": {"n": {"type": "number"}}, "properties": {"a": {"$ref": "#/$defs/n"}}}
    assert Policy(version=1, tools={"t": {"input_schema": schema}}).tools["t"].input_schema == schema


def test_the_package_imports_no_parser_until_it_loads_a_file():
    code = "import sys, mawl.policy.conditions, mawl.policy.prices\n"
    code += "print({'pydantic', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(JSON, st.sampled_from([None, 2, "\t"]))
def test_json_means_what_it_means_to_a_json_parser(value, indent):
    assert syntax.parse(json.dumps({"key": value}, indent=indent)).value == {"key": value}


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("\n\t :-,[]{}*&!?|>\"'#%<0a", max_size=3))
def test_a_damaged_file_loads_or_is_refused_and_never_crashes(start, length, inserted):
    try:
        outcome = loaded(CLEAN[:start] + inserted + CLEAN[start + length :]).version
    except PolicyError as error:
        outcome = str(error).partition(":")[0]
    assert outcome in (1, "p.yaml")
