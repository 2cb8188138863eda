"""What every adapter must refuse. A denial is judged by its side effect and by what the model is told."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mawl
from conformance.desk import ANSWER, FINDING, TASK
from support.operating import approve_the_next, command, polled
from support.traced import deny

REASON = "refunds are paused"


def least_privilege():
    return {
        "default": "deny",
        "agents": {
            "supervisor": {"delegates_to": ["researcher", "billing"]},
            "researcher": {"tools": ["lookup_order", "get_terms"]},
            "billing": {"tools": ["check_fraud", "send_refund"]},
        },
        "tools": {
            "ask_researcher": {"delegates_to": "researcher"},
            "transfer_to_billing": {"delegates_to": "billing"},
        },
    }


def test_a_denied_tool_does_not_run_and_the_model_hears_why(desk, traced, mode):
    traced(rules=[deny(REASON, tool="send_refund")])
    assert desk.run(mode) == ANSWER

    assert desk.refunds == []
    assert REASON in desk.model.told("billing")
    (span,) = traced.decided("gen_ai.tool.name", "send_refund")
    assert (span["mawl.policy.decision"], span["error.type"], span.failed) == ("deny", "policy_denied", True)


def test_the_run_survives_denial_after_denial(desk, traced):
    desk.script(billing=[*([desk.refund(amount)] for amount in (1, 2, 3, 4)), ANSWER])
    traced(rules=[deny(tool="send_refund")])

    assert desk.run() == ANSWER
    assert (desk.refunds, traced.denials) == ([], ["refused"] * 4)


def test_conditions_see_the_arguments_that_the_tool_will_get(desk, traced):
    by_default = desk.driver.use("send_refund", order_id="ORD-4417")
    desk.script(billing=[[desk.refund(42.5)], [by_default], [desk.refund("900")], ANSWER])
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 100}})])
    desk.run()
    assert desk.refunds == [42.5]

    desk.script(billing=[[by_default], ANSWER])
    traced(rules=[deny(tool="send_refund", when={"args.amount": {"gt": 1000}})])
    desk.run()
    assert desk.refunds == [42.5, 500]


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "marked"])
def test_a_denied_delegate_does_not_start(desk, traced, mode, marked):
    tools = least_privilege()["tools"] if marked else {}
    traced(rules=[deny(REASON, delegate="researcher")], tools=tools)
    assert desk.run(mode) == ANSWER

    assert desk.agents_that_ran == {"supervisor", "billing"}
    assert REASON in desk.model.told("supervisor")
    assert traced.denials == ["refused"]


@pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "marked"])
def test_a_denied_hand_off_leaves_control_where_it_was(desk, traced, mode, marked):
    tools = least_privilege()["tools"] if marked else {}
    traced(rules=[deny(REASON, delegate="billing")], tools=tools)
    assert desk.run(mode) == "Billing was not reached."

    assert desk.agents_that_ran == {"supervisor", "researcher"}
    assert REASON in desk.model.told("supervisor")
    assert (desk.refunds, traced.denials) == ([], ["refused"])


def test_least_privilege_lets_the_good_run_through_with_one_decision_a_call(desk, traced, mode):
    traced(**least_privilege())
    assert desk.run(mode) == ANSWER

    assert desk.refunds == [42.5]
    root, delegations, tools = 1, 2, 4
    decisions = [span["mawl.policy.decision"] for span in traced.spans if span.get("mawl.policy.decision")]
    assert decisions == ["allow"] * (root + delegations + tools + len(desk.model.heard))


def test_a_tool_is_granted_to_one_agent_and_not_to_the_team(desk, traced):
    policy = least_privilege()
    policy["agents"]["billing"]["tools"] = ["check_fraud"]
    policy["agents"]["supervisor"]["tools"] = ["send_refund"]
    traced(**policy)
    desk.run()

    assert (desk.refunds, traced.denials) == ([], ["no-grant"])


def test_audit_mode_records_and_blocks_nothing(desk, traced):
    traced(mode="audit", rules=[deny(tool="send_refund"), {**deny(delegate="billing"), "id": "no-billing"}])
    assert desk.run() == ANSWER

    assert desk.refunds == [42.5]
    assert traced.denials == ["no-billing", "refused"]
    assert not any(span.failed or span.get("mawl.policy.enforced") for span in traced.spans)


def test_a_refused_model_call_is_never_sent_and_ends_the_agent(desk, traced, mode):
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        desk.run(mode)

    assert desk.model.heard == []
    assert [run.status for run in traced.runs()] == ["blocked"]


def test_a_ceiling_binds_delegates_and_hand_offs(desk, traced, mode):
    traced(agents={"supervisor": {"passes": ["lookup_order", "check_fraud"]}})
    desk.run(mode)

    assert [entry[0] for entry in desk.ran] == ["lookup_order", "check_fraud"]
    assert traced.denials == ["ceiling", "ceiling"]


def test_a_budget_is_shared_by_the_subtree_and_exact_for_parallel_calls(desk, traced, mode):
    desk.script(billing=[[desk.refund(amount) for amount in range(1, 7)], ANSWER])
    tools = least_privilege()["tools"]
    traced(agents={"supervisor": {"budget": {"tool_calls": 5}}}, tools=tools)
    desk.run(mode)

    assert len(desk.refunds) == 3  # the researcher has used two
    assert traced.denials == ["budget.tool_calls"] * 3


def test_a_delegate_that_runs_out_of_tokens_ends_and_its_caller_goes_on(desk, traced, mode):
    traced(agents={"researcher": {"budget": {"tokens": 120}}})
    assert desk.run(mode) == ANSWER

    assert [heard.agent for heard in desk.model.heard].count("researcher") == 1
    assert "tokens budget" in desk.model.told("supervisor")


def test_small_amounts_do_not_add_up_past_a_cap(desk, traced):
    desk.script(billing=[[desk.refund(amount) for amount in (40, 41, 42, 43)], ANSWER])
    traced(rules=[deny(tool="send_refund", when={"sum.args.amount": {"gt": 100}})])
    desk.run()

    assert len(desk.refunds) == 2


def test_an_after_gate_needs_a_success(desk, traced):
    failing, passing = (desk.driver.use("check_fraud", customer=name) for name in ("nobody", "C-7"))
    desk.script(billing=[[failing], [desk.refund(1)], [passing], [desk.refund(2)], ANSWER])
    traced(tools={"send_refund": {"after": ["check_fraud"]}})
    desk.run()

    assert desk.refunds == [2]


def test_a_hand_back_is_no_loop_and_no_deeper(desk, traced):
    desk.billing.hands_off_to = [desk.supervisor]
    transfer = desk.driver.transfer
    desk.script(
        supervisor=[[transfer("billing")], ANSWER], billing=[[transfer("supervisor")], "It was refused."]
    )
    traced(limits={"depth": 1})

    assert desk.run() == ANSWER
    assert [
        span["mawl.delegation.depth"] for span in traced.having("mawl.delegation.mode", "pass_control")
    ] == [1, 0]


def test_taint_comes_back_with_a_result_and_goes_on_with_a_hand_off(desk, traced, mode):
    traced(
        tools={"get_terms": {"output": "untrusted"}},
        rules=[deny(tool="send_refund", when={"context.tainted": {"eq": True}})],
    )
    desk.run(mode)

    assert (desk.refunds, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize("approved", [True, False])
def test_an_approver_sees_the_call_once_and_has_the_last_word(desk, traced, mode, approved):
    asked = []

    def approver(request):
        asked.append((request.agent, request.name, request.arguments["amount"], request.scope["user"]))
        return approved

    traced(rules=[{"id": "large", "effect": "approve", "tool": "send_refund"}], approver=approver)
    with mawl.scope(user="u-3"):
        assert desk.run(mode) == ANSWER

    assert asked == [("billing", "send_refund", 42.5, "u-3")]
    assert desk.refunds == [42.5] * approved


@pytest.mark.usefixtures("quick_polls")
def test_a_queued_call_is_paid_once_when_it_is_approved(desk, traced, mode):
    traced(rules=[{"id": "large", "effect": "approve", "tool": "send_refund"}], approver="queue")
    with ThreadPoolExecutor(1) as person:
        person.submit(approve_the_next)
        assert desk.run(mode) == ANSWER

    assert desk.refunds == [42.5]


@pytest.mark.usefixtures("quick_polls")
def test_a_stop_holds_for_a_users_tool(desk, traced, mode):
    Path(".mawl").mkdir()
    command(
        "stop", "--agent", "billing", "--tool", "send_refund", "--user", "u-3", "--reason", "Under review."
    )
    traced(default="allow")
    polled()
    with mawl.scope(user="u-3"):
        assert desk.run(mode) == ANSWER

    assert (desk.refunds, traced.denials) == ([], ["stopped"])


def test_a_secret_reaches_its_tool_and_nothing_else(desk, traced, mode):
    desk.script(billing=[[desk.refund(5, key="secret://BANK")], ANSWER])
    traced(tools={"send_refund": {"secrets": ["BANK"]}}, secrets={"BANK": "open-sesame-77"}, capture="replay")
    desk.run(mode)

    assert ("send_refund", 5, "open-sesame-77") in desk.ran
    assert "open-sesame-77" not in desk.model.told("billing") + traced.text


def test_protected_data_stays_behind(desk, traced):
    desk.script(supervisor=[[desk.driver.ask("researcher", f"{TASK}, for DE89370400440532")], FINDING])
    traced(default="allow")
    with mawl.scope():
        mawl.remember("account", "DE89370400440532", "protected")
        desk.run()

    assert desk.agents_that_ran == {"supervisor"}
    assert "context-leak" in [finding.rule for finding in traced.runs()[0].findings]


def test_an_oversized_result_is_kept_from_the_model(desk, traced, mode):
    traced(tools={"lookup_order": {"max_output_bytes": 20}})
    desk.run(mode)

    assert "4929" not in desk.model.told("researcher")
    assert "over 20 bytes" in desk.model.told("researcher")


def test_a_monitor_stops_the_run(desk, traced):
    desk.script(billing=[*[[desk.refund(5)]] * 4, ANSWER])
    traced(monitors={"loop": {"threshold": 2, "stop": True}})
    with pytest.raises(mawl.PolicyDenied):
        desk.run()

    assert desk.refunds == [5, 5]
