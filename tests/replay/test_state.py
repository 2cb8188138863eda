"""What a served tool wrote to its framework's state comes back, or the replay says why not."""

import asyncio
import enum
import io
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

import mawl
from mawl import gate
from mawl.replay import replaying
from support.replays import RUN, diverging, recording


class Size(enum.Enum):
    SMALL = 1


class Customer(pydantic.BaseModel):
    name: str = "Ann"
    visits: int = 0


class Coupon:
    def __init__(self, code):
        self.code = code

    def __eq__(self, other):
        return vars(self) == vars(other)


@dataclass(slots=True)
class Basket:
    items: list = field(default_factory=lambda: [{"name": "pen"}, {"name": "ink"}])
    customer: Customer = field(default_factory=Customer)
    tags: set = field(default_factory=set)
    notes: dict = field(default_factory=lambda: {"old": 1})
    chosen: object = None


@dataclass(eq=False)
class Use(gate.ToolCall):
    basket: object = None

    def state(self):
        return [gate.State("the context", self.basket)]

    def types(self):
        return [shopped]


def shopped(*changes):
    basket = Basket()
    for number, change in enumerate(changes):
        gate.run(Use("shop", {"number": number}, basket=basket), lambda: change(basket) and None)  # noqa: B023
    return basket


def choosing(value):
    return lambda basket: setattr(basket, "chosen", value(basket) if callable(value) else value)


CHANGES = {
    "added": [lambda b: b.items.extend([Decimal("1.50"), Customer(name="Bob"), Coupon("X"), (1, b"\xff")])],
    "removed": [lambda b: b.items.pop(0), lambda b: b.notes.pop("old"), lambda b: b.items.clear()],
    "reordered": [lambda b: b.items.reverse()],
    "nested": [lambda b: setattr(b.customer, "visits", 2), lambda b: b.tags.add("vip")],
    "keys": [lambda b: b.notes.update({Size.SMALL: {(1, 2): 3, 4: 5}})],
    "shared": [choosing(lambda b: b.items[1]), lambda b: b.chosen.update(count=2)],
}


@pytest.mark.parametrize("changes", CHANGES.values(), ids=list(CHANGES))
def test_each_kind_of_change_is_made_again(changes):
    with recording():
        basket = shopped(*changes)

    with replaying(RUN):
        assert shopped(*[pytest.fail] * len(changes)) == basket != Basket()


def test_a_tool_that_wrote_and_then_failed_has_still_written():
    def app():
        def fail():
            basket.tags.add("tried")
            raise LookupError("sold out")

        with pytest.raises(LookupError):
            gate.run(Use("shop", {}, basket=(basket := Basket())), fail)
        return basket.tags

    with recording():
        app()
    with replaying(RUN):
        assert app() == {"tried"}


def test_parallel_writes_end_as_they_did_though_they_are_served_in_another_order():
    async def app():
        async def shop(name, waits):
            basket.chosen = name
            for _ in range(waits):
                await asyncio.sleep(0)
            basket.items.append(name)
            basket.chosen = None

        basket = Basket()
        calls = [
            (Use(name, {}, basket=basket), lambda n=name, w=waits: shop(n, w)) for name, waits in waiting
        ]
        await asyncio.gather(*(gate.arun(*call) for call in calls))
        return basket

    waiting = ("slow", 9), ("quick", 1), ("middling", 5)
    with recording():
        basket = asyncio.run(app())

    with replaying(RUN):
        assert asyncio.run(app()) == basket
    assert basket.items[2:] == ["quick", "middling", "slow"]


@pytest.mark.parametrize(
    ("value", "why"), [(io.StringIO(), "rebuild its StringIO"), ({"api_key": "hunter2-hunter2"}, "redacted")]
)
def test_what_cannot_be_restored_is_named_and_can_be_ignored(value, why):
    with recording():
        shopped(choosing(value))

    with diverging(f"shop wrote `chosen` to the context.*{why}.*--ignore chosen"):
        shopped(pytest.fail)
    with replaying(RUN, ignore=["chosen"]):
        shopped(pytest.fail)
    assert "hunter2" not in Path(RUN).read_text()


def test_state_is_not_looked_at_unless_a_replay_is_being_recorded(monkeypatch):
    monkeypatch.setattr(Use, "state", pytest.fail)
    with mawl.instrument(out=RUN, capture="content"):
        assert shopped(choosing(1)).chosen == 1
