"""What a long conversation costs to record and to replay: python tests/benchmarks/replay.py [TURNS [APP...]]

Each turn is a run, whose model is sent the whole history. It exits with 1 if a replay takes over twice
the CPU of the recorded run.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import mawl

ANSWER = "Your parcel has left the depot, and should be with you in two days. " * 4


def on_the_openai_client():
    """The model answers in the client's transport, so that no server's CPU is counted."""
    import httpx2
    from openai import OpenAI

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}
    reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "desk", "choices": [choice]}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    client, history = OpenAI(base_url="http://127.0.0.1:9", api_key="none", http_client=http), []

    @mawl.agent
    def clerk(words):
        history.append({"role": "user", "content": words})
        said = client.chat.completions.create(model="desk", messages=history).choices[0].message.content
        history.append({"role": "assistant", "content": said})

    return clerk


def on_pydantic_ai():
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    clerk, history = Agent(FunctionModel(lambda *_: ModelResponse([TextPart(ANSWER)])), name="clerk"), []
    return lambda words: history.extend(clerk.run_sync(words, message_history=history).new_messages())


def on_langgraph():
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel

    clerk, history = create_agent(FakeListChatModel(responses=[ANSWER]), name="clerk"), []

    def say(words):
        history[:] = clerk.invoke({"messages": [*history, ("user", words)]})["messages"]

    return say


def on_nothing():
    """The worst case: with no framework and no client, nearly all the work is mawl's."""
    from mawl import gate
    from mawl.gate import messages

    class Prompt(gate.ModelCall):
        def given(self):
            return gate.History(history, messages.from_chat)

    @mawl.agent
    def clerk(words):
        history.append({"role": "user", "content": words})
        history.append({"role": "assistant", "content": gate.run(Prompt("desk"), lambda: ANSWER)})

    history = []
    return clerk


APPS = {
    "bare": on_nothing,
    "openai": on_the_openai_client,
    "pydantic_ai": on_pydantic_ai,
    "langgraph": on_langgraph,
}


def cpu(folder, *command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    quiet = os.environ | {"LANGSMITH_TRACING": "false"}
    subprocess.run([sys.executable, *command], cwd=folder, env=quiet, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(turns="1000", *names):
    worst = 0
    for name in names or APPS:
        program = str(Path(__file__).resolve()), "--talk", name, turns
        with tempfile.TemporaryDirectory() as folder:
            plain = cpu(folder, *program)
            recorded = cpu(folder, "-m", "mawl", "run", "--record", "--out", "run.jsonl", *program)
            replayed = cpu(folder, "-m", "mawl", "replay", "run.jsonl", "--", *program)
            size = Path(folder, "run.jsonl").stat().st_size / int(turns)
        worst = max(worst, replayed / recorded)
        print(
            f"{name}: {size:,.0f} bytes a turn; {plain:.1f} s without mawl, {recorded:.1f} s recorded, "
            f"{replayed:.1f} s replayed ({replayed / plain:.2f}x and {replayed / recorded:.2f}x)",
            flush=True,
        )
    return worst > 2


if __name__ == "__main__":
    if sys.argv[1:2] != ["--talk"]:
        sys.exit(main(*sys.argv[1:]))
    say = APPS[sys.argv[2]]()
    for turn in range(int(sys.argv[3])):
        with mawl.scope(conversation="ann"):
            say(f"I ordered parcel {turn} last week. Where is it now?")
