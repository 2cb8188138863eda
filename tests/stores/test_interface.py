"""What every store does, by its own interface."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from math import inf

import pytest

from mawl._internal import clock
from mawl.state import Address, Measure, Subject

PAID = Measure("args.amount", kind="tool", name="pay")


def user(name, tenant=None):
    return Subject.of(tenant, "context.user", name)


def add(store, amount, *subjects, keep=inf):
    def change(transaction):
        for subject in subjects:
            transaction.edit(subject, keep).total(PAID).add(Decimal(amount), transaction.now)

    store.transact(change)


def total(store, subject):
    found = store.transact(lambda transaction: transaction.read(subject).find(PAID))
    return found.since() if found else 0


@pytest.fixture
def store(url):
    with closing(Address.parse(url).open()) as opened:
        yield opened


def test_subjects_and_tenants_are_kept_apart(store):
    subjects = [
        user("ann"),
        user("bob"),
        user("ann", "acme"),
        user("ann", ""),
        Subject.of(None, "all", "ann"),
    ]
    for amount, subject in enumerate(subjects, 1):
        add(store, amount, subject)

    assert [total(store, subject) for subject in subjects] == [1, 2, 3, 4, 5]
    assert len(set(store.keys())) == 5


def test_a_change_that_raises_leaves_nothing(store):
    def change(transaction):
        transaction.edit(user("ann"), inf).total(PAID).add(Decimal(5), transaction.now)
        raise LookupError

    with pytest.raises(LookupError):
        store.transact(change)

    assert (total(store, user("ann")), list(store.keys())) == (0, [])


def test_a_record_lasts_as_long_as_any_change_has_asked(store, monkeypatch):
    start = clock.now()
    add(store, 1, user("ann"), user("bob"), keep=60)
    add(store, 1, user("bob"), keep=600)
    add(store, 1, user("bob"), keep=60)
    monkeypatch.setattr(clock, "now", lambda: start + 300)

    assert (total(store, user("ann")), total(store, user("bob"))) == (0, 3)


def test_threads_lose_no_change_and_never_see_half_of_one(store):
    def work(_):
        add(store, 1, user("ann"), user("bob"))
        read = store.transact(lambda t: [t.read(user(name)).find(PAID).since() for name in ("ann", "bob")])
        return read[0] == read[1]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))
    assert total(store, user("ann")) == 200


def test_a_change_that_fails_on_records_as_they_were_is_tried_on_the_present_ones(shared_url):
    address = Address.parse(shared_url)
    with closing(address.open()) as first, closing(address.open()) as second:
        add(first, 5, user("ann"))
        assert second.transact(lambda transaction: transaction.read(user("ann")).find(PAID).since()) == 5


@pytest.mark.parametrize("seed", range(3))
def test_two_clients_of_one_store_agree_with_a_dictionary(shared_url, seed):
    chance, expected = random.Random(seed), {}
    subjects = [user(name, tenant) for name in "abc" for tenant in (None, "acme", "zenith")]
    address = Address.parse(shared_url)
    with closing(address.open()) as first, closing(address.open()) as second:
        for _ in range(300):
            store, subject, step = chance.choice([first, second]), chance.choice(subjects), chance.random()
            if step < 0.5:
                add(store, amount := chance.randint(1, 99), subject)
                expected[subject] = expected.get(subject, 0) + amount
            elif step < 0.6:
                existed = store.transact(lambda t, subject=subject: t.delete(t.key(subject)))
                assert existed == (expected.pop(subject, None) is not None)
            else:
                assert total(store, subject) == expected.get(subject, 0)


@pytest.mark.parametrize("url", ["memory", "sqlite"], indirect=True)
def test_expired_records_are_removed_as_others_are_written(store, monkeypatch):
    start = clock.now()
    add(store, 1, *(user(str(number)) for number in range(200)), keep=60)
    monkeypatch.setattr(clock, "now", lambda: start + 300)
    monkeypatch.setattr("os.urandom", random.Random(0).randbytes)  # SQLite sweeps from random places
    for _ in range(100):
        add(store, 1, *(user(name) for name in "abcdefghijklmnop"))

    assert len(list(store.keys())) < 40
