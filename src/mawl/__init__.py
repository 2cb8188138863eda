"""Trace, govern and score multi-agent apps with OpenTelemetry.

PYTEST_DONT_REWRITE, or pytest would warn under `mawl run -m pytest` that its plugin was imported first.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from mawl import prompts as prompts
    from mawl import sandbox as sandbox
    from mawl.binding import bind as bind
    from mawl.content import Redaction as Redaction
    from mawl.content import register_secret as register_secret
    from mawl.errors import InstrumentationError as InstrumentationError
    from mawl.errors import MawlError as MawlError
    from mawl.errors import PolicyError as PolicyError
    from mawl.evaluation import evaluate as evaluate
    from mawl.export import filtered as filtered
    from mawl.gate.approval import Approval as Approval
    from mawl.gate.approval import ApprovalRequest as ApprovalRequest
    from mawl.gate.approval import ask_in_terminal as ask_in_terminal
    from mawl.gate.decorators import agent as agent
    from mawl.gate.decorators import tool as tool
    from mawl.gate.remote import headers as headers
    from mawl.gate.scopes import recall as recall
    from mawl.gate.scopes import remember as remember
    from mawl.gate.scopes import scope as scope
    from mawl.instrumentation import flush as flush
    from mawl.instrumentation import instrument as instrument
    from mawl.instrumentation import uninstrument as uninstrument
    from mawl.policy import Policy as Policy
    from mawl.policy.decision import Decision as Decision
    from mawl.policy.decision import PolicyDenied as PolicyDenied

__version__ = "0.1.0"

# Each name is imported on first use, so that an app never loads the evaluator, nor the evaluator the SDK.
_HOMES = {
    "mawl.binding": ["bind"],
    "mawl.content": ["Redaction", "register_secret"],
    "mawl.errors": ["InstrumentationError", "MawlError", "PolicyError"],
    "mawl.evaluation": ["evaluate"],
    "mawl.export": ["filtered"],
    "mawl.gate.approval": ["Approval", "ApprovalRequest", "ask_in_terminal"],
    "mawl.gate.decorators": ["agent", "tool"],
    "mawl.gate.remote": ["headers"],
    "mawl.gate.scopes": ["recall", "remember", "scope"],
    "mawl.instrumentation": ["flush", "instrument", "uninstrument"],
    "mawl.policy": ["Policy"],
    "mawl.policy.decision": ["Decision", "PolicyDenied"],
}
__all__ = [name for names in _HOMES.values() for name in names]
_MODULES = ("prompts", "sandbox")


def _on_first_use(
    package: dict[str, object], homes: dict[str, list[str]], modules: tuple[str, ...] = ()
) -> "Callable[[str], object]":
    """A package's `__getattr__`, given its globals. It is here so that sharing it costs no import."""

    def load(module: str) -> object:
        # Not importlib, which goes round a sandbox's importer and would load a second copy inside it.
        return __import__(module, fromlist=["__name__"])

    def find(name: str) -> object:
        if name in modules:
            return load(f"{package['__name__']}.{name}")
        for home, names in homes.items():
            if name in names:
                package[name] = value = getattr(load(home), name)
                return value
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find


if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name
    __getattr__ = _on_first_use(globals(), _HOMES, _MODULES)

    def __dir__():
        return [*__all__, *_MODULES]
