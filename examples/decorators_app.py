"""No framework: `@mawl.agent` and `@mawl.tool` on plain functions. The agents' choices are scripted."""

import mawl

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    rules=[
        {
            "id": "large-refund",
            "effect": "deny",
            "tool": "send_refund",
            "when": {"args.amount": {"gt": 100}},
            "reason": "Refunds over 100 need a person.",
        }
    ],
)


@mawl.tool(effects=["external"])
def send_refund(order_id: str, amount: float) -> str:
    return f"Sent {amount:.2f} for order {order_id}."


@mawl.agent
def billing(order_id: str, amount: float) -> str:
    try:
        return send_refund(order_id, amount)
    except mawl.PolicyDenied as denied:
        return str(denied)


@mawl.agent
def supervisor(claims: dict[str, float]) -> str:
    return "\n".join(billing(order_id, amount) for order_id, amount in claims.items())


mawl.instrument(POLICY)
print(supervisor({"4417": 42.5, "4418": 500}))
print("The agents are scripted. Now try: mawl evaluate last")
