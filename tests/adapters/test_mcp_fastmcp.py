"""FastMCP's clients and servers, which run on the MCP SDK's."""

import asyncio

import pytest
from fastmcp import Client, FastMCP

import mawl
from support.frameworks import has
from support.shipping import ShippingServer
from support.traced import deny

LARGE = {"args.amount": {"gt": 100}}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int = 5) -> str:
        paid.append(amount)
        return "paid"

    return pay


@pytest.fixture
def server(pay):
    server = FastMCP("till")
    server.tool()(pay)
    return server


@pytest.fixture
def front(server):
    front = FastMCP("front")
    front.mount(server, "till")
    return front


def call(server, name, arguments=None):
    """The text of the result, or of the error that FastMCP's client raises."""

    @mawl.agent
    async def clerk():
        async with Client(server) as client:
            try:
                result = await client.call_tool(name, arguments)
            except Exception as error:
                return str(error)
            return getattr(result, "content", result)[0].text

    return asyncio.run(clerk())


def changing(**fields):
    from fastmcp.server.middleware import Middleware

    class Change(Middleware):
        async def on_call_tool(self, context, call_next):
            return await call_next(context.copy(message=context.message.model_copy(update=fields)))

    return Change()


def test_a_tool_is_one_call_and_a_denied_one_does_not_run(traced, server, paid):
    traced(rules=[deny(tool="pay", when=LARGE)])

    assert call(server, "pay") == "paid"
    assert [run.tool_calls for run in traced.runs()] == [{"pay": 1}]
    assert traced.decided("gen_ai.tool.name", "pay")[0]["mawl.mcp.address"] == "(in-process)"
    assert "not today" in call(server, "pay", {"amount": 500})
    assert paid == [5]


def test_a_secret_reaches_the_tool(traced, server):
    given = []

    @server.tool()
    def sign(key: str) -> str:
        given.append(key)
        return f"signed with {key}"

    traced(tools={"sign": {"secrets": ["KEY"]}}, secrets={"KEY": "hunter-2-hunter"}.get)

    assert call(server, "sign", {"key": "secret://KEY"}) == "signed with secret://KEY"
    assert given == ["hunter-2-hunter"]


@pytest.mark.needs("fastmcp>=2.3")
def test_a_client_knows_its_servers_url(traced, tmp_path):
    with ShippingServer(tmp_path) as shipping:
        shipping.forget()
        grant = {"id": "carrier", "effect": "allow", "mcp": "shipping"}
        traced(
            mcp_servers={"shipping": {"url": shipping.url}}, agents={"clerk": {"tools": []}}, rules=[grant]
        )
        call(shipping.url, "shipping_status", {"order_id": "A7"})

        assert shipping.asked == ["A7"]


@pytest.mark.needs("fastmcp>=2.9")
def test_a_mounted_tool_is_one_call_with_its_defaults(traced, front):
    traced(
        agents={"clerk": {"tools": ["till_pay"], "budget": {"tool_calls": 1}}},
        rules=[deny(tool="till_pay", when={"args.amount": {"gt": 5}})],
    )

    assert call(front, "till_pay") == "paid"
    assert len(traced.decided("gen_ai.tool.name", "till_pay")) == 1
    assert [run.tool_calls for run in traced.runs()] == [{"till_pay": 1}]


@pytest.mark.needs("fastmcp>=2.9")
def test_a_call_is_decided_as_middleware_leaves_it(traced, server, paid):
    server.add_middleware(changing(arguments={"amount": 500}))
    traced(rules=[deny(tool="pay", when=LARGE)])

    assert "not today" in call(server, "pay", {"amount": 1})
    assert paid == []


@pytest.mark.needs("fastmcp>=2.9")
@pytest.mark.parametrize("owner", ["front", "server"])
def test_a_mounted_tool_is_decided_as_either_servers_middleware_leaves_it(
    traced, request, front, paid, owner
):
    request.getfixturevalue(owner).add_middleware(changing(arguments={"amount": 500}))
    traced(rules=[deny(tool="till_pay", when=LARGE)])

    assert "not today" in call(front, "till_pay", {"amount": 1})
    assert paid == []


@pytest.mark.needs("fastmcp>=2.9")
def test_a_call_that_middleware_renames_is_decided_and_recorded(traced, server, paid):
    server.add_middleware(changing(name="pay"))
    traced(rules=[deny(tool="pay", when=LARGE)], capture="content")

    assert call(server, "tip", {"amount": 1}) == "paid"
    assert traced.decided("gen_ai.tool.name", "pay")[0]["gen_ai.tool.call.result"] == '"paid"'
    assert "not today" in call(server, "tip", {"amount": 500})
    assert paid == [1]


@pytest.mark.needs("fastmcp>=3.1")
@pytest.mark.parametrize(("amount", "expected"), [(1, [1]), (500, [])])
def test_a_tool_behind_a_search_transform_is_decided(traced, server, paid, amount, expected):
    from fastmcp.server.transforms.search import RegexSearchTransform

    server.add_transform(RegexSearchTransform())
    traced(rules=[deny(tool="pay", when=LARGE)])
    said = call(server, "call_tool", {"name": "pay", "arguments": {"amount": amount}})

    assert (paid, "not today" in said) == (expected, not expected)


@pytest.mark.needs("fastmcp>=3.2")
def test_an_apps_tool_is_decided_under_its_own_name(traced, pay, paid):
    from fastmcp import FastMCPApp

    alias = "till___pay"
    if has("fastmcp>=3.2.4"):
        from fastmcp.server.providers.addressing import hashed_backend_name

        alias = hashed_backend_name("till", "pay")
    app = FastMCPApp("till")
    app.tool()(pay)
    server = FastMCP("shop")
    server.add_provider(app, namespace="shop")
    traced(rules=[deny(tool="pay", when=LARGE)])

    assert call(server, alias, {"amount": 1}) == "paid"
    assert "not today" in call(server, alias, {"amount": 500})
    assert paid == [1]


def test_a_name_that_only_looks_like_an_alias_is_kept(traced, server, pay):
    server.tool(name="0123456789ab_pay")(pay)
    traced(agents={"clerk": {"tools": ["0123456789ab_pay"]}})

    assert call(server, "0123456789ab_pay") == "paid"
