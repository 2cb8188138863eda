"""A Claude Agent SDK app with a sub-agent. Claude Code is scripted, so this needs no key and no network.

Leave out `transport=` to run the real one.
"""

import asyncio

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, create_sdk_mcp_server, query, tool

import mawl
from mawl.demo.claude_code import ScriptedCli

POLICY = {
    "version": 1,
    "agents": {"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    "rules": [
        {
            "id": "large-refund",
            "effect": "deny",
            "tool": "send_refund",
            "when": {"args.amount": {"gt": 100}},
            "reason": "Refunds over 100 need a person.",
        }
    ],
}
REFUND = "mcp__desk__send_refund"
SCRIPT = {
    "supervisor": [
        [("Agent", {"subagent_type": "billing", "description": "Refund", "prompt": "Settle ORD-4417."})],
        "Refunded 42.50.",
    ],
    "billing": [[(REFUND, {"amount": 900})], [(REFUND, {"amount": 42.5})], "Refunded 42.50."],
}


@tool("send_refund", "Pay a customer back.", {"amount": float})
async def send_refund(arguments):
    print(f"send_refund ran with {arguments['amount']}")
    return {"content": [{"type": "text", "text": "sent"}]}


@mawl.agent
async def supervisor(question: str) -> str:
    options = ClaudeAgentOptions(
        agents={"billing": AgentDefinition("Settles accounts.", "You are the billing agent.")},
        mcp_servers={"desk": create_sdk_mcp_server("desk", tools=[send_refund])},
        allowed_tools=["Agent", REFUND],
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    )
    messages = [said async for said in query(prompt=question, options=options, transport=ScriptedCli(SCRIPT))]
    return messages[-1].result


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

print(f"The scripted answer: {asyncio.run(supervisor('Please refund order ORD-4417.'))}")
print("To see the run: mawl trace show last")
