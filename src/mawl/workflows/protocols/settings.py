"""A workflow's `protocol` key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, model_validator

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.policy.schema import Count, Effect, Section
from mawl.workflows.protocols.concord import Concord
from mawl.workflows.protocols.members import Text

TOOL = "concord"


class ProtocolSettings(Section):
    """How the team agrees. `protocol: none` is short for neither protocol."""

    concord: Literal["never", "on_request", "always"] = "never"
    """`on_request` gives the lead the tool `concord`; `always` runs it before the first step."""
    accord: bool = False
    """Agree on a contract before the first step, and send it with every task."""
    members: list[str] | None = None
    """Who is asked, in the order that breaks ties. By default, every agent but the lead."""

    threshold: Annotated[float, Field(ge=0, le=1, strict=True)] = Concord.threshold
    """CONCORD: the satisfaction that every member must reach."""
    margin: Annotated[float, Field(gt=0, le=1, strict=True)] = Concord.margin
    """CONCORD: by how much a repair must win."""
    budget: Count = Concord.budget
    """CONCORD: the most repair rounds."""
    options: list[Text] = Field([])
    """CONCORD: the only candidates that may be proposed."""
    shape: str | None = None
    """CONCORD: what a candidate looks like, in words."""
    worst: str = Concord.worst
    """CONCORD: the outcome at the bottom of each member's scale."""
    ideal: str = Concord.ideal
    """CONCORD: the outcome at the top."""

    terms: list[Text] = Field([])
    """ACCORD: the key terms that each member defines."""
    action: str | None = None
    """ACCORD: the tool that the team will act with."""
    frame_rounds: Annotated[int, Field(ge=1, le=3, strict=True)] = 3
    """ACCORD: the most rounds of framing."""
    similarity: str = "auto"
    """ACCORD: `difflib`, an embedding model, or `auto`: the default model if it is on disk."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, written: object) -> object:
        if isinstance(written, str) and written != "none":
            raise Invalid("write none, or a mapping such as {concord: always, accord: true}")
        return {} if isinstance(written, str) else written

    def check(self, agents: Sequence[str]) -> None:
        """Here and below, `agents` is all of the workflow's, with the lead first."""
        for index, name in enumerate(self.members or ()):
            if name not in agents:
                raise Invalid(f"there is no agent {name!r}; {suggest(name, agents)}", "members", index)
            if name == agents[0]:
                raise Invalid(f"{name} is the lead, which relays and does not answer", "members", index)
            if name in self.members_among(agents)[:index]:
                raise Invalid(f"{name} is listed twice", "members", index)
        if (self.accord or self.concord != "never") and len(self.members_among(agents)) < 2:
            raise Invalid("a protocol needs two members or more, besides the lead", "members")

    def members_among(self, agents: Sequence[str]) -> list[str]:
        return list(agents[1:]) if self.members is None else self.members

    def may_request(self, agent: str, agents: Sequence[str]) -> bool:
        return self.concord == "on_request" and agent == agents[0]

    def tools(self, agent: str, agents: Sequence[str]) -> dict[str, tuple[Effect, ...]]:
        """The tools that the agent must be granted, with their effects."""
        return {TOOL: ()} if self.may_request(agent, agents) else {}

    def delegates(self, agent: str, agents: Sequence[str]) -> list[str]:
        """Those to whom the agent must be allowed to delegate."""
        return self.members_among(agents) if self.may_request(agent, agents) else []
