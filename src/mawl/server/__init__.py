"""`mawl serve`. `docs/serve.md` is the guide.

    receiver ─ otlp ─▶ journal ─▶ the store's segments ─▶ scorer ─▶ index ─▶ metrics, pages

The receiver only appends. The scorer only follows the segments, from where the index says that it stopped,
so a restart is no special case. No span waits in memory.

Held calls are no spans. `held_calls` watches them in the apps' state store, and `approvals` answers them.
"""
