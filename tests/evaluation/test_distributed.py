"""`mawl evaluate --dask` on a real local cluster, and files behind URLs."""

import asyncio
import gzip
import json
import logging
import os
import random
import signal
import subprocess
import sys
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from mawl import agent
from mawl.evaluation import Evaluator, Rule, evaluate
from mawl.evaluation.cluster import connect
from mawl.evaluation.distributed import ClusterEvaluation
from mawl.gate import messages
from mawl.traces import files, reader
from support import command
from support.replays import RUN, Shop, recording
from support.scoring import bad_run, good_run, mawl
from support.serving import eventually
from support.spans import Trace, request

POLICY = "version: 1\nagents:\n  supervisor: {delegates_to: [researcher]}\n"


def scatter(runs=60, parts=12):
    """Every trace over several files, with duplicates, a trace with no agent, and damage."""
    rng = random.Random(0)
    plain = Trace()
    plain.span("GET /health")
    spans = [span for n in range(runs) for span in (bad_run if n % 7 == 3 else good_run)().spans]
    spans += [*rng.sample(spans, 40), *plain.spans]
    rng.shuffle(spans)
    Path("logs/old").mkdir(parents=True)
    for number in range(parts):
        mine = spans[number::parts]
        lines = [json.dumps(request(mine[at : at + 5])) for at in range(0, len(mine), 5)]
        text = "\n".join([*lines, '{"resourceSpans": [{"cut'] if number == 4 else lines).encode()
        if number % 3:
            Path(f"logs/{number}.jsonl").write_bytes(text)
        else:
            Path(f"logs/old/{number}.jsonl.gz").write_bytes(gzip.compress(text))
    Path("logs/notes.txt").write_text("not a trace")
    Path("logs/package.json").write_text('{"name": "not a trace"}')
    with zipfile.ZipFile("logs.zip", "w") as archive:
        for file in Path("logs").rglob("*"):
            archive.write(file)


def test_one_process_reads_urls():
    scatter(runs=8)
    expected = evaluate("logs")
    assert (expected.summary.runs, len(expected.summary.problems)) == (8, 2)
    for url in "zip://logs::logs.zip", f"file://{Path.cwd()}/logs", "zip://logs/**/*.json*::logs.zip":
        report = evaluate(url)
        assert report.runs == expected.runs
        assert len(report.summary.problems) == 2


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("memory://nothing/here", "memory://nothing/here: no such file or folder"),
        ("memory://nothing/*.json", "no such file or folder"),
        ("nonesuch://me:hunter2@bucket/a.json?sig=hunter2", "nonesuch://bucket/a.json: Protocol not known"),
    ],
)
def test_a_bad_url_is_named_without_its_credentials(url, said):
    done = mawl("evaluate", "--from-otlp", url)
    assert done.code == 2
    assert said in done.err
    assert "hunter2" not in done.err


def start_cluster():
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))  # workers do not share the client's folder
        started = start_cluster()
    with started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["logs", "--format", "json"],
        ["logs", "--format", "html", "--content"],
        ["logs", "--fail-under", "90"],
        ["logs", "--format", "junit", "--policy", "policy.yaml", "--fail-on", "error"],
        ["logs", "--format", "markdown", "--run", "b0"],
        ["logs", "--run", "ff"],
        ["logs/1.jsonl", "--format", "json"],
        ["logs/1.jsonl", "logs/package.json"],
        ["zip://logs::{here}/logs.zip", "--format", "json"],
    ],
    ids=" ".join,
)
def test_the_report_is_that_of_one_process(cluster, arguments):
    scatter()
    Path("policy.yaml").write_text(POLICY)
    arguments = ["evaluate", "--from-otlp", *(one.format(here=Path.cwd()) for one in arguments)]
    assert without_progress(mawl(*arguments, "--dask", cluster.scheduler_address)) == mawl(*arguments)


@pytest.mark.slow
def test_a_recorded_chat_is_read_whole_on_a_cluster_and_from_files_in_any_order(cluster, monkeypatch):
    @agent
    def clerk(history):
        return Shop().ask(history)

    said = [messages.message("user", [messages.text(f"Message {n}. " * 90)]) for n in range(12)]
    with recording():
        for turn in range(12):
            clerk(said[: turn + 1])
    Path("logs").mkdir()
    for number, line in enumerate(reversed(Path(RUN).read_text().splitlines())):
        Path(f"logs/{number:02}.jsonl").write_text(line)
    assert "[CUT" in Path(RUN).read_text()

    def lacks(evidence):
        assert "[CUT" not in str([step.input for step in evidence.run.steps])
        return ()

    monkeypatch.setattr(reader, "INDEX_ABOVE", 0)
    alone = list(reader.Reader(["logs"]))
    assert sorted(len(run.steps[-1].input) for run in alone) == list(range(1, 13))
    evaluator = Evaluator(rules=[Rule("lacks", "info", lacks, "Nothing.")])
    with connect(cluster.scheduler_address) as client, ExitStack() as cleanup:
        evaluation = ClusterEvaluation(client, evaluator, ["logs"], cleanup)
        scored = list(evaluation)
        assert [result for _, result in scored] == list(map(evaluator, alone))
        assert evaluation.whole(scored[0][0]).steps[-1].input == alone[0].steps[-1].input


def without_progress(done):
    done.err = "".join(line for line in done.err.splitlines(keepends=True) if " workers" not in line)
    return done


@pytest.mark.slow
def test_a_large_input_keeps_its_order_and_its_events(cluster, monkeypatch):
    scatter()
    small = mawl("evaluate", "logs", "--format", "json").out
    monkeypatch.setattr(reader, "INDEX_ABOVE", 0)
    alone = mawl("evaluate", "logs", "--format", "json", "--events", "alone.jsonl")
    assert alone.out != small
    shared = mawl(
        "evaluate",
        "logs",
        "--format",
        "json",
        "--events",
        "shared.jsonl",
        "--dask",
        cluster.scheduler_address,
    )
    assert shared.out == alone.out

    def events(name):
        timeless = {"timeUnixNano": 0, "observedTimeUnixNano": 0}
        lines = Path(name).read_text().splitlines()
        return [json.loads(line, object_hook=lambda fields: fields | timeless) for line in lines]

    assert events("shared.jsonl") == events("alone.jsonl") != []


@pytest.mark.slow
def test_a_worker_killed_midway_loses_nothing():
    scatter()
    expected = evaluate("logs")
    victim, death = expected.runs[30].id, Path("death").absolute()

    def die_once(evidence):
        """By now the worker holds files that it has read, shuffled spans, and results."""
        if evidence.run.id == victim and not death.exists():
            death.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return ()

    evaluator = Evaluator(rules=[Rule("die-once", "info", die_once, "Nothing.")])
    with start_cluster() as cluster, connect(cluster.scheduler_address) as client, ExitStack() as cleanup:
        workers = set(client.run(os.getpid).values())
        evaluation = ClusterEvaluation(client, evaluator, ["logs"], cleanup)
        assert [result for _, result in evaluation] == expected.runs
    assert int(death.read_text()) in workers
    assert evaluation.summary == expected.summary


@pytest.mark.slow
def test_local_starts_a_cluster_and_reads_standard_input():
    text = good_run().write().read_text()
    done = command.mawl("evaluate", "--from-otlp", "-", "--dask", "local", "--format", "json", input=text)
    assert done.stdout == mawl("evaluate", "traces.jsonl", "--format", "json").out
    assert all(" workers" in line for line in done.stderr.splitlines())


@pytest.mark.slow
def test_no_scheduler(monkeypatch):
    from support.receivers import ClosedPort

    port = ClosedPort()
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    for address in port.url.replace("http", "tcp"), "nonsense://":
        done = command.mawl("evaluate", good_run().write(), "--dask", address, exits=2)
        assert done.stderr.startswith("mawl: no Dask scheduler answers")
    port.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [(Path.unlink, "No such file"), (lambda path: path.write_text(""), "its copy is shorter")],
)
def test_a_file_that_a_worker_lacks_is_not_passed_over(cluster, monkeypatch, change, said):
    scatter(runs=8)
    find = files.find

    def find_then_change(*arguments):
        found = find(*arguments)
        change(Path("logs/1.jsonl"))
        return found

    monkeypatch.setattr(files, "find", find_then_change)
    done = mawl("evaluate", "logs", "--dask", cluster.scheduler_address)
    assert (done.code, done.out) == (2, "")
    assert f"a Dask worker cannot read logs/1.jsonl ({said}" in done.err


@pytest.mark.slow
def test_a_result_may_take_long_to_arrive(cluster, monkeypatch):
    from distributed import Client

    gather, started = Client._gather, []

    async def slowly(client, futures, **options):
        assert futures[0].key not in started, "the transfer was given up, and begun again"
        started.append(futures[0].key)
        await asyncio.sleep(0.7)
        return await gather(client, futures, **options)

    monkeypatch.setattr(Client, "_gather", slowly)
    path = good_run().write()
    assert mawl("evaluate", path, "--dask", cluster.scheduler_address).out == mawl("evaluate", path).out != ""


@contextmanager
def running(*arguments):
    """A Python process in a group of its own, as a shell would start it."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def last_words(process):
    said = process.communicate(timeout=120)[1]
    return process.returncode, [line for line in said.splitlines() if not line.endswith(" workers")]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_scheduler_that_is_lost_is_one_line(ending):
    from distributed import Client

    options = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
    with running("-m", "dask", "scheduler", *options.split()) as scheduler:
        address = next(line for line in scheduler.stderr if "Scheduler at:" in line).split()[-1]
        with running("-m", "mawl", "evaluate", good_run().write(), "--dask", address) as process:
            with Client(address, set_as_default=False) as client:  # with no worker, the tasks wait
                eventually(lambda: client.who_has() or process.poll() is not None)
            scheduler.send_signal(ending)
            assert last_words(process) == (2, ["mawl: the Dask scheduler was lost, or cancelled the work"])


@pytest.mark.slow
def test_ctrl_c_ends_a_local_cluster_quietly():
    held = command.script("""
        import pathlib, time
        from mawl.cli import main
        from mawl.evaluation.distributed import ClusterEvaluation

        def wait(*_):
            pathlib.Path("waiting").touch()
            time.sleep(600)

        if __name__ == "__main__":
            ClusterEvaluation._gather = wait
            main()
    """)
    with running(held, "evaluate", good_run().write(), "--dask", "local") as process:
        eventually(lambda: Path("waiting").exists() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
        assert last_words(process) == (130, [])  # the workers share its stderr, so they have gone too


def test_the_last_run_is_not_for_a_cluster():
    assert "evaluate `last` without it" in mawl("evaluate", "last", "--dask", "local").err


@pytest.mark.parametrize("option", ["--output", "--events"])
@pytest.mark.parametrize("source", ["logs", "logs/*.jsonl", "file://{here}/logs"])
def test_no_result_replaces_traces_that_a_folder_or_glob_stands_for(option, source):
    Path("logs").mkdir()
    path = good_run().write("logs/a.jsonl")
    spans, source = path.read_text(), source.format(here=Path.cwd())
    assert "also an input" in mawl("evaluate", source, option, path).err
    assert path.read_text() == spans
    assert [mawl("evaluate", source, option, "logs/result.jsonl").code for _ in range(2)] == [0, 0]
