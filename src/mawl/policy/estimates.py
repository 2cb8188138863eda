"""What a model call is charged while it is in flight, and when its provider never says."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal

from mawl.policy.directory import CACHED_NAMES
from mawl.policy.prices import cost_usd
from mawl.policy.request import Request
from mawl.policy.schema import Price
from mawl.state.totals import INFINITE, decimal
from mawl.usage import Usage

BYTES_PER_TOKEN = 4
FIRST_REPLY_TOKENS = 200  # until a model has answered once


class Estimates:
    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._last_reply: dict[str, int] = {}  # by model, in tokens

    def usage(self, request: Request, reply_bytes: int | None = None) -> Usage:
        expected = self._last_reply.get(request.name, FIRST_REPLY_TOKENS)
        return Usage(_tokens(request.size), expected if reply_bytes is None else _tokens(reply_bytes))

    def learn(self, model: str, usage: Usage) -> None:
        if usage.output_tokens:
            if len(self._last_reply) >= CACHED_NAMES:
                self._last_reply.clear()
            self._last_reply[model] = usage.output_tokens

    def forget(self) -> None:
        self._last_reply.clear()

    def amounts(
        self, request: Request, usage: Usage, answered_by: object, *, priced: bool
    ) -> dict[str, Decimal]:
        """By a budget's keys. A cost that is not known is infinite."""
        amounts = {"tokens": Decimal((usage.input_tokens or 0) + (usage.output_tokens or 0))}
        if priced:
            cost = cost_usd(request.name, request.provider, usage, self._prices, answered_by=answered_by)
            amounts["cost_usd"] = INFINITE if cost is None else decimal(cost)
        return amounts


def _tokens(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
