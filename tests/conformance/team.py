"""A team described once, for each driver to build on its own framework."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from support.model import ScriptedModel

# The tests that need `Driver.keep`, for `Driver.unsupported`.
STATE = (
    "test_what_tools_wrote_to_the_state_comes_back",
    "test_a_write_that_cannot_be_restored_fails_the_replay",
)


async def overlap(item):
    """For `Driver.keep`'s tool: the first of two calls outlasts the second."""
    await asyncio.sleep(0.05 if item == "lamp" else 0)


@dataclass
class Member:
    name: str
    tools: list[Callable] = field(default_factory=list)  # plain, typed functions with docstrings
    asks: list["Member"] = field(default_factory=list)  # delegates that answer it
    hands_off_to: list["Member"] = field(default_factory=list)  # may lead back to an earlier member
    mcp_url: str | None = None  # a Streamable HTTP server whose tools it has too


class Driver(ABC):
    """Builds a team as a user of one framework would, and runs it. `drivers/NAME.py` has one as `DRIVER`."""

    modes = ("async", "sync", "stream")
    model = ScriptedModel  # a subclass, if the framework needs its replies in another form
    # The tests that this framework cannot support, by name, each with the reason.
    unsupported: dict[str, str] = {}  # noqa: RUF012

    @abstractmethod
    def build(self, lead: Member, url: str) -> Callable[[str, str], str]:
        """Make the agents now, on the model at `url`. Return `run(question, mode)`, which gives the answer.

        Each agent's instructions are `support.model.prompt(name)`. A tool that raises `LookupError` is to
        be reported to the model as failed, and the run is to go on.
        """

    def keep(self, url: str, change: Callable[[dict, str], None]) -> dict:
        """Run the agent `clerk`, and return the state that the framework has kept for its tool.

        The tool is `reserve(item)`, which calls `change(state, item)`. The state starts as `{"items": []}`.
        """
        raise NotImplementedError

    # What a model says to do each of these, as a step for `ScriptedModel`.

    def use(self, tool: str, **arguments):
        return tool, arguments

    def ask(self, agent: str, task: str):
        return f"ask_{agent}", {"input": task}

    def transfer(self, agent: str):
        return f"transfer_to_{agent}", {}

    def answer(self, text: str):
        return text
