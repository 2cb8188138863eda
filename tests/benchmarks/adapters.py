"""What mawl adds to each call of a real app, on each framework: python tests/benchmarks/adapters.py

The app is the conformance suite's refund desk, with a scripted model in this process. Runs with mawl off and
on alternate. On means a least-privilege policy enforced, capture off, and spans written to a file.
"""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import conftest  # noqa: F401 - turns the frameworks' own telemetry off
import mawl
from conformance.desk import QUESTION, Desk
from conformance.test_enforcement import least_privilege
from support.model import ScriptedModel
from support.traced import read_spans

DRIVERS = ["decorators", "openai_agents", "langgraph", "pydantic_ai"]
ROUNDS, RUNS = 15, 3


def measure(name, folder):
    driver = importlib.import_module(f"conformance.drivers.{name}").DRIVER
    policy, out = mawl.Policy(version=1, **least_privilege()), folder / f"{name}.json"
    with ScriptedModel() as model:
        run = Desk(driver, model).build()

        def seconds():
            run(QUESTION, driver.modes[0])  # patching and planning happen once in an app's life
            start = time.process_time()
            for _ in range(RUNS):
                run(QUESTION, driver.modes[0])
            return (time.process_time() - start) / RUNS

        rounds = []
        for _ in range(ROUNDS):
            off = seconds()
            with mawl.instrument(policy, out):
                rounds.append((off, seconds()))
    calls = sum("mawl.policy.decision" in span.attributes for span in read_spans(out)) / (ROUNDS * (RUNS + 1))
    added = statistics.median(on - off for off, on in rounds)
    return calls, added / calls * 1e6, statistics.median(on / off for off, on in rounds)


if __name__ == "__main__":
    print(
        "| Framework | Calls in a run | Added to each | The run's CPU, on against off |\n|---|---:|---:|---:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or DRIVERS:
            print(
                "| {} | {:.0f} | {:.0f} µs | {:.2f} |".format(name, *measure(name, Path(scratch))), flush=True
            )
