"""Reports every fault in some prompt files, where `load` stops at the first.

The codes of errors:

    invalid-file, invalid-version   the file does not load; its version is not semantic
    duplicate-id                    two files have the same id and version
    invalid-placeholder             `{{` opens no placeholder
    invalid-variable                a variable has a name that no placeholder can have
    undeclared-variable             a placeholder is not in `inputs`
    content-changed                 the content has changed under its version
    stale-hash, invalid-hash        it has changed with the version, and is not sealed yet; `hash` is no hash
    undeclared-agent, -tool         the policy has no such agent or tool

The codes of warnings:

    missing-metadata                it has no `owner`, `purpose`, `known_risks` or `expected_output`
    unsealed                        it has no hash for this version
    unused-variable, other-syntax   the template omits a variable; it has `{name}`, `$name` or `{% if %}`
    unlisted-tool                   the template names a policy's tool that is not in `allowed_actions`
    not-granted                     the policy does not let one of its `agents` take such an action
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mawl._internal.suggestions import nearest
from mawl.errors import PromptError
from mawl.policy import Policy
from mawl.policy.globs import is_glob, overlaps
from mawl.policy_tools.reach import Reach, listed
from mawl.prompts import files
from mawl.prompts.library import duplicates
from mawl.prompts.schema import Definition, Fault

_METADATA = ("owner", "purpose", "known_risks", "expected_output")
_OTHER_SYNTAX = r"(?<![{{\\])\$?\{{{name}\}}(?!\}})|\${name}\b|%\({name}\)s"
_JINJA = re.compile(r"\{%-?\s*(?:if|for|set|include|raw|macro|block)\b")


@dataclass(frozen=True, order=True)
class Remark:
    file: str
    line: int
    severity: Literal["error", "warning"]  # an error is certain; a warning may be intended
    code: str
    message: str


def lint(paths: Iterable[Path], policy: Policy | None = None) -> list[Remark]:
    """With a policy, also check the agents and tools that the prompts name."""
    remarks, found = [], []
    for path in paths:
        try:
            found.append(files.File.read(path))
        except PromptError as error:
            line, _, message = str(error).removeprefix(f"{path}:").partition(" ")
            remarks.append(Remark(str(path), int(line.rstrip(":") or 1), "error", "invalid-file", message))
    roster = _Roster(policy) if policy else None
    errors, warnings = list(duplicates(found)), []
    for file in found:
        prompt = file.prompt
        errors += [(file, fault) for fault in (*prompt.faults(), *(roster.unknown(prompt) if roster else ()))]
        doubts = (*_metadata(prompt), *_variables(prompt), *(roster.unlisted(prompt) if roster else ()))
        warnings += [(file, fault) for fault in doubts]
    remarks += [Remark(str(file.path), file.line(f), "error", f.code, f.message) for file, f in errors]
    remarks += [Remark(str(file.path), file.line(f), "warning", f.code, f.message) for file, f in warnings]
    return sorted(remarks)


def _metadata(prompt: Definition) -> Iterator[Fault]:
    if missing := [key for key in _METADATA if getattr(prompt, key) in (None, "")]:
        yield Fault("missing-metadata", (), f"{prompt.reference} has no {', '.join(missing)}")
    if prompt.seal is None:
        message = "with no hash, a change under this version would go unnoticed; run `mawl prompts seal`"
        yield Fault("unsealed", (), message)
    elif prompt.seal.startswith(f"{prompt.hash}@") and prompt.seal != prompt.fresh_seal:
        yield Fault("unsealed", ("hash",), "the hash is of another version; run `mawl prompts seal`")


def _variables(prompt: Definition) -> Iterator[Fault]:
    for name in prompt.inputs:
        if other := re.search(_OTHER_SYNTAX.format(name=re.escape(name)), prompt.template):
            message = f"{other[0]} is sent as it stands; for the variable, write {{{{ {name} }}}}"
            yield Fault("other-syntax", ("template",), message, other[0])
        elif name not in prompt.parsed.names:
            yield Fault("unused-variable", ("inputs", name), f"the template does not use {name!r}")
    if statement := _JINJA.search(prompt.template):
        message = f"{statement[0]} is sent as it stands; a template has no statements"
        yield Fault("other-syntax", ("template",), message, statement[0])


class _Roster:
    """The agents and tools that a policy declares."""

    def __init__(self, policy: Policy) -> None:
        self.reach = Reach(policy)
        self.agents = [name for name in self.reach.agents if name != "*"]
        granted = [name for agent in policy.agents.values() for name in agent.tools or ()]
        ruled = [name for rule in policy.rules for name in listed(rule.tool)]
        self.tools = [name for name in dict.fromkeys([*policy.tools, *granted, *ruled]) if name != "*"]
        self.marked = [name for name, tool in policy.tools.items() if tool.delegates_to]

    def unknown(self, prompt: Definition) -> Iterator[Fault]:
        actions = prompt.allowed_actions
        for kind, at, names, known in (
            ("agent", ("agents",), prompt.agents, self.agents),
            ("agent", ("allowed_actions", "delegates_to"), actions.delegates_to, self.agents),
            ("tool", ("allowed_actions", "tools"), actions.tools, self.tools),
        ):
            for index, name in enumerate(names):
                if not overlaps(known, name):
                    hint = f"; did you mean {near!r}?" if (near := nearest(name, known)) else ""
                    yield Fault(
                        f"undeclared-{kind}", (*at, index), f"the policy has no {kind} {name!r}{hint}"
                    )

    def unlisted(self, prompt: Definition) -> Iterator[Fault]:
        """Tools that the text names and the file does not list, and listed ones that are not granted."""
        allowed = prompt.allowed_actions.tools
        words = set(re.findall(r"[\w-]+", " ".join(prompt.parsed.literals)))
        for tool in self.tools:
            # A tool named `search` is also just a word.
            if (
                tool in words
                and not re.fullmatch("[A-Z]?[a-z]+", tool)
                and not overlaps(allowed + self.marked, tool)
            ):
                message = f"the template names the tool {tool}, which is not in allowed_actions"
                yield Fault("unlisted-tool", ("template",), message, tool)
        for agent in (name for name in prompt.agents if not is_glob(name) and overlaps(self.agents, name)):
            for key, subject, known in (
                ("tools", "tool", self.tools),
                ("delegates_to", "delegate", self.agents),
            ):
                grants = [grant.name for grant in self.reach.grants(agent, subject)]
                for index, name in enumerate(getattr(prompt.allowed_actions, key)):
                    if overlaps(known, name) and not overlaps(grants + self.marked, name):
                        message = f"the policy does not grant {name} to {agent}"
                        yield Fault("not-granted", ("allowed_actions", key, index), message)
