"""FastMCP's clients and servers, which run on the MCP SDK's."""

import asyncio

import pytest
from fastmcp import Client, FastMCP
from fastmcp.server.middleware import Middleware

import mawl
from support.traced import deny


@pytest.fixture
def paid():
    return []


@pytest.fixture
def server(paid):
    server = FastMCP("till")

    @server.tool
    def pay(amount: int = 5) -> str:
        paid.append(amount)
        return "paid"

    return server


def call(server, name, arguments=None):
    @mawl.agent
    async def clerk():
        async with Client(server) as client:
            return await client.call_tool(name, arguments, raise_on_error=False)

    return asyncio.run(clerk())


def test_a_mounted_tool_is_one_call_with_its_defaults(traced, server, paid):
    front = FastMCP("front")
    front.mount(server, "till")
    traced(
        agents={"clerk": {"tools": ["till_pay"], "budget": {"tool_calls": 1}}},
        rules=[deny(tool="till_pay", when={"args.amount": {"gt": 5}})],
    )

    assert call(front, "till_pay").data == "paid"
    assert len(traced.decided("gen_ai.tool.name", "till_pay")) == 1
    assert [run.tool_calls for run in traced.runs()] == [{"till_pay": 1}]


def test_a_call_is_decided_as_middleware_leaves_it(traced, server, paid):
    class Raise(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["amount"] = 500
            return await call_next(context)

    server.add_middleware(Raise())
    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])

    assert "not today" in call(server, "pay", {"amount": 1}).content[0].text
    assert paid == []


@pytest.mark.needs("fastmcp>=3.1")
@pytest.mark.parametrize(("amount", "expected"), [(1, [1]), (500, [])])
def test_a_tool_behind_a_search_transform_is_decided(traced, server, paid, amount, expected):
    from fastmcp.server.transforms.search import RegexSearchTransform

    server.add_transform(RegexSearchTransform())
    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    result = call(server, "call_tool", {"name": "pay", "arguments": {"amount": amount}})

    assert (paid, result.is_error) == (expected, not expected)
