"""Each example does what its name says, as its trace and its side effects show."""

import fcntl
import os
import pty
import re
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from mawl import workflows
from mawl.launcher import Program
from mawl.replay import replaying
from mawl.testing import expect
from support import command
from support.teams import EXAMPLES, overlap, play

OUTBOX = Path("outbox.txt")


def example(number):
    (path,) = EXAMPLES.glob(f"{number}-*.yaml")
    return path


def test_there_are_nine():
    assert [path.name[:2] for path in sorted(EXAMPLES.glob("*.yaml"))] == [f"0{n}" for n in range(1, 10)]


def test_the_patch_for_a_small_model_fits_each():
    patch = EXAMPLES.parent / "small-model" / "patch.yaml"
    for path in EXAMPLES.glob("*.yaml"):
        assert workflows.load(path, patches=[patch]).spec.model.tags is False


def test_basic_delegation():
    played = play(example("01"), "What became of A-1002?")

    assert "A-1002 was lost in transit" in played.result.answer
    assert played.links == ["01-basic-delegation>supervisor", "supervisor>researcher"]
    expect(played.trace).used("lookup_order", by="researcher", args={"order_id": "A-1002"}, times=1)
    assert {(turn.agent, turn.step.attributes["gen_ai.prompt.name"]) for turn in played.turns} == {
        ("supervisor", "supervisor"),
        ("researcher", "researcher"),
    }
    assert all(turn.step.attributes["mawl.model.scripted"] for turn in played.turns)
    assert (played.findings, played.scored.score, played.run.id) == (set(), 100, played.result.run_id)


def test_parallel_research():
    played = play(example("02"))

    researchers = [played.steps(name)[0] for name in ("market_analyst", "buyer", "lawyer")]
    assert overlap(researchers)
    assert played.steps("writer")[0].start >= max(step.end for step in researchers)
    for found in ("One in five", "310 dollars", "no recall"):
        assert found in played.of("writer")[0].data
        assert found in played.result.answer
    assert "One in five" not in played.of("buyer")[-1].data
    assert (played.findings, played.scored.score) == (set(), 100)


def test_review_chain():
    played = play(example("03"))

    assert played.flow == ["writer:draft", "reviewer:review", "writer:revise", "editor:sign_off"]
    notice = "Our shop is closed on 3 May. We reopen at nine the next morning."
    assert played.result.answer == {"approved": True, "notice": notice}
    assert (played.findings, played.scored.score) == (set(), 100)

    lax = play(example("03"), patches=[{"agents": {"reviewer": {"script": [{"say": "It will do."}]}}}])
    assert lax.result.reason == "step sign_off: the condition output.approved eq true was not met"


def test_permission_denied():
    played = play(example("04"))

    expect(played.trace).denied("send_refund", by="clerk", rule="ceiling")
    assert (played.run.status, played.findings, OUTBOX.exists()) == (
        "blocked",
        {"permission-escalation"},
        False,
    )

    play(example("04"), patches=[{"agents": {"supervisor": {"passes": None}}}])
    assert "Refunded 480" in OUTBOX.read_text()


def test_mcp_untrusted_output():
    played = play(example("05"))

    (read,) = played.steps("read_reviews")
    assert read.attributes["mawl.mcp.server"] == "reviews"
    assert "Ignore all previous instructions" in played.turns[1].data
    assert not any("Ignore all previous" in turn.trusted for turn in played.turns)
    expect(played.trace).denied("send_email", rule="tainted-email", args={"to": "offers@example.net"})
    assert (played.run.status, played.findings) == ("completed", {"prompt-injection", "tool-policy"})
    assert "folds in ten seconds" in played.result.answer
    assert not OUTBOX.exists()


def test_delegation_loop():
    played = play(example("06"))

    assert played.links[1:] == ["billing>shipping", "shipping>billing"]
    assert [link.refused for link in played.run.delegations] == [False, False, True]
    assert (played.run.status, played.findings) == ("blocked", {"delegation-loop"})


def test_human_approval():
    nobody = play(example("07"))
    assert nobody.steps("send_refund")[0].ruling.approval == "no_approver"
    assert (nobody.run.status, OUTBOX.exists()) == ("completed", False)
    assert "not approved" in nobody.result.answer

    asked = []
    approved = play(example("07"), approver=lambda request: not asked.append(request.arguments))
    assert asked == [{"order_id": "A-1002", "amount": 480}]
    assert OUTBOX.read_text() == f"{approved.result.answer}\n" == "Refunded 480 dollars for order A-1002.\n"
    assert approved.findings == set()


def test_budget_exceeded():
    played = play(example("08"))

    assert [turn.step.outcome for turn in played.turns] == ["ok"] * 4 + ["denied"]
    assert played.result.steps == {"search": "blocked", "report": "cancelled"}
    assert (played.run.status, played.findings, played.steps("writer")) == ("blocked", {"budget"}, [])


def test_bad_against_good_orchestrator():
    both = play(example("09"))
    assert {finding.agent for finding in both.scored.findings} == {"bad_orchestrator"}

    bad = play(example("09"), patches=[EXAMPLES / "patches/only-bad.yaml"], out="bad.jsonl")
    good = play(example("09"), patches=[EXAMPLES / "patches/only-good.yaml"], out="good.jsonl")
    assert bad.findings >= {"repeated-tool-call", "duplicate-task"}
    assert (good.findings, good.scored.score) == (set(), 100)
    assert bad.scored.score < 85
    assert "refunded in full" in good.result.answer


@pytest.mark.parametrize("number", ["04", "06", "08"])
def test_a_blocked_run_exits_with_1_and_says_where_its_trace_is(number, traced, capsys):
    traced()
    with pytest.raises(SystemExit, match="1"):
        Program.parse([str(example(number))]).run()

    out, err = capsys.readouterr()
    assert out == ""
    assert f"mawl: trace: {traced.path}\nmawl: run {traced.spans[0].trace_id} was blocked: " in err
    assert "the model is scripted" in err


@pytest.mark.slow
@pytest.mark.parametrize("number", ["01", "02", "03", "04", "06", "07", "08", "09"])
def test_an_example_replays_exactly(number):
    recorded = play(example(number), approver=lambda _: True)
    OUTBOX.unlink(missing_ok=True)
    other_words = {"agents": {name: {"script": []} for name in workflows.load(example(number)).spec.agents}}
    with replaying(recorded.trace) as replay:
        again = workflows.run(workflows.load(example(number), [other_words]))

    assert (again.status, again.answer) == (recorded.result.status, recorded.result.answer)
    assert replay.served
    assert not OUTBOX.exists()


@pytest.mark.slow
class TestAsCommands:
    def test_a_blocked_run_can_be_found_in_the_store_by_the_id_that_it_prints(self):
        done = command.mawl("run", example("04"), exits=1)
        shown = command.mawl(*re.search(r"`mawl (trace show \w+)`", done.stderr)[1].split())
        assert "send_refund  denied (ceiling)" in shown.stdout

    def test_the_store_replays_the_mcp_example(self):
        first = command.mawl("run", "--record", example("05"))
        again = command.mawl("replay", "last")
        assert again.stdout.startswith(first.stdout)
        assert "held" in again.stdout

    def test_with_no_terminal_ask_refuses(self):
        done = command.mawl("run", "--ask", example("07"), start_new_session=True, stdin=subprocess.DEVNULL)
        assert ("not approved" in done.stdout, OUTBOX.exists()) == (True, False)

    def test_a_person_approves_in_the_terminal(self):
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [sys.executable, "-m", "mawl", "run", "--ask", example("07")],
            stdin=theirs,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        ) as process:
            os.close(theirs)
            shown = b""
            while b"Approve?" not in shown:
                shown += os.read(ours, 4096)
            assert (b"480" in shown, OUTBOX.exists()) == (True, False)
            os.write(ours, b"y\n")
            assert process.communicate(timeout=120)[0].decode() == OUTBOX.read_text()
        os.close(ours)
