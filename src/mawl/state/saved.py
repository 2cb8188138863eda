"""The format in which `Scope.save()` hands the app a conversation's taint, budgets, sums and gates."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from math import inf
from typing import Annotated

import msgspec

from mawl.errors import MawlError
from mawl.state.totals import FOREVER, INFINITE, ONE, SUCCEEDED, Measure, Total, decimal

Totals = list[tuple[Measure, Total]]
Count = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
_Length = Annotated[float, msgspec.Meta(gt=0)] | None  # JSON has no infinity


class Saved(msgspec.Struct):
    tainted: bool
    injected: bool
    totals: Totals


class _Version(msgspec.Struct):
    version: int


class _Version2(_Version, forbid_unknown_fields=True):
    tainted: bool
    injected: bool
    totals: list[
        tuple[Measure, list[tuple[float, Decimal]], Annotated[list[_Length], msgspec.Meta(min_length=1)]]
    ]

    def read(self) -> Iterable[tuple[Measure, Total]]:
        for measure, entries, lengths in self.totals:
            windows = tuple(sorted(length or inf for length in lengths))
            entries.sort()
            yield measure, Total([at for at, _ in entries], [amount for _, amount in entries], windows)


class _Spent(msgspec.Struct, forbid_unknown_fields=True):
    tool_calls: Count
    model_calls: Count
    tokens: Count
    cost_usd: Amount
    tokens_unknown: bool
    cost_unknown: bool
    past_seconds: Amount


class _Version1(_Version, forbid_unknown_fields=True):
    tainted: bool
    injected: bool
    succeeded: list[str]
    sums: list[tuple[Annotated[tuple[str, ...], msgspec.Meta(min_length=2)], Decimal]]
    spending: dict[str, _Spent]

    def read(self) -> Iterable[tuple[Measure, Total]]:
        amounts = {Measure(SUCCEEDED, kind="tool", name=tool): ONE for tool in self.succeeded}
        for (name, *keys), total in self.sums:
            amounts[Measure(".".join(("args", *keys)), kind="tool", name=name)] = total
        for agent, spent in self.spending.items():
            amounts |= {
                Measure("tool_calls", agent): decimal(spent.tool_calls),
                Measure("model_calls", agent): decimal(spent.model_calls),
                Measure("tokens", agent): INFINITE if spent.tokens_unknown else decimal(spent.tokens),
                Measure("cost_usd", agent): INFINITE if spent.cost_unknown else decimal(spent.cost_usd),
                Measure("seconds", agent): decimal(spent.past_seconds),
            }
        return ((measure, Total([0.0], [amount], FOREVER)) for measure, amount in amounts.items())


def dumps(saved: Saved) -> str:
    totals = [
        (measure, total.entries(), [None if length == inf else length for length in total.windows])
        for measure, total in saved.totals
        if total.amounts
    ]
    return msgspec.json.encode(_Version2(2, saved.tainted, saved.injected, totals)).decode()


def loads(text: str) -> Saved:
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version not in (1, 2):
            raise ValueError(f"its version is {version}, and this mawl reads 1 and 2")
        found = (
            msgspec.json.decode(text, type=_Version1)
            if version == 1
            else msgspec.json.decode(text, type=_Version2)
        )
        totals = list(found.read())
        if any(amount.is_nan() or amount < 0 for _, total in totals for amount in total.amounts):
            raise ValueError("it has an amount that is negative or no number")
    except (msgspec.MsgspecError, ValueError, ArithmeticError) as error:
        raise MawlError(f"This is not a state that `Scope.save()` returned: {error}") from None
    return Saved(found.tainted, found.injected, totals)
