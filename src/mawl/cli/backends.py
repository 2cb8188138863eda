"""The options that name traces in Jaeger or Tempo."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from mawl.cli.flags import shared
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.traces import Reader

_CONVERSATION_WINDOW = timedelta(days=30)
_PANEL = "Jaeger and Tempo"


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_PANEL)


JaegerOption = Annotated[str | None, _option("URL", "Read from this Jaeger. Each RUN is then a trace id.")]
TempoOption = Annotated[str | None, _option("URL", "Read from this Tempo. Each RUN is then a trace id.")]
ServiceOption = Annotated[
    str | None, shared("--service", "All its traces are read, in place of ids.", rich_help_panel=_PANEL)
]
SinceOption = Annotated[
    str | None,
    shared(
        "--since",
        "The default is an hour before --until, or 30 days for a conversation.",
        rich_help_panel=_PANEL,
    ),
]
UntilOption = Annotated[str | None, shared("--until", rich_help_panel=_PANEL)]
HeaderOption = Annotated[
    list[str] | None,
    _option("'NAME: VALUE'", "Send this header, as well as the lines of MAWL_BACKEND_HEADERS. Repeatable."),
]
PageSizeOption = Annotated[int | None, _option("N", "How many traces one search asks for.")]


class Query(NamedTuple):
    jaeger: str | None
    tempo: str | None
    service: str | None
    since: str | None
    until: str | None
    header: list[str] | None
    page_size: int | None

    def reader(self, trace_ids: list[str], progress: Callable[[str], object]) -> Reader | None:
        """None if no backend is named."""
        given = [name for name, value in self._asdict().items() if value not in (None, [])]
        if self.jaeger is None and self.tempo is None:
            if given:
                raise MawlError(f"--{given[0].replace('_', '-')} goes with --from-jaeger or --from-tempo")
            return None
        from mawl.traces.backends import BackendReader, Jaeger, Search, Tempo
        from mawl.traces.backends.search import HOUR
        from mawl.traces.conversations import ConversationName, ConversationReader
        from mawl.traces.times import parse_time

        if self.jaeger is not None and self.tempo is not None:
            raise MawlError("give --from-jaeger or --from-tempo, not both")
        headers = self._headers()
        backend = (
            Jaeger(self.jaeger, headers) if self.jaeger is not None else Tempo(self.tempo or "", headers)
        )
        name = ConversationName.parse(trace_ids[0]) if len(trace_ids) == 1 else None
        if trace_ids and not name and not {"service", "since", "until"}.intersection(given):
            return BackendReader(backend, trace_ids, progress=progress)
        if name and not self.service:
            raise MawlError("a conversation is searched for among a service's traces: add --service")
        if (trace_ids and not name) or not self.service:
            raise MawlError("name either trace ids, or --service and perhaps --since and --until")
        now = datetime.now(UTC)
        until = parse_time(self.until, now) if self.until else now
        since = (
            parse_time(self.since, now) if self.since else until - (_CONVERSATION_WINDOW if name else HOUR)
        )
        search = Search(self.service, since, until, self.page_size, name.id if name else None)
        found = BackendReader(backend, search, progress=progress)
        return ConversationReader(found, name, f"{backend.name}, from {search.window},") if name else found

    def _headers(self) -> dict[str, str]:
        lines = [*os.environ.get("MAWL_BACKEND_HEADERS", "").splitlines(), *(self.header or ())]
        pairs = [line.partition(":") for line in lines if line.strip()]
        if not all(colon for _, colon, _ in pairs):
            raise MawlError("a header is written `Name: value`")
        return {name.strip(): value.strip() for name, _, value in pairs}
