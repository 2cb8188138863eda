"""An agent under `langgraph dev`, which raises on calls that block its event loop. The model is scripted."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
import requests

import mawl
from mawl.demo.model import ScriptedModel
from mawl.store import TraceStore
from support import exported
from support.command import script
from support.serving import eventually

pytestmark = pytest.mark.needs("langgraph-cli")

APP = '''
    import asyncio
    import os
    import time

    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, StateGraph


    def note(amount):
        with open("refunds.txt", "a") as ledger:
            print(amount, file=ledger)


    @tool
    async def refund(amount: int) -> str:
        """Send money back."""
        await asyncio.to_thread(note, amount)
        return "sent"


    async def block(state):
        time.sleep(0.001)


    model = ChatOpenAI(model="gpt-4o-mini", base_url=os.environ["MODEL_URL"], api_key="scripted")
    clerk = create_agent(model, [refund], system_prompt="You are the clerk agent.", name="clerk")
    blocking = StateGraph(dict).add_node(block).add_edge(START, "block").compile()
'''
POLICY = {
    "version": 1,
    "agents": {"clerk": {"tools": ["refund"], "budget": {"tokens": 500, "cost_usd": 1}}},
    "tools": {"refund": {"input_schema": {"properties": {"amount": {"minimum": 1}}}}},
    "rules": [{"id": "large", "effect": "deny", "tool": "refund", "when": {"args.amount": {"gt": 100}}}],
}
REFUNDS = [[("refund", {"amount": amount})] for amount in (0, 500, 40)]


@pytest.fixture(params=["instrument", "mawl run"])
def served(request):
    """Start the server, and give a function that runs one of its graphs."""
    in_app = request.param == "instrument"
    prelude = "import mawl; mawl.instrument('policy.json', capture='content')" if in_app else ""
    script(prelude + textwrap.dedent(APP), "desk.py")
    Path("policy.json").write_text(json.dumps(POLICY))
    graphs = {name: f"./desk.py:{name}" for name in ("clerk", "blocking")}
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # The reloader serves from a spawned process, which is handed the launcher's policy ready made.
    launcher = [] if in_app else [sys.executable, "-m", "mawl", "run", "--policy", "policy.json"]
    command = [*launcher, Path(sys.executable).with_name("langgraph"), "dev", "--no-browser"]
    command += ["--host", "127.0.0.1", "--port", str(port), *(["--no-reload"] if in_app else [])]
    # With a key, the server reports its usage.
    keyless = {k: v for k, v in os.environ.items() if not k.endswith("_KEY")}

    def is_up():
        assert server.poll() is None, Path("server.log").read_text()
        try:
            return requests.get(f"http://127.0.0.1:{port}/ok", timeout=5).ok
        except requests.RequestException:
            return False

    def run(graph, **given):
        body = {"assistant_id": graph, "input": given}
        return requests.post(f"http://127.0.0.1:{port}/runs/wait", json=body, timeout=90).json()

    with ScriptedModel({"clerk": [*REFUNDS, "Done."]}) as model, Path("server.log").open("w") as log:
        environment = keyless | {"MODEL_URL": model.url, "LANGGRAPH_NO_VERSION_CHECK": "true"}
        with subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0) as server:
            try:
                eventually(is_up, patience=180, pause=0.25)
                yield run
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)


def test_the_first_run_is_enforced_priced_and_stored_without_blocking_the_loop(served):
    state = served("clerk", messages=[{"role": "user", "content": "Refund me."}])

    assert "__error__" not in state
    assert state["messages"][-1]["content"] == "Done."
    assert Path("refunds.txt").read_text().split() == ["40"]

    eventually(lambda: "invoke_agent clerk" in exported.stored_names())
    spans = [span["attributes"] for span in exported.spans(*TraceStore.default().segments())]
    denials = [span["mawl.policy.rule"] for span in spans if span.get("mawl.policy.decision") == "deny"]
    assert denials == ["manifest.input_schema", "large"]
    costs = [span["mawl.usage.cost_usd"] for span in spans if span.get("gen_ai.operation.name") == "chat"]
    assert len(costs) == 4
    assert all(cost > 0 for cost in costs)
    assert len(mawl.evaluate("last").runs) == 1
    assert "mawl failed" not in Path("server.log").read_text()

    assert served("blocking", proves="that the detector was on")["__error__"]["error"] == "BlockingError"
