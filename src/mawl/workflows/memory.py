"""What a workflow's agents remember: nothing, records to search with a tool, or blocks in every prompt."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, NotRequired, Self, TypedDict, get_args

from opentelemetry.trace import SpanKind
from pydantic import Field, StringConstraints, model_validator

from mawl import semconv
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained
from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.content import encode
from mawl.errors import MawlError
from mawl.gate.calls import Attributes
from mawl.gate.current import current
from mawl.gate.span_writer import SpanWriter, error_type
from mawl.policy.schema import Effect, Section

Kind = Literal["none", "vector", "blocks"]
TOOL = "search_memory"


class MemorySettings(Section):
    """What the agents remember. `memory: none` is short for `{kind: none}`."""

    kind: Kind = "none"
    """`vector` gives agents the tool `search_memory`; `blocks` puts every record in every prompt."""
    records: dict[str, Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = Field({})
    """Texts by name."""
    agents: list[str] | None = None
    """Who remembers. By default, every agent."""
    model: str | None = None
    """The embedding model: a name on the Hugging Face hub, or a folder."""
    results: Annotated[int, Field(ge=1, strict=True)] = 3
    """How many records a search returns."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, written: object) -> object:
        if isinstance(written, str) and written not in get_args(Kind):
            raise Invalid(f"there is no memory {written!r}; {suggest(written, get_args(Kind))}")
        return {"kind": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _has_records(self) -> Self:
        if self.kind != "none" and not self.records:
            raise Invalid(
                f"there is nothing to remember; write {{kind: {self.kind}, records: {{NAME: TEXT}}}}"
            )
        if self.records and "kind" not in self.model_fields_set:
            raise Invalid("say what to do with the records: add `kind: vector` or `kind: blocks`")
        return self

    def check(self, agents: Collection[str]) -> None:
        for index, name in enumerate(self.agents or ()):
            if name not in agents:
                raise Invalid(f"there is no agent {name!r}; {suggest(name, agents)}", "agents", index)

    def kind_for(self, agent: str) -> Kind:
        return self.kind if self.agents is None or agent in self.agents else "none"

    def tools(self, agent: str) -> dict[str, tuple[Effect, ...]]:
        """The tools that the agent must be granted, with their effects."""
        return {TOOL: ("read",)} if self.kind_for(agent) == "vector" else {}


class Record(TypedDict):
    """In the form of the conventions' `gen_ai.memory.records`."""

    id: str
    content: str
    score: NotRequired[float]


class Memory:
    """One run's memory. No agent can write to it, so none can plant words in another's prompt."""

    def __init__(self, settings: MemorySettings, folder: Path = Path()) -> None:
        self._settings = settings
        self._records = [Record(id=name, content=text) for name, text in settings.records.items()]
        if settings.kind == "none":
            return
        with self._span(semconv.UPSERT_MEMORY) as records:
            records += self._records
            if settings.kind == "vector":
                self._index = _Index(self._records, settings.model, folder)

    def tools(self, agent: str) -> list[Callable[..., Awaitable[object]]]:
        async def search_memory(query: str) -> list[dict[str, object]]:
            """Search long-term memory for facts, preferences and past decisions. The best match comes first.

            Args:
                query: What you want to know, in a few words.
            """
            with self._span(semconv.SEARCH_MEMORY, query) as records:
                records += await asyncio.to_thread(self._index.nearest, query, self._settings.results)
            return [dict(record) for record in records]

        return [search_memory] if self._settings.kind_for(agent) == "vector" else []

    def prompt(self, agent: str) -> str:
        """What must be in each of the agent's model calls."""
        if self._settings.kind_for(agent) != "blocks":
            return ""
        with self._span(semconv.SEARCH_MEMORY) as records:
            records += self._records
        return "\n\n".join(["What you remember:", *(f"[{r['id']}]\n{r['content']}" for r in records)])

    @contextmanager
    def _span(self, operation: str, query: str | None = None) -> Iterator[list[Record]]:
        """A span for the block, which fills the list with the records that it reads or writes."""
        records: list[Record] = []
        action = current.get()
        if action is None:
            yield records
            return
        span = SpanWriter(action.setup, action.task.actor)
        with contained("starting a span"):
            attributes: Attributes = {
                semconv.OPERATION: operation,
                semconv.MEMORY_STORE_ID: self._settings.kind,
            }
            if action.task.agent:
                attributes[semconv.AGENT_NAME] = action.task.agent
            if query is not None:
                attributes[semconv.MEMORY_QUERY] = query
            span.add(span.vetted(attributes))
            span.start(operation, SpanKind.INTERNAL, None)
        try:
            yield records
        except Exception as error:
            with contained("recording an error"):
                span.failure(error_type(error), error)
            raise
        finally:
            with contained("ending a span"):
                span.add({semconv.MEMORY_RECORD_COUNT: len(records)})
                if action.setup.capture.on:
                    span.add({semconv.MEMORY_RECORDS: span.content(encode(records))})
                span.end()


class _Index:
    def __init__(self, records: Sequence[Record], model: str | None, folder: Path) -> None:
        from mawl.workflows import embedding

        self._embed = embedding.load(model, folder)  # before usearch: see `load_runtime`
        try:
            from usearch.index import Index
        except ImportError:
            raise MawlError("Vector memory needs usearch: install mawl with its [lab] extra") from None
        self._records = records
        self._vectors = Index(ndim=self._embed.dimensions, metric="cos", dtype="f32")
        self._vectors.add(range(len(records)), self._embed(r["content"] for r in records), threads=1)

    def nearest(self, query: str, count: int) -> list[Record]:
        # Exact, so that a query finds the same records in every run. A workflow's file holds few enough.
        matches = self._vectors.search(self._embed([query])[0], min(count, len(self._records)), exact=True)
        records: list[Record] = [self._records[key] for key in matches.keys.tolist()]
        distances = zip(records, matches.distances.tolist(), strict=True)
        return [{**record, "score": round(1 - distance, 3)} for record, distance in distances]
