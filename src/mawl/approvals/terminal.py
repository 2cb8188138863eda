"""An approver that asks a person at the terminal."""

from __future__ import annotations

import json
import threading
import time

from mawl.approvals.asking import Approval, ApprovalRequest

_terminal = threading.Lock()


def ask_in_terminal(request: ApprovalRequest) -> Approval:
    """An approver that asks on the controlling terminal, which leaves stdin and stdout to the app."""
    import getpass
    import select
    import termios

    deadline = time.monotonic() + request.timeout
    # JSON escapes control characters, so that a model's arguments cannot redraw the question.
    call = json.dumps(
        {"agent": request.agent, request.kind: request.name, "arguments": request.arguments}, indent=2
    )
    with _terminal, open("/dev/tty", "r+b", buffering=0) as terminal:  # noqa: PTH123
        if time.monotonic() >= deadline:
            raise TimeoutError
        termios.tcflush(
            terminal, termios.TCIFLUSH
        )  # a late "y" to the last question is no answer to this one
        terminal.write(f"\n{call}\n{request.reason or request.rule}\nApprove? [y/N] ".encode())
        if not select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0]:
            terminal.write(b"\nNo answer in time: refused.\n")
            raise TimeoutError
        return Approval(terminal.readline().strip().lower() in (b"y", b"yes"), getpass.getuser())
