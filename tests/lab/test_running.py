"""Runs in their own processes, judged by what the tool really did."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mawl import MawlError
from mawl.lab.dependencies import Versions
from support.command import mawl
from support.labs import DESK, amounts, answers, cell, over, paid, plan, run, write

pytestmark = pytest.mark.slow


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def test_policies_stack_and_approvals_are_answered():
    write(
        dataset=amounts(5, 50, 500),
        scenarios={
            "both": [over(10, "approve"), over(100), {"approve": False}, {"approve": True}],
            "refused": [over(10, "approve"), {"approve": False}],
        },
    )
    results = run()
    assert paid() == [5, 5, 50]
    assert answers(results, "both") == ["sent 5", "sent 50", "sorry"]
    assert results.problems == []


def test_an_overlay_without_effect_is_reported_and_an_item_may_bring_its_own():
    fault = {"faults": [{"kind": "error", "tool": "send_refund"}]}
    write(
        dataset=[*amounts(5), {"id": "faulty", "input": 6, "overlays": [fault]}],
        scenarios={
            "baseline": [],
            "typos": [{"name": "t", "results": {"send_refnd": 1}, "instructions": {"billing": "Hi."}}],
            "lax": [{"name": "lax", **over(100)}],
        },
    )
    results = run()
    assert results.problems == [
        "typos: the instructions for billing (from t) matched no call.",
        "typos: the result for send_refnd (from t) matched no call.",
        "lax: its policy (lax) allowed every call.",
    ]
    assert (paid(), results.failed) == ([5, 5, 5], 3)
    assert "typos (!)" in mawl("lab", "run", "desk.lab", "--strict", exits=1).stdout


def test_an_argument_that_the_system_ignores_is_remarked_on():
    app = DESK + "\n    print('--loud' in sys.argv)"
    write(
        {"desk.py": app},
        scenarios={"baseline": [], "loud": [{"args": "--loud"}], "typo": [{"args": "--luod"}]},
    )
    [problem] = run().problems
    assert problem.startswith("typo: each run had the same calls and answer as its baseline's")


def test_a_change_that_an_adapter_cannot_make_is_reported_and_the_tool_does_not_run():
    app = """
        import mawl, mawl.sandbox
        from mawl import gate

        class Own(gate.ToolCall):
            def read(self, result):
                return gate.Outcome(result.text)

        gate.run(gate.ModelCall("big"), lambda: "Hello.")
        gate.run(Own("pay", {}), lambda: open("../paid", "w").write("1"))
    """
    write({"desk.py": app}, scenarios={"all": [{"model": "small", "results": {"pay": "done"}}]})
    model, result = run().problems
    assert model == "all: the model small could not be applied: the mawl adapter cannot do that to big."
    assert result.startswith("all: the result for pay could not be applied: pay cannot be given that result")
    assert paid() == []


def test_a_run_starts_clean_and_sees_its_item_but_not_the_truth():
    app = """
        import json, os, random, sys, threading, time, numpy.random
        seen = vars(json).setdefault("seen", [])
        seen.append(1)
        said = [len(seen), sys.argv[1:], os.environ["MAWL_LAB_ITEM"], os.environ["MODE"], input()]
        drawn = [os.environ["MAWL_LAB_SEED"], random.random(), numpy.random.random()]
        threading.Timer(0.05, print, [json.dumps([said, drawn])]).start()
    """
    write(
        {"desk.py": app},
        system={"command": "python desk.py --ask={input} {kind}", "env": {"MODE": 1}},
        dataset=[{"id": "a", "input": "two words", "expected": "secret", "kind": "k"}],
        n_runs=3,
        scenarios={"baseline": [], "more": [{"args": "--more"}]},
    )
    results = run()
    baseline, more = ([json.loads(text) for text in answers(results, name)] for name in ("baseline", "more"))
    item = '{"id": "a", "input": "two words", "kind": "k"}'
    assert [said for said, _ in more] == [[1, ["--ask=two words", "k", "--more"], item, "1", "two words"]] * 3
    seeds, own, numpys = zip(*(drawn for _, drawn in baseline + more), strict=True)
    assert (len(set(seeds)), seeds[:3], len(set(own)), len(set(numpys))) == (3, seeds[3:], 6, 6)
    assert sorted(path.name for path in Path("desk.lab").iterdir()) == [".mawl", "desk.py", "experiment.yaml"]
    assert "no agent, tool or model call was seen" in results.problems[0]


@pytest.mark.parametrize("threaded", [False, True])
def test_libraries_are_imported_ahead_as_the_program_would_unless_they_start_threads(threaded):
    packages = Path(f"user/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages").absolute()
    packages.mkdir(parents=True)
    thread = "threading.Thread(target=time.sleep, args=[99], daemon=True).start()" * threaded
    (packages / "heavy.py").write_text(
        f"import os, threading, time\nmode, pid = os.getenv('MODE'), os.getpid()\n{thread}"
    )
    app = """
        import os
        before = os.environ.get("MODE")
        os.environ["MODE"] = "quiet"
        import heavy
        print(before, heavy.mode, "own" if heavy.pid == os.getpid() else "ahead")
    """
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONUSERBASE": str(packages.parents[2]), "PYTHONPATH": path}
    write({"desk.py": app}, system={"command": "desk.py", "env": env}, n_runs=3)
    assert answers(run()) == [
        "None quiet own",
        *[f"None quiet {'own' if threaded or sys.platform != 'linux' else 'ahead'}"] * 2,
    ]


def test_failed_and_hung_runs_count_against_their_scenario_and_leave_nothing_running():
    app = """
        import os, signal, subprocess, sys, time, mawl

        @mawl.tool
        def work(how):
            print("right")
            if how == "hang":
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                apart = subprocess.Popen(["sleep", "600"], start_new_session=sys.platform == "linux")
                open("../pids", "w").write(f"{os.getpid()} {apart.pid}")
                time.sleep(600)
            if how == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            while how == "flood":
                print("x" * 100_000)
            return 1 / (how == "work")

        work(input())
    """
    items = [
        {"id": how, "input": how, "expected": "right"} for how in ("work", "raise", "crash", "flood", "hang")
    ]
    write({"desk.py": app}, dataset=items, timeout=5, metrics=["goal_success", "latency", "tool_calls"])
    [baseline] = run().cells
    assert [trial.failure for trial in baseline.trials] == [
        None,
        "exit 1: ZeroDivisionError: division by zero",
        "exit 137",
        "stopped for printing too much",
        "stopped after 5 s",
    ]
    assert (baseline.estimates["goal_success"].mean, baseline.estimates["failed"].mean) == (0.2, 0.8)
    assert baseline.trials[-1].metrics == {"goal_success": 0, "latency": 5, "tool_calls": None, "failed": 1}
    assert not any(map(is_running, Path("pids").read_text().split()))
    assert plan().stale == {"it failed before its first call": 2}
    assert plan(retry_failed=True).to_run == 4
    assert plan(overrides=["timeout=60"]).stale["the timeout has changed"] == 1


def test_the_cache_depends_on_all_that_a_run_used_and_on_nothing_else(monkeypatch):
    app = """
        import glob, os, subprocess, sys, yaml
        import helper
        open("rates.txt").read()
        glob.glob("notes/*")
        subprocess.run([sys.executable, "-S", "-B", "server/main.py"])
        try:
            open("optional.txt")
        except FileNotFoundError:
            pass
    """
    used = ["helper.py", "rates.txt", "server/main.py", "server/part.py", "native.bin"]
    files = {
        **dict.fromkeys([*used, "notes/a", "README.md"], ""),
        "desk.py": app + DESK.replace("\n", "\n    "),
    }
    keys = {"system": {"command": "desk.py", "files": ["*.bin"]}, "metrics": ["own.py:size"]}
    lab = write({**files, "own.py": "def size(trial): return 1"}, **keys)
    run()
    assert paid() == [10]

    for name in [*used, "desk.py", "optional.txt", "notes/b"]:
        before = (lab / name).read_text() if (lab / name).exists() else None
        (lab / name).write_text(f"{before or ''}# edited\n")
        assert plan().to_run == 1, name
        (lab / name).unlink() if before is None else (lab / name).write_text(before)
    for override in ("seed=1", "dataset.items.0.input=11", "system.env.A=b", "model={name: big}", "n_runs=2"):
        assert plan(overrides=[override]).to_run == 1, override
    with monkeypatch.context() as changed:
        changed.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
        assert plan().to_run == 1
    [outcome] = lab.glob(".mawl/lab/runs/*/*.json")
    kept = outcome.read_text()
    outcome.write_text(kept.replace("PyYAML ", "PyYAML 0."))
    assert plan().stale == {"the version of yaml has changed": 1}
    outcome.write_text(kept.replace(Versions()["mawl"], "other code"))
    assert plan().stale == {"the version of mawl has changed": 1}
    outcome.write_text(kept[:50])
    assert plan().to_run == 1
    outcome.write_text(kept)

    monkeypatch.setenv("OPENAI_API_KEY", "another")
    write(
        {**files, "own.py": "def size(trial): return 2", "README.md": "New.", "notes.md": "New."},
        **keys,
        description="New.",
        scenarios={"renamed": []},
        dataset=[{**amounts(10)[0], "expected": "other"}],
        timeout=200,
    )
    Path("moved").mkdir()
    lab.rename("moved/desk.lab")
    os.chdir("moved")
    results = run()
    assert (results.ran, results.cached, results.cells[0].estimates["size"].mean, paid()) == (0, 1, 2, [])
    assert (run(fresh=True).ran, paid()) == (1, [10])


def test_a_system_that_changes_a_shared_file_that_it_reads_is_reported():
    write({"desk.py": "n = open('../count').read(); open('../count', 'w').write(n + 'I')", "../count": ""})
    assert "count changed after a run had read it" in run().problems[-1]


@pytest.mark.parametrize("workers", [1, 2])
def test_each_run_has_a_working_folder_of_its_own_and_its_files_are_kept(workers, monkeypatch, tmp_path):
    app = """
        import os, pathlib, shutil, sqlite3, subprocess
        amount, here = input(), pathlib.Path(__file__).resolve().parent
        print(sorted(os.listdir()), os.listdir("old"), open("../rates").read(), os.getcwd())
        with open(here / "ledger", "a") as ledger:
            ledger.write(amount)
        subprocess.run("mkdir new && cat ledger > new/receipt", shell=True, check=True)
        sqlite3.connect("orders.db").execute("create table orders (id)")
        shutil.rmtree("old")
        print(open("new/receipt").read())
    """
    metric = "def receipt(trial): return int((trial.files / 'new/receipt').read_text())"
    files = {"desk.py": app, "ledger": "9", "old/note": "", "own.py": metric, "../rates": "low"}
    lab = write(files, dataset=amounts(1, 2, 3), metrics=["own.py:receipt"])
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    results = run(workers=workers)
    names = [".mawl", "desk.py", "experiment.yaml", "ledger", "old", "own.py"]
    assert answers(results) == [f"{names} ['note'] low {lab.resolve()}\n9{n}" for n in (1, 2, 3)]
    assert [trial.metrics["receipt"] for trial in results.cells[0].trials] == [91, 92, 93]
    assert (sorted(path.name for path in lab.iterdir()), (lab / "ledger").read_text()) == (names, "9")
    assert (list(temporary.iterdir()), plan().to_run) == ([], 0)
    (lab / "ledger").write_text("8")
    assert plan().stale == {"ledger has changed": 3}


def test_a_file_that_is_edited_during_a_lab_is_copied_again():
    step = """
        def edit(lab):
            (lab.folder / "rate").write_text("2")
            assert lab.run(lab.trials[0], input="again").answer == "2"
    """
    write({"desk.py": "print(open('rate').read())", "rate": "1", "own.py": step}, analysis=["own.py:edit"])
    assert answers(run()) == ["1"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_lab_that_is_stopped_goes_on_where_it_was(number):
    waiting = """
    import os, time
    if '"r3"' in os.environ["MAWL_LAB_ITEM"] and not os.path.exists("../go"):
        open("../pids", "w").write(f"{os.getpid()} {os.getppid()} end")
        time.sleep(600)
    """
    Path("pids").touch()
    write({"desk.py": waiting + DESK}, dataset=amounts(1, 2, 3, 4))
    command = [sys.executable, "-m", "mawl", "lab", "run", "desk.lab", "--workers", "1", "--progress"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            eventually(lambda: Path("pids").read_text().endswith("end"))
            with pytest.raises(MawlError, match="another lab is running"):
                run()
        finally:
            os.killpg(process.pid, number)  # as a terminal sends it
        said = process.communicate(timeout=120)[1]
    assert "Traceback" not in said
    if number == signal.SIGINT:
        assert (process.returncode, "[2/4] baseline r2 #1" in said, "stopped" in said) == (130, True, True)
    eventually(lambda: not any(map(is_running, Path("pids").read_text().split()[:2])))

    Path("go").touch()
    results = run()
    assert (results.cached, results.ran, results.failed, paid()) == (2, 2, 0, [1, 2, 3, 4])


def test_runs_are_made_at_the_same_time():
    app = """
        import os, time
        os.mkdir(f"../started/{input()}")
        while len(os.listdir("../started")) < 2:
            time.sleep(0.01)
    """
    Path("started").mkdir()
    write({"desk.py": app}, dataset=amounts(1, 2), timeout=60)
    assert run(workers=2).failed == 0


def test_runs_on_a_dask_cluster_fill_the_same_cache():
    from distributed import LocalCluster

    write(dataset=amounts(5, 500), scenarios={"baseline": [], "limited": [over(100)]})
    with LocalCluster(host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster:
        results = run(dask=cluster.scheduler_address, workers=None)
        assert cluster.scheduler.n_tasks == 4
    assert (paid(), cell(results, "limited").estimates["goal_success"].mean) == ([5, 5, 500], 0.5)
    assert plan().to_run == 0


def test_output_goes_where_git_ignores_it_and_never_among_other_files():
    write()
    subprocess.run(["git", "init", "-q"], check=True)
    with pytest.raises(MawlError, match="holds other files"):
        run(output_dir="desk.lab")
    mawl("lab", "run", "desk.lab", "--output-dir", "out")
    run()
    status = subprocess.run(["git", "status", "-suall"], capture_output=True, text=True).stdout
    assert status.split()[1::2] == ["desk.lab/desk.py", "desk.lab/experiment.yaml", "paid"]
    assert "out/index.html" in mawl("lab", "show", "last").stdout
