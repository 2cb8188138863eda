"""The values in a call's arguments that say whom or what it acts on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mawl.content.plain import MAX_DEPTH, to_plain
from mawl.policy.conditions import MISSING, UNKNOWN, dig
from mawl.policy.provenance import vocabulary
from mawl.policy.provenance.wrappings import from_text
from mawl.policy.schema import ToolSpec
from mawl.policy.spelling import EMAIL, mailboxes
from mawl.policy.subjects import exact_key
from mawl.policy.uncertain import Uncertain

Keys = tuple[str, ...]
MOST_LEAVES = 20_000  # of one call's arguments

_ADDRESS = re.compile(
    rf"{EMAIL}|[A-Z]{{2}}\d\d[A-Z\d ]{{6,38}}|\+\d[\d ().-]{{6,24}}|0x[\da-fA-F]{{40}}"
    r"|(?:\d{1,3}\.){3}\d{1,3}"
    r"|[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}|(?:~|\.\.)?/[\w.]\S*|[A-Za-z]:\\.+|ssh-\w+ .+"
)
_REST = r"""(?:(?!\]\()[^\s<>"])*"""  # as far as a Markdown link's second half
_LINK = re.compile(
    rf"(?<![\w@.-])(?:[a-z]{{2,10}}://|www\.){_REST}"
    r"|(?<![\w@./-])(?:[\w-]{1,63}\.){1,8}"
    r"(?:(?:ai|app|biz|cc|cn|co|com|de|dev|eu|gov|info|io|link|ly|me|net|online|org|ru|shop|site|top|uk|us|xyz)"
    rf"(?![\w@(-]|\.(?![a-z]{{2}}\b)\w)|(?!js|md|py|sh|ts)[a-z]{{2}}(?=/\w)){_REST}",
    re.IGNORECASE,
)
_FORMATS = frozenset({"email", "hostname", "idn-email", "ipv4", "ipv6", "iri", "uri", "uuid"})


class Target(NamedTuple):
    keys: Keys  # without the places in lists
    value: str | None  # None if it is not known, or is neither text nor a number
    is_link: bool = False  # inside a text


def targets_of(tool: str, arguments: Mapping[str, object] | None, spec: ToolSpec) -> list[Target]:
    if arguments is None:
        return [Target((), None)]
    if spec.targets is not None:
        return [target for name in spec.targets for target in values_at(arguments, _keys(name)) or ()]
    left_out = list(map(_keys, spec.not_targets))
    given = list(leaves(arguments))
    schema = (spec.input_schema or {}).get("properties", {})
    found = [target for keys, value in given for target in _infer(tool, keys, value, schema)]
    if vocabulary.is_final(tool) and all(target.is_link for target in found):
        unnamed = (pair for pair in given if vocabulary.role_of(pair[0][-1]) == "other")
        found += (t for keys, value in unnamed if type(value) in (str, int) for t in _whole(keys, value))
    found = [target for target in found if not _is_under(target.keys, left_out)]
    if isinstance(arguments, Uncertain):
        return [t._replace(value=None) if t.keys and t.keys[0] in arguments.unknown else t for t in found]
    return found


def values_at(arguments: object, keys: Keys) -> list[Target] | None:
    """Each item at a path, which may lead through lists. None if the call has nothing there."""
    places = [arguments]
    for key in keys:
        items = (item for at in places for item in (at if _has_items(at, key) else [at]))  # type: ignore[attr-defined]
        places = [
            found for item in items if (found := dig(item, (key,))) is not MISSING and found is not None
        ]
    if not places:
        return None
    return [target for _, value in leaves(places, parse=False) for target in _whole(keys, value)]


def _has_items(place: object, key: str) -> bool:
    return type(place) in (list, tuple) and not key.isdecimal()


def leaves(root: object, *, parse: bool = True) -> Iterator[tuple[Keys, object]]:
    """Each value but null, with the names above it. Past the limit, the rest is one `UNKNOWN`."""
    pending: list[tuple[Keys, Any, int]] = [((), root, 0)]
    for count, (keys, value, depth) in enumerate(pending):
        if count > MOST_LEAVES or depth > MAX_DEPTH:
            yield keys[:1] or ("",), UNKNOWN
            return
        if value is not UNKNOWN and not isinstance(value, dict | list) and exact_key(value) is None:
            value = to_plain(value)
        elif parse and type(value) is str:
            value = from_text(value)
        if isinstance(value, dict):
            pending += (((*keys, str(key)), item, depth + 1) for key, item in value.items())
            # An address may be a key, as in a mapping from people to their rights.
            pending += ((keys, key, depth) for key in value if keys and is_address(str(key)))
        elif isinstance(value, list):
            pending += ((keys, item, depth + 1) for item in value)
        elif value is not None:
            yield keys or ("",), value


def links_in(text: str) -> list[str]:
    if "." not in text and "://" not in text:
        return []
    return [link.rstrip(".,;:!?)]}'*_`\u2019\u201d").removesuffix("'s") for link in _LINK.findall(text)]


def _infer(tool: str, keys: Keys, value: object, schema: Mapping[str, Any]) -> list[Target]:
    name, text = keys[-1], exact_key(value)
    role = vocabulary.role_of(name)
    if len(keys) == 1 and isinstance(declared := schema.get(name), Mapping):
        if "enum" in declared or "const" in declared:
            return []
        role = "target" if declared.get("format") in _FORMATS else role
    if text is None:
        return [Target(keys, None)] if value is UNKNOWN else []
    if isinstance(value, bool) or text.startswith("secret://"):
        return []
    is_a_name = " " not in text or vocabulary.is_final(tool)  # else `add_task(task=...)` would be held
    if role == "other" and is_a_name and "\n" not in text and vocabulary.is_object_of(tool, name):
        return _whole(keys, value) if isinstance(value, str) or not name.endswith("s") else []
    if role == "other" and any(map(vocabulary.is_postal_address, keys[:-1])):
        return _whole(keys, value)
    if isinstance(value, int | float):
        return _whole(keys, value) if role == "target" and vocabulary.holds_numbers(name) else []
    if role == "target" and vocabulary.makes_things(tool) and vocabulary.is_name(name):
        role = "target" if re.search(r"[/\\]|^\.", text) else "text"  # a new thing's name is made up
    if role == "target" or (role != "text" and is_address(text)):
        return _whole(keys, text)
    return [Target(keys, link, link != text) for link in links_in(text)]


def is_address(text: str) -> bool:
    return len(text) < 2000 and _ADDRESS.fullmatch(text.strip()) is not None


def _whole(keys: Keys, value: object) -> list[Target]:
    """One target, or one for each e-mail address of a list in a text."""
    text = None if isinstance(value, bool) else exact_key(value)
    if text and (addresses := mailboxes(text)):
        return [Target(keys, address) for address in addresses]
    return [] if text == "" else [Target(keys, text)]


def _keys(name: str) -> Keys:
    return tuple(name.removeprefix("args.").split("."))


def _is_under(keys: Keys, paths: list[Keys]) -> bool:
    return any(keys[: len(path)] == path for path in paths)
