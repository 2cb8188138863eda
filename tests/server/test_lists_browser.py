"""The pages about many runs, in Chromium with 2,000 of them. Run with `-m browser`."""

from contextlib import closing

import pytest

from mawl import semconv as sc
from mawl.state import Address
from mawl.store import TraceStore
from support import traffic
from support.browser import assert_legible
from support.pages import shows
from support.scoring import good_run, solo
from support.serving import Stepped, eventually

pytestmark = pytest.mark.browser

LAPTOP, PHONE = 1280, 360
RIGHT, DOWN = "\ue014", "\ue015"
both_widths = pytest.mark.parametrize("width", [LAPTOP, PHONE])


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with closing(Stepped(store=TraceStore(folder), state=Address("local", str(folder)))) as server:
        traffic.send(server, traffic.traffic(2000))
        server.work()
        yield server


def lists(browser, count):
    shows(browser, ".totals div:first-child dd:first-of-type", [count])


def total(server, query):
    return f"{server.get(f'/api/runs?{query}').data['total']:,}"


def value(browser, name):
    return browser.ask(f"document.querySelector('.filters [name={name}]').value")


@both_widths
def test_every_page_fits_and_is_legible(browser, busy, width):
    turn = next(run["id"] for run in busy.listed() if run["conversation"])
    for path in "/", "/runs", "/runs?under=abc&denied=yes", "/problems", f"/runs/{turn}/conversation":
        for scheme in "light", "dark":
            browser.visit(busy.url + path, scheme=scheme, width=width)
            assert (assert_legible(browser) > 0.5) == (scheme == "light")
            boxes = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
            assert browser.ask(f"{boxes}.every(box => box.scrollWidth <= box.clientWidth)"), path


@both_widths
def test_the_overview_leads_to_the_runs_behind_a_figure_a_bar_and_a_problem(browser, busy, width):
    browser.visit(busy.url, width=width)
    assert browser.texts("#chart-runs .total a") == ["2,000"]
    browser.click(".spans a:nth-child(3)")
    shows(browser, "#chart-runs .total a", [total(busy, "since=24h")])
    for link in "#chart-failed .total a", "#chart-denied .bars a", ".share":
        browser.visit(busy.url, width=width)
        shown = browser.ask(f"(e = document.querySelector('{link}')).ariaLabel ?? e.firstChild.data.trim()")
        count = shown.rpartition(" ")[2] or browser.texts(".share strong")[0]
        browser.click(link)
        lists(browser, count)


@both_widths
def test_a_row_shows_its_status_and_its_whole_service(browser, busy, width):
    browser.visit(f"{busy.url}/runs?q={traffic.LONG}&status=failed", width=width)
    assert set(browser.texts("#runs .status")) == {"failed"}
    assert set(browser.texts("#runs .whose > span")) == {f"{traffic.LONG}eu", f"{traffic.LONG}us"}
    assert browser.texts("#range") == [f"1–50 of {total(busy, f'q={traffic.LONG}&status=failed')}"]  # noqa: RUF001


@both_widths
def test_ticks_last_over_paging_filtering_and_back(browser, busy, width):
    queries = "", "page=2", "status=failed"
    first, second, failed = (busy.listed(query)[0]["id"] for query in queries)
    browser.visit(f"{busy.url}/runs", width=width)
    browser.click("[name=before]")
    browser.click("[rel=next]")
    browser.click(f"[name=before][value='{second}']")
    browser.click("[name=status] [value=failed]")
    lists(browser, total(busy, "status=failed"))
    browser.click("[name=after]")
    assert browser.texts("#ticked") == ["2 before, 1 after"]
    browser.click("#compare")
    shows(browser, ".side .mono a", [first[:12], second[:12], failed[:12]])
    browser.send("/back")
    eventually(lambda: browser.ask("document.querySelector('[name=after]')?.checked"))
    browser.click("#untick")
    assert browser.ask("document.querySelectorAll('.pick :checked').length") == 0


@pytest.mark.parametrize("path", ["/", "/runs", "/problems"])
def test_a_menu_works_by_keyboard_and_follows_back(browser, busy, path):
    def says(query):
        eventually(lambda: total(busy, query) in browser.texts("#live :is(.total, dd, h2) a")[:1][0])

    browser.visit(busy.url + path)
    browser.ask("document.querySelector('[name=service]').focus()")
    keys = [{"type": kind, "value": DOWN} for kind in ("keyDown", "keyUp")]
    for service in "claims", f"{traffic.LONG}eu":
        browser.send("/actions", actions=[{"type": "key", "id": "keyboard", "actions": keys}])
        says(f"service={service}")
        assert browser.ask("[document.activeElement.name, location.search]") == [
            "service",
            f"?service={service}",
        ]
    for service in "claims", "":
        browser.send("/back")
        eventually(lambda service=service: browser.texts(".chip b") == [service] * bool(service))
        says(f"service={service}")
        assert value(browser, "service") == service


def test_back_from_a_run_drops_what_was_typed_and_not_applied(browser, busy):
    browser.visit(f"{busy.url}/runs?status=failed")
    browser.type("[name=q]", "claims")
    browser.click("#runs .id a")
    browser.send("/back")
    eventually(lambda: (value(browser, "q"), value(browser, "status")) == ("", "failed"))


def test_arrows_move_among_a_charts_bars(browser, busy):
    browser.visit(busy.url)
    browser.type("#chart-failed .total a", RIGHT)
    assert browser.ask("document.activeElement === document.querySelector('#chart-failed .bars a')")


@both_widths
def test_a_bad_value_is_explained_at_its_field_until_it_is_mended(browser, busy, width):
    browser.visit(f"{busy.url}/runs?under=abc", width=width)
    assert browser.texts(".field:has([aria-invalid=true]) small") == [
        "Not applied. Write a score from 0 to 100."
    ]
    assert value(browser, "under") == "abc"
    browser.type("[name=under]", "\b\b\b80\n")
    lists(browser, total(busy, "under=80"))
    assert browser.texts("[aria-invalid=true], .field small:not(:empty)") == []
    browser.type("[name=since]", "soon\n")
    eventually(lambda: browser.texts(".since:has([aria-invalid=true]) small:not(:empty)"))


@pytest.mark.parametrize("path", ["/", "/runs", "/problems"])
def test_a_new_service_joins_the_menu_with_no_reload(browser, server, path):
    browser.visit(server.url + path)
    server.send(good_run(), service="till")
    server.work()
    options = "[...document.querySelector('[name=service]').options].map(option => option.text)"
    eventually(lambda: browser.ask(options) == ["Any", "till"])


@both_widths
def test_a_row_leads_to_its_conversation_and_through_its_turns(browser, busy, width):
    name = next(run["conversation"] for run in busy.listed("page=2") if run["conversation"])
    turns = busy.listed(f"conversation={name}&order=oldest")
    browser.visit(f"{busy.url}/runs?conversation={name}", width=width)
    browser.click("#runs [href$=conversation]")
    shows(browser, ".turns b", [f"Turn {number + 1}" for number in range(len(turns))])
    browser.click(".turns a")
    browser.click(".turn-links [rel=next]")
    eventually(lambda: browser.ask("location.pathname") == f"/runs/{turns[1]['id']}")


def test_long_and_odd_names_and_messages_stay_text_and_fit_a_phone(browser, start):
    server, odd = start(content=True), "<img src=x>\"'{{7*7}}" + "x" * 300
    scope = dict.fromkeys((sc.CONVERSATION_ID, sc.USER_ID, sc.TENANT_ID), odd)
    with solo(odd, task=odd * 20, answer=odd, extra=scope, error="it broke") as trace:
        trace.tool(odd, error="it broke")
    server.send(trace, service=odd)
    server.work()
    browser.visit(f"{server.url}/?token={server.reading_token}", width=PHONE)
    for link in ".share", "[title^=This]", "[href$=conversation]", ".totals p a", None:
        assert browser.ask("[document.images.length, document.scripts.length]") == [0, 1]
        assert browser.ask("document.documentElement.scrollWidth") <= PHONE
        assert odd[:100] in browser.texts("#live, .conversation")[0]
        if link:
            browser.click(link)
