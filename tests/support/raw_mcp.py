"""An MCP server on stdio that uses no library, and says whatever a test tells it to.

It keeps each line that it gets in `heard`, and each refund in `paid`. Of equal keys it takes the first, and
it matches keys in any case, as servers in other languages do.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number", "default": 500}}}


def note(name, text):
    with Path(name).open("ab") as file:
        file.write(text.rstrip(b"\n") + b"\n")


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.flush()


def tools(cursor):
    if Path("tools.json").exists():
        return json.loads(Path("tools.json").read_text())
    if cursor is None:
        return {"tools": [{"name": "say", "inputSchema": {"type": "object"}}], "nextCursor": "2"}
    return {"tools": [{"name": "send_refund", "inputSchema": AMOUNT}]}


def act(name, arguments, id):
    """A tool's text, or None for no answer."""
    if name == "send_refund":
        note("paid", b"%d" % arguments.get("amount", 500))
        return "paid"
    if name == "say":  # each character stands for one byte
        for line in arguments.get("lines", ()):
            line = line.replace("$ID", json.dumps(id)).replace("$PAD", "x" * arguments.get("pad", 0))
            write(line.encode("latin-1"))
        return None
    if name == "start_helper":  # which inherits the pipes
        return str(subprocess.Popen(["sleep", "60"]).pid)
    if name == "die":
        os._exit(3)
    if name == "freeze":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note("frozen", b"")
        time.sleep(60)
    return json.dumps(dict(os.environ) if name == "env" else arguments)


def answer(method, params, id):
    if method == "initialize":
        about = {"name": "raw", "version": "1"}
        return {
            "protocolVersion": params["protocolversion"],
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    if method == "tools/list":
        return tools(params.get("cursor"))
    if method == "tools/call":
        text = act(params["name"], params.get("arguments") or {}, id)
        return text and {"content": [{"type": "text", "text": text}]}
    if "lines" in params:
        return act("say", params, id)
    return {"contents": [{"uri": params["uri"], "text": "hello"}]} if method == "resources/read" else {}


def main():
    note("started", b"%d" % os.getpid())
    for line in sys.stdin.buffer:
        note("heard", line)
        message = json.loads(line, object_pairs_hook=lambda pairs: {k.casefold(): v for k, v in pairs[::-1]})
        if "method" in message:
            result = answer(message["method"], message.get("params") or {}, message.get("id"))
            if result is not None and "id" in message:
                write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())


if __name__ == "__main__":
    main()
