"""The current agent, and its authority, follow its work wherever that runs."""

import asyncio
import contextvars
import multiprocessing.pool
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry import context

import mawl
from support.command import python, script
from support.traced import deny, read_spans


@mawl.tool
def pay(amount=1):
    return amount


def attempt(amount=1):
    try:
        return pay(amount)
    except mawl.PolicyDenied:
        return "denied"


def in_task():
    async def main():
        return await asyncio.create_task(asyncio.to_thread(attempt))

    return asyncio.run(main())


def in_loop_executor():
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, attempt)

    return asyncio.run(main())


def in_executor():
    with ThreadPoolExecutor() as pool:
        return next(pool.map(attempt, [1]))


def in_thread_pool():
    with multiprocessing.pool.ThreadPool(1) as pool:
        (result,) = {pool.apply(attempt), *pool.map(attempt, [1]), *pool.imap(attempt, [1])}
        return result


def in_callback():
    results, go = [], threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(go.wait).add_done_callback(lambda _: results.append(attempt()))
        go.set()
    return results[0]


def in_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(attempt()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize(
    "elsewhere", [in_task, in_loop_executor, in_executor, in_thread_pool, in_callback, in_thread]
)
def test_work_stays_the_agents_unaided(elsewhere, traced):
    traced(rules=[deny(tool="pay", agent="clerk")])

    assert mawl.agent(name="clerk")(elsewhere)() == "denied"
    assert {span.parent_id for span in traced.named("execute_tool pay")} == {
        traced.one("invoke_agent clerk").id
    }
    assert elsewhere() == 1


def test_a_pools_worker_does_not_keep_the_agent_that_started_it(traced):
    traced(default="deny", agents={"clerk": {"tools": ["pay"]}})
    with ThreadPoolExecutor(1) as pool:
        assert mawl.agent(name="clerk")(lambda: pool.submit(attempt).result())() == 1
        assert pool.submit(attempt).result() == "denied"


def test_the_apps_own_context_variables_still_stop_at_a_thread(traced):
    variable = contextvars.ContextVar("the app's", default="unset")

    @mawl.agent
    def clerk():
        variable.set("set")
        with ThreadPoolExecutor() as pool:
            return pool.submit(variable.get).result()

    traced()
    assert clerk() == "unset"


def test_resetting_the_trace_context_does_not_shed_authority(traced):
    @mawl.agent
    def clerk():
        token = context.attach(context.Context())
        try:
            return attempt()
        finally:
            context.detach(token)

    traced(rules=[deny(tool="pay", agent="clerk")])
    assert clerk() == "denied"


def test_call_counts_and_sums_are_exact_under_threads(traced):
    @mawl.agent
    def clerk(_):
        return [attempt(3) for _ in range(25)]

    @mawl.agent
    def lead():
        with ThreadPoolExecutor(8) as pool:
            return sum(results.count(3) for results in pool.map(clerk, range(8)))

    traced(agents={"lead": {"budget": {"tool_calls": 57}}})
    assert lead() == 57
    traced(rules=[deny(tool="pay", when={"sum.args.amount": {"gt": 100}})])
    assert lead() == 33


def test_sync_async_and_gathered_versions_give_one_tree(traced):
    @mawl.agent
    async def worker(n):
        await asyncio.sleep(0)
        return pay(n)

    @mawl.agent
    async def lead():
        return await asyncio.gather(worker(1), worker(2))

    traced()
    asyncio.run(lead())
    paths = [[above.name for above in traced.ancestors(span)] for span in traced.named("execute_tool pay")]
    assert paths == [["invoke_agent worker", "invoke_agent lead"]] * 2
    assert len({span.parent_id for span in traced.named("execute_tool pay")}) == 2


OTHER_PROCESSES = """
    import multiprocessing, os, sys
    from concurrent.futures import ProcessPoolExecutor
    import mawl

    @mawl.tool
    def pay(amount):
        print("paid", amount, flush=True)

    def work():
        for amount in (500, 5, 6):
            try:
                pay(amount)
            except mawl.PolicyDenied as denied:
                print(denied.decision.rule, flush=True)

    @mawl.agent
    def clerk(how):
        pay(1)
        if how == "fork":
            if child := os.fork():
                return os.waitpid(child, 0)
            return work()  # and on through the end of the agent, whose span is the parent's
        with ProcessPoolExecutor(1, multiprocessing.get_context(how)) as pool:
            pool.submit(mawl.bind(work)).result()

    if __name__ == "__main__":
        rule = {"id": "large", "effect": "deny", "tool": "pay", "when": {"args.amount": {"gt": 100}}}
        agents = {"clerk": {"tools": ["pay"], "budget": {"tool_calls": 2}}}
        mawl.instrument(mawl.Policy(version=1, agents=agents, rules=[rule]), out="traces.json")
        clerk(sys.argv[1])
"""


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_another_process_has_the_agent_its_policy_and_what_is_left_of_its_budget(how):
    done = python(script(OTHER_PROCESSES), how)

    assert done.stdout.splitlines() == ["paid 1", "large", "paid 5", "budget.tool_calls"]
    agent, *tools = read_spans(Path("traces.json"))
    assert [(span.parent_id, span["gen_ai.agent.name"]) for span in tools] == [(agent.id, "clerk")] * 4


SHARED_POOL = """
    import multiprocessing, sys
    from concurrent.futures import ProcessPoolExecutor
    import mawl

    def job():
        try:
            return mawl.tool(name="pay")(lambda: "paid")()
        except mawl.PolicyDenied:
            return "denied"

    def grant(agent):
        policy = mawl.Policy(version=1, agents={agent: {"tools": ["pay"]}})
        mawl.instrument(policy, redaction=mawl.Redaction())

    if __name__ == "__main__":
        grant("billing")
        if sys.argv[1] == "executor":
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
            submit = lambda: pool.submit(job).result()
        else:
            pool = multiprocessing.get_context("spawn").Pool(1)
            submit = lambda: pool.apply(job)
        with pool:
            for granted in ("billing", "researcher"):
                grant(granted)
                print(*(mawl.agent(name=name)(submit)() for name in ("billing", "researcher")), submit())
"""


@pytest.mark.parametrize("kind", ["executor", "pool"])
def test_a_shared_process_pool_runs_each_job_as_its_own_agent_under_the_latest_policy(kind):
    assert python(script(SHARED_POOL), kind).stdout.splitlines() == [
        "paid denied denied",
        "denied paid denied",
    ]
