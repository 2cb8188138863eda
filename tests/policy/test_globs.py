import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.policy.globs import covers, escape, is_glob, matcher, overlaps


@pytest.mark.parametrize(
    ("patterns", "name", "expected"),
    [
        ("lookup_*", "lookup_order", True),
        ("lookup_*", "Lookup_order", False),
        ("lookup", "lookup_order", False),
        ("*_order", "lookup_order\n", False),
        ("send_*", "send_\nrefund", True),
        ("a.b", "axb", False),
        ("v?", "v12", False),
        ("v[12]", "v2", True),
        ("http://[::1]/mcp", "http://[::1]/mcp", True),
        (["a", "b*"], "bc", True),
        (["a*x", "b"], "ab", False),
        ([], "", False),
    ],
)
def test_a_pattern_matches_whole_names(patterns, name, expected):
    assert matcher(patterns)(name) is expected


def test_many_stars_do_not_backtrack_without_end():
    assert not matcher("*a" * 40 + "*b")("a" * 5000)


def test_is_glob():
    assert [is_glob(pattern) for pattern in ("a*", "a?", "a[b]", "a.b-c")] == [True, True, True, False]


@given(st.text("ab*?[]!-\\", max_size=6), st.text("ab", max_size=4))
def test_an_escaped_name_matches_only_itself(name, other):
    matches = matcher(escape(name))
    assert matches(name)
    assert matches(other) == (other == name)


PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]"]), min_size=1, max_size=3).map("".join)
NAMES = ["".join(letters) for length in range(5) for letters in itertools.product("abc", repeat=length)]


@given(PATTERNS, PATTERNS)
def test_covers_is_never_a_false_yes_and_overlaps_never_a_false_no(one, other):
    ours, theirs = set(filter(matcher(one), NAMES)), set(filter(matcher(other), NAMES))
    assert not covers(one, other) or theirs <= ours
    assert overlaps(one, other) or not ours & theirs
