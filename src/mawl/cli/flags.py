"""The flags that several commands take, each defined once so that it means the same in all of them."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from mawl.cli.reporting import TextOrJson

_Format = TypeVar("_Format", bound=StrEnum)

# Each flag's placeholder, and what it means wherever it is taken
SHARED: dict[str, tuple[str | None, str]] = {
    "--agent": ("NAME", "Only this agent."),
    "--approver": (None, "Hold calls that need approval in the state store, for `mawl approvals`."),
    "--by": ("NAME", "Who is acting, for the record. The default is your login name."),
    "--content": (None, "Show captured content, such as messages, arguments and results."),
    "--conversation": ("ID", "Only this conversation: a scope's, or a framework's thread or session."),
    "--dask": ("ADDRESS", "Do the work on this Dask scheduler, or with `local` on this machine's cores."),
    "--endpoint": ("URL", "An OTLP base URL for spans, in place of OTEL_EXPORTER_OTLP_ENDPOINT."),
    "--format": (None, "How to write the result."),
    "--host": ("ADDRESS", "The address to listen on. Any but a loopback address needs a token."),
    "--ignore": ("RULE", "Leave out the findings of this rule, such as duplicate-task. Repeatable."),
    "--judge": ("MODEL", "Have this model judge each run. It is sent redacted content."),
    "--judge-url": ("URL", "The judge's OpenAI-compatible base URL. The default is MAWL_JUDGE_URL."),
    "--limit": ("N", "At most this many; 0 is all."),
    "--model": ("MODEL", "Ask this model in place of the app's own."),
    "--out": ("FILE", "Append the spans to this file, in place of the local store."),
    "--output": ("FILE", "Write the result to this file. Without --format, its suffix chooses the format."),
    "--policy": ("FILE", "A policy, in YAML or JSON."),
    "--port": ("N", "The port to listen on; 0 takes a free one."),
    "--record": (None, "Capture all content, redacted, so that the run can be replayed."),
    "--run": ("ID", "Only the run whose id starts with this, or `conversation:ID`."),
    "--service": ("NAME", "A service, by its service.name."),
    "--since": ("TIME", "Only runs since this time: 90m, 2d or 2026-12-24T09:00Z."),
    "--state-url": (
        "URL",
        "The state store: sqlite:///PATH, redis://HOST or memory. "
        "The default is MAWL_STATE_URL, or else SQLite in the local store.",
    ),
    "--strict": (None, "Exit with 1 on what would otherwise only be reported."),
    "--tenant": ("ID", "Only this tenant, as `mawl.scope` names it."),
    "--threshold": ("NAME=N", "Change one of the evaluator's thresholds, as in repeats=5. Repeatable."),
    "--token-file": ("FILE", "A file with the token that clients must send, in place of MAWL_SERVE_TOKEN."),
    "--tool": ("NAME", "Only this tool."),
    "--traces": ("DIR", "Keep each run's trace in this folder."),
    "--until": ("TIME", "Only runs up to this time, which is written as for --since. The default is now."),
    "--user": ("ID", "Only this user, as `mawl.scope` names them."),
    "--verbose": (None, "List the checks that pass too."),
    "--watch": (None, "Reload the policy when its file changes."),
}
_SHORT = {"--limit": ["-n"], "--output": ["-o"], "--verbose": ["-v"]}
_ACCEPTS: dict[str, dict[str, Any]] = {
    "--approver": {"case_sensitive": False},
    "--format": {"case_sensitive": False},
    "--limit": {"min": 0},
    "--port": {"min": 0, "max": 65535},
}
_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html", ".xml": "junit", ".md": "markdown"}

RUN_HELP = (
    "A run's id or the start of one, `last`, `conversation:ID`, a trace file, folder or glob, "
    "or `-` for standard input."
)


def shared(flag: str, use: str = "", **settings: Any) -> Any:
    """The option for one of these flags. `use` adds to its help what one command does with the value."""
    metavar, meaning = SHARED[flag]
    settings = {"metavar": metavar, **_ACCEPTS.get(flag, {}), **settings}
    return typer.Option(flag, *_SHORT.get(flag, ()), help=f"{meaning} {use}".strip(), **settings)


def format_for(given: _Format | None, output: Path | None, default: _Format) -> _Format:
    """The format that was asked for, or else that of the output's suffix, if the command has it."""
    named = _BY_SUFFIX.get(output.suffix.lower()) if output else None
    return given or next((one for one in type(default) if one == named), default)


class Approver(StrEnum):
    queue = "queue"


ApproverOption = Annotated[Approver | None, shared("--approver")]
ByOption = Annotated[str | None, shared("--by")]
ContentOption = Annotated[bool, shared("--content")]
EndpointOption = Annotated[str | None, shared("--endpoint")]
FormatOption = Annotated[TextOrJson, shared("--format")]
IgnoreOption = Annotated[list[str] | None, shared("--ignore")]
OnlyOption = Annotated[str | None, shared("--run")]
OutOption = Annotated[Path | None, shared("--out", envvar="MAWL_OUT")]
OutputOption = Annotated[Path | None, shared("--output")]
RecordOption = Annotated[bool, shared("--record")]
StateUrlOption = Annotated[str | None, shared("--state-url")]
ThresholdOption = Annotated[list[str] | None, shared("--threshold")]
TokenFileOption = Annotated[Path | None, shared("--token-file")]
TracesOption = Annotated[Path | None, shared("--traces")]
VerboseOption = Annotated[bool, shared("--verbose")]
WatchOption = Annotated[bool, shared("--watch")]
EnforcedPolicyOption = Annotated[
    Path | None, shared("--policy", "It is enforced on every call.", envvar="MAWL_POLICY")
]
# Not from MAWL_POLICY, so that a run's score does not depend on the shell that asks for it.
ScoringPolicyOption = Annotated[
    Path | None, shared("--policy", "Every recorded call is checked against it, and its manifests are used.")
]
