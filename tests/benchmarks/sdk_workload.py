"""The tool call, its results and the policies that the SDK's benchmarks use."""

ARGUMENTS = ("A-1001", 42.5, "damaged box")
_TEXT = (
    "Order A-1001 left the Leeds depot on Monday at 09:15. Status: in transit (2 parcels, 4.5 kg). "
    "The customer, Jane Baker, asked for a follow-up by e-mail to jane@example.com if it is late.\n"
    "Tracking is at https://example.com/track?id=48151623, and the carrier expects to deliver by Friday. "
    "A refund of the delivery charge is due when a parcel arrives more than two working days late. "
)


def text(size):
    """Business prose, with the punctuation that gives a redactor work to do."""
    return (_TEXT * (size // len(_TEXT) + 1))[:size]


def rows(size):
    row = {"name": "Blue widget, large", "price": 9.5, "in_stock": True, "note": "ships on Monday"}
    return [{"id": number, **row} for number in range(size // 93)]


def tool_returning(result):
    def send_refund(order_id, amount, reason):
        return result

    return send_refund


def policy(everything=False):
    """1,000 rules, a tenth of them with globs. One has a condition on the benchmark's call."""
    import mawl

    rules = [
        {
            "id": f"rule-{number}",
            "effect": ("deny", "approve", "allow")[number % 3],
            "tool": f"team{number}_*" if number % 10 == 0 else f"tool_{number}",
            "when": {"args.amount": {"gt": number}},
        }
        for number in range(999)
    ]
    rules.append({"id": "large", "effect": "deny", "tool": "send_*", "when": {"args.amount": {"gt": 100}}})
    document = {
        "version": 1,
        "agents": {"billing": {"tools": ["send_refund", "check_fraud"]}},
        "rules": rules,
    }
    document["agents"]["app"] = {"tools": ["send_refund"]}
    return mawl.Policy.model_validate(document | _everything(rules) if everything else document)


def _everything(rules):
    """Every feature that bears on a tool call, with limits so high that none of them refuses it."""
    from typing import get_args

    from mawl.policy.schema import MonitorName

    many = 10**9
    budget = dict.fromkeys(("tool_calls", "model_calls", "tokens", "cost_usd", "seconds"), many)
    types = {"order_id": {"type": "string"}, "amount": {"type": "number"}, "reason": {"type": "string"}}
    manifest = {
        "effects": ["external"],
        "risk": "high",
        "after": ["check_fraud"],
        "output": "untrusted",
        "input_schema": {"type": "object", "properties": types, "required": list(types)},
        "output_schema": {"type": "string"},
        "max_output_bytes": many,
        "breaker": {"failures": 5},
        "secrets": ["PAYMENTS_KEY"],
    }
    when = [{"sum.args.amount": {"gt": many}}, {"context.injection": {"eq": True}}]
    return {
        "agents": {
            "supervisor": {"delegates_to": ["billing"], "passes": ["send_*", "check_*"], "budget": budget},
            "billing": {"tools": ["send_refund", "check_fraud"], "budget": budget},
        },
        "tools": {"send_refund": manifest},
        "rules": rules
        + [
            {"id": f"extra-{n}", "effect": "deny", "tool": "send_refund", "when": w}
            for n, w in enumerate(when)
        ],
        "limits": dict.fromkeys(("depth", "fan_out", "tasks", "repeats", "retries", "output_bytes"), many),
        "monitors": {name: {"threshold": many} for name in get_args(MonitorName)},
    }
