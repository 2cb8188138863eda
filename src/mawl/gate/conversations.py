"""State that outlasts a run: each conversation's taint, budgets, sums and `after` gates."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import msgspec

from mawl.errors import MawlError
from mawl.gate.memory import Memory
from mawl.policy.state import Ledger

REMEMBERED = 10_000  # conversations; the one that has been quiet for longest is forgotten first
Count = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]


class Conversation(NamedTuple):
    ledger: Ledger
    memory: Memory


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


_known: OrderedDict[tuple[str, str], Conversation] = OrderedDict()
_lock = threading.Lock()


def find(tenant: object, conversation: object) -> Conversation:
    key = str(tenant), str(conversation)
    with _lock:
        found = _known.pop(key, None) or Conversation(Ledger(), Memory())
        _known[key], found.ledger.conversation = found, key
        if len(_known) > REMEMBERED:
            _known.popitem(last=False)
    return found


def forget_all() -> None:
    with _lock:
        _known.clear()


def save(ledger: Ledger, now: float) -> str:
    with ledger.lock:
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
            for agent, s in ledger.spending.items()
        }
        saved = _Saved(
            1, ledger.tainted, ledger.injected, sorted(ledger.succeeded), [*ledger.sums.items()], spending
        )
    return msgspec.json.encode(saved).decode()


def restore(ledger: Ledger, state: str) -> None:
    """Keep the greater of each figure, so that an old copy never gives anything back."""
    try:
        saved = msgspec.json.decode(state, type=_Saved)
    except msgspec.MsgspecError as error:
        raise MawlError(f"This is not a state that `Scope.save()` returned: {error}") from None
    with ledger.lock:
        ledger.tainted |= saved.tainted
        ledger.injected |= saved.injected
        ledger.succeeded.update(saved.succeeded)
        for path, total in saved.sums:
            ledger.sums[path] = max(total, ledger.sums.get(path, total))
        for agent, spent in saved.spending.items():
            account = ledger.spent_by(agent)
            for name, value in msgspec.structs.asdict(spent).items():
                setattr(account, name, max(value, getattr(account, name)))


def _after_fork() -> None:
    """The thread that held a lock is not in the child."""
    global _lock
    _lock = threading.Lock()
    for conversation in _known.values():
        conversation.ledger.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
