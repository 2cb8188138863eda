"""JSON-RPC messages that have only one reading. What is passed on is encoded from what is parsed here."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import msgspec

from mawl.proxy.framing import ENDS, Oversize
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.tasks import POLLS
from mawl_instrumentations.mcp.wire import Json

PARSE_ERROR, INVALID_REQUEST = -32700, -32600
CANCELLED, LIST_TOOLS = "notifications/cancelled", "tools/list"
META = "io.modelcontextprotocol/"  # the prefix of the protocol's own keys in `_meta`
DEEPEST = 200
encode = msgspec.json.Encoder().encode

_decode = msgspec.json.Decoder().decode
_FIELDS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_PARAMS = frozenset({"name", "arguments", "uri", "task", "taskId", "_meta"})
_SUBJECTS = {wire.CALL: "name", wire.GET: "name", wire.READ: "uri", **dict.fromkeys(POLLS, "taskId")}
_METHODS = frozenset({*_SUBJECTS, LIST_TOOLS})
_MEMBER = rb'\s*"\w+"\s*:\s*(?:"[^"\\]*"|[\w.+-]+)\s*'
_FIRST_MEMBERS = re.compile(rb"\s*\{((?:%b,)+)" % _MEMBER)
_LAST_MEMBERS = re.compile(rb"((?:,%b)+)\}\s*\Z" % _MEMBER)


class Invalid(Exception):
    """A message that is not passed on. `fields` are those of its own that could be read."""

    def __init__(self, reason: str, fields: object, code: int = INVALID_REQUEST) -> None:
        super().__init__(reason)
        self.fields, self.code = wire.mapping(fields), code

    @property
    def id(self) -> int | str | None:
        return found if is_id(found := self.fields.get("id")) else None


def parse(data: bytes, limit: int) -> Any:
    """A message or a batch of them, each of which has yet to pass `check`. Of equal keys, the last wins."""
    if isinstance(data, Oversize):
        raise Invalid(f"it is over the limit of {limit / 2**20:g} MiB (--max-mb)", _outer_fields(data))
    try:
        parsed = _decode(data.removeprefix(b"\xef\xbb\xbf"))
        if data.count(b"{") + data.count(b"[") > DEEPEST and _is_too_deep(parsed):
            raise RecursionError
    except RecursionError:
        raise Invalid(f"it is nested over {DEEPEST} deep", _outer_fields(data)) from None
    except (ValueError, msgspec.DecodeError):
        reason = "it is not JSON in UTF-8, or has a number out of range"
        raise Invalid(reason, _outer_fields(data), PARSE_ERROR) from None
    return parsed


def check(message: Any) -> Json:
    """Raises `Invalid` unless it is plainly one request, notification or response."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise Invalid("it is not a JSON-RPC 2.0 message", message)
    _check_spelling(message.keys() - _FIELDS, _FIELDS, message)
    answers = [kind for kind in ("result", "error") if message.get(kind) is not None]
    if "method" in message:
        is_plain = isinstance(message["method"], str) and not answers and is_id(message.get("id", 0))
    elif answers == ["error"]:
        is_plain = type(wire.mapping(message["error"]).get("code")) is int
    else:
        is_plain = "result" in message and "error" not in answers and is_id(message.get("id"))
    if not is_plain:
        raise Invalid("it is not a request, a notification or a response", message)
    return message


def check_request(message: Json) -> None:
    """For a client's request or notification: the server must read it as the gate will."""
    method, params = message["method"], message.get("params")
    if method not in _METHODS:
        _check_spelling({method}, _METHODS, message)
    if (subject := _SUBJECTS.get(method)) is None:
        return
    if "id" not in message:
        raise Invalid(f"{method} needs an id", message)
    if not (isinstance(params, dict) and isinstance(params.get(subject), str)):
        raise Invalid(f"{method} needs `{subject}` as text", message, wire.INVALID_PARAMS)
    if not isinstance(params.get("arguments"), dict | None):
        raise Invalid("`arguments` must be an object", message, wire.INVALID_PARAMS)
    _check_spelling(params.keys() - _PARAMS, _PARAMS, message)


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def error(id: object, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def meta(message: Json, part: str = "params") -> Json:
    found = holder.get("_meta") if isinstance(holder := message.get(part), dict) else None
    return found if isinstance(found, dict) else {}


def revision(message: Json) -> str | None:
    """The protocol's version, if the request states it. Those from 2026-07-28 do, and have no handshake."""
    return found if isinstance(found := meta(message).get(f"{META}protocolVersion"), str) else None


def _check_spelling(others: set[str], known: frozenset[str], message: Json) -> None:
    """Go and .NET match a name in any case, and C ends one at a NUL."""
    for other in others:
        folded = other.partition("\0")[0].strip().upper().casefold()
        if meant := next((name for name in known if name.casefold() == folded), None):
            raise Invalid(f"it has another spelling of `{meant}`", message)


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        members = (node.values() if type(node) is dict else node for node in level)
        level = [member for some in members for member in some if type(member) in (dict, list)]
    return bool(level)


def _outer_fields(data: bytes) -> Json:
    """The plain fields at the start and the end of an unreadable message, so that nobody waits for it."""
    fields: Json = {}
    for found in _FIRST_MEMBERS.match(data[:ENDS]), _LAST_MEMBERS.search(data[-ENDS:]):
        with suppress(ValueError, msgspec.DecodeError):
            fields |= _decode(b"{%b}" % found[1].strip(b",")) if found else {}
    return fields
