"""However a stream ends, its span ends once, and no context is left behind."""

import asyncio
import contextvars
import gc

import pytest
from opentelemetry import trace

import mawl


@pytest.fixture(autouse=True)
def _nothing_logged(caplog, traced):
    traced()
    yield
    assert [record.getMessage() for record in caplog.get_records("call")] == []


@mawl.tool
def ping():
    pass


@mawl.agent
def talker(log):
    try:
        while True:
            ping()
            yield "word"
    finally:
        ping()
        log.append("closed")


@mawl.agent
async def async_talker(log):
    try:
        while True:
            ping()
            yield "word"
            await asyncio.sleep(0)
    finally:
        await asyncio.sleep(0)
        ping()
        log.append("closed")


def callers(traced):
    return [span.get("gen_ai.agent.name") for span in traced.named("execute_tool ping")]


def test_the_consumers_calls_are_not_the_agents(traced):
    stream = talker([])
    next(stream)
    ping()
    next(stream)
    assert callers(traced) == ["talker", None, "talker"]
    assert not trace.get_current_span().get_span_context().is_valid
    stream.close()


def test_an_abandoned_generator_cleans_up_as_the_agent(traced):
    log = []
    next(talker(log))
    gc.collect()
    ping()

    assert log == ["closed"]
    assert callers(traced) == ["talker", "talker", None]
    span = traced.one("invoke_agent talker")
    assert (span.failed, span["mawl.stopped"]) == (False, "cancelled")


async def leave_by_break(stream):
    async for _ in stream:
        break


async def close_from_another_task(stream):
    await anext(stream)
    await asyncio.create_task(stream.aclose())


async def cancel_midway(stream):
    await anext(stream)
    step = asyncio.ensure_future(anext(stream))
    await asyncio.sleep(0)
    step.cancel()
    with pytest.raises(asyncio.CancelledError):
        await step


@pytest.mark.parametrize("leave", [leave_by_break, close_from_another_task, cancel_midway])
def test_an_async_generator_that_is_left_early(leave, traced):
    log = []
    stream = async_talker(log)

    async def main():
        await leave(stream)
        assert not trace.get_current_span().get_span_context().is_valid

    asyncio.run(main())
    assert log == ["closed"]
    assert set(callers(traced)) == {"async_talker"}
    assert traced.one("invoke_agent async_talker")["mawl.stopped"] == "cancelled"


def test_send_throw_and_return_pass_through(traced):
    @mawl.tool
    def adder():
        total = 0
        try:
            while True:
                total += yield total
        except KeyError:
            return total

    stream = adder()
    assert [next(stream), stream.send(2), stream.send(3)] == [0, 2, 5]
    with pytest.raises(StopIteration) as stop:
        stream.throw(KeyError())
    assert stop.value.value == 5
    assert not traced.one("execute_tool adder").failed


def test_asend_and_athrow_pass_through(traced):
    @mawl.tool
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"

    async def main():
        stream = echo()
        return [
            await anext(stream),
            await stream.asend(2),
            await stream.athrow(KeyError()),
            await anext(stream, None),
        ]

    assert asyncio.run(main()) == ["ready", 2, "caught", None]
    assert not traced.one("execute_tool echo").failed


def test_a_span_that_the_body_holds_across_a_yield_stays_the_bodys(traced):
    @mawl.agent
    def holder():
        with trace.get_tracer("app").start_as_current_span("held"):
            yield 1
            ping()

    for _ in holder():
        assert not trace.get_current_span().get_span_context().is_valid
    assert traced.one("execute_tool ping").parent_id == traced.one("held").id


def test_a_cancelled_coroutine_is_cancelled_and_no_failure(traced):
    @mawl.tool
    async def wait():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(wait(), 0.01))
    span = traced.one("execute_tool wait")
    assert (span.failed, span["mawl.stopped"]) == (False, "cancelled")


def test_a_coroutine_closed_from_elsewhere_ends_quietly(traced):
    @mawl.tool
    async def wait():
        await asyncio.sleep(0)

    pending = wait()
    contextvars.Context().run(pending.send, None)
    pending.close()
    assert traced.one("execute_tool wait")["mawl.stopped"] == "cancelled"


def test_equal_streams_have_equal_digests(traced):
    @mawl.tool
    def letters(word):
        yield from word

    for word in ("ab", "ab", "ac"):
        list(letters(word))
    first, same, other = (span["mawl.output.digest"] for span in traced.spans)
    assert first == same != other
