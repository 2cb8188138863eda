"""From llama-index-workflows 2.9, `wait_for_event` raises to pause a step, which is later run again."""

from workflows.runtime.types.results import WaitingForEvent

from mawl import gate
from mawl.patching import Patcher


def install(_: Patcher) -> None:
    gate.steering[WaitingForEvent] = "interrupted"
