"""The app's own exceptions and objects fare as they do without mawl."""

import asyncio
import contextvars
import gc
import linecache
import weakref
from contextlib import suppress
from dataclasses import dataclass

import pytest

import mawl
from mawl import gate
from mawl._internal.contextmanagers import contextmanager
from mawl.testing import injecting


@dataclass(frozen=True)
class CardDeclined(Exception):
    code: str


class Document:
    pass


def fail(**_):
    raise CardDeclined("51")


async def fail_later():
    fail()


def fail_in_a_stream():
    yield fail()


def in_a_scope():
    with mawl.scope(user="ann", headers={}):
        fail()


def in_an_open_call():
    with gate.begin(gate.ToolCall("charge", {})).active():
        fail()


def with_faults_armed():
    with injecting([]):
        fail()


@pytest.mark.parametrize(
    "attempt",
    [
        mawl.agent(mawl.tool(fail)),
        lambda: mawl.tool(name="charge")(fail)(key="secret://KEY"),
        lambda: asyncio.run(mawl.tool(fail_later)()),
        lambda: list(mawl.tool(fail_in_a_stream)()),
        in_a_scope,
        in_an_open_call,
        with_faults_armed,
    ],
)
def test_a_frozen_error_arrives_unchanged(traced, attempt):
    traced(tools={"charge": {"secrets": ["KEY"]}}, secrets={"KEY": "k-123456"}, capture="replay")
    with pytest.raises(CardDeclined) as raised:
        attempt()

    assert (raised.value.args, raised.value.__context__) == (("51",), None)


@pytest.mark.parametrize("error", [StopIteration(), KeyboardInterrupt(), CardDeclined("51")])
def test_a_block_passes_an_error_on_or_handles_it(error):
    @contextmanager
    def block(*handled):
        with suppress(*handled):
            yield

    with pytest.raises(type(error)) as raised, block():
        raise error
    with block(BaseException):
        raise error
    assert raised.value is error


def test_on_an_event_loop_a_stack_trace_is_recorded_without_reading_source_files(traced, monkeypatch):
    @mawl.tool
    async def charge():
        try:
            fail()
        except CardDeclined as declined:
            raise ExceptionGroup("both", [LookupError("card")]) from declined

    traced(capture="replay")
    linecache.clearcache()
    with monkeypatch.context() as patched, suppress(ExceptionGroup):
        patched.setattr(linecache, "updatecache", lambda *_, **__: pytest.fail("a file was read"))
        asyncio.run(charge())

    ((_, event),) = traced.one("execute_tool charge").events
    assert all(
        part in event["exception.stacktrace"] for part in ("in fail", "CardDeclined", "LookupError: card")
    )


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("capture", ["none", "replay"])
@pytest.mark.parametrize("ending", ["returns", "raises", "streams", "leaves a task behind", "hands off"])
def test_what_a_run_was_given_is_freed_as_it_ends(traced, no_collector, capture, ending):
    contexts = []

    @mawl.tool
    def read(document):
        if ending == "raises":
            raise LookupError
        if ending == "leaves a task behind":
            contexts.append(contextvars.copy_context())
        if ending == "hands off":
            gate.hand_off("nobody")

    @mawl.tool
    def pages(document):
        yield 1
        raise LookupError

    @mawl.agent
    def clerk(document):
        list(pages(document)) if ending == "streams" else read(document)

    traced(rules=[], capture=capture)
    document = Document()
    alive = weakref.ref(document)
    with suppress(LookupError), mawl.scope():
        clerk(document)
    del document

    assert alive() is None
    assert traced.one("invoke_agent clerk").failed == (ending in ("raises", "streams"))
