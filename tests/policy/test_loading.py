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
