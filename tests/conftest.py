import functools
import gc
import os

import pytest
import typer.main
import typer.testing
from hypothesis import settings

from mawl._internal import diagnostics
from mawl.gate.span_writer import SpanWriter
from mawl.installation import installation
from support.frameworks import has
from support.traced import Traced

# Before any framework is imported: none of them may phone home, and none of the developer's
# own settings may reach a test.
for name in list(os.environ):
    if name.startswith(("MAWL_", "OTEL_", "OPENAI_", "ANTHROPIC_")):
        del os.environ[name]
os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    ANONYMIZED_TELEMETRY="False",
    AWS_EC2_METADATA_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_SHOW_SERVER_BANNER="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGCHAIN_TRACING_V2="false",
    LANGGRAPH_CLI_NO_ANALYTICS="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    NO_GCE_CHECK="true",
    NO_PROXY="127.0.0.1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

BUILT_ONCE = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def internal_errors(monkeypatch):
    """Fail on the errors that production only logs. A test that expects some clears the list."""
    errors = []
    monkeypatch.setattr(diagnostics, "listeners", [errors.append])
    monkeypatch.setattr(diagnostics, "_said", set())
    yield errors
    if errors:
        raise errors[0]


@pytest.fixture(autouse=True)
def _uninstrumented(internal_errors, monkeypatch):
    """An abandoned generator ends its span when it is collected, which must not be in a later test."""
    unended, start, end = set(), SpanWriter.start, SpanWriter.end
    monkeypatch.setattr(SpanWriter, "start", lambda span, *how: (unended.add(id(span)), start(span, *how)))
    monkeypatch.setattr(SpanWriter, "end", lambda span: (unended.discard(id(span)), end(span)))
    yield
    if unended:
        gc.collect()
    installation.apply(None, None)


@pytest.fixture(autouse=True)
def _one_command_line(monkeypatch):
    """Typer builds every command anew for each call, which costs far more than running one of these."""
    monkeypatch.setattr(typer.main, "get_command", BUILT_ONCE)
    monkeypatch.setattr(typer.testing, "_get_command", BUILT_ONCE)


@pytest.fixture
def traced(tmp_path):
    """Call it as `mawl.instrument`, with a policy's keys as keywords, and read the spans from it."""
    return Traced(tmp_path / "traces.json")


@pytest.fixture
def quick_polls(monkeypatch):
    """Look for answers, stops and new policies at once. A process that a test starts does not."""
    for module in "approvals.queue", "policy.stops", "policy.watch":
        monkeypatch.setattr(f"mawl.{module}.POLL_SECONDS", 0.02)
    monkeypatch.setattr("mawl.policy.watch._SETTLE_SECONDS", 0.02)


def pytest_collection_modifyitems(config, items):
    """Leave out the tests of a feature that the installed release of their framework does not have."""
    left_out = {item for item in items if not all(has(*mark.args) for mark in item.iter_markers("needs"))}
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))


def pytest_sessionfinish(session):
    """A skipped test proves nothing, so in CI it is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which CI does not allow.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
