"""The web view, in Chromium. Run with `-m browser`."""

from pathlib import Path

import pytest

from support.browser import assert_legible
from support.pages import shows, visit_another_site
from support.scoring import bad_run, good_run
from support.serving import eventually
from support.workspace import with_results

pytestmark = pytest.mark.browser

TOKEN = "a-token-for-the-tests"


def pages_of(server, *traces):
    server.send(*traces)
    server.work()
    first, last = traces[0].id, traces[-1].id
    paths = "runs", f"runs/{last}", f"compare?before={first}&after={last}", "problems", ""
    return [f"{server.url}/{path}" for path in paths]


def test_a_run_appears_and_finishes_with_no_reload(browser, server):
    trace = bad_run()
    browser.visit(f"{server.url}/runs")
    assert browser.texts("h1") == ["Waiting for the first run"]
    server.send(trace.spans[1:])
    server.work(5)
    shows(browser, "#runs td:nth-child(4)", ["running"])
    browser.click("#runs td a")
    shows(browser, "h1 .pill", ["running"])
    server.send(trace.spans[:1])
    server.work()
    shows(browser, "h1 .pill", ["completed"])
    shows(browser, "#pulse, .notice", [])
    browser.click(".findings nav a")
    assert browser.texts(":target[open] .name") == ["wire_money"]


def test_filters_apply_at_once_and_last_through_updates(browser, server):
    browser.visit(pages_of(server, good_run(), bad_run())[0])
    browser.click(".filters summary")
    browser.click("[name=severity] [value=error]")
    shows(browser, "#runs td:nth-child(5)", ["70"])
    assert browser.ask("location.search") == "?severity=error"
    pages_of(server, good_run(), bad_run())
    shows(browser, "#runs td:nth-child(5)", ["70", "70"])


def test_runs_are_ticked_and_compared_while_the_list_holds_still(browser, server):
    good, bad = good_run(), bad_run()
    browser.visit(pages_of(server, good, bad)[0])
    browser.click(f"[name=before][value={good.id}]")
    assert browser.ask("document.getElementById('compare').disabled")
    pages_of(server, good_run())
    shows(browser, "#pulse", ["paused"])
    assert len(browser.texts("#runs tbody tr")) == 2
    browser.click(f"[name=after][value={bad.id}]")
    browser.click("#compare")
    shows(browser, ".ring strong", ["100", "70"])
    assert "tool-policy is new." in browser.texts(".verdict li")


def test_the_list_says_when_the_server_has_gone(browser, server):
    browser.visit(server.url)
    server.close()
    shows(browser, "#pulse", ["not updating"])
    browser.visit("about:blank")
    assert all("ERR_" in complaint for complaint in browser.complaints())


def test_names_and_content_stay_text_through_updates(browser, start):
    name = "</title></script><img src=x onerror='document.title=1'>\"{{7*7}}"
    server = start(content=True)
    browser.visit(f"{server.url}/runs?token={server.reading_token}")
    assert browser.ask("location.href") == f"{server.url}/runs"
    server.send(bad_run(tool=name, agent=name), service=name)
    pages = pages_of(server, good_run(), bad_run(tool=name, agent=name))
    eventually(lambda: len(browser.texts("#runs tbody tr")) == 3)
    for page in None, *pages:
        if page:
            browser.visit(page)
        assert browser.ask("[document.images.length, document.scripts.length]") == [0, 1]
        assert name[:20] in browser.texts("main")[0]


def test_every_page_is_legible_in_both_themes_and_fits_a_phone(browser, server):
    for page in pages_of(server, good_run(), bad_run(tool="x" * 300)):
        for scheme in "light", "dark":
            browser.visit(page, scheme=scheme, width=390)
            assert (assert_legible(browser) > 0.5) == (scheme == "light")
            assert browser.ask("document.documentElement.scrollWidth") <= 390


def test_the_theme_lasts_from_page_to_page(browser, server):
    first, second, *_ = pages_of(server, good_run())
    browser.visit(first)
    browser.click("#theme")
    browser.visit(second)
    assert assert_legible(browser) < 0.5


def test_a_lab_leads_through_a_cell_to_a_run(browser, start):
    with_results("work/limit.lab")
    browser.visit(f"{start(workspaces=[Path('work')]).url}/labs")
    browser.click(".labs h2 a")
    shows(browser, ".compared tbody a", ["limited"])
    browser.click(".compared tbody a")
    shows(browser, "details a", ["#1"])
    browser.click("details a")
    shows(browser, ".ring strong", ["70"])
    assert browser.texts(".tabs [aria-current]") == ["Labs"]


def test_the_token_works_as_a_password_for_updates_too(browser, start):
    server, trace = start(token=TOKEN), good_run()
    browser.visit(f"http://me:{TOKEN}@127.0.0.1:{server.port}/runs")
    server.post(trace.request(), headers={"Authorization": f"Bearer {TOKEN}"})
    server.work()
    shows(browser, "#runs td:nth-child(5)", ["100"])


def test_a_page_from_elsewhere_can_link_here_but_not_send_or_read(browser, server):
    visit_another_site(browser, f'<a href="{server.url}/runs">runs</a>')
    for method in "POST", "GET":
        asked = f"fetch('{server.url}/v1/traces', {{method: '{method}', mode: 'no-cors'}})"
        browser.ask(f"{asked}.then(() => 0, () => 0)")
    assert server.metric("mawl_serve_requests_total", code="403") == 2
    browser.complaints()
    browser.click("a")
    shows(browser, "h1", ["Waiting for the first run"])
