"""An app whose one module holds both its workflow and its call of `instrument()`."""

from temporalio import workflow

import mawl

mawl.instrument("policy.yaml", out="single.jsonl")


@mawl.tool
def pay(amount: int) -> str:
    return "paid"


@workflow.defn
class Billing:
    @workflow.run
    async def run(self) -> str:
        try:
            return pay(500)
        except mawl.PolicyDenied:
            return "denied"


WORKFLOWS = [Billing]
ACTIVITIES = []
