"""What mawl adds to a real app's CPU, on each framework: python tests/benchmarks/adapters.py [DRIVER...]

The app is the conformance suite's refund desk, with a scripted model in this process. Runs with mawl off and
on alternate. On means a least-privilege policy enforced, capture off, and spans written to a file.
A driver that is not in DRIVERS needs the environment that `make matrix` made for its framework.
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
from conformance.desk import FINDING, QUESTION, Desk
from conformance.test_enforcement import least_privilege
from support.shipping import ShippingServer

DRIVERS = ["decorators", "openai_agents", "langgraph", "pydantic_ai"]
MODES = "sync", "async", "stream"
ROUNDS = 9
MCP_TEST = "test_an_mcp_tool_is_one_call_that_names_its_server"


def lengthen(desk):
    """Forty more tool calls over five turns, each with a result of 4 KB, and a long answer."""
    topics = [
        [f"clause {turn}.{at}: " + "the parcel was lost, " * 10 for at in range(8)] for turn in range(5)
    ]

    def get_terms(topic: str) -> str:
        """Read the refund terms on a topic."""
        return topic * 18

    desk.researcher.tools[-1] = get_terms
    turns = [[desk.driver.use("get_terms", topic=topic) for topic in turn] for turn in topics]
    desk.script(researcher=[*turns, FINDING * 40])


def use_mcp(desk, server):
    desk.researcher.mcp_url = server.url
    turns = [[desk.driver.use("shipping_status", order_id=f"ORD-{number}")] for number in range(5)]
    desk.script(researcher=[*turns, FINDING])


def measure(driver, mode, folder, prepare=lambda desk: None):
    """The run's CPU with mawl on, against off."""
    grants = least_privilege()
    grants["agents"]["researcher"]["tools"].append("shipping_status")
    policy = mawl.Policy(version=1, **grants)
    with driver.model() as model:
        prepare(desk := Desk(driver, model))
        run = desk.build()

        def seconds():
            run(QUESTION, mode)  # patching and planning happen once in an app's life
            model.start_over()
            start = time.process_time()
            run(QUESTION, mode)
            mawl.flush()
            return time.process_time() - start

        ratios = []
        for _ in range(ROUNDS):
            off = seconds()
            with mawl.instrument(policy, folder / "spans.json"):
                ratios.append(seconds() / off)
    assert len(desk.refunds) == 4 * ROUNDS, "a run stopped short"
    return f"{statistics.median(ratios):.2f}"


def row(name, folder, server):
    driver = importlib.import_module(f"conformance.drivers.{name}").DRIVER
    cells = [
        measure(driver, mode, folder, *prepare) if mode in driver.modes else ""
        for prepare in ((), (lengthen,))
        for mode in MODES
    ]
    has_mcp = MCP_TEST not in driver.unsupported
    cells.append(
        measure(driver, driver.modes[0], folder, lambda desk: use_mcp(desk, server)) if has_mcp else ""
    )
    return f"| {' | '.join([name, *cells])} |"


if __name__ == "__main__":
    print("| Driver | Short: sync | async | stream | Long: sync | async | stream | MCP |")
    print("|---|" + "---:|" * 7)
    with tempfile.TemporaryDirectory() as scratch, ShippingServer(Path(scratch)) as shipping:
        for driver_name in sys.argv[1:] or DRIVERS:
            print(row(driver_name, Path(scratch), shipping), flush=True)
