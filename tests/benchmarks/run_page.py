"""What one run's page costs to write, to open and to use, with 1,000 steps and with 10,000.

    python tests/benchmarks/run_page.py

Figures are milliseconds of CPU, the least of three passes: this process's for writing, and that of Chromium's
main thread for the rest, until the next frame. Exits 1 if the cost of anything grows faster than the steps.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.browser import headless
from support.long_runs import long_run
from support.scoring import mawl

SIZES = 1_000, 10_000
MOST = 1.25 * SIZES[1] / SIZES[0]
CLICKS = {
    "filter to denied": "button[data-trouble=denied]",
    "show all again": "button[data-trouble=denied]",
    "sort by time": "[data-slowest]",
    "fold agents": "[data-fold]",
    "follow a finding": ".findings nav a",
}


def measure(browser, trace):
    def spent():
        metrics = browser.send("/goog/cdp/execute", cmd="Performance.getMetrics", params={})["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    page, began = trace.with_suffix(".html"), time.process_time()
    assert mawl("evaluate", trace, "--content", "-o", page).code == 0
    costs = {"score and write": time.process_time() - began}
    browser.visit("about:blank")
    browser.send("/url", url=page.as_uri())  # the count starts again with each page
    browser.click("h1")
    costs["open"] = spent()
    for name, selector in CLICKS.items():
        began = spent()
        browser.click(selector)
        costs[name] = spent() - began
    return costs


def main():
    with tempfile.TemporaryDirectory() as folder, headless() as browser:
        browser.send("/goog/cdp/execute", cmd="Performance.enable", params={})
        traces = [long_run(steps).write(Path(folder, f"{steps}.json")) for steps in SIZES]
        small, large = ([measure(browser, trace) for _ in range(3)] for trace in traces)
    print(f"{'':18}{SIZES[0]:>8,}{SIZES[1]:>8,}   ratio")
    ratios = []
    for name in small[0]:
        few, many = (1000 * min(costs[name] for costs in passes) for passes in (small, large))
        ratios.append(many / few)
        print(f"{name:18}{few:8.0f}{many:8.0f}{ratios[-1]:8.1f}")
    return max(ratios) > MOST


if __name__ == "__main__":
    sys.exit(main())
