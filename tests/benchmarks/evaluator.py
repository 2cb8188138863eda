"""What `mawl evaluate --format json` costs, as a multiple of `json.loads` over the same lines.

    python tests/benchmarks/evaluator.py [FILE] [--rounds N] [--tenfold] [--formats] [--store]

Without FILE it makes 200,000 spans. Both programs run as fresh processes, in turn, from cached bytecode as an
installed package does, and the least CPU time of each is kept.
"""

import argparse
import csv
import gzip
import io
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.spans import CLIENT, EPOCH, Trace, request

BASELINE = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
WORDS = (
    "a",
    "parcel",
    "left",
    "the",
    "depot",
    "on",
    "Friday",
    "naïve",
    "estimate",
    "of",
    "delivery",
    "cost",
    "is",
)
MODEL = re.compile(rb'("gen_ai.request.model","value":{"stringValue":")[^"]+')
RUN_SPANS, AT_ONCE, BATCH = 20, 16, 512


def team_run(rng, start):
    """A lead and two delegates: nine model calls and six tool calls, two over MCP, all with content."""
    trace = Trace(id=f"{rng.getrandbits(128):032x}", start=start)
    shared = {"gen_ai.conversation.id": f"chat-{rng.getrandbits(32):08x}", "gen_ai.provider.name": "openai"}

    def prose(most):
        return " ".join(rng.choices(WORDS, k=rng.randint(most // 5, most)))

    def think():
        details = {
            "gen_ai.request.temperature": 0.3,
            "gen_ai.response.id": f"reply-{rng.getrandbits(80):020x}",
            "gen_ai.response.finish_reasons": ["stop"],
        }
        trace.model(
            prose(100), prose(50), tokens=(rng.randint(99, 9999), rng.randint(9, 999)), extra=shared | details
        )

    def call(agent, remote):
        name, failed = rng.choice(["track", "quote", "reroute", "notify", "search"]), rng.random() < 0.04
        details = {
            "gen_ai.agent.name": agent,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": f"call-{rng.getrandbits(48):012x}",
            "app.region": "north",
            "app.cached": False,
        }
        result = None if failed else {"text": prose(150)}
        with trace.tool(
            name,
            {"about": prose(8), "page": 1},
            result,
            extra=shared | details,
            error="down" if failed else None,
        ):
            if remote:
                wire = {
                    "mcp.method.name": "tools/call",
                    "gen_ai.tool.name": name,
                    "network.transport": "pipe",
                }
                trace.span(f"tools/call {name}", shared | wire | {"jsonrpc.request.id": "4"}, kind=CLIENT)

    with trace.agent("lead", prose(20), prose(50), extra=shared):
        think()
        for agent in rng.sample(["tracker", "pricer", "writer", "checker"], 2):
            with trace.agent(agent, prose(40), prose(50), extra=shared):
                think()
                for remote in False, False, True:
                    call(agent, remote)
                think()
                think()
            think()
    return trace.spans


def busy_service(count):
    """Runs overlap and spans are written as they end, so children come first and traces straddle lines."""
    rng = random.Random(0)
    for wave in range(count // RUN_SPANS // AT_ONCE):
        spans = [span for _ in range(AT_ONCE) for span in team_run(rng, EPOCH + wave * 10**9)]
        yield from sorted(spans, key=lambda span: span.end)


def one_wide_trace(count):
    trace = Trace()
    with trace.agent("crawler"):
        for page in range(count // 2):
            trace.model()
            trace.tool("fetch", {"page": page}, f"page {page}")
    return trace.spans


def one_deep_trace(depth):
    trace = Trace()
    nested = [trace.agent(f"agent {level % 9}", f"part {level}").__enter__() for level in range(depth)]
    for span in reversed(nested):
        span.__exit__()
    return nested[::-1]


SHAPES = {"service": busy_service, "wide": one_wide_trace, "deep": one_deep_trace}


def batches(spans):
    return [json.dumps(request(spans[at : at + BATCH])) for at in range(0, len(spans), BATCH)]


def lines(texts):
    return "\n".join(texts).encode()


def as_csv(rows):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]))
    writer.writeheader()
    writer.writerows(
        {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows
    )
    return out.getvalue().encode()


def formats():
    """For each format, a function from spans to a file's content."""
    from mawl.otlp.request import protobuf
    from support import trace_files as forms

    def traces(spans):
        return dict.fromkeys(span.trace for span in spans)

    return {
        "OTLP JSON Lines": lambda spans: lines(batches(spans)),
        "a span a line": lambda spans: lines(json.dumps(request([span])) for span in spans),
        "gzip": lambda spans: gzip.compress(lines(batches(spans)), 1),
        "zstd": lambda spans: forms.zstd.compress(lines(batches(spans))),
        "one indented document": lambda spans: json.dumps(request(spans), indent=2).encode(),
        "framed protobuf": lambda spans: forms.framed(*(protobuf(json.loads(one)) for one in batches(spans))),
        "Jaeger": lambda spans: json.dumps({"data": list(map(forms.jaeger_trace, traces(spans)))}).encode(),
        "console": lambda spans: "".join(map(forms.printed, spans)).encode(),
        "ClickHouse lines": lambda spans: lines(json.dumps(forms.clickhouse(span)) for span in spans),
        "ClickHouse array": lambda spans: json.dumps(list(map(forms.clickhouse, spans))).encode(),
        "CSV": lambda spans: as_csv(list(map(forms.clickhouse, spans))),
    }


def write(path, shape, size):
    if shape == "formats":
        path.mkdir()
        spans = list(busy_service(size))
        for name, content in formats().items():
            (path / name).write_bytes(content(spans))
        return
    spans = iter(SHAPES[shape](size))
    with path.open("w", encoding="utf-8") as file:
        while batch := list(itertools.islice(spans, BATCH)):
            print(json.dumps(request(batch), separators=(",", ":"), ensure_ascii=False), file=file)


def made(folder, shape, size):
    """In a process of its own: a child's peak memory starts from its parent's."""
    path = folder / f"{shape}-{size}.jsonl"
    subprocess.run([sys.executable, __file__, str(path), "--make", shape, str(size)], check=True)
    return path


def tenfold(folder, path):
    """Ten copies of a file, each with other trace ids."""
    larger = folder / "tenfold.jsonl"
    with larger.open("wb") as copies:
        for copy in range(10):
            with path.open("rb") as lines:
                copies.writelines(re.sub(rb'"traceId":".', b'"traceId":"%d' % copy, line) for line in lines)
    return larger


def priced(folder, path):
    """A copy of a file in which the model is one that genai-prices knows."""
    copy = folder / "priced.jsonl"
    with path.open("rb") as lines, copy.open("wb") as renamed:
        renamed.writelines(MODEL.sub(rb"\1gpt-4o-mini", line) for line in lines)
    return copy


def measure(folder, *arguments, **variables):
    """CPU seconds and peak megabytes of one Python process."""
    environment = {
        **os.environ,
        **variables,
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def evaluate(folder, path):
    return measure(folder, "-m", "mawl", "evaluate", "--from-otlp", path, "--format", "json")


def report(title, folder, path, rounds):
    pairs = [(measure(folder, "-c", BASELINE, path), evaluate(folder, path)) for _ in range(rounds)]
    (floor, _), (seconds, megabytes) = map(min, zip(*pairs, strict=True))
    size = path.stat().st_size / 1e6
    print(
        f"{title:<28}{size:>9.1f}{floor:>12.2f}{seconds:>9.2f}{seconds / floor:>8.2f}{megabytes:>9.0f}",
        flush=True,
    )


def report_formats(folder, rounds):
    """Each against the first, at the larger size, and against itself at a tenth of that."""
    usual, larger = made(folder, "formats", 3200), made(folder, "formats", 32_000)
    print(f"{'32,000 spans':<28}{'against lines':>14}{'against 3,200':>15}{'peak MB':>9}")
    floor = None
    for name in sorted((path.name for path in larger.iterdir()), key="OTLP JSON Lines".__ne__):
        (few, _), (many, megabytes) = (
            min(evaluate(folder, size / name) for _ in range(rounds)) for size in (usual, larger)
        )
        floor = floor or many
        print(f"{name:<28}{many / floor:>14.2f}{many / few:>15.1f}{megabytes:>9.0f}", flush=True)


def report_store(folder, small, rounds):
    """Beside 400 MB of older runs, a span to a line, against a store with only the newest 16 runs."""
    spans = [
        json.dumps(request_of(group, scoped, span), separators=(",", ":")).encode() + b"\n"
        for group in json.loads(small.read_bytes())["resourceSpans"]
        for scoped in group["scopeSpans"]
        for span in scoped["spans"]
    ]
    newest = b"".join(spans)
    older = newest.replace(b'Nano":"18', b'Nano":"17')
    for name, files in ("empty", 0), ("full", 16):
        (traces := folder / name / "traces").mkdir(parents=True)
        (traces / "newest.jsonl").write_bytes(newest)
        for number in range(files):
            with (traces / f"{number}.jsonl").open("wb") as file:
                for copy in range(25_000_000 // len(older)):
                    file.write(re.sub(rb'(?<="traceId":")....', b"%02x%02x" % (number, copy), older))

    def cost(store, *command):
        return measure(folder, "-m", "mawl", *command, MAWL_STORE=str(folder / store))[0]

    first = cost("full", "evaluate", "last") / min(cost("empty", "evaluate", "last") for _ in range(rounds))
    print(f"{'a full store, not indexed':<28}{first:>8.2f}")
    run_id = re.search(rb'"traceId":"(\w+)', newest)[1].decode()
    for command in ("evaluate", "last"), ("runs",), ("evaluate", run_id):
        pairs = [(cost("empty", *command), cost("full", *command)) for _ in range(rounds)]
        empty, full = map(min, zip(*pairs, strict=True))
        print(f"{' '.join(command)[:20]:<28}{full / empty:>8.2f}", flush=True)


def request_of(group, scoped, span):
    return {"resourceSpans": [group | {"scopeSpans": [scoped | {"spans": [span]}]}]}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "file", nargs="?", type=Path, help="OTLP JSON Lines to measure, instead of made-up spans"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--tenfold", action="store_true", help="also ten times the spans, in a temporary file"
    )
    parser.add_argument("--formats", action="store_true", help="each input format instead")
    parser.add_argument("--store", action="store_true", help="commands on a full store instead")
    parser.add_argument("--make", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.make:
        write(options.file, options.make[0], int(options.make[1]))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = made(folder, "service", RUN_SPANS * AT_ONCE)
        evaluate(folder, small)  # fills the bytecode cache
        if options.formats:
            report_formats(folder, options.rounds)
        if options.store:
            report_store(folder, small, options.rounds)
        if options.formats or options.store:
            return
        print(f"{'':<28}{'file, MB':>9}{'json.loads':>12}{'mawl':>9}{'ratio':>8}{'peak MB':>9}")
        report("320 spans", folder, small, options.rounds)
        large = options.file or made(folder, "service", 200_000)
        report(large.name if options.file else "200,000 spans", folder, large, options.rounds)
        report("with a priced model", folder, priced(folder, large), options.rounds)
        if options.tenfold:
            report("ten times as many", folder, tenfold(folder, large), 1)
        report("one trace of 100,000 spans", folder, made(folder, "wide", 100_000), 1)
        report("one trace 5,000 deep", folder, made(folder, "deep", 5000), 1)


if __name__ == "__main__":
    main()
