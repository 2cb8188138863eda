"""Temporal. It makes no calls of its own: it keeps those of other adapters true in workflows and activities.

    SandboxedWorkflowRunner.create_instance     passes mawl and the frameworks through      sandbox.py
    UnsandboxedWorkflowRunner.create_instance   adds an interceptor to every workflow       workflows.py
      workflow.execute_activity and its kin     a call, if the activity is a `@mawl.tool`
      PayloadConverter.from_payloads            finds what an activity has spent            messages.py
    ActivityInboundInterceptor.execute_activity runs an activity as its workflow's agent    activities.py
    OutboundInterceptor.start_workflow          tells a workflow which agent starts it      client.py

All are public. `mawl.gate.durable` has the logic.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "temporalio", "1.15", "1.39")


ADAPTER = Adapter(
    (_hook("temporalio.worker", "worker:install"), _hook("temporalio.client", "client:install")),
    Probe(f"{__name__}.probe:attempt"),
)
