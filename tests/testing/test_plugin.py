"""The pytest plugin, in a user's test suite."""

import textwrap
from importlib.metadata import entry_points

import pytest

import mawl
import mawl.testing.capture  # pytester forgets the modules that an inner run is the first to import
from mawl.gate import interceptors, runtime
from mawl.installation import installation
from support.command import python
from support.traced import read_spans

pytest_plugins = ["pytester"]

APP = """
import mawl, pytest
from contextlib import suppress

paid = []

@mawl.tool
def pay(amount):
    paid.append(amount)
    return "paid"

@mawl.agent
def clerk():
    for amount in AMOUNTS:
        with suppress(Exception):
            pay(amount)
    return "done"

AMOUNTS = [40, 40]
"""
CAPPED = (
    "{version: 1, default: allow, rules: [{id: cap, effect: deny, tool: pay, when: {args.amount: {gt: %d}}}]}"
)


@pytest.fixture
def suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    folder = pytester.mkdir("suite")
    (folder / "policy.yaml").write_text(CAPPED % 100)
    (folder / "low.yaml").write_text(CAPPED % 10)
    app = {}
    exec(APP, app)
    with mawl.instrument(out=folder / "run.jsonl", capture="replay"):
        app["clerk"]()

    def run(tests, **outcomes):
        (folder / "test_app.py").write_text(APP + textwrap.dedent(tests))
        result = pytester.runpytest("-p", "mawl.testing.plugin", "--strict-markers", "-p", "no:cacheprovider")
        result.assert_outcomes(**outcomes)
        assert (installation.launcher, interceptors.installed) == (None, ())
        return result.stdout

    return run


def test_the_plugin_is_registered_and_costs_a_suite_that_ignores_it_no_import(pytester, monkeypatch):
    assert entry_points(group="pytest11")["mawl"].value == "mawl.testing.plugin"
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile("""
        import sys

        def test_it(request):
            loaded = {name for name in sys.modules if name.startswith(("mawl", "opentelemetry", "pydantic"))}
            lazy_exports = {"mawl", "mawl._internal", "mawl._internal.lazy", "mawl.testing"}
            assert loaded == {*lazy_exports, "mawl.testing.plugin"}
            assert request.fixturenames == ["request"]
    """)
    assert "1 passed" in python("-m", "pytest", "-p", "mawl", "-W", "error").stdout


def test_the_fixture_sees_its_own_test_as_it_goes_and_fails_readably(suite):
    out = suite(
        """
        def test_so_far(mawl_run):
            pay(1)
            mawl_run.used("pay", times=1)
            clerk()
            mawl_run.used("pay", times=3)

        def test_twice(mawl_run):
            clerk()
            mawl_run.used("pay", times=1)

        def test_nothing_ran(mawl_run):
            mawl_run.never_ran("pay")
        """,
        passed=1,
        failed=2,
    )
    out.fnmatch_lines(["E*Expected pay to succeed once, but that happened twice*", "E*└─ pay(amount=40)"])
    out.fnmatch_lines(["mawl trace show *trace.jsonl", "E*Undecided*no agent, tool or model call*"])
    out.no_fnmatch_line("*testing/assertions.py*")
    assert runtime.setup is None


def test_a_marker_enforces_a_policy_and_injects_faults_for_one_test(suite):
    suite(
        """
        pytestmark = pytest.mark.mawl(policy="policy.yaml")

        def test_no_fixture_needed():
            with pytest.raises(mawl.PolicyDenied):
                pay(500)

        @pytest.mark.mawl(faults=[{"kind": "timeout", "tool": "pay", "call": 1}])
        def test_faults(mawl_run):
            clerk()
            mawl_run.failed("pay", error="TimeoutError", times=1).no_escalation()
            assert paid == [40]

        @pytest.mark.mawl(policy=None)
        def test_neither():
            assert pay(500) == "paid"
        """,
        passed=3,
    )


def test_the_apps_own_settings_hold_during_a_test_and_after_it(suite, pytester):
    suite(
        """
        def test_it_instruments_itself(mawl_run):
            mawl.instrument("suite/policy.yaml", out="own.jsonl")
            with pytest.raises(mawl.PolicyDenied):
                pay(500)
            mawl_run.denied("pay", rule="cap")

        @pytest.mark.mawl(policy="low.yaml")
        def test_both_policies():
            with pytest.raises(mawl.PolicyDenied):
                pay(50)

        def test_as_it_was():
            assert pay(50) == "paid"
            with pytest.raises(mawl.PolicyDenied):
                pay(500)

        def test_it_turns_itself_off(mawl_run):
            mawl.uninstrument()
            pay(500)
            mawl_run.used("pay")
        """,
        passed=4,
    )
    with_content = ["mawl.capture" in span.attributes for span in read_spans(pytester.path / "own.jsonl")]
    assert with_content == [True, True, False, False]
    assert runtime.setup is None


def test_the_policy_in_the_environment_still_reaches_the_app(suite, monkeypatch):
    monkeypatch.setenv("MAWL_POLICY", "suite/low.yaml")
    suite(
        """
        def test_during(mawl_run):
            mawl.instrument()
            clerk()
            mawl_run.never_ran("pay")

        def test_after():
            clerk()
            assert paid == []
        """,
        passed=2,
    )


def test_a_replay_runs_no_tool_and_fails_the_test_that_diverges(suite):
    out = suite(
        """
        pytestmark = pytest.mark.mawl_replay("run.jsonl")

        @pytest.fixture(autouse=True)
        def _nothing_is_paid():
            AMOUNTS[:] = [40, 40]
            yield
            assert paid == []

        @pytest.fixture
        def answer():
            return clerk()

        def test_held(answer, mawl_run):
            mawl_run.used("pay", times=2)

        def test_changed():
            AMOUNTS[1] = 41
            clerk()

        def test_left_out():
            AMOUNTS.pop()
            clerk()

        @pytest.mark.mawl_replay("run.jsonl", strict=False)
        def test_fixed(mawl_run):
            AMOUNTS.pop()
            clerk()
            mawl_run.used("pay", times=1)

        @pytest.mark.mawl_replay("run.jsonl", strict=False)
        def test_lenience_hides_no_failure(mawl_run):
            AMOUNTS.pop()
            clerk()
            mawl_run.never_ran("pay")

        @pytest.mark.mawl_replay("absent.jsonl")
        def test_no_recording():
            clerk()
        """,
        passed=2,
        failed=3,
        errors=1,
    )
    out.fnmatch_lines(["E*+*41*", "E*write strict=False.", "E*Expected pay never to run*"])
    assert runtime.setup is None


def test_a_misspelt_marker_stops_the_test_before_it_runs(suite):
    out = suite(
        """
        @pytest.mark.mawl(polcy="policy.yaml")
        def test_keyword(): ...

        @pytest.mark.mawl("policy.yaml")
        def test_positional(): ...

        @pytest.mark.mawl_replay("run.jsonl", ignores=["at"])
        def test_option(): ...
        """,
        errors=3,
    )
    out.fnmatch_lines(["*'polcy'*", "*takes keywords*", "*'ignores'*"])
    assert runtime.setup is None
