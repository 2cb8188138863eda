"""From a refusal in an app to a counter in the Collector, and on to the webhook."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import mawl
from mawl.state import Address
from stack import desk
from stack.programs import CONFIG, HERE, ROOT, alertmanager_config, eventually, http
from support.command import python
from support.enforcing import policy
from support.held import Holder
from support.receivers import parse_json
from support.redis_servers import RedisServer
from support.spans import Trace, pairs

pytestmark = pytest.mark.stack

REFUSED = ("denial", "no grant", "ceiling", "budget", "repeats", "loop", "refused")
DENIED = {"mawl.policy.decision": "deny", "mawl.policy.enforced": True}


def test_the_guide_leads_to_a_trace_in_jaeger_and_an_alert(stack, jaeger):
    collector = stack.collector(jaeger.otlp)
    _, webhook = stack.alerting(collector)
    guide = (ROOT / "docs/production.md").read_text()
    for name, text in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```$', guide, re.MULTILINE | re.DOTALL):
        Path(name).write_text(text.replace("http://127.0.0.1:4318", collector.url))
    assert collector.url in Path("app.py").read_text()

    def refund(amount):
        return python("app.py", amount, env={"OTEL_SERVICE_NAME": "refunds", "NO_PROXY": "127.0.0.1"})

    refund(20)
    denied = refund(500)

    assert Path("ledger.txt").read_text() == "A-1001 20.0\n"
    [trace_id] = set(re.findall(r"trace_id\W+([0-9a-f]{32})", denied.stderr))
    span = eventually(lambda: next((s for s in jaeger.spans(trace_id) if "send_refund" in s["name"]), None))
    decision = {
        "mawl.policy.decision": "deny",
        "mawl.policy.rule": "refund-cap",
        "mawl.policy.enforced": True,
    }
    assert all(pair in span["attributes"] for pair in pairs(decision))
    tags = json.dumps({"mawl.policy.decision": "deny"})
    searched = jaeger.get("/api/traces", service="refunds", tags=tags).json()["data"]  # as its web page does
    assert [trace["traceID"].zfill(32) for trace in searched] == [trace_id]
    [alert] = eventually(lambda: list(webhook.alerts))
    assert webhook.firing("alertname", "service", "rule") == {("MawlDenied", "refunds", "refund-cap")}
    assert alert["annotations"]["summary"] == "refunds: 1 denied by refund-cap in five minutes"
    assert alert["annotations"]["summary"] in guide


def test_the_first_refusal_of_each_kind_reaches_the_webhook(stack, sink):
    collector = stack.collector(sink.at)
    _, webhook = stack.alerting(collector)
    expected = set()

    def expect(*alerts):
        expected.update(alerts)
        eventually(lambda: webhook.firing("alertname", "rule") >= expected)
        assert webhook.firing("alertname", "rule") == expected

    desk.play(collector, "fine", "approved", "denial")
    expect(("MawlDenied", "refund-cap"))
    desk.play(collector, "gift")
    expect(("MawlDenied", "no-gifts"))
    desk.play(collector, *REFUSED)
    expect(
        ("MawlEscalation", "no-grant"),
        ("MawlEscalation", "ceiling"),
        ("MawlBudgetExhausted", "budget.tool_calls"),
        ("MawlLoop", "limit.repeats"),
        ("MawlLoop", "loop"),
        ("MawlApprovalRefused", "ask-first"),
    )
    desk.play(collector, "denial", "repeats", mode="audit", monitors={"loop": {}})
    expect(("MawlWouldDeny", "refund-cap"), ("MawlMonitorAlarm", None))


def test_a_state_store_that_goes_away_alerts_from_the_app_and_from_the_server(stack, sink):
    collector, redis = stack.collector(sink.at), stack.enter_context(RedisServer())
    prometheus, webhook = stack.alerting(collector, stack.serve("--state-url", redis.url))
    rules = "rules: [{id: cap, effect: deny, tool: send_refund, per: all, when: {count: {gt: 9}}}]"
    desk.effects.clear()
    with mawl.instrument(policy(f"default: allow\n{rules}"), endpoint=collector.url, state_url=redis.url):
        desk.send_refund(1)
        assert [series["value"][1] for series in prometheus.query("mawl_state_up")] == ["1"]
        redis.stop()
        with pytest.raises(mawl.PolicyDenied):
            desk.send_refund(2)
        assert mawl.flush()

    assert desk.effects == [("send_refund", 1)]
    expected = {("MawlStateUnavailable", "state.unavailable"), ("MawlStateStoreDown", None)}
    eventually(lambda: webhook.firing("alertname", "rule") == expected)


def test_a_call_that_has_waited_two_minutes_alerts(stack, sink):
    url = f"sqlite:///{stack.folder}/state.db"
    holder = stack.enter_context(Holder(Address.parse(url)))
    prometheus, webhook = stack.alerting(stack.collector(sink.at), stack.serve("--state-url", url))
    holder.hold({})
    eventually(lambda: prometheus.query("mawl_approvals_waiting == 1"))
    assert prometheus.query("ALERTS") == []
    holder.hold({}, waited=118)

    [alert] = eventually(lambda: list(webhook.alerts))
    assert alert["labels"]["alertname"] == "MawlApprovalWaiting"
    assert re.fullmatch(r"A call has waited 2m \d+s for approval", alert["annotations"]["summary"])


def test_each_decision_counts_once_and_before_sampling(stack, sink):
    collector = stack.collector(sink.at, "sample.yaml", SAMPLE_PERCENT="0")
    desk.play(collector, "fine", "failure", "approved", *REFUSED, "denial")
    assert desk.effects == [
        ("send_refund", 20),
        ("look_up", 13),
        ("close_account", 2),
        *[("reprint", 0), ("reprint", 1)],
        *[("look_up", 7)] * 3,
    ]
    # Each refusal ended the agents above it, which a count by error.type would take for more denials.
    assert Path("own.jsonl").read_text().count('"policy_denied"') == 3 * 8
    desk.play(collector, "denial", "refused", "no grant", mode="audit")
    assert desk.effects == [("send_refund", 500), ("close_account", 1), ("shred", 0)]

    expected = {
        ("desk", "denied", "rule", "refund-cap"): 2,
        ("desk", "denied", "escalation", "ceiling"): 1,
        ("desk", "denied", "budget", "budget.tool_calls"): 1,
        ("desk", "denied", "loop", "limit.repeats"): 1,
        ("desk", "denied", "loop", "loop"): 1,
        ("desk", "approval_refused", "rule", "ask-first"): 1,
        ("desk", "would_deny", "rule", "refund-cap"): 1,
        ("desk", "would_ask", "rule", "ask-first"): 1,
        ("desk", "would_deny", "escalation", "no-grant"): 1,
        ("desk", "denied", "escalation", "no-grant"): 1,
    }
    collector.comes_to(expected, "policy", "outcome", "cause", "rule")


def test_an_alarm_counts_though_its_call_was_allowed(stack, sink):
    collector = stack.collector(sink.at)
    desk.play(collector, "failure", "budget", monitors={"tool_abuse": {"threshold": 1}})
    collector.comes_to({("tool_abuse",): 1}, "monitor", metric="mawl_alarms_total")
    collector.comes_to({("budget.tool_calls",): 1}, "rule")


def test_late_and_sampled_spans_count_once_each(stack, sink):
    collector = stack.collector(sink.at)
    for sent, start in enumerate((2 * 10**18, 10**18, 10**18, 1), 1):
        trace = Trace(start=start)
        trace.tool("pay", extra={**DENIED, "mawl.policy.rule": "cap"})
        request = parse_json(json.dumps(trace.request()))
        request.resource_spans[0].scope_spans[0].spans[0].trace_state = "ot=th:c"  # one in four
        collector.send(request)
        collector.comes_to({("cap",): sent}, "rule")


def test_a_backend_that_is_down_stops_no_alert_and_doubles_none(stack, sink):
    sink.answer = lambda spans: sink.AWAY
    full = "exporters.otlp_http/jaeger.sending_queue={queue_size: 1, num_consumers: 1}"
    collector = stack.collector(sink.at, settings=[full])
    for sent in range(1, 5):
        desk.play(collector, "denial")
        collector.comes_to({("refund-cap",): sent}, "rule")
    assert "queue is full" in collector.log


def denials(services_and_rules):
    request = ExportTraceServiceRequest()
    for service, rule in services_and_rules:
        trace = Trace()
        alarm = "mawl.monitor", {"mawl.monitor.name": rule}
        trace.tool(f"made up {trace.id}", extra={**DENIED, "mawl.policy.rule": rule}, events=[alarm])
        [origin] = trace.request()["resourceSpans"]
        origin["resource"] = {"attributes": pairs({"service.name": service, "host.name": trace.id})}
        request.MergeFrom(parse_json(json.dumps({"resourceSpans": [origin]})))
    return request


def test_odd_values_make_tidy_labels(stack, sink):
    collector = stack.collector(sink.at)
    odd = ["x" * 100_000, "é" * 99, 'a"b\\c\nd\0', "", 7, ["a"], {"a": "b" * 5000}, None]
    collector.send(denials((value, value) for value in odd))
    not_utf8 = denials([("desk", "bad??")]).SerializeToString().replace(b"bad??", b"bad\xff\xfe")
    http.post(f"{collector.url}/v1/traces", not_utf8, headers={"Content-Type": "application/x-protobuf"})

    tidy = {(label, label): 1 for label in ("x" * 100, "é" * 50, 'a"b\\c_d_', "_")}
    collector.comes_to({**tidy, ("unknown", "unknown"): 4, ("desk", "bad__"): 1}, "service", "rule")
    collector.comes_to({("other",): 9}, "monitor", metric="mawl_alarms_total")


def test_a_flood_of_names_is_bounded_and_loses_no_count(stack, sink):
    collector = stack.collector(sink.at)
    _, webhook = stack.alerting(collector)
    desk.play(collector, "denial")
    collector.send(denials((f"service {n}", f"rule {n}") for n in range(3000)))
    desk.play(collector, "denial")

    collector.comes_to({(None,): 1001, ("true",): 2001}, "otel_metric_overflow")
    assert collector.counts("rule")["refund-cap",] == 2
    page = http.get(f"http://{collector.metrics}/metrics").text
    assert sum(not line.startswith("#") for line in page.splitlines()) == 2 * 1001
    eventually(lambda: ("MawlTooManySeries",) in webhook.firing("alertname"))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_own_tests():
    run("promtool", "check", "config", CONFIG / "prometheus/prometheus.yaml")
    run("promtool", "test", "rules", HERE / "rules.yaml")


def test_alertmanager_accepts_its_file():
    Path("alertmanager.yaml").write_text(alertmanager_config("http://127.0.0.1:1/never-called"))
    run("amtool", "check-config", "alertmanager.yaml")
