"""How adapters are found, installed and taken out, shown on a small framework installed for the purpose."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import pytest
import wrapt

import mawl
from mawl.adapters import Adapters
from mawl.instrumentation import installation

ADAPTER = """
from mawl import gate
from mawl.adapters import Adapter, Hook

ADAPTER = Adapter((Hook("tinybot", "tinybot_adapter:install", "tinybot", "1.2", "2", exports=("Bot",)),))

def install(patch):
    patch.wrap("tinybot:Bot.use", lambda f, _, a, k: gate.run(gate.ToolCall(a[0], {}), lambda: f(*a, **k)))
    patch.wrap("tinybot:Bot.think", lambda f, _, a, k: f(*a, **k))
"""
NOTHING_GRANTED = mawl.Policy(version=1)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(version="1.10", methods=("use", "think")):
        site = tmp_path / "site"
        (site / "tinybot").mkdir(parents=True)
        body = "".join(f"    def {method}(self, tool): return 'ran'\n" for method in methods)
        (site / "tinybot/__init__.py").write_text(f"class Bot:\n{body}")
        (site / "tinybot_adapter.py").write_text(ADAPTER)
        info = site / f"tinybot-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: tinybot\nVersion: {version}\n")
        (info / "entry_points.txt").write_text("[mawl.instrumentations]\ntinybot = tinybot_adapter:ADAPTER\n")
        monkeypatch.syspath_prepend(site)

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
@pytest.mark.parametrize(("fault", "named"), [({"version": "1.1"}, "1.1"), ({"methods": ["use"]}, "think")])
def test_one_that_cannot_be_hooked_is_an_error_when_enforcing(install, imported_first, fault, named):
    install(**fault)
    if imported_first:
        use()
    with pytest.raises(mawl.InstrumentationError, match=rf"{named}.*tinybot>=1.2,<2.*skip="):  # noqa: PT012
        mawl.instrument(NOTHING_GRANTED)
        use()

    assert "tinybot" in mawl.instrument(NOTHING_GRANTED, skip=["tinybot"]).skipped
    assert use() == "ran"


def test_a_failed_import_that_the_app_swallows_fails_again(install):
    install(version="1.1")
    mawl.instrument(NOTHING_GRANTED)
    for _ in range(2):
        with pytest.raises(mawl.InstrumentationError):
            use()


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
