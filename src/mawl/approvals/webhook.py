"""Tells a chat or paging tool that a call waits. It is sent no arguments and no scope values."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Self

from mawl._internal import diagnostics
from mawl._internal.poller import Poller
from mawl._internal.urls import check_url
from mawl.state import HeldCall

_TIMEOUT = 5.0
_LONGEST_PAUSE = 30.0


class Webhook:
    """It posts on a thread of its own, and tries again for as long as a call waits."""

    def __init__(self, url: str, page: str | None) -> None:
        self._url, self._page = url, page
        self._unsent: deque[tuple[HeldCall, Callable[[str], bool]]] = deque()
        self._pause = self._next_try = 0.0
        self._poller = Poller("webhook", 0.5, self._send)

    @classmethod
    def from_environment(cls) -> Self | None:
        url, page = (
            check_url(value, name) if (value := os.environ.get(name, "").strip()) else None
            for name in ("MAWL_APPROVAL_WEBHOOK", "MAWL_APPROVAL_PAGE")
        )
        return cls(url, page) if url else None

    def announce(self, calls: Iterable[HeldCall], still_waits: Callable[[str], bool]) -> None:
        self._unsent.extend((call, still_waits) for call in sorted(calls, key=lambda call: call.since))
        self._poller.wake()

    def close(self) -> None:
        self._poller.close()

    def _send(self) -> None:
        while self._unsent and time.monotonic() >= self._next_try:
            call, still_waits = entry = self._unsent.popleft()
            if not (still_waits(call.id) and time.time() < call.until):
                continue
            if cause := self._post(call):
                diagnostics.warn_once(f"mawl's approval webhook has failed ({cause}), and is tried again")
                self._unsent.append(entry)
                self._pause = min(self._pause * 2 or 0.5, _LONGEST_PAUSE)
                self._next_try = time.monotonic() + self._pause
            else:
                self._pause = 0.0

    def _post(self, call: HeldCall) -> str | None:
        """Returns why it failed, without the URL, which is often a secret."""
        from mawl._internal import http

        try:
            with (
                http.Session() as session,
                session.post(self._url, json=self._message(call), timeout=_TIMEOUT, stream=True) as response,
            ):
                return None if 200 <= response.status_code < 300 else f"HTTP {response.status_code}"
        except (OSError, ValueError) as error:
            return type(error).__name__

    def _message(self, call: HeldCall) -> dict[str, Any]:
        agent, name, rule = map(_inert, (call.agent, call.name, call.rule or ""))
        where = f"Answer at {self._page}" if self._page else "See it with `mawl approvals list`."
        text = f"{agent} waits for approval to call {name} (rule {rule}, id {call.id}). {where}"
        about = {"agent": agent, "kind": call.kind, "name": name, "rule": rule, "trace_id": call.trace_id}
        return {"text": text, "id": call.id, **about, "seconds_left": round(call.until - time.time())}


def _inert(name: str) -> str:
    """A model can make up a name, and a chat would take part of it for a mention or a link."""
    return re.sub(r"[^\w -]", "_", name[:100])
