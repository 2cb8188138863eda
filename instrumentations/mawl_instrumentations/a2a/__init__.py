"""The A2A SDK. A message to a remote agent is one delegation, which each end decides under its own policy.

    BaseClient.send_message                          the remote agent's run, as its caller sees it
      -> interceptors, transport                     headers carry the trace and the caller's authority
    DefaultRequestHandler._setup_active_task         puts the gate in front of the task's executor
      -> AgentExecutor.execute                       the same run, within that authority
    LegacyRequestHandler._run_event_stream           likewise

The SDK's plugins are not used: a client or handler takes them when it is built, and an app's replace ours.
"""

from mawl.adapters import Adapter, Hook


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "a2a-sdk", oldest="1.4.1", below="2")


ADAPTER = Adapter(
    (
        _hook("a2a.client.base_client", "client:install"),
        _hook("a2a.server.request_handlers", "server:install"),
    )
)
