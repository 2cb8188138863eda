"""A run of any length, with one slow call and one failure in the middle, and denials at its very end."""

import json

from mawl import semconv as sc
from support.scoring import ask, decided, solo
from support.spans import TICK


def long_run(steps, denials=3):
    with solo("supervisor", task="Refund the lost orders", answer="None could be refunded.") as trace:
        with ask(trace, "researcher", "Check every order", "All were lost."):
            calls = steps - denials - 5
            for number in range(calls):
                if number == calls // 2:
                    trace.tool(
                        "check_fraud", {"id": number}, error="down", extra={sc.ERROR_TYPE: "TimeoutError"}
                    )
                elif number == calls // 3:
                    with trace.tool("export_ledger", {"year": 2026}, "done", extra=decided()):
                        trace.now += 500 * TICK
                elif number % 2:
                    trace.tool(
                        "lookup_order", {"id": number}, {"id": number, "state": "lost"}, extra=decided()
                    )
                else:
                    trace.model(f"Check order {number}", f"Order {number} is next.")
        with ask(trace, "billing", "Refund them", "I may not."):
            for number in range(denials):
                refused = decided("deny", "large-refund", reason="Refunds over 100 need a person.")
                trace.tool("send_refund", {"id": number, "amount": 500}, extra=refused)
    return trace


def chat(turns):
    """One agent whose model is sent the whole history on each call."""
    history = [_said("system", type="text", content="You work at a desk.\nBe brief.")]
    with solo() as trace:
        for turn in range(turns):
            history.append(_said("user", type="text", content=f"Where is order {turn}?"))
            reply = _said("assistant", type="tool_call", name="lookup_order", arguments={"id": turn})
            said = {sc.INPUT_MESSAGES: history, sc.OUTPUT_MESSAGES: [reply | {"finish_reason": "tool_call"}]}
            trace.model(extra={key: json.dumps(value, sort_keys=True) for key, value in said.items()})
            history += [
                reply,
                _said("tool", type="tool_call_response", id=turn, response='{"state": "lost"}'),
            ]
    return trace


def _said(role, **part):
    return {"role": role, "parts": [part]}
