"""Sets of runs as bitmaps, which are filtered, counted, summed and ordered without visiting each run.

The runs are cut into blocks in order of starting, and bit `i` of a bitmap stands for a block's run `i`. A
term has `Planes`: the bitmap of the runs that have it, and then one for each binary digit of their amounts,
lowest first. This is known as a bit-sliced index.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

Planes = Sequence[int]

_NONE: Planes = (0,)


def planes_of(runs: Iterable[Mapping[str, int]]) -> dict[str, list[int]]:
    """From each run's terms, with their amounts."""
    terms: dict[str, list[int]] = defaultdict(lambda: [0])
    amounts: dict[str, dict[int, int]] = defaultdict(dict)
    size = 0
    for size, run in enumerate(runs, 1):
        bit = 1 << size - 1
        for term, amount in run.items():
            terms[term][0] |= bit
            if amount:
                amounts[term][size] = amount
    for term, given in amounts.items():
        width = max(given.values()).bit_length()
        digits = "".join([bin(given.get(run, 0))[2:].zfill(width) for run in range(size, 0, -1)])
        terms[term] += [int(digits[digit::width], 2) for digit in reversed(range(width))]
    return terms


class Block:
    """`numbers` are those of the runs' traces, and `planes` those of the terms that every page adds up."""

    def __init__(self, id: int, starts: Sequence[int], numbers: Sequence[int], planes: Mapping[str, Planes]):
        self.id, self.starts, self.numbers, self.planes = id, starts, numbers, planes
        self.everything = (1 << len(starts)) - 1
        self.sums = {term: _sum(self.everything, of) for term, of in planes.items()}

    def position(self, start: int, number: int) -> int:
        """Where a run is, or would be."""
        first, last = bisect_left(self.starts, start), bisect_right(self.starts, start)
        return bisect_left(self.numbers, number, first, last)


class Selection:
    """Some runs. It is never changed: each filter gives another."""

    def __init__(self, parts: Iterable[tuple[Block, int]]) -> None:
        self.parts = [part for part in parts if part[1]]  # oldest first

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Selection:
        return cls((block, block.everything) for block in blocks)

    def __len__(self) -> int:
        return sum([bits.bit_count() for _, bits in self.parts])

    def __bool__(self) -> bool:
        return bool(self.parts)

    def within(self, bitmaps: Mapping[int, int]) -> Selection:
        """The bitmaps are by block."""
        return Selection([(block, bits & bitmaps.get(block.id, 0)) for block, bits in self.parts])

    def having(self, term: str) -> Selection:
        """This and the other methods that take a term know only those in `Block.planes`."""
        return Selection([(block, bits & block.planes.get(term, _NONE)[0]) for block, bits in self.parts])

    def lacking(self, term: str) -> Selection:
        return Selection([(block, bits & ~block.planes.get(term, _NONE)[0]) for block, bits in self.parts])

    def between(self, since: int, until: int) -> Selection:
        """Both ends are included."""
        return Selection(
            (block, bits & (1 << bisect_right(starts, until)) - 1 & -1 << bisect_left(starts, since))
            for block, bits in self.parts
            if (starts := block.starts)[0] <= until and since <= starts[-1]
        )

    def under(self, term: str, limit: int) -> Selection:
        """The runs that have an amount, and one below the limit."""
        parts = []
        for block, bits in self.having(term).parts:
            below = 0
            digits = block.planes[term][1:]
            for place, ones in enumerate(digits):
                below = below | ~ones if limit >> place & 1 else below & ~ones
            parts.append((block, bits if limit >> len(digits) else bits & below))
        return Selection(parts)

    def count(self, term: str) -> int:
        return sum([(bits & block.planes.get(term, _NONE)[0]).bit_count() for block, bits in self.parts])

    def sum(self, term: str) -> int:
        return sum(
            block.sums[term] if bits == block.everything else _sum(bits, block.planes[term])
            for block, bits in self.parts
            if term in block.planes
        )

    def first_and_last_start(self) -> tuple[int, int]:
        (first, low), (last, high) = self.parts[0], self.parts[-1]
        return first.starts[(low & -low).bit_length() - 1], last.starts[high.bit_length() - 1]

    def count_before(self, start: int, number: int) -> int:
        return sum(
            (bits & (1 << block.position(start, number)) - 1).bit_count() for block, bits in self.parts
        )

    def newest(self, skip: int, count: int) -> list[int]:
        """The numbers of so many runs."""
        return list(islice(self._newest(skip), count))

    def oldest(self, skip: int, count: int) -> list[int]:
        left = max(len(self) - skip, 0)
        return self.newest(max(left - count, 0), min(count, left))[::-1]

    def ranked(self, term: str, skip: int, count: int, *, highest: bool) -> list[int]:
        """By their amounts, and the newest first among equals. Those that have none are last."""
        having = self.having(term)
        width = max((len(block.planes[term]) for block, _ in having.parts), default=1)
        pending, found = [(self.lacking(term), 0), (having, width - 1)], list[int]()
        while pending and len(found) < count:
            runs, digit = pending.pop()  # whose amounts are equal in the digits above this one
            if (size := len(runs)) <= skip:
                skip -= size
            elif digit and size > 1:
                ones, zeros = runs._split(term, digit)
                pending += [(half, digit - 1) for half in ((zeros, ones) if highest else (ones, zeros))]
            else:
                found += runs.newest(skip, count - len(found))
                skip = 0
        return found

    def _split(self, term: str, digit: int) -> tuple[Selection, Selection]:
        ones, zeros = [], []
        for block, bits in self.parts:
            planes = block.planes[term]
            one = bits & planes[digit] if digit < len(planes) else 0
            ones.append((block, one))
            zeros.append((block, bits ^ one))
        return Selection(ones), Selection(zeros)

    def _newest(self, skip: int) -> Iterator[int]:
        for block, bits in reversed(self.parts):
            if skip:
                kept = max(bits.bit_count() - skip, 0)
                skip -= bits.bit_count() - kept
                bits = _lowest(bits, kept) if kept else 0
            while bits:
                position = bits.bit_length() - 1
                yield block.numbers[position]
                bits ^= 1 << position


def _sum(bits: int, planes: Planes) -> int:
    return sum([(bits & ones).bit_count() << place for place, ones in enumerate(planes[1:])])


def _lowest(bits: int, count: int) -> int:
    """So many of the bits that are set."""
    width = bisect_left(range(bits.bit_length()), count, key=lambda at: (bits & (1 << at) - 1).bit_count())
    return bits & (1 << width) - 1
