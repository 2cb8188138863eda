"""One run, in every form of file that holds it."""

import base64
import gzip
import json
import re
import sys
from datetime import datetime, timedelta
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from support.spans import Trace, request

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def sample():
    trace = Trace(id="00" * 8 + "fb" * 8)
    with trace.agent("support", "Où est ma commande ?"):
        trace.model(extra={"flag": False, "ratio": 0.5, "none": 0, "blank": "", "list": ["a", "b"]})
        raised = ("exception", {"exception.type": "Timeout"})
        trace.tool("lookup", {"id": 7}, error="too slow", events=[raised], kind=3)
    return trace


TRACE = sample()
PLAIN = json.dumps(TRACE.request(), ensure_ascii=False)
PRETTY = json.dumps(TRACE.request(), indent=2)
LINES = [json.dumps(request([span])) for span in TRACE.spans]
GROUPS = TRACE.request()["resourceSpans"]


def with_ids(convert):
    return re.sub(r'(Id": ")([0-9a-f]+)', lambda match: match[1] + convert(match[2]), PLAIN)


BASE64 = with_ids(lambda digits: base64.b64encode(bytes.fromhex(digits)).decode())
MESSAGE = json_format.Parse(BASE64, TracesData())
PROTOBUF = MESSAGE.SerializeToString()


def framed(*messages):
    return b"".join(len(message).to_bytes(4, "big") + message for message in messages)


def jaeger_trace(trace=TRACE):
    short_id = trace.id.lstrip("0")

    def tags(fields):
        return [{"key": key, "value": value} for key, value in fields.items()]

    def one(span):
        status = {"error": True, "otel.status_description": span.error} if span.error else {}
        links = [{"refType": "FOLLOWS_FROM", "traceID": short_id, "spanID": "01"}]
        return {
            "traceID": short_id,
            "spanID": span.id,
            "operationName": span.name,
            "references": links
            + [{"refType": "CHILD_OF", "traceID": short_id, "spanID": span.parent}] * bool(span.parent),
            "startTime": span.start // 1000,
            "duration": (span.end - span.start) // 1000,
            "tags": tags({**span.attributes, **status, "span.kind": "client", "otel.scope.name": "app"}),
            "logs": [{"fields": tags({"event": name, **fields})} for name, fields in span.events],
            "processID": "p1",
        }

    return {"spans": [one(span) for span in trace.spans], "processes": {"p1": {"serviceName": "desk"}}}


def printed(span):
    """As the SDK's console exporter prints it."""
    fields = {
        "name": span.name,
        "context": {"trace_id": f"0x{span.trace.id}", "span_id": f"0x{span.id}"},
        "kind": "SpanKind.INTERNAL",
        "parent_id": f"0x{span.parent}" if span.parent else None,
        "start_time": span.start,
        "end_time": span.end,
        "status": {"status_code": "ERROR", "description": span.error} if span.error else {},
        "attributes": span.attributes,
        "events": [{"name": name, "attributes": fields} for name, fields in span.events],
        "resource": {"attributes": {"service.name": "desk"}, "schema_url": ""},
    }
    return json.dumps(fields, indent=4) + "\n"


CONSOLE = list(map(printed, TRACE.spans))


def iso(nanoseconds, separator="T"):
    return (datetime(1970, 1, 1) + timedelta(microseconds=nanoseconds // 1000)).isoformat(separator)


def any_agent(span):
    parent = {"span_id": int(span.parent, 16) if span.parent else None}
    context = {"trace_id": int(span.trace.id, 16), "span_id": int(span.id, 16)}
    return {k: v for k, v in json.loads(printed(span)).items() if k != "parent_id"} | {
        "context": context,
        "parent": parent,
    }


def cloudwatch(span):
    [fields] = request([span])["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return fields | {"attributes": span.attributes, "resource": {"attributes": {"service.name": "desk"}}}


def clickhouse(span):
    return {
        "Timestamp": iso(span.start, " ") + "000",
        "TraceId": span.trace.id,
        "SpanId": span.id,
        "ParentSpanId": span.parent or "",
        "SpanName": span.name,
        "ServiceName": "desk",
        "SpanAttributes": span.attributes,
        "Duration": str(span.end - span.start),
        "StatusCode": "Error" if span.error else "Unset",
        "StatusMessage": span.error or "",
        "Events.Name": [name for name, _ in span.events],
        "Events.Attributes": [fields for _, fields in span.events],
    }


ROWS = list(map(clickhouse, TRACE.spans))
LOG_RECORD = {"traceId": TRACE.id, "spanId": "01", "timeUnixNano": 1, "body": "hello"}

FORMS = {
    "any-agent": json.dumps({"spans": list(map(any_agent, TRACE.spans)), "final_output": "done"}),
    "CloudWatch": json.dumps([*map(cloudwatch, TRACE.spans), LOG_RECORD]),
    "CloudWatch events": json.dumps(
        {"events": [{"message": json.dumps(cloudwatch(s))} for s in TRACE.spans]}
    ),
    "ClickHouse lines": "\n".join(map(json.dumps, ROWS)),
    "ClickHouse, under a key": json.dumps({"session 1": ROWS, "result": []}),
    "ClickHouse, by columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "ClickHouse, compact": json.dumps(
        {"meta": [{"name": key} for key in ROWS[0]], "data": [[*row.values()] for row in ROWS]}
    ),
    "console": "".join(CONSOLE),
    "one line": PLAIN,
    "indented": PRETTY,
    "not indented": json.dumps(TRACE.request(), indent=0),
    "lines": "\n".join(LINES),
    "lines, backwards and twice": "\n".join(LINES[::-1] * 2),
    "CRLF and blank lines": "\r\n\r\n" + "\r\n  \r\n".join(LINES) + "\r\n",
    "no line breaks": "".join(LINES),
    "indented, then lines": f"{json.dumps(request(TRACE.spans[:1]), indent=1)}\n{LINES[1]}\n{LINES[2]}\n",
    "array": f"[{','.join(LINES)}]",
    "array, an item a line": "[\n" + ",\n".join(LINES) + "\n]",
    "array of resources": json.dumps(GROUPS),
    "beside logs and metrics": f'{{"resourceLogs":[]}}\n{PLAIN}\n{{"resourceMetrics":[]}}\n{{}}',
    "upper-case ids": with_ids(str.upper),
    "ids without leading zeros": with_ids(lambda digits: digits.lstrip("0")),
    "base64 ids": BASE64,
    "numbers for strings": re.sub(r'"(\d{1,19})"', r"\1", PLAIN),
    "protobuf's own JSON": json_format.MessageToJson(MESSAGE),
    "protobuf's field names": json_format.MessageToJson(MESSAGE, preserving_proto_field_name=True),
    "Jaeger v3": json.dumps({"result": TRACE.request()}),
    "Jaeger UI": json.dumps({"data": [jaeger_trace()], "errors": None}),
    "Jaeger, one trace": json.dumps(jaeger_trace()),
    "Tempo v1": BASE64.replace("resourceSpans", "batches").replace(
        "scopeSpans", "instrumentationLibrarySpans"
    ),
    "Tempo v2": f'{{"trace": {BASE64}, "metrics": {{}}}}',
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "byte-order marks of joined files": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "UTF-16": PLAIN.encode("utf-16"),
    "gzip": gzip.compress(PRETTY.encode()),
    "gzip, appended to": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES),
    "zstd": zstd.compress(PLAIN.encode()),
    "protobuf": PROTOBUF,
    "protobuf in gzip": gzip.compress(PROTOBUF),
    "framed protobuf": framed(PROTOBUF, PROTOBUF),
    "framed protobuf in zstd": framed(zstd.compress(PROTOBUF)),
    "framed JSON in zstd": framed(*(zstd.compress(line.encode()) for line in LINES)),
}


def saved(content, name="traces"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
