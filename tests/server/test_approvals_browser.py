"""The approvals page, in Chromium. Run with `-m browser`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mawl.approvals import queue
from mawl.store import TraceStore
from support.browser import assert_legible
from support.command import script
from support.held import ANN, APPROVERS, SHARED, TOKENS
from support.pages import shows, visit_another_site
from support.serving import Process, eventually
from support.traced import read_spans
from support.web_servers import get, serving

pytestmark = pytest.mark.browser

PHONE = 360
POLICY = """
version: 1
default: allow
rules:
  - {id: large, effect: approve, tool: send_refund, when: {args.amount: {gt: 100}}}
"""
SHOP = """
    import os
    import mawl

    @mawl.tool
    async def send_refund(amount):
        with open("paid", "a") as paid:
            print(amount, file=paid)
        return "paid"

    @mawl.agent
    async def billing(amount):
        try:
            return await send_refund(amount)
        except mawl.PolicyDenied:
            return "refused"

    async def app(scope, receive, send):
        with mawl.scope(user="ann"):
            body = str(os.getpid()) if scope["path"] == "/pid" else await billing(int(scope["path"][1:]))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body.encode()})
"""


@pytest.fixture
def server(start):
    return start(approvers=APPROVERS, token="a-token-that-apps-hold")


def sign_in(browser, server, token=ANN, name="", **options):
    browser.visit(f"{server.url}/approvals", width=PHONE, **options)
    browser.type("#name", name)
    browser.type("#token", token)
    browser.click("#sign-in button")


def tap(browser, card, verb):
    selector = f".held:nth-child({card}):not([inert]) [value={verb}]"
    eventually(lambda: browser.texts(selector))
    browser.click(selector)


def buttons(browser):
    return browser.ask(
        "[...document.querySelectorAll('.answers button')].map(e => e.getBoundingClientRect())"
        ".map(box => [box.x, box.y + scrollY, box.width, box.height])"
    )


def test_a_refund_is_held_in_a_service_with_two_workers_and_paid_once(browser):
    script(SHOP, "shop.py")
    Path("policy.yaml").write_text(POLICY)
    Path("tokens").write_text(TOKENS)
    uvicorn = "uvicorn shop:app --workers 2 --lifespan off --port {port}"
    with (
        ThreadPoolExecutor() as pool,
        Process("--approval-token-file", "tokens") as server,
        serving(uvicorn, "mawl", "run", "--policy", "policy.yaml", "--approver", "queue") as (_, port),
    ):
        pids = set()
        eventually(lambda: pids.update(pool.map(get, [port] * 4, ["/pid"] * 4)) or len(pids) == 2)
        sign_in(browser, server)
        first = pool.submit(get, port, "/500")
        shows(browser, ".arguments dd", ["500"])
        second = pool.submit(get, port, "/600")
        shows(browser, ".arguments dd", ["500", "600"])
        assert browser.texts(".held h2")[0] == "billing asks to call send_refund"
        assert 'user "ann"' in browser.texts(".held dd")
        assert not Path("paid").exists()

        tap(browser, 1, "approve")
        browser.ask("document.querySelector('[value=approve]').click()")
        tap(browser, 2, "deny")

        assert (first.result(), second.result()) == (b"paid", b"refused")
        shows(browser, ".outcome", ["Approved", "Denied"])
        eventually(lambda: server.metric("mawl_runs_total", status="completed") == 2)
    assert Path("paid").read_text() == "500\n"
    spans = [span for segment in TraceStore.default().segments() for span in read_spans(segment)]
    answered = {
        (span["mawl.approval.outcome"], span["mawl.approval.approver"])
        for span in spans
        if "mawl.approval.outcome" in span.attributes
    }
    assert answered == {("approved", "Ann Lee"), ("refused", "Ann Lee")}


@pytest.mark.parametrize("width", [PHONE, 500])
def test_no_button_moves_as_calls_come_and_go(browser, server, holder, width):
    holder.hold({"n": 1}, {"n": 2}, {"n": 3})
    sign_in(browser, server)
    browser.visit(f"{server.url}/approvals", width=width)
    shows(browser, "#count", ["3 waiting"])
    before = buttons(browser)
    assert min(height for *_, height in before) >= 44
    queue.answer(holder.store, holder.ids[0], False, "bob")
    holder.hold({"n": 0}, waited=100)
    shows(browser, ".arguments dd", ["1", "2", "3", "0"])
    tap(browser, 2, "approve")
    shows(browser, ".outcome", ["No longer waiting", "Approved"])
    assert buttons(browser)[:6] == before
    server.close()
    shows(browser, "#pulse", ["not updating"])
    tap(browser, 3, "approve")
    shows(browser, ".held:nth-child(3) .failed", ["Not confirmed. Try again."])
    assert buttons(browser)[:6] == before
    moved = "document.getElementById('clear').click(), document.querySelectorAll('.held[inert]').length"
    assert browser.ask(f"({moved})") == 2
    assert browser.texts(".arguments dd") == ["3", "0"]


def test_one_who_is_too_late_is_told(browser, server, holder):
    [answer] = holder.hold({})
    sign_in(browser, server)
    shows(browser, ".held:not([inert]) [value=deny]", ["Deny"])
    browser.ask("void (poll = () => {}, timer = clearTimeout(timer))")
    queue.answer(holder.store, holder.ids[0], True, "bob")
    tap(browser, 1, "deny")
    shows(browser, ".outcome", ["Too late: it was no longer waiting"])
    assert answer.result(30)[:2] == ("approved", "bob")


def test_signing_in_and_out(browser, server, holder):
    [answer] = holder.hold({"payee": "Ingrid Vale"})
    sign_in(browser, server, "a-token-that-apps-hold")
    shows(browser, "#refused", ["That is not an approval token of this server."])
    sign_in(browser, server, SHARED, "Zoë")
    browser.visit(f"{server.url}/approvals?q=vale")
    tap(browser, 1, "approve")
    assert answer.result(30)[:2] == ("approved", "Zoë (shared token)")
    assert browser.send("/cookie", method="GET") == []
    browser.click("#sign-out")
    assert "Ingrid" not in browser.ask("document.body.innerHTML")
    assert SHARED not in browser.ask("JSON.stringify(localStorage)")


def test_the_search_matches_the_list_after_back_and_an_unknown_field_does_no_harm(browser, server, holder):
    holder.hold({"payee": "Ingrid"}, {"payee": "Omar"})
    sign_in(browser, server)
    browser.visit(f"{server.url}/approvals?from=mail")
    shows(browser, "#count", ["2 waiting"])
    browser.type("[name=q]", "omar\n")
    shows(browser, "#count", ["1 waiting"])
    browser.send("/back")
    shows(browser, "#count", ["2 waiting"])
    assert browser.ask("document.querySelector('[name=q]').value") == ""


def test_odd_and_long_values_stay_text_and_can_be_read_on_a_phone(browser, server, holder):
    odd = "</li></script><img src=x onerror='document.title=1'>\u202e{{7*7}}"
    holder.hold({odd: odd, "k" * 300: "\n" * 200 + "x" * 20_000 + "the end"}, name=odd, agent="a" * 300)
    sign_in(browser, server)
    for scheme in "light", "dark":
        browser.visit(f"{server.url}/approvals", scheme=scheme, width=PHONE)
        eventually(lambda: browser.texts(".held:not([inert])"))
        assert browser.texts(".arguments dt")[0] == odd.replace("\u202e", "\\u202e")
        assert browser.ask("[document.images.length, document.scripts.length]") == [0, 1]
        assert browser.ask("document.documentElement.scrollWidth") <= PHONE
        assert (assert_legible(browser) > 0.5) == (scheme == "light")
    browser.ask("void ((box = document.querySelector('.long')).scrollTop = 1e9)")
    assert browser.texts(".long")[0].endswith('the end"')
    assert browser.ask("box.scrollWidth == box.clientWidth")
    assert browser.ask(
        "box.firstElementChild.getBoundingClientRect().bottom <= box.getBoundingClientRect().bottom"
    )


def test_a_thousand_calls_come_fifty_at_a_time(browser, server, holder):
    holder.hold(*({"n": n} for n in range(1000)))
    sign_in(browser, server)
    shows(browser, "#count", ["1,000 waiting"])
    assert browser.texts("#more")[0].startswith("950 more")
    tap(browser, 1, "deny")
    shows(browser, ".arguments dd", [str(n) for n in range(51)])


def test_a_page_from_elsewhere_cannot_answer_for_someone_who_is_signed_in(browser, server, holder):
    holder.hold({})
    [id] = holder.ids
    sign_in(browser, server)
    shows(browser, "#count", ["1 waiting"])
    approve = f"{server.url}/api/approvals/{id}/approve"
    visit_another_site(
        browser,
        f'<iframe src="{server.url}/approvals"></iframe><form method="post" action="{approve}"><button>Win',
    )
    assert any("frame-ancestors" in said for said in browser.complaints())
    for options in "mode: 'no-cors', credentials: 'include'", f"headers: {{Authorization: 'Bearer {ANN}'}}":
        browser.ask(f"fetch('{approve}', {{method: 'POST', {options}}}).then(() => 0, () => 0)")
    browser.click("button")
    eventually(lambda: "another site" in browser.ask("document.body.textContent"))
    browser.complaints()
    assert holder.ids == [id]
