"""`mawl run`: the program behaves as it does under `python`."""

from pathlib import Path

import pytest

from support.command import mawl, python, script
from support.traced import read_spans

SHOW = """
    import sys, helper
    print(__name__, sys.argv[1:], helper.NAME, input())
    sys.exit(7)
"""


@pytest.mark.parametrize("program", [["pkg/app.py"], ["-m", "app"]])
def test_arguments_input_output_and_exit_code_pass_through(program):
    folder = Path("pkg" if len(program) == 1 else ".")
    folder.mkdir(exist_ok=True)
    script(SHOW, folder / "app.py")
    script("NAME = 'beside it'", folder / "helper.py")
    arguments = [*program, "--out", "mine", "--help", "--", "-m"]

    ours = mawl("run", "--out", "traces.json", *arguments, exits=7, input="typed")
    assert (ours.stdout, ours.stderr) == (python(*arguments, exits=7, input="typed").stdout, "")


def test_the_programs_own_modules_come_before_those_that_mawl_has_loaded():
    script("KEY = 'ours'", "secrets.py")
    assert mawl("run", script("import secrets; print(secrets.KEY)")).stdout == "ours\n"


def test_an_uncaught_error_shows_the_programs_own_traceback():
    app = script("def main():\n    raise EOFError('the end')\nmain()")
    assert mawl("run", app, exits=1).stderr == python(app, exits=1).stderr


def test_the_launchers_policy_stays_in_force_beside_the_apps():
    Path("outer.yaml").write_text("version: 1\nagents: {app: {tools: [a, b]}}")
    app = script("""
        import mawl

        def attempt():
            for name in "abc":
                try:
                    mawl.tool(name=name)(lambda: print(name, end=""))()
                except mawl.PolicyDenied:
                    pass
            print()

        mawl.instrument(mawl.Policy(version=1, agents={"app": {"tools": ["b", "c"]}}), out="own.json")
        attempt()
        mawl.instrument(mawl.Policy(version=1, default="allow", tools={"c": {"delegates_to": "anyone"}}))
        attempt()
        mawl.uninstrument()
        attempt()
    """)
    done = mawl("run", "--policy", "outer.yaml", "--out", "traces.json", "--record", app)

    assert done.stdout.split() == ["b", "ab", "ab"]
    assert [span["mawl.capture"] for span in read_spans(Path("traces.json"))] == ["replay"] * 9
    assert len(read_spans(Path("own.json"))) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "missing.py: no such file"),
        (["-m", "missing"], "no module named missing"),
        (["--polcy", "p.yaml", "app.py"], "--polcy: no such option"),
        (["--policy", "missing.yaml", "app.py"], "missing.yaml"),
    ],
)
def test_bad_usage_gets_one_line_and_nothing_runs(arguments, message):
    script("print('ran')")
    done = mawl("run", *arguments, exits=2)

    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr
