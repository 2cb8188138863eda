"""What mawl costs an app, against the bare SDK and other instrumentors: python tests/benchmarks/sdk.py

The other instrumentors come with the `bench` extra; those that are not installed are left out, and named.
It exits with 1 if a figure is over its target.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent.resolve()
PEERS = {"traceloop": "traceloop-sdk", "openinference": "openinference-instrumentation", "logfire": "logfire"}
CALLS = {
    "off": ("Capture off, 1 KB of text", 1.5),
    "on": ("Capture on, 1 KB of text", 2.0),
    "large": ("Capture on, 100 KB of text", 20),
    "rows-off": ("Capture off, 1 KB of records", None),
    "rows-on": ("Capture on, 1 KB of records", None),
    "rows-large": ("Capture on, 100 KB of records", None),
}
START = "import time; start = time.process_time(); import sdk_subjects as s; s.stay_offline(); {}; " + (
    "print(time.process_time() - start)"
)


def python(*arguments):
    """Run in an empty folder, with none of the caller's telemetry settings, and read the last line."""
    own = ("MAWL_", "OTEL_", "TRACELOOP_", "LOGFIRE_", "OPENINFERENCE_", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    env.update(DO_NOT_TRACK="1", PYTHONPATH=str(HERE))
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(*arguments):
    print("measuring", *arguments, file=sys.stderr)
    return python(str(HERE / "sdk_calls.py"), *arguments)


def start_up(peers):
    """Import and set-up in a new interpreter, as a multiple of the bare SDK's."""
    print("measuring start-up", file=sys.stderr)
    scripts = {name: f"s.{name}(s.null_processor()[0], False)" for name in ("bare", *peers)}
    scripts["mawl"] = "import mawl; mawl.instrument()"
    rounds = [{name: python("-c", START.format(code)) for name, code in scripts.items()} for _ in range(8)]
    return {name: statistics.median(times[name] / times["bare"] for times in rounds[1:]) for name in scripts}


def installed(distribution):
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="measure mawl alone")
    parser.add_argument("--calls", type=int, default=1_000_000, help="calls in the memory run; 0 for none")
    options = parser.parse_args()
    versions = {name: installed(distribution) for name, distribution in PEERS.items()}
    peers = [name for name, version in versions.items() if version and not options.no_peers]

    rows, floors = [], []
    for case, (title, target) in CALLS.items():
        costs = {name: measure("call", name, case) for name in ("mawl", *peers)}
        floors.append(costs["mawl"]["floor_us"])
        if case in ("rows-on", "rows-large") and "traceloop" in costs:
            target = costs["traceloop"]["floors"]
        rows.append((title, target, {name: cost["floors"] for name, cost in costs.items()}))
    rows.append(("Import and set-up, against the bare SDK's", 2.5, start_up(peers)))
    for function, title, target in [
        ("outside", "Capture off, 1 KB of text, outside any agent", None),
        ("everything", "Capture on, 1 KB of text, every policy feature on", None),
        ("unsampled", "An unsampled call, against a sampled one", 0.3),
        ("turns", "600 turns of a conversation, against 60", 12),
        ("turns_captured", "The same, with capture on", 12),
        ("decision", "One decision at 1,000 rules", 0.25),
        ("file", "Capture off, written to a file (target: the SDK and its protobuf encoder)", "protobuf"),
    ]:
        target = measure(target)["floors"] if isinstance(target, str) else target
        rows.append((title, target, {"mawl": measure(function)["floors"]}))

    print(f"Python {platform.python_version()}, opentelemetry-sdk {installed('opentelemetry-sdk')}")
    print(f"The floor is {statistics.median(floors):.1f} µs. Figures are multiples of it.\n")
    print("| Case | Target | mawl |", *(f"{PEERS[name]} {versions[name]} |" for name in peers))
    print("|---|" + "---:|" * (2 + len(peers)))
    for title, target, costs in rows:
        cells = [target, *(costs.get(name) for name in ("mawl", *peers))]
        print(
            f"| {title} |",
            *("|" if cell is None else f"{cell:.{2 if cell < 10 else 0}f} |" for cell in cells),
        )
    missed = [title for title, target, costs in rows if target and costs["mawl"] > target]

    if options.calls:
        early, late = measure("memory", str(options.calls))
        print(
            f"\nPeak memory: {early:.1f} MB at a tenth of {options.calls:,} calls, {late:.1f} MB at the end."
        )
        missed += ["Flat memory"] if late - early > 2 else []
    if absent := [PEERS[name] for name in PEERS if name not in peers]:
        print("\nNot measured:", ", ".join(absent))
    if missed:
        print("\nOver target:", "; ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
