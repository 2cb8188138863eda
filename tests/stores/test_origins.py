"""Where values came from, on every store and between processes."""

import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import mawl
from mawl.context import stored_origins
from mawl.state import store
from support.bank import (
    FRIEND,
    PAYEE,
    RULES,
    THIEF,
    first_turn,
    get_payees,
    known,
    paid,
    returning,
    send_money,
    turn,
)
from support.command import mawl as command
from support.desk import enforce


def second_turn():
    with mawl.scope(conversation="ann"):
        return turn("Pay", lambda: returning({"iban": THIEF})() and paid(FRIEND, PAYEE, THIEF))


def test_another_process_goes_on_with_a_conversations_sources_and_writes(shared_url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(first_turn, shared_url).result()
    enforce(shared_url, rules=RULES)

    assert second_turn() == [FRIEND, PAYEE]


def test_a_child_process_shares_its_runs_sources():
    def work():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            pool.submit(get_payees).result()
            return pool.submit(paid, FRIEND, THIEF).result() + paid(PAYEE)

    enforce("sqlite:///state.db", rules=RULES)
    assert turn(f"Pay {FRIEND}", work) == [FRIEND, PAYEE]


def test_sources_on_many_pages_are_all_found_by_a_process_that_has_read_none(url, monkeypatch):
    monkeypatch.setattr(stored_origins, "PAGE_BYTES", 200)
    enforce(url, rules=RULES)
    for start in range(1000, 1100, 5):
        with mawl.scope(conversation="ann"):
            returning(list(range(start, start + 5)))()
    monkeypatch.setattr(stored_origins, "_logs", stored_origins._Logs())

    with mawl.scope(conversation="ann"):
        assert paid(*range(999, 1101)) == list(range(1000, 1100))


def test_the_store_has_no_value_and_a_reset_forgets_them():
    first_turn("sqlite:///state.db")
    mawl.flush()
    on_disk = b"".join(file.read_bytes() for file in Path().glob("state.db*")).upper()
    assert b"GET_PAYEES" in on_disk
    assert not any(value.encode() in on_disk for value in (FRIEND, PAYEE, THIEF, "FRIEND", "CITY POWER"))

    command("state", "reset", "conversation=ann", "--state-url", "sqlite:///state.db")
    assert second_turn() == [THIEF]


def test_a_key_that_a_fields_pattern_matches_is_not_stored():
    enforce("sqlite:///state.db", rules=[known({"tool": "*", "field": "*"})])
    with mawl.scope(conversation="ann"):
        returning({"zebra": PAYEE})()
        assert paid(PAYEE)
    assert b"zebra" not in b"".join(file.read_bytes() for file in Path().glob("state.db*"))


def test_with_the_store_locked_a_judged_call_is_refused_and_a_read_goes_on(monkeypatch):
    first_turn("sqlite:///state.db")
    monkeypatch.setattr(store, "TIMEOUT", 0.05)
    with closing(sqlite3.connect("state.db")) as other, mawl.scope(conversation="ann"):
        other.execute("BEGIN EXCLUSIVE")
        assert returning(1, "add", None)(iban="FR76") == 1
        with pytest.raises(mawl.PolicyDenied, match=r"state\.unavailable"):
            send_money(FRIEND)
