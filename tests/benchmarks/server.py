"""What `mawl serve` sustains, against `mawl evaluate` on the same spans, and what its pages cost. Linux only.

    python tests/benchmarks/server.py [--only receiving|pages] [--spans N] [--passes N] [--runs N]

Four clients send as fast as the server takes it, and wait when told to. Each pass sends the same spans under
new trace ids. The clock stops when the last run is scored.

Pages are timed on two servers, which were sent 1,000 and 100,000 runs of one week. A figure is the server's
CPU time for a request, in the best of several rounds that take turns. Exits 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import msgspec
import requests

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.evaluator import AT_ONCE, RUN_SPANS, made
from mawl.otlp.request import line_of, merged, protobuf, spans_of
from support import traffic
from support.serving import JSON, PROTOBUF, Process, eventually
from support.spans import Trace, pairs, request

LEAST_RATIO = 0.2  # with batches; the cost of small requests is only reported
MOST_GROWTH = 1.1  # of resident memory
MOST_PAGE_RATIO = 2
# These are only reported. One reads every id. The other draws a few rows in one store, and 50 in the other.
PART_OF_AN_ID, FEW_ROWS = "/runs?q=END-OF-AN-ID", "/runs?FILTERS-THAT-FEW-MEET"
CLIENTS = 4
MARK = "feedc0de"  # each trace id starts with it, and each pass puts its own number there


def batch_evaluation(path):
    """The report, CPU seconds and elapsed seconds. Start-up is left out, as it is for the server."""

    def timed(file):
        before, started = os.times(), time.monotonic()
        command = [sys.executable, "-m", "mawl", "evaluate", "--from-otlp", file, "--format", "json"]
        report = subprocess.run(command, capture_output=True, check=True).stdout
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        return report, cpu, time.monotonic() - started

    small = made(path.parent, "service", RUN_SPANS * AT_ONCE)
    _, cpu_to_start, to_start = min((timed(small) for _ in range(2)), key=lambda one: one[1])
    report, cpu, elapsed = min((timed(path) for _ in range(2)), key=lambda one: one[1])
    return json.loads(report), cpu - cpu_to_start, elapsed - to_start


def bodies(path, media_type, size):
    """For each client, its requests. Like an app, a client has its own runs and sends them in order."""
    own = [[] for _ in range(CLIENTS)]
    for line in path.read_bytes().splitlines():
        for origin, source, span in spans_of(line):
            span["traceId"] = MARK + span["traceId"][len(MARK) :]
            own[int(span["traceId"], 16) % CLIENTS].append(line_of(origin, source, span))
    encode = protobuf if media_type == PROTOBUF else msgspec.json.encode
    return [[encode(merged(spans[at : at + size])) for at in range(0, len(spans), size)] for spans in own]


def send_pass(server, sent, media_type, number):
    """Returns how many times the server said to wait."""
    old, new = (
        bytes.fromhex(one) if media_type == PROTOBUF else one.encode() for one in (MARK, f"{number:08x}")
    )

    def send(own):
        waits = 0
        with requests.Session() as session:
            session.trust_env = False
            session.headers.update({"Content-Type": media_type, "Content-Encoding": "gzip"})
            for body in own:
                packed = gzip.compress(body.replace(old, new), 1)
                while (answer := session.post(f"{server.url}/v1/traces", packed)).status_code == 429:
                    time.sleep(int(answer.headers["Retry-After"]))
                    waits += 1
                answer.raise_for_status()
        return waits

    with ThreadPoolExecutor(CLIENTS) as clients:
        return sum(clients.map(send, sent))


def sustain(sent, media_type, passes, *options):
    with tempfile.TemporaryDirectory() as folder, Process("--store", folder, *options) as server:
        memory, waits = [], 0
        cpu, started = server.metric("process_cpu_seconds_total"), time.monotonic()
        for number in range(1, passes + 1):
            waits += send_pass(server, sent, media_type, number)
            # Not before it has read them, or a quick client would be done before the scorer had begun.
            eventually(lambda: server.metric("mawl_serve_backlog_bytes") < 2**23, patience=600, pause=0.25)
            memory.append(server.metric("process_resident_memory_bytes") / 2**20)
        server.settle(patience=600, pause=0.25)
        elapsed, samples = time.monotonic() - started, server.metrics()
    return samples.total("process_cpu_seconds_total") - cpu, elapsed, memory, waits, samples


def strangers():
    """Requests in which each span has a trace and a service of its own, and lacks its parent."""
    for client in range(CLIENTS):
        own = []
        for first in range(client * 5000, (client + 1) * 5000, 500):
            groups = []
            for number in range(first, first + 500):
                span = Trace(id=f"{MARK}{number:024x}").tool(f"tool {number}")
                span.parent = "f" * 16
                [group] = request([span])["resourceSpans"]
                groups.append(
                    group | {"resource": {"attributes": pairs({"service.name": f"{MARK} {number}"})}}
                )
            own.append(msgspec.json.encode({"resourceSpans": groups}))
        yield own


def growth(title, memory):
    """The first half of the passes is left for caches to fill."""
    settled = max(memory[: len(memory) // 2])
    grew = len(memory) > 2 and max(memory) > settled * MOST_GROWTH
    return [f"{title}: memory grew, {[round(one) for one in memory]} MiB"] * grew


def losses(samples, report, passes):
    """How the server's counts differ from the batch evaluator's."""
    expected = {
        ("mawl_serve_spans_total", "outcome", "new"): report["summary"]["spans"],
        ("mawl_runs_total", "status", "completed"): len(report["runs"]),
        ("mawl_run_score_sum", "service", "other"): sum(run["score"] for run in report["runs"]),
    }
    found = Counter(report["summary"]["findings"])
    for sample in samples.named("mawl_findings_total"):
        expected["mawl_findings_total", "rule", sample.labels["rule"]] = found[sample.labels["rule"]]
    return [
        f"{name} {value}: {got:,.1f} for {count * passes:,.1f}"
        for (name, label, value), count in expected.items()
        if abs((got := samples.total(name, **{label: value})) - count * passes) > 0.01
    ]


def pages_of(server, count):
    """Each page by its title. What is sought, and how deep a page is, is in proportion."""
    run = next(one for one in server.listed(f"page={count // 100}") if one["conversation"])
    filters = (
        "service=claims user=user-7 tenant=acme agent=billing tool=send_refund rule=no-wires denied=yes "
        "status=failed severity=error under=80 priced=no since=2d until=2d q=support "
        "problem=failed-run/support/lookup_order order=oldest order=lowest order=costliest order=slowest "
        "service=refund-desk&tenant=acme&priced=yes&since=5d"
    )
    paths = ["/", "/?since=24h", "/?service=claims", "/problems", "/problems?tenant=acme&since=3d", "/runs"]
    paths += [f"/runs?{one}" for one in filters.split()] + ["/api/overview", "/api/runs", "/api/problems"]
    return {path: path for path in paths} | {
        "/runs?conversation=ID": f"/runs?conversation={run['conversation']}",
        "/runs?q=ID": f"/runs?q={run['id'][:12]}",
        PART_OF_AN_ID: f"/runs?q={run['id'][-12:]}",
        FEW_ROWS: "/runs?service=claims&tenant=acme&severity=error",
        "/runs?page=MIDDLE": f"/runs?page={count // 100}",
        "/runs?page=LAST": f"/runs?page={count // 50}",
        "/runs?order=costliest&page=MIDDLE": f"/runs?order=costliest&page={count // 100}",
        "/runs/ID": f"/runs/{run['id']}",
        "/runs/ID/conversation": f"/runs/{run['id']}/conversation",
    }


def page_cost(server, path, times=10):
    """In milliseconds."""

    def spent():
        threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads)

    before = spent()
    assert {server.get(path).status for _ in range(times)} == {200}, path
    return (spent() - before) / times / 1e6


def cost_after_a_run(server, path, seed):
    """A page that follows a new run first brings the index up to date."""
    traffic.send(server, traffic.traffic(1, seed, now=time.time() + traffic.WEEK))
    server.settle()
    return page_cost(server, path, times=1)


def paging(options):
    counts, missed = (1000, options.runs), []
    with ExitStack() as stack:
        servers = []
        for count in counts:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            servers.append(server := stack.enter_context(Process("--store", folder, "--keep-mb", 4096)))
            runs = traffic.traffic(count)
            while some := list(islice(runs, 5000)):
                traffic.send(server, some)
                server.settle(patience=600, pause=0.25)
            assert server.get("/api/runs").data["total"] == count
        print(f"{'CPU ms a page':<60}" + "".join(f"{count:>9,}" for count in counts) + f"{'ratio':>9}")
        pages = [pages_of(*pair) for pair in zip(servers, counts, strict=True)]

        def report(title, rounds):
            few, many = map(min, zip(*rounds, strict=True))
            print(f"{title:<60}{few:>9.1f}{many:>9.1f}{many / few:>9.2f}", flush=True)
            if many > MOST_PAGE_RATIO * few and title not in (PART_OF_AN_ID, FEW_ROWS):
                missed.append(f"{title}: over {MOST_PAGE_RATIO} times")

        for title in pages[0]:
            asked = [(server, own[title]) for server, own in zip(servers, pages, strict=True)]
            report(title, [[page_cost(*pair) for pair in asked] for _ in range(5)])
        rounds = [[cost_after_a_run(server, "/", seed) for server in servers] for seed in range(1, 4)]
        report("/, just after a new run", rounds)
    return missed


def receiving(options):
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        path = made(Path(folder), "service", options.spans)
        report, batch_cpu, batch_elapsed = batch_evaluation(path)
        spans = report["summary"]["spans"]
        columns = ("spans", "per CPU s", "ratio", "per s", "ratio", "429s", "MiB, 1st", "MiB, last")
        print(f"{'':<26}" + "".join(f"{column:>11}" for column in columns))
        print(f"{'mawl evaluate':<26}{spans:>11,}{spans / batch_cpu:>11,.0f}{spans / batch_elapsed:>22,.0f}")
        for title, media_type, size, passes in (
            ("protobuf, 512 a request", PROTOBUF, 512, options.passes),
            ("JSON, 512 a request", JSON, 512, 2),
            ("protobuf, 16 a request", PROTOBUF, 16, 2),
        ):
            sent = bodies(path, media_type, size)
            cpu, elapsed, memory, waits, samples = sustain(sent, media_type, passes)
            total, ratio = spans * passes, batch_cpu * passes / cpu
            print(
                f"{title:<26}{total:>11,}{total / cpu:>11,.0f}{ratio:>11.2f}{total / elapsed:>11,.0f}"
                f"{batch_elapsed * passes / elapsed:>11.2f}{waits:>11,}{memory[0]:>11.0f}{memory[-1]:>11.0f}",
                flush=True,
            )
            missed += [f"{title}: {loss}" for loss in losses(samples, report, passes)]
            if ratio < LEAST_RATIO and size == 512:
                missed.append(f"{title}: under {LEAST_RATIO} of the batch evaluator's rate")
            missed += growth(title, memory)
    title, total = "a trace and service each", 20_000 * options.passes
    cpu, elapsed, memory, waits, samples = sustain(list(strangers()), JSON, options.passes, "--idle", 5)
    print(
        f"{title:<26}{total:>11,}{total / cpu:>11,.0f}{total / elapsed:>22,.0f}"
        f"{waits:>22,}{memory[0]:>11.0f}{memory[-1]:>11.0f}"
    )
    missed += growth(title, memory)
    if (runs := samples.total("mawl_runs_total")) != total:
        missed.append(f"{title}: {runs:,.0f} runs for {total:,}")
    if not missed:
        print("Spans, runs, scores and findings add up to the batch evaluator's.")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=100_000, help="in one pass")
    parser.add_argument("--passes", type=int, default=8, help="of the first case; enough to fill the store")
    parser.add_argument("--runs", type=int, default=100_000, help="in the larger store whose pages are timed")
    parser.add_argument("--only", choices=["receiving", "pages"])
    options = parser.parse_args()
    parts = {"receiving": receiving, "pages": paging}
    missed = [miss for name, part in parts.items() if options.only in (None, name) for miss in part(options)]
    print(*missed, sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
