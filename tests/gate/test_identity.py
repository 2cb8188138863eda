"""Identity follows the request. It sticks to no worker, and leaks out of no generator."""

import asyncio
import collections
import contextvars
import copy
import inspect
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

import pytest

import mawl
from support.payments import attempt, delete, enforce, refund


@pytest.fixture(autouse=True)
def done(traced):
    return enforce(traced)


def in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def serve(jobs):
    for job in iter(jobs.get, None):
        job()


# Workers


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
@pytest.mark.parametrize("start", ["thread", "executor"])
def test_a_worker_does_not_keep_the_request_that_started_it(start, kind, done, caplog):
    jobs = kind()
    with ThreadPoolExecutor(1) as pool:
        with mawl.scope(user="admin"):
            wait = in_thread(serve, jobs).join if start == "thread" else pool.submit(serve, jobs).result
        with mawl.scope(user="guest"):
            jobs.put(lambda: attempt(delete, "by guest"))
        jobs.put(None)
        wait()

    assert done == []
    assert "Open mawl.scope(user=...) for each job" in caplog.text


def test_a_worker_does_not_keep_the_agent_that_started_it(traced, done):
    traced(default="deny", agents={"billing": {"tools": ["refund"]}, "researcher": {}})
    jobs = queue.SimpleQueue()
    worker = mawl.agent(name="billing")(lambda: in_thread(serve, jobs))()
    mawl.agent(name="researcher")(lambda: jobs.put(lambda: attempt(refund, 5)))()
    jobs.put(None)
    worker.join()

    assert done == []


def test_a_worker_serves_the_request_that_is_still_running_until_another_feeds_it(done):
    jobs, answers = queue.Queue(), queue.SimpleQueue()

    def ask(account):
        jobs.put(lambda: answers.put(attempt(delete, account)))
        answers.get()

    def guest():
        with mawl.scope(user="guest"):
            ask("by guest")

    with mawl.scope(user="admin"):
        worker = in_thread(serve, jobs)
        ask("by admin")
        contextvars.Context().run(guest)
        jobs.put(None)
        worker.join()

    assert done == ["by admin"]


def test_a_worker_that_opens_a_scope_for_each_job_gets_nothing_of_the_first_request(traced, done):
    jobs = queue.SimpleQueue()

    def job(**values):
        with mawl.scope(**values):
            attempt(delete, values.get("user"))
            attempt(refund, 60)

    with mawl.scope(user="admin", conversation="first"):
        refund(90)
        worker = in_thread(serve, jobs)
    for one in lambda: job(user="guest"), lambda: job(step=1), lambda: job(user="admin"), None:
        jobs.put(one)
    worker.join()

    assert done == [90, 60, "admin", 60]
    assert len({span.trace_id for span in traced.named("mawl.scope") if span.get("user.id")}) == 3


def test_a_worker_may_run_each_job_in_its_senders_context(done):
    jobs = queue.SimpleQueue()
    for user in "admin", "guest":
        with mawl.scope(user=user):
            copied = contextvars.copy_context()
            jobs.put(lambda copied=copied, user=user: copied.run(attempt, delete, user))
    jobs.put(None)
    in_thread(serve, jobs).join()

    assert done == ["admin"]


def test_a_queue_of_connections_is_no_queue_of_jobs(done):
    connections = queue.Queue()

    def work(user):
        for _ in range(2):
            connection = connections.get()
            attempt(delete, user)
            connections.put(connection)

    with mawl.scope(user="guest"):
        connections.put("connection")
        in_thread(work, "guest").join()
    with mawl.scope(user="admin"):
        in_thread(work, "admin").join()

    assert done == ["admin", "admin"]


def test_an_unknown_caller_has_no_authority_elsewhere_either(done):
    jobs, sent = queue.SimpleQueue(), {}
    with mawl.scope(user="admin"):
        worker = in_thread(serve, jobs)
    jobs.put(lambda: sent.update(mawl.headers()))
    jobs.put(None)
    worker.join()
    with mawl.scope(headers=sent):
        attempt(refund, 5)

    assert done == []


def test_audit_mode_records_an_unknown_caller_and_refuses_nothing(traced, done):
    traced(mode="audit")
    jobs = queue.SimpleQueue()
    with mawl.scope(user="admin"):
        worker = in_thread(serve, jobs)
    jobs.put(lambda: refund(5))
    jobs.put(None)
    worker.join()

    assert (done, traced.one("execute_tool refund")["mawl.policy.rule"]) == ([5], "engine-error")


@pytest.mark.parametrize("how", ["inline", "task", "thread"])
@pytest.mark.parametrize("first_has_ended", [True, False])
def test_a_worker_task_does_not_keep_the_request_that_started_it(first_has_ended, how, done):
    async def run(job):
        job()

    async def work(jobs):
        while job := await asyncio.wait_for(jobs.get(), 60):
            if how == "inline":
                job()
            else:
                await (asyncio.create_task(run(job)) if how == "task" else asyncio.to_thread(job))

    async def guest(jobs):
        with mawl.scope(user="guest"):
            jobs.put_nowait(lambda: attempt(delete, "by guest"))
            jobs.put_nowait(None)

    async def main():
        jobs = asyncio.Queue()
        with mawl.scope(user="admin"):
            worker = asyncio.create_task(work(jobs))
            if not first_has_ended:
                await asyncio.create_task(guest(jobs), context=contextvars.Context())
                await worker
                delete("by admin")
        if first_has_ended:
            await guest(jobs)
            await worker

    asyncio.run(main())
    assert done == ([] if first_has_ended else ["by admin"])


@pytest.mark.parametrize(
    "dispatch", [lambda job: job, asyncio.create_task, lambda job: asyncio.to_thread(asyncio.run, job)]
)
def test_a_task_that_polls_for_jobs_does_not_keep_the_request_that_started_it(dispatch, done):
    async def job(account):
        attempt(delete, account)

    async def work(accounts):
        while accounts:
            await dispatch(job(accounts.pop()))

    async def main():
        with mawl.scope(user="admin"):
            worker = asyncio.create_task(work(collections.deque(["by guest"])))
        await worker

    asyncio.run(main())
    assert done == []


def test_a_request_that_reads_its_own_inbox_stays_itself(done):
    async def other(inbox):
        with mawl.scope(user="guest"):
            inbox.put_nowait("a message")
            inbox.put_nowait(None)

    async def main():
        inbox = asyncio.Queue()
        await other(inbox)
        with mawl.scope(user="admin"):
            while message := await inbox.get():
                delete(message)

    asyncio.run(main())
    assert done == ["a message"]


# Work that outlives its request


def pay_twice():
    """Its handler and its `with` block compile to backward jumps, which are no loops."""
    try:
        refund(60)
    except mawl.PolicyDenied:
        attempt(refund, 30)
    with ExitStack():
        attempt(delete, "later")


async def pay_twice_async():
    await asyncio.sleep(0)
    pay_twice()


def pay_in_a_loop_of_its_own():
    with mawl.scope():
        for work in [pay_twice]:
            work()


@mawl.agent
async def streaming_clerk():
    pay_twice()
    yield "paid"


async def read_stream():
    async for _ in streaming_clerk():
        pass


@pytest.mark.parametrize(
    "work",
    [
        pay_twice,
        pay_in_a_loop_of_its_own,
        lambda: asyncio.run(pay_twice_async()),
        lambda: asyncio.run(read_stream()),
    ],
)
def test_a_thread_that_outlives_its_request_keeps_its_user_and_its_cap(work, done):
    ended = threading.Event()
    with mawl.scope(user="admin", conversation="c"):
        refund(60)
        thread = in_thread(lambda: ended.wait() and work())
    ended.set()
    thread.join()

    assert done == [60, 30, "later"]


@pytest.mark.parametrize("work", [pay_twice_async, read_stream, lambda: asyncio.to_thread(pay_twice)])
def test_a_task_that_outlives_its_request_keeps_its_user_and_its_cap(work, done):
    async def main():
        with mawl.scope(user="admin", conversation="c"):
            refund(60)
            task = asyncio.create_task(work())
        await task

    asyncio.run(main())
    assert done == [60, 30, "later"]


def test_a_thread_that_outlives_its_agent_does_not_become_the_app(traced, done):
    traced(default="deny", agents={"app": {"tools": ["*"]}, "researcher": {}})
    ended = threading.Event()
    thread = mawl.agent(name="researcher")(lambda: in_thread(lambda: ended.wait() and pay_twice()))()
    ended.set()
    thread.join()

    assert done == []


# Generators


@contextmanager
def signed_in(user):
    with mawl.scope(user=user):
        yield


@asynccontextmanager
async def async_signed_in(user):
    async with mawl.scope(user=user):
        yield


def stacked(user):
    stack = ExitStack()
    stack.enter_context(mawl.scope(user=user))
    return stack


@contextmanager
def delegated(user):
    yield from signed_in.__wrapped__(user)


@pytest.mark.parametrize("block", [lambda user: mawl.scope(user=user), signed_in, delegated])
@pytest.mark.parametrize("step", [next, lambda rows, end: contextvars.Context().run(next, rows, end)])
def test_a_generators_scope_covers_its_own_calls_and_not_its_consumers(step, block, traced, done):
    def rows():
        with block("admin"):
            yield "first"
            attempt(delete, "by generator")
            in_thread(attempt, delete, "by its thread").join()
            yield "second"
        attempt(delete, "after its block")

    source = rows()
    with mawl.scope(user="guest"):
        while step(source, None):
            attempt(delete, "by guest")
            in_thread(attempt, delete, "by guest's thread").join()

    assert done == ["by generator", "by its thread"]
    calls = traced.named("execute_tool delete")[:6]
    users = [next(traced.ancestors(call))["user.id"] for call in calls]
    assert users == ["guest", "guest", "admin", "admin", "guest", "guest"]


def test_a_generator_that_ends_later_does_not_bring_back_the_scope_that_it_began_in(done):
    def rows():
        with mawl.scope(step=1):
            yield

    source = rows()
    with mawl.scope(user="admin"):
        next(source)
    source.close()
    attempt(delete, "by nobody")

    assert done == []


def test_an_agent_inside_a_generators_scope_keeps_its_own_authority(traced, done):
    traced(default="deny", agents={"app": {"tools": ["refund"]}, "researcher": {}})

    def inner():
        with mawl.scope(step=2):
            yield

    @mawl.agent
    def researcher():
        for _ in inner():
            attempt(refund, 1)
            yield
            attempt(refund, 2)

    def outer():
        with mawl.scope(step=1):
            for _ in researcher():
                yield attempt(refund, 3)

    list(outer())
    assert done == [3]


@pytest.mark.parametrize("own_task_for_each_step", [False, True])
def test_an_async_generators_scope_covers_its_tasks_and_not_its_consumers(own_task_for_each_step, done):
    async def later(account, go):
        await go.wait()
        attempt(delete, account)

    async def rows(paused, resumed):
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(async_signed_in("admin"))
            await asyncio.to_thread(attempt, delete, "by its thread")
            yield asyncio.create_task(later("by its task", paused))
            resumed.set()
            await asyncio.sleep(0)
            attempt(delete, "by generator")

    async def main():
        paused, resumed = asyncio.Event(), asyncio.Event()
        source = rows(paused, resumed)
        step = asyncio.ensure_future if own_task_for_each_step else lambda awaitable: awaitable
        with mawl.scope(user="guest"):
            task = await step(anext(source))
            attempt(delete, "by guest")
            await asyncio.to_thread(attempt, delete, "by guest's thread")
            guests = asyncio.create_task(later("by guest's task", resumed))
            paused.set()
            await task
            await step(anext(source, None))
            await guests

    asyncio.run(main())
    assert done == ["by its thread", "by its task", "by generator"]


def test_a_context_manager_covers_its_block(done):
    async def main():
        async with async_signed_in("admin"):
            attempt(delete, "async")

    for block in signed_in, delegated, stacked:
        with block("admin"):
            attempt(delete, block.__name__)
    asyncio.run(main())
    attempt(delete, "outside")

    assert done == ["signed_in", "delegated", "stacked", "async"]


@pytest.fixture
def as_admin(done):
    with mawl.scope(user="admin"):
        yield "admin"


def test_a_fixture_covers_its_test(as_admin, done):
    delete(as_admin)
    assert done == ["admin"]


def test_a_scope_whose_block_runs_on_another_thread_is_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(mawl.MawlError, match="runs elsewhere"):
        pool.submit(signed_in("admin").__enter__).result()


@mawl.agent
def clerk(amount):
    yield attempt(refund, amount)


def test_a_streaming_agent_belongs_to_the_scope_that_called_it(done):
    streams = []
    for conversation in "ann", "ann", "bob":
        with mawl.scope(conversation=conversation):
            streams.append(clerk(60))
    with mawl.scope():
        early = clerk(61)
        with mawl.scope(conversation="bob"):
            list(early)
    for stream in streams:
        list(stream)

    assert done == [61, 60]


def test_a_streaming_agent_is_still_a_generator_function():
    class Desk:
        @mawl.agent
        def answer(self, word):
            yield word

    assert inspect.isgeneratorfunction(clerk)
    assert inspect.isgeneratorfunction(Desk().answer)
    assert inspect.isasyncgenfunction(streaming_clerk)
    assert list(inspect.signature(Desk().answer).parameters) == ["word"]
    assert list(copy.deepcopy(Desk().answer)("yes")) == ["yes"]
    assert pickle.loads(pickle.dumps(clerk)) is copy.deepcopy(clerk) is clerk
