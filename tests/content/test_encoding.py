import collections
import dataclasses
import datetime
import enum
import functools
import json
import pathlib
import sys
import types
import uuid
from decimal import Decimal

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.content import encode, encoding, is_cut, plain, strings

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4),
    max_leaves=10,
)


def read(value):
    return json.loads(encode(value))


@pytest.fixture
def small_limit(monkeypatch):
    """The real limit is 262,144 items. A thousand show the same behaviour sooner."""
    for module in (plain, encoding):
        monkeypatch.setattr(module, "MAX_SIZE", 1000 * plain.ITEM_COST)
    return plain.MAX_SIZE


def backwards(value):
    if isinstance(value, dict):
        return collections.OrderedDict((key, backwards(item)) for key, item in reversed(value.items()))
    return tuple(map(backwards, value)) if isinstance(value, list) else value


@given(json_values)
def test_json_survives_and_gives_the_same_bytes_in_any_key_order_or_container(value):
    assert read(value) == value
    assert encode(backwards(value)) == encode(value)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(slots=True)
class Line:
    sku: str
    count: int = 1
    unset: int = dataclasses.field(init=False)


class Order(pydantic.BaseModel, extra="allow"):
    id: int
    lines: list[dict] = []

    @pydantic.computed_field
    @property
    def total(self) -> int:
        raise AssertionError("a property was run")

    @functools.cached_property
    def cached(self):
        return "cached"


class Parcel(msgspec.Struct):
    weight: float


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Colour.RED, "red"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (Line("a"), {"sku": "a", "count": 1}),
        (dataclasses.make_dataclass("Nothing", [])(), {}),
        (Order(id=1, note="x"), {"id": 1, "lines": [], "note": "x"}),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (Parcel(1.5), {"weight": 1.5}),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (types.SimpleNamespace(a=1), {"a": 1}),
        (types.MappingProxyType({"a": 1}), {"a": 1}),
        (collections.deque([1]), [1]),
        ({"b", "a", 1}, ["a", "b", 1]),
        (b"caf\xc3\xa9 \xff", "café \\xff"),
        (memoryview(b"ab"), "ab"),
        ("lone \ud800", "lone \\ud800"),
        ({"\udc80": 1}, {"\\udc80": 1}),
        (Decimal("100.50"), 100.5),
        (Decimal("NaN"), "NaN"),
        (Decimal("1e999999"), "1E+999999"),
        (datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.UTC), "2026-01-02T03:00:00+00:00"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (pathlib.PurePosixPath("/a/b"), "/a/b"),
        (pydantic.AnyUrl("https://example.com/a"), "https://example.com/a"),
        (KeyError("k"), {"type": "KeyError", "args": ["k"]}),
        ({1: "a", (1, 2): "b", None: "c"}, {"1": "a", "[1,2]": "b", "null": "c"}),
        pytest.param(2**20000, hex(2**20000), id="vast-integer"),
    ],
)
def test_values_are_written_by_value(value, expected):
    assert read(value) == expected
    assert read({"nested": [value]}) == {"nested": [expected]}


def test_a_cached_property_does_not_change_a_model():
    order = Order(id=1)
    assert order.cached
    assert encode(order) == encode(Order(id=1))


def test_decimals_keep_every_digit_and_equal_ones_look_equal():
    assert encode(Decimal("0.1234567890123456789012345678901234")) == b"0.1234567890123456789012345678901234"
    assert encode(Decimal("100.00")) == encode(Decimal("1e2")) == b"100"


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": x}, lambda x: [[1.5, x]], Parcel])
def test_nan_and_the_infinities_differ_from_null_and_from_each_other(wrap):
    assert len({encode(wrap(x)) for x in (None, float("nan"), float("inf"), float("-inf"))}) == 4


def test_keys_that_are_spelled_alike_are_all_kept():
    assert sorted(read({1: "a", "1": "b"}).values()) == ["a", "b"]
    assert encode({1: "a", "1": "b"}) == encode({"1": "b", 1: "a"})


def test_iterators_are_not_consumed_and_generators_are_not_started():
    ran = []

    def generator():
        ran.append("generator")
        yield 1

    class Query:
        def __iter__(self):
            ran.append("query")
            return iter(())

        def __repr__(self):
            return repr(list(self))

    class LazyList(list):
        def __iter__(self):
            ran.append("list")
            return iter(())

    class Proxy:
        @property
        def __class__(self):
            ran.append("proxy")
            return dict

    numbers = iter([1, 2])
    value = [generator(), numbers, Query(), LazyList([1]), Proxy(), range(10**18)]
    encode(value)
    list(strings(value))
    assert ran == []
    assert list(numbers) == [1, 2]


class Client:
    def __repr__(self):
        return "<Client>"


class Broken:
    def __repr__(self):
        raise RuntimeError("canary")

    def __getattr__(self, name):
        raise RuntimeError("canary")


class Endless:
    def __repr__(self):
        return repr(self)


@pytest.mark.parametrize("make", [object, Client, Broken, Endless, lambda: pydantic.SecretStr("canary")])
def test_opaque_objects_differ_even_when_one_takes_the_address_of_the_last(make):
    encoded = {encode(make()) for _ in range(5)}
    assert len(encoded) == 5
    assert not any(b"canary" in data for data in encoded)


def test_an_opaque_object_equals_itself_and_is_not_kept_alive():
    client, before = Client(), len(plain._identities)
    assert encode(client) == encode(client)
    assert "<Client>" in read(client)
    del client
    assert len(plain._identities) <= before


def test_an_object_with_equality_and_a_full_repr_goes_by_that_repr():
    class Money:
        def __init__(self, cents):
            self.cents = cents

        def __eq__(self, other):
            return self.cents == other.cents

        def __repr__(self):
            return f"Money({self.cents})"

    assert read(Money(5)) == "Money(5)"


def test_a_cycle_is_marked_and_a_shared_part_is_not():
    shared = [1]
    value = {"a": shared, "b": shared}
    value["self"] = value
    assert read(value) == {"a": [1], "b": [1], "self": "<cycle>"}


def test_deep_nesting_is_cut():
    value = functools.reduce(lambda inner, _: [inner], range(20_000), [])
    assert is_cut(encode(value).decode())


@pytest.mark.parametrize(
    "make",
    [
        lambda: functools.reduce(lambda inner, _: [inner, inner], range(60), [0]),
        lambda: [[0] * 100_000] * 100_000,
        lambda: ["x" * 50_000] * 900,
        lambda: [{"k" * 50_000: 1}] * 400,
        lambda: dict.fromkeys(range(10_000)),
        lambda: set(range(10_000)),
        lambda: "x" * 200_000,
        lambda: b"x" * 200_000,
    ],
)
def test_work_and_output_are_bounded_and_what_was_not_read_never_looks_equal(make, small_limit):
    value, calls = make(), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        data = encode(value)
    finally:
        sys.setprofile(None)
    assert len(calls) < 40_000
    assert len(data) < 2 * small_limit
    assert is_cut(data.decode())
    assert data != encode(value)
    assert len(list(strings(value))) < 2000


def test_ten_megabytes_are_read_to_the_last_byte():
    text = "x" * 10_000_000
    assert encode({"body": text + "a"}) == b'{"body":"%sa"}' % text.encode()


def test_a_container_that_changes_while_it_is_read_does_not_raise():
    class Meddler:
        def __repr__(self):
            queue.append(1)
            return "meddler"

    queue = collections.deque([Meddler(), 2])
    assert read([queue, "after"])[1] == "after"


def test_strings_gives_the_text_leaves_in_order():
    assert list(strings({"a": "one", "b": [2, Line("two"), b"three"], "c": None})) == ["one", "two", "three"]
