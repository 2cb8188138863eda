"""The client's own errors, for injected faults."""

from __future__ import annotations

import sys

import openai


def client_error(error: Exception, status: int | None) -> Exception:
    """What the client raises, once its retries are spent, for an HTTP status or for no reply."""
    http = sys.modules[type(openai.DEFAULT_CONNECTION_LIMITS).__module__.partition(".")[0]]  # httpx or httpx2
    request = http.Request("POST", "/")
    if status:
        kind = openai.PermissionDeniedError if status == 403 else openai.InternalServerError
        return kind(str(error), response=http.Response(status, request=request), body=None)
    if isinstance(error, TimeoutError):
        return openai.APITimeoutError(request)
    return openai.APIConnectionError(message=str(error), request=request)
