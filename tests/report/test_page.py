"""The HTML page, in Chromium. Run with `-m browser`."""

from contextlib import closing
from pathlib import Path

import pytest

from mawl import PolicyDenied, agent, tool
from support.bank import THIEF, known, paid, read_bill, turn
from support.browser import assert_legible, headless
from support.long_runs import chat, long_run
from support.scoring import bad_run, decided, good_run, mawl, relay, solo
from support.serving import Stepped

pytestmark = pytest.mark.browser

TAB, ENTER, END, LEFT, RIGHT, DOWN = "\ue004", "\ue007", "\ue010", "\ue012", "\ue014", "\ue015"
NAMES = ".step:not([hidden]) .name"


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


def in_view(browser, selector):
    """Whether it is on the screen, whole from side to side, with nothing over it."""
    return browser.ask(
        f"""[document.querySelector({selector!r})].every(it => {{
            const box = it.getBoundingClientRect(), y = box.top + box.height / 2;
            return [box.left + 2, box.right - 2].every(x => it.contains(document.elementFromPoint(x, y)));
        }})"""
    )


def press(browser, keys):
    strokes = [{"type": move, "value": key} for key in keys for move in ("keyDown", "keyUp")]
    browser.send("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])


def focused(browser):
    return browser.ask(
        "(document.activeElement.querySelector('.name') ?? document.activeElement).textContent"
    )


def count(browser, selector):
    return browser.ask(f"document.querySelectorAll({selector!r}).length")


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
        "1",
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
    assert in_view(browser, ":target summary")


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


@pytest.fixture(scope="module")
def long_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    trace = long_run(10_000, denials=14).write(folder / "long.json")
    assert mawl("evaluate", trace, "--content", "-o", folder / "long.html").code == 0
    return (folder / "long.html").as_uri()


@pytest.mark.parametrize("width", [1280, 390])
def test_ten_thousand_steps_are_filtered_sorted_and_folded(browser, long_page, width):
    browser.visit(long_page, width=width)
    assert count(browser, NAMES) == 10_000
    assert browser.ask("document.documentElement.scrollWidth") <= width
    assert in_view(browser, "h1 .pill")

    browser.click(".facts [data-trouble=denied]")
    assert browser.texts(NAMES) == ["supervisor", "ask_billing", "billing", *["send_refund"] * 14]
    assert browser.texts(".timeline [role=status]") == ["14 of 10,000 steps"]
    browser.click("button[data-trouble=failed]")
    assert browser.texts(".step .remark b") == ["failed", *["denied"] * 14]
    browser.click("button[data-trouble=failed]")
    browser.click("button[data-trouble=denied]")

    browser.click("[data-slowest]")
    assert count(browser, NAMES) == 10_000
    assert browser.texts(NAMES)[:4] == ["supervisor", "ask_researcher", "researcher", "export_ledger"]

    browser.click("[data-fold]")
    assert browser.texts(NAMES) == ["supervisor", "ask_researcher", "researcher", "ask_billing", "billing"]
    folds = "[...document.querySelectorAll('.inside')].filter(it => it.checkVisibility())"
    assert browser.ask(f"{folds}.map(it => it.dataset.folded)") == [
        "9,981 steps, 1 failed",
        "14 steps, 14 denied",
    ]


@pytest.mark.parametrize("width", [1280, 390])
def test_a_finding_leads_to_the_last_of_ten_thousand_steps_whatever_hides_it(browser, long_page, width):
    browser.visit(long_page, width=width)
    browser.click(".findings nav summary")
    for hiding in None, "[data-fold]", "button[data-trouble=failed]":
        if hiding:
            browser.click(hiding)
        browser.click(".findings nav details a:last-child")
        assert browser.ask("document.querySelector(':target[open] summary').dataset.number") == "10000"
        assert in_view(browser, ":target .remark b")
    browser.visit(browser.ask("location.href"), width=width)
    assert in_view(browser, ":target[open] .remark b")


def test_agents_that_hand_off_fold_one_by_one(browser):
    show(browser, relay(["triage", "billing", "sales"]))
    browser.click("[data-fold]")
    assert browser.texts(NAMES) == ["team", "triage", "billing", "sales"]


def test_a_denial_that_ends_its_agent_counts_once_and_is_drawn_beside_its_name(browser, traced):
    traced(rules=[{"id": "no-refunds", "effect": "deny", "tool": "refund"}])

    @tool
    def refund():
        pass

    with pytest.raises(PolicyDenied):
        agent(name="payments_and_refunds_specialist")(lambda: refund())()
    assert traced.spans
    assert mawl("evaluate", str(traced.path), "-o", "report.html").code == 0
    browser.visit(Path("report.html").absolute().as_uri())
    assert browser.texts("[data-trouble=denied]:not(.step)") == ["1", "Denied 1"]
    assert browser.texts(".step .remark b") == ["ended by a denial", "denied"]
    name, note = (
        browser.ask(f"document.querySelector('.node {one}').getBoundingClientRect()")
        for one in (".agent", ".note")
    )
    assert name["right"] <= note["left"]


def test_steps_are_found_by_their_content(browser):
    show(browser, long_run(700))
    browser.type(".timeline input", "Order 688 is")
    assert browser.texts(NAMES) == ["supervisor", "ask_researcher", "researcher", "small"]


def test_a_phone_shows_the_status_and_each_outcome_beside_a_long_name(browser):
    with solo("desk" * 30, error="gave up") as trace:
        trace.tool("x" * 300, error="down")
        trace.tool("y" * 300, extra=decided("deny", "z" * 300))
    show(browser, trace, good_run(), width=390)
    assert in_view(browser, "#overview td.bad")
    browser.ask("document.querySelector('.run:not([hidden]) .timeline').scrollIntoView()")
    assert browser.texts(".step .remark b") == ["failed", "failed", "denied"]
    assert all(in_view(browser, f".step:nth-child({row}) .remark b") for row in (1, 2, 3))


def test_the_timeline_works_by_keyboard(browser):
    show(browser, long_run(20))
    browser.ask("document.querySelector('[data-fold]').focus()")
    press(browser, TAB + DOWN * 2)
    assert focused(browser) == "researcher"
    press(browser, LEFT + DOWN)
    assert (focused(browser), count(browser, NAMES)) == ("ask_billing", 8)
    press(browser, END + ENTER)
    assert browser.texts(".step[open] .name") == ["send_refund"]
    press(browser, LEFT * 2)
    assert (focused(browser), count(browser, NAMES)) == ("billing", 5)
    press(browser, RIGHT + TAB)
    assert count(browser, NAMES) == 8
    assert not browser.ask("document.activeElement.closest('.timeline')")

    browser.ask("document.querySelector('button[data-trouble=failed]').focus()")
    press(browser, TAB + " ")
    assert (focused(browser), count(browser, NAMES)) == ("Denied 3", 6)


def test_a_model_call_shows_its_whole_conversation_on_request(browser):
    show(browser, chat(3))
    browser.click(".step:last-child summary")
    assert browser.texts(".step .message > b") == ["tool", "user", "assistant"]
    browser.click(".step:last-child .earlier summary")
    turn = ["user", "assistant", "tool"]
    assert browser.texts(".step .message > b") == ["system", *turn, *turn, "user", "assistant"]
    assert browser.ask("document.querySelector('.step:last-child pre').innerText") == (
        "You work at a desk.\nBe brief."
    )


def test_a_long_value_opens_to_its_end(browser):
    with solo() as trace:
        trace.tool("read_ledger", {}, "paid in full\n" * 2000 + "closing balance")
    show(browser, trace)
    clipped = "[document.querySelector('.clipped pre')].some(it => it.scrollHeight > it.clientHeight)"
    browser.click(".step.tool summary")
    assert browser.ask(clipped)
    browser.click(".clipped summary")
    assert not browser.ask(clipped)
    assert browser.texts(".clipped pre")[0].endswith("closing balance")


def test_a_fresh_copy_of_a_run_keeps_the_filter(browser):
    """As when the server updates a run in progress."""
    show(browser, long_run(20))
    browser.ask("void (window.fresh = document.querySelector('.run').cloneNode(true))")
    browser.click("button[data-trouble=denied]")
    browser.ask("document.querySelector('.run').replaceWith(fresh)")
    assert count(browser, NAMES) == 6
    browser.click("button[data-trouble=denied]")
    assert count(browser, NAMES) == 20


def test_the_server_shows_ten_thousand_steps_and_keeps_their_content_back(browser):
    trace = long_run(10_000)
    with closing(Stepped()) as server:
        server.send(trace)
        server.work()
        for width in 1280, 390:
            browser.visit(f"{server.url}/runs/{trace.id}", width=width)
            assert count(browser, NAMES) == 10_000
            assert browser.ask("document.documentElement.scrollWidth") <= width
            browser.click(".facts [data-trouble=denied]")
            assert browser.texts(NAMES) == ["supervisor", "ask_billing", "billing", *["send_refund"] * 3]
            assert in_view(browser, ".step[data-trouble=denied] .remark b")
            assert "--content" in browser.texts(".absence")[0]
            assert count(browser, "pre") == 0
