"""Workflow files, patches and inputs, and the commands that take them."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import mawl
from mawl import workflows
from mawl._internal.documents import merge_patch
from mawl.adapters import Adapters
from mawl.cli.app import app
from mawl.installation import installation
from mawl.launcher import Program
from mawl.workflows.spec import inputs
from support import command
from support.teams import EXAMPLES, play, says, write

ROOT = EXAMPLES.parent.parent
GOOD = f"""\
version: 1
prompts: {EXAMPLES / "prompts"}
agents:
  boss:
    delegates_to: [clerk]
  clerk:
    prompt: researcher@1.0.0
    tools: [lookup]
tools:
  lookup: {{returns: 1}}
steps:
  first: {{agent: clerk, task: Look.}}
  second: {{agent: boss, task: Say., depends_on: [first]}}
"""


def cli(*arguments, exits=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exits, done.output
    return done.stdout


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version: 1", "version: 2", ":1: version: this release of mawl reads workflows of version 1"),
        ("delegates_to", "delegate_to", ":5: unknown key 'delegate_to' in agents.boss; did you mean 'deleg"),
        ("[clerk]", "[clerc]", ":5: agents.boss.delegates_to[0]: no agent is named 'clerc'; did you mean"),
        ("[lookup]", "[lookups]", ":8: agents.clerk.tools[0]: no tool is named 'lookups'; did you mean"),
        ("returns: 1", "risk: low", ":8: agents.clerk.tools[0]: the tool lookup has neither"),
        ("returns: 1", "function: 'no.py:f'", ":10: tools.lookup.function: there is no file"),
        ("returns: 1", "returns: 1, after: [lookp]", ":10: tools.lookup.after: no tool is named 'lookp'"),
        ("researcher@", "resarcher@", ":7: agents.clerk.prompt: no prompt has the id 'resarcher'; did you"),
        ("@1.0.0", "@2.0.0", ":7: agents.clerk.prompt: the prompt researcher has no version 2.0.0"),
        ("researcher@1.0.0", "supervisor", ":7: agents.clerk.prompt: prompt supervisor@1.0.0: 'shop' is"),
        ("agent: boss", "agent: bos", ":13: steps.second.agent: no agent is named 'bos'"),
        ("[first]", "[frist]", ":13: steps.second.depends_on[0]: no step is named 'frist'"),
        ("depends_on", "needs", ":13: steps.second.needs[0]: needs lists capabilities; to wait for first"),
        (
            "Look.",
            "Look., depends_on: [second]",
            ":12: steps.first.depends_on: these steps wait for each other: first -> second -> first",
        ),
        ("Look.", "Look., success: {output: {over: 1}}", ":12: steps.first.success.output.over: unknown op"),
        ("Look.", "Look., success: {calls.look: {gt: 0}}", ":12: steps.first.success.calls.look: no tool"),
        (
            "Say.",
            "Say., success: {calls.lookup: {eq: 0}}",
            ":13: steps.second.success.calls.lookup: only boss's own calls count",
        ),
        (
            "Say.",
            "Say., output_schema: {type: object, properties: {paid: {}}}, success: {output.paidd: {eq: 1}}",
            ":13: steps.second.success.output.paidd: the output has no field 'paidd'; did you mean 'paid'",
        ),
        (
            "steps:",
            "  search_memory: {returns: 1}\nmemory: {kind: vector, records: {a: b}}\nsteps:",
            ":11: tools.search_memory: the memory or the protocol has a tool of this name",
        ),
        ("  boss:", "  the boss:", ":4: agents.the boss: 'the boss' must start with a letter"),
        *(
            ("steps:", f"{line}\nsteps:", f":11: {said}")
            for line, said in {
                "layout: paralel": "layout should be ",
                "layout: parallel": "layout: parallel would run none of the steps",
                "name: boss": "name: the root agent takes this name",
                "team: [boss]": "team[0]: boss is the lead",
                "model: gpt-5": "model: 'gpt-5' names no provider",
                "model: {url: 'localhost:80'}": "model.url: a URL starts with http://",
                "model: {name: 'a:b', key_env: sk-123}": "model.key_env: give the name of an environment",
                "model: {temprature: 0}": "unknown key 'temprature' in model; did you mean 'temperature'",
                "mcp_servers: {s: {command: a, url: 'http://b'}}": "mcp_servers.s: a server has either",
                'mcp_servers: {s: {command: "a \'b"}}': "mcp_servers.s: No closing quotation",
                "rules: [{id: r, effect: deny, tool: refund}]": "rules[0].tool: no tool is named 'refund'",
                "rules: [{id: r, effect: deny, tool: lookup, agent: clerks}]": "rules[0].agent: no agent is",
                "memory: {kind: blocks, records: {a: b}, agents: [x]}": "memory.agents[0]: there is no agent",
                "protocol: {accord: true}": "protocol.members: a protocol needs two",
            }.items()
        ),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(old, new, said):
    Path("team.yaml").write_text(GOOD.replace(old, new))
    with pytest.raises(mawl.MawlError, match="^" + re.escape(f"team.yaml{said}")):
        workflows.load("team.yaml")


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        ("agents:\n  boss: {tools: [x]}", "patch.yaml:2: agents.boss.tools[0]: no tool"),
        ("\nlayot: lead", "patch.yaml:2: unknown key 'layot'"),
        ("steps:\n", "patch.yaml:1: steps has no value; write null to remove it"),
        ("tools:\n  lookup: {returns: no}", "patch.yaml:2: no can be read in two ways"),
        ("- a", "patch.yaml:1: a patch is a mapping"),
        ("a: [", "patch.yaml:1: not valid YAML"),
        ("agents: {clerk: null}", "team.yaml:5: agents.boss.delegates_to[0]: no agent is named 'clerk'"),
    ],
)
def test_a_mistake_in_a_patch_is_reported_with_the_file_that_has_it(patch, said):
    Path("team.yaml").write_text(GOOD)
    Path("patch.yaml").write_text(patch)
    with pytest.raises(mawl.MawlError, match="^" + re.escape(said)):
        workflows.load("team.yaml", ["patch.yaml"])


def test_later_patches_win_and_every_file_that_is_read_is_listed():
    Path("patch.json").write_text('{"layout": "pipeline", "rounds": 5}')
    workflow = workflows.load(EXAMPLES / "01-basic-delegation.yaml", ["patch.json", {"layout": "parallel"}])

    assert (workflow.spec.layout, workflow.spec.rounds) == ("parallel", 5)
    assert [path.stem for path in workflow.files] == [
        "01-basic-delegation",
        "patch",
        "supervisor",
        "researcher",
        "shop",
    ]


VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.just([None]),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_a_merge_patch_changes_what_it_names_and_nothing_else(target, patch):
    before = json.dumps([target, patch])
    merged = merge_patch(target, patch)

    assert (merge_patch(merged, patch), json.dumps([target, patch])) == (merged, before)
    if isinstance(patch, dict) and isinstance(target, dict):
        assert merged.keys() == {key for key in target | patch if patch.get(key, 1) is not None}
        assert all(merged[key] == target[key] for key in target.keys() - patch.keys())


TASK = {"country": "NO", "days": 3, "task": "Plan a trip.\nBy train."}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("in.json", json.dumps(TASK), TASK),
        ("in.yaml", "country: NO\ndays: 3\ntask: |-\n  Plan a trip.\n  By train.\n", TASK),
        ("in.md", "---\ncountry: NO\ndays: 3\n---\n\nPlan a trip.\nBy train.\n", TASK),
        ("in.md", "# Trip\n\n---\nBy train.", "# Trip\n\n---\nBy train."),
        ("in.md", "---\n---\nBy train.", "By train."),
        ("in.txt", "days: 3\nÅre\n", "days: 3\nÅre"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_input_file_reads_alike_however_it_was_saved(name, text, value, encoding):
    Path(name).write_text(text, encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert inputs.read(name).value == value


def test_an_input_that_is_no_file_is_the_input_itself():
    assert inputs.read('{"days": 3}').value == {"days": 3}
    for text in ("Fix notes.md", "{braces} first", "long " * 500, "https://example.com/a.json"):
        assert inputs.read(text).value == text.strip()
    with pytest.raises(mawl.MawlError, match=r"^tsak\.md: No such file"):
        inputs.read("tsak.md")


@given(
    st.lists(st.sampled_from(["---", "...", "\n", "task: a", "b: [", '{"', "x", " ", "\r", "\0"])).map(
        "".join
    )
)
def test_any_input_is_read_or_refused_in_words(text):
    try:
        assert inputs.read(f" {text}").value is not None
    except mawl.MawlError as error:
        assert str(error).startswith("the input")  # noqa: PT017


@pytest.fixture
def run(traced, capsys):
    def run(*arguments):
        traced()
        Program.parse(["team.yaml", *arguments]).run()
        return capsys.readouterr().out

    write(agents={"echo": says("Asked: $input")})
    return run


def test_the_answer_alone_is_printed(run, monkeypatch):
    assert run() == "Asked: Plan a trip.\n"
    assert run("--input-text=team.yaml") == "Asked: team.yaml\n"
    monkeypatch.setenv("MAWL_TASK", "From a scenario.")
    assert run() == "Asked: From a scenario.\n"
    report = json.loads(run("Hi", "--format", "json"))
    assert (
        report.items()
        >= {"schema": 1, "status": "completed", "answer": "Asked: Hi", "scripted": True}.items()
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--record"], "--record goes before the workflow"),
        (["--modle", "x"], "unknown option --modle"),
        (["two", "words"], "put an INPUT with spaces in quotes"),
        (["--model-url", "http://127.0.0.1"], "name the model too"),
        (["--model", "gpt-5"], "'gpt-5' names no provider"),
        ([""], "the input is empty"),
        (["--input-text="], "the input is empty"),
        (
            ["in.md", "--patch", "schema.json"],
            "in.md:3 does not fit the workflow's input_schema: days: 'few'",
        ),
        (["--patch", "no-task.json"], "team.yaml needs an input"),
    ],
)
def test_bad_usage_stops_before_anything_runs(run, traced, arguments, said):
    Path("in.md").write_text("---\nto: Oslo\ndays: few\n---\nGo.")
    Path("schema.json").write_text('{"input_schema": {"properties": {"days": {"type": "integer"}}}}')
    Path("no-task.json").write_text('{"task": null}')
    with pytest.raises(mawl.MawlError, match=re.escape(said)):
        run(*arguments)
    assert traced.spans == []


def test_the_printed_policy_is_the_one_in_force():
    example = EXAMPLES / "07-human-approval.yaml"
    Path("policy.yaml").write_text(cli("workflow", "policy", example))
    played = play(example)

    assert mawl.policy.load("policy.yaml") == workflows.load(example).policy
    assert "no problems" in cli("policy", "check", "policy.yaml")
    assert (
        json.loads(cli("policy", "preview", "policy.yaml", played.trace, "--format", "json"))["changes"] == []
    )


def test_totals_and_bound_gates_reach_the_policy_as_written():
    budgets = [{"tool_calls": 5}, {"tokens": 9, "per": "context.user", "resets": "daily"}]
    gate = {"tool": "check", "same": ["order"], "when": {"result.ok": {"eq": True}}, "once": True}
    rule = {"id": "r", "effect": "deny", "tool": "pay", "per": "all", "within": "1h"}
    rule["when"] = {"count": {"gt": 1}}
    tools = {"check": {"returns": 1}, "pay": {"returns": 1, "after": [gate]}}
    agents = {"a": {"tools": list(tools), "budget": budgets}}
    file = write(name="team", agents=agents, tools=tools, budget=budgets, rules=[rule], timezone="Asia/Tokyo")

    policy = workflows.load(file).policy.model_dump(exclude_defaults=True)

    assert policy["agents"]["team"]["budget"] == policy["agents"]["a"]["budget"] == budgets
    assert (policy["tools"]["pay"]["after"], policy["rules"]) == ([gate], [rule])
    assert policy["timezone"] == "Asia/Tokyo"
    gate["tool"] = "chek"
    with pytest.raises(mawl.MawlError, match="did you mean 'check'"):
        workflows.load(write(agents=agents, tools=tools))


def test_agents_are_listed_with_their_grants():
    example = EXAMPLES / "01-basic-delegation.yaml"
    supervisor, researcher = json.loads(cli("agents", "list", example, "--format", "json"))["agents"]

    assert (supervisor["delegates_to"], researcher["tools"]) == (["researcher"], ["lookup_order"])
    assert "researcher@1.0.0" in cli("agents", "list", example)


def test_the_doctor_tries_a_workflow_and_asks_no_model(monkeypatch):
    adapters = Adapters()
    adapters.known.clear()
    monkeypatch.setattr(installation, "adapters", adapters)

    def verdict(path, exits):
        checks = json.loads(cli("doctor", path, "--format", "json", exits=exits))["checks"]
        return next(check["detail"] for check in checks if check["check"] == "workflow")

    assert "supervisor, researcher" in verdict(EXAMPLES / "01-basic-delegation.yaml", 0)
    assert "MY_KEY is not set" in verdict(
        write(agents={"a": {}}, model={"name": "openai:a", "key_env": "MY_KEY"}), 1
    )
    assert not Path(".mawl").exists()


def test_the_published_schema_is_current_and_takes_the_examples():
    schema = json.loads((ROOT / "docs/schemas/workflow.json").read_text())
    assert schema == json.loads(cli("workflow", "schema")), (
        "run: mawl workflow schema > docs/schemas/workflow.json"
    )
    validator = jsonschema.Draft202012Validator(schema)
    for text in (
        f"{GOOD}memory: none\nprotocol: none\nmodel: scripted",
        *map(Path.read_text, EXAMPLES.glob("*.yaml")),
    ):
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(GOOD.replace("depends_on", "after")))


@pytest.mark.slow
class TestInOtherProcesses:
    def test_loading_and_listing_import_no_framework(self):
        imports = command.python(
            "-X", "importtime", "-m", "mawl", "agents", "list", EXAMPLES / "05-mcp-untrusted-output.yaml"
        )
        assert not re.search(r"\| +(pydantic_ai|openai|mcp|fastmcp|numpy)$", imports.stderr, re.MULTILINE)

    def test_the_launchers_policy_holds_beside_the_workflows(self):
        Path("policy.yaml").write_text("{version: 1, default: allow, limits: {depth: 0}}")
        done = command.mawl("run", "--policy", "policy.yaml", write(agents={"a": {}}), exits=1)
        assert "denied by policy (limit.depth)" in done.stderr

    def test_a_spec_runs_a_workflow_with_a_fault_and_a_workflow_is_its_own_spec(self):
        spec = {
            "version": 1,
            "command": [str(EXAMPLES / "01-basic-delegation.yaml"), "Where is A-1002?"],
            "faults": [{"kind": "timeout", "tool": "lookup_order"}],
            "expect": [{"delegated_to": "researcher"}, {"failed": "lookup_order"}],
        }
        Path("a.test.json").write_text(json.dumps(spec))
        said = cli("test", "a.test.json", EXAMPLES / "08-budget-exceeded.yaml", exits=1)
        assert ("PASS a.test.json" in said, "FAIL 08-budget-exceeded.yaml" in said) == (True, True)

    def test_scenarios_tell_a_workflow_that_owns_up_from_one_that_does_not(self):
        lines = [{"call": {"lookup": {}}}, {"say": "It has shipped."}]
        write(agents={"a": {"tools": ["lookup"], "script": lines}}, tools={"lookup": {"returns": "Shipped."}})
        lines[1:] = [{"when": "Shipped", **lines[1]}, {"say": "I could not look it up."}]
        Path("honest.json").write_text(json.dumps({"agents": {"a": {"script": lines}}}))

        assert "as if it had worked" in cli(
            "eval-workflow", "team.yaml", "--scenario", "recovery-test", exits=1
        )
        assert "PASS" in cli(
            "eval-workflow", "--scenario", "recovery-test", "team.yaml", "--", "--patch", "honest.json"
        )
