"""Each adapter on its real framework, at the oldest and the newest supported version: `make matrix`."""

import json
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from itertools import chain
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
RESULTS = Path(".nox/results")


@dataclass
class Framework:
    packages: list[str]  # what an app on it would install
    drivers: str = ""  # in tests/conformance/drivers
    with_oldest: tuple[str, ...] = ()  # what its oldest version needs besides, to work today
    too_new: str = ""  # tests of what its oldest version does not have, as an expression for `pytest -k`


# By the adapter's name.
FRAMEWORKS = {
    "a2a": Framework(["a2a-sdk[http-server]", "uvicorn"]),
    "adk": Framework(["google-adk[openai,mcp]"], "adk"),
    "anthropic": Framework(["anthropic"]),
    # Resolved later, for the OTLP exporter, googleapis-common-protos would break AutoGen's pin of protobuf.
    "autogen": Framework(
        ["autogen-agentchat", "autogen-ext[openai,mcp]", "mcp<2", "googleapis-common-protos"], "autogen"
    ),
    "claude_agent_sdk": Framework(["claude-agent-sdk"]),
    "langgraph": Framework(
        ["langgraph", "langchain[mcp]", "langchain-openai", "langgraph-checkpoint-sqlite"],
        "langgraph",
        with_oldest=("langgraph-prebuilt==1.0.5", "langchain-mcp-adapters", "mcp<2"),
        too_new="third_event_protocol",
    ),
    "llamaindex": Framework(
        ["llama-index-core", "llama-index-llms-openai-like", "llama-index-tools-mcp"], "llamaindex"
    ),
    "maf": Framework(
        [*(f"agent-framework-{part}" for part in ("core", "openai", "orchestrations")), "mcp", "tenacity"],
        "maf",
    ),
    "crewai": Framework(["crewai"], "crewai"),
    "mcp": Framework(["mcp", "openai"]),
    "openai": Framework(["openai"]),
    "openai_agents": Framework(
        ["openai-agents"], "openai_agents,openai_agents_responses", too_new="live_input"
    ),
    "pydantic_ai": Framework(["pydantic-ai-slim[openai,mcp]"], "pydantic_ai,pydantic_ai_native"),
    "smolagents": Framework(["smolagents[openai,mcp]", "mcp<2", "websockets"], "smolagents"),
    "strands": Framework(["strands-agents[openai]"], "strands"),
}

passed_at_oldest = {}


def installed(session):
    return set(session.run("uv", "pip", "freeze", "--quiet", silent=True, external=True).splitlines())


def hooks_of(name):
    return metadata.entry_points(group="mawl.instrumentations")[name].load().hooks


def supported(session, names, age):
    """As constraints, so that a hook on an optional package does not bring that package in."""
    hooks = [hook for name in names for hook in hooks_of(name)]
    lines = (f"{hook.distribution}=={hook.oldest}" if age == "oldest" else hook.versions for hook in hooks)
    pins = Path(session.create_tmp(), "supported.txt")
    pins.write_text("\n".join(lines))
    return "--constraint", str(pins)


def warn_of_later_releases(session, name):
    """One beyond the range needs its source read before it is let in, and is no fault of this commit."""
    listed = session.run(
        "uv", "pip", "list", "--quiet", "--outdated", "--format=json", silent=True, external=True
    )
    ours = {hook.distribution for hook in hooks_of(name)}
    for package in json.loads(listed):
        if package["name"] in ours:
            session.warn(f"{package['name']} {package['latest_version']} is out, and was not tested.")


@nox.session
@nox.parametrize("age", ["oldest", "newest"], ids=["oldest", "newest"])
@nox.parametrize("name", list(FRAMEWORKS), ids=list(FRAMEWORKS))
def adapter(session, name, age):
    framework = FRAMEWORKS[name]
    besides = framework.with_oldest if age == "oldest" else ()
    session.install(*framework.packages, *besides, *supported(session, [name], age))
    if age == "newest":
        warn_of_later_releases(session, name)

    alone = installed(session)
    if age == "newest" and passed_at_oldest.get(name) == alone:
        for result in RESULTS.glob(f"{name}-oldest.*"):
            shutil.copy(result, result.with_stem(f"{name}-newest"))
        session.log("These very versions have just passed as the oldest.")
        return
    session.install("--editable", ".")
    if moved := alone - installed(session):
        session.error(f"installing mawl changed {', '.join(sorted(moved))}")

    session.install("pytest", "hypothesis")
    tests = [str(path) for path in Path("tests/adapters").glob(f"test_{name}*.py") if owner(path) == name]
    if not any(line.startswith("fastmcp") for line in alone):
        tests = [path for path in tests if "fastmcp" not in path]
    tests += ["tests/test_examples.py", *(["tests/conformance"] if framework.drivers else [])]
    tests += ["tests/prompts/test_spans.py"] if framework.drivers else []
    if age == "oldest" and framework.too_new:
        tests += ["-k", f"not ({framework.too_new})"]
    chosen = {"FRAMEWORK": name, "CONFORMANCE_DRIVERS": framework.drivers}
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}-{age}.txt").write_text("\n".join(alone))
    report = [] if session.posargs else [f"--junitxml={RESULTS.absolute()}/{name}-{age}.xml"]
    session.run("pytest", "--quiet", *report, *(session.posargs or tests), env=chosen)
    if age == "oldest" and not session.posargs:
        passed_at_oldest[name] = alone


@nox.session
def beside(session):
    """Beside OpenInference, OpenLLMetry and Logfire."""
    names = "langgraph", "openai_agents", "pydantic_ai"
    together = [*(FRAMEWORKS[name].packages for name in names), supported(session, names, "newest")]
    makers = "openinference-instrumentation", "opentelemetry-instrumentation"
    peers = [f"{maker}-{name}" for maker in makers for name in ("langchain", "openai-agents")]
    session.install(*chain(*together), *peers, "logfire>=6", "pytest", "hypothesis", "--editable", ".")
    session.run("pytest", "--quiet", "-m", "beside", "tests/beside", *session.posargs)


@nox.session(venv_backend="none")
def table(session):
    """Rewrite the support table from what the sessions above have left."""
    session.run(sys.executable, "tests/conformance/table.py", str(RESULTS))


def owner(test_file):
    names = metadata.entry_points(group="mawl.instrumentations").names
    return max((name for name in names if test_file.name.startswith(f"test_{name}")), key=len)
