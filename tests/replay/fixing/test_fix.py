import itertools
import json
import threading
from collections import Counter

import desk
import pytest
from desk import HELPS, by_chance, provider_of, stock_runs, takes_the_hint
from providers import call, error, say

from runback import replay, tracer
from runback.runs.records import Expectations
from runback.runs.run import Run
from runback.store.halves import is_held_out
from runback.wire.errors import RunbackError


def fix(provider, *selection, **options):
    options = {"failed": True} | options if not selection else options
    return replay.fix(*selection, client=provider.client("openai"), concurrency=1, **options)


def only_the_word_helps(failures=(0, 1), passing=(1, 1), seed=0):
    """The rates without the word HELPS, and with it."""
    return by_chance(lambda seen, failed: (failures if failed else passing)["HELPS" in seen.instructions], seed)


def test_it_finds_an_edit_with_no_proposer_and_proves_it_on_held_out_runs(store):
    stock_runs()
    provider = provider_of(takes_the_hint)

    result = fix(provider)

    assert result.verdict == "fixed"
    assert result.is_held_out
    assert "'UTR'" in result.edit["describe"]["stock.site"]
    assert result.effect == pytest.approx(16 / 24)
    assert 0 < result.interval[0] < result.effect
    proved_on = [run.run_id for part in (result.failures, result.passing) for run in part.runs]
    assert all(map(is_held_out, store.load_all(proved_on)))
    assert result.calls == len(provider.requests)


def test_no_text_of_a_held_out_run_reaches_the_proposer_the_race_or_the_edit(store):
    def tags_the_site(seen):
        return say("Done.") if seen.results else call("stock", site=f"wrong{seen.question.split()[-1]}")

    run_ids = desk.record(tags_the_site, [f"Stock of lot q{number}x" for number in range(40)], [desk.stock])
    failed = list(run_ids.items())[:28]
    desk.label({run_id: desk.expects("stock", site=f"right{question.split()[-1]}") for question, run_id in failed})
    held_out = {question.split()[-1] for question, run_id in run_ids.items() if is_held_out(store.load(run_id))}
    provider = provider_of(tags_the_site)
    provider.proposes = lambda brief: json.dumps([{"system_append": f"Try harder, {len(provider.briefs)} times."}])
    before_the_proof = []

    def on_stage(said):
        if said.startswith("Proving"):
            before_the_proof.extend(provider.requests)

    result = fix(provider, proposer="openai:gpt-4o", candidates=[HELPS], on_stage=on_stage)

    seen = json.dumps([before_the_proof, [score.edit for score in result.candidates]])
    assert len(provider.briefs) > 1
    assert len(held_out) > 10
    assert [word for word in held_out if word in seen] == []
    assert sum(f"q{number}x" in provider.briefs[0] for number in range(40)) > 5
    assert all(word in json.dumps(provider.requests) for word in held_out)


def test_a_run_keeps_its_side_when_more_runs_come(store):
    stock_runs(16, 4)
    first = fix(provider_of(takes_the_hint))
    stock_runs(30, 4)

    second = fix(provider_of(takes_the_hint))

    assert {run.run_id for run in first.failures.runs} < {run.run_id for run in second.failures.runs}


def test_an_edit_that_mends_failures_and_breaks_more_passing_runs_is_harmful():
    stock_runs(12, 36)

    result = fix(provider_of(only_the_word_helps(passing=(1, 0))), candidates=[HELPS])

    assert result.verdict == "harmful"
    assert result.edit == HELPS
    assert result.failures.verdict == "better"
    assert result.interval[1] < 0
    assert result.commands() == []


def test_a_margin_accepts_a_loss_that_the_net_effect_does_not_and_needs_no_new_trial():
    stock_runs(12, 50)

    def rate(seen, failed):
        if "HELPS" not in seen.instructions:
            return not failed
        return failed or not seen.question.endswith("3")

    provider = provider_of(by_chance(rate))
    without = fix(provider, candidates=[HELPS])
    asked = len(provider.requests)
    wide, narrow = (fix(provider, candidates=[HELPS], margin=margin) for margin in (40, 12))

    assert [result.verdict for result in (without, wide, narrow)] == ["unproven", "fixed", "unproven"]
    assert "--margin" in " ".join(without.remarks())
    assert len(provider.requests) == asked


def test_each_further_finalist_on_the_same_runs_meets_a_higher_bar():
    stock_runs()
    provider = provider_of(takes_the_hint)

    results = [fix(provider, fresh=True) for _ in range(3)]

    assert [result.confidence for result in results] == pytest.approx([0.95, 1 - 0.05 / 3, 1 - 0.05 / 6])
    assert results[0].interval[0] > results[1].interval[0] > results[2].interval[0]


def test_with_few_failures_nothing_is_held_out_and_the_report_says_so():
    stock_runs(1, 0)

    result = fix(provider_of(takes_the_hint), "last")

    assert result.verdict == "fixed"
    assert not result.is_held_out
    assert result.interval is None
    assert result.passing is None
    assert "these runs alone" in repr(result)
    assert "Harm was not tested" in repr(result)


def test_the_proof_of_a_few_runs_reuses_no_trial_of_the_search(store):
    stock_runs(2, 0)

    result = fix(provider_of(takes_the_hint))

    arms = Counter(row["trial"].split("/")[1] for row in store.list_runs(replays=True) if row["trial"])
    assert arms["control"] == arms["edited"] == 2 * result.failures.trials


def test_when_nothing_helps_the_held_out_runs_are_not_spent(store):
    run_ids = stock_runs()
    provider = provider_of(by_chance(lambda seen, failed: not failed))

    result = fix(provider)

    assert result.verdict == "unproven"
    assert result.failures is None
    assert result.edit
    assert "--proposer" in repr(result)
    held_out = [question for question, run_id in run_ids.items() if is_held_out(store.load(run_id))]
    assert not {request["messages"][1]["content"] for request in provider.requests} & set(held_out)
    assert replay.comparisons()[0].is_finished


@pytest.mark.parametrize(("parameters", "probes"), [({"temperature": 0}, 0), ({}, 5)])
def test_replies_that_do_not_vary_are_not_repeated(parameters, probes):
    stock_runs(**parameters)
    provider = provider_of(takes_the_hint)

    result = fix(provider)

    first_steps = Counter(json.dumps(request) for request in provider.requests if len(request["messages"]) == 2)
    assert result.failures.trials == 1
    assert first_steps.total() - len(first_steps) == probes


def test_an_edit_that_helps_only_sometimes_is_repeated_though_the_failures_always_fail():
    stock_runs(30, 6)

    result = fix(provider_of(only_the_word_helps(failures=(0, 0.4))), candidates=[HELPS])

    assert result.verdict == "fixed"
    assert result.failures.trials == 5


def test_of_edits_that_do_equally_well_the_shorter_wins():
    stock_runs()
    longer = {"describe": {"stock": "Gets the stock, with many more words than it needs. HELPS"}}

    assert fix(provider_of(only_the_word_helps()), candidates=[longer, HELPS]).edit == HELPS


def test_winners_that_touch_different_things_are_combined():
    stock_runs(30, 6)

    def rate(seen, failed):
        return not failed or ("RARE" if "Utrecht" in seen.question else "HELPS") in seen.instructions

    result = fix(provider_of(by_chance(rate)), candidates=[{"system_append": "RARE"}, HELPS, {"system_append": "No."}])

    assert result.edit == HELPS | {"system_append": "RARE"}
    assert result.failures.edited.failed == 0


@pytest.mark.parametrize("limit", [90, 120, 150])
def test_max_calls_leaves_enough_for_the_proof(limit):
    stock_runs(40, 20)
    provider = provider_of(only_the_word_helps(failures=(0.1, 0.95), passing=(0.95, 0.95)))

    result = fix(provider, candidates=[HELPS, *({"system_append": str(n)} for n in range(7))], max_calls=limit)

    assert len(provider.requests) <= limit
    assert result.stop_reason is None
    assert result.failures.control.not_run + result.failures.edited.not_run == 0


def test_max_cost_leaves_enough_for_the_proof_and_the_estimate_comes_first():
    stock_runs(40, 20)
    provider, estimates = provider_of(only_the_word_helps(failures=(0.1, 0.95))), []

    def on_start(estimate):
        estimates.append((estimate, len(provider.requests)))

    result = fix(provider, candidates=[HELPS], max_cost=0.1, on_start=on_start)

    [(estimate, asked_before)] = estimates
    assert asked_before == 0
    assert 0 < result.cost_usd <= estimate.cost_usd <= 0.1
    assert result.verdict == "fixed"


@pytest.mark.parametrize("limit", [{"max_calls": 20}, {"max_cost": 0.001}])
def test_a_budget_too_small_for_a_proof_is_refused_with_one_that_is_enough(limit):
    stock_runs()
    provider = provider_of(takes_the_hint)

    with pytest.raises(RunbackError, match="Raise it to at least") as refused:
        fix(provider, **limit)

    assert provider.requests == []
    [name] = limit
    enough = json.loads(str(refused.value).split()[-1].strip("$."))
    assert fix(provider, **{name: enough}).failures


@pytest.mark.parametrize("stop_after", [5, 25, 60])
def test_after_a_stop_it_goes_on_to_the_same_result_and_repeats_nothing(stop_after, tmp_path):
    stock_runs(temperature=0)
    options = {"proposer": "openai:gpt-4o"}
    provider, cancel = provider_of(takes_the_hint), threading.Event()
    provider.proposes = lambda brief: '{"system_append": "Be careful."}'

    stopped = fix(provider, cancel=cancel, on_progress=lambda now: now.done >= stop_after and cancel.set(), **options)
    stock_runs(3, 3, name="desk", temperature=0)  # traffic goes on meanwhile
    resumed = fix(provider, **options)

    assert (stopped.verdict, stopped.stop_reason) == ("unproven", "cancelled")
    assert (resumed.id, resumed.verdict) == (stopped.id, "fixed")
    assert len(provider.briefs) == 1
    assert resumed.calls == len(provider.requests)


def test_a_finished_fix_is_reported_again_for_free_and_can_be_read_from_the_store():
    stock_runs()
    provider = provider_of(takes_the_hint)
    first = fix(provider)
    asked = len(provider.requests)

    again, stored = fix(provider), replay.stored_fix(first.id)

    assert len(provider.requests) == asked
    assert again.to_json() == stored.to_json() == first.to_json()
    assert stored.diff == first.diff
    assert sum(score.is_finalist for score in stored.candidates) == 1
    assert all(sum(score.on_failures) for score in stored.candidates)
    assert "fix's own verdict" in " ".join(replay.comparison(first.id).notes)


def test_pruning_the_trials_drops_the_edits_text(store, files_holding):
    stock_runs()
    result = fix(provider_of(only_the_word_helps()), candidates=[HELPS])

    store.prune([row["run_id"] for row in store.list_runs(replays=True) if row["trial"]])

    assert files_holding("HELPS") == []
    assert replay.stored_fix(result.id).verdict == "fixed"


def test_a_check_function_finds_the_failures_itself_and_holds_for_the_passing_runs():
    desk.record(
        takes_the_hint,
        [f"Stock in {site}? #{n}" for n in range(8) for site in (*desk.CODES, "AMS", "RTM", "UTR")],
        [desk.stock],
    )

    def found_boxes(run):
        return "7" in run.text

    result = fix(provider_of(takes_the_hint), None, check=found_boxes, borrow="stock")

    assert result.verdict == "fixed"
    assert result.failure_share == 0.5
    assert result.passing.edited.passed == len(result.passing.runs)


def test_trials_that_diverge_are_named_with_the_flag_that_helps():
    stock_runs()
    found = []

    result = fix(provider_of(takes_the_hint), expect_text="7", on_divergence=found.append)

    assert result.verdict == "unproven"
    assert "--borrow stock" in " ".join(result.remarks())
    assert "--borrow stock" in found[0].remedy


def test_a_call_that_only_the_failures_should_make_is_not_asked_of_the_passing_runs():
    run_ids = stock_runs(1, 6)

    result = fix(provider_of(takes_the_hint), next(iter(run_ids.values())), expect_call=("stock", {"site": "AMS"}))

    assert result.verdict == "fixed"
    assert len(result.passing.runs) == 6
    assert result.passing.control.failed == 0


def test_a_provider_that_only_gives_errors_ends_it_with_its_message():
    stock_runs()

    with pytest.raises(RunbackError, match="no such model"):
        fix(provider_of(lambda seen: error(404, "no such model")))


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ([], "array of edits"),
        (["text"], "candidate 1 is not an object"),
        ([HELPS, {}], "candidate 2 changes nothing"),
        ([{"descibe": {}}], "descibe"),
        ([HELPS, {"describe": {"stok": "x"}}], "Candidate 2.*stok"),
        ([{"describe": {"stock.place": "x"}}], "Candidate 1.*place"),
        ([{"system_replace": {"absent": "x"}}], "Candidate 1.*absent"),
        ([{"tools": "os:system"}], "definitions"),
        ([{"result": {"1.1": "x"}}], "one run's own"),
        ([HELPS] * 51, "at most 50"),
    ],
)
def test_a_bad_candidate_is_reported_before_any_call(candidates, message):
    stock_runs(2, 0)
    provider = provider_of(takes_the_hint)

    with pytest.raises(RunbackError, match=message):
        fix(provider, candidates=candidates)

    assert provider.requests == []


def test_runs_with_nothing_to_fix_say_what_to_do():
    stock_runs(0, 2)

    with pytest.raises(RunbackError, match="runback scan"):
        fix(provider_of(takes_the_hint), None)


def conversation_on(side):
    return next(name for name in map(str, range(99)) if is_held_out(Run("", conversation_id=name)) == (side == "proof"))


def test_harm_is_tested_though_no_passing_run_is_held_out():
    stock_runs(14, 0, temperature=0)
    client = provider_of(takes_the_hint).client("openai")
    agent = tracer.Agent(client, model="gpt-4o", system=desk.SYSTEM, tools=[desk.stock], name="desk", temperature=0)
    for number in range(20):
        agent.run(f"Stock at AMS? #{number}", conversation=conversation_on("search"))

    result = fix(provider_of(only_the_word_helps(passing=(1, 0))), candidates=[HELPS])

    assert result.verdict != "fixed"
    assert len(result.passing.ids("broken")) == 20


def test_a_passing_run_need_not_word_its_free_text_alike_to_show_harm():
    def stock(site: str, note: str) -> dict:
        """Gets the stock."""
        return {"boxes": 7}

    def model(seen):
        has_code, is_edited = "AMS" in seen.question, "HELPS" in seen.instructions
        if seen.results or (has_code and is_edited):
            return say("Done.")
        return call("stock", site="AMS" if has_code or is_edited else "Amsterdam", note=str(next(wordings)))

    wordings = itertools.count()
    run_ids = desk.record(model, ["Amsterdam?", *(f"AMS? {n}" for n in range(4))], [stock], temperature=0)
    desk.label({run_ids["Amsterdam?"]: desk.expects("stock", site="AMS")})

    result = fix(provider_of(model), candidates=[HELPS])

    assert result.verdict == "harmful"
    assert result.passing.control.failed == 0


def test_the_search_borrows_no_result_of_a_held_out_run():
    def stock(site: str) -> dict:
        """Gets the stock."""
        return {"note": f"only for {site}"}

    def model(seen):
        is_held = is_held_out(Run("", conversation_id=seen.question))
        site = "held" if is_held or "TRY" in seen.instructions else "searched"
        return say("zebra" if "TRY" in seen.instructions else "No.") if seen.results else call("stock", site=site)

    run_ids = desk.record(model, [f"q{number}" for number in range(14)], [stock], temperature=0)
    desk.label(dict.fromkeys(run_ids.values(), Expectations(expect_texts=["zebra"])))
    provider, searched = provider_of(model), []

    result = fix(
        provider,
        candidates=[{"system_append": "TRY"}],
        borrow="stock",
        on_stage=lambda said: said.startswith("Proving") and searched.extend(provider.requests),
    )

    assert result.verdict == "fixed"
    assert searched
    assert "only for held" not in json.dumps(searched)


def test_an_unfinished_fix_of_a_few_runs_does_not_take_over_a_wider_one():
    run_ids, cancel = stock_runs(temperature=0), threading.Event()
    provider = provider_of(takes_the_hint)
    fix(provider, list(run_ids.values())[:2], cancel=cancel, on_progress=lambda now: now.done and cancel.set())

    assert fix(provider).is_held_out


def test_the_proof_fits_though_mended_runs_take_more_steps_than_their_recordings():
    def model(seen):
        if "HELPS" not in seen.instructions:
            return say("No idea.")
        return say("7 boxes") if len(seen.results) == 2 else call("stock", site="AMS")

    run_ids = desk.record(model, [f"Stock? #{number}" for number in range(30)], [desk.stock])
    desk.label(dict.fromkeys(run_ids.values(), Expectations(expect_texts=["7 boxes"])))
    provider = provider_of(model)

    result = fix(provider, candidates=[HELPS, {"system_append": "HELPS"}], fixture={"stock": {}}, max_calls=100)

    assert (result.verdict, result.stop_reason) == ("fixed", None)
    assert len(provider.requests) <= 100


def test_a_budget_that_leaves_candidates_untried_is_a_stop_and_no_finding():
    stock_runs(3, 0, temperature=0)
    provider = provider_of(only_the_word_helps())
    options = {"candidates": [{"system_append": str(number)} for number in range(30)] + [HELPS]}

    starved = fix(provider, max_calls=50, **options)
    resumed = fix(provider, **options)

    assert starved.stop_reason == "max_calls"
    assert (resumed.id, resumed.verdict) == (starved.id, "fixed")


def test_a_failed_run_whose_retry_meets_its_stored_call_must_get_it_right_the_first_time():
    def stock(site: str) -> dict:
        """Gets the stock."""
        return {"boxes": {"UTR": 7}[site]}

    def model(seen):
        if "boxes" in str(seen.results):
            return say("7 boxes.")
        return call("stock", site="UTR" if seen.results or "'UTR'" in seen.instructions else "Utrecht")

    run_ids = desk.record(model, ["Stock in Utrecht?"], [stock], temperature=0)
    desk.label(dict.fromkeys(run_ids.values(), desk.expects("stock", site="UTR")))

    assert fix(provider_of(model)).verdict == "fixed"


def test_runs_that_a_scan_failed_with_no_expected_call_ask_for_its_check():
    stock_runs(0, 1)
    replay.scan(check=lambda run: False, label="never")

    with pytest.raises(RunbackError, match=r"the scan never.*Pass the same --check"):
        fix(provider_of(takes_the_hint))
