"""The GenAI metrics and a count of decisions, for apps that have a MeterProvider."""

from __future__ import annotations

import sys

from opentelemetry import metrics

from mawl import semconv
from mawl.gate.calls import Attributes
from mawl.usage import Usage

_SECONDS = [0.01 * 2**power for power in range(14)]  # the boundaries that the conventions advise
_LABELS = (
    semconv.OPERATION,
    semconv.AGENT_NAME,
    semconv.TOOL_NAME,
    semconv.PROVIDER_NAME,
    semconv.REQUEST_MODEL,
    semconv.MCP_METHOD,
    semconv.ERROR_TYPE,
)
_DECISION_LABELS = (
    semconv.OPERATION,
    semconv.POLICY_DECISION,
    semconv.POLICY_ENFORCED,
    semconv.POLICY_RULE,
    semconv.POLICY_NAME,
)


def wanted() -> bool:
    """Whether the app has a provider. Without the SDK it has none, which is far cheaper to find out."""
    if "opentelemetry.sdk.metrics" not in sys.modules:
        return False
    return not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")


class Instruments:
    def __init__(self, provider: metrics.MeterProvider) -> None:
        self.provider = provider
        meter = provider.get_meter(semconv.SCOPE, schema_url=semconv.SCHEMA_URL)
        self.durations = {
            operation: meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_SECONDS)
            for operation, name in semconv.DURATION_METRICS.items()
        }
        self.tokens = [meter.create_counter(name, "{token}") for name in semconv.TOKEN_METRICS]
        self.decisions = meter.create_counter(semconv.DECISION_METRIC, "{decision}")


_latest: Instruments | None = None


def _instruments(provider: metrics.MeterProvider) -> Instruments:
    global _latest
    if _latest is None or _latest.provider is not provider:  # by identity: Logfire's provider has no hash
        _latest = Instruments(provider)
    return _latest


def record(attributes: Attributes, seconds: float, usage: Usage | None) -> None:
    instruments = _instruments(metrics.get_meter_provider())
    labels = {key: attributes[key] for key in _LABELS if key in attributes}
    operation = str(labels.get(semconv.OPERATION))
    if operation == semconv.INVOKE_WORKFLOW:
        operation = semconv.INVOKE_AGENT
    elif operation == semconv.GENERATE_CONTENT:
        operation = semconv.CHAT
    if operation in instruments.durations:
        instruments.durations[operation].record(seconds, labels)
    if usage:
        _count_tokens(instruments, usage, labels)
    if semconv.POLICY_DECISION in attributes:
        instruments.decisions.add(1, {key: attributes[key] for key in _DECISION_LABELS if key in attributes})


def _count_tokens(instruments: Instruments, usage: Usage, labels: Attributes) -> None:
    """Each counter is split by modality. What the provider does not break down is `unknown`."""
    known: tuple[dict[str, int | None], ...] = (
        {"audio": usage.input_audio_tokens},
        {"audio": usage.output_audio_tokens, "image": usage.output_image_tokens},
        {"audio": usage.cache_audio_read_tokens},
        {},
        {},
    )
    for counter, total, parts in zip(instruments.tokens, usage[:5], known, strict=True):
        if total is None:
            continue
        for modality, count in parts.items():
            if count:
                counter.add(count, {**labels, semconv.TOKEN_MODALITY: modality})
                total -= count
        counter.add(max(total, 0), {**labels, semconv.TOKEN_MODALITY: "unknown"})
