"""Protected texts are found by their hashes exactly where a plain search finds them."""

import re

from hypothesis import given
from hypothesis import strategies as st

from mawl.context.marks import Marks
from mawl.state import Holder

# Few letters, so that texts overlap and share their ends.
TEXTS = st.lists(st.text("ab", min_size=6, max_size=9).map(str.encode), max_size=40, unique=True)


@given(TEXTS, st.text("ab", max_size=60).map(str.encode), st.binary(max_size=32))
def test_each_occurrence_is_found_and_nothing_else(texts, data, key):
    marks = Marks(key)
    for text in texts:
        marks.add(marks.make(text, Holder(text.decode(), "protected", "clerk")))

    found = {(start, end, holder.name) for start, end, holders in marks.find(data) for holder in holders}
    assert found == {
        (match.start(), match.start() + len(text), text.decode())
        for text in texts
        for match in re.finditer(b"(?=%b)" % text, data)
    }


def test_a_mark_depends_on_the_key():
    holder = Holder("card", "protected", "clerk")
    one, other = (Marks(key).make(b"4929-1111-2222-3333", holder) for key in (b"one", b"other"))
    assert not {one.head, one.tail, one.digest} & {other.head, other.tail, other.digest}
