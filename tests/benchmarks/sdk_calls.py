"""One measurement in a process of its own, printed as JSON. `sdk.py` runs it: FUNCTION ARGUMENT..."""

import json
import statistics
import sys
import time
from pathlib import Path

import sdk_subjects as subjects
import sdk_workload as workload

ROUNDS = 31
KB = 1024
# name: (capture, result, calls in a round)
CASES = {
    "off": (False, workload.text(KB), 200),
    "on": (True, workload.text(KB), 200),
    "large": (True, workload.text(100 * KB), 20),
    "rows-off": (False, workload.rows(KB), 200),
    "rows-on": (True, workload.rows(KB), 100),
    "rows-large": (True, workload.rows(100 * KB), 5),
}


def floor(exporter=None):
    """The bare SDK's span with 12 attributes, through a batch processor."""
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    processor = BatchSpanProcessor(exporter) if exporter else subjects.null_processor()[0]
    tracer = subjects.bare(processor, False)
    attributes = {f"attribute.{number}": "a short value" for number in range(12)}

    def spans(count):
        for _ in range(count):
            with tracer.start_as_current_span("execute_tool send_refund", attributes=attributes):
                pass
        processor.force_flush()

    return spans


def against_floor(work, count):
    """The median of the rounds' ratios, and the floor in microseconds. CPU time counts every thread."""

    def each(function, times):
        start = time.process_time()
        function(times)
        return (time.process_time() - start) / times

    bare = floor()
    each(bare, 200), each(work, count)
    rounds = [(each(work, count), each(bare, 200)) for _ in range(ROUNDS)]
    return {
        "floors": statistics.median(cost / base for cost, base in rounds),
        "floor_us": statistics.median(base for _, base in rounds) * 1e6,
    }


def calls_of(tool, flush, inside=lambda loop: loop):
    @inside
    def loop(count):
        for _ in range(count):
            tool(*workload.ARGUMENTS)

    def work(count):
        loop(count)
        flush()

    return work


def call(library, case):
    capture, result, count = CASES[case]
    processor, exporter = subjects.null_processor()
    if library == "mawl":
        decorate, inside = subjects.mawl(processor, capture, workload.policy()), _in_agent
    else:
        decorate, inside = getattr(subjects, library)(processor, capture), lambda loop: loop
    tool = decorate(workload.tool_returning(result))
    # logfire redacts on a thread of its own, ahead of the processor.
    flush = sys.modules["logfire"].force_flush if library == "logfire" else processor.force_flush
    measured = against_floor(calls_of(tool, flush, inside), count)
    # A library that was set up wrongly would look fast.
    assert exporter.count >= count * (ROUNDS + 1), "spans were lost"
    calls_of(tool, flush)(1)
    recorded = str(dict(exporter.last.attributes))
    assert ("damaged box" in recorded) == ("Monday" in recorded) == capture, recorded[:2000]
    assert library != "mawl" or exporter.last.attributes["mawl.policy.enforced"]
    return measured


def _in_agent(loop):
    import mawl

    return mawl.agent(name="billing")(loop)


def outside():
    """A call outside any agent is a run of its own, which has to be set up."""
    processor, _ = subjects.null_processor()
    tool = subjects.mawl(processor, False, workload.policy())(workload.tool_returning(workload.text(KB)))
    return against_floor(calls_of(tool, processor.force_flush), 200)


def unsampled():
    from opentelemetry.sdk.trace import TracerProvider, sampling

    import mawl

    sampled = call("mawl", "off")["floors"]
    mawl.instrument(tracer_provider=TracerProvider(sampling.ParentBasedTraceIdRatio(0)))
    tool = mawl.tool(workload.tool_returning(workload.text(KB)))
    return {"floors": against_floor(calls_of(tool, lambda: None, _in_agent), 200)["floors"] / sampled}


def turns(capture=False):
    """One agent asks its model, with the whole conversation so far, and calls a tool, turn after turn."""
    from mawl import gate

    class Chat(gate.ModelCall):
        def given(self):
            return gate.History(conversation, gate.messages.from_chat)

    processor, _ = subjects.null_processor()
    tool = subjects.mawl(processor, capture, workload.policy())(workload.tool_returning(workload.text(KB)))
    conversation = []

    @_in_agent
    def talk(count):
        conversation.clear()
        start = time.process_time()
        for turn in range(count):
            gate.run(Chat("m"), str)
            conversation.append({"role": "assistant", "content": f"Looking up order {turn}."})
            conversation.append(
                {"role": "tool", "tool_call_id": f"c{turn}", "content": tool(*workload.ARGUMENTS)}
            )
        processor.force_flush()
        return time.process_time() - start

    return {"floors": statistics.median(talk(600) / talk(60) for _ in range(9))}


def turns_captured():
    return turns(capture=True)


def everything():
    processor, _ = subjects.null_processor()
    decorate = subjects.mawl(processor, True, workload.policy(everything=True))
    tool, check = (
        decorate(workload.tool_returning(workload.text(KB))),
        decorate(name="check_fraud")(lambda: None),
    )

    def inside(loop):
        import mawl

        return mawl.agent(name="supervisor")(lambda count: _in_agent(lambda: (check(), loop(count)))())

    return against_floor(calls_of(tool, processor.force_flush, inside), 200)


def decision():
    from mawl.context.actors import Actor
    from mawl.context.runs import RunState
    from mawl.policy.engine import Engine
    from mawl.policy.request import Request

    engine, actor = Engine(workload.policy()), Actor(RunState())
    assert engine.decide(Request("tool", "send_refund", actor, {"amount": 500})).rule == "large"

    def work(count):
        for _ in range(count):
            assert engine.decide(Request("tool", "send_refund", actor, {"amount": 42.5})).verdict == "allow"

    return against_floor(work, 2000)


def file():
    import mawl

    mawl.instrument(workload.policy(), out="spans.jsonl")
    tool = mawl.tool(workload.tool_returning(workload.text(KB)))
    measured = against_floor(calls_of(tool, mawl.flush, _in_agent), 200)
    assert Path("spans.jsonl").read_text().count("execute_tool send_refund") == 200 * (ROUNDS + 1)
    return measured


def protobuf():
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

    class Encode(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            return SpanExportResult.SUCCESS

    return against_floor(floor(Encode()), 200)


def memory(calls):
    """Peak resident memory after a tenth of the calls and after all: one agent, no two calls alike."""
    import resource

    import mawl

    processor, exporter = subjects.null_processor()
    tool = subjects.mawl(processor, True, workload.policy())(workload.tool_returning(workload.text(KB)))
    unit, peaks = 2**20 if sys.platform == "darwin" else 2**10, []

    @mawl.agent
    def billing():
        for number in range(1, int(calls) + 1):
            tool(f"A-{number}", 42.5, f"note{number}: damaged box")
            if number % 500 == 0:
                processor.force_flush()
            if number in (int(calls) // 10, int(calls)):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)

    billing()
    assert exporter.count >= int(calls), "spans were lost"
    return peaks


if __name__ == "__main__":
    subjects.stay_offline()
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
