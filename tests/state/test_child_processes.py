"""What a run's child processes spend, read and protect counts for the run."""

import pytest

from support.command import python, script

APP = """
import asyncio, contextlib, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import mawl

RULES = [
    {"id": "cap", "effect": "deny", "tool": "pay", "when": {"sum.args.amount": {"gt": 100}}},
    {"id": "taint", "effect": "deny", "tool": "mail", "when": {"context.tainted": {"eq": True}}},
]
TOOLS = {"read": {"output": "untrusted"}, "card": {"output": "protected"}}

def use(name, amount=0):
    try:
        gated = mawl.agent(name=name) if name == "outsider" else mawl.tool(name=name)
        gated(lambda amount: "4929-1111-2222")(amount)
        print(name, amount, flush=True)
    except mawl.PolicyDenied as denied:
        print(denied.decision.rule, flush=True)

def quietly(*arguments):
    with open("said", "w") as said, contextlib.redirect_stdout(said):
        use(*arguments)

def in_child(how, *arguments):
    context = multiprocessing.get_context("spawn" if "spawn" in how else "fork")
    if how == "anyio":
        import anyio.to_process
        anyio.run(anyio.to_process.run_sync, quietly, *arguments)
        print(open("said").read(), end="", flush=True)
    elif how in ("fork", "spawn alone"):
        child = context.Process(target=use, args=arguments)
        child.start(), child.join()
    elif how == "async":
        async def main():
            await asyncio.get_running_loop().run_in_executor(POOL, use, *arguments)
        asyncio.run(main())
    else:
        POOL.submit(use, *arguments).result()

@mawl.agent
def clerk(how):
    use("pay", 30)
    for call in ("pay", 80), ("pay", 40), ("pay", 40), ("read",), ("card",):
        in_child(how, *call)
    for call in ("pay", 40), ("pay", 30), ("mail",), ("outsider", "4929-1111-2222"):
        use(*call)

if __name__ == "__main__":
    how, conversation = sys.argv[1], sys.argv[2] or None
    mawl.instrument(mawl.Policy(version=1, default="allow", rules=RULES, tools=TOOLS))
    POOL = ProcessPoolExecutor(1, multiprocessing.get_context("spawn" if how == "spawn" else "fork"))
    with mawl.scope(conversation=conversation):
        clerk(how)
"""


IMPORTS = """
import asyncio, sys, threading
import mawl

def note(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(arguments[0])

sys.addaudithook(note)
rule = {"id": "cap", "effect": "deny", "tool": "pay", "when": {"sum.args.amount": {"gt": 100}}}
mawl.instrument(mawl.Policy(version=1, default="allow", rules=[rule]))

@mawl.tool
async def pay(amount):
    pass

async def turn():
    with mawl.scope(conversation="ann"):
        await pay(30)

asyncio.run(turn())
mawl.flush()
"""


def test_mawls_threads_import_nothing_that_a_forked_child_would_wait_for():
    assert python(script(IMPORTS)).stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize("conversation", ["", "ann"])
@pytest.mark.parametrize("how", ["spawn", "spawn alone", "fork", "async", "anyio"])
def test_a_child_and_its_parent_share_one_run(how, conversation):
    assert python(script(APP), how, conversation).stdout.splitlines() == [
        "pay 30",
        *("cap", "pay 40", "cap", "read 0", "card 0"),
        *("cap", "pay 30", "taint", "context"),
    ]
