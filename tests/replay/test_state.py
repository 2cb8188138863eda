"""What a served tool wrote to its framework's state comes back, or the replay says why not."""

import asyncio
import enum
import hashlib
import io
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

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


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 0, 2), (2, 0, 1), (0, 2, 1)], ids=str)
def test_writes_that_did_not_overlap_end_as_they_did_in_any_order(order):
    """As those of concurrent runs do, which no longer wait for a model."""

    def change(basket, number):
        basket.notes.setdefault("seen", []).append(number)
        basket.items.append(number)
        basket.customer.visits += 1

    def app(order):
        basket = Basket()
        for number in order:
            gate.run(Use("shop", {"number": number}, basket=basket), lambda: change(basket, number))  # noqa: B023
        return basket

    with recording():
        basket = app(range(3))
    with replaying(RUN):
        assert app(order) == basket


def test_a_write_with_no_place_in_todays_state_fails_the_replay():
    with recording():
        shopped(lambda basket: basket.notes.update(new=1))

    with diverging("shop wrote `notes.new` to the context.*no such place"):
        gate.run(Use("shop", {"number": 0}, basket={}), pytest.fail)


def test_what_a_tool_wrote_to_its_arguments_comes_back():
    ran = []

    @mawl.tool
    def add(basket, lines, tags, item):
        ran.append(item)
        basket.customer.visits += 1
        lines.append(item)
        tags.add(item)

    def app():
        add(*(given := (Basket(), [], set())), "lamp")
        return given

    with recording():
        given = app()
    with replaying(RUN):
        assert app() == given
    assert (given[1:], ran) == ((["lamp"], {"lamp"}), ["lamp"])


def record_without_writes(app):
    """As the last release did."""
    Path(RUN).unlink(missing_ok=True)
    with recording():
        app()
    text = Path(RUN).read_text().replace(r"\"version\":4", r"\"version\":1")
    Path(RUN).write_text(text.replace(r"\"wrote\"", r"\"unknown\""))


def test_a_recording_without_writes_says_so_and_fails_if_the_answer_shows_it():
    def app(tells):
        return mawl.agent(name="clerk")(lambda: tells(shopped(choosing("lamp"))))

    record_without_writes(app(bool))
    with replaying(RUN) as replay:
        app(bool)()
    assert "What shop wrote to the context may be lost" in replay.notes[0]

    record_without_writes(clerk := app(lambda basket: basket.chosen))
    for mode in "exact", "tool-rerun":
        with diverging("(?s)clerk gave another answer.*earlier mawl", mode):
            clerk()


def test_it_fails_too_if_the_tools_source_is_sure_to_write(monkeypatch):
    def book(run):
        run.context.customer.visits += 1
        run.context.tags.add("booked")
        run.context.chosen.update(b"a library's object")
        if run.context.notes:
            return
        run.context.items.append("perhaps")

    def app():
        basket = Basket(chosen=hashlib.sha256())
        gate.run(Use("book", {}, basket=basket), lambda: book(SimpleNamespace(context=basket)))

    monkeypatch.setattr(Use, "code", lambda _: [book])
    record_without_writes(app)

    with diverging("(?s)book writes `customer.visits` to the context.*--ignore visits.*--ignore tags"):
        app()
    with replaying(RUN, ignore=["visits", "tags"]):
        app()


def test_a_hooks_write_that_was_taken_for_an_overlapping_calls_is_not_made_twice_unnoticed():
    @mawl.agent
    async def clerk():
        async def shop(name):
            basket.customer.visits += 1  # as a hook would, before each call
            await gate.arun(Use(name, {}, basket=basket), lambda: asyncio.sleep(0))

        await asyncio.gather(shop("first"), shop("second"))

    basket = Basket()
    with recording():
        asyncio.run(clerk())

    basket = Basket()
    with diverging(r"(?s)clerk left another `customer.visits` in the context.*--ignore visits.*3"):
        asyncio.run(clerk())


def test_a_value_that_is_replaced_with_a_longer_one_at_each_turn_is_stored_once():
    def app():
        def note(turn):
            basket.items = [*basket.items, " ".join(f"note{turn}x{n}" for n in range(200))]

        basket = Basket()
        for turn in range(20):
            gate.run(Use("shop", {}, basket=basket), lambda: note(turn))  # noqa: B023
        return basket

    with recording():
        basket = app()
    with replaying(RUN):
        assert app() == basket
    assert Path(RUN).read_text().count("note9x100") == 1


def test_a_set_or_a_file_is_changed_in_place_for_whoever_else_holds_it():
    def app(write):
        held = {"tags": set(), "letter": io.StringIO(), "raw": bytearray()}
        gate.run(Use("shop", {}, basket=dict(held)), lambda: write(**held) and None)
        return held["tags"], held["letter"].getvalue(), held["raw"]

    with recording():
        app(lambda tags, letter, raw: [tags.add("vip"), letter.write("Dear Ann"), raw.append(255)])
    with replaying(RUN):
        assert app(pytest.fail) == ({"vip"}, "Dear Ann", b"\xff")
