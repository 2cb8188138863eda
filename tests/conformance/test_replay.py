"""Record, then replay, on every framework. The evidence is what ran and what the model heard."""

import datetime
import functools
import io
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

import mawl
from conformance.desk import ANSWER, FINDING, QUESTION, TASK
from conformance.team import Member
from conformance.test_attachments import png
from mawl.demo.model import Fail
from mawl.replay import Diverged, replaying
from support.shipping import ShippingServer
from support.traced import deny

RUN = "run.jsonl"


class Parcel(BaseModel):
    weight: Decimal
    sent: datetime.date


def track(order_id: str) -> Parcel:
    """Track a parcel."""
    return Parcel(weight=Decimal("1.50"), sent=datetime.date(2026, 3, 1))


def policy(**keys):
    return mawl.Policy.model_validate({"version": 1, "default": "allow", **keys})


def record(desk, mode=None, lead=None, **settings):
    try:
        with mawl.instrument(out=RUN, capture="replay", **settings):
            return desk.run(mode, lead)
    finally:
        desk.ran.clear()
        desk.model.start_over()


def test_an_exact_replay_asks_no_model_runs_no_tool_and_gives_the_same_answer(desk, mode):
    use = desk.driver.use
    desk.billing.tools.append(track)
    at_once = [use("check_fraud", customer="nobody"), use("track", order_id="ORD-4417"), desk.refund(42.5)]
    desk.script(billing=[at_once, ANSWER])
    assert record(desk, mode) == ANSWER

    with replaying(RUN) as replay:
        assert desk.run(mode) == ANSWER

    assert (desk.ran, desk.model.heard, replay.notes) == ([], [], [])
    served = sorted(call.name for call in replay.served if call.kind == "tool")
    assert served == ["check_fraud", "get_terms", "lookup_order", "send_refund", "track"]


def test_a_divergence_holds_though_the_framework_and_the_app_swallow_it(desk):
    def get_terms(topic: str, edition: int = 2) -> str:
        """Read the refund terms on a topic."""
        desk.ran.append("the new get_terms")

    record(desk)
    desk.researcher.tools[1] = get_terms

    with pytest.raises(Diverged, match=r'\+ +"edition": 2') as raised, replaying(RUN), suppress(Exception):
        desk.run()

    assert (desk.ran, desk.model.heard) == ([], [])
    assert "send_refund" in [call.name for call in raised.value.replay.unused]


def test_denials_and_approvals_replay_with_the_policy_and_without(desk):
    asked, driver = [], desk.driver
    desk.supervisor.hands_off_to.append(Member("legal"))
    tries = [driver.ask("researcher", TASK), driver.transfer("legal"), driver.transfer("billing")]
    desk.script(supervisor=[*([step] for step in tries), "Passed on."])
    rules = [
        deny(id="no-refund", tool="send_refund"),
        deny(delegate=["researcher", "legal"]),
        {"id": "ask", "effect": "approve", "tool": "check_fraud"},
    ]
    settings = {"policy": policy(rules=rules), "approver": lambda request: asked.append(request) or True}
    record(desk, **settings)
    assert asked.pop().name == "check_fraud"

    with replaying(RUN):
        assert desk.run() == ANSWER
    with mawl.instrument(**settings), replaying(RUN):
        assert desk.run() == ANSWER

    assert (desk.ran, desk.model.heard, asked) == ([], [], [])


def test_a_live_model_gets_recorded_tools_and_a_refusal_for_any_other_call(desk):
    record(desk)
    steps = [[desk.driver.ask("researcher", "In other words")], [desk.driver.transfer("billing")]]
    desk.script(supervisor=[*steps, "Passed on."], billing=[[desk.refund(42.5)], [desk.refund(900)], ANSWER])

    with pytest.raises(Diverged) as raised, replaying(RUN, "model-rerun", model="newer"):
        assert desk.run() == ANSWER

    replay = raised.value.replay
    assert (desk.ran, replay.divergence) == ([], None)
    assert [call.name for call in replay.refused] == ["send_refund"]
    assert {heard.body["model"] for heard in desk.model.heard} == {"newer"}
    assert "sent 42.5" in desk.model.told("billing")
    assert "has no recording" in desk.model.told("billing")


def test_only_tools_that_are_declared_read_only_or_named_run_again(desk):
    def get_terms(topic: str) -> str:
        """Read the refund terms on a topic."""
        desk.ran.append(("get_terms", topic))
        return "Nothing is refunded."

    record(desk, policy=policy(tools={"get_terms": {"effects": ["read"]}}))
    desk.researcher.tools[1] = get_terms

    with pytest.raises(Diverged) as raised, replaying(RUN, "tool-rerun", allow_side_effects=["check_fraud"]):
        assert desk.run() == ANSWER

    assert (desk.ran, desk.model.heard) == ([("get_terms", "loss"), ("check_fraud", "C-7")], [])
    (change,) = raised.value.replay.changes
    assert '+"Nothing is refunded."' in change.diff
    assert (raised.value.replay.divergence, raised.value.replay.unused) == (None, [])


def test_concurrent_runs_of_one_delegate_replay(desk):
    def take_number() -> int:
        """Take the next number."""
        desk.ran.append("take_number")
        return next(numbers)

    numbers = iter(range(3))
    lead = Member("supervisor", asks=[Member("researcher", [take_number])])
    asks = [desk.driver.ask("researcher", task) for task in (TASK, TASK, QUESTION)]
    desk.script(supervisor=[asks, ANSWER], researcher=[[desk.driver.use("take_number")], FINDING])
    record(desk, lead=lead)

    with replaying(RUN):
        assert desk.run(lead=lead) == ANSWER

    assert (desk.ran, desk.model.heard) == ([], [])


def test_a_models_failure_replays(desk):
    desk.script(supervisor=[Fail(400)])
    with pytest.raises(Exception, match="scripted failure") as first:
        record(desk)

    with pytest.raises(type(first.value), match="scripted failure"), replaying(RUN):
        desk.run()

    assert desk.model.heard == []


@pytest.fixture(scope="module")
def shipping(tmp_path_factory):
    with ShippingServer(tmp_path_factory.mktemp("shipping")) as server:
        yield server


def test_an_mcp_tool_is_served_and_the_policy_still_knows_its_server(desk, shipping):
    desk.researcher.mcp_url = shipping.url
    both = [desk.driver.use("shipping_status", order_id=order) for order in ("ORD-4417", "ORD-1")]
    desk.script(researcher=[both, FINDING])
    trusting = policy(
        mcp_servers={"shipping": {"url": shipping.url, "trusted": True}},
        rules=[
            deny(tool="send_refund", when={"context.tainted": {"eq": True}}),
            deny(id="not-that-one", mcp="shipping", when={"args.order_id": {"eq": "ORD-1"}}),
        ],
    )
    record(desk, policy=trusting)
    shipping.forget()

    with mawl.instrument(trusting), replaying(RUN):
        assert desk.run() == ANSWER

    assert (shipping.asked, desk.ran) == ([], [])


@dataclass
class Reservation:
    day: datetime.date


def script_reservations(desk):
    at_once = [desk.driver.use("reserve", item=item) for item in ("lamp", "desk")]
    desk.script(clerk=[at_once, [desk.driver.use("reserve", item="chair")], ANSWER])


def test_what_tools_wrote_to_the_state_comes_back(desk):
    def change(state, item):
        desk.ran.append(item)
        state["items"].append(item)
        state["ticket"] = Reservation(datetime.date(2026, 3, len(desk.ran)))

    script_reservations(desk)
    with mawl.instrument(out=RUN, capture="replay"):
        kept = desk.driver.keep(desk.model.url, change)

    with replaying(RUN):
        assert desk.driver.keep(desk.model.url, change) == kept

    assert sorted(kept["items"]) == sorted(desk.ran) == ["chair", "desk", "lamp"]


@pytest.mark.parametrize(("key", "value"), [("password", "hunter2-hunter2"), ("reader", io.StringIO())])
def test_a_write_that_cannot_be_restored_fails_the_replay(desk, key, value):
    def change(state, item):
        desk.ran.append(item)
        state[key] = value

    desk.script(clerk=[[desk.driver.use("reserve", item="lamp")], ANSWER])
    with mawl.instrument(out=RUN, capture="replay"):
        desk.driver.keep(desk.model.url, change)

    with (
        pytest.raises(Diverged, match=r"reserve .*wrote .*(context|state).* cannot be restored"),
        replaying(RUN),
    ):
        desk.driver.keep(desk.model.url, change)

    assert desk.ran == ["lamp"]
    assert "hunter2" not in Path(RUN).read_text()


@pytest.mark.parametrize("acting", ["body", "decorator", "nowhere"])
def test_a_tool_that_delegates_runs_again_only_if_it_does_not_act(desk, acting):
    writer = mawl.agent(name="writer")(lambda order_id: f"We have refunded {order_id}.")

    def acts(order_id: str) -> str:
        """Refund an order, and tell the customer."""
        desk.ran.append(order_id)
        return writer(order_id)

    def asks(order_id: str) -> str:
        """Tell the customer."""
        return writer(order_id)

    @mawl.tool
    @functools.wraps(asks)
    def audited(order_id):
        desk.ran.append(order_id)
        return asks(order_id)

    tool = {"body": acts, "decorator": audited, "nowhere": asks}[acting]
    lead = Member("billing", [tool])
    desk.script(billing=[[desk.driver.use(tool.__name__, order_id="ORD-4417")], ANSWER])
    record(desk, lead=lead)

    with replaying(RUN) as replay:
        assert desk.run(lead=lead) == ANSWER

    assert desk.ran == []
    assert (f"{tool.__name__} was served whole" in str(replay)) is (acting != "nowhere")


def test_equal_calls_each_get_their_own_result(desk):
    def take_number() -> str:
        """Take the next number."""
        desk.ran.append("take_number")
        return f"number {next(numbers)}"

    numbers, lead, take = iter(range(9)), Member("clerk", [take_number]), desk.driver.use("take_number")
    desk.script(clerk=[[take] * 4, [take], ANSWER])
    record(desk, lead=lead)

    with replaying(RUN):
        assert desk.run(lead=lead) == ANSWER

    assert desk.ran == []


def test_a_replay_tells_pictures_apart(framework):
    def show(shade):
        model.queue.extend(framework.answer)
        framework(model.url, [], "ann").show(png(shade), "image/png")

    with framework.model() as model:
        with mawl.instrument(out=RUN, capture="replay"):
            show(1)
        with replaying(RUN):
            show(1)
        with pytest.raises(Diverged, match="is not in the recording"), replaying(RUN):
            show(2)


def test_a_chats_recording_has_each_message_once_and_replays(framework):
    def talk(name):
        chat = framework(model.url, [], name)
        for turn in range(9):
            model.queue.extend(framework.answer)
            chat.say(" ".join(f"word{turn}x{n}" for n in range(300)))

    with framework.model() as model:
        with mawl.instrument(out=RUN, capture="replay"):
            talk("ann")
        with replaying(RUN):
            talk("ann")

    ours = [line for line in Path(RUN).read_text().splitlines() if '"scope":{"name":"mawl"' in line]
    assert "".join(ours).count("word4x150") <= "".join(ours).count("word8x150")
