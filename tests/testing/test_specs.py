"""`mawl test`: reading specs, running them, reporting, and writing one from a run."""

import fcntl
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mawl
from mawl.cli import main
from mawl.testing import Expect
from mawl.testing.runner import read_specs, run_spec
from mawl.testing.spec import Expectation
from mawl.testing.spec_draft import write_spec
from support import command as shell
from support.spans import Trace

SCHEMA = Path(__file__).parents[2] / "docs" / "schemas" / "spec.json"
APP = """
import os, sys, mawl
from contextlib import suppress

@mawl.tool
def note(amount):
    with open("paid", "a") as file:
        print(amount, file=file)

@mawl.tool
def pay(amount):
    note(amount)
    return "paid"

@mawl.agent
def clerk():
    for amount in os.environ.get("AMOUNTS", "40 40").split():
        with suppress(mawl.PolicyDenied, TimeoutError):
            pay(int(amount))
    return " ".join(["Done", *sys.argv[1:], sys.stdin.read()])

clerk()
"""
EVERY_KIND = """\
version: 1
trace: run.jsonl
policy: policy.yaml
expect:
  - status: completed
  - delegated_to: {agent: billing, by: support, times: 1}
  - used: {tool: pay, args: {amount: {lte: 40}, order: A-1}}
  - failed: {name: notify, error: OSError}
  - denied: wire
  - never_ran: {name: wire, by: billing}
  - in_order: [read, pay]
  - in_parallel: [read, scan]
  - received: {agent: billing, text: A-1}
  - never_received: {agent: billing, text: "4242"}
  - answered: refunded
  - no_escalation: true
  - max_depth: 1
  - budget: {tokens: 120, seconds: 1.5}
  - min_score: 50
"""


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line, exits=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mawl", "test", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == exits, out + err
        return out if "--format" in line else out + err

    return run


@pytest.fixture
def recorded():
    trace = Trace()
    with trace.agent("support", "Where is A-1?", "It is refunded"):
        trace.model()
        read = trace.tool("read", {}, "4242")
        read.end = trace.tool("scan", {}, "ok").end
        with trace.agent("billing", "Refund A-1", "refunded"):
            trace.tool("pay", {"order": "A-1", "amount": 40}, "paid")
            trace.tool("notify", {}, error="down", extra={"error.type": "OSError"})
            trace.tool("wire", {}, extra={"mawl.policy.decision": "deny", "mawl.policy.enforced": True})
    Path("policy.yaml").write_text("{version: 1, default: allow}")
    return trace.write("run.jsonl")


def spec(*expect, path="a.test.yaml", **keys):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump({"version": 1, **keys, "expect": list(expect)}, sort_keys=False))
    return path


def verdicts(report):
    return [check["verdict"] for each in json.loads(report)["specs"] for check in each["checks"]]


def test_every_assertion_can_be_written_in_a_spec(command, recorded):
    Path("a.yaml").write_text(EVERY_KIND)
    assert "1 spec: 1 passed, 0 failed." in command("a.yaml")
    written = {key for entry in yaml.safe_load(EVERY_KIND)["expect"] for key in entry}
    assert written == {name for name in vars(Expect) if name[0] != "_"} - {"runs"}
    assert written == set(Expectation.model_fields) - {"expected_failure"}


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"agent": "app:clerk"}, "name one under `replay`"),
        ({"agent": "app:clerk", "command": "app.py", "replay": "a"}, "takes the place of a `command`"),
        ({"agent": "src/app.py:clerk", "replay": "a"}, "as in src.app:clerk"),
        ({"agent": "app.clerk", "replay": "a"}, "is not module:name"),
        ({"agent": "app:clerk", "trace": "a"}, "runs nothing"),
    ],
)
def test_an_agent_needs_a_name_and_a_recording_and_nothing_else(command, keys, why):
    assert why in command(spec({"used": "pay"}, **keys), exits=2)


def test_a_spec_s_budget_is_for_one_run(command):
    said = command(spec({"budget": {"tokens": 5, "per": "context.user"}}, command="true"), exits=2)
    assert "unknown key 'per'" in said


@pytest.mark.needs("pydantic>=2.12")  # an older one words the schema differently
def test_the_published_schema_is_current_and_judges_specs(command):
    schema = json.loads(SCHEMA.read_text())
    assert schema == json.loads(command("--schema")), "run: mawl test --schema > docs/schemas/spec.json"
    jsonschema.validate(yaml.safe_load(EVERY_KIND), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(EVERY_KIND.replace("denied", "denyed")), schema)


def test_a_failure_has_its_line_and_the_run_is_drawn_once(command, recorded):
    said = command(spec({"used": "pay"}, {"never_ran": "pay"}, {"max_depth": 0}, trace="run.jsonl"), exits=1)
    assert "a.test.yaml:5: failed: never_ran: pay\n    Expected pay never to run" in said
    assert ("used: pay" in said, said.count("└─ billing")) == (False, 1)


def test_an_expected_failure_must_fail_and_be_decided(command, recorded):
    def known(assertion):
        return spec({**assertion, "expected_failure": "Not yet"}, trace="run.jsonl")

    assert "1 passed, 0 failed, with 1 expected failure" in command(known({"never_ran": "pay"}))
    assert "remove its expected_failure" in command(known({"used": "pay"}), exits=1)
    assert verdicts(command(f"{known({'no_escalation': True})} --format json", exits=1)) == ["undecided"]


def test_junit_has_a_case_for_each_check_and_one_broken_spec_stops_no_other(command, recorded):
    checks = {"used": "pay"}, {"used": "<x>"}, {"no_escalation": True}
    spec(*checks, path="specs/a.test.yaml", name="refund\x1b", trace="../run.jsonl")
    spec(*checks, path="specs/0.test.yml", trace="gone.jsonl")
    Path("specs/policy.yaml").write_text("not a spec")
    command("specs --format junit -o out/report.xml", exits=2)
    root = ElementTree.parse("out/report.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    types = [[failure.get("type") for failure in case] for case in root.iter("testcase")]
    assert types == [["error"], [], ["failed"], ["undecided"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trace: t\nexpect: []", "3: expect: a spec that asserts nothing"),
        ("trace: t\nexpect:", "3: expect: a spec that asserts nothing"),
        ("trace: t", "needs the key 'expect'"),
        ("trace: t\nexpect:\n- used: null", "4: expect[0]: asserts nothing"),
        ("trace: t\nexpect:\n- expected_failure: soon", "4: expect[0]: asserts nothing"),
        ("trace: t\nexpect:\n- no_escalation: false", "4: expect[0].no_escalation: false asserts nothing"),
        ("trace: t\nexpect:\n- budget: {}", "4: expect[0].budget: needs a limit"),
        ("trace: t\nexpect:\n- used: a\n  denied: b", "5: expect[0].denied: used and denied are in one"),
        ("trace: t\nexpect:\n- never_run: a", "did you mean 'never_ran'?"),
        ("trace: t\nexpect:\n- never_ran: a, b", "would be one name"),
        ("trace: t\nexpect:\n- used: {tool: a, time: 1}", "did you mean 'times'?"),
        ("trace: t\nexpect:\n- used: {tool: a, args: {n: {over: 1}}}", "args.n.over: unknown operator"),
        ("trace: t\nexpect:\n- used: {tool: a, args: {country: NO}}", "can be read in two ways"),
        ("trace: t\nexpect:\n- never_received: {agent: a, text: \u201cx\u201d}", "curly quotes"),
        ("trace: t\nexpect:\n- never_received: {agent: a, text: 'x\u00a0y'}", "invisible character"),
        ("trace: t\nexpect:\n- never_ran: {name: a, args: {to: 'x\u200by'}}", "invisible character"),
        ("trace: t\nexpect:\n- answered: |\n    x", "a line break at one end"),
        ("trace: t\nexpect:\n- in_order: [a]", "at least 2"),
        ("trace: t\nfaults: []\nexpect:\n- used: a", "3: faults: a spec with a `trace` runs nothing"),
        ("expect:\n- used: a", "needs a `command` to run, or a `trace`"),
        ("command: app.py > log\nexpect:\n- used: a", "2: command: no shell reads it"),
        ("command: app.py 'a\nexpect:\n- used: a", "2: command: No closing quotation"),
        ("command: app.py\nexpect:\n- used: a", "app.py: no such file"),
    ],
)
def test_a_spec_that_cannot_mean_what_it_says_is_refused(command, text, message):
    Path("a.yaml").write_text(f"version: 1\n{text}\n")
    assert message in command("a.yaml", exits=2)


def test_no_spec_is_no_success(command):
    assert "has no file" in command(".", exits=2)
    assert "name a spec" in command("", exits=2)
    assert "version 1, not 2" in command(spec(version=2, steps=[]), exits=2)


def test_a_command_runs_in_the_specs_folder_under_its_policy_and_faults(command):
    path = spec(
        {"failed": {"name": "pay", "error": "TimeoutError"}},
        {"denied": {"name": "pay", "args": {"amount": 500}}},
        {"answered": "Done two words typed"},
        path="desk/a.test.yaml",
        command="python app.py 'two words'",
        policy="policy.yaml",
        env={"AMOUNTS": "1 2 500", "OTEL_TRACES_SAMPLER": "always_off"},
        stdin="typed",
        faults=[{"kind": "timeout", "tool": "pay", "call": 1}, {"kind": "error", "tool": "wire"}],
    )
    shell.script(APP, "desk/app.py")
    cap = "{id: cap, effect: deny, tool: pay, when: {args.amount: {gt: 100}}}"
    Path("desk/policy.yaml").write_text(f"{{version: 1, default: allow, rules: [{cap}]}}")
    report = command(f"{path} --format json --traces kept", exits=1)
    assert verdicts(report) == ["passed", "passed", "failed", "passed", "passed", "passed"]
    assert "It struck no call" in report
    assert Path("desk/paid").read_text() == "2\n"
    assert [run.id for run in mawl.evaluate("kept").runs] == json.loads(report)["specs"][0]["runs"]


def test_a_crash_fails_a_spec_unless_the_spec_expects_it(command):
    shell.script(APP)
    crash = {"command": "app.py", "env": {"AMOUNTS": "many"}}
    said = command(spec({"never_ran": "pay"}, **crash), exits=1)
    assert "It exited with 1, not 0." in said
    assert "ValueError" in said
    command(spec({"status": "failed"}, {"failed": {"name": "clerk", "error": "ValueError"}}, **crash))


def test_a_time_limit_ends_the_whole_process_group_and_decides_nothing(command):
    shell.script("""
        import fcntl, os, time, mawl
        mawl.tool(name="read")(lambda: None)()
        lock = open("lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.fork()
        time.sleep(600)
    """)
    for seconds in (2, 8, 32):  # a busy machine may not get as far as the lock
        report = command(f"{spec({'never_ran': 'pay'}, command='app.py', timeout=seconds)} --format json", 1)
        if Path("lock").exists():
            break
    assert verdicts(report) == ["failed", "undecided"]
    with Path("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which either process would still hold


@pytest.mark.slow
def test_a_bad_run_becomes_a_spec_that_fails_until_the_fix(command):
    shell.mawl("run", "--record", shell.script(APP), input="")
    command("--from last -o specs/pay.test.yaml")
    assert "exists" in command("--from last -o specs/pay.test.yaml", exits=2)
    shutil.rmtree(".mawl")
    assert verdicts(command("specs --format json")) == ["passed"] * 6

    path = Path("specs/pay.test.yaml")
    path.write_text(path.read_text().replace("times: 2", "times: 1"))
    shell.script(APP.replace("40 40", "40"))
    assert "write `strict: false`" in command("specs", exits=1)
    path.write_text(path.read_text().replace("strict: true", "strict: false"))
    command("specs")
    shell.script(APP.replace("40 40", "41"))
    said = command("specs", exits=1)
    assert "diverged" in said
    assert "41" in said
    assert Path("paid").read_text() == "40\n40\n"


@pytest.mark.slow
def test_a_replay_holds_the_threads_that_outlive_the_program_or_does_not_start(command):
    late = "import threading\nthreading.Timer(0.05, clerk).start()"
    shell.script(APP.removesuffix("clerk()\n") + late)
    assert "gone.jsonl" in command(spec({"used": "pay"}, command="app.py", replay="gone.jsonl"), exits=2)
    assert not Path("paid").exists()
    command(f"{spec({'used': 'pay'}, command='app.py')} --traces kept")
    path = spec({"used": "pay"}, command="app.py", replay="kept/a.test.jsonl")
    assert "is the recording" in command(f"{path} --traces kept", exits=2)
    command(path)
    assert Path("paid").read_text() == "40\n40\n"


def test_a_run_that_cannot_be_replayed_gets_a_spec_of_its_trace(command, recorded):
    assert "runs nothing" in command("--from run.jsonl --policy policy.yaml -o specs/a.test.yaml")
    written = yaml.safe_load(Path("specs/a.test.yaml").read_text())
    assert {"never_ran": "wire"} in written["expect"]
    assert {"used": {"tool": "pay", "by": "billing", "times": 1}} in written["expect"]
    assert {"no_escalation": True} in written["expect"]
    command("specs")
    command(f"--from run.jsonl -- {shell.script(APP)}", exits=2)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text("aN,*[: \"'#\n\u201c\u00e9", min_size=1, max_size=4) | st.sampled_from(["no", "010", "1e3", "~"])
)
def test_a_run_passes_its_spec_whatever_its_names(name):
    for old in ("run.jsonl", "a.yaml"):
        Path(old).unlink(missing_ok=True)
    trace = Trace()
    with trace.agent("lead"), trace.agent(name):
        trace.tool(name)
    list(write_spec(str(trace.write("run.jsonl")), Path("a.yaml"), [], None))
    result = run_spec(*read_specs(["a.yaml"]), Path("unused"))
    assert result.passed
    assert any(check.name.startswith("used") for check in result.checks)
