"""The conformance team under mawl and another instrumentor at once: app.py PEER DRIVER FIRST"""

import importlib
import json
import os
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import mawl
from conformance.desk import Desk
from support.model import ScriptedModel

peer, framework, first = sys.argv[1:]
seen = InMemorySpanExporter()


def loopback_only(event, details):
    if event == "socket.getaddrinfo" and details[0] != "127.0.0.1":
        print(f"something tried to reach {details[0]}", file=sys.stderr)
        os._exit(3)


def own_provider():
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(seen))
    trace.set_tracer_provider(provider)


def instrumentor(package):
    name = {"langgraph": "langchain"}.get(framework, framework)
    module = importlib.import_module(f"{package}.instrumentation.{name}")
    return next(
        found
        for key, found in vars(module).items()
        if key.endswith("Instrumentor") and key != "BaseInstrumentor"
    )


def openinference():
    own_provider()
    instrumentor("openinference")().instrument()


def openllmetry():
    own_provider()
    instrumentor("opentelemetry")().instrument()


def logfire():
    import logfire

    processors = [SimpleSpanProcessor(seen)]
    logfire.configure(
        send_to_logfire=False, console=False, fleet=False, additional_span_processors=processors
    )
    getattr(logfire, f"instrument_{'openai' if framework == 'langgraph' else framework}")()


def ours():
    rule = {"id": "paused", "effect": "deny", "tool": "send_refund"}
    mawl.instrument(mawl.Policy(version=1, default="allow", rules=[rule]), out="traces.json")


sys.addaudithook(loopback_only)
driver = importlib.import_module(f"conformance.drivers.{framework}").DRIVER
if framework == "openai_agents":  # the others listen to its own tracing, so that is on, with no exporter
    import agents

    agents.set_trace_processors([])
    agents.set_tracing_disabled(False)
for start in (ours, globals()[peer])[:: 1 if first == "mawl" else -1]:
    start()
with ScriptedModel() as model:
    desk = Desk(driver, model)
    answer = desk.run()
scopes = sorted({span.instrumentation_scope.name for span in seen.get_finished_spans()})
print(json.dumps({"answer": answer, "refunds": desk.refunds, "requests": len(model.heard), "scopes": scopes}))
