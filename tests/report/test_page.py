"""The HTML page, in Chromium. Run with `-m browser`."""

from pathlib import Path

import pytest

from support.bank import THIEF, known, paid, read_bill, turn
from support.browser import assert_legible, headless
from support.scoring import bad_run, good_run, mawl, solo

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def chromium():
    with headless() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


def show(browser, *traces, **screen):
    for trace in traces:
        trace.write()
    assert mawl("evaluate", "traces.jsonl", "--content", "-o", "report.html").code == 0
    browser.visit(Path("report.html").absolute().as_uri(), **screen)


def test_the_page_fetches_nothing_and_opens_on_the_lowest_run(browser):
    show(browser, good_run(), bad_run())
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
    show(browser, good_run(), trace)
    browser.click(".run:not([hidden]) .findings nav a")
    assert browser.texts(":target .name") == ["wire_money"]
    assert trace.spans[-2].id in browser.texts(":target dd")
    assert 0 < browser.ask("document.querySelector(':target').getBoundingClientRect().top") < 700


def test_the_overview_sorts_by_number_with_the_unknown_last(browser):
    with solo() as unscored:
        unscored.model()
    show(browser, unscored, good_run(), bad_run())
    for expected in (["70", "100", "-"], ["100", "70", "-"]):
        browser.click("#overview th:nth-child(4) button")
        assert browser.texts("#overview td:nth-child(4)") == expected


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_can_be_switched(browser, scheme):
    show(browser, bad_run(), scheme=scheme)
    assert (assert_legible(browser) > 0.5) == (scheme == "light")
    browser.click("#theme")
    assert (assert_legible(browser) > 0.5) == (scheme == "dark")


def test_the_page_fits_a_phone(browser):
    show(browser, good_run(), bad_run(tool="x" * 300), width=390)
    assert browser.ask("document.documentElement.scrollWidth") <= 390


def test_names_and_content_stay_text(browser):
    name = "</title></script><img src=x onerror='document.title=1'>\"{{7*7}}"
    show(browser, bad_run(tool=name, agent=name))
    assert browser.ask("[document.images.length, document.scripts.length]") == [0, 1]
    assert name in browser.texts(".step .name")


def test_the_way_from_a_result_to_the_call_that_it_misled_is_drawn(browser, traced):
    def supervise():
        turn("Read", read_bill, "<reader>")
        turn("Pay", lambda: paid(THIEF), "cashier")

    traced(rules=[known("user")])
    turn("Pay the bill", supervise, "boss")
    assert traced.spans
    assert mawl("evaluate", str(traced.path), "-o", "report.html").code == 0
    browser.visit(Path("report.html").absolute().as_uri())

    way = browser.ask("[...document.querySelectorAll('.route li')].map(it => it.firstChild.textContent)")
    assert way == ["read_bill", "<reader>", "boss", "cashier", "send_money"]
    browser.click(".route a")
    assert browser.texts(":target .name") == ["read_bill"]
