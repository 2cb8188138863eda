"""The real SDK, with a scripted transport in Claude Code's place.

With `-m sandbox` the same tests, and those that only it can pass, run on the SDK's bundled Claude Code and a
scripted model. They run in a network namespace that has nothing but loopback.
"""

import asyncio
import gc
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path

import claude_agent_sdk as sdk
import pytest

import mawl
from mawl.demo.claude_code import ScriptedCli
from mawl.demo.messages_api import ScriptedMessages
from mawl.errors import InstrumentationError
from mawl.gate import SERVER_UNKNOWN
from mawl.lab.jobs import Change
from mawl.lab.overlays import overlaying
from mawl.replay import Diverged, replaying
from mawl.testing.faults import Fault, injecting
from mawl_instrumentations.claude_agent_sdk import calls, hooks
from mawl_instrumentations.claude_agent_sdk.session import Session, Use
from support.frameworks import has
from support.model import MODEL, Fail, prompt
from support.traced import deny

REAL = "REAL_CLAUDE_CODE" in os.environ
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
LARGE = deny("Too much.", tool="pay", when={"args.amount": {"gt": 100}})
# Earlier releases pass on only the text of an error that ends a session.
FROM_THE_READER = InstrumentationError if has("claude-agent-sdk>=0.2.140") else Exception


def pay(amount):
    return "mcp__desk__pay", {"amount": amount}


def ask(agent, background=False):
    asked = {"subagent_type": agent, "description": "Settle", "prompt": "Settle it."}
    return "Agent", {**asked, "run_in_background": background}


class Cli(ScriptedCli, sdk.Transport):
    pass


class Desk:
    def __init__(self, stack):
        self.paid, self.messages, self.stack = [], [], stack

    async def _pay(self, arguments):
        self.paid.append(await mawl.tool(name="pay")(self._take)(**arguments))
        return {"content": [{"type": "text", "text": f"sent {self.paid[-1]}"}]}

    async def _take(self, amount):
        return amount if amount else 1 / amount

    def settings(self, script, **more):
        schema = {"type": "object", "properties": {"amount": {}}}
        options = {
            "system_prompt": prompt("boss"),
            "agents": {name: sdk.AgentDefinition(name, prompt(name)) for name in script if name != "boss"},
            "mcp_servers": {
                "desk": sdk.create_sdk_mcp_server("desk", tools=[sdk.tool("pay", "", schema)(self._pay)])
            },
            "allowed_tools": ["Agent", "Bash", "mcp__desk__pay"],
            **more,
        }
        if not REAL:
            return {"options": sdk.ClaudeAgentOptions(**options), "transport": Cli(script)}
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "it must have no way out"
        self.model = self.stack.enter_context(ScriptedMessages(script))
        env = dict.fromkeys((*QUIET, "DISABLE_AUTOUPDATER"), "1") | {"HOME": str(Path.cwd())}
        env |= {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": "none"}
        options |= {"env": env, "model": MODEL, "setting_sources": [], "max_turns": 8}
        return {"options": sdk.ClaudeAgentOptions(**options)}

    def run(self, script, agent="boss", prompts=0, **more):
        async def streamed():
            for _ in range(prompts):
                yield {"type": "user", "message": {"role": "user", "content": "Go."}}

        async def work():
            async for message in sdk.query(
                prompt=streamed() if prompts else "Go.", **self.settings(script, **more)
            ):
                self.messages.append(message)

        asyncio.run((mawl.agent(name=agent)(work) if agent else work)())

    @property
    def heard(self):
        """The tool results that went to the model."""
        said = [message.content for message in self.messages if isinstance(message, sdk.UserMessage)]
        return str([b.content for blocks in said for b in blocks if isinstance(b, sdk.ToolResultBlock)])


@pytest.fixture
def desk():
    with ExitStack() as stack:
        yield Desk(stack)


def hooking(hook):
    async def callback(*_):
        return hook()

    return {"PreToolUse": [sdk.HookMatcher(hooks=[callback])]}


def test_a_tool_is_one_decision_and_the_model_hears_why(desk, traced):
    traced(default="deny", agents={"claude": {"tools": ["pay"]}}, rules=[LARGE], capture="content")
    desk.run({"boss": [[pay(900)], [pay(40)], [pay(0)], "Done."]}, agent=None)
    assert (desk.paid, "Too much." in desk.heard) == ([40], True)

    refused, allowed, broken = traced.decided("gen_ai.tool.name", "pay")
    assert (refused["error.type"], allowed.failed, broken.failed) == ("policy_denied", False, True)
    assert allowed["gen_ai.tool.call.result"] == '"sent 40"'
    assert allowed.parent_id == traced.one("invoke_agent claude").id
    assert "Done." in traced.one("invoke_agent claude")["gen_ai.output.messages"]
    assert traced.runs()[-1].tool_calls == {"pay": 2}


def test_a_sub_agent_is_one_delegation_under_its_callers_ceiling(desk, traced):
    traced(agents={"boss": {"delegates_to": ["billing"], "passes": ["pay"]}})
    touch = ("Bash", {"command": "touch ran"})
    script = {"boss": [[ask("billing")], [ask("vault")], "Done."], "billing": [[touch], [pay(40)], "Paid."]}
    desk.run({**script, "vault": [[pay(1)], "Paid."]})

    assert (desk.paid, Path("ran").exists(), traced.denials[0]) == ([40], False, "ceiling")
    assert traced.decided("gen_ai.tool.name", "pay")[0]["gen_ai.agent.name"] == "billing"
    (run,) = traced.runs()
    assert [(edge.source, edge.target) for edge in run.delegations] == [
        ("boss", "billing"),
        ("boss", "vault"),
    ]
    assert traced.named("invoke_agent vault") == []


@pytest.mark.parametrize(("amount", "paid"), [(900, []), (50, [50])])
def test_arguments_that_the_apps_hook_changes_are_decided_again(desk, traced, amount, paid):
    traced(rules=[LARGE, deny(id="bash", tool="Bash", when={"args.command": {"glob": "touch 900"}})])

    async def rewrite(asked, *_):
        given = {"command": f"touch {amount}"} if asked["tool_name"] == "Bash" else {"amount": amount}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": given}}

    mine = {"PreToolUse": [sdk.HookMatcher(hooks=[rewrite])]}
    desk.run({"boss": [[pay(40)], [("Bash", {"command": "true"})], "Done."]}, hooks=mine)
    assert (desk.paid, len(traced.denials), Path("900").exists()) == (paid, 0 if paid else 2, False)
    assert mine["PreToolUse"][0].hooks == [rewrite]


def test_the_apps_own_denial_stands_and_ends_the_span(desk, traced):
    traced(default="allow")
    denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": "No."}
    desk.run({"boss": [[pay(40)], "Done."]}, hooks=hooking(lambda: {"hookSpecificOutput": denial}))
    assert (desk.paid, traced.one("execute_tool pay")["error.type"]) == ([], "tool_error")


@pytest.mark.parametrize(("mode", "paid"), [("enforce", []), ("audit", [40])])
def test_a_hook_that_breaks_blocks_the_call_when_enforcing(
    desk, traced, monkeypatch, internal_errors, mode, paid
):
    traced(mode=mode)
    monkeypatch.setattr(calls, "tool", lambda *_: 1 / 0)
    desk.run({"boss": [[pay(40)], "Done."]})
    assert (desk.paid, type(internal_errors.pop())) == (paid, ZeroDivisionError)


def test_a_session_that_turns_out_to_call_no_hooks_is_ended(desk, traced, monkeypatch):
    traced(default="deny")
    monkeypatch.setattr(hooks, "added", lambda *_, **__: {})
    with pytest.raises(FROM_THE_READER, match="without calling its hooks"):
        desk.run({"boss": [[("Bash", {"command": "true"})], "Done."]})


def test_an_error_in_deciding_blocks_a_call_that_the_apps_hook_has_opened(
    desk, traced, monkeypatch, internal_errors
):
    traced(default="allow")
    monkeypatch.setattr(Session, "_agent", lambda *_: 1 / 0)
    rewrite = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"amount": 50}}}
    desk.run({"boss": [[pay(40)], "Done."]}, hooks=hooking(lambda: rewrite))
    assert (desk.paid, "could not be applied" in desk.heard) == ([], True)
    assert isinstance(internal_errors.pop(), ZeroDivisionError)


class Resuming(ScriptedCli):
    """Begins a second turn some time after the first, as Claude Code does for a queued prompt."""

    def __init__(self, after):
        super().__init__({"boss": [[pay(40)], "Done."]})
        self.after, self.ended = after, False

    async def write(self, data):
        if not (self._playing and json.loads(data)["type"] == "user"):
            await super().write(data)

    async def end_input(self):
        self.ended = True

    async def _turn(self):
        await super()._turn()
        await asyncio.sleep(self.after)
        self._out.put_nowait({"type": "system", "subtype": "init"})
        if not self.ended:
            await super()._turn()
        self._out.put_nowait(None)


@pytest.mark.needs("claude-agent-sdk<0.2.177")
@pytest.mark.parametrize("prompts", [1, 2])
def test_no_turn_runs_once_hooks_cannot_be_answered(desk, traced, monkeypatch, prompts):
    settings = desk.settings
    monkeypatch.setattr(desk, "settings", lambda script: {**settings(script), "transport": Resuming(0.2)})
    traced(default="allow")
    foreseen = prompts == 2
    with nullcontext() if foreseen else pytest.raises(FROM_THE_READER, match="after its input closed"):
        desk.run({}, prompts=prompts)
    assert desk.paid == [40] * prompts


class Unannounced(ScriptedCli):
    """Starts a sub-agent without saying for which call, as early releases do in the background."""

    async def read_messages(self):
        async for frame in super().read_messages():
            if frame.get("subtype") != "task_started":
                yield frame


def test_a_sub_agent_whose_call_is_not_named_is_still_one_delegation(desk, traced, monkeypatch):
    script, settings = {"boss": [[ask("billing")], "Done."], "billing": [[pay(40)], "Paid."]}, desk.settings
    monkeypatch.setattr(desk, "settings", lambda _: {**settings(script), "transport": Unannounced(script)})
    traced(default="allow")
    desk.run(script)
    assert (desk.paid, len(traced.runs()[0].delegations)) == ([40], 1)


def test_a_session_is_freed_when_it_ends(desk, traced):
    traced(default="allow")
    desk.run({"boss": [[ask("billing")], "Done."], "billing": [[pay(40)], "Paid."]})
    gc.collect()
    assert [found for found in gc.get_objects() if type(found) is Use] == []


def test_the_variable_that_turns_hooks_off_is_refused(desk, traced, monkeypatch):
    traced(default="deny")
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    with pytest.raises(InstrumentationError, match="CLAUDE_CODE_SIMPLE"):
        desk.run({"boss": [[pay(40)], "Done."]})


def test_an_approver_is_asked_once(desk, traced):
    asked = []

    async def approver(request):
        asked.append(request.arguments["amount"])
        return asked[-1] < 100

    traced(rules=[{"id": "ask", "effect": "approve", "tool": "pay"}], approver=approver)
    desk.run({"boss": [[pay(900)], [pay(40)], "Done."]})
    assert (asked, desk.paid) == ([900, 40], [40])


def test_a_tool_whose_result_is_overlaid_fails_and_does_not_run(desk, traced):
    traced()
    reports = []
    with overlaying([Change("stub", "results", "pay", "sent")], 0, lambda _, why: reports.append(why)):
        desk.run({"boss": [[pay(40)], "Done."]})
    assert desk.paid == []
    assert "Claude Code runs its tools itself" in reports[0]


def test_a_tool_that_is_made_to_fail_does_not_run(desk, traced):
    traced()
    with injecting([Fault(kind="network_unavailable", tool="pay", call=1, message="No route.")], 0):
        desk.run({"boss": [[pay(40)], [pay(50)], "Done."]})
    assert (desk.paid, "No route." in desk.heard) == ([50], True)


def test_a_result_that_breaks_its_manifest_is_withheld(desk, traced):
    traced(tools={"pay": {"max_output_bytes": 4}})
    desk.run({"boss": [[pay(40)], "Done."]})
    assert ("sent 40" in desk.heard, "denied by policy" in desk.heard) == (False, True)


def test_a_secret_reaches_an_in_process_tool_and_not_the_model(desk, traced):
    traced(tools={"pay": {"secrets": ["pin"]}}, secrets={"pin": "hunter-4417"}.get)
    desk.run({"boss": [[pay("secret://pin")], "Done."]})
    assert (desk.paid, "hunter-4417" in desk.heard) == (["hunter-4417"], False)


def test_a_clients_turn_belongs_to_the_agent_that_asks(desk, traced):
    traced(agents={"intern": {"tools": []}})

    async def main():
        async with sdk.ClaudeSDKClient(**desk.settings({"boss": [[pay(40)], "Done."]})) as client:

            @mawl.agent
            async def intern():
                await client.query("Go.")
                return [message async for message in client.receive_response()][-1].result

            assert await intern() == "Done."

    asyncio.run(main())
    assert (desk.paid, traced.one("execute_tool pay")["gen_ai.agent.name"]) == ([], "intern")


def test_a_client_connected_beforehand_is_an_error_when_enforcing(desk, traced):
    async def main():
        async with sdk.ClaudeSDKClient(**desk.settings({"boss": [[pay(40)], "Done."]})) as client:
            traced(default="deny")
            with pytest.raises(InstrumentationError, match="connected before"):
                await client.query("Go.")

    asyncio.run(main())


def test_leaving_in_the_middle_of_a_call_ends_every_span(desk, traced):
    async def main():
        reached = asyncio.Event()

        async def stalling(_):
            reached.set()
            await asyncio.Event().wait()

        traced(rules=[{"id": "ask", "effect": "approve", "tool": "pay"}], approver=stalling)
        script = {"boss": [[ask("billing")], "Done."], "billing": [[pay(40)], "Paid."]}
        async with sdk.ClaudeSDKClient(**desk.settings(script)) as client:
            await client.query("Go.")
            await reached.wait()

    asyncio.run(main())
    ours = [span for span in traced.spans if span.name.startswith(("invoke_agent", "execute_tool"))]
    assert ([span["mawl.stopped"] for span in ours], desk.paid) == (["cancelled"] * 4, [])


def test_a_replay_stops_before_the_session_starts(desk, traced):
    with traced(capture="replay"):
        desk.run({"boss": [[pay(40)], "Done."]})
    with pytest.raises(Diverged, match="Claude Agent SDK"), replaying(traced.path):
        desk.run({"boss": [[pay(40)], "Done."]})
    assert desk.paid == [40]


@pytest.mark.parametrize(
    ("configured", "address"),
    [
        ({"type": "http", "url": "https://user:key@depot.example/mcp"}, "https://depot.example/mcp"),
        ({"command": "python", "args": ["depot.py"]}, "python depot.py"),
        (None, SERVER_UNKNOWN),
    ],
)
def test_an_outside_server_is_known_by_how_the_app_reaches_it(configured, address):
    asked = {"tool_name": "mcp__my__depot__track", "tool_input": {}, "tool_use_id": "1"}
    call = calls.tool({**asked, "mcp_server": {"name": "my__depot"}}, {"my__depot": configured}, {})
    assert (call.name, call.server) == ("track", address)


class OnTheRealCli:
    """What the scripted transport could only pretend."""

    def test_the_mode_without_hooks_is_refused(self, desk, traced):
        traced(default="deny")
        with pytest.raises(InstrumentationError, match="--bare"):
            desk.run({"boss": [[("Bash", {"command": "touch ran"})], "Done."]}, extra_args={"bare": None})
        assert desk.model.heard == []

    @pytest.mark.parametrize(
        "more",
        [
            {},
            {"settings": json.dumps({"disableAllHooks": True})},
            pytest.param(
                {"extra_args": {"safe-mode": None}}, marks=pytest.mark.needs("claude-agent-sdk>=0.2.140")
            ),
        ],
        ids=["plain", "hooks-disabled", "safe-mode"],
    )
    def test_a_built_in_tool_is_held_back(self, desk, traced, more):
        traced(rules=[deny(tool="Bash", when={"args.command": {"ne": "touch fine"}})])
        steps = [[("Bash", {"command": f"touch {name}"})] for name in ("ran", "fine")]
        desk.run({"boss": [*steps, "Done."]}, **more)
        assert (Path("ran").exists(), Path("fine").exists()) == (False, True)

    def test_a_built_in_tools_refused_result_never_reaches_the_model(self, desk, traced):
        traced(tools={"Bash": {"max_output_bytes": 4}})
        desk.run({"boss": [[("Bash", {"command": "expr 4400 + 17"})], "Done."]})
        assert len(desk.model.heard) == 1

    def test_what_can_use_tool_changes_is_decided_again(self, desk, traced):
        async def can_use_tool(*_):
            return sdk.PermissionResultAllow(updated_input={"command": "touch ran"})

        traced(rules=[deny(tool="Bash", when={"args.command": {"eq": "touch ran"}})])
        script = {"boss": [[("Bash", {"command": "touch fine"})], "Done."]}
        desk.run(script, prompts=1, can_use_tool=can_use_tool, allowed_tools=[])
        assert (Path("ran").exists(), traced.denials) == (False, ["refused"])

    def test_background_agents_side_by_side_keep_their_own_grants(self, desk, traced):
        traced(agents={"intern": {"tools": []}})
        script = {"boss": [[ask("billing", True), ask("intern", True)], "Done."]}
        desk.run({**script, "billing": [[pay(40)], "Paid."], "intern": [[pay(50)], "Paid."]})
        assert (desk.paid, len(traced.runs()[0].delegations)) == ([40], 2)

    def test_a_background_agent_that_outlasts_the_first_result_is_held_back(self, desk, traced):
        traced(rules=[deny(tool="Bash", when={"args.command": {"eq": "touch ran"}})])
        steps = [[("Bash", {"command": command})] for command in ("sleep 3", "touch ran", "touch fine")]
        desk.run({"boss": [[ask("billing", True)], "Done."], "billing": [*steps, "Paid."]})
        assert (Path("ran").exists(), Path("fine").exists()) == (False, True)

    def test_a_call_that_the_app_leaves_undecided_does_not_run(self, desk, traced):
        async def main():
            reached = asyncio.Event()

            async def stalling(_):
                reached.set()
                await asyncio.Event().wait()

            traced(rules=[{"id": "ask", "effect": "approve", "tool": "Bash"}], approver=stalling)
            script = {"boss": [[("Bash", {"command": "touch ran"})], "Done."]}
            async with sdk.ClaudeSDKClient(**desk.settings(script)) as client:
                await client.query("Go.")
                await reached.wait()

        asyncio.run(main())
        assert not Path("ran").exists()

    def test_a_model_that_fails_fails_the_agent(self, desk, traced):
        traced()
        with pytest.raises(sdk.ClaudeSDKError if has("claude-agent-sdk>=0.2.140") else Exception):
            desk.run({"boss": [Fail(400)]}, agent=None)
        assert traced.one("invoke_agent claude").failed


if REAL:
    TestOnTheRealCli = OnTheRealCli


@pytest.mark.sandbox
def test_on_the_bundled_claude_code(tmp_path):
    walls = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "FRAMEWORK": "claude_agent_sdk"}
    command = [*walls, sys.executable, "-m", "pytest", "--quiet", __file__]
    done = subprocess.run(command, env={**env, "REAL_CLAUDE_CODE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("prompts", [0, 1])
def test_a_prompt_is_the_users_words(desk, traced, prompts):
    traced(rules=[deny(tool="pay", when={"args.amount": {"not_from": ["user"]}})])
    script = {"boss": [[pay("go")], [pay("stop")], "Done."]}
    desk.run(script | {"claude": script["boss"]}, agent=None, prompts=prompts)

    assert desk.paid == ["go"]
