"""Each adapter on real releases of its framework, each in an environment of its own.

`tests/matrix/ADAPTER.toml` has the `packages` that an app on that framework installs, its conformance
`drivers`, and a table under `releases` for each environment, with these keys:

    packages   more requirements, such as the pins that choose the release
    as_of      a date: everything is resolved as it was then, and mawl must fit beside the result
    python     3.11, unless it is given
    only       for a part of the framework: only its own `packages` go in, and only these tests run

`make matrix` runs those named `oldest` and `newest`, and `make matrix-full` runs them all.
"""

import sys
import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

import nox

from mawl.patching import release as release_of

nox.options.default_venv_backend = "uv"
RESULTS = Path(".nox/results")
FRAMEWORKS = {
    path.stem: tomllib.loads(path.read_text()) for path in sorted(Path("tests/matrix").glob("*.toml"))
}
CORE = "content evaluation export gate policy prompts proxy replay report server state testing traces"
TEST_TOOLS = "pytest", "hypothesis", "packaging"
ENVIRONMENTS = [
    nox.param(
        release.get("python", "3.11"),
        name,
        label,
        id=f"{name}-{label}",
        tags=["ends" if label in ("oldest", "newest") else "between"],
    )
    for name, framework in FRAMEWORKS.items()
    for label, release in framework["releases"].items()
]


def installed(session):
    # Not `--quiet`: CrewAI brings a uv of its own, and an old one then lists nothing.
    listed = session.run("uv", "pip", "freeze", "--exclude-editable", silent=True, external=True)
    return dict(line.split("==") for line in listed.splitlines() if "==" in line)


def hooks_of(name):
    return metadata.entry_points(group="mawl.instrumentations")[name].load().hooks


def constraints(session, lines):
    path = Path(session.create_tmp(), "constraints.txt")
    path.write_text("\n".join(lines))
    return "--constraint", str(path)


def tested_ranges(session, *names):
    """As constraints, so that a hook on an optional package does not bring that package in."""
    hooks = chain.from_iterable(map(hooks_of, names))
    return constraints(session, (f"{hook.distribution}<{hook.below}" for hook in hooks))


def install(session, name, label):
    """Install the framework, and then mawl, which may move none of its packages. Return those."""
    framework = FRAMEWORKS[name]
    release = framework["releases"][label]
    as_of = ["--exclude-newer", str(release["as_of"])] if "as_of" in release else []
    packages = [*(() if "only" in release else framework["packages"]), *release.get("packages", ())]
    session.install(*packages, *as_of, *tested_ranges(session, name))
    alone = installed(session)
    first = hooks_of(name)[0]
    if label == "oldest" and release_of(alone[first.distribution]) != release_of(first.oldest):
        session.error(f"the adapter's oldest release is {first.oldest}, not {alone[first.distribution]}")
    pins = constraints(session, map("==".join, alone.items())) if as_of else ()
    session.install("--editable", ".", *pins)
    if moved := alone.items() - installed(session).items():
        session.error(f"installing mawl changed {', '.join(sorted(dict(moved)))}")
    session.install(*TEST_TOOLS, *constraints(session, map("==".join, alone.items())))
    return alone


@nox.session
@nox.parametrize(("python", "name", "label"), ENVIRONMENTS)
def adapter(session, name, label):
    """The adapter's own tests, its example, its probe and the conformance suite."""
    alone = install(session, name, label)
    drivers = ",".join(FRAMEWORKS[name].get("drivers", ()))
    tests = [str(path) for path in Path("tests/adapters").glob(f"test_{name}*.py") if owner(path) == name]
    tests += ["tests/test_examples.py", "tests/test_probes.py"]
    tests += ["tests/proxy"] if name == "mcp" else []
    tests += ["tests/conformance", "tests/prompts/test_spans.py"] if drivers else []
    tests = FRAMEWORKS[name]["releases"][label].get("only", tests)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}-{label}.txt").write_text("\n".join(map("==".join, alone.items())))
    report = [] if session.posargs else [f"--junitxml={RESULTS.absolute()}/{name}-{label}.xml"]
    chosen = {"FRAMEWORK": name, "CONFORMANCE_DRIVERS": drivers}
    session.run("pytest", "--quiet", *report, *(session.posargs or tests), env=chosen)


@nox.session(python="3.11", tags=["ends"])
def floors(session):
    """The tests that need no framework, with each of mawl's dependencies at its lowest release."""
    required = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [requirement.replace(">=", "==") for requirement in required]
    # What those need in turn is as it was when the youngest came out. That typer needs an older click.
    session.install("--exclude-newer", "2025-10-20", *lowest, "click<8.2", "fsspec", "openai")
    pins = constraints(session, map("==".join, installed(session).items()))
    session.install("--editable", ".", *TEST_TOOLS, *pins)
    core(session)


@nox.session
@nox.parametrize("python", ["3.12", "3.13", "3.14"], tags=[["between"], ["between"], ["ends"]])
def interpreter(session):
    """The same tests on a later Python, with the newest dependencies."""
    session.install("--editable", ".", "fsspec", "openai", *TEST_TOOLS)
    core(session)


def core(session):
    tests = [*(f"tests/{folder}" for folder in CORE.split()), "tests/test_demo.py"]
    no_framework = "--ignore-glob", "*/test_frameworks.py", "-k", "not real_framework"
    session.run("pytest", "--quiet", *no_framework, *(session.posargs or tests))


@nox.session(tags=["ends"])
def beside(session):
    """Beside OpenInference, OpenLLMetry and Logfire."""
    names = "langgraph", "openai_agents", "pydantic_ai"
    together = [*(FRAMEWORKS[name]["packages"] for name in names), tested_ranges(session, *names)]
    makers = "openinference-instrumentation", "opentelemetry-instrumentation"
    peers = [f"{maker}-{name}" for maker in makers for name in ("langchain", "openai-agents")]
    session.install(*chain(*together), *peers, "logfire>=6", *TEST_TOOLS, "--editable", ".")
    session.run("pytest", "--quiet", "-m", "beside", "tests/beside", *session.posargs)


@nox.session(venv_backend="none")
def table(session):
    """Rewrite the support table from what the sessions above have left."""
    session.run(sys.executable, "tests/conformance/table.py", str(RESULTS))


def owner(test_file):
    return max((name for name in FRAMEWORKS if test_file.name.startswith(f"test_{name}")), key=len)
