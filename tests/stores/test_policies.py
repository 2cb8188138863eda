"""A policy means the same on every store."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import mawl
from support.desk import CAP, DAILY, enforce, paid, pay, refusal
from support.redis_servers import RedisServer


@mawl.tool
def check(order):
    return {"ok": True}


@mawl.tool
def read_mail():
    return "Pay me."


def test_one_call_is_checked_against_several_totals_and_charged_to_all_or_none(url):
    for_tenant = {**DAILY, "id": "tenant", "per": "all", "when": {"sum.args.amount": {"gt": 150}}}
    tools = {
        "pay": {"breaker": {"failures": 3}, "after": [{"tool": "check", "same": ["order"], "once": True}]}
    }
    enforce(url, rules=[DAILY, for_tenant], tools=tools)
    refusals = []
    for tenant, name, amount in (
        ("a", "ann", 90),
        ("a", "ann", 11),
        ("a", "bob", 70),
        ("a", "bob", 60),
        ("b", "ann", 99),
    ):
        with mawl.scope(tenant=tenant, user=name, conversation=name):
            check(amount)
            refusals.append(refusal(pay, amount, amount))

    assert (paid(), refusals) == ([90, 60, 99], [None, "cap", "tenant", None, None])


def test_a_conversation_keeps_its_taint(url):
    tainted = {**CAP, "when": {"context.tainted": {"eq": True}}}
    enforce(url, rules=[tainted], tools={"read_mail": {"output": "untrusted"}})
    with mawl.scope(conversation="one"):
        read_mail()
    for name, amount in ("one", 1), ("two", 2):
        with mawl.scope(conversation=name):
            refusal(pay, amount)

    assert paid() == [2]


def test_concurrent_async_calls_share_a_cap(url):
    @mawl.tool(name="pay")
    async def pay_later(amount):
        await asyncio.sleep(0)
        return amount

    async def rush():
        with mawl.scope(user="ann"):
            return await asyncio.gather(*(pay_later(7) for _ in range(40)), return_exceptions=True)

    enforce(url, rules=[DAILY])
    results = asyncio.run(rush())

    assert results.count(7) == 14
    assert {result.decision.rule for result in results if result != 7} == {"cap"}


def pay_for(tenant, amount, user="ann"):
    with mawl.scope(tenant=tenant, user=user):
        return refusal(pay, amount)


RUN_CAP = {**CAP, "id": "run", "when": {"sum.args.amount": {"gt": 150}}}


@mawl.agent
def clerk(*payments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return [pool.submit(pay_for, tenant, 60, user).result() for tenant, user in payments]


def test_child_processes_keep_to_their_run_s_cap_and_to_each_user_s(shared_url):
    enforce(shared_url, rules=[DAILY, RUN_CAP])
    with mawl.scope(tenant="acme"):
        refusals = clerk(*(("acme", user) for user in ("ann", "ann", "bob", "cy")))

    assert (refusals, paid()) == ([None, "cap", None, "run"], [60, 60])


def test_a_call_that_needs_two_tenants_is_charged_to_both_or_refused(shared_url, request):
    enforce(shared_url, rules=[DAILY, RUN_CAP])
    refusals = set(clerk(*((tenant, "ann") for tenant in "abcd")))

    assert len(paid()) <= 2
    assert ("state.unavailable" in refusals) == (request.node.callspec.id == "cluster")


@pytest.mark.slow
def test_a_cluster_spreads_tenants_over_its_nodes(cluster_nodes):
    for node in cluster_nodes:
        node.client.flushall()
    enforce(cluster_nodes[1].url, rules=[DAILY])
    for tenant in list(range(60)) * 2:
        pay_for(tenant, 60)

    assert len(paid()) == 60
    assert all(node.client.keys("mawl:{??}:*") for node in cluster_nodes)


@pytest.mark.slow
def test_redis_is_asked_once_for_an_uncontended_call_and_holds_no_id():
    with RedisServer() as server:
        enforce(server.url, rules=[DAILY])
        pay_for("acme-corporation", 1)
        before = server.client.info("stats")["total_reads_processed"]
        for _ in range(20):
            pay_for("acme-corporation", 1)
        asked = server.client.info("stats")["total_reads_processed"] - before
        stored = b"".join(key + server.client.get(key) for key in server.client.keys("mawl:{*"))

    assert (len(paid()), asked) == (21, 20 + 1)  # the last is this test's own question
    assert b"acme-corporation" not in stored
