"""What held calls and stops cost a process, on SQLite and on Redis: python tests/benchmarks/operating.py"""

import asyncio
import logging
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import sdk_subjects as subjects

import mawl
from mawl.approvals import queue
from mawl.policy import stops
from mawl.state import Address

sys.path.append(str(Path(__file__).parent.parent))
from support.redis_servers import RedisServer

HELD, SECONDS = 1000, 10
look_up = mawl.tool(name="look_up")(lambda: None)


@mawl.tool
async def pay(amount):
    return amount


async def share_of_a_core():
    start = time.process_time()
    await asyncio.sleep(SECONDS)
    return 100 * (time.process_time() - start) / SECONDS


def cpu(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def calls():
    with mawl.scope(user="ann"):
        return cpu(lambda: [look_up() for _ in range(2000)])


async def measure(url):
    rule = {"id": "large", "effect": "approve", "tool": "pay"}
    provider = subjects.provider_for(subjects.null_processor()[0])
    policy = mawl.Policy(version=1, default="allow", rules=[rule])
    mawl.instrument(policy, approver="queue", state_url=url, tracer_provider=provider)
    store = Address.parse(url).open()
    stops.place(store, {"user": "first"}, "so that the store exists", "bench")
    stops.lift(store, {"user": "first"})
    yield "An idle process, in % of a core", await share_of_a_core()

    held = [asyncio.create_task(pay(amount)) for amount in range(HELD)]
    while queue.summary(store).waiting < HELD:
        await asyncio.sleep(0.1)
    yield f"With {HELD:,} calls waiting", await share_of_a_core()
    yield "Listing them, in ms of CPU", 1000 * cpu(lambda: queue.waiting(store))
    delays = []
    for call in queue.waiting(store)[:20]:
        start = time.perf_counter()
        queue.answer(store, call.id, True, "bench")
        await held[queue.describe(call)["arguments"]["amount"]]
        delays.append(time.perf_counter() - start)
    yield "From an approval to its call, at worst, in ms", 1000 * max(delays)
    for call in held:
        call.cancel()

    for number in range(stops.MOST_STOPS):
        stops.place(store, {"user": str(number)}, "for others", "bench")
    await asyncio.sleep(2)
    yield f"An idle process under {stops.MOST_STOPS:,} stops, in % of a core", await share_of_a_core()
    ratios = []
    for _ in range(11):
        mawl.instrument(state_url="memory")
        without = calls()
        mawl.instrument(state_url=url)
        ratios.append(calls() / without)
    yield "A call that none of them matches, against one with no stops", statistics.median(ratios)
    mawl.uninstrument()


async def main():
    logging.getLogger("mawl").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, RedisServer() as server:
        os.chdir(folder)
        sqlite = [row async for row in measure("sqlite:///state.db")]
        redis = [row async for row in measure(server.url)]
    print("| Case | SQLite | Redis |\n|---|---:|---:|")
    for (title, first), (_, second) in zip(sqlite, redis, strict=True):
        print(f"| {title} | {first:.3g} | {second:.3g} |")


if __name__ == "__main__":
    asyncio.run(main())
