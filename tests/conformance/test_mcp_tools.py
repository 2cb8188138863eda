"""A framework's MCP tools, on a real server in another process."""

import pytest

from conformance.desk import FINDING
from support.shipping import ShippingServer
from support.traced import deny


@pytest.fixture(scope="session")
def _running_server(tmp_path_factory):
    with ShippingServer(tmp_path_factory.mktemp("shipping")) as server:
        yield server


@pytest.fixture
def shipping(_running_server, desk):
    _running_server.forget()
    desk.researcher.mcp_url = _running_server.url
    desk.script(researcher=[[desk.driver.use("shipping_status", order_id="ORD-4417")], FINDING])
    return _running_server


def servers(**more):
    return {"shipping": {"url": "http://127.0.0.1:*/mcp", **more}}


def test_an_mcp_tool_is_one_call_that_names_its_server(desk, traced, shipping):
    traced(mcp_servers=servers(), agents={"researcher": {"budget": {"tool_calls": 1}}})
    desk.run()

    assert shipping.asked == ["ORD-4417"]
    (span,) = traced.decided("gen_ai.tool.name", "shipping_status")
    assert (span["mawl.mcp.server"], span["mcp.method.name"]) == ("shipping", "tools/call")
    assert span["gen_ai.agent.name"] == "researcher"
    assert sum(run.tool_calls.get("shipping_status", 0) for run in traced.runs()) == 1


def test_equal_mcp_calls_look_equal(desk, traced, shipping):
    desk.script(researcher=[*[[desk.driver.use("shipping_status", order_id="ORD-4417")]] * 2, FINDING])
    traced()
    desk.run()

    first, second = traced.decided("gen_ai.tool.name", "shipping_status")
    assert first["mawl.output.digest"] == second["mawl.output.digest"]


@pytest.mark.parametrize(
    "policy",
    [
        {"rules": [deny(tool="shipping_status")]},
        {"rules": [deny(mcp="shipping")]},
        {"agents": {"researcher": {"mcp_servers": []}}},
    ],
    ids=["by-tool", "by-server", "by-agent"],
)
def test_a_denied_mcp_tool_never_reaches_its_server(desk, traced, shipping, policy):
    traced(mcp_servers=servers(), **policy)
    desk.run()

    assert shipping.asked == []
    assert "denied by policy" in desk.model.told("researcher")
    assert len(traced.denials) == 1


def test_a_rule_can_grant_a_whole_mcp_server(desk, traced, shipping):
    grant = {"id": "carrier", "effect": "allow", "mcp": "shipping"}
    traced(mcp_servers=servers(), agents={"researcher": {"tools": []}}, rules=[grant])
    desk.run()

    assert shipping.asked == ["ORD-4417"]


@pytest.mark.parametrize("trusted", [False, True], ids=["untrusted", "trusted"])
def test_an_mcp_result_taints_unless_its_server_is_trusted(desk, traced, shipping, trusted):
    rule = deny(tool="send_refund", when={"context.tainted": {"eq": True}})
    traced(mcp_servers=servers(trusted=trusted), rules=[rule])
    desk.run()

    assert desk.refunds == [42.5] * trusted


def test_an_mcp_tools_field_vouches_for_the_argument_of_another(desk, traced, shipping):
    asked = [[desk.driver.use("shipping_status", order_id=order)] for order in ("ORD-1", "ORD-3", "ORD-4417")]
    desk.script(researcher=[[desk.driver.use("list_parcels")], *asked, FINDING])
    unknown = {"targets": {"not_from": ["user", {"tool": "list_*"}]}}
    traced(mcp_servers=servers(), rules=[deny(tool="shipping_status", when=unknown)])
    desk.run()

    assert shipping.asked == ["ORD-1", "ORD-4417"]
    assert "Its order_id comes from the result of list_parcels." in desk.model.told("researcher")
