"""A tool that its server runs as a task is one call, which ends when a poll brings its result."""

import asyncio
from contextlib import suppress

import pytest

import mawl
from mawl_instrumentations.mcp import addresses
from mawl_instrumentations.mcp.client import Link
from support.depot import McpError
from support.frameworks import has

GATED = {"refund": {"after": ["check"]}}
TASK = {"taskId": "t-1", "status": "working"}


def may_refund():
    with suppress(mawl.PolicyDenied):
        return mawl.tool(name="refund")(lambda: True)()
    return False


def says(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


class Session:
    """The client's side of either revision's tasks, given the server's replies."""

    def __init__(self, revision):
        self.link, self.is_modern = (
            Link(addresses.IN_PROCESS, McpError, RuntimeError),
            revision == "2026-07-28",
        )

    def send(self, way, method, params, result):
        async def reply(_):
            return result

        return asyncio.run(way(method, params, reply))

    def start(self, **arguments):
        created = {"resultType": "task", **TASK} if self.is_modern else {"task": TASK}
        self.send(self.link.request, "tools/call", {"name": "check", "arguments": arguments}, created)
        self.send(self.link.poll, "tasks/get", TASK, TASK)

    def end(self, result):
        if not self.is_modern:
            return self.send(self.link.poll, "tasks/result", TASK, result)
        return self.send(self.link.poll, "tasks/get", TASK, TASK | {"status": "completed", "result": result})[
            "result"
        ]


@pytest.fixture(params=["2025-11-25", "2026-07-28"])
def session(request):
    return Session(request.param)


@pytest.mark.parametrize("fails", [False, True])
def test_only_a_task_that_has_ended_well_opens_a_gate(traced, session, fails):
    traced(tools=GATED, capture="content")

    with mawl.scope():
        session.start()
        assert not may_refund()
        session.end(says("checked", isError=fails))
        assert may_refund() is not fails
    assert traced.one("tools/call check")["gen_ai.tool.call.result"] == '"checked"'


def test_a_result_that_is_withheld_is_withheld_from_each_poll(traced, session):
    traced(tools={"check": {"max_output_bytes": 10}})
    session.start()

    for _ in range(2):
        assert "denied by policy" in session.end(says("x" * 99))["content"][0]["text"]


def test_a_secret_is_concealed_from_each_poll(traced, session):
    traced(tools={"check": {"secrets": ["KEY"]}}, secrets={"KEY": "task-key-4417"})
    session.start(key="secret://KEY")

    assert [session.end(says("used task-key-4417")) for _ in range(2)] == [says("used secret://KEY")] * 2


def test_a_task_that_is_left_running_stays_charged_and_has_its_span(traced, session):
    traced(tools=GATED, agents={"clerk": {"budget": {"tool_calls": 1}}})

    @mawl.agent
    def clerk():
        session.start()
        session.link.tasks.close()
        session.start()

    clerk()
    assert [span.get("mawl.stopped") for span in traced.named("tools/call check")] == ["cancelled", None]
    assert traced.denials == ["budget.tool_calls"]


@pytest.mark.needs("pydocket")
def test_fastmcps_tasks(traced):
    from fastmcp import Client, FastMCP

    server = FastMCP("risk")
    if has("fastmcp>=4"):
        from fastmcp_tasks import TasksExtension

        server.add_extension(TasksExtension(url="memory://"))

    @server.tool(task=True)
    async def check(customer: str) -> str:
        if customer == "suspect":
            raise ValueError("blocked")
        return "clear"

    @mawl.agent
    async def billing(client, customer):
        with suppress(Exception):
            if has("fastmcp>=4"):
                await client.call_tool("check", {"customer": customer})
            else:
                await (await client.call_tool("check", {"customer": customer}, task=True))
        return may_refund()

    async def main():
        async with Client(server) as client:
            return [await billing(client, customer) for customer in ("regular", "suspect")]

    traced(tools=GATED)

    assert asyncio.run(main()) == [True, False]
