"""Each adapter on its real framework, at the oldest supported version and at the newest: `make matrix`."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"


@dataclass
class Framework:
    packages: list[str]  # what an app on it would install
    drivers: str = ""  # in tests/conformance/drivers
    with_oldest: tuple[str, ...] = ()  # what its oldest version needs besides, to work today


# By the adapter's name.
FRAMEWORKS = {
    "mcp": Framework(["mcp"]),
}


def installed(session):
    return set(session.run("uv", "pip", "freeze", "--quiet", silent=True, external=True).splitlines())


@nox.session
@nox.parametrize("age", ["oldest", "newest"], ids=["oldest", "newest"])
@nox.parametrize("name", list(FRAMEWORKS), ids=list(FRAMEWORKS))
def adapter(session, name, age):
    framework = FRAMEWORKS[name]
    hooks = metadata.entry_points(group="mawl.instrumentations")[name].load().hooks
    oldest = [*(f"{hook.distribution}=={hook.oldest}" for hook in hooks), *framework.with_oldest]
    session.install(*framework.packages, *(oldest if age == "oldest" else ()))

    alone = installed(session)
    session.install("--editable", ".")
    if moved := alone - installed(session):
        session.error(f"installing mawl changed {', '.join(sorted(moved))}")

    session.install("pytest", "hypothesis")
    tests = [str(path) for path in Path("tests/adapters").glob(f"test_{name}*.py") if owner(path) == name]
    tests += ["tests/test_examples.py", *(["tests/conformance"] if framework.drivers else [])]
    chosen = {"FRAMEWORK": name, "CONFORMANCE_DRIVERS": framework.drivers}
    session.run("pytest", "--quiet", *(session.posargs or tests), env=chosen)


def owner(test_file):
    names = metadata.entry_points(group="mawl.instrumentations").names
    return max((name for name in names if test_file.name.startswith(f"test_{name}")), key=len)
