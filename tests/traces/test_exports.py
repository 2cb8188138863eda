"""What Langfuse, MLflow and Phoenix export gives the run that they were sent."""

import base64
import csv
import json
from pathlib import Path

import pytest

from mawl.traces import Reader, TraceError
from support.dialects import SAMPLES, oi, oi_model
from support.spans import Trace, read
from support.trace_files import iso, saved


def facts(run):
    return [
        (s.kind, s.name, s.parent and s.parent.name, s.start, s.input, s.usage, s.outcome) for s in run.steps
    ]


def assert_gives(trace, content):
    [run] = read(saved(content if isinstance(content, str) else json.dumps(content)))
    assert (run.id, facts(run)) == (trace.id, facts(trace.run()))


def observation(trace, span):
    """Langfuse moves a span's content out of its attributes, and gives it a type of its own."""
    attributes = dict(span.attributes)
    own = {key: attributes.pop(f"langfuse.observation.{key}", None) for key in ("type", "input", "output")}
    return {
        "id": span.id,
        "traceId": trace.id,
        "parentObservationId": span.parent or None,
        "name": span.name,
        "type": (own["type"] or "span").upper(),
        "startTime": iso(span.start) + "Z",
        "endTime": iso(span.end) + "Z",
        "level": "DEFAULT",
        "input": own["input"] or attributes.pop("input.value", None),
        "output": own["output"],
        "model": json.loads(attributes.pop("langfuse.observation.model.name", "null")),
        "usageDetails": json.loads(attributes.pop("langfuse.observation.usage_details", "{}")),
        "metadata": {"attributes": attributes, "scope": {"name": trace.scope}},
    }


@pytest.mark.parametrize("dialect", ["langfuse", "langfuse_agent_executor", "beeai"])
def test_langfuse(dialect):
    trace = SAMPLES[dialect]()
    whole = [observation(trace, span) for span in trace.spans]
    bare = [one | {"input": None, "metadata": "{}"} for one in whole]
    as_text = [one | {"metadata": json.dumps(one["metadata"])} for one in whole]
    renamed = {
        "traceId": "trace_id",
        "parentObservationId": "parent_observation_id",
        "model": "provided_model_name",
    }
    assert_gives(trace, {"observations": as_text, "trace": {"id": trace.id, "observations": bare}})
    assert_gives(trace, {"data": whole, "meta": {"page": 1, "totalPages": 1}})
    assert_gives(
        trace, "\n".join(json.dumps({renamed.get(k, k): v for k, v in one.items()}) for one in whole)
    )


@pytest.mark.parametrize("dialect", ["mlflow", "beeai"])
def test_mlflow(dialect):
    trace = SAMPLES[dialect]()

    def encoded(id):
        return base64.b64encode(bytes.fromhex(id)).decode() if id else None

    spans = [
        {
            "trace_id": encoded(trace.id),
            "span_id": encoded(span.id),
            "parent_span_id": encoded(span.parent),
            "name": span.name,
            "start_time_unix_nano": span.start,
            "end_time_unix_nano": span.end,
            "status": {"code": "STATUS_CODE_OK", "message": ""},
            "attributes": {
                key: value if "mlflow" in key else json.dumps(value) for key, value in span.attributes.items()
            }
            | {"mlflow.traceRequestId": f'"tr-{trace.id}"'},
        }
        for span in trace.spans
    ]
    assert_gives(trace, {"info": {"trace_id": f"tr-{trace.id}"}, "data": {"spans": spans}})
    assert_gives(trace, [{"trace_id": f"tr-{trace.id}", "request_time": 1, "spans": spans}])


def phoenix(trace, span):
    attributes = dict(span.attributes)
    return {
        "name": span.name,
        "span_kind": attributes.pop("openinference.span.kind"),
        "parent_id": span.parent or None,
        "start_time": span.start // 10**6,
        "end_time": span.end // 10**6,
        "status_code": "OK",
        "context": {"trace_id": trace.id, "span_id": span.id},
        "attributes": attributes,
    }


def data_frame(trace):
    """Its rows, in which messages are nested lists, and what a span lacks is null."""
    rows = []
    for span in trace.spans:
        row = phoenix(trace, span)
        row |= {f"context.{key}": value for key, value in row.pop("context").items()}
        attributes = row.pop("attributes")
        if prompt := attributes.get("llm.input_messages.0.message.contents.0.message_content.text"):
            message = {"message.role": "user", "message.contents": [{"message_content.text": prompt}]}
            attributes = {k: v for k, v in attributes.items() if "messages" not in k} | {
                "llm.input_messages": [message]
            }
        rows.append(row | {f"attributes.{key}": value for key, value in attributes.items()})
    columns = sorted({key for row in rows for key in row})
    return [{key: row.get(key) for key in columns} for row in rows]


def test_phoenix():
    trace = SAMPLES["openinference_agent_executor"]()
    rows = data_frame(trace)
    assert_gives(trace, {"data": [phoenix(trace, span) for span in trace.spans], "next_cursor": None})
    assert_gives(trace, "\n".join(map(json.dumps, rows)))
    assert_gives(trace, {key: {row["context.span_id"]: row[key] for row in rows} for key in rows[0]})
    assert_gives(trace, {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]})


def test_phoenix_as_csv():
    trace = SAMPLES["openinference_agent_executor"]()
    rows = [row | {"attributes.llm.token_count.completion": 20.0} for row in data_frame(trace)]
    with Path("spans.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    text = Path("spans.csv").read_text()
    assert_gives(trace, text)
    assert_gives(trace, text[:-1])
    for damaged in text[:-30], text + "a,b\n":
        reader = Reader([saved(damaged)])
        assert (len(list(reader)), ["cut short" in one.reason for one in reader.problems]) == (1, [True])


def test_phoenixs_api_flattens_the_metadata_that_shows_a_graph():
    trace = Trace("")
    with oi(trace, "CHAIN", "boss", extra={"metadata.lc_agent_name": "boss"}):
        oi_model(trace, "go")
    assert [step.kind for step in trace.run().steps] == ["agent", "model"]


@pytest.mark.parametrize("damage", [None, {"name": "lookup"}, "start_time", "context"])
def test_one_bad_record_is_not_passed_over(damage):
    trace = SAMPLES["beeai"]()
    records = [phoenix(trace, span) for span in trace.spans]
    records[3] = records[3] | {damage: [[]]} if isinstance(damage, str) else damage
    with pytest.raises(TraceError, match="line 1: a span has"):
        read(saved(json.dumps(records)))
