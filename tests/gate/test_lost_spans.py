"""mawl's spans show that one of them is lost, and raise no alarm when none is."""

import contextvars
import json
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling

import mawl
from mawl.traces import parse_spans, runs_from_spans
from support.traced import deny

CALLED = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}


@mawl.tool
def look(order):
    return "lost"


@mawl.agent
def clerk():
    with trace.get_tracer("library").start_as_current_span("between"):
        return look(1)


@mawl.agent
def boss():
    return clerk(), look(2)


def read(traced, without=None):
    spans = [span for line in traced.text.splitlines() for span in parse_spans(line.encode())]
    assert without is None or any(without in (span.name, span.span_id) for span in spans)
    return runs_from_spans(span for span in spans if without not in (span.name, span.span_id))


def statuses(traced, without=None):
    return [run.status for run in read(traced, without)]


@pytest.mark.parametrize("headers", [None, CALLED], ids=["alone", "called"])
def test_the_loss_of_any_one_shows(traced, headers):
    traced()
    with mawl.scope(user="ann", headers=headers):
        boss()

    assert statuses(traced) == statuses(traced, "between") == ["completed"]
    for span in traced.spans:
        if span.name != "between":
            assert statuses(traced, span.id) == ["incomplete"], span.name


def test_the_run_says_where_and_how_many(traced):
    traced()
    boss()

    (run,) = read(traced, "execute_tool look")
    assert run.lost_spans
    assert run.missing_children == {traced.one(f"invoke_agent {name}").id: 1 for name in ("boss", "clerk")}


def test_a_call_that_outlives_its_parent_is_not_missed_and_hides_no_loss(traced):
    traced()
    started, go = threading.Event(), threading.Event()

    @mawl.tool
    def notify():
        started.set()
        go.wait(10)

    @mawl.agent
    def desk():
        worker = threading.Thread(target=contextvars.copy_context().run, args=[notify])
        worker.start()
        started.wait(10)
        look(1)
        return worker

    worker = desk()
    before = statuses(traced)
    go.set()
    worker.join()

    assert before == statuses(traced) == ["completed"]
    assert statuses(traced, "execute_tool look") == ["incomplete"]


class WithoutLooks(sampling.Sampler):
    def should_sample(self, parent_context, trace_id, name, *rest, **more):
        sampler = sampling.ALWAYS_OFF if "look" in name else sampling.ALWAYS_ON
        return sampler.should_sample(parent_context, trace_id, name, *rest, **more)

    def get_description(self):
        return "without looks"


@pytest.mark.parametrize("rules", [[], [deny(tool="look")]], ids=["allowed", "denied"])
def test_what_a_sampler_leaves_out_is_not_lost(traced, rules):
    policy = mawl.Policy.model_validate({"version": 1, "default": "allow", "mode": "audit", "rules": rules})
    mawl.instrument(policy, traced.path, tracer_provider=TracerProvider(WithoutLooks()))
    boss()

    assert len(traced.named("execute_tool look")) == 2 * len(rules)
    assert statuses(traced) == ["completed"]


def test_a_call_in_a_trace_of_its_own_is_not_missed(traced):
    @mawl.agent
    def desk():
        token = context.attach(context.Context())
        look(1)
        context.detach(token)

    traced()
    desk()

    assert statuses(traced) == ["completed", "completed"]


def test_two_requests_from_one_span_of_another_service_are_whole(traced):
    traced()
    for _ in range(2):
        with mawl.scope(headers=CALLED):
            boss()

    assert statuses(traced) == ["completed"]


def look_elsewhere():
    return look(9)


@pytest.mark.slow
def test_another_process_raises_no_alarm_and_hides_no_loss(traced):
    @mawl.agent
    def desk():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(look_elsewhere).result()
        look(1)

    traced()
    desk()
    far, near = traced.named("execute_tool look")

    assert statuses(traced) == statuses(traced, far.id) == ["completed"]
    assert statuses(traced, near.id) == statuses(traced, "invoke_agent desk") == ["incomplete"]


def test_a_count_that_is_no_number_is_ignored(traced):
    traced()
    boss()
    counted = json.dumps({"key": "mawl.children", "value": {"intValue": "2"}}, separators=(",", ":"))
    assert counted in traced.text
    traced.path.write_text(traced.text.replace(counted, counted.replace('intValue":"2', 'stringValue":"x')))

    assert statuses(traced) == ["completed"]
