"""The format in which `Scope.save()` hands the app a conversation's taint, budgets, sums and gates."""

from __future__ import annotations

from decimal import Decimal
from typing import Annotated, Literal

import msgspec

from mawl.errors import MawlError
from mawl.state.model import State

Count = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]


class _Spent(msgspec.Struct, forbid_unknown_fields=True):
    tool_calls: Count
    model_calls: Count
    tokens: Count
    cost_usd: Amount
    tokens_unknown: bool
    cost_unknown: bool
    past_seconds: Amount


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    tainted: bool
    injected: bool
    succeeded: list[str]
    sums: list[tuple[tuple[str, ...], Decimal]]
    spending: dict[str, _Spent]


def save(state: State, now: float) -> str:
    spending = {
        agent: _Spent(
            s.tool_calls,
            s.model_calls,
            s.tokens,
            s.cost_usd,
            s.tokens_unknown,
            s.cost_unknown,
            s.seconds(now),
        )
        for agent, s in state.spending.items()
    }
    saved = _Saved(1, state.tainted, state.injected, sorted(state.succeeded), [*state.sums.items()], spending)
    return msgspec.json.encode(saved).decode()


def restore(state: State, text: str) -> None:
    """Keep the greater of each figure, so that an old copy never gives anything back."""
    try:
        saved = msgspec.json.decode(text, type=_Saved)
    except msgspec.MsgspecError as error:
        raise MawlError(f"This is not a state that `Scope.save()` returned: {error}") from None
    state.tainted |= saved.tainted
    state.injected |= saved.injected
    state.succeeded.update(saved.succeeded)
    for path, total in saved.sums:
        state.sums[path] = max(total, state.sums.get(path, total))
    for agent, spent in saved.spending.items():
        account = state.account(agent)
        for name, value in msgspec.structs.asdict(spent).items():
            setattr(account, name, max(value, getattr(account, name)))
