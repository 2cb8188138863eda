"""The round trip of a trivial tool through `mawl mcp proxy`, beside the direct connection.

    python tests/benchmarks/proxy.py [--rounds N]

Each pair of connections is open at once, and they take rounds of calls in turn. The proxy enforces a policy
with a rule on the tool's argument, and writes spans to its store. Exits 1 if a target is missed.
`make bench` installs the TypeScript SDK that it needs.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, chdir
from itertools import chain
from pathlib import Path
from statistics import quantiles

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.proxying import (
    NODE_PATH,
    PROXY,
    SDK_SERVER,
    TS_CLIENT,
    TS_SERVER,
    listening,
    policy_file,
    sdk_server,
)
from support.traced import deny, read_spans

TARGET = 1.5
CALLS = 20  # in a round
WARM_UP = 300
CALL = {"name": "echo", "arguments": {"message": "hello"}}


@asynccontextmanager
async def python_client(target):
    """Gives a function that makes some calls, and returns their times."""
    if target[0].startswith("http://"):
        transport = streamable_http_client(target[0])
    else:
        transport = stdio_client(StdioServerParameters(command=target[0], args=target[1:]))
    async with transport as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()

        async def once():
            started = time.perf_counter()
            result = await session.call_tool(**CALL)
            assert "hello" in result.content[0].text
            return time.perf_counter() - started

        async def timed(count):
            return [await once() for _ in range(count)]

        yield timed


@asynccontextmanager
async def typescript_client(target):
    command, pipe = [*TS_CLIENT, "timed", json.dumps(CALL), *target], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | NODE_PATH) as node:

        async def timed(count):
            print(count, file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield timed
        node.communicate()


async def compare(client, direct, proxied, rounds):
    """Each one's first decile, which leaves out the calls that waited for a core."""
    async with client(direct) as without, client(proxied) as through:
        await without(WARM_UP), await through(WARM_UP)
        pairs = [(await without(CALLS), await through(CALLS)) for _ in range(rounds)]
    return [quantiles(chain(*times), n=10)[0] for times in zip(*pairs, strict=True)]


def cases(stack):
    options = ["--policy", policy_file(rules=[deny(tool="echo", when={"args.message": {"eq": "no"}})])]
    for name, client, server in (
        ("Python client, Python server", python_client, SDK_SERVER),
        ("TypeScript client, Python server", typescript_client, SDK_SERVER),
        ("TypeScript client, TypeScript server", typescript_client, TS_SERVER),
    ):
        yield f"{name}, stdio", client, server, [*PROXY, *options, "--", *server]
    _, hosted = stack.enter_context(sdk_server(over_http=True))
    options += ["--url", hosted]
    yield "Python client on stdio, Python server on HTTP", python_client, [hosted], [*PROXY, *options]
    url, _ = stack.enter_context(listening(*options))
    yield "Python client, Python server, HTTP", python_client, [hosted], [url]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=51)
    rounds, ratios = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with ExitStack() as stack:
            for name, client, direct, proxied in cases(stack):
                without, through = asyncio.run(compare(client, direct, proxied, rounds))
                ratios.append(ratio := through / without)
                print(f"| {name} | {without * 1000:.2f} ms | {through * 1000:.2f} ms | {ratio:.2f} |")
        spans = [span for file in Path(".mawl/traces").glob("*.jsonl") for span in read_spans(file)]
    assert [span["mawl.policy.decision"] for span in spans] == ["allow"] * len(ratios) * (
        WARM_UP + rounds * CALLS
    )
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
