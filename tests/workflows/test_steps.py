"""Steps, tools, and a workflow's policy beside others."""

import asyncio
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import mawl
from mawl import workflows
from mawl.launcher import Program
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from support.command import script
from support.shipping import ShippingServer
from support.teams import play, says, write

PAYING = """
    from pathlib import Path

    def pay(amount: int = 5) -> str:
        "Pay."
        if amount < 0:
            raise ValueError("no negative amounts")
        Path("paid").write_text(str(amount))
        return "Paid."
"""


def step(agent, *after, **more):
    return {"agent": agent, "task": "Do it.", "depends_on": list(after), **more}


def paying(*lines, effects=("external",), **keys):
    script(PAYING, "bank.py")
    clerk = {"tools": ["pay"], "script": list(lines)}
    tools = {"pay": {"function": "bank.py:pay", "effects": list(effects)}}
    return write(agents={"clerk": clerk} | keys.pop("agents", {}), tools=tools, **keys)


PAY, REPORT = {"call": {"pay": {}}}, {"say": "$result"}


def test_a_step_starts_when_its_own_dependencies_are_done():
    meeting = """
        import asyncio

        both = asyncio.Barrier(2)

        async def meet() -> int:
            return await both.wait()
    """
    tools = {"meet": {"function": f"{script(meeting, 'meeting.py')}:meet", "effects": ["read"]}}
    steps = {"a": step("waiter", timeout=120), "b": step("talker"), "c": step("waiter", "b", timeout=120)}
    played = play(write(agents={"waiter": {"tools": ["meet"]}, "talker": {}}, tools=tools, steps=steps))

    assert played.result.steps == dict.fromkeys("abc", "completed")
    assert played.result.answer.keys() == {"a", "c"}


def test_a_time_out_cancels_the_dependents_and_no_other_step():
    agents = {"slow": {"script": [{"say": "Late.", "delay": 600}]}, "fast": {}}
    steps = {
        "a": step("slow", timeout=0.1),
        "b": step("fast"),
        "c": step("fast", "a", "b"),
        "d": step("fast", "c"),
    }
    played = play(write(agents=agents, steps=steps))

    assert played.result.steps == {"a": "failed", "b": "completed", "c": "cancelled", "d": "cancelled"}
    assert played.result.reason == "step a: it took over 0.1 s; cancelled: c, d"
    assert (played.run.status, len(played.steps("fast"))) == ("failed", 1)


def test_a_retry_is_told_why_and_what_it_has_already_done():
    lines = PAY, {"when": "was not met", "say": "DONE"}, {"say": "Hmm."}
    success = {"output": {"glob": "DONE*"}, "calls.pay": {"eq": 1}}
    played = play(paying(*lines, steps={"pay": step("clerk", retries=3, success=success)}))

    attempts = [(one.attributes["mawl.step.attempt"], one.outcome) for one in played.steps("clerk")]
    assert attempts == [(1, "failed"), (2, "ok")]
    assert (played.result.answer, len(played.steps("pay")), played.findings) == ("DONE", 1, set())


def test_a_step_that_only_claims_to_have_called_a_tool_fails():
    played = play(
        paying({"say": "Paid."}, steps={"s": step("clerk", retries=1, success={"calls.pay": {"gte": 1}})})
    )

    assert (played.result.status, len(played.steps("clerk"))) == ("failed", 2)


def test_a_fault_is_retried_and_the_whole_replays():
    name = write(agents={"a": says("Fine.")}, steps={"s": step("a", retries=1)})
    with mawl.instrument(), injecting([Fault(kind="timeout", model="*", call=1)]):
        played = play(name)

    assert [turn.step.outcome for turn in played.turns] == ["failed", "ok"]
    with replaying(played.trace):
        assert workflows.run(workflows.load(name)).answer == "Fine."


@pytest.mark.slow
def test_a_step_that_timed_out_replays():
    agents = {"a": {"script": [{"when": "Try again", "say": "Fine."}, {"say": "Late.", "delay": 60}]}}
    name = write(agents=agents, steps={"s": step("a", retries=1, timeout=5)})
    played = play(name)

    with replaying(played.trace):
        assert workflows.run(workflows.load(name)).answer == played.result.answer == "Fine."


def outlasting(monkeypatch, *lines, effects, **keys):
    """A step whose first attempt times out at the moment when `stall` is called, however slow the machine."""
    clocks, timeout = [], asyncio.timeout

    def clock(seconds):
        clocks.append(timeout(seconds))
        return clocks[-1]

    async def stall():
        while not Path("paid").exists():
            await asyncio.sleep(0)
        for _ in range(50):  # turns of the loop, in which a call that has ended returns
            await asyncio.sleep(0)
        clocks[0].reschedule(0)
        await asyncio.Event().wait()

    async def pay():
        with Path("paid").open("a") as paid:
            paid.write("5")
        return "Paid."

    monkeypatch.setattr(
        "mawl.workflows.execution.steps.asyncio", SimpleNamespace(**vars(asyncio) | {"timeout": clock})
    )
    monkeypatch.setitem(sys.modules, "till", SimpleNamespace(pay=pay, stall=stall))
    tools = {"pay": {"function": "till:pay"}, "stall": {"function": "till:stall", "effects": effects}}
    agents = {
        "clerk": {"tools": ["*"], "script": [*lines, {"say": "$results"}]},
        "boss": {
            "delegates_to": ["clerk"],
            "script": [{"call": {"ask_clerk": {"task": "Pay."}}, "times": 2}],
        },
    }
    steps = {"s": step(keys.pop("agent", "clerk"), retries=1, timeout=600, **keys)}
    return play(write(agents=agents, tools=tools, steps=steps))


def test_a_call_that_ended_beside_one_that_timed_out_counts_in_the_retry(monkeypatch):
    both = {"call": {"pay": {}, "stall": {}}}
    played = outlasting(monkeypatch, both, effects=["read"], success={"calls.pay": {"eq": 1}})

    assert (played.result.status, played.result.notes, Path("paid").read_text()) == ("completed", [], "5")
    assert "called pay with {}:\nPaid." in played.turns[-1].data
    assert "called stall with {}:\nIt was interrupted" in played.turns[-1].data


def test_a_step_is_not_retried_while_a_side_effect_is_in_doubt(monkeypatch):
    played = outlasting(monkeypatch, PAY, {"call": {"stall": {}}}, effects=["external"])

    assert played.result.reason == "step s: it took over 600 s, and a retry might repeat stall"
    assert played.result.notes == ["a call to stall was cut off, and may have had its effect"]
    assert len(played.steps("clerk")) == 1


def test_nor_after_a_side_effect_of_a_delegate_that_was_cut_off(monkeypatch):
    played = outlasting(monkeypatch, PAY, {"call": {"stall": {}}}, effects=["read"], agent="boss")

    assert played.result.reason == "step s: it took over 600 s, and a retry might repeat pay"
    assert Path("paid").read_text() == "5"


def test_parallel_steps_cannot_overspend_a_budget():
    played = play(
        paying(PAY, REPORT, budget={"tool_calls": 2}, steps={name: step("clerk") for name in "abcd"})
    )

    assert sorted(call.outcome for call in played.steps("pay")) == ["denied", "denied", "ok", "ok"]


def test_a_denial_is_not_retried():
    played = play(paying(PAY, budget={"model_calls": 1}, steps={"s": step("clerk", retries=3)}))

    assert (played.result.steps, len(played.steps("clerk"))) == ({"s": "blocked"}, 1)


def test_a_denial_that_stops_the_run_cancels_the_steps_in_progress():
    rules = [{"id": "never", "effect": "deny", "tool": "pay"}]
    agents = {"slow": {"script": [{"say": "Late.", "delay": 60}]}}
    played = play(
        paying(
            PAY, agents=agents, rules=rules, on_denial="stop", steps={"a": step("slow"), "b": step("clerk")}
        )
    )

    assert (played.run.status, played.result.steps) == ("blocked", {"a": "cancelled", "b": "blocked"})
    assert not Path("paid").exists()


def test_structured_output_is_checked_and_flows_on():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 3}}, "required": ["n"]}
    counter = {
        "script": [{"when": "less than the minimum", "say": {"n": 4}}, {"phase": "count", "say": '{"n": 1}'}]
    }
    steps = {"count": step("counter", output_schema=schema), "tell": step("teller", "count")}
    played = play(write(agents={"counter": counter, "teller": says("It is $count")}, steps=steps))

    assert (played.result.answer, len(played.of("counter"))) == ('It is {"n": 4}', 2)


def test_a_schema_that_no_model_can_be_given_is_refused_before_any_step():
    tree = {"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}}
    steps = {"a": step("clerk"), "b": step("clerk", "a", output_schema=tree | {"$defs": {"tree": tree}})}
    with pytest.raises(mawl.MawlError, match=r"^team.yaml:\d+: steps.b.output_schema: .*recursive"):
        play(paying(PAY, REPORT, steps=steps))

    assert not Path("paid").exists()


def test_taint_reaches_a_dependent_step():
    reader = {"tools": ["fetch"], "script": [{"call": {"fetch": {}}}, REPORT]}
    rules = [{"id": "tainted", "effect": "deny", "tool": "pay", "when": {"context.tainted": {"eq": True}}}]
    name = paying(
        PAY,
        REPORT,
        agents={"reader": reader},
        rules=rules,
        steps={"a": step("reader"), "b": step("clerk", "a")},
    )
    played = play(name, patches=[{"tools": {"fetch": {"returns": "A page.", "output": "untrusted"}}}])

    assert ("(tainted)" in played.result.answer, Path("paid").exists()) == (True, False)


def test_a_tools_error_goes_to_the_model():
    played = play(paying({"call": {"pay": {"amount": -1}}}, REPORT))

    assert played.result.answer == "ValueError: no negative amounts"
    assert played.steps("pay")[0].error == "ValueError"


def test_a_delegates_own_budget_ends_only_the_delegate():
    boss = {"delegates_to": ["clerk"], "script": [{"call": {"ask_clerk": {"task": "Pay."}}}, REPORT]}
    patch = {"agents": {"clerk": {"budget": {"model_calls": 0}}}}
    result = play(paying(PAY, agents={"boss": boss}, lead="boss"), patches=[patch]).result

    assert (result.status, "budget.model_calls" in result.answer) == ("completed", True)


def test_a_policy_that_is_in_force_stays_so_beside_the_workflows():
    theirs = mawl.Policy(
        version=1, default="allow", rules=[{"id": "theirs", "effect": "deny", "tool": "pay"}]
    )
    assert "(theirs)" in play(paying(PAY, REPORT), policy=theirs).result.answer

    ours = [{"id": "ours", "effect": "deny", "tool": "pay"}]
    lax = mawl.Policy(version=1, default="allow")
    assert "(ours)" in play(paying(PAY, REPORT, rules=ours), policy=lax).result.answer
    assert not Path("paid").exists()


def test_after_a_run_the_app_has_its_own_policy_again(traced):
    traced(default="allow")
    workflows.run(workflows.load(write(agents={"a": says("Hi.")})))

    assert mawl.tool(name="other")(lambda: "ran")() == "ran"


@pytest.mark.parametrize(("effects", "called"), [(["read"], True), (["external"], False)])
def test_the_stand_in_calls_a_real_tool_only_if_it_is_read_only(effects, called):
    play(paying(effects=effects))

    assert Path("paid").exists() is called


@pytest.mark.parametrize(
    ("function", "said"),
    [
        ("bank.py:pya", "did you mean 'pay'"),
        ("broken.py:pay", "ZeroDivisionError"),
        ("no_such:pay", "No module"),
        ("unguarded.py:pay", "SystemExit"),
    ],
)
def test_a_function_that_does_not_load_stops_the_run_before_any_call(function, said):
    script("1 / 0", "broken.py")
    script("raise SystemExit(0)", "unguarded.py")
    Path("patch.yaml").write_text(f"tools:\n  pay:\n    function: {function}")
    with pytest.raises(mawl.MawlError, match=f"^patch.yaml:3: tools.pay.function: .*{said}"):
        play(paying(PAY), patches=["patch.yaml"])


@pytest.mark.slow
def test_a_server_that_does_not_start_is_reported_with_its_line():
    name = write(
        agents={"a": {"tools": ["*"], "mcp_servers": ["s"]}}, mcp_servers={"s": {"command": "./absent"}}
    )
    with pytest.raises(mawl.MawlError, match=r"^team.yaml:\d+: mcp_servers.s: cannot connect"):
        play(name)


@pytest.mark.slow
def test_an_mcp_server_over_http(tmp_path):
    tracker = {"mcp_servers": ["shipping"], "tools": ["shipping_*"]}
    tracker["script"] = [{"call": {"shipping_status": {"order_id": "A-7"}}}, REPORT]
    with ShippingServer(tmp_path) as server:
        name = write(agents={"tracker": tracker}, mcp_servers={"shipping": {"url": server.url}})
        played = play(name)
        with replaying(played.trace):
            again = workflows.run(workflows.load(name))
        with pytest.raises(
            mawl.MawlError, match=r"agents.tracker.tools\[0\]: .*did you mean 'shipping_status'"
        ):
            play(name, patches=[{"agents": {"tracker": {"tools": ["shiping_status"]}}}], out="typo.jsonl")
        miscounted = {"steps": {"s": step("tracker", success={"calls.shiping_status": {"eq": 0}})}}
        with pytest.raises(mawl.MawlError, match=r"steps.s.success.*did you mean 'shipping_status'"):
            play(name, patches=[miscounted], out="typo.jsonl")
        denied = play(
            name, patches=[{"rules": [{"id": "off", "effect": "deny", "mcp": "shipping"}]}], out="off.jsonl"
        )

        assert server.asked == ["A-7"]
    assert played.result.answer == again.answer == "A-7 was lost in transit"
    assert played.steps("shipping_status")[0].attributes["mawl.mcp.server"] == "shipping"
    assert "(off)" in denied.result.answer


def test_ctrl_c_still_says_where_the_run_is(traced, capsys):
    name = paying(PAY, REPORT)
    pressed = """
        import asyncio, signal

        async def pay():
            signal.raise_signal(signal.SIGINT)
            await asyncio.Event().wait()
    """
    script(pressed, "bank.py")
    traced()
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(SystemExit, match="130"):
            Program.parse([name]).run()
    finally:
        signal.signal(signal.SIGINT, inherited)

    told = capsys.readouterr().err
    assert told.endswith(f"trace: {traced.path}\nmawl: run {traced.spans[0].trace_id} was interrupted\n")


def test_a_tool_that_exits_fails_the_run():
    name = paying(PAY, REPORT)
    script("def pay():\n    raise SystemExit(0)", "bank.py")

    assert play(name).result.reason == "a tool called sys.exit"


@pytest.mark.slow
def test_a_server_gets_only_the_variables_that_are_named(monkeypatch):
    server = """
        import os
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("env", log_level="ERROR")

        @server.tool()
        def variables() -> str:
            return " ".join(sorted(name for name in os.environ if name.startswith("OURS_")))

        server.run()
    """
    monkeypatch.setenv("OURS_PASSED", "1")
    monkeypatch.setenv("OURS_KEPT", "1")
    started = {"command": ["python", script(server)], "env": {"OURS_SET": "1"}, "pass_env": ["OURS_PASSED"]}
    agent = {"mcp_servers": ["s"], "tools": ["*"], "script": [{"call": {"variables": {}}}, REPORT]}

    assert (
        play(write(agents={"a": agent}, mcp_servers={"s": started})).result.answer == "OURS_PASSED OURS_SET"
    )
