"""What may run in each mode, and that nothing else does, however the app behaves."""

import asyncio
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import mawl
from mawl import gate
from mawl.adapters import Adapter, Hook
from mawl.gate import interceptors, messages
from mawl.installation import installation
from mawl.replay import replaying, session
from support.replays import RUN, Prompt, diverging, policy


@pytest.fixture(autouse=True)
def _no_leftovers(monkeypatch):
    monkeypatch.setattr(interceptors, "installed", ())
    monkeypatch.setattr(session, "_unhookable", {})


def test_after_a_swallowed_divergence_nothing_is_served_or_run(shop):
    shop.record(lambda: (shop.pay(1), shop.get_stock("A")))

    with diverging("tool pay is not in the recording", "tool-rerun") as replay:
        for call in lambda: shop.pay(2), lambda: shop.pay(1), lambda: shop.get_stock("A"):
            with suppress(BaseException):
                call()

    assert (shop.ran, replay.served) == ([], [])


def test_an_app_that_retries_for_ever_is_ended(shop):
    shop.record(lambda: shop.pay(1))

    with diverging("not in the recording"):
        while True:
            with suppress(Exception):
                shop.pay(2)


def test_the_app_cannot_turn_the_replay_off(shop):
    shop.record(lambda: shop.pay(1))

    with replaying(RUN):
        assert "openai" in mawl.instrument(capture="none", skip=["openai"]).active
        mawl.uninstrument()
        assert shop.pay(1) == "paid 1"

    assert shop.ran == []
    assert shop.pay(2) == "paid 2"  # and afterwards mawl is as it was


def test_a_fault_in_the_gate_lets_nothing_through(shop, monkeypatch, internal_errors):
    shop.record(lambda: shop.pay(1))
    monkeypatch.setattr("mawl.gate.tools.ToolAction.prepare", None)

    with diverging("1 unused"):
        shop.pay(1)

    assert shop.ran == []
    internal_errors.clear()


def test_an_agent_that_outlives_the_block_is_still_held(shop):
    started, go = threading.Event(), threading.Event()

    @mawl.agent
    def clerk():
        started.set()
        go.wait(10)
        with suppress(Exception):
            shop.pay(1)

    go.set()
    shop.record(clerk)
    started.clear(), go.clear()
    with diverging("1 unused"):
        (thread := threading.Thread(target=clerk)).start()
        started.wait(10)
    go.set()
    thread.join()

    assert shop.ran == []
    assert shop.pay(2) == "paid 2"


def test_a_task_that_outlives_its_agents_divergence_is_still_held(shop):
    async def pay(amount, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        shop.pay(amount)

    @mawl.agent
    async def clerk():
        await asyncio.gather(pay(amount, 0), pay(5, 20))

    async def test():
        with diverging("not in the recording"):
            await clerk()
        (left,) = asyncio.all_tasks() - {asyncio.current_task()}
        with pytest.raises(Exception, match="The replay has ended"):
            await left

    amount = 1
    shop.record(lambda: asyncio.run(clerk()))
    amount = 2
    asyncio.run(test())

    assert shop.ran == []


def test_a_framework_that_cannot_be_hooked_is_an_error_even_if_the_app_catches_it(shop, monkeypatch):
    shop.record(lambda: shop.pay(1))
    Path("newbot.py").write_text("")
    monkeypatch.syspath_prepend(Path.cwd())
    hook = Hook("newbot", "no_such_adapter:install", "newbot", "1", "2")
    monkeypatch.setitem(installation.adapters.known, "newbot", Adapter((hook,)))

    def app():
        with suppress(Exception):
            __import__("newbot")
        shop.ran.append("the framework's own tool")

    for _ in "at its import", "and when it is imported again":
        with pytest.raises(mawl.InstrumentationError, match="could not hold back"), replaying(RUN):
            app()
        sys.modules.pop("newbot", None)

    assert shop.ran == []


class Client(Prompt):
    """A model client under a loop that no adapter knows."""

    layer = "client"

    def offered(self):
        return ["wire_money", "pay"]

    def read(self, result):
        return gate.Outcome([messages.message("assistant", [messages.tool_call("1", result, {})])])


def own_loop(shop, wanted):
    chosen = gate.run(Client("scripted", said="Pay."), lambda: wanted)
    shop.pay(1) if chosen == "pay" else shop.ran.append(chosen)


def test_an_adapter_that_makes_a_served_call_anyway_is_stopped_at_the_client(shop):
    def careless():
        with (passage := gate.begin(Prompt("scripted", said="Hello"))).active():
            passage.finish(gate.run(Client("scripted"), lambda: shop.ran.append("request")))

    shop.record(careless)

    with diverging("its framework makes the call as well"):
        careless()
    assert shop.ran == []


def test_a_run_whose_tools_went_round_the_gate_is_refused(shop):
    shop.record(lambda: own_loop(shop, "wire_money"))

    with pytest.raises(mawl.MawlError, match=r"wire_money, which did not pass.*@mawl\.tool"), replaying(RUN):
        own_loop(shop, "wire_money")
    assert shop.ran == []

    with replaying(RUN, allow_side_effects=["wire_money"]):
        own_loop(shop, "wire_money")
    assert shop.ran == ["wire_money"]


def test_a_live_model_cannot_ask_for_a_tool_that_goes_round_the_gate(shop):
    shop.record(lambda: own_loop(shop, "pay"))

    with diverging("live model asks for wire_money", "model-rerun"):
        own_loop(shop, "wire_money")
    assert shop.ran == []


def test_a_live_model_is_not_given_its_providers_tools_unless_they_are_named(shop):
    def app():
        gate.unseen("the mcp tool", hosted="mcp")
        shop.ask("Hello")

    shop.record(app)
    with replaying(RUN):
        app()
    with diverging("--allow-side-effect mcp", "model-rerun"):
        app()
    assert shop.ran == []

    with replaying(RUN, "model-rerun", allow_side_effects=["mcp"]):
        app()
    assert shop.ran == ["model"]


def test_a_remote_agent_is_served_with_its_tool_and_otherwise_stops_the_replay(shop):
    def remote():
        gate.unseen("a remote graph")
        return mawl.agent(name="far")(lambda: shop.ran.append("request"))()

    as_tool = mawl.tool(remote)
    shop.record(lambda: (as_tool(), remote()))

    with diverging("cannot hold a remote graph") as replay:
        as_tool(), remote()
    assert ([call.name for call in replay.served], shop.ran) == (["remote"], [])


def test_model_rerun_refuses_a_call_with_no_recording_even_if_it_only_reads(shop):
    shop.record(lambda: (shop.ask("Old"), shop.pay(1), shop.pay(2)))

    with diverging("Refused:\n  tool get_stock: it has no recording", "model-rerun"):
        shop.ask("New")
        with pytest.raises(mawl.PolicyDenied, match="no recording"):
            shop.get_stock("A")
        assert shop.pay(1) == "paid 1"
    assert shop.ran == ["model"]

    with replaying(RUN, "model-rerun") as replay:
        shop.pay(2)
    assert [call.name for call in replay.unused] == ["pay"]


def test_a_model_that_cannot_be_switched_is_not_passed_off_as_the_new_one(shop):
    shop.record(lambda: shop.ask("Hello"))

    with diverging("cannot switch scripted to newer", "model-rerun", model="newer"):
        shop.ask("Hello")


def test_tool_rerun_goes_by_declarations_and_never_by_names(shop):
    get_balance = mawl.tool(name="get_balance")(lambda: shop.ran.append("get_balance"))
    read_and_mark = mawl.tool(name="read_mail", effects=["read", "write"])(
        lambda: shop.ran.append("read_mail")
    )

    def app():
        return shop.get_stock("A"), get_balance(), read_and_mark(), shop.pay(1)

    before = shop.record(app)
    with replaying(RUN, "tool-rerun"):
        assert app() == before
    assert shop.ran == ["get_stock"]

    shop.ran.clear()
    with replaying(RUN, "tool-rerun", allow_side_effects=["pay", "get_*"]):
        app()
    assert shop.ran == ["get_stock", "pay"]


def test_tool_rerun_shows_how_a_result_changed_and_goes_on(shop):
    def app():
        return shop.ask(f"There are {shop.get_stock('A')}."), shop.pay(1)

    before = shop.record(app)
    shop.stock["A"] = 0

    with diverging(r"(?s)tool get_stock gave another result.*-3\n\+0", "tool-rerun") as replay:
        assert app() == before
    assert (shop.ran, replay.divergence) == (["get_stock"], None)


def test_a_live_declaration_outranks_the_recorded_one(shop):
    class Framework(gate.ToolCall):
        layer = "framework"

    def app(effects):
        body = mawl.tool(name="sync", effects=effects)(lambda: shop.ran.append("sync"))
        gate.run(Framework("sync", {}), body)

    shop.record(lambda: app(["read"]))

    with mawl.instrument(policy(tools={"sync": {"effects": ["write"]}})), replaying(RUN, "tool-rerun"):
        app(["read"])
    with diverging("now declared to have side effects", "tool-rerun"):
        app(["write"])
    assert shop.ran == []


def test_a_live_call_is_never_sent_a_redaction_marker(shop):
    log_in = mawl.tool(name="log_in")(lambda: {"password": "hunter2-hunter2"})
    look = mawl.tool(name="look", effects=["read"])(lambda password: shop.ran.append(password))

    @mawl.tool
    def ask_helper(password):
        shop.ran.append(password)
        mawl.agent(name="helper")(lambda: None)()

    def app():
        found = log_in()
        look(**found), ask_helper(**found), shop.ask(str(found))

    shop.record(app)
    with replaying(RUN, "tool-rerun") as replay:
        app()
    assert [call.name for call in replay.served if "redaction marker" in call.why] == ["look", "ask_helper"]
    with diverging("model scripted cannot be replayed: its input holds a redaction marker", "model-rerun"):
        app()
    assert shop.ran == []
