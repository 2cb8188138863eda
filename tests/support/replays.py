"""For tests that record a small app and replay it."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

import mawl
from mawl import gate
from mawl.gate import messages
from mawl.replay import Diverged, replaying

RUN = "run.jsonl"


def policy(**keys):
    return mawl.Policy.model_validate({"version": 1, "default": "allow", **keys})


def recording(**settings):
    return mawl.instrument(out=RUN, capture="replay", **settings)


@contextmanager
def diverging(match, mode="exact", **options):
    with pytest.raises(Diverged, match=match), replaying(RUN, mode, **options) as replay:
        yield replay


@dataclass(eq=False)
class Prompt(gate.ModelCall):
    said: object = None

    def given(self):
        return (
            self.said
            if isinstance(self.said, list)
            else [messages.message("user", [messages.text(self.said)])]
        )


class Shop:
    """Tools and a scripted model that note each time they really run."""

    def __init__(self):
        self.ran = []
        self.stock = {"A": 3}

        @mawl.tool(effects=["read"])
        def get_stock(item):
            self.ran.append("get_stock")
            return self.stock[item]

        @mawl.tool
        def pay(amount, **details):
            self.ran.append("pay")
            return f"paid {amount}"

        self.get_stock, self.pay = get_stock, pay

    def ask(self, said):
        return gate.run(Prompt("scripted", said=said), lambda: self.ran.append("model") or "a reply")

    def record(self, app, **settings):
        with recording(**settings):
            result = app()
        self.ran.clear()
        return result
