"""Runs in Jaeger or Tempo, as a command's flags or its RUN argument name them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from mawl.traces.conversations import ConversationName, ConversationReader
from mawl.traces.reader import Reader
from mawl.traces.span import TraceError
from mawl.traces.times import parse_time

Report = Callable[[str], object]

_CONVERSATION_WINDOW = timedelta(days=30)
_ADDRESS = re.compile(r"(jaeger|tempo)\+(\w+://[^#]*)(#.*)?", re.IGNORECASE | re.DOTALL)
_PARTS = "service", "since", "until", "run"


class Query(NamedTuple):
    jaeger: str | None = None
    tempo: str | None = None
    service: str | None = None
    since: str | None = None
    until: str | None = None
    header: list[str] | None = None
    page_size: int | None = None

    def reader(self, runs: list[str], progress: Report) -> Reader | None:
        """`runs` are trace ids or one `conversation:ID`. None if no backend is named."""
        given = [name for name, value in self._asdict().items() if value not in (None, [])]
        if self.jaeger is None and self.tempo is None:
            if given:
                raise TraceError(f"--{given[0].replace('_', '-')} goes with --from-jaeger or --from-tempo")
            return None
        from mawl.traces.backends import BackendReader, Jaeger, Search, Tempo
        from mawl.traces.backends.search import HOUR

        if self.jaeger is not None and self.tempo is not None:
            raise TraceError("give --from-jaeger or --from-tempo, not both")
        headers = self._headers()
        backend = (
            Jaeger(self.jaeger, headers) if self.jaeger is not None else Tempo(self.tempo or "", headers)
        )
        name = ConversationName.parse(runs[0]) if len(runs) == 1 else None
        if runs and not name and not {"service", "since", "until"}.intersection(given):
            return BackendReader(backend, runs, progress=progress)
        if name and not self.service:
            raise TraceError("a conversation is searched for among a service's traces: add --service")
        if (runs and not name) or not self.service:
            raise TraceError("name either trace ids, or --service and perhaps --since and --until")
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
            raise TraceError("a header is written `Name: value`")
        return {name.strip(): value.strip() for name, _, value in pairs}


def backend_reader(run: str, progress: Report = lambda _: None) -> Reader | None:
    """For `jaeger+URL#run:ID` and `tempo+URL#service:NAME[#since:TIME][#until:TIME][#conversation:ID]`."""
    if not (address := _ADDRESS.fullmatch(run)):
        return None
    written, named, conversation = (address[3] or "").partition("#conversation:")
    parts = {key: value for key, _, value in (part.partition(":") for part in written.split("#")[1:])}
    is_known = all(key in _PARTS and value for key, value in parts.items())
    is_whole = (parts.keys() == {"run"} and not named) if "run" in parts else "service" in parts
    if not (is_known and is_whole and len(parts) == written.count("#")):
        raise TraceError(
            f"after {address[1].lower()}+URL write #run:TRACE_ID, or #service:NAME and then perhaps "
            "#since:TIME, #until:TIME and, last, #conversation:ID"
        )
    runs = [parts.pop("run")] if "run" in parts else [f"conversation:{conversation}"] if named else []
    return Query()._replace(**{address[1].lower(): address[2]}, **parts).reader(runs, progress)  # type: ignore[arg-type]
