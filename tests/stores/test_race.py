"""Sixteen processes race for one cap, while some are killed and replaced."""

import multiprocessing
import random
import time

import pytest

import mawl
from support.desk import DAILY, enforce, paid, pay, refusal

CAP, LARGEST, WORKERS, KILLS = 6000, 9, 16, 24
RULE = {**DAILY, "when": {"sum.args.amount": {"gt": CAP}}}


def spend(url, seed):
    chance = random.Random(seed)
    enforce(url, rules=[RULE])
    with mawl.scope(user="ann"):
        while refusal(pay, chance.randint(1, LARGEST)) != "cap":
            pass


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_the_money_paid_never_passes_the_cap(shared_url, seed):
    chance, processes = random.Random(seed), multiprocessing.get_context("fork")

    def worker():
        process = processes.Process(target=spend, args=(shared_url, chance.random()), daemon=True)
        process.start()
        return process

    workers, killed = [worker() for _ in range(WORKERS)], 0
    for mark in sorted(chance.sample(range(CAP // 2), KILLS)):
        while sum(paid()) < mark and any(process.is_alive() for process in workers):
            time.sleep(0.002)
        victim = workers.pop(chance.randrange(WORKERS))
        victim.kill()
        victim.join()
        killed += victim.exitcode < 0
        workers.append(worker())
    for process in workers:
        process.join(120)

    assert ({process.exitcode for process in workers}, killed > 0) == ({0}, True)
    # A process may die between a charge and its payment, and the last to be refused asked for at most 9.
    assert CAP - (killed + 1) * LARGEST < sum(paid()) <= CAP
