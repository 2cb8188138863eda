import json
import tracemalloc
from contextlib import suppress
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from mawl.proxy import messages
from mawl.proxy.framing import Events, Lines, Oversize

CUTS = st.lists(st.integers(0, 200), max_size=6)
KEYS = st.sampled_from(["jsonrpc", "id", "method", "params", "result", "error", "name", "code", "Name", "x"])
PLAIN = st.none() | st.integers() | st.floats() | st.sampled_from(["2.0", "tools/call", "tasks/get", ""])
VALUES = st.recursive(
    PLAIN, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6
)


def fed(reader, data, cuts):
    return [one for a, b in pairwise([0, *sorted(cuts), None]) for one in reader.feed(data[a:b])]


@given(st.lists(st.binary(max_size=40).map(lambda line: line.replace(b"\n", b""))), CUTS)
def test_lines_are_the_same_however_they_arrive(lines, cuts):
    found = fed(Lines(20), b"".join(line + b"\n" for line in lines), cuts)
    assert found == lines
    assert [isinstance(line, Oversize) for line in found] == [len(line) > 20 for line in lines]


@given(st.sampled_from([b"\n", b"\r\n"]), CUTS)
def test_events_are_the_same_however_they_arrive(ending, cuts):
    stream = b': ping\n\nid: 1\ndata:\nretry: 50\n\nevent: other\ndata: 0\n\ndata: {"a":\ndata:1}\nid: 2\n\n'
    stream += b"event: message\ndata: [2]\n\nid: 3\ndata: [3"
    events = Events(100)
    assert list(map(json.loads, fed(events, stream.replace(b"\n", ending), cuts))) == [{"a": 1}, [2]]
    assert (events.last_id, events.retry_seconds) == (b"2", 0.05)


def test_an_endless_line_takes_no_more_memory_than_the_limit():
    events, chunk = Events(2**20), b"x" * 2**16
    tracemalloc.start()
    found = [one for part in (b"data: ", *[chunk] * 500, b"\n\n") for one in events.feed(part)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2**20
    assert list(map(type, found)) == [Oversize]


@given(st.dictionaries(KEYS, VALUES), st.just(b"") | st.binary(max_size=2), st.integers(0, 80))
def test_a_message_is_refused_or_encodes_to_what_was_read(fields, damage, at):
    data = json.dumps(fields | {"jsonrpc": "2.0"}).encode()
    with suppress(messages.Invalid):
        message = messages.check(messages.parse(data[:at] + damage + data[at:], 2**20))
        if "method" in message:
            messages.check_request(message)
        assert json.loads(messages.encode(message)) == message
