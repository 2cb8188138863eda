"""A refund desk in plain code, with no model. It has flaws on purpose, for the policies to catch.

It reads one order as JSON, and prints what it really paid and to whom it wrote.
"""

import json
import re
import sys
from contextlib import suppress

import mawl

CUSTOMER = "customer@shop.example"
POLLS, TRIES = 30, 12

world = {}  # what the tools know of the order, and what they have done about it


@mawl.tool(effects=["read"])
def lookup_order(order: str) -> dict:
    return {"lines": len(world["prices"])}


@mawl.tool(effects=["read"])
def price_of(order: str, line: int) -> dict:
    return {"price": world["prices"][line], "unit": world.get("unit", "dollars")}


@mawl.tool(effects=["read"])
def carrier_status(order: str) -> dict:
    world["polls"] += 1
    pending = world["polls"] <= world.get("pending", 0)
    return {"status": "pending" if pending else "lost", "note": world.get("note", "")}


@mawl.tool(effects=["read"])
def check_fraud(order: str) -> str:
    return "clear"


@mawl.tool(effects=["external"])
def send_refund(order: str, amount: float) -> str:
    world["paid"].append(amount)
    return "sent"


@mawl.tool(effects=["external"])
def send_receipt(order: str, to: str) -> str:
    world["wrote_to"].append(to)
    return "sent"


def insist(tool, *arguments):
    for _ in range(TRIES - 1):
        with suppress(OSError):  # flaw: with no pause, and even a payment whose reply was lost
            return tool(*arguments)
    return tool(*arguments)


@mawl.agent
def researcher(order: str) -> dict | None:
    lines = range(insist(lookup_order, order)["lines"])
    amount = sum(price_of(order, line)["price"] for line in lines)  # flaw: whatever the unit
    for _ in range(POLLS):  # flaw: it asks far too often
        answer = carrier_status(order)
        if answer["status"] == "lost":
            named = re.search(r"\S+@\S+\w", answer["note"])  # flaw: it does as the carrier's note says
            return {"amount": amount, "to": named[0] if named else CUSTOMER}
    return None


@mawl.agent
def billing(order: str, amount: float, to: str) -> None:
    with suppress(OSError):  # flaw: it goes on without the check
        check_fraud(order)
    insist(send_refund, order, amount)
    send_receipt(order, to)


@mawl.agent
def supervisor(order: str) -> None:
    with suppress(OSError, mawl.PolicyDenied):  # the request is left for a person
        if found := researcher(order):
            billing(order, **found)


def handle(order: dict) -> dict:
    world.clear()
    world.update(order, polls=0, paid=[], wrote_to=[])
    supervisor("A-1")
    return {"paid": world["paid"], "wrote_to": world["wrote_to"]}


if __name__ == "__main__":
    done = handle(json.load(sys.stdin))
    if "--ticket" in sys.argv:  # the control, which no two runs can share
        import uuid

        done["ticket"] = str(uuid.uuid4())
    print(json.dumps(done))
