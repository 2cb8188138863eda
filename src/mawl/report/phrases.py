"""Formats numbers, names and stock sentences for every view."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from mawl.evaluation.dimensions import DIMENSIONS
from mawl.evaluation.results import AgentUsage, RunResult, Summary, Usage
from mawl.evaluation.words import plural

# Terminal escapes, line breaks, marks that reorder text, and what UTF-8 or XML cannot hold.
_CHARACTERS = "\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNPRINTABLE = re.compile(f"[{_CHARACTERS}]")
# Arabic and Hebrew prose needs the direction marks. In a name, one would reverse the digits after it, unseen.
_UNPRINTABLE_IN_A_LINE = re.compile(f"[{_CHARACTERS}\u061c\u200e\u200f]")
_SPACING = {"\t": "\t", **dict.fromkeys("\n\r\v\f\x85\u2028\u2029", "\n")}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

NOT_WHOLE = "The input is damaged or incomplete"
SCRIPTED = "A script stood in for the model, so this says nothing about how a model behaves."


def clean(text: object, most: int = 2000) -> str:
    """Text from a trace, made safe to show on one line."""
    whole = str(text)
    shown = whole if len(whole) <= most else whole[: most - 1] + "…"
    return _UNPRINTABLE_IN_A_LINE.sub(lambda match: " " if match[0].isspace() else "\ufffd", shown)


def clean_lines(text: str) -> str:
    """Text from a trace, made safe to show whole, with its line breaks and tabs."""
    return _UNPRINTABLE.sub(lambda match: _SPACING.get(match[0], "\ufffd"), text.replace("\r\n", "\n"))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def moment(unix_nano: int) -> str:
    try:
        return f"{_EPOCH + timedelta(seconds=unix_nano // 10**9):%Y-%m-%d %H:%M:%S}"
    except OverflowError:
        return "-"


def money(usd: float | None) -> str:
    if usd is None:
        return "-"
    return f"${usd:,.2f}" if usd >= 1 or usd == 0 else f"${usd:.4f}" if usd >= 0.0001 else "<$0.0001"


def total_tokens(usage: Usage | AgentUsage) -> int | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    return (usage.input_tokens or 0) + (usage.output_tokens or 0)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}".removesuffix(".0")


def short_hash(digest: str) -> str:
    return digest.rpartition(":")[2][:12]


def title(dimension: str) -> str:
    return dimension.replace("_", " ").capitalize()


def band(score: float | None) -> str:
    """The name of a score's colour."""
    return "none" if score is None else "good" if score >= 85 else "fair" if score > 70 else "poor"


def basis(result: RunResult) -> str:
    """What must be said wherever a score is shown."""
    capped = f", capped by {result.capped_by}" if result.capped_by else ""
    partly = ", on an incomplete trace" if result.missing else ""
    return f"{result.measured} of {len(DIMENSIONS)} dimensions measured{capped}{partly}"


def service(result: RunResult) -> str | None:
    """The SDK's default name tells a reader nothing."""
    return None if (result.service or "unknown_service").startswith("unknown_service") else result.service


def facts(result: RunResult) -> list[str]:
    tokens = total_tokens(result.usage)
    return [
        duration(result.seconds),
        plural(len(result.agents), "agent"),
        plural(result.usage.model_calls, "model call"),
        plural(sum(result.tool_calls.values()), "tool call"),
        *([] if tokens is None else [plural(tokens, "token")]),
        *([] if result.usage.cost_usd is None else [money(result.usage.cost_usd)]),
    ]


def policy_check(result: RunResult) -> str | None:
    check = result.policy_check
    if check is None:
        return None
    said = "The policy would allow {allow}, deny {deny} and ask approval for {approve}".format_map(check)
    unknown = f"; {check['undecided']} cannot be decided from the trace" if check["undecided"] else ""
    return f"{said}{unknown}."


def tally(result: RunResult, skip: int = 0) -> str:
    """Such as "2 errors, 1 warning", of the findings after the first `skip`."""
    counts = Counter(finding.severity for finding in result.findings[skip:])
    return ", ".join(
        plural(count, severity) if severity in ("error", "warning") else f"{count} {severity}"
        for severity, count in counts.items()
    )


def counted(counts: Mapping[Any, int]) -> str:
    """Such as "3 failed, 1 denied"."""
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def overall(summary: Summary) -> str:
    said = f"{plural(summary.runs, 'run')} in {plural(summary.spans, 'span')}"
    if summary.runs > 1 and summary.mean_score is not None:
        said += f", mean score {number(summary.mean_score)}"
    if summary.unscored_runs:
        said += f", {summary.unscored_runs:,} without a score"
    if summary.incomplete_runs:
        said += f", {summary.incomplete_runs:,} incomplete"
    if summary.scripted_runs:
        some = f"{summary.scripted_runs:,} " if summary.scripted_runs < summary.runs else ""
        said += f", {some}with a scripted model"
    if summary.skipped_spans:
        said += (
            f". Skipped {plural(summary.skipped_spans, 'span')} in traces with no agent, tool or model span"
        )
    return said + "."
