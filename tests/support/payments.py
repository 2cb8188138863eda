"""A capped refund and an admin's tool, with a record of what they really did."""

from contextlib import suppress

import mawl
from support.traced import deny

done = []


@mawl.tool
def refund(amount):
    done.append(amount)


@mawl.tool
def delete(account):
    done.append(account)


def attempt(work, *arguments):
    with suppress(mawl.PolicyDenied):
        work(*arguments)
    return "tried"


def enforce(traced):
    """Cap refunds at 100, and let only the admin delete. Returns the record."""
    cap = deny(tool="refund", when={"sum.args.amount": {"gt": 100}}) | {"id": "cap"}
    traced(rules=[cap, deny(tool="delete", when={"context.user": {"ne": "admin"}})])
    done.clear()
    return done
