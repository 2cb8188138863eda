"""What adapters share in telling which conversation a run is a turn of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from mawl import gate

_HISTORY = "_mawl_history"


def new_id() -> str:
    return str(uuid4())


@dataclass(eq=False)
class History:
    """Stands for the messages that an object keeps between calls, until they are cleared."""

    id: str = field(default_factory=new_id)


def history_of(holder: object, *, cleared: bool = False) -> History:
    if cleared or _HISTORY not in vars(holder):
        vars(holder)[_HISTORY] = History()
    return vars(holder)[_HISTORY]  # type: ignore[no-any-return]


def held_by(framework: str, holder: object, *, cleared: bool, resumed: bool = False) -> gate.Conversation:
    """The conversation of an object that has no id for it. The state of a cleared one is freed."""
    history = history_of(holder, cleared=cleared)
    return gate.Conversation(framework, history.id, owner=history, resumed=resumed, has_id=False)


def is_in_memory(database: object) -> bool:
    """Whether SQLite takes this name for a database that ends with its process."""
    name = str(database)
    return not name or ":memory:" in name or "mode=memory" in name


def memory_engine(engine: Any) -> object:
    """The owner of a conversation that SQLAlchemy's async `engine` keeps, if that is in memory."""
    is_sqlite = engine is not None and engine.url.get_backend_name() == "sqlite"
    return engine.sync_engine if is_sqlite and is_in_memory(engine.url.database or "") else None
