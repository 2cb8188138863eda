"""What workflows add to a trace, memory spans and a protocol's rounds, must not move its score."""

from mawl import semconv as sc
from support.scoring import ask, mawl, rules, scored, solo


def work(trace, remember=lambda: None):
    remember()
    trace.model("Refund order 17.")
    with ask(trace, "billing", "Refund order 17.", "Refunded in full."):
        with trace.tool("recall", {"query": "17"}, "lost"):
            remember()
        trace.model("lost", "Refunded in full.")
    trace.model("Refunded in full.", "Done.")


def verdict(trace):
    result = scored(trace)
    scores = {name: dimension.score for name, dimension in result.dimensions.items()}
    return result.status, scores, result.findings, result.tool_calls, result.usage


def test_memory_spans_change_nothing():
    with solo() as plain:
        work(plain)
    with solo() as trace:
        searching = {sc.OPERATION: sc.SEARCH_MEMORY, sc.AGENT_NAME: "desk", sc.MEMORY_RECORD_COUNT: 3}
        work(trace, lambda: trace.span(sc.SEARCH_MEMORY, searching, scope=sc.SCOPE))
    assert verdict(trace) == verdict(plain)


def polled(attributes):
    with solo(answer="Done.") as trace:
        for _ in range(5):
            with trace.workflow("concord.score", extra=attributes):
                for member in ("sales", "security"):
                    with trace.agent(member, "Rate the candidate Friday.", "Seventy, roughly speaking."):
                        trace.model("Rate the candidate Friday.")
        work(trace)
    return trace


def test_a_protocols_questions_are_no_fan_out_and_no_duplicates():
    with solo(answer="Done.") as plain:
        work(plain)
    assert verdict(polled({sc.PROTOCOL_NAME: "concord"}))[:4] == verdict(plain)[:4]
    assert {"duplicate-task", "ignored-result"} <= set(rules(polled({})))


def test_members_are_shown_under_their_round():
    polled({sc.PROTOCOL_NAME: "concord"}).write("a.json")
    assert "├─ concord.score (workflow)\n  │  ├─ sales" in mawl("evaluate", "a.json").out


def test_one_tool_call_may_give_an_agent_several_tasks():
    def findings(*tasks):
        with solo() as trace, trace.tool("consult", {"about": "shipping"}, "Friday."):
            for task in tasks:
                with trace.agent("sales", task, f"Done: {task}"):
                    trace.model()
        return rules(trace)

    assert "duplicate-task" not in findings("Propose a day.", "Rate Friday.")
    assert "duplicate-task" in findings("Rate Friday.", "Rate Friday.")


def test_fan_out_is_counted_within_a_layouts_round():
    def score(round_of):
        with solo() as trace:
            for number in range(12):
                extra = {sc.WORKFLOW_ROUND: round_of(number)}
                with trace.agent(f"member-{number % 4}", f"Turn {number}.", extra=extra):
                    trace.model()
        return scored(trace).dimensions["task_decomposition"].score

    assert (score(lambda number: number // 4), score(lambda number: 1)) == (100, 66.7)
