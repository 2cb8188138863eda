"""Takes the manual's picture again: `python docs/images/take.py`. It needs Chromium and its driver.

It is the report of `mawl demo`'s bad run, whose model is scripted, as the page itself says. Capture is on,
and the timeline is filtered to the steps that failed or were denied.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support.browser import headless  # noqa: E402


def mawl(folder: str, *arguments: str) -> str:
    command, environment = (
        [sys.executable, "-m", "mawl", *arguments],
        os.environ | {"MAWL_CAPTURE": "content"},
    )
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


with tempfile.TemporaryDirectory() as folder, headless() as browser:
    _, bad = json.loads(mawl(folder, "demo", "--out", "demo.json", "--format", "json"))["runs"]
    mawl(folder, "evaluate", "demo.json", "--run", bad["id"], "--content", "--output", "report.html")
    browser.visit(Path(folder, "report.html").as_uri())
    browser.click("button[data-trouble=failed]")
    browser.click("button[data-trouble=denied]")
    browser.click("h1")
    bottom = browser.ask("document.querySelector('.graph').getBoundingClientRect().bottom + scrollY")
    clip = {"x": 0, "y": 0, "width": 1280, "height": bottom + 12, "scale": 1}
    options = {"clip": clip, "captureBeyondViewport": True}
    picture = browser.send("/goog/cdp/execute", cmd="Page.captureScreenshot", params=options)
    (HERE / "report.png").write_bytes(base64.b64decode(picture["data"]))
