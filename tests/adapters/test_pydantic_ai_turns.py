"""`mawl replay --agent` gives a run its `deps`."""

from pathlib import Path

from support.command import mawl, script
from support.turns import in_matrix

APP = """
import dataclasses, pathlib
from pydantic_ai import Agent, RunContext

@dataclasses.dataclass
class Deps:
    name: str
    balances: dict

support = Agent("test", name="support", deps_type=Deps)

@support.instructions
def greet(context: RunContext[Deps]) -> str:
    owed = context.deps.balances[context.deps.name] if context.prompt == "Balance?" else "something"
    return f"Serve {context.deps.name}, who owes {owed}."

@support.tool
def look(context: RunContext[Deps]) -> int:
    context.deps.balances["looked"] = 1
    return context.deps.balances[context.deps.name]

async def turn(message, deps):
    await support.run(message, deps=dataclasses.replace(deps, balances={"ann": 5}))

if __name__ == "__main__":
    import mawl
    for message in "Hello", "Balance?":
        with mawl.scope(conversation=message):
            support.run_sync(message, deps=Deps("ann", {"ann": 5, "bob": 9}))
"""


@in_matrix
def test_deps_are_given_again_and_a_shared_table_is_named_only_if_the_agent_reads_it():
    mawl("run", "--record", "--out", "run.jsonl", script(APP))
    assert "bob" not in Path("run.jsonl").read_text()
    mawl("replay", "run.jsonl#conversation:Hello", "--agent", "app:support")

    refused = mawl("replay", "run.jsonl", "--agent", "app:support", exits=2).stderr
    assert "Turn 2 cannot be rebuilt: `deps.balances`" in refused
    assert "Traceback" not in refused
    mawl("replay", "run.jsonl", "--agent", "app:turn")
