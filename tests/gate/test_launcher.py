"""`mawl run`: the program behaves as it does under `python`."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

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


SHOP = """
    import mawl

    def refund():
        try:
            return mawl.tool(name="send_refund")(lambda: "sent")()
        except mawl.PolicyDenied:
            return "denied"

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": refund().encode()})
"""


@pytest.fixture
def enforcing():
    script(SHOP, "shop.py")
    Path("policy.yaml").write_text("version: 1")
    return "run", "--policy", "policy.yaml", "--out", "traces.json"


def test_pytest_runs_as_a_console_script_even_beside_a_folder_of_its_name(enforcing):
    Path("pytest").mkdir()
    script("import shop\ndef test(): assert shop.refund() == 'sent'", "test_shop.py")
    done = mawl(*enforcing, "pytest", "-q", "-p", "no:langsmith_plugin", "test_shop.py", exits=1)

    assert "assert 'denied' == 'sent'" in done.stdout
    assert [span["mawl.policy.decision"] for span in read_spans(Path("traces.json"))] == ["deny"]


@pytest.mark.parametrize(
    "options", [[], ["--workers", "2"], ["--reload"]], ids=["alone", "workers", "reload"]
)
def test_uvicorn_runs_as_a_console_script_and_its_workers_are_held_to_the_policy(enforcing, options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve = "uvicorn", "shop:app", "--fd", str(listener.fileno()), "--lifespan", "off", *options
        server = subprocess.Popen(
            [sys.executable, "-m", "mawl", *enforcing, *serve], pass_fds=[listener.fileno()]
        )
        try:
            with urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120) as response:
                answer = response.read()
        finally:
            server.terminate()
            server.wait(60)

    assert answer == b"denied"
    assert [span["mawl.policy.decision"] for span in read_spans(Path("traces.json"))] == ["deny"]


def test_a_console_script_with_no_file_is_run_by_its_entry_point(monkeypatch):
    info = Path("site/till-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: till\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[console_scripts]\ntill = till:main\n")
    script("import sys\ndef main():\n    print(sys.argv)\n    return 3", "site/till.py")
    monkeypatch.setenv("PYTHONPATH", str(info.parent.absolute()), prepend=os.pathsep)

    assert mawl("run", "till", "--open", exits=3).stdout == "['till', '--open']\n"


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
        (["missing"], "missing: no such file or console script"),
        (["sh", "-c", "echo ran"], "sh is not a Python script of mawl's environment"),
        (["python", "pytest"], "pytest"),
        (["."], "a folder with no __main__.py"),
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
