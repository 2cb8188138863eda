"""Chromium, through chromedriver. It can reach only files and 127.0.0.1."""

import json
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager


class Browser:
    """The little of WebDriver that these tests need."""

    def __init__(self, url):
        self.url = f"{url}/session"
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        options = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.url += "/" + self.send("", capabilities={"alwaysMatch": options})["sessionId"]

    def send(self, path, method="POST", **body):
        data = None if method == "GET" else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["value"]

    def emulate(self, command, **params):
        self.send("/goog/cdp/execute", cmd=f"Emulation.{command}", params=params)

    def visit(self, url, scheme="light", width=1280):
        self.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.emulate("setDeviceMetricsOverride", width=width, height=700, deviceScaleFactor=1, mobile=False)
        self.send("/url", url="about:blank")
        self.send("/url", url=url)

    def complaints(self):
        """What the console has said since the last call."""
        return [entry["message"] for entry in self.send("/se/log", type="browser")]

    def click(self, selector):
        [element] = self.send("/element", using="css selector", value=selector).values()
        self.send(f"/element/{element}/click")
        self.send("/execute/async", script="requestAnimationFrame(() => setTimeout(arguments[0]))", args=[])

    def type(self, selector, text):
        [element] = self.send("/element", using="css selector", value=selector).values()
        self.send(f"/element/{element}/value", text=text)

    def ask(self, expression):
        return self.send("/execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        shown = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
        return self.ask(f"{shown}.map(e => e.textContent.trim())")


@contextmanager
def headless():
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


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def assert_legible(browser):
    """Every text colour on a card has the contrast that WCAG AA asks for. Returns the card's luminance."""
    background = luminance(browser.ask("getComputedStyle(document.querySelector('.card')).backgroundColor"))
    on_cards = "[...document.querySelectorAll('main *:not(.action, input)')]"
    for colour in set(browser.ask(f"{on_cards}.map(e => getComputedStyle(e).color)")):
        darker, lighter = sorted([background, luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
    return background
