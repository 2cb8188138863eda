"""How mawl runs uvicorn, for `mawl serve` and for the MCP proxy."""

from __future__ import annotations

import uvicorn
from starlette.types import ASGIApp

_KEEP_ALIVE_SECONDS = 120  # longer than a collector keeps an idle connection, so that it is the one to close


def http_config(app: ASGIApp, shutdown_seconds: int, most_connections: int | None = None) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=most_connections,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=shutdown_seconds,
    )
