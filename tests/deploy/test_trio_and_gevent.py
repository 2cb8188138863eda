"""Approvals, timeouts and identity do not depend on asyncio or on real threads."""

import pytest
import trio

import mawl
from support.command import python, script
from support.payments import attempt, delete, enforce


@mawl.tool
async def wait(seconds):
    await trio.sleep(seconds)
    return "ran"


def outcome(seconds):
    try:
        return trio.run(wait, seconds)
    except mawl.PolicyDenied as denied:
        return str(denied)


async def accepts(request):
    await trio.sleep(0)
    return True


@pytest.mark.parametrize(
    ("approver", "patience", "expected"),
    [
        (lambda _: True, 60, "ran"),
        (accepts, 60, "ran"),
        (lambda _: False, 60, "approval: refused"),
        (lambda _: trio.sleep_forever(), 0.02, "approval: timeout"),
    ],
)
def test_approval_under_trio(approver, patience, expected, traced):
    rule = {"id": "ask", "effect": "approve", "tool": "wait"}
    traced(rules=[rule], approver=approver, approval_timeout=patience)
    assert expected in outcome(0)


@pytest.mark.parametrize(
    ("timeout", "seconds", "expected"), [(60, 0, "ran"), (0.02, 600, "manifest.timeout")]
)
def test_a_tools_timeout_under_trio(timeout, seconds, expected, traced):
    traced(tools={"wait": {"timeout": timeout}})
    assert expected in outcome(seconds)


def test_a_trio_worker_does_not_keep_its_request_and_a_single_job_does(traced):
    done = enforce(traced)

    async def work(jobs):
        async for account in jobs:
            attempt(delete, account)

    async def main():
        send, receive = trio.open_memory_channel(1)
        async with trio.open_nursery() as nursery, send:
            with mawl.scope(user="admin"):
                nursery.start_soon(work, receive)
                nursery.start_soon(trio.to_thread.run_sync, attempt, delete, "by admin")
            await send.send("by guest")

    trio.run(main)
    assert done == ["by admin"]


GREENLETS = """
    import sys
    import mawl

    rule = {"id": "admin", "effect": "deny", "tool": "delete", "when": {"context.user": {"ne": "admin"}}}
    if sys.argv[1] == "patched first":
        from gevent import monkey
        monkey.patch_all()
    mawl.instrument(mawl.Policy(version=1, default="allow", rules=[rule]))
    if sys.argv[1] == "patched later":
        from gevent import monkey
        monkey.patch_all()
    import threading, gevent, gevent.pool, gevent.queue

    def delete(account):
        try:
            mawl.tool(name="delete")(print)(account)
        except mawl.PolicyDenied:
            pass

    def work():
        for account in jobs:
            delete(account)

    jobs, pool = gevent.queue.Queue(), gevent.pool.Pool(2)
    with mawl.scope(user="admin"):
        worker = gevent.spawn(work)
        gevent.spawn(delete, "spawn").join()
        pool.map(delete, ["pool"])
        gevent.get_hub().threadpool.apply(delete, ["threadpool"])
        thread = threading.Thread(target=delete, args=["thread"])
        thread.start()
        thread.join()
        outliving = gevent.spawn_later(0, delete, "later")
    with mawl.scope(user="guest"):
        pool.map(delete, ["guest"])
        gevent.get_hub().threadpool.apply(delete, ["guest"])
        jobs.put("guest")
        jobs.put(StopIteration)
        gevent.joinall([worker, outliving], raise_error=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("order", ["patched first", "patched later", "unpatched"])
def test_greenlets_belong_to_their_request(order):
    done = python(script(GREENLETS), order)
    assert done.stdout.split() == ["spawn", "pool", "threadpool", "thread", "later"]
    assert "mawl failed" not in done.stderr
