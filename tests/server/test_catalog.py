"""The bitmaps give what a plain loop over the runs gives, as runs come, change and go."""

import random
import sqlite3
from contextlib import closing

import pytest

from mawl.server import catalog
from mawl.server.catalog import Catalog
from mawl.server.index import Index
from mawl.server.query import Query
from mawl.server.rows import Row
from mawl.server.summaries import Summary
from mawl.store import TraceStore


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(catalog, "BLOCK", 8)
    with closing(Index(TraceStore.default())) as index:
        index.rows("PRAGMA synchronous = OFF")
        yield index


def change(index, rows, rng, count):
    with index.transaction() as db:
        for number in rng.sample(range(1, 120), count):
            if rng.random() < 0.25:
                db.execute("DELETE FROM traces WHERE number = ?", [number])
                rows.pop(number, None)
                continue
            rows[number] = row = Row(
                id=f"{number:04x}".ljust(32, "e"),
                service=rng.choice("ab"),
                start_unix_nano=rng.randrange(30) * 10**9,  # so that many start together
                score=rng.choice([None, 0, 70, 70.1, 100, rng.randrange(1001) / 10]),
                cost_usd=rng.choice([None, 0, rng.randrange(10**7) / 10**6]),
            )
            db.execute("INSERT OR IGNORE INTO traces (number, id, seen) VALUES (?, ?, 0)", [number, row.id])
            row.save(db, number, [], [])


@pytest.mark.parametrize("seed", range(3))
def test_filters_orders_pages_and_sums(index, seed):
    rng, rows, indexed = random.Random(seed), {}, Catalog(index)
    for count in 0, 60, 1, 5, 100, 2, 30:
        change(index, rows, rng, count)
        under, since, sought = rng.choice([0, 0.1, 70, 70.05, 101]), rng.randrange(20), rng.randrange(1, 120)
        timed = {"since": f"1970-01-01 00:00:{since:02}", "until": f"1970-01-01T00:00:{since + 9:02}Z"}
        for filters, matches in (
            ({}, lambda row: True),
            ({"service": "a", "priced": "no"}, lambda row: row.service == "a" and row.cost_usd is None),
            ({"under": str(under)}, lambda row, under=under: row.score is not None and row.score < under),
            (timed, lambda row, since=since: since <= row.start_unix_nano / 1e9 <= since + 9),
            ({"q": f"{sought:04x}"[1:] + "ee"}, lambda row, n=sought: f"{n:03x}ee" in row.id),
        ):
            newest = sorted((n for n in rows if matches(rows[n])), key=lambda n: (rows[n].start_unix_nano, n))
            newest.reverse()
            orders = {
                "newest": newest,
                "oldest": newest[::-1],
                "lowest": sorted(newest, key=lambda n: (rows[n].score is None, rows[n].score)),
                "costliest": sorted(
                    newest, key=lambda n: 1 if rows[n].cost_usd is None else -rows[n].cost_usd
                ),
            }
            with indexed.reading() as stored:
                runs = Query(filters).select(stored)
            for order, expected in orders.items():
                pages = (Query({"order": order, "page": str(n + 1)}) for n in range(len(newest) // 7 + 2))
                assert [number for page in pages for number in page.ordered(runs, 7)] == expected
            costs = [rows[n].cost_usd for n in newest if rows[n].cost_usd is not None]
            scores = [rows[n].score for n in newest if rows[n].score is not None]
            summary = Summary.of(runs)
            assert (summary.runs, summary.priced, summary.scored) == (len(newest), len(costs), len(scores))
            assert summary.cost_usd == (pytest.approx(sum(costs)) if costs else None)
            mean = pytest.approx(sum(scores) / len(scores), abs=0.051) if scores else None
            assert summary.mean_score == mean


def test_nothing_is_left_of_runs_that_have_gone(index):
    indexed = Catalog(index)
    change(index, {}, random.Random(0), 100)
    indexed.catch_up()
    assert index.rows("SELECT * FROM blocks WHERE changes") == []
    index.rows("DELETE FROM traces")
    with indexed.reading() as stored:
        assert (len(stored.runs), stored.menus["service"]) == (0, [])
    assert [index.rows(f"SELECT count(*) FROM {table}")[0][0] for table in ("blocks", "bitmaps")] == [1, 0]


def test_an_index_that_cannot_be_written_is_read_as_it_was(index):
    rng, rows, indexed = random.Random(0), {}, Catalog(index)
    change(index, rows, rng, 50)
    before = len(rows)
    indexed.catch_up()
    change(index, rows, rng, 100)
    index.rows("PRAGMA query_only = ON")
    with pytest.raises(sqlite3.OperationalError):
        indexed.catch_up()
    with indexed.reading() as stored:
        assert len(stored.runs) == before != len(rows)
    index.rows("PRAGMA query_only = OFF")
    with indexed.reading() as stored:
        assert len(stored.runs) == len(rows)
