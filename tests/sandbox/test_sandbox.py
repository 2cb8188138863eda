import asyncio
import contextlib
import fcntl
import os
import socket
import sys
import time
from pathlib import Path

import pytest

import mawl
from mawl.sandbox import Bubblewrap, SandboxError, Subprocess, arun, run
from support.traced import deny

needs_bwrap = pytest.mark.sandbox
PYTHON = [os.path.realpath(sys.executable), "-S", "-c"]
# Holds a lock for as long as it lives, which shows from outside any process namespace.
HOLDER = "flock lock sh -c 'touch started; sleep 30' & while [ ! -e started ]; do sleep 0.01; done"


@pytest.fixture(params=[Subprocess, pytest.param(Bubblewrap, marks=needs_bwrap)])
def provider(request):
    return Subprocess() if request.param is Subprocess else Bubblewrap(readable=sys.base_prefix)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def holder_is_gone(work):
    with (work / "lock").open() as lock, contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def test_a_command_gets_its_input_and_gives_its_output_and_code(provider, work):
    result = run(
        "cat > kept; cat kept; printf '\\377' >&2; exit 3", provider=provider, workdir=work, stdin="é"
    )
    assert (result.exit_code, result.stdout, result.stderr) == (3, "é", "\ufffd")
    assert (result.ok, result.exceeded, result.isolated) == (False, None, provider.isolated)
    assert (work / "kept").read_text() == "é"


def test_a_list_is_not_parsed_by_a_shell(provider):
    assert run(["echo", "$HOME; exit 1", Path("a b")], provider=provider).stdout == "$HOME; exit 1 a b\n"
    assert run(["no-such-program"], provider=provider).exit_code == 127


def test_the_default_folder_is_removed_and_the_apps_variables_stay_behind(provider, monkeypatch):
    monkeypatch.setenv("APP_ONLY", "canary")
    folder, variables = run("touch a; pwd; env", provider=provider, env={"GIVEN": "1"}).stdout.split("\n", 1)
    assert not Path(folder).exists()
    assert "GIVEN=1" in variables
    assert "canary" not in variables


def test_the_time_limit_kills_the_whole_tree_and_keeps_the_output(provider, work):
    result = run(f"{HOLDER}; echo early; sleep 30", provider=provider, workdir=work, timeout=0.5)
    assert (result.exceeded, result.exit_code, result.stdout) == ("time", 137, "early\n")
    assert soon(lambda: holder_is_gone(work))


def test_background_work_ends_with_the_command(provider, work):
    assert run(HOLDER, provider=provider, workdir=work).ok
    assert soon(lambda: holder_is_gone(work))


def test_the_output_limit_stops_a_flood(provider):
    result = run("yes & yes >&2", provider=provider, max_output=1000)
    assert (result.exceeded, len(result.stdout + result.stderr)) == ("output", 1000)
    assert run("printf 12345", provider=provider, max_output=5).ok
    assert not run("printf 123456", provider=provider, max_output=5).ok


def test_the_memory_limit_fails_an_allocation(provider):
    allocate = [*PYTHON, "import mmap; mmap.mmap(-1, 300 * 2**20)"]
    assert run(allocate, provider=provider).ok
    assert "Cannot allocate memory" in run(allocate, provider=provider, max_memory=200 * 2**20).stderr


def test_unread_input_does_not_block(provider):
    assert run("true", provider=provider, stdin="x" * 10**6).ok


def test_async_calls_overlap_and_cancelling_one_kills_it(provider, work, traced):
    traced()

    async def main():
        slow = asyncio.create_task(arun(f"{HOLDER}; sleep 30", provider=provider, workdir=work))
        assert (await arun("until [ -e started ]; do sleep 0.01; done", provider=provider, workdir=work)).ok
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow

    asyncio.run(main())
    assert soon(lambda: holder_is_gone(work))
    assert len(traced.having("mawl.stopped", "cancelled")) == 1


def test_it_is_a_tool_call_with_no_content_by_default(provider, traced):
    traced()
    mawl.agent(name="coder")(lambda: run("echo canary; exit 2", provider=provider))()
    span = traced.one("execute_tool sandbox")
    assert span["gen_ai.agent.name"] == "coder"
    assert span["mawl.tool.effects"] == ["execute"]
    assert span["mawl.sandbox.provider"] == provider.name
    assert bool(span.get("mawl.tool.isolated")) == provider.isolated
    assert (span["process.exit.code"], span["error.type"]) == (2, "nonzero_exit")
    assert "canary" not in traced.text


def test_rules_read_the_command(work, traced):
    traced(rules=[deny(tool="sandbox", when={"args.command": {"glob": "*forbidden*"}})])
    run(["touch", "allowed"], provider=Subprocess(), workdir=work)
    with pytest.raises(mawl.PolicyDenied):
        run(["touch", "forbidden"], provider=Subprocess(), workdir=work)
    assert [path.name for path in work.iterdir()] == ["allowed"]


def test_a_manifests_timeout_kills_the_command(work, traced):
    traced(tools={"sandbox": {"timeout": 0.5}})
    with pytest.raises(mawl.PolicyDenied):
        run(f"{HOLDER}; sleep 30", provider=Subprocess(), workdir=work)
    assert soon(lambda: holder_is_gone(work))


def test_a_granted_secret_reaches_the_command_and_nothing_else(provider, work, traced):
    traced(
        tools={"sandbox": {"secrets": ["DEPLOY"]}}, secrets={"DEPLOY": "sandbox-canary"}, capture="content"
    )
    result = run('printf "$A" | tee seen', provider=provider, workdir=work, env={"A": "secret://DEPLOY"})
    assert (work / "seen").read_text() == "sandbox-canary"
    assert result.stdout == "secret://DEPLOY"
    assert "sandbox-canary" not in traced.text


def test_a_subprocess_says_that_it_is_no_isolation_and_is_refused_where_that_is_required(
    work, traced, caplog
):
    assert not run("true", provider=Subprocess()).isolated
    assert "no isolation" in caplog.text
    traced(tools={"sandbox": {"isolation": "required"}})
    with pytest.raises(mawl.PolicyDenied):
        run("touch ran", provider=Subprocess(), workdir=work)
    assert traced.denials == ["manifest.isolation"]
    assert not (work / "ran").exists()


@pytest.mark.parametrize(
    ("stand_in", "message"), [(None, "not on the PATH"), ("echo no namespaces >&2; exit 1", "no namespaces")]
)
def test_without_a_working_bwrap_nothing_runs(stand_in, message, tmp_path, work, traced, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if stand_in:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{stand_in}\n")
        (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match=message):
        run(": > ran", workdir=work)
    traced(tools={"sandbox": {"isolation": "required"}})
    with pytest.raises(mawl.PolicyDenied):
        run(": > ran", workdir=work)
    assert not (work / "ran").exists()


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ([], {}, "empty"),
        (["echo", 1], {}, "must be text"),
        ("echo \ud800", {}, "valid Unicode"),
        ("x" * 3_000_000, {}, "could not be started"),
        ("true", {"env": {"A": "a\0b"}}, "NUL"),
        ("true", {"env": {"A=": "a"}}, "name of a variable"),
        ("true", {"workdir": "missing"}, "missing"),
        ("true", {"stdin": b"a"}, "stdin"),
        ("true", {"timeout": float("nan")}, "timeout"),
        ("true", {"max_memory": 512}, "max_memory"),
        ("true", {"max_output": 0}, "max_output"),
        ("true", {"provider": "docker"}, "provider"),
    ],
    ids=range(12),
)
def test_a_bad_argument_is_named(command, options, message):
    with pytest.raises(SandboxError, match=message):
        run(command, **{"provider": Subprocess(), **options})


@needs_bwrap
def test_bubblewrap_meets_a_policy_that_requires_isolation(traced):
    traced(tools={"sandbox": {"isolation": "required"}})
    result = run("echo inside")
    assert (result.stdout, result.isolated) == ("inside\n", True)


def test_only_a_subprocess_reaches_a_server_on_this_machine(provider):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()}, 5)"
        result = run([*PYTHON, connect], provider=provider)
        server.setblocking(False)
        if provider.isolated:
            assert "ConnectionRefusedError" in result.stderr
            with pytest.raises(BlockingIOError):
                server.accept()
        else:
            server.accept()[0].close()
            assert result.ok


@needs_bwrap
def test_only_the_work_folder_is_writable_and_only_what_is_named_is_readable(tmp_path, work):
    for name in ("common", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note").write_text(name)
    provider = Bubblewrap(readable=[tmp_path / "common"])
    assert run("cat ../common/note ../private/note", provider=provider, workdir=work).stdout == "common"
    writable = "for d in . .. ../common / /tmp /usr /etc /dev /dev/shm; do test -w $d && echo $d; done"
    assert run(writable, provider=provider, workdir=work).stdout == ".\n"
    assert "Read-only" in run("echo changed > ../common/note", provider=provider, workdir=work).stderr
    assert (tmp_path / "common" / "note").read_text() == "common"


@needs_bwrap
def test_the_command_has_no_capabilities_and_sees_only_its_own_processes():
    assert run("grep CapEff /proc/self/status").stdout.split() == ["CapEff:", "0" * 16]
    assert run("echo /proc/[0-9]*").stdout.split() == ["/proc/1", "/proc/2"]


@needs_bwrap
def test_a_process_that_leaves_its_group_still_ends_with_the_sandbox(work):
    assert run(f"setsid {HOLDER}", workdir=work).ok
    assert soon(lambda: holder_is_gone(work))
