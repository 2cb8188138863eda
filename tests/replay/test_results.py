"""Structured results, streams, errors, denials and approvals come back as they were."""

import asyncio
import enum
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json

import mawl
from mawl.content.typed import encode_typed
from mawl.replay import replaying
from mawl.replay.rebuild import Builder
from support.replays import RUN, diverging, policy, recording
from support.traced import deny, read_spans


class State(enum.Enum):
    LOST = "lost"


class Place(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Line:
    state: State
    place: Place


class Order(pydantic.BaseModel):
    total: Decimal = pydantic.Field(alias="sum")
    lines: list[Line]

    @pydantic.field_validator("total")
    @classmethod
    def add_tax(cls, total):
        return total * 2


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


def unfolded(moment):
    return moment.replace(fold=0)  # ISO 8601 cannot say it


ORDER = Order(sum=Decimal("1.50"), lines=[Line(State.LOST, Place(1, 2))])
LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.decimals()),
    *(st.dates(), st.datetimes().map(unfolded), st.times().map(unfolded), st.timedeltas(), st.uuids()),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["z", "a", "value", "mawl.type"]), inner)
        | st.dictionaries(st.integers(), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(VALUES)
def test_standard_values_come_back_with_the_same_repr(value):
    assert repr(Builder(()).value(json.decode(encode_typed(value)))) == repr(value)


def test_types_are_rebuilt_from_the_live_annotations_without_running_validators(shop):
    @mawl.tool
    def find() -> "dict[str, Order | None]":
        return {"z": ORDER, "a": None}

    before = shop.record(find)
    with replaying(RUN) as replay:
        after = find()

    assert (after, repr(after), replay.notes) == (before, repr(before), [])
    assert after["z"] is not ORDER


def test_a_class_that_no_annotation_leads_to_is_plain_data_and_the_report_says_so(shop):
    find = mawl.tool(name="find")(lambda: Place(1, 2))
    shop.record(find)

    with replaying(RUN) as replay:
        assert find() == {"x": 1, "y": 2}

    assert "find was given plain data in place of Place" in str(replay)


def test_a_stream_gives_its_items_and_then_its_error_or_value(shop):
    @mawl.tool
    def pages() -> "list[Place]":
        shop.ran.append("pages")
        yield Place(1, 2)
        return "done"

    @mawl.tool
    async def feed():
        shop.ran.append("feed")
        yield (1, 2)
        raise ConnectionResetError("gone")

    async def app():
        source = pages()
        seen = [next(source)]
        with pytest.raises(StopIteration, match="done"):
            next(source)
        seen.append(await anext(source := feed()))
        with pytest.raises(ConnectionResetError, match="gone"):
            await anext(source)
        return repr(seen)

    before = shop.record(lambda: asyncio.run(app()))
    with replaying(RUN):
        assert asyncio.run(app()) == before == "[Place(x=1, y=2), (1, 2)]"
    assert shop.ran == []


def test_an_abandoned_stream_replays_as_far_as_it_was_read(shop):
    @mawl.tool
    def pages():
        yield from range(5)

    shop.record(lambda: next(pages()))

    with replaying(RUN):
        assert next(pages()) == 0
    with diverging("read further"):
        list(pages())


@pytest.mark.parametrize(
    "error", [KeyError("B"), Declined(code=51), FileNotFoundError(2, "No such file", "a.txt")], ids=repr
)
def test_an_error_comes_back_with_its_class_message_and_attributes(shop, error):
    @mawl.tool
    def charge():
        raise error

    with recording(), pytest.raises(type(error)):
        charge()
    with replaying(RUN), pytest.raises(type(error)) as raised:
        charge()

    assert raised.value is not error
    assert (str(raised.value), raised.value.args, vars(raised.value)) == (str(error), error.args, vars(error))


def test_nothing_that_a_trace_names_is_imported_or_called(shop):
    class Trap(LookupError):
        def __init__(self):
            shop.ran.append("constructor")

    def raising(error):
        raise error

    named = type("Boom", (Trap,), {"__module__": "this"})
    call = mawl.tool(name="call")(lambda n: raising(named()) if n else {"a": Place("touch pwned", 0)})
    with recording(), pytest.raises(Trap):
        call(0), call(1)
    shop.ran.clear()
    Path(RUN).write_text(Path(RUN).read_text().replace("Place", "os.system").replace("Boom", "Other"))

    with replaying(RUN):
        assert call(0) == {"a": {"x": "touch pwned", "y": 0}}
        with pytest.raises(Trap) as raised:
            call(1)

    assert (type(raised.value).__name__, shop.ran) == ("Other", [])
    assert "this" not in sys.modules


def test_a_call_that_timed_out_times_out_again(shop):
    @mawl.tool
    async def slow():
        shop.ran.append("slow")
        await asyncio.sleep(30)

    async def app():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(), 0.02)

    shop.record(lambda: asyncio.run(app()))
    with replaying(RUN):
        asyncio.run(app())
    assert shop.ran == []


@pytest.mark.parametrize(
    "rule", [deny(tool="pay"), deny(tool="pay", effect="approve")], ids=["denied", "refused"]
)
def test_a_denial_replays_with_no_policy_and_shows_in_the_new_trace(shop, rule):
    with (
        recording(policy=policy(rules=[rule]), approver=lambda _: False),
        pytest.raises(mawl.PolicyDenied) as first,
    ):
        shop.pay(1)

    with mawl.instrument(out="again.jsonl"), replaying(RUN), pytest.raises(mawl.PolicyDenied) as again:
        shop.pay(1)

    assert (str(again.value), shop.ran) == (str(first.value), [])
    (span,) = read_spans(Path("again.jsonl"))
    assert (span["mawl.policy.decision"], span["error.type"]) == (rule["effect"], "policy_denied")


def test_a_policy_that_no_longer_denies_a_call_is_a_divergence(shop):
    with recording(policy=policy(rules=[deny(tool="pay")])), pytest.raises(mawl.PolicyDenied):
        shop.pay(1)

    with mawl.instrument(policy()), diverging("now lets it through"):
        shop.pay(1)
    assert shop.ran == []


@pytest.mark.parametrize(("effect", "said"), [("deny", "is now denied"), ("approve", "needs an approval")])
def test_a_policy_that_now_holds_a_call_back_is_a_divergence(shop, effect, said):
    shop.record(lambda: shop.pay(1))

    stricter = policy(rules=[deny(tool="pay", effect=effect)])
    with mawl.instrument(stricter, approver=shop.ran.append), diverging(said):
        shop.pay(1)
    assert shop.ran == []


def test_a_served_tool_needs_no_secret(shop):
    granting = policy(tools={"pay": {"secrets": ["BANK"]}})
    shop.record(lambda: shop.pay("secret://BANK"), policy=granting, secrets={"BANK": "only-in-production"})

    with mawl.instrument(granting, secrets={}), replaying(RUN):
        assert shop.pay("secret://BANK") == "paid secret://BANK"
