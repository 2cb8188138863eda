"""Make a value fit a number of bytes, and mark what was left out."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from mawl.content import raw
from mawl.content.markers import cut

# The least room in which any value can be shown: brackets around a marker.
MIN_ROOM = 64
_MARKER_ROOM = 40
_LEAST_SHARE = 512  # below this, fewer whole items say more than many stubs
Cuts = dict[bytes, tuple[int, bytes]]  # by a value: the room that it was last cut to, and the result


def fit_text(data: bytes, room: int) -> bytes:
    if len(data) <= room:
        return data
    end = _character_start(data, room - _MARKER_ROOM)
    return data[:end] + _marker(len(data) - end)


def fit_json(data: bytes, room: int) -> bytes:
    """Valid JSON of the same shape. The longest parts give way first, so small fields survive a huge one."""
    if len(data) <= room:
        return data
    if data.startswith(b'"'):
        end = _escape_start(data, _character_start(data, room - _MARKER_ROOM))
        return b'%s%s"' % (data[:end], _marker(len(data) - end - 1))
    if data.startswith(b"["):
        elements = raw.elements(data)
        return array_of_first(fit_items(elements, room, {}), len(elements))
    if data.startswith(b"{"):
        members = raw.members(data)
        overheads = [len(raw.string(name)) + 2 for name in members]
        shown = dict(zip(members, _fit_all(list(members.values()), overheads, room, {}), strict=False))
        if len(shown) < len(members):
            shown[cut(f"{len(members) - len(shown)} more items")] = b"null"
        return raw.object_of(shown)
    return b'"%s"' % _marker(len(data))


def first_items(array: bytes, room: int) -> bytes | None:
    """As many whole items as fit, if all are too short to be worth cutting."""
    elements = raw.views(array)
    sizes = list(map(len, elements))
    if max(sizes) > min(_LEAST_SHARE, room // 2):
        return None
    ends = list(accumulate(sizes))
    kept = bisect_right(range(len(ends)), room - _MARKER_ROOM, key=lambda at: ends[at] + at + 1)
    return array_of_first(elements[:kept], len(elements))


def array_of_first(kept: Sequence[bytes | raw.View], total: int) -> bytes:
    more = [raw.string(cut(f"{total - len(kept)} more items"))] if len(kept) < total else []
    return raw.array_of([*kept, *more])


def fit_items(elements: list[bytes], room: int, cuts: Cuts) -> list[bytes]:
    """What an array shows of its elements. Once it leaves one out, later ones change nothing.

    Pass the same `cuts` for an array that grows, and none is cut twice.
    """
    if sum(map(len, elements)) + len(elements) + 1 <= room:
        return elements
    return _fit_all(elements, [1] * len(elements), room, cuts)


def _fit_all(values: list[bytes], overheads: list[int], room: int, cuts: Cuts) -> list[bytes]:
    """As many of the values as fit, in order, each cut to a fair share of the room."""
    room -= _MARKER_ROOM
    share = max(_fair_share(list(map(len, values)), room - sum(overheads)), _LEAST_SHARE)
    share -= share % 2 ** (share.bit_length() - 4)  # in steps, so that a cut serves for several turns
    kept = []
    for value, overhead in zip(values, overheads, strict=True):
        room -= overhead
        if len(value) > share or len(value) > room:
            if room < MIN_ROOM:
                break
            size = min(share, room)
            if cuts.get(value, (0,))[0] != size:
                cuts[value] = size, fit_json(value, size)
            value = cuts[value][1]
        room -= len(value)
        kept.append(value)
    return kept


def _fair_share(sizes: list[int], room: int) -> int:
    """The highest cap on a size at which they all fit."""
    sizes.sort()
    below = [0, *accumulate(sizes)]
    whole = bisect_right(range(len(sizes)), room, key=lambda i: below[i] + sizes[i] * (len(sizes) - i))
    return (room - below[whole]) // max(len(sizes) - whole, 1)


def _marker(missing: int) -> bytes:
    return cut(f"{missing} more bytes").encode()


def _character_start(data: bytes, position: int) -> int:
    while data[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _escape_start(data: bytes, position: int) -> int:
    """Step back out of an escape such as \\u001f, and out of any run of backslashes before it."""
    slash = data.rfind(b"\\", max(position - 5, 0), position)
    if slash < 0:
        return position
    run = slash + 1 - len(data[: slash + 1].rstrip(b"\\"))
    return slash if run % 2 else slash + 1
