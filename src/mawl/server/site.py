"""What every page has in common: each is served as HTML, and under `/api` as JSON."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from jinja2 import PackageLoader
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from mawl.evaluation.results import SCHEMA, SCORING
from mawl.report.data import encode
from mawl.report.html import Templates
from mawl.server.refusal import Refusal

_API = "/api"
_READERS = 2  # each may hold a whole run

_F = TypeVar("_F", bound=msgspec.Struct)


@dataclass(frozen=True)
class Page:
    """Only the form that was asked for is made."""

    template: str
    values: Callable[[], Mapping[str, object]]
    data: Callable[[], Mapping[str, object]]
    mistakes: Mapping[str, str] = field(default_factory=dict)  # in the query, by field; the page shows them


class Site:
    def __init__(self, *, has_labs: bool) -> None:
        self._has_labs = has_labs
        self._templates = Templates(
            PackageLoader(__package__, "templates"),
            assets=("site", "lists", "approvals"),
            allowing="connect-src 'self'; form-action 'self'",
        )
        self._readers = ThreadPoolExecutor(_READERS, "mawl-pages")
        self.headers = {
            "Content-Security-Policy": f"{self._templates.policy}; frame-ancestors 'none'",
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
        }

    def routes(self, pages: Mapping[str, Callable[[Request], Page]]) -> list[Route]:
        return [
            Route(prefix + path, self._endpoint(make))
            for path, make in pages.items()
            for prefix in ("", _API)
        ]

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        if _wants_data(request) or "text/html" not in request.headers.get("accept", ""):
            body = encode({"error": str(refusal)})
            return Response(body, refusal.status, refusal.headers, "application/json")
        return HTMLResponse(self._html("refusal.html", {"refusal": refusal}), refusal.status, refusal.headers)

    def respond(self, request: Request, page: Page) -> Response:
        if _wants_data(request):
            if page.mistakes:
                raise Refusal(400, " ".join(f"{name}: {said}" for name, said in page.mistakes.items()))
            body = encode({"schema": SCHEMA, "scoring": SCORING, **page.data()})
            return Response(body, media_type="application/json")
        return HTMLResponse(self._html(page.template, page.values()), 400 if page.mistakes else 200)

    def _endpoint(self, make: Callable[[Request], Page]) -> Callable[[Request], object]:
        def respond(request: Request) -> Response:
            return self.respond(request, make(request))

        async def endpoint(request: Request) -> Response:
            return await asyncio.get_running_loop().run_in_executor(self._readers, respond, request)

        return endpoint

    def _html(self, template: str, values: Mapping[str, object]) -> str:
        return "".join(self._templates.render(template, has_labs=self._has_labs, **values))


def filters_of(request: Request, kind: type[_F]) -> tuple[dict[str, str], _F]:
    """The query of the request's URL, as it was given and as checked."""
    given = request.query_params.items()
    query = {name: value for name, value in given if value.strip() and name != "token"}
    try:
        return query, msgspec.convert(query, kind, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(kind.__struct_fields__)
        raise Refusal(400, f"{str(error).replace('$.', '')}. The filters are {known}") from None


def _wants_data(request: Request) -> bool:
    return bool(request.scope["path"].startswith(f"{_API}/"))
