"""The policy and inspection commands, over a run that the gate recorded."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
import yaml
from pydantic import ValidationError

import mawl
from mawl.cli import main
from mawl.gate import path
from mawl.gate.calls import ToolCall

SCHEMA = Path(__file__).parents[2] / "docs" / "schemas" / "policy.json"
POLICY = """\
version: 1
agents:
  boss: {delegates_to: [clerk], passes: [pay, track], budget: {tool_calls: 5}}
  clerk: {tools: [pay, track, wire], mcp_servers: [shipping]}
mcp_servers:
  shipping: {command: "*shipping.py"}
tools:
  pay: {effects: [external], risk: high}
  track: {pin: abc}
rules:
  - {id: large, effect: approve, tool: pay, when: {args.amount: {gt: 100}}}
"""
TOTALS = """\
version: 1
timezone: Europe/Paris
agents:
  clerk:
    tools: [check, pay]
    budget: [{tool_calls: 20}, {cost_usd: 50, per: context.user, resets: monthly}]
tools:
  pay:
    after: [{tool: check, same: [order, {to: iban}], when: {result.ok: {eq: true}}, within: 10m, once: true}]
rules:
  - {id: rate, effect: deny, tool: check, per: [context.user, args.order], within: 1h, when: {count: {gt: 3}}}
"""


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line, exits=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mawl", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == exits, out + err
        return json.loads(out) if "--format json" in line else " ".join((out + err).split())

    return run


@pytest.fixture
def _recorded():
    """One run in the local store, under policy.yaml, with no content."""

    @mawl.agent
    def clerk(task):
        mawl.tool(name="pay")(lambda amount: "paid")(40)
        for name, definition in (("track", "abc"), ("track", "abd"), ("\x1b[2J[red]wipe", None)):
            with suppress(mawl.PolicyDenied):
                path.run(ToolCall(name, {}, server="python shipping.py", definition=definition), str)

    Path("policy.yaml").write_text(POLICY)
    with mawl.instrument("policy.yaml"):
        mawl.agent(name="boss")(lambda: clerk("refund"))()


def test_check_gives_lines_and_fails_on_errors_or_when_strict(command):
    Path("p.yaml").write_text(POLICY)
    assert "p.yaml:4: warning: Below boss, clerk cannot use wire" in command("policy check p.yaml")
    command("policy check p.yaml --strict", exits=1)
    Path("p.yaml").write_text(POLICY.replace("tool: pay", "tool: payy"))
    remarks = command("policy check p.yaml --format json", exits=1)["remarks"]
    assert (11, "unknown-tool") in [(remark["line"], remark["code"]) for remark in remarks]
    Path("p.yaml").write_text(POLICY.replace("risk", "rsk"))
    assert command("policy check p.yaml", exits=2).startswith("mawl: p.yaml:8: unknown key 'rsk'")


@pytest.mark.needs("pydantic>=2.12")  # an older one words the schema differently
def test_the_published_schema_is_current_and_agrees_with_the_loader(command):
    published = json.loads(SCHEMA.read_text())
    assert json.loads(command("policy schema")) == json.loads(" ".join(SCHEMA.read_text().split())), (
        "run: mawl policy schema > docs/schemas/policy.json"
    )
    validator = jsonschema.Draft202012Validator(published)
    assert validator.is_valid(yaml.safe_load(POLICY))
    for old, new in (("risk", "rsk"), ("gt: 100", "gt: x"), ("gt:", "over:"), ("args.amount", "amount")):
        assert not validator.is_valid(yaml.safe_load(POLICY.replace(old, new)))
    assert validator.is_valid(yaml.safe_load(TOTALS))
    for old, new in (
        ("per: context.user, ", ""),
        ("per: context.user", "per: user"),
        ("args.order]", "run]"),
        ("1h", "1h, resets: daily"),
        ("10m", "10"),
        ("monthly", "month"),
        ("result.ok", "ok"),
        ("tool: check, same", "same"),
    ):
        wrong = yaml.safe_load(TOTALS.replace(old, new))
        assert not validator.is_valid(wrong)
        with pytest.raises(ValidationError):
            mawl.Policy.model_validate(wrong)


def test_permissions_say_whose_total_and_what_opens_a_gate(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    Path("policy.yaml").write_text(TOTALS)
    text = command("permissions inspect clerk")
    for terms in (
        "budget tool_calls 20 budget cost_usd 50.0 per context.user, reset monthly in Europe/Paris",
        "deny if count gt 3 per context.user and args.order within 1h (rate)",
        "after check with the same order and to (its iban) within 10m if result.ok eq true, once for each",
    ):
        assert terms in text
    listed = command("permissions inspect clerk --format json")
    assert listed["budget"] == yaml.safe_load(TOTALS)["agents"]["clerk"]["budget"]
    assert "no problems" in command("policy check policy.yaml --strict")


@pytest.mark.usefixtures("_recorded")
class TestOverARun:
    def test_learn_writes_yaml_or_json_and_says_what_it_could_not_learn(self, command):
        assert "arguments were not recorded" in command("policy learn last -o a.yaml")
        command("policy learn last last -o a.json")
        assert mawl.policy.load("a.yaml") == mawl.policy.load("a.json")
        changes = command("policy preview a.yaml last --format json")["changes"]
        assert [change["after"] for change in changes] == ["allow"]  # the call that the old pin refused

    def test_preview_lists_changes_and_the_undecided(self, command):
        Path("new.yaml").write_text(POLICY.replace("pin: abc", "pin: abd"))
        report = command("policy preview new.yaml last --format json")
        assert [(c["name"], c["after"]) for c in report["changes"]] == [("track", "deny"), ("track", "allow")]
        assert [(c["name"], c["reason"]) for c in report["undecided"]] == [
            ("pay", "args.amount was not recorded")
        ]
        text = command("policy preview new.yaml last --fail-on-change", exits=1)
        assert "2 would change, and 1 cannot be decided" in text

    def test_permissions_reach_through_delegates(self, command):
        text = command("permissions inspect boss")
        assert "pay through clerk external, high risk approve if args.amount gt 100 (large)" in text
        assert "wire" not in text
        assert text == command("inspect agent permissions boss")
        assert command("permissions inspect clerk --format json")["withheld_by"] == {"boss": ["wire"]}
        assert "did you mean 'clerk'?" in command("permissions inspect clerc", exits=2)

    def test_agents(self, command):
        assert "boss 1 0 clerk - clerk 1 2 - pay, track" in command("agents list")

    def test_a_server_shows_its_trust_and_a_changed_definition_as_plain_text(self, command):
        text = command("inspect mcp server shipping")
        assert "untrusted" in text
        assert "track 2 1 abc, abd CHANGED from abc" in text
        assert "[red]wipe" in text
        assert "\x1b" not in text
        assert "did you mean 'shipping'?" in command("inspect mcp server shiping", exits=2)

    def test_a_workflow_s_tasks_and_one_task_s_authority(self, command):
        [run] = command("workflow inspect last --format json")["runs"]
        assert [(t["agent"], t["from"], t["tool_calls"], t["denied"]) for t in run["tasks"]] == [
            ("boss", None, 0, 0),
            ("clerk", "boss", 2, 2),
        ]
        task_id = run["tasks"][1]["id"]
        assert task_id in command("workflow inspect")
        text = command(f"task inspect {task_id[:8]}")
        for fact in ("chain boss > clerk", "tools granted pay, track", "tools withheld wire", "tool_calls 5"):
            assert fact in text
        assert "no task has the id" in command("task inspect zz", exits=2)


def test_with_nothing_to_inspect_each_command_says_what_to_give(command):
    assert "--policy" in command("permissions inspect boss", exits=2)
    assert "the local store has no runs" in command("agents list", exits=2)
    Path("policy.yaml").write_text(POLICY)
    assert [agent["name"] for agent in command("agents list --format json")["agents"]] == ["boss", "clerk"]
