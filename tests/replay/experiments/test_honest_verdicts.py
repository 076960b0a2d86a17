"""`compare` reports nothing that its trials do not support."""

import itertools
import json
import math
import random
import re
from functools import partial
from pathlib import Path

import pytest
import shop
from providers import Provider, Raw, call, error, say

from runback import replay, tracer
from runback.replay.experiments import comparing, stats
from runback.replay.experiments.stats import Pair, Tally
from runback.replay.sending import pacing
from runback.runs.records import CallPattern, Expectations, Label
from runback.wire.errors import RunbackError

WANTED = "right"


def runs(count, *turns, **options):
    return [shop.recorded(*turns or [say("wrong")], question=f"Question {n}", **options)[0] for n in range(count)]


def is_edited(body):
    return body["system"] == "Better."


def helped(body):
    return say("right" if is_edited(body) else "wrong")


def compare(run_ids, answer=helped, **options):
    """The result, and how many calls it took."""
    provider = Provider(answer)
    options = {"system": "Better.", "trials": 4, "concurrency": 1} | options
    return replay.compare(run_ids, client=provider.client("anthropic"), **options), len(provider.requests)


# Going on from stored trials


def in_a_closure(word):
    return lambda run: word in run.text


def in_a_default(word):
    return lambda run, word=word: word in run.text


def in_a_partial(word):
    return partial(lambda word, run: re.search(word, run.text), word)


def wanted_is_in(text):
    return WANTED in text


def in_a_helpers_global(word):
    globals()["WANTED"] = word
    return lambda run: wanted_is_in(run.text)


def in_a_file(word):
    Path("wanted.txt").write_text(word)
    return lambda run: Path("wanted.txt").read_text() in run.text


def in_an_object(word):
    class Says:
        def check(self, run):
            return self.word in run.text

    says = Says()
    says.word = word
    return says.check


@pytest.mark.parametrize(
    ("says", "can_be_shown_equal"),
    [
        (in_a_closure, True),
        (in_a_default, True),
        (in_a_partial, True),
        (in_a_helpers_global, True),
        (in_a_file, False),
        (in_an_object, False),
    ],
)
def test_only_a_check_that_can_be_shown_equal_goes_on_from_stored_trials(says, can_be_shown_equal):
    run_ids, estimates = runs(1), []

    first, _ = compare(run_ids, check=says("right"))
    opposite, _ = compare(run_ids, check=says("wrong"))
    _, calls = compare(run_ids, check=says("right"), on_start=estimates.append)

    assert first.verdict == "better"
    assert opposite.verdict == "worse"
    assert calls == (0 if can_be_shown_equal else 8)
    assert ("starts over" in str(estimates[0])) is not can_be_shown_equal


def test_a_tool_that_became_strict_is_another_experiment():
    run_ids, tool = runs(1), {"name": "refund", "input_schema": {"type": "object"}}

    calls = [compare(run_ids, expect_text="right", tools=[given])[1] for given in (tool, tool | {"strict": True}, tool)]

    assert calls == [8, 8, 0]


def test_a_changed_live_tool_or_fixture_is_another_experiment():
    def tool(answer):
        @tracer.tool(read_only=True)
        def get_customer(order_id: str):
            return answer

        return get_customer

    run_ids = runs(1)
    live = [compare(run_ids, expect_text="x", live="read-only", impl=[tool(answer)])[1] for answer in "aba"]
    fixed = [compare(run_ids, expect_text="x", fixture={"get_customer": tool(answer)})[1] for answer in "aba"]

    assert live == [8, 8, 0]
    assert fixed == [8, 8, 0]


def test_trials_do_not_stand_for_those_that_could_borrow_other_results():
    run_ids = runs(1)

    calls = [compare(run_ids, expect_text="right", borrow="get_customer")[1] for _ in range(2)]
    shop.recorded()

    assert calls == [8, 0]
    assert compare(run_ids, expect_text="right", borrow="get_customer")[1] == 8


def test_trials_do_not_stand_for_those_on_another_server_that_the_environment_names(monkeypatch):
    run_ids, verdicts = runs(1), []
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    options = {"control_model": "anthropic:m", "system": "Better.", "expect_text": "right", "trials": 4}

    with Provider(helped).listening() as good, Provider(lambda _: say("wrong")).listening() as bad:
        for url in (good, bad):
            monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
            verdicts.append(replay.compare(run_ids, **options).verdict)

    assert verdicts == ["better", "inconclusive"]


def test_a_comparison_across_apis_goes_on_from_its_stored_trials():
    [run_id], provider = runs(1, *shop.usual_turns()), Provider(lambda _: say("right"))
    options = {"control_model": "openai:gpt-4o", "system": "Better.", "expect_text": "right", "from_step": 3}

    for _ in range(2):
        replay.compare(run_id, client=provider.client("openai"), trials=2, **options)

    assert len(provider.requests) == 4


def test_an_empty_list_of_runs_is_not_every_run():
    runs(1)

    with pytest.raises(RunbackError, match="No run is selected"):
        compare([], expect_text="right")


# Gates


def test_a_gate_with_no_check_is_refused_before_any_call(cli):
    runs(6)

    with (provider := Provider(helped)).listening() as url:
        command = ["compare", "--ok", "--system", "Better.", "--base-url", url, "--trials", 1]
        refused = cli(*command, "--require", "no-worse", "--margin", 90, status=2)
        assert provider.requests == []
        shown = cli(*command).stdout

    assert "needs a check" in refused.stderr
    assert '"passed" only means "ended cleanly"' in shown


def test_a_result_with_no_check_meets_no_gate():
    result, _ = compare(runs(6), trials=1)

    assert "needs a check" in result.why_not("no-worse", 90)
    assert not replay.comparison(result.id).meets("no-worse", 90)


def test_no_worse_does_not_speak_for_runs_that_were_skipped():
    run_ids = [*runs(6), *runs(1, tools=[shop.get_customer])]
    options = {"describe": {"refund": "Refunds."}, "expect_text": "right", "trials": 1}

    result, _ = compare(run_ids, **options)

    assert result.why_not("no-worse", 90) == "the edit was not tried on 1 skipped run"
    with pytest.raises(RunbackError, match="1 cannot be tried"):
        compare(run_ids, require="no-worse", margin=90, **options)


def test_a_comparison_stores_no_word_of_a_run_that_it_skipped(store, files_holding):
    tried, skipped = runs(2)
    store.mark(tried, "failed", checks=Expectations(expect_texts=["right"]))
    mistyped = Expectations(forbid_calls=[CallPattern("ERASE_ME", {})])
    store.add_labels([Label(run=skipped, name="mark", given_by="person", passed=False, expectations=mistyped)])

    result, _ = compare([tried, skipped], trials=1)
    store.forget(skipped)

    assert "ERASE_ME" in result.skipped[skipped]
    assert replay.comparison(result.id).untried == [skipped]
    assert not files_holding("ERASE_ME")


def test_no_worse_can_be_asked_of_the_runs_that_call_one_tool():
    run_ids = [*runs(6, *shop.usual_turns()), *runs(1)]

    result, _ = compare(run_ids, expect_text="right", from_step="first:get_customer", require="no-worse", margin=90)

    assert len(result.skipped) == 1
    assert replay.comparison(result.id).meets("no-worse", 90)


def test_what_was_changed_in_the_control_alone_is_listed():
    run_ids = runs(1, api="openai", temperature=0.5, top_p=0.9)
    client = Provider(lambda _: say("right")).client("openai")

    result = replay.compare(run_ids, client=client, control_model="o3", model="gpt-4o", expect_text="right", trials=1)

    listed = " ".join(note for note in result.notes if note.startswith("Changed in the control"))
    assert "temperature" in listed
    assert "top_p" in listed


def test_a_few_runs_that_all_pass_do_not_rule_out_a_small_drop():
    result, _ = compare(runs(8), lambda _: say("right"), expect_text="right")

    assert result.interval[0] > -0.15
    assert not result.meets("no-worse", 15)
    assert result.meets("no-worse", 45)


@pytest.mark.parametrize("conversations", [6, 14, 30, 76, 150, 300])
@pytest.mark.parametrize("margin", [0.02, 0.05, 0.2])
def test_an_edit_that_breaks_the_margins_share_of_conversations_seldom_meets_it(conversations, margin):
    def is_met(broken):
        pairs = [Pair(Tally(5), Tally(0, 5) if n < broken else Tally(5), n) for n in range(conversations)]
        return stats.lowest_effect(pairs) >= -margin

    met = list(itertools.takewhile(is_met, range(conversations)))

    chances = [math.comb(conversations, n) * margin**n * (1 - margin) ** (conversations - n) for n in met]
    assert sum(chances) <= 0.025


def test_a_margin_of_five_takes_76_conversations_however_many_turns_each_has():
    def lowest(conversations, turns):
        return stats.lowest_effect([Pair(Tally(1), Tally(1), n) for n in range(conversations)] * turns)

    assert lowest(76, 1) >= -0.05
    assert lowest(75, 4) < -0.05


def test_a_harmless_edit_on_noisy_runs_usually_meets_a_margin_of_ten():
    chance = random.Random(0)

    def arm():
        passed = sum(chance.random() < 0.9 for _ in range(5))
        return Tally(passed, 5 - passed)

    met = [stats.lowest_effect([Pair(arm(), arm(), n) for n in range(100)]) >= -0.1 for _ in range(100)]

    assert sum(met) >= 80


def test_replays_of_one_run_are_one_conversation():
    [run_id], client = runs(1), Provider(helped).client("anthropic")
    replays = [replay.replay(run_id, client=client).run for _ in range(6)]

    assert compare(replays, expect_text="right", trials=1)[0].interval is None


# A provider that refuses


@pytest.mark.parametrize("refuses", [lambda body, n: True, lambda body, n: is_edited(body), lambda body, n: n >= 12])
def test_refused_calls_give_no_verdict_but_the_providers_message(refuses, cli):
    runs(10)
    calls = itertools.count()
    provider = Provider(lambda body: error(401, "This key was revoked") if refuses(body, next(calls)) else helped(body))

    with provider.listening() as url:
        command = ["compare", "--ok", "--system", "Better.", "--expect-text", "right", "--concurrency", 1]
        shown = cli(*command, "--base-url", url, status=1).stdout

    assert shown.startswith("no verdict")
    assert "This key was revoked" in shown.splitlines()[0]
    assert "p = " not in shown
    assert len(provider.requests) <= 16
    assert replay.comparison(replay.comparisons()[0].id).verdict == "none"


def test_a_broken_key_stops_regression_cases_too(cli):
    for number, run_id in enumerate(runs(10)):
        cli("export", run_id, "--as", "bundle", "-o", f"{number}.json")
    provider = Provider(lambda _: error(401, "This key was revoked"))

    suite = replay.test(Path().glob("*.json"), client=provider.client("anthropic"), expect_text="x", concurrency=1)

    assert len(provider.requests) == 4
    assert all("This key was revoked" in case.detail for case in suite.cases)


def test_a_broken_key_fails_bisect(cli):
    with (provider := Provider(lambda _: error(401, "This key was revoked"))).listening() as url:
        done = cli("bisect", shop.recorded()[0], "--expect-text", "right", "--base-url", url, status=1)

    assert "This key was revoked" in done.stderr
    assert len(provider.requests) <= 8


@pytest.fixture
def pauses(monkeypatch):
    """The waits that trials asked for. None is made."""
    asked = []
    monkeypatch.setattr(pacing.Throttle, "_pause", lambda throttle, seconds: asked.append(seconds))
    return asked


NO_CREDIT = {
    "error": {"message": "You exceeded your quota", "type": "insufficient_quota", "code": "insufficient_quota"}
}


@pytest.mark.parametrize("headers", [{"x-should-retry": "false"}, {}])
def test_an_empty_account_is_not_waited_for(headers, pauses):
    run_ids, provider = runs(1, api="openai"), Provider(lambda _: Raw(NO_CREDIT, 429, headers))

    with provider.listening() as url:
        result = replay.compare(run_ids, base_url=f"{url}/v1", expect_text="x", concurrency=1)

    assert pauses == []
    assert len(provider.requests) == 4
    assert "exceeded your quota" in result.headline()


@pytest.mark.parametrize("api", ["anthropic", "cohere", "openai"])
def test_a_long_retry_after_stops_it_and_says_how_long(api, pauses):
    run_ids, provider = runs(1, api=api), Provider(lambda _: Raw({"message": "Later"}, 429, {"retry-after": "300"}))

    with provider.listening() as url:
        result = replay.compare(run_ids, base_url=url, expect_text="x", concurrency=1)

    assert len(provider.requests) == 1
    assert "a wait of 300 s" in repr(result)
    assert not result.meets()


def test_a_short_retry_after_is_waited_out(pauses):
    answers = iter([Raw({}, 429, {"retry-after": "20"})])

    result, _ = compare(runs(1), lambda body: next(answers, None) or helped(body), expect_text="right")

    assert 19 < pauses[0] <= 25
    assert result.verdict == "better"


def test_a_passing_server_fault_is_retried(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE_SECONDS", 0.001)
    run_ids, answers = runs(1), iter([error(500), error(503)])

    with Provider(lambda body: next(answers, None) or helped(body)).listening() as url:
        result = replay.compare(run_ids, base_url=url, system="Better.", expect_text="right", trials=4)

    assert result.unknowns == []


# Cost


def test_failing_sooner_is_no_saving():
    def model(body):
        is_first = len(body["messages"]) == 1
        if body["model"] == "claude-sonnet-4-5":
            return say("No idea.")
        return call("get_customer", order_id="A-1204") if is_first else say("right")

    result, _ = compare(
        runs(1, *shop.usual_turns()), model, system=None, expect_text="right", model="claude-sonnet-4-5"
    )

    assert result.edited.cost_usd < result.control.cost_usd
    assert "less" not in repr(result)
    assert result.edited.cost_per_trial_usd is None


def test_cost_is_compared_on_the_runs_that_both_arms_pass():
    def model(body):
        if "Question 0" not in json.dumps(body):
            return say("right", tokens=(200, 20) if is_edited(body) else (100, 10))
        return say("right", tokens=(10, 1)) if is_edited(body) else say("wrong", tokens=(9000, 900))

    result, _ = compare(runs(2), model, expect_text="right")

    assert "On the 1 run that passed on both sides, an edited trial costs 100% more" in repr(result)


@pytest.mark.parametrize(("count", "trials"), [(1, 1), (1, 4), (6, 1)])
def test_no_saving_is_stated_that_chance_explains(count, trials):
    # The edited arm's mean is a little lower, and its trials vary by much more than that.
    tokens = {True: itertools.cycle([500, 1400]), False: itertools.repeat(1000)}

    def model(body):
        return say("right", tokens=(next(tokens[is_edited(body)]), 10))

    result, _ = compare(runs(count), model, expect_text="right", trials=trials)

    assert result.edited.cost_per_trial_usd < 0.97 * result.control.cost_per_trial_usd
    assert "trial costs" not in repr(result)


def test_the_estimate_prices_each_arm_at_its_own_model():
    run_ids, options = runs(1), {"model": "claude-haiku-4-5", "expect_text": "right", "trials": 4}

    estimate = comparing.estimate(run_ids, **options)
    result = replay.compare(run_ids, client=Provider(helped).client("anthropic"), **options)

    assert estimate.trials == 8
    assert estimate.cost_usd == pytest.approx(result.control.cost_usd + result.edited.cost_usd)
