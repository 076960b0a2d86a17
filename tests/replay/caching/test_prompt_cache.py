"""Experiments against a stand-in that bills by Anthropic's cache rules."""

import json
import threading
import time
from collections import Counter

import pytest
import shop
from claude_stand_in import Claude, Refused, call, say
from providers import MODELS, Provider, Raw, Turn

from runback import replay, tracer
from runback.replay import export
from runback.replay.caching import ledger
from runback.runs.display.difference import diff
from runback.wire.errors import RunbackError

POLICY = "Follow the policy of the shop. " * 300
DETAILS = "Here is what happened to my parcel. " * 100
EDIT = {"system_append": "Be right.", "expect_text": "right"}
MARK = {"cache_control": {"type": "ephemeral"}}


def model(body):
    return say("right" if is_edited(body) else "wrong")


def is_edited(body):
    return "Be right." in json.dumps(body["system"])


def question_of(body):
    return int(json.dumps(body["messages"][0]).partition("Question ")[2].partition(".")[0])


def has_marks(body):
    return "cache_control" in json.dumps(body)


def client_of(claude):
    def answer(body):
        status, response = claude.respond(body)
        return Raw(response, status)

    return Provider(answer).client("anthropic")


def record(count=1, agent=lambda body: say("wrong"), system=POLICY, **options):
    asker = tracer.Agent(
        client_of(Claude(agent)), model=MODELS["anthropic"], system=system, tools=shop.TOOLS, **options
    )
    return [asker.run(f"Question {number}. {DETAILS}").run_id for number in range(count)]


def record_request(**request):
    request = {"model": MODELS["anthropic"], "max_tokens": 100} | request
    with tracer.run("own") as run:
        tracer.record(client_of(Claude(lambda body: say("wrong")))).messages.create(**request)
    return run.id


def compare(runs, claude, **keywords):
    return replay.compare(runs, client=client_of(claude), **EDIT | keywords)


def three_steps(body):
    steps = [call("get_customer", order_id="A-1"), call("warehouse_status", region="UTR"), model(body)]
    return steps[len(body["messages"]) // 2]


def trials_in(store):
    return store.load_all([row["run_id"] for row in store.portable_query("SELECT run_id FROM runs WHERE trial <> ''")])


# What it saves


def test_a_comparison_costs_less_and_comes_to_the_same_verdict():
    runs, plain, cached, estimates = record(8), Claude(model), Claude(model), []

    before = compare(runs, plain, prompt_cache=False, on_start=estimates.append)
    after = compare(runs, cached, fresh=True, concurrency=1, on_start=estimates.append)

    assert (before.verdict, before.effect) == (after.verdict, after.effect) == ("better", 1)
    assert not any(has_marks(one.body) for one in plain.calls)
    assert cached.bill < 0.45 * plain.bill
    assert after.control.cost_usd + after.edited.cost_usd == pytest.approx(cached.bill)
    assert [estimate.cost_usd for estimate in estimates] == pytest.approx([plain.bill, cached.bill], rel=0.03)
    assert estimates[1].uncached_usd == estimates[0].cost_usd
    assert "with prompt caching" in str(estimates[1])
    assert "caching" not in str(estimates[0])


def test_it_is_listed_as_a_change(store):
    result = compare(record(), Claude(model), trials=2)

    assert any("cache marks were added" in note for note in result.notes)
    assert replay.comparison(result.id).notes == result.notes
    assert {change.kind for trial in trials_in(store) for change in trial.replay.changes} == {"prompt_cache"}


def test_each_fork_is_written_once_while_every_worker_is_busy():
    all_eight, first_calls = threading.Barrier(8, timeout=20), iter(range(8))

    def meeting(body):
        if next(first_calls, None) is not None:
            all_eight.wait()
        return model(body)

    claude = Claude(meeting)
    result = compare(record(6), claude, trials=3)

    assert result.verdict == "better"
    writes = Counter((question_of(one.body), is_edited(one.body)) for one in claude.calls if one.written)
    assert len(writes) == 12
    assert set(writes.values()) == {1}


def test_siblings_come_before_their_entry_lapses():
    claude = Claude(model, seconds_a_call=60)  # a round of all the runs would take 8 minutes

    compare(record(4), claude, trials=3, concurrency=1)

    assert sum(bool(one.written) for one in claude.calls) == 8


def test_runs_that_are_tried_once_share_their_tools_and_prompt(tmp_path):
    (tmp_path / "cases.json").write_bytes(export.as_bundle(record(4)))
    claude = Claude(model)

    suite = replay.test(tmp_path / "cases.json", client=client_of(claude), **EDIT)

    assert suite.passed
    first, *others = claude.calls
    assert [(one.read, one.written) for one in others] == [(first.written, 0)] * 3
    assert not any(has_marks(one.body["messages"]) for one in claude.calls)


def test_a_trials_later_steps_read_what_it_sent_and_its_last_step_writes_nothing():
    claude, estimates = Claude(three_steps), []
    runs = record(agent=three_steps)

    compare(runs, claude, trials=1, concurrency=1, on_start=estimates.append)

    first, second, last = claude.calls[:3]
    assert second.read == first.written > 0
    assert last.read == second.read + second.written > second.read
    assert last.written == 0
    assert estimates[0].cost_usd == pytest.approx(claude.bill, rel=0.03)


def test_trials_that_end_sooner_than_their_recordings_stop_writing_for_a_next_step():
    runs, claude = record(6, agent=three_steps), Claude(model)

    compare(runs, claude, trials=1, concurrency=1)

    assert claude.calls[0].written
    assert not any(one.written for one in claude.calls[-6:])


def test_bisect_and_fix_cost_less():
    [long], short = record(agent=three_steps, name="long"), record(4, name="short")
    bills = []
    for prompt_cache in (False, True):
        searched, fixed = Claude(three_steps), Claude(model)
        options = {"expect_text": "right", "prompt_cache": prompt_cache}
        replay.bisect(long, client=client_of(searched), max_calls=30, **options)
        candidates = [{"system_append": "Be right."}]
        fix = replay.fix(short, client=client_of(fixed), candidates=candidates, fresh=True, **options)
        bills.append((searched.bill / len(searched.calls), fixed.bill / len(fixed.calls), fix.added, fix.verdict))

    (bisect_before, fix_before, *said_before), (bisect_after, fix_after, *said_after) = bills
    assert bisect_after < 0.5 * bisect_before
    assert fix_after < 0.8 * fix_before
    assert said_after == said_before  # with what the edit costs in production
    assert said_after[1] == "fixed"


# Where it is not used


@pytest.mark.parametrize(
    ("recorded", "keywords"),
    [
        ({}, {"trials": 1, "describe": {"refund": "Refunds."}}),
        ({"system": "Be brief."}, {"control_model": "claude-haiku-4-5"}),
    ],
    ids=["sent once", "too short"],
)
def test_no_mark_where_it_cannot_pay(recorded, keywords):
    claude, estimates = Claude(model), []

    result = compare(record(**recorded), claude, on_start=estimates.append, **{"trials": 2} | keywords)

    assert claude.calls
    assert not any(has_marks(one.body) for one in claude.calls)
    assert estimates[0].cost_usd == pytest.approx(estimates[0].uncached_usd)
    assert not any("cache" in note for note in result.notes)


def test_a_model_that_is_not_known_to_cache_gets_no_mark_and_the_usual_order():
    provider = Provider(lambda body: Turn("right"))

    replay.compare(record(2), client=provider.client("anthropic"), control_model="k2", trials=2, concurrency=1, **EDIT)

    assert [question_of(body) for body in provider.requests] == [0, 0, 1, 1] * 2
    assert not any(map(has_marks, provider.requests))


def test_a_single_replay_gets_no_mark():
    claude = Claude(three_steps)

    replay.replay(record(agent=three_steps)[0], client=client_of(claude))

    assert [one.marks for one in claude.calls] == [0, 0, 0]


def test_the_environment_turns_it_off(monkeypatch):
    runs, claude = record(), Claude(model)
    monkeypatch.setenv("RUNBACK_PROMPT_CACHE", "0")
    compare(runs, claude, trials=2)
    assert [one.marks for one in claude.calls] == [0] * 4

    monkeypatch.setenv("RUNBACK_PROMPT_CACHE", "never")
    with pytest.raises(RunbackError, match="RUNBACK_PROMPT_CACHE is 0 or 1"):
        compare(runs, claude)


def text(words, **more):
    return {"type": "text", "text": words, **more}


@pytest.mark.parametrize(
    ("system", "content", "top"),
    [
        ([text(POLICY, **MARK)], [text(DETAILS, **MARK)], {}),
        ([text(POLICY)], [text(DETAILS)], MARK),
        ([text(POLICY)], [text(DETAILS, cache_control={"type": "ephemeral", "ttl": "1h"})], {}),
        ([text(POLICY, **MARK)] * 4, [text(DETAILS)], {}),
    ],
    ids=["at the end", "at the top", "for an hour", "no room"],
)
def test_a_recordings_own_marks_stay_and_get_no_others(system, content, top):
    messages = [{"role": "user", "content": content}]
    run, claude, estimates = record_request(system=system, messages=messages, extra_body=top), Claude(model), []

    compare([run], claude, trials=3, system_append=None, set={"max_tokens": 50}, on_start=estimates.append)

    assert [(one.body["system"], one.body["messages"]) for one in claude.calls] == [(system, messages)] * 6
    assert sum(bool(one.written) for one in claude.calls) == 1
    assert estimates[0].cost_usd == pytest.approx(claude.bill, rel=0.03)


# When things go wrong


@pytest.mark.parametrize("status", [400, 403])
def test_a_server_that_refuses_the_mark_gives_the_same_verdict(store, status):
    refused, all_eight = [], threading.Barrier(8, timeout=20)

    def strict(body):
        if has_marks(body):
            refused.append(body)
            all_eight.wait()
            raise Refused("unknown field", status)
        return model(body)

    result = compare(record(4), Claude(strict), trials=3)

    assert (result.verdict, result.unknowns) == ("better", [])
    assert len(refused) == 8
    assert any("given up" in note for note in result.notes)
    assert {len(trial.steps) for trial in trials_in(store)} == {1}


def test_one_refusal_from_a_server_that_takes_marks_does_not_end_the_caching():
    def stumbles_once(body):
        if len(claude.calls) == 2 and has_marks(body):
            raise Refused("internal error", 500)
        return model(body)

    claude = Claude(stumbles_once)
    compare(record(), claude, trials=3, concurrency=1)

    assert [bool(one.read) for one in claude.calls] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(("faults", "refused", "marked"), [(1, 1, 11), (99, 4, 0)])
def test_a_fault_at_the_first_marks_ends_the_caching_only_if_it_lasts(faults, refused, marked):
    failed = []

    def stumbles(body):
        if has_marks(body) and len(failed) < faults:
            failed.append(body)
            raise Refused("internal error", 500)
        return model(body)

    claude = Claude(stumbles)
    compare(record(), claude, trials=6, concurrency=1)

    assert (len(failed), sum(bool(one.marks) for one in claude.calls)) == (refused, marked)


def test_a_live_tools_own_model_call_is_stored_as_it_was_sent(store):
    inner = tracer.record(client_of(Claude(lambda body: say("In short."))))

    def summarise(text: str) -> str:
        """Shortens a text."""
        asked = [{"role": "user", "content": f"Shorten: {text}"}]
        return inner.messages.create(model=MODELS["anthropic"], max_tokens=50, messages=asked).content[0].text

    def agent(body):
        return model(body) if body["messages"][1:] else call("summarise", text="new" if is_edited(body) else "old")

    asker = tracer.Agent(client_of(Claude(agent)), model=MODELS["anthropic"], system=POLICY, tools=[summarise])
    run_id = asker.run(f"Question 0. {DETAILS}").run_id

    result = compare([run_id], Claude(agent), trials=2, concurrency=1, tools=[summarise], live=["summarise"])

    steps = [step for trial in trials_in(store) for step in trial.steps if step.reply.message.text == "In short."]
    assert result.used_cache
    assert [step.request["messages"][0]["content"] for step in steps] == ["Shorten: new"] * 2


def test_a_trial_that_its_first_call_settles_pays_for_no_write():
    runs = [record(agent=three_steps, system=f"Session {number}. {POLICY}")[0] for number in range(4)]
    claude = Claude(lambda body: call("refund", order_id="A-1"))
    edit = {"system_append": None, "system_replace": {"Session": "Chat"}}

    compare(runs, claude, trials=1, from_step=1, expect_call="refund", expect_text=None, **edit)

    assert len(claude.calls) == 8
    assert not any(one.written for one in claude.calls)


def test_the_estimate_without_caching_counts_a_recordings_own_marks():
    system = [{"type": "text", "text": POLICY} | MARK]
    run_id = record_request(system=system, messages=[{"role": "user", "content": "Question 0."}])
    claude, estimates = Claude(model), []

    compare([run_id], claude, trials=10, concurrency=1, prompt_cache=False, on_start=estimates.append)

    assert any(one.read for one in claude.calls)
    assert estimates[0].cost_usd == pytest.approx(claude.bill, rel=0.15)


def test_marking_stops_where_every_write_is_billed_and_none_is_read():
    claude = Claude(model, seconds_a_call=301)

    compare(record(), claude, trials=8, concurrency=1)

    assert [bool(one.written) for one in claude.calls] == [True] * 6 + [False] * 10


def test_a_sibling_takes_over_from_a_warming_trial_that_fails():
    failed = set()

    def fails_at_first(body):
        if is_edited(body) not in failed:
            failed.add(is_edited(body))
            raise Refused("not found", 404)
        return model(body)

    claude = Claude(fails_at_first)
    result = compare(record(), claude, trials=8)

    assert (result.control.failed, result.edited.passed) == (7, 7)
    assert sum(bool(one.written) for one in claude.calls) == 2


def test_siblings_do_not_wait_for_ever_for_a_call_that_hangs(monkeypatch):
    monkeypatch.setattr(ledger, "LONGEST_WAIT_SECONDS", 0.05)
    first, others_ended = iter([True]), threading.Event()

    def hangs_once(body):
        if next(first, False):
            assert others_ended.wait(20)
        return model(body)

    result = compare(
        record(), Claude(hangs_once), trials=4, on_progress=lambda now: now.done == 7 and others_ended.set()
    )

    assert result.verdict == "better"


def test_one_run_that_the_provider_refuses_does_not_stop_the_others():
    def refuses_the_first(body):
        if question_of(body) == 0:
            raise Refused("prompt is too long")
        return model(body)

    result = compare(record(4), Claude(refuses_the_first), concurrency=1)

    assert result.stop_reason is None
    assert result.edited.passed == 15


def test_a_comparison_that_is_cancelled_while_it_warms_goes_on_with_caching_off():
    runs, cancel = record(2), threading.Event()

    def cancelling(body):
        cancel.set()
        return model(body)

    first, second = Claude(cancelling), Claude(model)
    stopped = compare(runs, first, trials=3, cancel=cancel, concurrency=1)
    finished = compare(runs, second, trials=3, prompt_cache=False)

    assert stopped.stop_reason == "cancelled"
    assert finished.id == stopped.id
    assert len(first.calls) + len(second.calls) == 12


def test_trials_that_were_stored_without_caching_are_reported_as_they_were():
    runs, claude = record(), Claude(model)
    before = compare(runs, Claude(model), trials=2, prompt_cache=False)

    again = compare(runs, claude, trials=2)

    assert (again.id, again.notes) == (before.id, before.notes)
    assert claude.calls == []


# Fairness


def test_a_limit_holds_when_nothing_hits_and_falls_on_both_arms_when_one_is_slow():
    def slow_control(body):
        time.sleep(0 if is_edited(body) else 0.05)
        return model(body)

    claude = Claude(slow_control, seconds_a_call=301)
    result = compare(record(2), claude, trials=10, max_cost=0.15)

    assert result.stop_reason == "max_cost"
    assert claude.bill < 0.15 + max(one.cost_usd for one in claude.calls)
    assert all(abs(run.control.unknown - run.edited.unknown) <= 1 for run in result.runs)


def test_who_pays_for_the_write_does_not_show_in_what_a_trial_costs():
    """Both arms have one prefix here, so one of them writes it for both."""
    options = {"trials": 3, "system_append": None, "set": {"max_tokens": 50}, "expect_text": "wrong"}
    runs = record()

    plain = compare(runs, Claude(model), prompt_cache=False, **options)
    cached = compare(runs, Claude(model), fresh=True, **options)

    assert cached.edited.cost_usd > 1.5 * cached.control.cost_usd
    for result in (cached, replay.comparison(cached.id)):
        assert result.control.cost_per_trial_usd == result.edited.cost_per_trial_usd == plain.edited.cost_per_trial_usd
        assert not result.cost_differs


def test_a_model_is_not_called_dearer_or_slower_because_only_the_other_could_cache():
    """The request is too short for Haiku's cache."""

    def slow_unless_cached(body):
        time.sleep(0 if has_marks(body) else 0.03)
        return say("right")

    result = compare(record(), Claude(slow_unless_cached), trials=6, system_append=None, model="claude-haiku-4-5")

    assert result.edited.cost_per_trial_usd == pytest.approx(result.control.cost_per_trial_usd / 3)
    assert "costs 67% less" in repr(result)
    assert "both without prompt caching" in repr(result)
    assert "What each side spent does not show the edit's cost" in repr(result)
    assert not result.time_differs


# The stored trials


def test_a_trial_is_stored_as_if_it_had_no_marks_and_plays_back(store):
    [run_id], claude = record(agent=three_steps), Claude(three_steps)
    compare([run_id], claude, trials=2)
    trial = next(trial for trial in trials_in(store) if "/control/" in trial.replay.trial)

    assert all(one.marks for one in claude.calls)
    assert trial.steps[0].request == store.load(run_id).steps[0].request
    assert trial.steps[-1].usage.cache_read
    assert diff(store.load(run_id), trial).settings == []
    assert not has_marks(
        [export.as_wire(trial), export.as_request(trial).request, export.as_bundle(trial.run_id).decode()]
    )
    with replay.playback(trial.run_id):
        assert len(record(agent=None)) == 1


# The other APIs


def compare_on(api, name, count=1, **recorded):
    runs = [
        shop.recorded(Turn("wrong"), api=api, system=POLICY * 2, model=name, question=f"{number}?", **recorded)[0]
        for number in range(count)
    ]
    provider = Provider(lambda body: Turn("right"))
    replay.compare(runs, client=provider.client(api), trials=2, concurrency=1, **EDIT)
    return provider.requests


def test_converse_gets_cache_points_for_claude_alone(store):
    point = {"cachePoint": {"type": "default"}}

    first, *_ = compare_on("bedrock", "us.anthropic.claude-sonnet-4-6", count=2)
    for_nova = compare_on("bedrock", MODELS["bedrock"])

    assert first["system"][1:] == [point]
    assert first["messages"][0]["content"] == [{"text": "0?"}, point]
    assert "cachePoint" not in json.dumps([for_nova, *(trial.steps[0].request for trial in trials_in(store))])


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
def test_siblings_share_a_key_on_models_that_bill_writes(store, api):
    keys = Counter(body["prompt_cache_key"] for body in compare_on(api, "gpt-6-sol", count=2))

    assert list(keys.values()) == [2] * 4
    assert not any("prompt_cache_key" in trial.steps[0].request for trial in trials_in(store))


@pytest.mark.parametrize("api", ["openai", "gemini"])
def test_an_automatic_cache_gets_siblings_together_and_unchanged(api):
    requests = compare_on(api, MODELS[api], count=2)

    assert ["1?" in json.dumps(body) for body in requests] == [False] * 4 + [True] * 4
    assert "cache" not in json.dumps(requests).lower()


@pytest.mark.parametrize("flags", [[], ["--no-prompt-cache"]])
def test_the_commands_flag_turns_it_off(flags, cli):
    record()
    provider = Provider(lambda body: Raw(Claude(model).respond(body)[1]))

    with provider.listening() as url:
        cli(
            "compare",
            "last",
            "--base-url",
            url,
            "--system-append",
            "Be right.",
            "--expect-text",
            "right",
            "--trials",
            2,
            *flags,
        )

    assert len(provider.requests) == 4
    assert any(map(has_marks, provider.requests)) == (not flags)
