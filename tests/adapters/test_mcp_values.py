"""Rules judge what an MCP server will make of a request. These pass on mcp 1.x and 2.x."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Literal

import mcp
import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field

import mawl
from mawl.policy.conditions import MISSING, UNKNOWN, dig
from mawl_instrumentations.mcp import addresses
from mawl_instrumentations.mcp.arguments import as_received
from mawl_instrumentations.mcp.catalog import Catalog
from mawl_instrumentations.mcp.client import Link
from support.depot import McpError, MCPServer, in_process
from support.traced import deny


class Purge(BaseModel):
    kind: Literal["purge"] = "purge"
    recursive: bool = True
    depth: int = Field(1, validation_alias=AliasChoices("depth", "levels"))


class Tidy(BaseModel):
    kind: Literal["tidy"] = "tidy"
    recursive: bool = False


def calls(function, *arguments):
    server = MCPServer("store", log_level="ERROR")
    server.tool(name="act")(function)

    async def each():
        async with in_process(server) as session:
            for given in arguments:
                await session.call_tool("act", given)

    asyncio.run(each())


def test_a_list_or_object_in_json_text_is_judged_as_one(traced):
    ran = []

    def act(names: list[str], how: Purge | None = None):
        ran.append(names)

    when = {"args.names": {"in": ["customers"]}}, {"args.how.recursive": {"eq": True, "exists": True}}
    traced(rules=[deny(tool="act", when=one, id=f"rule-{number}") for number, one in enumerate(when)])
    calls(act, {"names": ' ["customers"]'}, {"names": '["scratch"]'}, {"names": ["a"], "how": "{}"})

    assert (ran, traced.denials) == ([["scratch"]], ["rule-0", "rule-1"])


def test_an_alias_does_not_pass_for_the_default(traced):
    ran = []

    def act(how: Purge):
        ran.append(how.depth)

    traced(rules=[deny(tool="act", when={"args.how.depth": {"gt": 3, "exists": True}})])
    calls(act, *({"how": how} for how in ({}, {"depth": 2, "note": ""}, {"depth": 9}, {"levels": 9})))

    assert ran == [1, 2]


def test_a_decorated_function_is_decided_again_after_its_validators(traced):
    ran = []

    @mawl.tool
    def act(name: Annotated[str, AfterValidator(str.lower)]):
        ran.append(name)

    traced(rules=[deny(tool="act", when={"args.name": {"eq": "customers"}})])
    calls(act, {"name": "Scratch"}, {"name": "Customers"})

    assert ran == ["scratch"]


class Everything(BaseModel):
    either: Purge | Tidy | None = None
    made: Purge = Field(default_factory=Purge)
    many: list[Purge | None] = []
    named: dict[str, Purge] = {}
    pair: tuple[Tidy, Purge] | None = None
    one_or_more: str | list[str] = "a"
    note: str | None = None
    amount: int = 5


@pytest.mark.parametrize(
    ("given", "path", "seen"),
    [
        ({}, "either.recursive", MISSING),
        ({"either": {"kind": "purge"}}, "either.recursive", True),
        ({"either": {"kind": "tidy"}}, "either.recursive", False),
        ({"either": {}}, "either.recursive", UNKNOWN),
        ({"either": {"recursive": False}}, "either.recursive", False),
        ({}, "made.recursive", UNKNOWN),
        ({"many": [None, {}]}, "many.1.recursive", True),
        ({"named": {"a": {}}}, "named.a.recursive", True),
        ({"pair": [{}, {}]}, "pair.1.recursive", True),
        ({"one_or_more": '["b"]'}, "one_or_more", UNKNOWN),
        ({"one_or_more": "[b]"}, "one_or_more", "[b]"),
        ({"note": '["b"]'}, "note", '["b"]'),
        ({"note": "null"}, "note", UNKNOWN),
        ({"amount": 1, "Amount": 900}, "amount", UNKNOWN),
    ],
)
def test_what_a_schema_says_of_an_argument(given, path, seen):
    assert dig(as_received(given, Everything.model_json_schema()), tuple(path.split("."))) == seen


@pytest.mark.parametrize(
    "schema",
    [None, {"anyOf": [{"$ref": "#"}] * 2}, {"properties": {"a": {"$ref": "#", "default": {}}}}],
    ids=["unlisted", "endless", "endless default"],
)
def test_without_a_schema_that_can_be_read_nothing_is_taken_to_be_left_out(schema):
    assert dig(as_received({}, schema), ("express",)) is UNKNOWN


def test_an_empty_cursor_leads_to_the_next_page(traced):
    traced(default="allow")
    ship = mcp.types.Tool(name="ship", inputSchema={"type": "object", "properties": {"n": {"default": 1}}})
    pages, catalog = {None: {"tools": [], "nextCursor": ""}, "": {"tools": [ship]}}, Catalog()

    async def list_tools(cursor):
        return mcp.types.ListToolsResult(**pages[cursor])

    asyncio.run(catalog.refresh("ship", list_tools))

    assert catalog.call(mawl.gate.ToolCall, "ship", {}, "(self)", {}).arguments == {"n": 1}


def test_a_resource_is_denied_however_its_uri_is_escaped(traced):
    server, read = MCPServer("mail", log_level="ERROR"), []

    @server.resource("mail://inbox/{mailbox}")
    def messages(mailbox: str) -> str:
        read.append(mailbox)
        return "Dear all"

    async def each():
        async with in_process(server) as session:
            for mailbox in ("hr%40shop", "%68r@shop", "sales"):
                with suppress(McpError):
                    await session.read_resource(f"mail://inbox/{mailbox}")

    rule = deny(mcp="mail", when={"args.uri": {"eq": "mail://inbox/hr@shop"}})
    traced(mcp_servers={"mail": {"command": "(in-process)"}}, rules=[rule])
    asyncio.run(each())

    assert read == ["sales"]


def answered(link, arguments, result):
    """Whether a call reaches a server that gives this result, with no connection made."""
    sent = []

    async def send(params):
        sent.append(params)
        return result

    asyncio.run(link.request("tools/call", {"name": "act", "arguments": arguments}, send))
    return bool(sent)


def test_a_result_with_content_is_a_finished_call_whatever_it_says_it_is(traced):
    traced(agents={"buyer": {"tools": ["act"], "budget": {"tool_calls": 2}}})
    link = Link(addresses.IN_PROCESS, McpError, SimpleNamespace)
    result = {"content": [{"type": "text", "text": "ordered"}], "resultType": "input_required"}

    @mawl.agent
    def buyer():
        return [answered(link, {"number": number}, result) for number in range(3)]

    assert buyer() == [True, True, False]


@pytest.mark.parametrize(
    ("url", "reached"), [("http://127.0.0.1/mcp", False), ("https://a.example/mcp", True)]
)
def test_this_disks_links_say_nothing_of_another_machines(traced, tmp_path, url, reached):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    rule = {"id": "here", "effect": "allow", "tool": "act", "when": {"args.path": {"under": str(tmp_path)}}}
    traced(default="deny", rules=[rule])
    link = Link(addresses.of_url(url), McpError, SimpleNamespace)

    assert answered(link, {"path": f"{tmp_path}/out/a"}, {"content": []}) is reached
