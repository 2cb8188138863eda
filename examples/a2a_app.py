"""A supervisor delegates to a billing agent in another process, over A2A on a loopback port.

Neither has a model: their steps are scripted, so this needs no key and no network.
"""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # the SDK's own spans, in both processes

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory

import mawl

V1 = hasattr(types, "StreamResponse")  # this runs on the SDK's 0.3 too, whose types differ
POLICY = {"version": 1, "agents": {"supervisor": {"delegates_to": ["billing"], "passes": ["get_balance"]}}}


@mawl.agent
async def supervisor(url: str, question: str) -> str:
    role = types.Role.ROLE_USER if V1 else types.Role.user
    message = types.Message(message_id=str(uuid.uuid4()), role=role, parts=[{"text": question}])
    request = types.SendMessageRequest(message=message) if V1 else message
    named = ClientCallContext(state={"mawl.agent": "billing"})
    async with httpx.AsyncClient() as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        client = ClientFactory(ClientConfig(httpx_client=http)).create(card)
        (reply,) = [event async for event in client.send_message(request, context=named)]
    return reply.message.parts[0].text if V1 else reply.parts[0].root.text


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

command = [sys.executable, Path(__file__).with_name("a2a_billing_server.py")]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        print(asyncio.run(supervisor(server.stdout.readline().strip(), "Please refund order ORD-4417.")))
    finally:
        server.send_signal(signal.SIGINT)
print("Both agents are scripted. To see the run: mawl trace show last")
