"""`mawl problems` groups the faults of many runs."""

import json

from mawl.evaluation.problems import problems_in
from support.scoring import bad_run, good_run, mawl, scored, solo
from support.spans import EPOCH, Trace


def storm(tool, agent="billing", start=EPOCH, storms=1):
    trace = Trace(start=start)
    for _ in range(storms):
        with trace.agent(agent):
            for attempt in range(4):
                trace.tool(tool, {"attempt": attempt}, error="down")
    return trace


def storms_in(traces):
    return [problem for problem in problems_in(map(scored, traces)) if problem.rule == "retry-storm"]


def test_problems_are_grouped_by_rule_agent_and_subject_and_ranked_by_runs():
    traces = [storm("rates", storms=9), storm("balance", "audit"), storm("balance"), storm("balance")]
    assert [(p.agent, p.subject, p.runs, p.count) for p in storms_in(traces)] == [
        ("billing", "balance", 2, 8),
        ("audit", "balance", 1, 4),
        ("billing", "rates", 1, 36),
    ]


def test_the_examples_are_the_newest_runs_in_whatever_order_they_come():
    traces = [storm("balance", start=EPOCH + hour * 3600 * 10**9) for hour in range(8)]
    [problem] = storms_in([traces[n] for n in (3, 7, 0, 5, 1, 6, 2, 4)])
    assert problem.examples == [trace.id for trace in traces[:2:-1]]
    assert (problem.first_unix_nano, problem.last_unix_nano) == (traces[0].run().start, traces[7].run().start)


def test_a_delegate_is_the_subject_of_a_problem_about_a_delegation():
    found = {p.rule: (p.severity, p.agent, p.subject) for p in problems_in([scored(bad_run())])}
    assert found["duplicate-task"] == ("warning", "supervisor", "researcher")
    assert found["tool-policy"] == ("error", "supervisor", "wire_money")


def test_a_failed_run_is_put_down_to_the_call_where_its_error_began():
    with solo(error="down") as crashed:
        crashed.tool("lookup", {}, "found")
        crashed.tool("pay", {}, error="down")
    with solo(error="confused") as confused:
        confused.tool("pay", {}, error="down")
        confused.model()
    found = problems_in(map(scored, [crashed, confused]))
    assert [(p.rule, p.agent, p.subject) for p in found] == [
        ("failed-run", "desk", None),
        ("failed-run", "desk", "pay"),
    ]


def test_the_command_prints_the_commonest_first_as_text_or_json():
    for trace in storm("rates"), storm("[red]balance\x1b"), storm("[red]balance\x1b"), good_run():
        path = trace.write()
    report = json.loads(mawl("problems", path, "--format", "json", "--ignore", "unrecovered-error").out)
    assert [(one["subject"], one["runs"]) for one in report["problems"]] == [
        ("[red]balance\x1b", 2),
        ("rates", 1),
    ]
    assert report["summary"]["runs"] == 4
    text = mawl("problems", path, "--limit", 1).out
    assert "2    50%  error     retry-storm  billing → [red]balance\ufffd" in text
    assert "rates" not in text
    assert "The first 1 are shown" in text


def test_runs_without_faults_have_no_problems():
    assert mawl("problems", good_run().write()).out.startswith("No problems found.")
