"""What `mawl serve` sustains, against `mawl evaluate` on the same spans. Linux only.

    python tests/benchmarks/server.py [--spans N] [--passes N]

Four clients send as fast as the server takes it, and wait when told to. Each pass sends the same spans under
new trace ids. The clock stops when the last run is scored. Exits 1 if a target is missed.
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
from pathlib import Path

import msgspec
import requests

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.evaluator import AT_ONCE, RUN_SPANS, made
from mawl.otlp.request import line_of, merged, protobuf, spans_of
from support.serving import JSON, PROTOBUF, Process, eventually
from support.spans import Trace, pairs, request

LEAST_RATIO = 0.2  # with batches; the cost of small requests is only reported
MOST_GROWTH = 1.1  # of resident memory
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=100_000, help="in one pass")
    parser.add_argument("--passes", type=int, default=8, help="of the first case; enough to fill the store")
    options = parser.parse_args()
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
    print("\n".join(missed) or "Spans, runs, scores and findings add up to the batch evaluator's.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
