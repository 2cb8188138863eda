"""What the paths, operators, sources and monitors of a policy mean.

They are no fields, so they have no docstrings. The JSON Schema carries these texts to editors and to
`docs/formats/policy.md`.
"""

from __future__ import annotations

from typing import Any

PATHS = {
    "args.NAME": "An argument as the tool will get it, defaults included. Dots lead into mappings, "
    "dataclasses, pydantic models and lists, as in `args.items.0.price`.",
    "args.uri": "Read in each way that a server may: with escapes decoded, with `..` resolved and the host "
    "in lower case, and without a query that the rule does not mention. If the answers differ, it is "
    "undecided. So `hr%40example.com` is `hr@example.com`. A `regex` is also tried on the text as sent.",
    "sum.args.NAME": "That argument's total, over this call and the earlier ones that the rule covers.",
    "count": "The number of those calls.",
    "targets": "The list of values that say whom or what the call acts on: see `docs/provenance.md#targets`. "
    "With none, only `exists: false` is met.",
    "context.tainted": "Whether the caller has read untrusted data: see `docs/authority.md#untrusted-data`.",
    "context.injection": "Whether such data carried the prompt-injection signal. It is a signal, no defence.",
    "context.agent": "The caller.",
    "context.chain": "The list of agents from the root to the caller.",
    "context.depth": "The caller's depth, which is 0 for a root agent.",
    "context.verified": "False if the caller is in another process and its chain is unsigned.",
    "context.risk": "The tool's risk.",
    "context.effects": "The list of the tool's effects.",
    "context.mcp.method": "The method of a call over MCP.",
    "context.mcp.server": "The server of a call over MCP.",
    "context.NAME": "`user`, `tenant`, `conversation` or any other keyword, as given to `mawl.scope`.",
}

OPERATORS = {
    "eq": 'Equal to this text, number, true, false or null. 500 equals 500.0, while `"500"` against 500 and '
    "true against 1 are undecided.",
    "ne": "Not equal, compared as by `eq`.",
    "gt": "Greater than this number. A `Decimal` meets the bound as you wrote it.",
    "gte": "At least this number.",
    "lt": "Less than this number.",
    "lte": "At most this number.",
    "in": "Equal to one of this list, compared as by `eq`.",
    "not_in": "Equal to none of this list.",
    "exists": "Present, if this is true, or absent, if it is false. Null counts as absent.",
    "from": "Every value has one of these sources. It takes `args.NAME` or `targets`.",
    "not_from": "No value has one of these sources. Neither this nor `from` is met by an empty list, or by a "
    "call with no targets.",
    "glob": "Matches this glob, or one of a list. Use `host` for URLs and `under` for paths.",
    "regex": "Matches this Python regular expression, or one of a list. It is met by a match of the whole "
    "text, or by any match of a pattern that starts with `^` or ends with `$`. Any other match, of a part, "
    "is undecided. So `rm -rf` in a `deny` rule is found anywhere, and `ord-[0-9]+` in an `allow` rule must "
    "be all there is. Put patterns in single quotes. Text over 10,000 characters is undecided, as is a "
    "value that takes more than a quarter of a second to match.",
    "host": 'Is on this host, or one of a list: `example.com`, `"*.example.com"` (every subdomain, and not '
    "the domain itself), an IP address or `10.0.0.0/8`. It reads a URL (http, https, ws, wss, ftp, ftps, "
    "sftp, ssh or git), a bare host, or e-mail addresses with commas between them, and ignores case, port, "
    "user name and a trailing dot. What programs parse differently is undecided: backslashes, spaces, two "
    "`@`, an escaped or non-ASCII host (write its `xn--` form), and addresses such as `127.1`. So is text "
    "over 10,000 characters. It looks up no name and follows no redirect, so prefer allowing the hosts you "
    "know to denying others.",
    "under": "Is in this folder, or one of a list. It resolves `.` and `..` as text and compares whole "
    "names, so `/srv/database` is not under `/srv/data`. A folder such as `C:\\data` is compared by Windows' "
    "rules. These are undecided: a relative path against an absolute folder and the reverse, a leading `~`, "
    "a difference only in case, text over 10,000 characters, and a symbolic link into the folder or out of "
    "it. mawl looks for links on its own disk as it decides, so it misses one that is made while the tool "
    "runs. The text alone decides in a preview, and for an MCP server on another machine: enforce the rule "
    "in that server to cover its links.",
}

SOURCES = {
    "user": "A whole word or phrase that a person gave the outermost agent or workflow.",
    "system": "The same, of the instructions in the root agent's first model call of a turn. Some frameworks "
    "put tools' descriptions there.",
    "approval": "A target of a call that was approved earlier.",
    "context.NAME": "That value of `mawl.scope`.",
    "{tool: GLOB, field: GLOB}": "The whole value of that field, at any depth, in an earlier result of that "
    "tool. Both keys also take lists.",
    "{tool: GLOB}": "The same, of any field that is not free text.",
    "{values: [...]}": "Those values.",
}

MONITORS = {
    "excessive_delegation": "Delegations in the run.",
    "privilege_escalation": "Calls refused by a ceiling or for want of a grant.",
    "secret_exposure": "Calls refused for protected data or a secret.",
    "high_cost": "US dollars spent.",
    "loop": "Equal calls by one agent.",
    "tool_abuse": "Calls of one tool.",
    "context_growth": "A model input's size over that of the agent's first.",
    "excessive_retries": "Failures in a row of one tool or delegate.",
}


def with_operators(when: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of a `when`, with each operator's description."""
    tests = when["additionalProperties"]
    described = {name: one | {"description": OPERATORS[name]} for name, one in tests["properties"].items()}
    return when | {"additionalProperties": tests | {"properties": described}}
