"""`/approvals` and its JSON: the calls that wait for a person, and the answers to them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Annotated, NamedTuple

from markupsafe import Markup, escape
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mawl.approvals import queue
from mawl.approvals.visible import visible
from mawl.server import access
from mawl.server.approvers import Approvers
from mawl.server.held_calls import HeldCalls
from mawl.server.refusal import Refusal
from mawl.server.site import Page, Site, filters_of
from mawl.state import HeldCall, StateError

_PAGE, _API = "/approvals", "/api/approvals"
_CARDS = 50
_CARD_CHARACTERS = 2**20  # of the cards of one page, past the first
_LONG_CHARACTERS, _LONG_LINES = 600, 8  # a longer value scrolls


class _Filters(Struct, forbid_unknown_fields=True):
    q: str = ""


class _Signature(Struct, forbid_unknown_fields=True):
    by: Annotated[str, Meta(max_length=100)] = ""


class _Value(NamedTuple):
    html: Markup
    characters: int
    is_long: bool


def is_for_approvers(path: str) -> bool:
    """These routes check their own token, and no other."""
    return path in (_PAGE, _API) or path.startswith(f"{_API}/")


class ApprovalPages:
    def __init__(self, held: HeldCalls, approvers: Approvers, site: Site) -> None:
        self._held, self._approvers, self._site = held, approvers, site

    def routes(self) -> list[Route]:
        return [
            Route(_PAGE, self._page),
            Route(_API, self._list),
            Route(_API + "/{id}/{verb}", self._answer, methods=["POST"]),
        ]

    def _page(self, request: Request) -> Response:
        """It has no call on it until its script asks again, with a token."""
        if access.has_bearer(request.headers) and self._approvers.names:
            return self._list(request)
        values = {"is_on": bool(self._approvers.names), "q": request.query_params.get("q", ""), "calls": []}
        return self._site.respond(request, Page("approvals.html", lambda: values, dict))

    def _list(self, request: Request) -> Response:
        approver = self._approvers.identify(request.headers)
        sought = filters_of(request, _Filters)[1].q.strip()
        with _using_the_store():
            calls = [call for call in queue.waiting(self._held.store) if _matches(call, sought)]
        ids = [call.id for call in calls]
        version = {"ETag": f'"{hashlib.sha256(" ".join(ids).encode()).hexdigest()[:32]}"'}  # no call changes
        if request.headers.get("if-none-match") == version["ETag"]:
            return Response(status_code=304, headers=version)
        page = Page(
            "approvals.html",
            lambda: {
                "is_on": True,
                "q": sought,
                "calls": [queue.describe(call) | {"left": self._left(call)} for call in _first_cards(calls)],
                "ids": ids,
                "approver": approver,
                "text": _text,
                "value": _value,
            },
            lambda: {"approvals": list(map(queue.describe, calls))},
        )
        response = self._site.respond(request, page)
        response.headers.update(version)
        return response

    def _left(self, call: HeldCall) -> float:
        return round(call.until - self._held.store.now(), 1)

    def _answer(self, request: Request) -> Response:
        by = self._approvers.identify(request.headers)
        if (verb := request.path_params["verb"]) not in ("approve", "deny"):
            raise Refusal(404, "the answer is `approve` or `deny`")
        claimed = visible(filters_of(request, _Signature)[1].by.strip())
        by = by or (f"{claimed} (shared token)" if claimed else "shared token")
        with _using_the_store():
            call = queue.answer(self._held.store, request.path_params["id"], verb == "approve", by)
        answered = {"approved": verb == "approve", "by": by, "approval": queue.describe(call)}
        return self._site.respond(request, Page("", dict, lambda: answered))


@contextmanager
def _using_the_store() -> Iterator[None]:
    try:
        yield
    except queue.NotWaiting as error:
        raise Refusal(409, str(error)) from None
    except StateError as error:
        raise Refusal(503, f"the state store cannot be used: {error}") from None


def _matches(call: HeldCall, sought: str) -> bool:
    parts = call.id, call.agent, call.name, call.rule, call.trace_id, call.scope, call.arguments
    return not sought or any(sought.casefold() in part.casefold() for part in parts if part)


def _first_cards(calls: list[HeldCall]) -> list[HeldCall]:
    before = accumulate((len(call.arguments) + len(call.scope) for call in calls), initial=0)
    return [call for call, size in zip(calls[:_CARDS], before, strict=False) if size <= _CARD_CHARACTERS]


def _text(text: str) -> Markup:
    """Whole, and isolated from the text around it. An escape is marked, so that no text can pass for one."""
    shown = {character: visible(character) for character in set(text)}
    html = {ord(one): escape(one) if seen == one else f"<mark>{seen}</mark>" for one, seen in shown.items()}
    html[ord("\n")] = "<mark>\\n</mark>\n"
    return Markup(f'<bdi dir="ltr">{text.translate(html).replace("</mark><mark>", "")}</bdi>')


def _value(value: object) -> _Value:
    """Text is in quotes, which show its ends and tell it from a number."""
    if isinstance(value, str):
        written, html = value, Markup('"{}"').format(_text(value))
    else:
        written = json.dumps(value, ensure_ascii=False, indent=2)
        html = Markup("\n").join(map(_text, written.split("\n")))
    return _Value(html, len(written), len(written) > _LONG_CHARACTERS or written.count("\n") >= _LONG_LINES)
