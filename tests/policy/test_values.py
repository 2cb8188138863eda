"""A rule holds however a value is spelt: through a link, with escapes, or so that it is slow to match."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mawl
from mawl.evaluation.preview import preview
from mawl.policy import regexes
from mawl.policy.conditions import compile_conditions, compile_test
from mawl.policy.uncertain import off_this_disk
from mawl.traces import Reader

# The `regex` package reads most of these otherwise than Python does.
PATTERNS = [
    *(r"/{id}", r"a{e<=1}", r"[[:alpha:]]", r"[a&&b]", r"\w+", r"[^\W\d]+", r"\s", r"a\b.", r"\B", r"a{,2}$"),
    *(r"(?i)[a-z]+", r"(?i)ß", r"(?ai)\w|k", r"(?m)^a$", r"(?s:.).", "(?x) a # [\n b", r"(a)?(?(1)b|i)"),
    *(r"(?i)(a)\1", r"(?<!a)b(?=a)", r"(?>a*)a|b*+a+?", r"(?P<x>[ab])(?P=x)\Z"),
]
TEXTS = st.lists(st.sampled_from([*"abAi/:]&\n \x1cß²\u0131\u0301\u212a", "{id}", "ss"]), max_size=4).map(
    "".join
)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_regex_means_what_it_does_in_python():
    tests = [(re.compile(pattern), compile_test("regex", pattern)) for pattern in PATTERNS]

    @given(TEXTS)
    def agree(text):
        for python, test in tests:
            assert (test(text) is False) == (python.search(text) is None), python
            assert test(text) is True or not python.fullmatch(text), python

    agree()


def test_a_regex_that_runs_out_of_time_is_undecided_and_a_list_shares_the_limit(monkeypatch):
    monkeypatch.setattr(regexes, "SECONDS", 0.02)
    test, slow = compile_test("regex", r"^(\w+\s?)+$"), "ab" * 4000 + "!"

    assert [test("lost parcel"), test("!"), test(slow), test([slow] * 50_000)] == [True, False, None, None]


@pytest.fixture
def disk(tmp_path):
    """`docs` and `keys`, with links each way."""
    for name in ("docs/old", "keys/deep", "public"):
        Path(name).mkdir(parents=True)
    links = {"docs/out": "keys", "docs/deep": "keys/deep", "docs/new": "keys/new", "docs/same": "docs/old"}
    for link, target in {**links, "public/in": "docs", "alias": "docs", "docs/loop": "docs/loop"}.items():
        Path(link).symlink_to(tmp_path / target)
    return tmp_path


@pytest.mark.parametrize(
    ("folders", "path", "answer"),
    [
        (["docs"], "docs/not/yet", True),
        (["docs"], "docs/same/a", True),
        (["docs"], "keys/a", False),
        (["docs"], "docs/out/a", None),
        (["docs"], "docs/new", None),
        (["docs"], "docs/deep/../a", None),
        (["docs"], "docs/none/../out/a", None),
        (["docs"], "docs/loop/a", None),
        (["docs"], "public/in/a", None),
        (["alias"], "alias/a", True),
        (["alias"], "docs/a", True),
        (["docs", "keys"], "docs/out/a", True),
    ],
)
def test_under_is_undecided_if_a_link_leads_in_or_out(disk, folders, path, answer):
    assert compile_test("under", [f"{disk}/{name}" for name in folders])(f"{disk}/{path}") is answer


def test_a_relative_folder_is_looked_for_in_the_working_one(disk):
    test = compile_test("under", "docs")

    assert [test("docs/a"), test("docs/out/a")] == [True, None]
    with off_this_disk():
        assert test("docs/out/a") is True


def test_links_are_followed_where_blocking_calls_are_forbidden(disk, monkeypatch):
    lstat, test = os.lstat, compile_test("under", f"{disk}/docs")

    def detected(*args, **kwargs):
        assert asyncio._get_running_loop() is None
        return lstat(*args, **kwargs)

    async def decide():
        with monkeypatch.context() as patch:
            patch.setattr(os, "lstat", detected)
            answers = test(f"{disk}/docs/a"), test(f"{disk}/docs/out/a")
        return answers, asyncio.get_running_loop().is_running()

    assert asyncio.run(decide()) == ((True, None), True)


def test_a_link_is_refused_live_and_a_preview_does_not_depend_on_todays_disk(disk, traced):
    rule = {"id": "docs", "effect": "allow", "tool": "read", "when": {"args.path": {"under": f"{disk}/docs"}}}
    traced(default="deny", rules=[rule], capture="content")
    read = mawl.tool(name="read")(lambda path: path)
    read(f"{disk}/docs/a")
    Path("docs/a").symlink_to(disk / "keys/a")
    mawl.flush()

    found = preview(mawl.Policy.model_validate({"version": 1, "rules": [rule]}), Reader([traced.path]))
    assert found.verdicts == {"allow": 1}
    with pytest.raises(mawl.PolicyDenied):
        read(f"{disk}/docs/a")


@pytest.mark.parametrize(
    ("operator", "operand", "uri", "answer"),
    [
        ("glob", "mail://in/hr@x/*", "mail://in/hr%40x/1", True),
        ("glob", "mail://in/hr%40x/*", "mail://in/%68r@x/1", True),
        ("glob", "mail://in/hr@x/*", "mail://in/it%40x/1", False),
        ("glob", "mail://in/hr@x/*", "mail://in/hr%2540x/1", None),
        ("glob", "mail://in/hr/*", "MAIL://IN/hr/1", None),
        ("glob", "file:///docs/*", "file:///docs/a%2Fb", True),
        ("glob", "file:///docs/*", "file:///docs/", True),
        ("glob", "file:///docs/*", "file:///docs/%2e%2e/keys", None),
        ("glob", "file:///docs/*", "file:///docs%2Fa", None),
        ("glob", "users://*/pay", "users://1/pay?a=b", None),
        ("glob", "find://all?q=*", "find://all?q=a%20b", True),
        ("glob", "a://b/%2A", "a://b/c", False),
        ("glob", "a://b/%2A%5B", "a://b/*[", True),
        ("eq", "config://keys", "config://keys\n", None),
        ("not_in", ["a://b/c d"], "a://b/c%20d", False),
        ("regex", "a://b/[^@]+", "a://b/c%40d", None),
        ("regex", r"a://b\?q=\d", "a://b?q=1", True),
        ("eq", "50%25", "50%", False),
    ],
)
def test_a_uri_is_decided_only_if_each_reading_agrees(operator, operand, uri, answer):
    (condition,) = compile_conditions({"args.uri": {operator: operand}})

    assert condition.test(uri) is answer
