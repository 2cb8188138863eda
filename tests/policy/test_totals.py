"""Sums, counts and budgets with `per`, `within` and `resets`, judged by which calls really ran."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pytest

import mawl
from mawl.gate import path
from mawl.gate.calls import ModelCall, Outcome, ToolCall, Usage

HOUR, DAY = 3600, 86400
PRICES = "prices: {small: {input: 1000, output: 1000}}\n"  # a dollar for a thousand tokens


def cap(keys="", tool="pay", when="sum.args.amount: {gt: 100}", id="cap", effect="deny"):
    return f"{{id: {id}, effect: {effect}, tool: {tool}, when: {{{when}}}, {keys}}}"


def rules(*written):
    return f"rules: [{', '.join(written)}]"


def budget(written):
    return f"agents: {{clerk: {{budget: {written}}}}}"


class Model(ModelCall):
    def given(self):
        return [{"role": "user", "parts": [{"type": "text", "content": "word " * 500}]}]

    def read(self, tokens):
        return Outcome("said", usage=None if tokens is None else Usage(tokens, 0))


def asks(tokens, model="small", meanwhile=str):
    """Whether the model was called."""
    called = []
    with suppress(mawl.PolicyDenied, asyncio.CancelledError):
        path.run(Model(model), lambda: (called.append(model), meanwhile(), tokens)[-1])
    return bool(called)


class TestWhoseTotal:
    def test_without_per_it_is_the_conversation_s_or_else_the_run_s(self, desk):
        desk.enforce(rules(cap()))
        assert [desk.pays(60) for _ in range(2)] == [True, True]
        assert [desk.pays(60, conversation=name) for name in "aab"] == [True, False, True]
        turn = partial(desk.call, "pay", amount=60)
        assert [desk.agent(turn, thread=name) for name in "aab"] == [True, False, True]

    def test_per_run_starts_again_at_each_turn(self, desk):
        desk.enforce(rules(cap("per: run")))
        for _ in range(2):
            with mawl.scope(conversation="a"):
                assert [desk.call("pay", amount=60) for _ in range(2)] == [True, False]

    @pytest.mark.parametrize("per", ["conversation", "context.conversation"])
    def test_per_conversation_needs_one(self, desk, per):
        desk.enforce(rules(cap(f"per: {per}")))
        assert not desk.pays(1)
        assert [desk.pays(60, conversation=name) for name in "aab"] == [True, False, True]
        turn = partial(desk.call, "pay", amount=60)
        assert [desk.agent(turn, thread=name) for name in "ccd"] == [True, False, True]

    @pytest.mark.parametrize("per", ["all", "context.user", "conversation", "args.amount"])
    def test_tenants_share_nothing(self, desk, per):
        desk.enforce(rules(cap(f"per: {per}")))
        paid = [desk.pays(60, tenant=name, user="ann", conversation="c") for name in ("a", "b", None, "a")]
        assert paid == [True, True, True, False]

    def test_a_user_s_follows_her_and_a_call_with_no_user_is_refused(self, desk):
        desk.enforce(rules(cap("per: context.user")))
        assert desk.pays(60, user="ann", conversation="a")
        assert not desk.pays(60, user="ann", conversation="b")
        assert desk.pays(60, user="Ann")
        assert not desk.pays(1)

    def test_an_undecided_total_grants_nothing(self, desk):
        allowing = cap("per: context.user", when="sum.args.amount: {lte: 100}", effect="allow")
        desk.enforce("agents: {app: {tools: []}}\n" + rules(allowing))
        assert [desk.pays(60, user=user) for user in ("ann", "ann", None)] == [True, False, False]

    def test_several_paths_make_one_total_for_each_combination(self, desk):
        desk.enforce(rules(cap("per: [context.user, context.team]")))
        pairs = [("a", "bc"), ("ab", "c"), ("bc", "a"), ("a", "bc")]
        assert [desk.pays(60, user=user, team=team) for user, team in pairs] == [True, True, True, False]

    @pytest.mark.parametrize(
        ("first", "second"),
        [
            ("A-1", " a-1\n"),
            (4417, "4417"),
            (4417, 4417.0),
            (4417, Decimal("4417.00")),
            ("caf\u00e9", "CAFE\u0301"),
            ("stra\u00dfe", "STRASSE"),
            ("a1", "\uff21\uff11"),
        ],
    )
    def test_another_spelling_of_an_argument_gets_no_new_total(self, desk, first, second):
        desk.enforce(rules(cap("per: args.order")))
        paid = [desk.call("pay", order=order, amount=60) for order in (first, second, "other")]
        assert paid == [True, False, True]

    @pytest.mark.parametrize("order", [["A-1"], {"id": "A-1"}, None, float("nan")])
    def test_an_argument_that_is_no_single_value_is_undecided(self, desk, order):
        desk.enforce(rules(cap("per: args.order")))
        assert not desk.call("pay", order=order, amount=1)


class TestWhatIsAddedUp:
    @pytest.mark.parametrize("tools", ["[pay, pay_credit]", "'pay*'", "[pay, 'pay*']"])
    @pytest.mark.parametrize("keys", ["", "per: all, within: 1h"])
    def test_each_tool_that_the_rule_names_once(self, desk, tools, keys):
        desk.enforce(rules(cap(keys, tools)))
        calls = [("pay", 50), ("quote", 500), ("pay_credit", 51), ("pay_credit", 50), ("pay", 1)]
        paid = [desk.pays(amount, name, conversation="c") for name, amount in calls]
        assert paid == [True, True, False, True, False]

    def test_a_sum_has_every_agent_s_calls_whatever_the_other_conditions_say(self, desk):
        desk.enforce(
            rules(cap("per: all, agent: clerk", when="sum.args.amount: {gt: 100}, args.to: {eq: x}"))
        )
        assert desk.agent(partial(desk.call, "pay", amount=50, to="x"), "boss")
        assert desk.agent(partial(desk.call, "pay", amount=50, to="y"))
        assert not desk.agent(partial(desk.call, "pay", amount=1, to="x"))

    def test_a_count_has_this_call_and_only_the_agents_that_the_rule_names(self, desk):
        desk.enforce(rules(cap("per: all, agent: 'clerk*'", "[pay, mail]", "count: {gt: 2}")))
        calls = [("boss", "pay"), ("clerk", "pay"), ("clerk2", "mail"), ("clerk", "mail"), ("boss", "pay")]
        ran = [desk.agent(partial(desk.call, tool), agent) for agent, tool in calls]
        assert ran == [True, True, True, False, True]

    def test_failed_calls_count_and_refused_ones_do_not(self, desk):
        desk.enforce(rules(cap("per: all"), cap(when="args.amount: {eq: 13}", id="unlucky")))
        assert desk.call("pay", amount=60, returns=OSError())
        assert [desk.pays(amount) for amount in (41, 13, 40, 1)] == [False, False, True, False]

    def test_a_negative_amount_makes_no_room_and_cents_add_up_exactly(self, desk):
        desk.enforce(rules(cap("per: all, within: 1h", when="sum.args.amount: {gt: 0.3}")))
        assert [desk.pays(amount) for amount in (0.1, -50, 0.2, 0.01)] == [True, True, True, False]

    def test_a_call_in_flight_counts(self, desk):
        desk.enforce(rules(cap("per: all")))
        assert mawl.tool(name="pay")(lambda amount: desk.pays(amount))(60) is False

    def test_two_rules_on_one_total_charge_it_once(self, desk):
        hourly, daily = cap("per: all, within: 1h"), cap("per: all, within: 1d", id="daily")
        desk.enforce(rules(hourly, daily, cap("per: all, within: 60m", id="again")))
        assert [desk.pays(50) for _ in range(3)] == [True, True, False]

    def test_an_approved_call_counts_and_one_that_was_turned_down_does_not(self, desk):
        asking = cap("per: all", when="sum.args.amount: {gt: 10}", id="ask", effect="approve")
        desk.enforce(rules(cap("per: all"), asking), approver=lambda held: held.arguments["amount"] != 70)
        assert [desk.pays(amount) for amount in (70, 60, 41, 40)] == [False, True, False, True]

    def test_a_total_that_filled_up_during_an_approval_refuses_the_call(self, desk):
        asking = cap(when="args.amount: {eq: 70}", id="ask", effect="approve")
        desk.enforce(rules(cap("per: all"), asking), approver=lambda _: desk.pays(60))
        desk.pays(70)
        assert desk.ran == [("pay", {"amount": 60})]

    @pytest.mark.parametrize("subject", ["delegate", "model", "mcp"])
    def test_delegates_models_and_servers_are_counted_too(self, desk, subject):
        def serves(name):
            with suppress(mawl.PolicyDenied):
                return path.run(ToolCall("read", {}, server=name), lambda: True)
            return False

        calls = {"delegate": partial(desk.agent, lambda: True), "model": partial(asks, 1), "mcp": serves}
        desk.enforce(
            "mcp_servers: {a: {command: a}, b: {command: b}, c: {command: c}}\n"
            + rules(f"{{id: r, effect: deny, {subject}: [a, b], per: all, when: {{count: {{gt: 2}}}}}}")
        )
        assert [calls[subject](name) for name in "acbac"] == [True, True, True, False, True]

    def test_an_audit_refuses_nothing(self, desk):
        desk.enforce("mode: audit\n" + rules(cap("per: context.user, within: 1h")))
        assert [desk.pays(60, user=user) for user in ("ann", "ann", None)] == [True] * 3


class TestWindows:
    def test_each_amount_leaves_a_sliding_window_at_its_own_time(self, desk):
        desk.enforce(rules(cap("per: all, within: 24h")))
        start = desk.now
        calls = [(0, 60), (HOUR, 40), (DAY - 1, 1), (DAY + 1, 61), (DAY + 1, 60), (DAY + HOUR + 1, 40)]
        paid = []
        for offset, amount in calls:
            desk.now = start + offset
            paid.append(desk.pays(amount))
        assert paid == [True, True, False, False, True, True]

    def test_a_busy_window_never_frees_up_early_and_at_most_a_hundredth_late(self, desk):
        desk.enforce(rules(cap("per: all, within: 1000s", when="sum.args.amount: {gt: 200}")))
        start = desk.now
        for second in range(200):
            desk.now = start + second
            assert desk.pays(1)
        desk.now = start + 1099.5
        assert not desk.pays(101)
        assert desk.pays(90)

    @pytest.mark.parametrize(
        ("resets", "zone", "first", "following"),
        [
            ("daily", "UTC", "2030-01-15T00:00Z", "2030-01-16T00:00Z"),
            ("daily", "Asia/Kolkata", "2030-01-15T00:00+05:30", "2030-01-16T00:00+05:30"),
            ("daily", "Europe/Paris", "2030-03-31T00:00+01:00", "2030-04-01T00:00+02:00"),  # 23 hours
            ("daily", "Europe/Paris", "2030-10-27T00:00+02:00", "2030-10-28T00:00+01:00"),  # 25 hours
            ("daily", "America/Sao_Paulo", "2018-11-04T01:00-02:00", "2018-11-05T00:00-02:00"),  # no midnight
            ("daily", "America/Havana", "2018-11-04T00:00-04:00", "2018-11-05T00:00-05:00"),  # two of them
            ("weekly", "America/New_York", "2030-10-28T00:00-04:00", "2030-11-04T00:00-05:00"),  # Mondays
            ("monthly", "UTC", "2032-02-01T00:00Z", "2032-03-01T00:00Z"),
            ("monthly", "Europe/Paris", "2030-10-01T00:00+02:00", "2030-11-01T00:00+01:00"),
            ("monthly", "Asia/Tokyo", "2030-12-01T00:00+09:00", "2031-01-01T00:00+09:00"),
        ],
    )
    def test_a_calendar_window_runs_from_one_local_midnight_to_another(
        self, desk, resets, zone, first, following
    ):
        desk.enforce(f"timezone: {zone}\n" + rules(cap(f"per: all, resets: {resets}")))
        paid = []
        for boundary in first, following:
            desk.set_time(boundary)
            desk.now -= 1
            paid.append(desk.pays(60))
            desk.now += 1
            paid.append(desk.pays(60))
        assert paid == [True, True, False, True]

    def test_a_total_with_no_window_outlasts_a_year(self, desk):
        desk.enforce(rules(cap("per: all")))
        assert desk.pays(60)
        desk.now += 400 * DAY
        assert not desk.pays(60)

    def test_a_clock_that_is_behind_still_sees_what_was_paid(self, desk):
        desk.enforce(rules(cap("per: all, within: 1h")))
        assert desk.pays(60)
        desk.now -= 30
        assert not desk.pays(60)


class TestEditingARule:
    DAILY = "per: [context.user, context.team], within: 24h"

    @pytest.mark.parametrize(
        "edited",
        [
            rules(cap(DAILY, id="renamed")) + "\nname: other",
            rules(cap(DAILY, when="sum.args.amount: {gte: 110}, args.amount: {gt: 0}")),
            rules(cap(DAILY, effect="approve")),
            rules(cap(DAILY, "[credit, pay]")),
            rules(cap(DAILY, "'p*'")),
            rules(cap("per: [context.team, context.user], within: 1d")),
            rules(cap(DAILY.replace("24h", "12h"))),
            rules(cap(DAILY.replace("24h", "7d"))),
            rules(cap(DAILY.replace("within: 24h", "resets: daily"))),
            rules(cap(DAILY.replace(", within: 24h", ""))),
        ],
    )
    def test_forgets_nothing(self, desk, edited):
        desk.enforce(rules(cap(self.DAILY)))
        assert desk.pays(60, user="ann", team="a")
        desk.now += HOUR
        desk.enforce(edited)
        assert [desk.pays(amount, user="ann", team="a") for amount in (60, 40)] == [False, True]

    def test_nor_does_a_change_of_time_zone(self, desk):
        for zone, expected in ("UTC", True), ("Europe/Paris", False):
            desk.enforce(f"timezone: {zone}\n" + rules(cap("per: all, resets: daily")))
            assert desk.pays(60) is expected

    def test_a_rule_that_is_split_keeps_each_tool_s_share(self, desk):
        desk.enforce(rules(cap("per: all", "[pay, credit]")))
        assert [desk.pays(70), desk.pays(30, "credit")] == [True, True]
        desk.enforce(rules(cap("per: all"), cap("per: all", "credit", id="other")))
        assert [desk.pays(31), desk.pays(70, "credit")] == [False, True]

    def test_a_budget_that_is_raised_keeps_what_was_spent(self, desk):
        work = partial(desk.call, "pay")
        desk.enforce(budget("{tool_calls: 1, per: all, resets: daily}"))
        assert desk.agent(work)
        desk.enforce(budget("[{tokens: 9}, {tool_calls: 2, per: all, resets: daily}]"))
        assert [desk.agent(work) for _ in range(2)] == [True, False]


class TestBudgets:
    def test_without_per_it_spans_a_scope_s_conversation_and_not_a_framework_s(self, desk):
        desk.enforce(budget("{tool_calls: 1}"))
        work = partial(desk.call, "pay")
        assert [desk.agent(work, conversation="a") for _ in range(2)] == [True, False]
        assert [desk.agent(work, thread="b") for _ in range(2)] == [True, True]

    def test_per_conversation_spans_a_framework_s_and_refuses_a_call_in_none(self, desk):
        desk.enforce(budget("{tool_calls: 1, per: conversation}"))
        work = partial(desk.call, "pay")
        assert [desk.agent(work, thread=name) for name in ("a", "a", "b", None)] == [True, False, True, False]

    def test_each_in_a_list_holds_and_covers_the_agents_below(self, desk):
        desk.enforce(budget("[{tool_calls: 2, per: run}, {tool_calls: 3, per: context.user, resets: daily}]"))

        def work():
            return sum(desk.agent(partial(desk.call, "pay"), "helper") for _ in range(3))

        assert [desk.agent(work, user=user) for user in ("ann", "ann", "bo", None)] == [2, 1, 2, 0]
        desk.now += DAY
        assert desk.agent(work, user="ann") == 2

    def test_per_argument(self, desk):
        desk.enforce(budget("{tool_calls: 1, per: args.order}"))
        ran = [desk.agent(partial(desk.call, "pay", order=order)) for order in (1, "1", 2, None)]
        assert ran == [True, False, True, False]

    @pytest.mark.parametrize("amount", ["tokens: 5000", "cost_usd: 5", "model_calls: 2"])
    def test_a_user_s_monthly_spending_on_models(self, desk, amount):
        desk.enforce(PRICES + budget(f"{{{amount}, per: context.user, resets: monthly}}"))
        work = partial(asks, 3000)
        assert [desk.agent(work, user=user) for user in "aaab"] == [True, True, False, True]
        desk.set_time("2030-02-01T00:00Z")
        assert desk.agent(work, user="a")

    def test_a_model_with_no_price_is_refused_before_it_costs_anything(self, desk):
        desk.enforce(PRICES + budget("{cost_usd: 5, per: all}"))
        assert [desk.agent(partial(asks, 1, model)) for model in ("unheard-of", "small")] == [False, True]

    @pytest.mark.parametrize("amount", ["tokens: 100", "cost_usd: 0.1"])
    def test_a_model_call_holds_an_estimate_until_its_usage_is_known(self, desk, amount):
        desk.enforce(PRICES + budget(f"{{{amount}, per: all, within: 1h}}"))
        beside = []
        assert desk.agent(partial(asks, 1, meanwhile=lambda: beside.append(asks(1, "small"))))
        assert desk.agent(partial(asks, 1))

    @pytest.mark.parametrize("cancelled", [True, False])
    def test_a_call_with_no_usage_is_charged_its_estimate_and_blocks_nothing_else(self, desk, cancelled):
        def meanwhile():
            if cancelled:
                raise asyncio.CancelledError

        work = partial(asks, None, meanwhile=meanwhile)
        desk.enforce(budget("{tokens: 100000, per: all}"))
        assert [desk.agent(work) for _ in range(2)] == [True, True]
        desk.enforce(budget("{tokens: 100, per: all}"))
        assert not desk.agent(work)

    @pytest.mark.parametrize("per", ["", "per: all"])
    def test_time_is_charged_but_not_while_an_approver_thinks(self, desk, per):
        def approve(_):
            desk.now += 100
            return True

        def work():
            ran = [desk.call("pay"), desk.call("read")]
            desk.now += 100
            return [*ran, desk.call("read")]

        asking = rules("{id: ask, effect: approve, tool: pay}")
        desk.enforce(f"{budget(f'{{seconds: 60, {per}}}')}\n{asking}", approver=approve)
        assert desk.agent(work) == [True, True, False]

    def test_time_adds_up_over_a_user_s_runs_and_not_between_them(self, desk):
        def work():
            desk.now += 25
            return desk.call("read")

        desk.enforce(budget("{seconds: 60, per: context.user, resets: daily}"))
        ran = []
        for _ in range(3):
            ran.append(desk.agent(work, user="ann"))
            desk.now += HOUR
        assert ran == [True, True, False]


def test_a_denial_says_the_total_and_when_it_frees_up(desk):
    desk.enforce(rules(cap("per: all, resets: daily")))
    assert desk.pays(70)
    with pytest.raises(mawl.PolicyDenied, match=r"70.*2030-01-16"):
        mawl.tool(name="pay")(lambda amount: None)(45)
