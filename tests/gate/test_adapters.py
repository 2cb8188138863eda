"""How adapters are found, installed and taken out, shown on a small framework installed for the purpose."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

import pytest
import wrapt

import mawl
from mawl import probe
from mawl.adapters import Adapters
from mawl.installation import installation
from support import command

ADAPTER = """
from mawl import gate
from mawl.adapters import Adapter, Hook, Probe

ADAPTER = Adapter(
    (
        Hook("tinybot", "tinybot_adapter:install", "tinybot", "1.2", "2", exports=("Bot",)),
        Hook("tinybot.remote", "builtins:repr", "tinybot", "1.2", "2"),
        Hook("tinybot.beta", "builtins:repr", "tinybot", "1.2", "2", optional=True),
    ),
    Probe("tinybot_adapter:attempt"),
)

def install(patch):
    patch.intercept("tinybot:Bot.use", lambda proceed, tool: gate.run(gate.ToolCall(tool, {}), proceed))
    patch.intercept("tinybot:Bot.think", lambda proceed, tool: proceed())

def attempt(tool):
    import tinybot
    tinybot.Bot().run(tool.__name__) and tool("4417")
"""
NOTHING_GRANTED = mawl.Policy(version=1)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(
        version="1.10", methods=("use", "think"), parameter="tool", modules=("remote",), runs_by="use"
    ):
        site = tmp_path / "site"
        (site / "tinybot").mkdir(parents=True)
        body = "".join(f"    def {method}(self, {parameter}): return 'ran'\n" for method in methods)
        body += f"    def run(self, tool): return self.{runs_by}(tool)\n"
        (site / "tinybot/__init__.py").write_text(f"class Bot:\n{body}")
        for module in modules:
            (site / f"tinybot/{module}.py").touch()
        (site / "tinybot_adapter.py").write_text(ADAPTER)
        info = site / f"tinybot-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: tinybot\nVersion: {version}\n")
        (info / "entry_points.txt").write_text("[mawl.instrumentations]\ntinybot = tinybot_adapter:ADAPTER\n")
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    adapters = Adapters()
    monkeypatch.setattr(installation, "adapters", adapters)
    yield install
    mawl.uninstrument()
    sys.modules.pop("tinybot", None)
    sys.modules.pop("tinybot_adapter", None)


def use():
    return importlib.import_module("tinybot").Bot().use("pay")


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_framework_is_hooked_whenever_it_is_imported(install, imported_first):
    install()
    if imported_first:
        use()
    assert "tinybot" in mawl.instrument(NOTHING_GRANTED).active
    assert ("tinybot" in sys.modules) == imported_first
    with pytest.raises(mawl.PolicyDenied):
        use()


@pytest.mark.parametrize("imported_first", [True, False])
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"version": "1.1"}, "tinybot 1.1 cannot be hooked: it is older than 1.2"),
        ({"methods": ["use"]}, "tinybot 1.10 cannot be hooked: tinybot:Bot.think is missing"),
        (
            {"version": "2.0", "methods": ["use"]},
            "tinybot 2.0 cannot be hooked: tinybot:Bot.think is missing",
        ),
        (
            {"version": "2.0", "parameter": "call"},
            "2.0 cannot be hooked: tinybot:Bot.use has no parameter 'tool'",
        ),
        ({"version": "2.0", "modules": []}, "2.0 cannot be hooked: the module tinybot.remote is missing"),
    ],
)
def test_one_that_cannot_be_hooked_is_an_error_when_enforcing(install, imported_first, fault, named):
    install(**fault)
    if imported_first:
        use()
    with pytest.raises(mawl.InstrumentationError, match=rf"{named}.*tinybot>=1.2,<2.*skip="):  # noqa: PT012
        mawl.instrument(NOTHING_GRANTED)
        use()

    assert "tinybot" in mawl.instrument(NOTHING_GRANTED, skip=["tinybot"]).skipped
    assert use() == "ran"


@pytest.mark.parametrize("version", ["2.0", "2.0.0rc1", "31.4"])
def test_a_newer_release_with_the_same_seams_is_hooked_and_called_untested_once(install, version, caplog):
    install(version)
    for _ in range(2):
        assert "tinybot" in mawl.instrument(NOTHING_GRANTED).active
        with pytest.raises(mawl.PolicyDenied):
            use()
        mawl.uninstrument()

    assert caplog.text.count(f"tinybot {version} is untested") == 1


@pytest.mark.parametrize("version", ["1.2.0a1", "1.2", "1.99.7"])
def test_a_tested_release_gets_no_warning(install, version, caplog):
    install(version)
    mawl.instrument(mawl.Policy(version=1, default="allow"))

    assert (use(), caplog.text) == ("ran", "")


def test_under_the_launcher_a_missing_seam_gets_one_line(install):
    install("2.0", methods=["use"])
    Path("policy.yaml").write_text("version: 1")
    done = command.mawl("run", "--policy", "policy.yaml", command.script("import tinybot"), exits=2)

    (line,) = done.stderr.splitlines()
    assert all(
        part in line for part in ("tinybot 2.0", "Bot.think", 'pip install "tinybot>=1.2,<2"', "--skip")
    )


@pytest.mark.parametrize(
    ("release", "cause"),
    [
        ({}, None),
        ({"runs_by": "think"}, "tinybot 2.0: a scripted call that the policy denies still ran"),
        ({"methods": ["use"]}, "tinybot 2.0 cannot be hooked: tinybot:Bot.think is missing"),
    ],
    ids=["sound", "its seam is no longer called", "a seam is missing"],
)
def test_a_probe_finds_a_release_that_lets_a_denied_call_run(install, release, cause):
    install("2.0", **release)
    problem = probe.in_subprocess("tinybot")

    assert (problem and problem.cause) == cause


@pytest.mark.parametrize("fault", [{"version": "1.1"}, {"version": "2.0", "modules": []}])
def test_a_failed_import_that_the_app_swallows_fails_again(install, fault):
    install(**fault)
    mawl.instrument(NOTHING_GRANTED)
    for _ in range(2):
        with pytest.raises(mawl.InstrumentationError):
            use()


@pytest.mark.parametrize("namespace_first", [True, False])
def test_in_a_namespace_a_moved_module_fails_the_frameworks_import_and_no_other(install, namespace_first):
    install("2.0")
    for package in "core", "other":
        Path("site/bots", package).mkdir(parents=True)
        Path("site/bots", package, "__init__.py").touch()
    hooks = '(Hook("bots.core.gone", "builtins:repr", "tinybot", "1.2", "2"),)'
    Path("site/tinybot_adapter.py").write_text(f"from mawl.adapters import *\nADAPTER = Adapter({hooks})")
    app = command.script(f"""
        {"import bots.other" * namespace_first}
        import mawl
        mawl.instrument(mawl.Policy(version=1))
        import bots.other
        print("started")
        import bots.core
    """)
    done = command.python(app, exits=1)

    assert done.stdout == "started\n"
    assert "the module bots.core.gone is missing" in done.stderr


def test_it_is_only_a_warning_when_nothing_is_enforced(install, caplog):
    install(methods=["use"])
    report = mawl.instrument(mawl.Policy(version=1, mode="audit"))

    assert use() == "ran"
    assert "think" in report.failed["tinybot"]
    assert "the tinybot adapter is off" in caplog.text
    assert not isinstance(vars(sys.modules["tinybot"].Bot)["use"], wrapt.FunctionWrapper)


def test_an_apps_own_module_of_the_same_name_is_left_alone(install, monkeypatch):
    install()
    Path("tinybot.py").write_text("NAMES = ['ours']")
    monkeypatch.syspath_prepend(Path.cwd())
    mawl.instrument(NOTHING_GRANTED)

    assert importlib.import_module("tinybot").NAMES == ["ours"]


def test_uninstrument_leaves_another_librarys_wrapper_in_place(install):
    install()
    mawl.instrument(NOTHING_GRANTED)
    wrapt.wrap_function_wrapper("tinybot", "Bot.use", lambda f, _, a, k: f"{f(*a, **k)}, and was seen")
    mawl.uninstrument()

    assert use() == "ran, and was seen"


def test_an_adapter_that_does_not_load_is_an_error_when_enforcing(install):
    install()
    Path("site/tinybot_adapter.py").write_text("import nothing_of_the_kind")

    assert "nothing_of_the_kind" in mawl.instrument().failed["tinybot"]
    with pytest.raises(mawl.InstrumentationError, match="tinybot adapter does not load"):
        mawl.instrument(NOTHING_GRANTED)
    mawl.instrument(NOTHING_GRANTED, skip=["tinybot"])


def test_a_misspelt_skip_is_named():
    with pytest.raises(mawl.MawlError, match=r"'langraph'.*langgraph"):
        mawl.instrument(skip=["langraph"])


@pytest.mark.parametrize("stand_in", [None, ModuleType("tinybot")], ids=["blocked", "stubbed"])
def test_a_framework_that_the_app_has_blocked_or_stubbed_is_left_alone(install, stand_in):
    install()
    sys.modules["tinybot"] = stand_in
    mawl.instrument(NOTHING_GRANTED)
    assert mawl.instrument().failed == {}
