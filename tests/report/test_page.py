"""The HTML page, in Chromium. Run with `-m browser`."""

import json
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support.scoring import bad_run, good_run, mawl, solo

pytestmark = pytest.mark.browser


class Browser:
    """The little of WebDriver that these tests need."""

    def __init__(self, url):
        self.url = f"{url}/session"
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        options = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.url += "/" + self.send("", capabilities={"alwaysMatch": options})["sessionId"]

    def send(self, path, method="POST", **body):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["value"]

    def emulate(self, command, **params):
        self.send("/goog/cdp/execute", cmd=f"Emulation.{command}", params=params)

    def open(self, *traces, scheme="light", width=1280):
        for trace in traces:
            trace.write()
        assert mawl("evaluate", "traces.jsonl", "--content", "-o", "report.html").code == 0
        self.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.emulate("setDeviceMetricsOverride", width=width, height=700, deviceScaleFactor=1, mobile=False)
        self.send("/url", url="about:blank")
        self.send("/url", url=Path("report.html").absolute().as_uri())

    def click(self, selector):
        [element] = self.send("/element", using="css selector", value=selector).values()
        self.send(f"/element/{element}/click")
        self.send("/execute/async", script="requestAnimationFrame(() => setTimeout(arguments[0]))", args=[])

    def ask(self, expression):
        return self.send("/execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        shown = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
        return self.ask(f"{shown}.map(e => e.textContent.trim())")


@pytest.fixture(scope="module")
def chromium():
    assert shutil.which("chromedriver"), "install chromium and chromium-driver"
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(f"http://127.0.0.1:{port}")
            yield browser
            browser.send("", method="DELETE")
        finally:
            driver.terminate()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.send("/se/log", type="browser") == []


def test_the_page_fetches_nothing_and_opens_on_the_lowest_run(browser):
    browser.open(good_run(), bad_run())
    assert browser.ask("performance.getEntriesByType('resource')") == []
    assert browser.texts(".ring strong") == ["70"]
    assert browser.texts(".node .agent") == ["supervisor", "researcher"]
    assert browser.texts(".decisions tbody tr:first-child td") == [
        "deny",
        "supervisor",
        "wire_money",
        "no-wires",
    ]
    browser.click("#overview tbody tr:first-child a")
    assert browser.texts(".ring strong") == ["100"]
    assert browser.texts(".findings li") == []


def test_a_finding_jumps_to_its_span(browser):
    trace = bad_run()
    browser.open(good_run(), trace)
    browser.click(".run:not([hidden]) .findings nav a")
    assert browser.texts(":target .name") == ["wire_money"]
    assert trace.spans[-2].id in browser.texts(":target dd")
    assert 0 < browser.ask("document.querySelector(':target').getBoundingClientRect().top") < 700


def test_the_overview_sorts_by_number_with_the_unknown_last(browser):
    with solo() as unscored:
        unscored.model()
    browser.open(unscored, good_run(), bad_run())
    for expected in (["70", "100", "-"], ["100", "70", "-"]):
        browser.click("#overview th:nth-child(4) button")
        assert browser.texts("#overview td:nth-child(4)") == expected


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_can_be_switched(browser, scheme):
    browser.open(bad_run(), scheme=scheme)
    card = "getComputedStyle(document.querySelector('.card')).backgroundColor"
    background = luminance(browser.ask(card))
    assert (background > 0.5) == (scheme == "light")
    for colour in set(
        browser.ask("[...document.querySelectorAll('main *')].map(e => getComputedStyle(e).color)")
    ):
        darker, lighter = sorted([background, luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
    browser.click("#theme")
    assert (luminance(browser.ask(card)) > 0.5) == (scheme == "dark")


def test_the_page_fits_a_phone(browser):
    browser.open(good_run(), bad_run(tool="x" * 300), width=390)
    assert browser.ask("document.documentElement.scrollWidth") <= 390


def test_names_and_content_stay_text(browser):
    name = "</title></script><img src=x onerror='document.title=1'>\"{{7*7}}"
    browser.open(bad_run(tool=name, agent=name))
    assert browser.ask("[document.images.length, document.scripts.length]") == [0, 1]
    assert name in browser.texts(".step .name")
