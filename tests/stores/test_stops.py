"""`mawl stop` refuses matching calls in every process that shares the store, until `mawl resume`."""

import asyncio
import multiprocessing
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
import trio

import mawl
from mawl.errors import MawlError
from mawl.gate import runtime
from mawl.policy import stops
from support.operating import command, in_thread, listed, outcome, polled
from support.receivers import ClosedPort
from support.redis_servers import RedisServer

pytestmark = pytest.mark.usefixtures("quick_polls")
HOLD = {"id": "large", "effect": "approve", "tool": "pay"}
done = []


@mawl.tool
def pay():
    done.append("pay")


@mawl.tool(name="pay")
async def pay_later():
    done.append("pay")


@mawl.tool
def look_up():
    done.append("look_up")


@mawl.agent
def clerk():
    done.append("clerk")
    outcome(look_up)
    outcome(pay)


@mawl.agent
def boss():
    done.append("boss")
    outcome(clerk)


@pytest.fixture(autouse=True)
def _nothing_done():
    done.clear()
    Path(".mawl").mkdir()


def enforce(url=None, approver=None, **policy):
    whole = mawl.Policy(version=1, default="allow", **policy)
    mawl.instrument(whole, "traces.json", approver=approver, state_url=url)


def stop(*options):
    said = command("stop", "--reason", "Under review.", *options)
    polled()
    return said


EVERYTHING = ["boss", "clerk", "look_up", "pay"]


@pytest.mark.parametrize(
    ("filters", "left"),
    [
        ("", []),
        ("--agent clerk", ["boss"]),
        ("--agent b*", []),
        ("--agent app", []),
        ("--agent Clerk", EVERYTHING),
        ("--tool pay", ["boss", "clerk", "look_up"]),
        ("--tool *", ["boss", "clerk"]),
        ("--agent boss --tool pay", ["boss", "clerk", "look_up"]),
        ("--user 4417", []),
        ("--user 441", EVERYTHING),
        ("--tenant acme", []),
        ("--tenant 4417", EVERYTHING),
        ("--conversation c-1 --tool look_up", ["boss", "clerk", "pay"]),
        ("--user 4417 --tenant other", EVERYTHING),
        ("--user 4417 --tenant acme --conversation c-1", []),
    ],
)
def test_a_stop_refuses_the_calls_that_match_all_its_filters(filters, left):
    enforce()
    stop(*filters.split())
    outcome(boss, user=4417, tenant="acme", conversation="c-1")

    assert done == left


def test_a_stop_lasts_until_it_is_lifted_and_charges_nothing(shared_url, traced):
    at = "--state-url", shared_url
    once = {"id": "once", "effect": "deny", "tool": "pay", "per": "all", "when": {"count": {"gt": 1}}}
    enforce(shared_url, rules=[once])
    stop("--user", "ann", *at)
    denial = outcome(pay, user="ann")
    mawl.uninstrument()
    enforce(shared_url, rules=[once])

    assert str(denial) == "The call to pay was denied by policy (stopped): Under review."
    assert outcome(pay, user="ann").decision.rule == "stopped"
    with pytest.raises(MawlError, match="has no such stop"):
        command("resume", "--user", "ann", "--tool", "pay", *at)
    command("resume", "--user", "ann", *at)
    polled()
    outcome(pay, user="ann")
    assert (done, traced.denials) == (["pay"], ["stopped", "stopped"])


def test_stops_are_listed_and_lifted_by_id_and_the_store_has_no_user():
    enforce()
    said = stop("--user", "ann-4417", "--tool", "pay", "--by", "bea")
    stop("--user", "ann-4417", "--tool", "pay", "--by", "bea")
    [one] = command("stop", "--list", "--format", "json")["stops"]

    assert f"Stopped the calls of tool pay and user ann-4417, in {Path.cwd()}/.mawl/state/state.db." in said
    assert (one["filters"], one["by"]) == ({"tool": "pay", "user": None}, "bea")
    assert not any(b"ann-4417" in file.read_bytes() for file in Path(".mawl/state").iterdir())
    assert "no such state" in command("state", "show")
    assert "No stop is in force" in command("resume", "--id", one["id"])


async def for_ever(request):
    asked.set()
    await (asyncio.Event() if asyncio._get_running_loop() else trio.Event()).wait()


def blocking(request):
    asked.set()
    return released.wait(60)


asked, released = threading.Event(), threading.Event()


@pytest.mark.parametrize(
    ("approver", "work"),
    [
        ("queue", pay),
        ("queue", lambda: asyncio.run(pay_later())),
        (blocking, pay),
        (for_ever, lambda: asyncio.run(pay_later())),
        (for_ever, lambda: trio.run(pay_later)),
    ],
)
def test_a_stop_ends_a_wait_for_approval(traced, approver, work):
    asked.clear()
    released.clear()
    enforce(approver=approver, rules=[HOLD])
    with in_thread(work, user="ann") as call:
        assert listed() if approver == "queue" else asked.wait(60)
        stop("--user", "bob")
        assert not call.done()
        stop("--user", "ann")
        denial = call.result(30)
    released.set()

    assert (done, denial.decision.rule, listed(count=0)) == ([], "stopped", [])
    assert traced.one("execute_tool pay")["mawl.approval.outcome"] == "stopped"


def test_a_preview_does_not_take_a_stop_for_the_policys_doing(traced):
    enforce()
    stop("--tool", "pay")
    clerk()
    mawl.flush()
    Path("policy.yaml").write_text("{version: 1, default: allow}")

    assert traced.denials == ["stopped"]
    assert "none would change" in command(
        "policy", "preview", "policy.yaml", "traces.json", "--fail-on-change"
    )


def test_audit_mode_and_a_private_store_refuse_nothing():
    command("stop", "--reason", "Under review.")
    enforce(mode="audit")
    pay()
    enforce("memory")
    pay()

    assert done == ["pay", "pay"]


def test_looking_for_stops_creates_nothing():
    Path(".mawl").rmdir()
    enforce()
    polled()
    pay()

    assert [path.name for path in Path().iterdir() if path.name != "traces.json"] == []
    with pytest.raises(MawlError, match="There is no state store at"):
        stop()
    assert not Path(".mawl").exists()


def test_a_store_that_is_named_is_made(monkeypatch):
    monkeypatch.setenv("MAWL_STORE", "elsewhere")
    enforce()
    stop()

    assert outcome(pay).decision.rule == "stopped"


def test_a_store_is_not_made_where_another_users_apps_could_not_read_it(monkeypatch):
    if os.geteuid() == 0:
        os.chown(".mawl", 4417, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(MawlError, match="is another user's"):
        command("stop", "--reason", "Under review.")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stop", "--user", "", "--reason", "x"], "--user is empty"),
        (["stop", "--user", "ann\r", "--reason", "x"], "invisible character"),
        (["stop", "--user", "ann"], "Say why"),
        (["stop", "--list", "--user", "ann"], "--list stops nothing"),
        (["stop", "--reason", "x", "--state-url", "memory"], "private to its process"),
        (["resume", "--id", "1", "--user", "ann"], "not both"),
    ],
)
def test_a_command_that_would_not_do_what_was_meant_is_refused(words, message):
    with pytest.raises(MawlError, match=message):
        command(*words)


def test_the_number_of_stops_is_limited(monkeypatch):
    monkeypatch.setattr(stops, "MOST_STOPS", 1)
    enforce()
    stop("--user", "ann")
    with pytest.raises(MawlError, match="which is the limit"):
        stop("--user", "bob")
    assert len(command("stop", "--list", "--format", "json")["stops"]) == 1


def test_losing_the_store_lifts_no_stop_and_a_new_store_is_read():
    enforce()
    stop("--tool", "pay")
    shutil.rmtree(".mawl/state")
    polled()
    polled()
    clerk()
    stop("--tool", "look_up")
    clerk()

    assert done == ["clerk", "look_up", "clerk"]


def test_calls_that_need_no_state_go_on_while_the_store_is_out_of_reach():
    with closing(ClosedPort()) as port:
        enforce(port.url.replace("http", "redis"))
        pay()

    assert done == ["pay"]


@pytest.mark.parametrize("work", [pay, lambda: asyncio.run(pay_later())])
def test_a_process_that_was_frozen_looks_before_its_next_call(monkeypatch, work):
    monkeypatch.setattr(stops, "POLL_SECONDS", 3600)
    monkeypatch.setattr("mawl._internal.poller._PATIENCE", 60)
    enforce()
    command("stop", "--reason", "Under review.")
    runtime.setup.pollers[0].fresh_until = 0

    assert (outcome(work).decision.rule, done) == ("stopped", [])


@pytest.mark.slow
def test_a_forked_worker_goes_on_looking(monkeypatch):
    def work():
        stopped.wait(60)
        os._exit(isinstance(outcome(pay), mawl.PolicyDenied) * 7)

    monkeypatch.setattr("mawl._internal.poller._PATIENCE", 60)
    forking = multiprocessing.get_context("fork")
    stopped = forking.Event()
    enforce()
    (child := forking.Process(target=work)).start()
    stop()
    stopped.set()
    child.join()

    assert child.exitcode == 7


@pytest.mark.slow
def test_looking_in_redis_writes_nothing_and_an_outage_lifts_no_stop():
    with RedisServer() as server:
        enforce(server.url)
        polled()
        assert server.client.keys() == []
        stop("--tool", "pay", "--state-url", server.url)
        server.stop()
        polled()
        clerk()

    assert done == ["clerk", "look_up"]
