"""Where a worker is patched. These seams hold for one that was built before `mawl.instrument()`."""

from temporalio.converter import PayloadConverter
from temporalio.worker import ActivityInboundInterceptor
from temporalio.workflow import ContinueAsNewError

from mawl import gate
from mawl.patching import Patcher
from mawl_instrumentations.temporal import activities, messages, sandbox, workflows


def install(patch: Patcher) -> None:
    gate.steering[ContinueAsNewError] = "ok"
    sandboxed = "temporalio.worker.workflow_sandbox:SandboxedWorkflowRunner"
    patch.first(f"{sandboxed}.restrictions")  # so that its absence shows at start-up
    patch.intercept(f"{sandboxed}.create_instance", sandbox.create)
    patch.intercept("temporalio.worker:UnsandboxedWorkflowRunner.create_instance", workflows.create)
    for kind in "activity", "activity_method", "local_activity", "local_activity_method":
        patch.intercept(f"temporalio.workflow:execute_{kind}", workflows.execute_activity)
    patch.intercept_overrides(PayloadConverter, "from_payloads", messages.read_payloads)
    patch.intercept_overrides(ActivityInboundInterceptor, "execute_activity", activities.execute)
