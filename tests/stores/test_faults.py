"""A store that fails refuses the calls that need it, and is never taken for an empty one."""

import asyncio
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mawl
from mawl.state import store as stores
from support.command import python, script
from support.desk import DAILY, enforce, paid, pay
from support.redis_servers import RedisServer

FILE, URL = Path("state.db"), "sqlite:///state.db"


@mawl.tool
def look_up():
    return "found"


def refused(amount=60):
    with mawl.scope(user="ann"):
        assert look_up() == "found"
        with pytest.raises(mawl.PolicyDenied) as caught:
            pay(amount)
    assert caught.value.decision.rule == "state.unavailable"
    return str(caught.value)


def pays(amount):
    with mawl.scope(user="ann"):
        try:
            pay(amount)
        except mawl.PolicyDenied as denied:
            return denied.decision.rule
    return "paid"


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr(stores, "TIMEOUT", 0.3)


@pytest.fixture
def locked(short_wait):
    enforce(URL, rules=[DAILY])
    pays(60)
    with closing(sqlite3.connect(FILE, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield other


def test_a_locked_file_refuses_and_then_goes_on_from_its_total(locked):
    assert "locked" in refused(10)
    locked.execute("ROLLBACK")

    assert [pays(41), pays(40)] == ["cap", "paid"]


def test_an_async_call_leaves_its_loop_free_while_it_waits(locked):
    @mawl.tool(name="pay")
    async def pay_later(amount):
        return "paid"

    async def both():
        with mawl.scope(user="ann"):
            waiting = asyncio.create_task(pay_later(10))
            await asyncio.sleep(0)
            locked.execute("ROLLBACK")  # on the same loop, so it comes in time only if that is free
            return await waiting

    assert asyncio.run(both()) == "paid"


def test_audit_mode_refuses_nothing(locked):
    enforce(URL, rules=[DAILY], mode="audit")

    assert pays(10) == "paid"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: FILE.write_bytes(b"not a database" * 500), "not a database"),
        (lambda: FILE.write_bytes(b""), "empty"),
        (lambda: FILE.write_bytes(FILE.read_bytes()[:5000]), "malformed"),
        (lambda: sql("PRAGMA user_version = 99"), "upgrade mawl"),
        (lambda: sql("UPDATE state SET value = x'c1'"), "mawl state reset"),
    ],
    ids=["overwritten", "emptied", "cut", "newer", "record"],
)
def test_a_damaged_file_refuses_after_a_restart_and_is_left_as_it_is(damage, cause):
    enforce(URL, rules=[DAILY])
    pays(60)
    mawl.uninstrument()
    damage()
    damaged = FILE.read_bytes()
    enforce(URL, rules=[DAILY])

    assert cause in refused()
    assert (paid(), FILE.read_bytes()) == ([60], damaged)


def sql(statement):
    with closing(sqlite3.connect(FILE, isolation_level=None)) as connection:
        connection.execute(statement)


def test_a_file_that_is_deleted_under_a_running_process_is_not_made_again():
    enforce(URL, rules=[DAILY])
    pays(60)
    FILE.unlink()

    assert "cannot be opened" in refused()
    assert not FILE.exists()


def test_a_file_that_cannot_grow_refuses_what_it_cannot_record():
    app = script(f"""
        import resource, signal
        import mawl

        mawl.instrument(mawl.Policy(version=1, default="allow", rules=[{DAILY}]), state_url="{URL}")
        pay = mawl.tool(name="pay")(lambda amount: print("paid"))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        with mawl.scope(user="ann"):
            try:
                while True:
                    pay(1)
            except mawl.PolicyDenied as denied:
                print(denied.decision.rule)
    """)
    *payments, rule = python(app).stdout.split()
    enforce(URL, rules=[DAILY])

    assert (rule, len(payments) > 0) == ("state.unavailable", True)
    assert pays(100 - len(payments) + 1) == "cap"


@pytest.fixture
def server():
    with RedisServer("--appendonly", "yes", "--appendfsync", "always") as running:
        enforce(running.url, rules=[DAILY])
        pays(60)
        yield running


@pytest.mark.slow
class TestRedis:
    def test_one_that_is_down_refuses_until_it_is_back_with_its_totals(self, server):
        server.stop()
        assert "cannot be reached" in refused(10)
        server.start()

        assert [pays(41), pays(40)] == ["cap", "paid"]

    def test_one_that_has_restarted_while_the_app_was_idle_is_used_again(self, server):
        server.stop()
        server.start()

        assert pays(40) == "paid"

    def test_one_that_hangs_refuses(self, server):
        os.kill(server.process.pid, signal.SIGSTOP)

        assert "did not answer" in refused(10)

    def test_one_that_is_full_refuses(self, server):
        server.client.config_set("maxmemory", 1)

        assert "maxmemory" in refused(10)

    def test_one_that_has_been_emptied_refuses(self, server):
        server.client.flushall()

        assert "lost its data" in refused()

    def test_one_that_evicts_refuses(self):
        with RedisServer("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru") as evicting:
            enforce(evicting.url, rules=[DAILY])

            assert "noeviction" in refused()

    def test_a_wrong_password_is_named_and_not_shown(self, caplog):
        with RedisServer("--requirepass", "right-horse") as guarded:
            enforce(guarded.url.replace("//", "//:wrong-horse@"), rules=[DAILY])
            reason = refused()
            enforce(guarded.url.replace("//", "//:right-horse@"), rules=[DAILY])

            assert ("password" in reason, pays(60)) == (True, "paid")
        assert "horse" not in reason + caplog.text
