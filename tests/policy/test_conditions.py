import dataclasses
import datetime
import enum
import posixpath
import uuid
from collections import defaultdict
from decimal import Decimal
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, ConfigDict

from mawl.policy.conditions import MISSING, OPERATORS, compile_conditions, compile_test, dig, number

NAN, INF = float("nan"), float("inf")


class Currency(enum.Enum):
    EUR = "EUR"


def table(operator, operand, met=(), unmet=(), undecided=()):
    answers = {True: met, False: unmet, None: undecided}
    return pytest.param(operator, operand, answers, id=f"{operator}-{operand}")


CASES = [
    table("eq", 500, [500, 500.0, Decimal("500.00")], [499], ["500", True, None, MISSING, NAN, [500]]),
    table("eq", True, [True], [False], [1, "true"]),
    table("eq", 1, undecided=[True]),
    table("eq", 99.9, [Decimal("99.90"), 99.9]),
    table("eq", "EUR", ["EUR", Currency.EUR], ["eur", "EUR "], [b"EUR", 1]),
    table("eq", "2030-01-02", [datetime.date(2030, 1, 2)]),
    table("eq", str(uuid.UUID(int=1)), [uuid.UUID(int=1)]),
    table("eq", None, [None], [0, "", False], [MISSING]),
    table("ne", 500, [1], [500], ["500", MISSING, NAN]),
    table("gt", 100, [100.01, 10**400], [100, -1], ["101", True, NAN, INF, Decimal("sNaN"), [101], None]),
    table("gt", 100.1, [Decimal("100.11")], [Decimal("100.10"), 100.1]),
    table("gte", Decimal("99.9"), [99.9, Decimal("99.9")], [99]),
    table("lt", 100, [99], [100], [-INF]),
    table("lte", 100, [100], [101], [MISSING]),
    table("in", ["a", "b"], ["a", ["a", "b"]], ["c", ("c",)], [["a", "c"], [], [["a"]], 1, {"a": 1}]),
    table("in", [1, "a"], [1.0], [2, "b"], [True]),
    table("not_in", ["a"], ["b", ["b", "c"]], ["a"], [["a", "b"], 5, MISSING]),
    table("glob", ["ord-*", "x"], ["ord-1", "x", ["ord-1", "x"]], ["Ord-1"], [1, ["ord-1", "y"]]),
    table("regex", r"ord-\d+", ["ord-1"], ["inv-1"], ["ord-1; rm", "ord-1\n", 7, "y" * 10_001]),
    table("regex", r"^SELECT ", ["SELECT 1"], ["DROP; SELECT 1"]),
    table("regex", r"^ord-\d+$", ["ord-1"], ["ord-1x"], ["ord-1\n"]),
    table("regex", r"5\$", undecided=["pay 5$ now"]),
    table("exists", True, [0, "", False, []], [MISSING, None]),
    table("exists", False, [MISSING, None], [0]),
    table(
        "host",
        "shop.example",
        met=[
            *("https://shop.example", "HTTPS://SHOP.Example.:8443/a?b#c", "https://u:p@shop.example/"),
            *("shop.example:80/a", "ann@shop.example", "Ann Lee <ann@Shop.example>", "mailto:a@shop.example"),
            *("a@shop.example, b@shop.example", ["a@shop.example"], AnyUrl("https://shop.example/a")),
        ],
        unmet=[
            *("https://shop.example@other.example/", "https://shop.example.other.example", "myshop.example"),
            *("https://other.example/shop.example", "https://other.example#@shop.example", "a.shop.example"),
            *("https://other.example?@shop.example", "shop.example@other.example", "https://10.0.0.1"),
        ],
        undecided=[
            *("https://shop.example\\@other.example", "https://other.example\\.shop.example", ""),
            *(
                "https://a@b@shop.example",
                "https://shop.exa\tmple",
                " https://shop.example",
                "//shop.example",
            ),
            *("https://sh%6fp.example", "https://\u017fhop.example", "https://shop\u3002example"),
            *("file://shop.example/etc", "https:shop.example", "https://shop.example\n"),
            *(
                "a@shop.example, b@other.example",
                "other.example/a@shop.example",
                "a%other.example@shop.example",
            ),
            *("b@other.example <a@shop.example>", "mailto:a@shop.example?cc=b@other.example"),
            ["a@shop.example", "b@other.example"],
        ],
    ),
    table("host", "*.shop.example", ["https://a.b.shop.example"], ["shop.example", "myshop.example"]),
    table(
        "host",
        ["10.0.0.0/8", "::1"],
        met=["http://10.1.2.3", "http://[::ffff:10.0.0.1]/", "http://[0:0::1]:80", "10.0.0.1."],
        unmet=["http://11.0.0.1", "http://10.0.0.1.other.example"],
        undecided=["http://10.1", "http://167772161", "http://0xa.0.0.1", "http://012.0.0.1"],
    ),
    table(
        "under",
        "/srv/data/",
        met=[
            "/srv/data",
            "/srv/data/a/../b",
            "//srv//data/./a",
            "/x/../srv/data/a",
            PurePosixPath("/srv/data/a"),
        ],
        unmet=["/srv/database", "/srv/data/../keys", "/srv", "/../srv"],
        undecided=[
            "data/a",
            "~/a",
            "/srv/data/..\\keys",
            "/srv/data/a\0",
            "/SRV/data/a",
            "file:///srv/data",
            "",
        ],
    ),
    table("under", "./out", ["out/a", "./out"], ["output", "out/../a"], ["../out/a", "/out/a", "$HOME/a"]),
    table("under", ["/a", "b"], ["/a/x", "b/x"], undecided=["/c"]),
    table(
        "under", "C:\\Data", ["c:/data/A"], ["C:\\Data\\..\\x", "D:\\Data"], ["\\Data", "C:\\Data\\.. \\x"]
    ),
]


@pytest.mark.parametrize(("operator", "operand", "answers"), CASES)
def test_operator(operator, operand, answers):
    test = compile_test(operator, operand)
    for expected, values in answers.items():
        assert [value for value in values if test(value) is not expected] == []
    assert operator == "exists" or test(MISSING) is None


@pytest.mark.parametrize(
    ("operator", "operand"),
    [
        *[("gt", operand) for operand in ("100", True, NAN, INF, None)],
        *[("eq", operand) for operand in ([1], {"a": 1}, NAN)],
        *[("in", operand) for operand in ("abc", [], [[1]])],
        *[("host", operand) for operand in ("https://a.example", "a.example:80", "*a.example", "10.*", "*")],
        *[("under", operand) for operand in ("~/a", "/a/*", "../a", "")],
        *[("regex", operand) for operand in ("(", "\bword", 5)],
        ("glob", []),
        ("exists", "true"),
    ],
)
def test_a_bad_operand_is_refused(operator, operand):
    with pytest.raises(ValueError, match=r"takes|compares|backspace"):
        compile_test(operator, operand)


def test_each_operator_on_each_path_is_one_condition():
    conditions = compile_conditions({"sum.args.a.b": {"gt": 1, "lt": 5}, "context.mcp.server": {"eq": "s"}})
    assert [(c.source, c.keys, c.test(7)) for c in conditions] == [
        ("sum", ("a", "b"), True),
        ("sum", ("a", "b"), False),
        ("context", ("mcp", "server"), None),
    ]


def test_dig_reads_data_and_nothing_else():
    class Line(BaseModel):
        model_config = ConfigDict(extra="allow")
        price: int

    @dataclasses.dataclass
    class Order:
        lines: list

        @property
        def total(self):
            raise AssertionError("a property ran")

    counts = defaultdict(int)
    root = {"order": Order([Line(price=5, note="x")]), "counts": counts, "text": "abc"}
    assert dig(root, ("order", "lines", "0", "price")) == 5
    assert dig(root, ("order", "lines", "0", "note")) == "x"
    for path in (
        "order.total",
        "order.lines.1",
        "order.lines.-1",
        "order.__class__",
        "counts.a",
        "text.0",
        "a.b",
    ):
        assert dig(root, tuple(path.split("."))) is MISSING
    assert not counts


def test_number():
    assert [number(value) for value in (1, 1.5, Decimal(2))] == [1, 1.5, 2]
    assert {number(value) for value in (True, "1", NAN, INF, Decimal("NaN"), None, 1j)} == {None}


OPERANDS = {
    "in": [1, "a"],
    "not_in": [1, "a"],
    "exists": True,
    **dict.fromkeys(("gt", "gte", "lt", "lte"), 1),
}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.decimals() | st.text() | st.binary()


@given(SCALARS | st.lists(SCALARS) | st.dictionaries(st.text(), SCALARS))
def test_no_value_makes_an_operator_raise(value):
    for operator in OPERATORS:
        assert compile_test(operator, OPERANDS.get(operator, "a"))(value) in (True, False, None)


@given(st.lists(st.sampled_from(["a.example", "b.example", *"@:/\\?#. 8"]), min_size=1, max_size=5))
def test_a_decided_host_is_the_one_that_two_url_parsers_see(parts):
    url = "https://" + "".join(parts)
    answer = compile_test("host", "a.example")(url)
    if answer is not None:
        assert (urlsplit(url).hostname.removesuffix(".") == "a.example") is answer
        assert (AnyUrl(url).host.removesuffix(".") == "a.example") is answer


@given(st.lists(st.sampled_from(["srv", "srv2", "..", ".", ""]), max_size=6))
def test_under_agrees_with_the_common_path(names):
    path = "/" + "/".join(names)
    inside = posixpath.commonpath([posixpath.normpath(path), "/srv"]) == "/srv"
    assert compile_test("under", "/srv")(path) is inside
