"""An instrumented app with a scene for each kind of refusal. Each scene is one run."""

import json
from contextlib import suppress
from pathlib import Path

import mawl
from support.enforcing import policy

POLICY = """
name: desk
agents:
  boss: {delegates_to: [billing, clerk], passes: [send_refund, close_account, look_up, reprint, shred]}
  billing: {tools: [send_refund, close_account, look_up, wire], delegates_to: [boss]}
  clerk: {tools: [reprint], budget: {tool_calls: 2}}
rules:
  - {id: refund-cap, effect: deny, tool: send_refund, when: {args.amount: {gt: 100}}}
  - {id: no-gifts, effect: deny, tool: send_refund, when: {args.amount: {lt: 0}}}
  - {id: ask-first, effect: approve, tool: close_account}
limits: {repeats: 3}
"""
CARD = "the card of Ms Okonkwo-Baptiste"
effects = []


def _tool(name):
    def call(amount=0, note=CARD):
        effects.append((name, amount))
        if amount == 13:
            raise ValueError(f"cannot use {CARD}")
        return f"done with {CARD}"

    call.__name__ = name
    return mawl.tool(call)


send_refund, close_account, look_up, wire, reprint, shred = map(
    _tool, ["send_refund", "close_account", "look_up", "wire", "reprint", "shred"]
)
SCENES = {
    "fine": lambda: send_refund(20),
    "failure": lambda: look_up(13),
    "denial": lambda: send_refund(500),
    "gift": lambda: send_refund(-5),
    "no grant": lambda: shred(),
    "ceiling": lambda: wire(),
    "budget": lambda: [reprint(copy) for copy in range(3)],
    "repeats": lambda: [look_up(7) for _ in range(4)],
    "loop": lambda: boss("loop"),
    "refused": lambda: close_account(1),
    "approved": lambda: close_account(2),
}
_entered = []


@mawl.agent
def billing(scene):
    return SCENES[scene]() if len(_entered) == 1 else "enough"


@mawl.agent
def clerk(scene):
    return SCENES[scene]()


@mawl.agent
def boss(scene):
    """Catches nothing, so that a refusal also ends each agent above the call."""
    _entered.append(scene)
    if len(_entered) > 1:
        return "here again"
    return (clerk if scene == "budget" else billing)(scene)


def play(collector, *scenes, capture="none", **changes):
    """The trace id of each scene. The app's own copy of the spans is appended to own.jsonl."""
    effects.clear()
    mawl.instrument(
        policy=policy(POLICY + "".join(f"{key}: {json.dumps(value)}\n" for key, value in changes.items())),
        endpoint=collector if isinstance(collector, str) else collector.url,
        out="own.jsonl",
        capture=capture,
        approver=lambda request: request.arguments["amount"] == 2,
    )
    ids = []
    for scene in scenes:
        _entered.clear()
        with suppress(mawl.PolicyDenied, ValueError):
            boss(scene)
        last = json.loads(Path("own.jsonl").read_text().splitlines()[-1])
        ids.append(last["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"])
    assert mawl.flush()
    return ids
