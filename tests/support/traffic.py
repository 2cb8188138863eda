"""A seeded week of runs from a few services, for the pages about many runs."""

import random
import time

from mawl import semconv as sc
from support.scoring import ask, decided
from support.spans import Trace

LONG = "customer-support-agent-production-"
SERVICES = "refund-desk", "refund-desk", "claims", f"{LONG}eu", f"{LONG}us"
WEEK = 7 * 86400


def traffic(count, seed=0, now=None):
    """Each run's service and trace, oldest first. Most are turns of short conversations."""
    rng, now, turns = random.Random(seed), now or time.time(), 0
    ages = sorted((WEEK * rng.triangular(0, 1, 0.2) for _ in range(count)), reverse=True)
    for number, age in enumerate(ages):
        if (turns := turns - 1) < 0:
            service, user, turns = rng.choice(SERVICES), rng.randrange(40), rng.randrange(5)
            scope = {sc.USER_ID: f"user-{user}", sc.TENANT_ID: ("acme", "globex")[user % 2]}
            scope[sc.CONVERSATION_ID] = f"chat-{number}" if turns else None
        trace = Trace(id=f"{rng.getrandbits(128):032x}", start=int((now - age) * 10**9))
        _fill(trace, rng, scope, trouble=0.35 if 2 < age / 86400 < 2.6 else 0.05)
        yield service, trace


def _fill(trace, rng, scope, trouble):
    order = rng.randrange(1000, 9999)
    task, crashes = f"Where is my order {order}?\nIt is late.", rng.random() < trouble
    answer = None if crashes else f"Order {order} was lost in transit, and a new one is on its way."
    model = "gpt-4o-mini" if rng.random() < 0.9 else "in-house"
    with trace.agent("support", task, answer, extra=scope, error="it broke" if crashes else None):
        trace.model(task, name=model, tokens=(rng.randrange(500, 9000), rng.randrange(20, 400)))
        trace.now += int(rng.expovariate(0.5) * 10**9)
        if crashes:
            trace.tool("lookup_order", {"id": order}, error="it broke", extra={sc.ERROR_TYPE: "TimeoutError"})
            return
        for _ in range(4 if rng.random() < trouble else 1):
            trace.tool("lookup_order", {"id": order}, "lost", extra=decided())
        if rng.random() < 0.1:
            with ask(trace, "billing", f"Refund order {order}", "Not refunded."):
                tool, rule = rng.choice([("send_refund", "refund-cap"), ("wire_money", "no-wires")])
                trace.tool(tool, {"amount": 900}, extra=decided("deny", rule, reason="It needs a person."))


def send(server, runs):
    """A few hundred at a time, by service."""
    pending = {}
    for service, trace in runs:
        pending.setdefault(service, []).append(trace)
        if len(pending[service]) == 400:
            server.send(*pending.pop(service), service=service)
    for service, traces in pending.items():
        server.send(*traces, service=service)
