"""What every client does about a tool that is only a schema."""

import asyncio
import inspect

import pytest

import mawl
from support.traced import deny

NAME = "freeze_account"  # no other test may gate a tool of this name, since the process remembers those
SCHEMA = {"type": "object", "properties": {"account": {"type": "string"}}}
ARGUMENTS = {"account": "A-9"}
FUNCTION = {"type": "function", "function": {"name": NAME, "description": "Stop it.", "parameters": SCHEMA}}


def _shown(piece):
    """Google's classes leave what is nested deep out of their `repr`."""
    return repr(piece.to_json_dict() if hasattr(piece, "to_json_dict") else piece)


def receive(ask, seen):
    """Add to `seen` each piece of a reply as it reaches the app, whichever way it comes."""

    async def read(reply):
        reply = await reply if inspect.isawaitable(reply) else reply
        if hasattr(reply, "__aiter__"):
            async for piece in reply:
                seen.append(_shown(piece))
        else:
            seen.append(_shown(reply))

    reply = ask()
    if inspect.isawaitable(reply) or (hasattr(reply, "__aiter__") and not hasattr(reply, "__next__")):
        asyncio.run(read(reply))
    else:
        seen.extend(map(_shown, reply if hasattr(reply, "__next__") else [reply]))
    return "".join(seen)


def check_rules_decide_at_the_reply(traced, ask):
    """`ask` offers the tool, and gets a reply that asks for it with `ARGUMENTS`."""
    seen = []
    traced(rules=[deny(tool=NAME, when={"args.account": {"eq": "A-9"}})])
    with pytest.raises(mawl.PolicyDenied):
        receive(ask, seen)
    assert "A-9" not in "".join(seen)

    traced(default="deny", rules=[deny(tool=NAME, when={"args.account": {"eq": "B-1"}})])
    assert "A-9" in receive(ask, [])

    asked = []
    traced(rules=[deny(tool=NAME, effect="approve")], approver=lambda it: asked.append(it.arguments) or True)
    assert ("A-9" in receive(ask, []), asked) == (True, [ARGUMENTS])

    decided = traced.decided("mawl.ungated", "schema")
    assert [span["mawl.policy.decision"] for span in decided] == ["deny", "allow", "approve"]
