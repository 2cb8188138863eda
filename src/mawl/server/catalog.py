"""Keeps the runs' bitmaps in the index, so that a page costs about the same however many runs are stored.

A trigger notes each change to a run on its block. Such a block is made again before a page is read, so
scoring pays little for the bitmaps, and a page pays for a block or two.
"""

from __future__ import annotations

import re
import sqlite3
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from mawl.evaluation.results import Finding
from mawl.server.bitmaps import Block, Planes, Selection, planes_of
from mawl.server.index import Index
from mawl.server.rows import DENIALS, PROBLEM, SCRIPTED, THREAD, Row, problem_key

BLOCK = 2048  # runs, at most
MENU = 200  # choices, at most

_IN_MEMORY = ("measured:", "status:", "severity:", DENIALS, SCRIPTED, PROBLEM)  # the starts of terms
_MENUS = ("service", "agent", "tool", "rule")
_LEFT_FOR_A_PAGE = 3  # blocks' worth of runs
_SHORTEST_PART = 4  # of an id, that is sought anywhere in it; a shorter one is in too many
_END = 2**63 - 1
_LAST = "\U0010ffff"  # sorts after any text

_decode_row = msgspec.json.Decoder(Row).decode
_decode_terms = msgspec.json.Decoder(list[str]).decode
_decode_faults = msgspec.json.Decoder(list[Finding]).decode


class _Loaded(NamedTuple):
    block: Block
    names: dict[str, list[str]]  # for each menu


class Catalog:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._loaded: dict[int, _Loaded] = {}
        self._stored: Stored | None = None

    def catch_up(self) -> None:
        """Make the changed blocks again, if there are more than a page should wait for."""
        [[work]] = self._index.rows("SELECT total(size + changes) FROM blocks WHERE changes")
        if work > _LEFT_FOR_A_PAGE * BLOCK:
            with self._index.transaction() as db:
                _remake_changed(db)

    @contextmanager
    def reading(self) -> Iterator[Stored]:
        """The runs as they are now. The scorer waits meanwhile."""
        with self._index.transaction() as db:
            # On a full disk the blocks stay as they are, as do the scores.
            with suppress(sqlite3.OperationalError), db:
                _remake_changed(db)
            made = "SELECT id FROM blocks JOIN block_runs ON block = id ORDER BY start, trace"
            ids = [id for [id] in db.execute(made)]
            if self._stored is None or ids != list(self._loaded):
                self._loaded = {id: self._loaded.get(id) or _load(db, id) for id in ids}
                self._stored = Stored(db, list(self._loaded.values()))
            yield self._stored


class Stored:
    """All the runs, and what only the index can say of them."""

    def __init__(self, db: sqlite3.Connection, loaded: Sequence[_Loaded]) -> None:
        self._db = db
        self.runs = Selection.of(one.block for one in loaded)
        self.menus = {menu: _menu(one.names[menu] for one in reversed(loaded)) for menu in _MENUS}

    def having(self, *terms: str) -> dict[int, int]:
        """By block, the bitmap of the runs that have any of the terms."""
        return self._union(f"term IN ({','.join('?' * len(terms))})", *terms)

    def containing(self, text: str) -> dict[int, int]:
        """The same for those with the text in their id, their service's name or an agent's, in any case."""
        sought, found = text.casefold(), defaultdict[int, int](int)
        self._db.create_function("has_text", 1, lambda term: sought in term.partition(":")[2].casefold())
        for kind in "service:", "agent:":
            named = self._union("term BETWEEN ? AND ? AND has_text(term)", kind, kind + _LAST)
            for block, bits in named.items():
                found[block] |= bits
        blocks = [block for block, _ in self.runs.parts]
        for start, number in self._with_id(sought):
            at = bisect_right(blocks, (start, number), key=lambda one: (one.starts[0], one.numbers[0])) - 1
            found[blocks[at].id] |= 1 << blocks[at].position(start, number)
        return found

    def turns(self, trace: sqlite3.Row) -> tuple[Selection, int]:
        """Those of a run's conversation, and how many of them are before it."""
        threads = [term for term in _decode_terms(trace["terms"] or b"[]") if term.startswith(THREAD)]
        turns = self.runs.within(self.having(*threads))
        return turns, turns.count_before(trace["start"], trace["number"])

    def rows(self, numbers: Iterable[int]) -> list[Row]:
        return [_decode_row(listed) for [listed] in self._by_number("listed", numbers)]

    def faults(self, numbers: Iterable[int]) -> list[tuple[str, int, list[Finding]]]:
        """Each run's id, start and faults."""
        found = self._by_number("(SELECT id FROM traces WHERE number = trace), start, faults", numbers)
        return [(id, start, _decode_faults(faults or b"[]")) for id, start, faults in found]

    def _by_number(self, columns: str, numbers: Iterable[int]) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM json_each(?) CROSS JOIN runs ON trace = value ORDER BY key"
        return self._db.execute(query, [str(list(numbers))])

    def _union(self, condition: str, *values: str) -> dict[int, int]:
        query = f"SELECT block, planes FROM blocks CROSS JOIN bitmaps ON block = id WHERE {condition}"
        found: dict[int, int] = defaultdict(int)
        for block, planes in self._db.execute(query, values):
            found[block] |= _unpacked(planes)[0]
        return found

    def _with_id(self, text: str) -> list[sqlite3.Row]:
        """Every id is read only if none starts with the text."""
        if not re.fullmatch(f"[0-9a-f]{{{_SHORTEST_PART},32}}", text):
            return []
        query = "SELECT start, trace FROM runs WHERE trace IN (SELECT number FROM traces WHERE {})"
        starting = self._db.execute(query.format("id BETWEEN ? AND ?"), [text, text + _LAST]).fetchall()
        if starting or len(text) == 32:
            return starting
        return self._db.execute(query.format("instr(id, ?)"), [text]).fetchall()


def _menu(by_block: Iterable[list[str]]) -> list[str]:
    names: dict[str, None] = {}
    for more in by_block:
        if len(names) < MENU:
            names |= dict.fromkeys(more)
    return sorted(islice(names, MENU), key=str.casefold)


def _remake_changed(db: sqlite3.Connection) -> None:
    for id, *first in db.execute("SELECT id, start, trace FROM blocks WHERE changes").fetchall():
        later = "SELECT start, trace FROM blocks WHERE (start, trace) > (?, ?) ORDER BY start, trace LIMIT 1"
        following = db.execute(later, first).fetchone()
        bounds = *first, *(following or (_END, _END))
        inside = "FROM runs WHERE (start, trace) >= (?, ?) AND (start, trace) < (?, ?)"
        [count] = db.execute(f"SELECT count(*) {inside}", bounds).fetchone()
        db.execute("DELETE FROM blocks WHERE id = ?", [id])
        if not count and first[0] >= 0:  # the first stays even if empty, since each run must fall in a block
            continue
        # New runs fill the last block. Any other is split evenly, which leaves room for late ones.
        pieces = -(-count // BLOCK) or 1
        size = -(-count // pieces) if following else BLOCK
        runs = db.execute(
            f"SELECT start, trace, listed, terms, faults {inside} ORDER BY start, trace", bounds
        )
        for piece in range(pieces):
            some = runs.fetchmany(size)
            _write(db, some[0][:2] if piece else first, some)


def _write(db: sqlite3.Connection, first: Sequence[int], runs: list[sqlite3.Row]) -> None:
    id = db.execute("INSERT INTO blocks (start, trace, size) VALUES (?, ?, ?)", [*first, len(runs)]).lastrowid
    columns = [run["start"] for run in runs], [run["trace"] for run in runs]
    db.execute("INSERT INTO block_runs VALUES (?, ?)", [id, msgspec.msgpack.encode(columns)])
    terms = sorted(planes_of(map(_terms, runs)).items())
    db.executemany("INSERT INTO bitmaps VALUES (?, ?, ?)", [(id, term, _packed(of)) for term, of in terms])


def _terms(run: sqlite3.Row) -> dict[str, int]:
    terms = dict.fromkeys(_decode_terms(run["terms"] or b"[]"), 0) | _decode_row(run["listed"]).terms()
    for fault in _decode_faults(run["faults"] or b"[]"):
        problem = PROBLEM + problem_key(fault.rule, fault.agent, fault.subject)
        terms[problem] = terms.get(problem, 0) + fault.count
    return terms


def _load(db: sqlite3.Connection, id: int) -> _Loaded:
    def starting(prefix: str, most: int = -1) -> sqlite3.Cursor:
        query = "SELECT term, planes FROM bitmaps WHERE block = ? AND term BETWEEN ? AND ? LIMIT ?"
        return db.execute(query, [id, prefix, prefix + _LAST, most])

    [runs] = db.execute("SELECT runs FROM block_runs WHERE block = ?", [id]).fetchone()
    starts, numbers = (array("q", column) for column in msgspec.msgpack.decode(runs))
    planes = {term: _unpacked(packed) for prefix in _IN_MEMORY for term, packed in starting(prefix)}
    names = {menu: [term.partition(":")[2] for term, _ in starting(f"{menu}:", MENU)] for menu in _MENUS}
    return _Loaded(Block(id, starts, numbers, planes), names)


def _packed(planes: Planes) -> bytes:
    return msgspec.msgpack.encode([bits.to_bytes((bits.bit_length() + 7) // 8) for bits in planes])


def _unpacked(packed: bytes) -> Planes:
    return [int.from_bytes(bits) for bits in msgspec.msgpack.decode(packed)]
