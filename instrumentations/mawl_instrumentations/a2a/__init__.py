"""The A2A SDK. A message to a remote agent is one delegation, which each end decides under its own policy.

    BaseClient.send_message                          the remote agent's run, as its caller sees it
      -> interceptors, transport                     headers carry the trace and the caller's authority
    DefaultRequestHandler._setup_active_task         puts the gate in front of the task's executor
      -> AgentExecutor.execute                       the same run, within that authority
    LegacyRequestHandler._run_event_stream           likewise

Before 1.0 (`v0_3.py`):

    a transport's send_message, send_message_streaming     under `BaseClient` and the older clients alike
    a protocol handler's request_handler                   reading it notes the card, which only it has
      -> DefaultRequestHandler._run_event_stream           the served run

The SDK's plugins are not used: a client or handler takes them when it is built, and an app's replace ours.
Nor is `AgentExecutor.execute` patched: an executor has no name, and need not inherit from that class.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "a2a-sdk", oldest="0.3", below="1.5")


ADAPTER = Adapter(
    (_hook("a2a.client", "patches:client"), _hook("a2a.server.request_handlers", "patches:server")),
    Probe(f"{__name__}.probe:attempt", {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}),
)
