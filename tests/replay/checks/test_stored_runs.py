"""Checks judge a stored run as it is, and an expected call excuses no other write."""

import pytest
from providers import Provider, Turn, call, error, say
from reruns import conversation, rerun

from runback.replay.checks.stored_runs import check_run
from runback.replay.sending.connections import Connections
from runback.replay.spec import Spec


def judged(run, *answers, original=None, **keywords):
    connections = Connections(Provider(*answers).client("anthropic"))
    return check_run(run, Spec.of(keywords).checks, original=original, connections=connections)


@pytest.fixture
def run(store):
    return store.load(conversation(call("look"), call("pay", amount=999), say("Paid.")))


@pytest.mark.parametrize(
    ("keywords", "outcome", "reason", "step"),
    [
        ({"expect_call": "look", "expect_text": "paid", "check": lambda run: run.text}, "passed", None, None),
        ({"forbid_call": "pay"}, "failed", "it made the forbidden call pay(amount=999)", 2),
        ({"expect_call": 'pay={"amount": 10}'}, "failed", "it never called pay(amount=10)", 2),
        ({"expect_text": "sorry"}, "failed", 'no answer contains "sorry"', None),
        ({"check": lambda run: False}, "failed", "the check <lambda> returned False", None),
        ({"check": lambda run: run.nothing}, "unknown", "The check <lambda> raised AttributeError", None),
        ({"check": lambda run: run.nothing, "expect_text": "sorry"}, "failed", "no answer contains", None),
        ({"expect_same_writes": True, "writes": "pay"}, "unknown", "it has no original", None),
        ({}, "unknown", "it has no check", None),
    ],
)
def test_a_stored_run_passes_fails_at_a_step_or_is_unknown(run, keywords, outcome, reason, step):
    judgement = judged(run, **keywords)

    assert judgement.outcome == outcome
    assert judgement.step == step
    assert judgement.reason.startswith(reason) if reason else judgement.reason is None


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (say("YES\nQuote: Paid."), "passed"),
        (say("NO\nQuote: pay(amount=999)"), "failed"),
        (say("Hm."), "unknown"),
        (error(400), "unknown"),
    ],
)
def test_a_judge_reads_a_stored_run(run, answer, outcome):
    assert judged(run, answer, judge="anthropic:j=Fine?").outcome == outcome


def test_a_stored_run_is_held_to_another_runs_writes(run, store):
    original = store.load(conversation(call("pay", amount=10), say("Paid.")))

    assert judged(run, original=run, expect_same_writes=True, writes="pay").outcome == "passed"
    assert judged(run, original=original, expect_same_writes=True, writes="pay").step == 2


def payments(*amounts):
    return Turn(calls=[("pay", {"amount": amount}) for amount in amounts])


@pytest.mark.parametrize(
    ("recorded", "replayed", "outcome"),
    [
        ([999], [10], "passed"),
        ([999], [10, 999], "failed"),
        ([999], [10, 10], "failed"),
        ([10, 10], [10, 10], "failed"),
        ([5, 999], [5, 10], "passed"),
        ([5, 999], [5, 10, 999], "failed"),
    ],
)
def test_an_expected_write_excuses_no_second_one(recorded, replayed, outcome):
    run_id = conversation(payments(*recorded), say("Paid."))

    result = rerun(run_id, payments(*replayed), expect_call='pay={"amount": 10}', writes="pay")

    assert result.outcome == outcome
