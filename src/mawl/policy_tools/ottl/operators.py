"""Each operator of `conditions`, as tests that the Collector can make of a recorded value."""

from __future__ import annotations

import ipaddress
import posixpath
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from mawl.policy.conditions import number
from mawl.policy.places import MAX_LENGTH
from mawl.policy.regexes import ANCHORED
from mawl.policy_tools.ottl.language import (
    FALSE,
    TRUE,
    Untranslatable,
    all_of,
    any_of,
    equals,
    literal,
    matches,
    negated,
)
from mawl.policy_tools.ottl.patterns import Rewritten, named


class Answers(NamedTuple):
    """Where `known` holds, the engine's test answers True just if `met` does and False just if `unmet` does.

    Where neither does, the engine finds the value undecided, which it acts on. Where `known` does not
    hold, the Collector cannot tell what the engine would find, which is no ground for anything.
    """

    known: str
    met: str
    unmet: str


NEVER_KNOWN = Answers(FALSE, FALSE, FALSE)
Operator = Callable[[str, Any], Answers]

_ASCII = r"^[\x00-\x7f]*\z"
# Only the plainest addresses, on which every parser agrees: a last label that starts with a letter, or IPv4.
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"(?P<host>(?:[\w-]+\.)*[a-zA-Z][\w-]*|(?:{_OCTET}\.){{3}}{_OCTET})\.?"
_ADDRESS = rf"^(?:(?:https?|wss?)://)?{_HOST}(?::[0-9]{{1,5}})?(?:[/?#][!-?A-\[\]-~]*)?\z"
_MAILBOX = rf"^[\w.+-]+@{_HOST}\z"
# A path that is not as `normpath` would leave it, or that is not plain ASCII
_UNTIDY = r"//|/\.\.?(?:/|\z)|[^ -\[\]-~]"


def _is_number(value: str) -> str:
    largest = literal(sys.float_info.max)
    return any_of(
        f"IsInt({value})", all_of(f"IsDouble({value})", f"{value} <= {largest}", f"{value} >= -{largest}")
    )


def _amount(operand: object) -> int | float:
    amount = number(operand)
    assert amount is not None
    if not -(2**53) < amount < 2**53:
        raise Untranslatable("the Collector rounds numbers this large")
    return amount if isinstance(amount, int) else float(amount)


def _comparison(holds: str, fails: str) -> Operator:
    def build(value: str, operand: object) -> Answers:
        bound, numeric = literal(_amount(operand)), _is_number(value)
        return Answers(
            TRUE, all_of(numeric, f"{value} {holds} {bound}"), all_of(numeric, f"{value} {fails} {bound}")
        )

    return build


def _one_of(value: str, options: Any) -> Answers:
    options = [option if number(option) is None else _amount(option) for option in options]
    kinds = {
        str: f"IsString({value})",
        bool: f"IsBool({value})",
        int: _is_number(value),
        float: _is_number(value),
    }
    comparable = [kinds[type(option)] for option in options if option is not None] or [f"{value} != nil"]
    met = equals(value, *options)
    return Answers(TRUE, met, all_of(any_of(*comparable), negated(met)))


def _eq(value: str, operand: object) -> Answers:
    return _one_of(value, [operand])


def _exists(value: str, wanted: bool) -> Answers:
    there, absent = f"{value} != nil", f"{value} == nil"
    return Answers(TRUE, there, absent) if wanted else Answers(TRUE, absent, there)


def _opposite(operator: Operator) -> Operator:
    def build(value: str, operand: object) -> Answers:
        known, met, unmet = operator(value, operand)
        return Answers(known, unmet, met)

    return build


def _each(operator: Operator) -> Operator:
    """The engine tests each item of a list, and OTTL has no loop."""

    def build(value: str, operand: object) -> Answers:
        answers = operator(value, operand)
        return answers._replace(known=all_of(negated(f"IsList({value})"), answers.known))

    return build


def _on_text(operator: Operator) -> Operator:
    def build(value: str, operand: Any) -> Answers:
        known, met, unmet = operator(value, [operand] if isinstance(operand, str) else list(operand))
        text = f"IsString({value})"
        return Answers(any_of(negated(text), known), all_of(text, met), all_of(text, unmet))

    return _each(build)


def _short(value: str) -> str:
    return f"Len({value}) <= {MAX_LENGTH}"  # in bytes, so never more than the engine's characters


def _glob(value: str, patterns: list[str]) -> Answers:
    return Answers(TRUE, named(value, patterns), negated(named(value, patterns)))


def _regex(value: str, patterns: list[str]) -> Answers:
    last_newline = f'HasSuffix({value}, "\\n")'
    known, met, found = [_short(value)], [], []
    for pattern in patterns:
        rewritten = Rewritten(pattern)
        known += [matches(value, _ASCII)] if rewritten.needs_ascii else []
        known += [negated(last_newline)] if rewritten.needs_no_last_newline else []
        found.append(matches(value, rewritten.text))
        met.append(matches(value, rf"\A{rewritten.text}\z"))
        met += [all_of(found[-1], negated(last_newline))] if ANCHORED.search(pattern) else []
    return Answers(all_of(*known), any_of(*met), negated(any_of(*found)))


def _host(value: str, patterns: list[str]) -> Answers:
    names, networks = [], []
    for pattern in patterns:
        try:
            networks.append(ipaddress.ip_network(pattern.removesuffix(".")))
        except ValueError:
            name = pattern.lower().removesuffix(".")
            names.append(".*" + re.escape(name[1:]) if name.startswith("*.") else re.escape(name))
    cidrs = ", ".join(literal(str(network)) for network in networks if network.version == 4)
    forms, met = [], []
    for form in (_ADDRESS, _MAILBOX):
        host = f'ExtractPatterns({value}, {literal(form)})["host"]'
        by_name = matches(host, rf"(?i)^(?:{'|'.join(names)})\z") if names else FALSE
        by_number = all_of(matches(host, r"^[0-9.]+\z"), f"IsInCIDR({host}, [{cidrs}])") if cidrs else FALSE
        forms.append(matches(value, form))
        met.append(all_of(forms[-1], any_of(by_name, by_number)))
    return Answers(all_of(_short(value), any_of(*forms)), any_of(*met), negated(any_of(*met)))


def _under(value: str, folders: list[str]) -> Answers:
    if not all(folder.startswith("/") and folder.isascii() for folder in folders):
        raise Untranslatable("the Collector compares only absolute POSIX folders, in ASCII")
    parents = [re.escape(f"/{posixpath.normpath(folder).strip('/')}".rstrip("/")) for folder in folders]
    inside, absolute = rf"^(?:{'|'.join(parents)})(?:/|\z)", f'HasPrefix({value}, "/")'
    return Answers(
        any_of(negated(absolute), all_of(_short(value), negated(matches(value, _UNTIDY)))),
        all_of(absolute, matches(value, inside)),
        all_of(absolute, negated(matches(value, f"(?i){inside}"))),
    )


OPERATORS: dict[str, Operator] = {
    "eq": _eq,
    "ne": _opposite(_eq),
    "gt": _comparison(">", "<="),
    "gte": _comparison(">=", "<"),
    "lt": _comparison("<", ">="),
    "lte": _comparison("<=", ">"),
    "in": _each(_one_of),
    "not_in": _opposite(_each(_one_of)),
    "glob": _on_text(_glob),
    "regex": _on_text(_regex),
    "exists": _exists,
    "host": _on_text(_host),
    "under": _on_text(_under),
}
