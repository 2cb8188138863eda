"""Trace, govern and score multi-agent apps with OpenTelemetry.

PYTEST_DONT_REWRITE, or pytest would warn under `mawl run -m pytest` that its plugin was imported first.
"""

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl import prompts as prompts
    from mawl import sandbox as sandbox
    from mawl import web as web
    from mawl.approvals import Approval as Approval
    from mawl.approvals import ApprovalRequest as ApprovalRequest
    from mawl.approvals import ask_in_terminal as ask_in_terminal
    from mawl.content import Redaction as Redaction
    from mawl.content import register_secret as register_secret
    from mawl.decisions import Decision as Decision
    from mawl.decisions import PolicyDenied as PolicyDenied
    from mawl.errors import InstrumentationError as InstrumentationError
    from mawl.errors import MawlError as MawlError
    from mawl.errors import PolicyError as PolicyError
    from mawl.evaluation import evaluate as evaluate
    from mawl.export import filtered as filtered
    from mawl.gate.context_items import recall as recall
    from mawl.gate.context_items import remember as remember
    from mawl.gate.decorators import agent as agent
    from mawl.gate.decorators import tool as tool
    from mawl.gate.remote import headers as headers
    from mawl.gate.scopes import scope as scope
    from mawl.gate.scopes import user_input as user_input
    from mawl.installation import bind as bind
    from mawl.instrumentation import flush as flush
    from mawl.instrumentation import instrument as instrument
    from mawl.instrumentation import uninstrument as uninstrument
    from mawl.policy import Policy as Policy

__version__ = "0.1.0"

# Each name is imported on first use, so that an app never loads the evaluator, nor the evaluator the SDK.
_HOMES = {
    "mawl.instrumentation": ["instrument", "uninstrument", "flush"],
    "mawl.gate.decorators": ["agent", "tool"],
    "mawl.gate.scopes": ["scope", "user_input"],
    "mawl.gate.context_items": ["remember", "recall"],
    "mawl.gate.remote": ["headers"],
    "mawl.installation": ["bind"],
    "mawl.policy": ["Policy"],
    "mawl.decisions": ["Decision", "PolicyDenied"],
    "mawl.approvals": ["ApprovalRequest", "Approval", "ask_in_terminal"],
    "mawl.content": ["Redaction", "register_secret"],
    "mawl.export": ["filtered"],
    "mawl.evaluation": ["evaluate"],
    "mawl.errors": ["MawlError", "PolicyError", "InstrumentationError"],
}
__all__ = [name for names in _HOMES.values() for name in names]
_MODULES = ("prompts", "sandbox", "web")

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name
    __getattr__ = on_first_use(globals(), _HOMES, _MODULES)

    def __dir__():
        return [*__all__, *_MODULES]
