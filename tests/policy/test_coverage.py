"""`mawl policy coverage`, over runs that the gate recorded."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mawl
from mawl.cli.app import app
from mawl.gate import path
from mawl.gate.calls import ToolCall

COVERED = """\
version: 1
agents:
  boss: {delegates_to: [clerk], passes: [send_refund, check_*, track]}
  clerk: {tools: [send_refund, check_fraud, track], mcp_servers: [shipping]}
mcp_servers:
  shipping: {command: "*shipping.py"}
tools:
  send_refund: {after: [check_fraud]}
rules:
  - {id: cap, effect: deny, tool: send_refund, agent: clerk, when: {sum.args.amount: {gt: 100}}}
  - {id: quiet, effect: deny, mcp: shipping, when: {args.express: {exists: true}}}
  - {id: payee, effect: approve, tool: "send_*", when: {args.amount: {from: [{tool: track}]}}}
  - {id: deep, effect: deny, delegate: clerk, when: {context.depth: {gt: 3}}}
"""


@mawl.agent
def clerk(amount):
    mawl.tool(name="check_fraud")(lambda: "fine")()
    mawl.tool(name="send_refund")(lambda amount: "sent")(amount)
    path.run(ToolCall("track", {}, server="python shipping.py"), str)


def record(capture="content"):
    with mawl.instrument(out="runs.jsonl", capture=capture):
        for amount in 40, 400:
            mawl.agent(name="boss")(lambda amount: clerk(amount))(amount)


def coverage(policy, *options, exits=1):
    Path("policy.yaml").write_text(policy)
    words = ["policy", "coverage", "policy.yaml", "runs.jsonl", "--fail-on-gap", *options]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return json.loads(result.stdout) if "json" in options else result.stdout


@pytest.mark.parametrize(("capture", "decided"), [("content", 1), ("none", 0)])
def test_a_rule_that_has_calls_is_no_gap_whether_or_not_it_fired(capture, decided):
    record(capture)
    report = coverage(COVERED, "--format", "json", exits=0)

    assert (report["runs"], report["gaps"], report["ungated"]) == (2, [], [])
    assert report["matched"][:2] == [
        {"rule": "cap", "calls": 2, "decided": decided},
        {"rule": "quiet", "calls": 2, "decided": 0},
    ]


@pytest.mark.parametrize(
    ("right", "wrong", "line", "kind", "name", "nearest"),
    [
        ("tool: send_refund", "tool: send_refnud", 10, "rule", "cap", "send_refund"),
        ("tool: send_refund", "tool: [send_refund, Check_Fraud]", 10, "rule", "cap", "check_fraud"),
        ('"send_*"', '"sned_refund*"', 12, "rule", "payee", "send_refund"),
        ("agent: clerk", "agent: boss", 10, "rule", "cap", "clerk"),
        ("sum.args.amount", "sum.args.ammount", 10, "rule", "cap", "amount"),
        ("{tool: track}", "{tool: trak}", 12, "rule", "payee", "track"),
        ("delegate: clerk", "delegate: clark", 13, "rule", "deep", "clerk"),
        ("check_fraud, track]", "check_fraud, track, trace]", 4, "grant", "trace", "track"),
        ("check_*, track", "check_*, track, tracks", 3, "grant", "tracks", "track"),
        ("[clerk]", "[clerk, clerks]", 3, "grant", "clerks", "clerk"),
        ("boss: {", "boss: {tools: [track], ", 3, "grant", "track", None),
        ("  clerk: {", "  clerc: {", 4, "agent", "clerc", "clerk"),
        ("  send_refund: {", "  sendrefund: {", 8, "tool", "sendrefund", "send_refund"),
        ("[check_fraud]}", "[fraud_check_fraud]}", 8, "tool", "send_refund", "check_fraud"),
        ('.py"}', '.py"}\n  mail: {command: "*shiping.py"}', 7, "server", "mail", "python shipping.py"),
    ],
)
def test_each_name_that_matched_nothing_is_listed_with_the_nearest(right, wrong, line, kind, name, nearest):
    record()
    [gap] = coverage(COVERED.replace(right, wrong), "--format", "json")["gaps"]

    assert (gap["line"], gap["kind"], gap["name"], gap["nearest"][:1]) == (
        line,
        kind,
        name,
        [nearest] * bool(nearest),
    )


def test_names_from_a_trace_stay_text():
    with mawl.instrument(out="runs.jsonl"):
        mawl.tool(name="\x1b[2J[red]send_refund")(str.upper)("a")
    text = coverage("version: 1\nrules: [{id: cap, effect: deny, tool: send_refund}]")

    assert (
        "policy.yaml:2: rule cap: These runs have no tool send_refund. Nearest: \ufffd[2J[red]send_refund."
        in text
    )


def test_input_that_is_cut_short_does_not_pass():
    record()
    Path("runs.jsonl").write_bytes(Path("runs.jsonl").read_bytes()[:-40])

    assert "runs.jsonl" in coverage(COVERED)
