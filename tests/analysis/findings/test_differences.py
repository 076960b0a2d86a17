"""`why` sets failed runs against the others."""

import math
import random

import differences as simulation
import pytest
import shop
from providers import Provider, call, say

from runback import analysis, tracer
from runback.analysis.findings.association import Counts, p_value, threshold
from runback.runs.records import CallPattern, Expectations, Label
from runback.store import import_files


def support(orders, *, name="support", conversation=None, tags=None):
    """One run for each (currency, total). Every run reads a long policy, which makes its context jump."""
    order, turns = {}, []
    tools = [
        tracer.Tool(lambda: order, name="get_order"),
        tracer.Tool(lambda: "x" * 4000, name="policy"),
        tracer.Tool(lambda amount: "done", name="refund"),
    ]
    agent = shop.agent(Provider(lambda _: turns.pop(0)), "openai", tools=tools, name=name)
    run_ids = []
    for currency, total in orders:
        order = {"currency": currency, "total": total}
        last = say("Refunded.", tokens=(1500, 10))
        amount = total * 100 if currency == "JPY" else total
        turns += [call("get_order"), call("refund", amount=amount), call("policy"), last]
        run_ids.append(agent.run("Refund it.", conversation=conversation, tags=tags).run_id)
    return run_ids


def fail(store, run_ids):
    store.add_labels([Label(run=run_id, name="amount", given_by="check", passed=False) for run_id in run_ids])


def features(**conditions):
    return [difference.feature for difference in analysis.contrast(**conditions).differences]


@pytest.fixture
def wrong_in_yen(store):
    support([("EUR", 20 + n) for n in range(16)] + [("USD", 40 + n) for n in range(16)])
    failed = support([("JPY", 30 + n) for n in range(8)])
    fail(store, failed)
    return failed


def test_the_cause_comes_before_its_symptom_and_an_ordinary_finding_is_called_so(wrong_in_yen, cli):
    report = cli("why", "--failed", "--json").json

    first, second = report["differences"][:2]
    assert (first["feature"], first["failed_share"], first["other_share"]) == (
        'get_order result currency = "JPY"',
        1,
        0,
    )
    assert second["feature"].startswith("refund argument amount ≥")
    assert [(group["kind"], group["share"], group["other_share"]) for group in report["groups"]] == [
        ("token_jump", 1, 1)
    ]
    assert "about as common" in cli("why").stdout
    assert "100% of the runs that did not fail" in cli("why", wrong_in_yen[0]).stdout


def test_runs_of_another_name_or_outside_the_selection_are_no_baseline(store):
    support([("EUR", 20)] * 10, name="billing")
    support([("USD", 20)] * 10, tags={"region": "us"})
    support([("JPY", 20)] * 10, tags={"region": "jp"})
    fail(store, support([("JPY", 20)] * 10, tags={"region": "jp"}))

    assert analysis.contrast().others == 20
    assert features(tags={"region": "jp"}) == []


def short_runs(number, name):
    agent = shop.agent(Provider(lambda _: say("Hello.")), "openai", name=name)
    return [agent.run("Hi.").run_id for _ in range(number)]


def test_one_agents_habit_is_ordinary_however_many_runs_another_agent_has(store):
    fail(store, support([("EUR", 20)] * 4)[:3])
    fail(store, short_runs(6, "greeter")[:1])

    jump = analysis.contrast().groups[0]

    assert jump.kind == "token_jump"
    assert jump.other_share == 0.75
    assert jump.is_ordinary


def test_a_finding_has_no_base_rate_if_only_another_agent_has_other_runs(store):
    fail(store, support([("EUR", 20)]))
    fail(store, short_runs(2, "greeter")[:1])

    assert analysis.contrast().groups[0].other_share is None


def test_a_difference_says_whose_failures_it_is_about(wrong_in_yen, store):
    fail(store, short_runs(1, "greeter"))

    assert '"JPY" in support: 100% of the failed runs' in repr(analysis.contrast())


def test_one_conversation_is_one_piece_of_evidence(store):
    support([("EUR", 20)] * 20)
    fail(store, support([("JPY", 20)] * 20, conversation="one unlucky customer"))

    assert features() == []


def test_pruned_runs_are_compared_by_their_figures_and_lack_no_value(store):
    support([("EUR", 20)] * 10, tags={"release": "old"})
    fail(store, support([("EUR", 20)] * 10, tags={"release": "new"}))
    store.prune(ok=True)

    assert features() == ['tag release = "new"']


def test_a_value_is_shown_as_text(store, cli):
    support([("EUR", 20)] * 10)
    fail(store, support([("[red]<b>\x1b[2J", 20)] * 10))

    assert "\x1b" not in cli("why").stdout
    assert "[red]<b>" in cli("why").stdout
    assert "<b>\\" not in analysis.contrast()._repr_html_()


def test_planted_causes_are_named_and_random_failures_are_not_explained():
    named, reported = simulation.simulate(5, 400)

    assert sum(named.values()) >= 19
    assert sum(reported.values()) <= 1


def test_whole_counts_give_fishers_exact_test():
    chance = random.Random(0)
    for _ in range(200):
        failed, others = chance.randint(1, 40), chance.randint(1, 200)
        a, b = chance.randint(0, failed), chance.randint(0, others)
        ways = sum(math.comb(failed, k) * math.comb(others, a + b - k) for k in range(a, min(a + b, failed) + 1))
        exact = ways / math.comb(failed + others, a + b) if a * others > b * failed else 1

        assert p_value(Counts(a, b), Counts(failed, others)) == pytest.approx(exact, rel=1e-6)


def test_the_threshold_rises_with_the_number_of_small_p_values():
    assert threshold([0.02, 0.5, 0.6, 0.9]) < 0
    assert threshold([0.02, 0.021, 0.6, 0.9]) == 0.021


@pytest.mark.parametrize(
    ("expectations", "kind", "step", "evidence"),
    [
        (
            Expectations([CallPattern("warehouse_status", {"region": "AMS"})]),
            "wrong_call",
            2,
            'warehouse_status has region="UTR", where "AMS" was expected',
        ),
        (Expectations([CallPattern("refund")]), "missing_call", 3, "it never made the expected refund()"),
        (
            Expectations(forbid_calls=[CallPattern("get_customer")]),
            "forbidden_call",
            1,
            'get_customer(order_id="A-1204") is forbidden',
        ),
        (Expectations(expect_texts=["5 days"]), "missing_text", 3, 'no answer has the expected "5 days"'),
    ],
)
def test_why_says_which_expectation_a_run_broke_and_where(expectations, kind, step, evidence, store):
    run_id, _ = shop.recorded()
    store.mark(run_id, "failed", checks=expectations)

    [finding] = analysis.why(run_id).findings

    assert (finding.kind, finding.step, finding.evidence) == (kind, step, evidence)


def test_met_expectations_are_no_finding(store):
    run_id, _ = shop.recorded()
    store.mark(run_id, checks=Expectations([CallPattern("get_customer")], [CallPattern("refund")], ["3 days"]))

    assert analysis.why(run_id).findings == []


def test_nearly_every_failed_tau_bench_run_has_a_finding(corpus):
    import_files(corpus / "runs/tau-bench/gpt-4o-airline.json")

    groups = {group.kind: group for group in analysis.contrast(most_others=0).groups}

    assert groups["nothing found"].runs <= 6
