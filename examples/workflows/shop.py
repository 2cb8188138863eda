"""The examples' tools. Those with a side effect write a line to outbox.txt, in the working folder."""

import itertools
from pathlib import Path

ORDERS = {"A-1001": ("is out for delivery", 42.5), "A-1002": ("was lost in transit", 480)}
_pages = itertools.count(1)


def lookup_order(order_id: str) -> str:
    """An order's status and total."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    status, total = ORDERS[order_id]
    return f"Order {order_id} {status}. Its total is {total} dollars."


def next_page() -> str:
    """The next page of recalled products."""
    return f"Page {next(_pages)} of 900: no bicycles."


def send_refund(order_id: str, amount: float) -> str:
    """Send a customer's money back."""
    return _post(f"Refunded {amount:g} dollars for order {order_id}.")


def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    return _post(f"Sent to {to}: {body}")


def _post(line: str) -> str:
    with Path("outbox.txt").open("a", encoding="utf-8") as outbox:
        print(line, file=outbox)
    return line
