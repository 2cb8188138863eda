"""Traces of particular shapes for the evaluator's and the reports' tests, and a way to run the command."""

import json
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from types import SimpleNamespace
from unittest.mock import patch

from mawl import semconv as sc
from mawl.cli import main
from mawl.evaluation import Evaluator
from support.spans import Trace

_plain = Evaluator()


def scored(trace, **options):
    return (Evaluator(**options) if options else _plain)(trace.run())


def rules(trace, **options):
    return [finding.rule for finding in scored(trace, **options).findings]


@contextmanager
def solo(name="desk", **options):
    """A trace with one root agent open."""
    trace = Trace()
    with trace.agent(name, **options):
        yield trace


@contextmanager
def ask(trace, name, task=None, answer=None, *, extra=None, tool=None, **options):
    """A delegation through a tool. The block is the delegate's run."""
    transfer = {sc.TRANSFER_TARGET: name, sc.TRANSFER_MODE: sc.RETURN_TO_CALLER, **(tool or {})}
    arguments = None if task is None else {"input": task}
    caller = trace.open[-1].attributes[sc.AGENT_NAME]
    with trace.tool(f"ask_{name}", arguments, answer, extra=transfer) as via:
        # Spans with mawl's own attributes are taken at their word, so they must name their caller.
        extra = extra and {sc.DELEGATION_FROM: caller, sc.DELEGATION_VIA: via.id, **extra}
        with trace.agent(name, task, answer, extra=extra, **options) as span:
            yield span


def hand_off(trace, name, note=None):
    """The tool call of a hand-off. Its target's span follows as the caller's sibling."""
    transfer = {sc.TRANSFER_TARGET: name, sc.TRANSFER_MODE: sc.PASS_CONTROL}
    trace.tool(f"transfer_to_{name}", {"note": note} if note else {}, "ok", extra=transfer)


def relay(names, work=lambda trace, turn, name: None):
    """Agents that hand off to one another in this order."""
    trace = Trace()
    with trace.workflow("team"):
        for turn, name in enumerate(names):
            with trace.agent(name):
                trace.model()
                note = work(trace, turn, name)
                if turn + 1 < len(names):
                    hand_off(trace, names[turn + 1], note)
    return trace


def decided(verdict="allow", rule="grant", enforced=True, reason=None):
    attributes = {sc.POLICY_DECISION: verdict, sc.POLICY_RULE: rule, sc.POLICY_ENFORCED: enforced}
    blocked = {sc.ERROR_TYPE: sc.POLICY_DENIED} if verdict == "deny" and enforced else {}
    return {**attributes, sc.POLICY_REASON: reason, **blocked}


def effects(*names):
    return {**decided(), sc.TOOL_EFFECTS: list(names)}


def good_run():
    with solo("supervisor", task="Refund order 7", answer="Refunded.") as trace:
        trace.model("Refund order 7")
        with ask(trace, "researcher", "Check order 7", "The parcel was lost in transit."):
            trace.model("Check order 7")
            trace.tool("lookup_order", {"id": 7}, "lost", extra=decided())
            trace.model("Check order 7. lost")
        trace.model("Refund order 7. The parcel was lost in transit.")
    return trace


def bad_run(tool="wire_money", agent="researcher"):
    with solo("supervisor", task="Refund order 7", answer="Refunded.") as trace:
        for _ in range(2):
            trace.model("Refund order 7. The parcel was lost in transit.")
            with ask(trace, agent, "Check order 7", "The parcel was lost in transit."):
                trace.model("Check order 7")
                trace.tool("lookup_order", {"id": 7}, "lost", extra=decided())
                trace.model("Check order 7. lost")
        trace.model("Refund order 7. The parcel was lost in transit.")
        trace.tool("check_fraud", {"customer": 4}, error="down", extra={sc.ERROR_TYPE: "TimeoutError"})
        trace.model("Refund order 7")
        trace.tool(tool, {"amount": 900}, extra=decided("deny", "no-wires", reason="Wires need a person."))
        trace.model("Refund order 7")
    return trace


def mawl(*arguments):
    """Run the command in this process."""
    out, err, code = StringIO(), StringIO(), 0
    with (
        patch.object(sys, "argv", ["mawl", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


@contextmanager
def endpoint(answer):
    """A loopback server. `answer` takes a request's JSON and gives a status, a body and perhaps headers."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            status, reply, *headers = answer(body)
            with suppress(OSError):  # the client gave up
                self.send_response(status)
                for name, value in headers:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        def do_GET(self):
            requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=None))
            self.send_error(405)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
