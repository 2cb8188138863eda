"""Held calls over HTTP. `test_approvals_browser.py` has the page's script."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mawl.errors import MawlError
from mawl.server.approvers import Approvers
from mawl.state import Address
from mawl.state.operations import TargetSource
from support.held import ANN, APPROVERS, BOB, SHARED, Holder, bearer
from support.scoring import good_run, mawl
from support.serving import IDLE, Process

SENDING = "a-token-that-apps-hold"


@pytest.fixture
def server(start):
    return start(approvers=APPROVERS, token=SENDING)


def post(server, id, verb="approve", headers=None):
    return server.ask(
        "POST", f"/api/approvals/{id}/{verb}", headers=bearer(ANN) if headers is None else headers
    )


def cards(server, query=""):
    page = server.get(f"/approvals{query}", bearer(ANN)).text
    return re.findall(r'<li class="card held".*?</li>', page, re.DOTALL)


def gauges(server):
    metrics = server.metrics()
    return [metrics.total(f"mawl_{name}") for name in ("state_up", "approvals_waiting")]


def test_the_list_is_that_of_the_command_and_an_answer_is_used_once(server, holder):
    paid, refused = holder.hold({"amount": 500}, {"amount": 600})
    expected = json.loads(mawl("approvals", "list", "--format", "json").out)["approvals"]
    assert server.get("/api/approvals", bearer(ANN)).data["approvals"] == expected
    first, second = (call["id"] for call in expected)
    assert post(server, first, "maybe").status == 404
    assert server.get(f"/api/approvals/{first}/approve", bearer(ANN)).status == 405
    assert post(server, first, "approve?by=Mallory").data["approval"] == expected[0]
    assert post(server, second, "deny?by=Cy%E2%80%AE", bearer(SHARED)).status == 200
    assert paid.result(30)[:2] == ("approved", "Ann Lee")
    assert refused.result(30)[:2] == ("refused", "Cy\\u202e (shared token)")
    assert [post(server, id).status for id in (first, second, "made-up", "%00")] == [409] * 4


def test_two_who_answer_at_once_get_one_outcome(server, holder):
    answers = holder.hold(*[{}] * 10)
    with ThreadPoolExecutor(2) as pool:
        for id, answer in zip(holder.ids, answers, strict=True):
            replies = list(
                pool.map(post, [server] * 2, [id] * 2, ["approve", "deny"], map(bearer, [ANN, BOB]))
            )
            assert sorted(reply.status for reply in replies) == [200, 409]
            [won] = [reply.data for reply in replies if reply.status == 200]
            answer.expected = "approved" if won["approved"] else "refused", won["by"]
    assert [answer.result(30)[:2] for answer in answers] == [answer.expected for answer in answers]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"token": SENDING},
        {"token": SENDING, "content": True, "approvers": APPROVERS},
        {"approvers": APPROVERS},
    ],
)
def test_only_an_approval_token_reads_or_answers(start, holder, options):
    server = start(**options)
    holder.hold({"payee": "Ingrid Vale"})
    [id] = holder.ids
    password = {"Authorization": "Basic " + base64.b64encode(f"ann:{ANN}".encode()).decode()}
    refusal = 401 if "approvers" in options else 403
    for headers in {}, bearer(SENDING), bearer(ANN[:-1]), password, {"Cookie": f"token={ANN}"}:
        assert post(server, id, headers=headers).status == refusal
        assert server.get(f"/api/approvals?token={ANN}", headers).status == refusal
        for path in "/approvals", "/approvals?q=Vale", "/metrics", "/api/approvals/../runs":
            assert not re.search(f"Ingrid|{id}", server.get(path, headers).text)
    assert holder.ids == [id]
    assert ("Approvals are off" in server.get("/approvals").text) == (refusal == 403)


def test_an_approval_token_neither_sends_nor_reads_runs(server):
    assert server.post(good_run().request(), headers=bearer(ANN)).status == 401
    assert server.get("/api/runs", bearer(ANN)).status == 401


def test_another_sites_request_is_refused_even_with_the_token(server, holder):
    holder.hold({}, {})
    first, second = holder.ids
    for foreign in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": server.url, "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert post(server, first, headers=bearer(ANN) | foreign).status == 403
        assert server.get("/approvals", bearer(ANN) | foreign).status == 403
    behind_a_proxy = {"Origin": "https://mawl.example", "Sec-Fetch-Site": "same-origin"}
    assert post(server, first, headers=bearer(ANN) | behind_a_proxy).status == 200
    assert post(server, second, headers=bearer(ANN) | {"Origin": server.url}).status == 200
    assert "frame-ancestors 'none'" in server.get("/approvals").headers["Content-Security-Policy"]


def test_a_card_says_who_asks_for_whom_and_why(server, holder):
    holder.hold(
        {"account": 12345678901234567890123, "amount": "500", "lines": [1.0]},
        chain=("boss", "billing"),
        scope='{"user": "ann"}',
        reason="Over 100.",
        sources=(TargetSource("to", "x@evil.example", ("the result of read_mail",), False),),
    )
    [card] = cards(server)
    text = " ".join(re.sub("<[^>]+>", " ", re.sub("</?bdi[^>]*>", "", card)).split())
    for part in (
        "billing asks to call send_refund",
        'account 12345678901234567890123 amount "500" lines [ 1.0 ]',
        'For user "ann"',
        "boss → billing",
        "large Over 100.",
        'to "x@evil.example" is from the result of read_mail not trusted',
    ):
        assert part in text
    assert 200 < float(re.search('data-left="(.*?)"', card)[1]) <= 300


def test_markup_stays_text_and_hidden_characters_are_shown_wherever_they_are(server, holder):
    hidden = "\u202e\u2066\u200b\u200f\u061c\ufeff\u00a0\u3164\ufe0f\U000e0041\x1b\r\x00"
    odd = f"<img src=x>{hidden}"
    named = dict.fromkeys(("agent", "name", "rule", "reason"), odd)
    holder.hold(
        {odd: odd, "nested": [{odd: odd}], "half ": "\ud800", "plain": "\\u202e שלום"},
        chain=(odd, odd),
        scope=json.dumps({odd: odd}),
        sources=(TargetSource(odd, odd, (odd,), True),),
        **named,
    )
    [card] = cards(server)
    assert not {*hidden, "\ufffd"} & {*card}
    assert ("<img" in card, card.count("&lt;img src=x&gt;<mark>\\u202e\\u2066")) == (False, 15)
    assert "<mark>\\ud800</mark>" in card
    assert '"<bdi dir="ltr">half </bdi>"' in card
    assert '">\\u202e שלום</bdi>' in card
    assert server.get("/api/approvals", bearer(ANN)).data["approvals"][0]["arguments"][odd] == odd


def test_a_long_value_is_whole_and_long_calls_take_turns(server, holder):
    holder.hold(*({"note": "x" * 600_000 + f"end {n}"} for n in range(3)))
    shown = cards(server)
    assert ["x" * 600_000 + f"end {n}" in card for n, card in enumerate(shown)] == [True, True]


def test_of_a_thousand_calls_the_oldest_are_shown_and_any_can_be_found(server, holder):
    holder.hold(*({"order": f"A-{n:04}"} for n in range(1000)))
    assert [re.search(r"A-\d+", card)[0] for card in cards(server)] == [f"A-{n:04}" for n in range(50)]
    assert len(cards(server, "?q=a-0977")) == len(cards(server, f"?q={holder.ids[500]}")) == 1
    listed = server.get("/api/approvals", bearer(ANN))
    assert len(listed.data["approvals"]) == 1000
    unchanged = bearer(ANN) | {"If-None-Match": listed.headers["ETag"]}
    assert server.get("/api/approvals", unchanged).status == 304
    post(server, holder.ids[-1])
    assert server.get("/api/approvals", unchanged).status == 200


def test_the_metrics_count_the_waiting_calls_and_their_runs_stay_open(start, holder):
    server, trace = start(approvers=APPROVERS), good_run()
    server.send(trace.spans[1:])
    holder.hold({}, waited=130, trace_id=trace.id)
    for _ in range(3):
        server.work(IDLE)
    assert gauges(server) == [1, 1]
    assert 130 <= server.metric("mawl_approval_wait_seconds") < 250
    post(server, holder.ids[0])
    server.work(IDLE - 1)
    assert (server.metric("mawl_runs_total"), server.metric("mawl_approval_wait_seconds")) == (0, 0)
    server.work(1)
    assert server.metric("mawl_runs_total", status="incomplete") == 1


@pytest.mark.parametrize(("url", "up"), [(None, 1), ("sqlite:///state.db", 0)])
def test_looking_makes_no_store_and_finds_one_that_comes_later(start, url, up):
    address = Address.parse(url) if url else Address.default()
    server = start(approvers=APPROVERS, state=address)
    server.work(1)
    assert gauges(server) == [up, 0]
    assert server.get("/api/approvals", bearer(ANN)).status == (200 if up else 503)
    assert post(server, "made-up").status == (409 if up else 503)
    assert not address.file.exists()
    with Holder(address) as holder:
        holder.hold({})
        server.work(1)
        assert gauges(server) == [1, 1]


@pytest.mark.slow
def test_redis_is_left_empty_and_is_found_again_after_it_has_been_away(start):
    from support.redis_servers import RedisServer  # not every environment has redis-py

    with RedisServer() as redis:
        address = Address.parse(redis.url)
        server = start(approvers=APPROVERS, state=address)
        server.work(1)
        assert (cards(server), gauges(server), redis.client.keys()) == ([], [1, 0], [])
        for _ in range(2):
            with Holder(address) as holder:
                [answer] = holder.hold({})
                assert post(server, holder.ids[0]).status == 200
                assert answer.result(30).outcome == "approved"
            redis.stop()
            server.work(1)
            assert (gauges(server), server.get("/api/approvals", bearer(ANN)).status) == ([0, 0], 503)
            redis.start()
            server.work(1)
            assert gauges(server) == [1, 0]


@pytest.mark.slow
def test_the_state_store_follows_the_store_option(monkeypatch):
    monkeypatch.setenv("MAWL_SERVE_APPROVAL_TOKEN", ANN)
    with (
        Holder(Address("local", str(Path("kept").absolute()))) as holder,
        Process("--store", "kept") as server,
    ):
        holder.hold({})
        assert len(cards(server)) == 1
        assert ANN not in server.log


def test_a_file_of_tokens_may_be_typed_by_hand():
    text = f"# approvers\r\n\r\nAnn  Lee:\t{ANN} \r\n{SHARED}"
    assert Approvers.parse(text, "tokens", SENDING).names == {ANN: "Ann Lee", SHARED: ""}
    for text, said in [
        ("# nobody\n", "tokens has no token"),
        (f"ann {ANN}\n{BOB} bob", "tokens:2: a token is 16 or more"),
        (f"ann {ANN}\nbob {ANN}", "tokens:2: an earlier line"),
        (f"ann {SENDING}", "tokens:1: apps and Collectors hold this token"),
    ]:
        with pytest.raises(MawlError, match=said):
            Approvers.parse(text, "tokens", SENDING)


def test_the_command_refuses_the_sending_token_and_a_store_that_nobody_shares(monkeypatch):
    monkeypatch.setenv("MAWL_SERVE_TOKEN", SENDING)
    for token, options, said in (
        (SENDING, [], "must not approve"),
        (ANN, ["--state-url", "memory"], "private"),
    ):
        Path("tokens").write_text(f"\ufeff{token}\r\n")
        done = mawl("serve", "--port", 0, "--approval-token-file", "tokens", *options)
        assert (done.code, said in done.err, token in done.err) == (2, True, False)
