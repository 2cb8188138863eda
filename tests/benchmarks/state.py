"""What stored state costs, on SQLite and on a Redis that this starts: python tests/benchmarks/state.py

It exits with 1 if a figure is over its target.
"""

import itertools
import multiprocessing
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import sdk_subjects as subjects

import mawl
from mawl.context.charges import CONVERSATION, DAY
from mawl.state import Address, Measure, Subject

sys.path.append(str(Path(__file__).parent.parent))
from support.redis_servers import RedisServer

ROUNDS, CALLS = 21, 100
MILLION, IN_ONE_WINDOW = 1_000_000, 100_000
CAP = {"id": "cap", "effect": "deny", "tool": "pay", "when": {"sum.args.amount": {"gt": 1e15}}}
DAILY = {**CAP, "per": "context.user", "within": "24h"}
_names = itertools.count()


@mawl.tool
def pay(amount):
    return "paid"


@mawl.tool
def look_up(order):
    return "found"


def enforce(url, *rules):
    policy = mawl.Policy(version=1, default="allow", rules=rules)
    mawl.instrument(
        policy, state_url=url, tracer_provider=subjects.provider_for(subjects.null_processor()[0])
    )


def timed(work):
    """Seconds for each call, by the wall clock, since most of it may be waiting."""
    work()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    return (time.perf_counter() - start) / CALLS


def call(url, rule=DAILY, tool=pay, **scope):
    """A function that times a round of calls. Unless `scope` says whose they are, it is a new user's."""

    def one_round():
        enforce(url, *filter(None, [rule]))
        with mawl.scope(
            **scope or {"conversation" if rule is CAP else "user": f"{os.getpid()}-{next(_names)}"}
        ):
            return timed(lambda: tool(1))

    return one_round


def medians(*rounds):
    """Of each function's times, taken in turn."""
    return [
        statistics.median(times)
        for times in zip(*([one() for one in rounds] for _ in range(ROUNDS)), strict=True)
    ]


def bare_sqlite():
    connection = sqlite3.connect("bare.db", isolation_level=None)
    connection.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
        CREATE TABLE totals (key PRIMARY KEY, value) WITHOUT ROWID; INSERT INTO totals VALUES ('ann', 0);
    """)

    def add_one():
        connection.execute("BEGIN IMMEDIATE")
        [total] = connection.execute("SELECT value FROM totals WHERE key = 'ann'").fetchone()
        connection.execute("UPDATE totals SET value = ? WHERE key = 'ann'", (total + 1,))
        connection.execute("COMMIT")

    return lambda: timed(add_one)


def bare_redis(client):
    def add_one(pipe):
        total = int(pipe.get("ann") or 0)
        pipe.multi()
        pipe.set("ann", total + 1)

    return lambda: timed(lambda: client.transaction(add_one, "ann"))


def fill(url, lifetime):
    def thousand(transaction):
        for _ in range(1000):
            state = transaction.edit(Subject.of(None, CONVERSATION, str(next(_names))), lifetime)
            state.total(Measure("args.amount", kind="tool", name="pay")).add(Decimal(5), transaction.now)

    with closing(Address.parse(url).open()) as store:
        for _ in range(MILLION // 1000):
            store.transact(thousand)


def waits(url):
    """The 99.9th percentile of a call's time."""
    enforce(url, CAP)
    times = []
    with mawl.scope(conversation="waiting"):
        for _ in range(10_000):
            start = time.perf_counter()
            pay(1)
            times.append(time.perf_counter() - start)
    return statistics.quantiles(times, n=1000)[-1]


def decide_until(url, one_key, start, end, counts):
    enforce(url, DAILY)
    time.sleep(max(start - time.time(), 0))
    made = 0
    with mawl.scope(user="shared" if one_key else str(os.getpid())):
        while time.time() < end:
            pay(1)
            made += 1
    counts.put(made)


def per_second(url, count, one_key, seconds=3):
    mawl.uninstrument()
    forking = multiprocessing.get_context("fork")
    counts, start = forking.Queue(), time.time() + 1
    arguments = url, one_key, start, start + seconds, counts
    workers = [forking.Process(target=decide_until, args=arguments) for _ in range(count)]
    for worker in workers:
        worker.start()
    made = sum(counts.get(timeout=60) for _ in workers)
    for worker in workers:
        worker.join()
    return made / seconds


def measure(name, empty, full, expired, bare):
    """Yields each row's title, its target, and the figure."""
    print("measuring calls on", name, file=sys.stderr)
    plain, beside, stored, transaction = medians(
        call(empty, None, look_up), call(empty, DAILY, look_up), call(empty), bare
    )
    yield "A call that needs no state, against one under a policy that has none", 1.1, beside / plain
    yield "A bare read-modify-write transaction, in µs", None, transaction * 1e6
    yield "What a stored total adds to a call, against that transaction", 2, (stored - plain) / transaction
    yield "The whole traced call, against that transaction", None, stored / transaction

    print("filling", name, file=sys.stderr)
    enforce(empty, DAILY)
    with mawl.scope(user="busy"):
        for _ in range(IN_ONE_WINDOW):
            pay(1)
    busy, fresh = medians(call(empty, user="busy"), call(empty))
    yield f"With {IN_ONE_WINDOW:,} calls in its window, against a new user's", 1.5, busy / fresh
    fill(full, 90 * DAY)
    crowded, alone = medians(call(full, CAP), call(empty, CAP))
    yield "With a million conversations stored, against an empty store", 1.5, crowded / alone
    fill(expired, 60)
    time.sleep(60)
    yield "The slowest call in a thousand while a million expire, in ms", None, waits(expired) * 1e3
    yield "The same on an empty store", None, waits(empty) * 1e3

    print("racing on", name, file=sys.stderr)
    for one_key, count in itertools.product((True, False), (1, 4, 16)):
        racing = f"{count} process{'es' * (count > 1)}, {'one key' if one_key else 'a key each'}"
        yield f"Decisions a second: {racing}", None, per_second(empty, count, one_key)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        files = (f"sqlite:///{name}.db" for name in ("empty", "full", "expired"))
        sqlite = list(measure("SQLite", *files, bare_sqlite()))
        with RedisServer() as empty, RedisServer() as full, RedisServer() as expired:
            redis = list(measure("Redis", empty.url, full.url, expired.url, bare_redis(empty.client)))
            each = full.client.info("memory")["used_memory"] / MILLION
            mawl.uninstrument()
        sizes = Path("full.db").stat().st_size / MILLION, each

    print("| Case | Target | SQLite | Redis |\n|---|---:|---:|---:|")
    missed = []
    for (title, target, first), (_, _, second) in zip(sqlite, redis, strict=True):
        cells = (f"{figure:,.{2 if figure < 10 else 0}f}" for figure in (first, second))
        print(f"| {title} | {target or ''} |", " | ".join(cells), "|")
        missed += [title] if target and max(first, second) > target else []
    print(f"| Bytes for a conversation with one total | | {sizes[0]:.0f} | {sizes[1]:.0f} |")
    if missed:
        print("\nOver target:", "; ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
