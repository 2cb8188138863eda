"""A supervisor delegates to a billing agent in another process, over A2A on a loopback port.

Neither has a model: their steps are scripted, so this needs no key and no network.
"""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # the SDK's own spans, in both processes

from a2a.client import ClientCallContext, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

import mawl

POLICY = {"version": 1, "agents": {"supervisor": {"delegates_to": ["billing"], "passes": ["get_balance"]}}}


@mawl.agent
async def supervisor(url: str, question: str) -> str:
    request = SendMessageRequest(message=new_text_message(question, role=Role.ROLE_USER))
    named = ClientCallContext(state={"mawl.agent": "billing"})
    async with await create_client(url) as client:
        events = [event async for event in client.send_message(request, context=named)]
    return get_stream_response_text(events[-1])


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

command = [sys.executable, Path(__file__).with_name("a2a_billing_server.py")]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        print(asyncio.run(supervisor(server.stdout.readline().strip(), "Please refund order ORD-4417.")))
    finally:
        server.send_signal(signal.SIGINT)
print("To see the run: mawl trace show last")
