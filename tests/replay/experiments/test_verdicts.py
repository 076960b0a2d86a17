import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import shop
import simulation
from providers import Provider, ask, call, error, say

from runback import replay, tracer
from runback.replay.experiments import stats
from runback.replay.experiments.stats import Pair, Tally
from runback.replay.sending import pacing
from runback.replay.spec import Spec
from runback.store import Label, import_files
from runback.wire.errors import RunbackError

EDIT = {"describe": {"refund": "Better."}}


def is_edited(body):
    return "Better." in json.dumps(body["tools"])


def helped(body):
    return say("right" if is_edited(body) else "wrong")


def failed_runs(count, store):
    run_ids = [shop.recorded(say("wrong"), question=f"Question {n}", check=lambda _: False)[0] for n in range(count)]
    return list(store.load_all(run_ids))


def compare(runs, model, **options):
    provider = Provider(model)
    return replay.compare(
        runs, client=provider.client("anthropic"), **EDIT | {"expect_text": "right"} | options
    ), provider.requests


@pytest.mark.parametrize(
    ("control", "edited", "fishers"), [(0, 5, 1 / 39), (1, 7, 1 / 99), (3, 4, 1), (0, 8, 1 / 6435)]
)
def test_for_one_run_the_test_is_fishers(control, edited, fishers):
    _, p_value = stats.verdict([Pair(Tally(control, 8 - control), Tally(edited, 8 - edited), 1)])

    assert p_value == pytest.approx(fishers)


def test_for_several_runs_it_equals_trying_every_permutation():
    tables = [(3, 0, 2), (3, 1, 3), (3, 1, 1)]
    shuffles = [
        [sum(n < first + second for n in chosen) for chosen in itertools.combinations(range(6), 3)]
        for _, first, second in tables
    ]
    totals = list(map(sum, itertools.product(*shuffles)))

    assert stats.p_value(tables) == pytest.approx(2 * sum(total >= 6 for total in totals) / len(totals))


def test_the_interval_is_across_conversations_and_never_empty():
    gains = [5, 3, 0, 4, 1, 5, 2, 2]
    pairs = [Pair(Tally(0, 5), Tally(gain, 5 - gain), n) for n, gain in enumerate(gains)]

    assert stats.interval(pairs) == pytest.approx((0.24364, 0.85636))
    assert stats.interval([pair._replace(conversation=n % 5) for n, pair in enumerate(pairs)]) is None
    assert stats.interval([Pair(Tally(5), Tally(5), n) for n in range(6)])[0] < -0.1


def test_a_verdict_must_hold_whichever_way_the_unknowns_went():
    assert stats.verdict([Pair(Tally(0, 8), Tally(8), 1)])[0] == "better"
    assert stats.verdict([Pair(Tally(0, 0, 8), Tally(8), 1)])[0] == "inconclusive"
    assert stats.verdict([Pair(Tally(8), Tally(0, 0, 8), 1)])[0] == "inconclusive"


def test_simulated_verdicts():
    runs = simulation.failed_runs(30)

    harmless = [simulation.verdict(runs, seed, diverges=(0, 0.15 * (seed % 2))) for seed in range(6)]

    assert (
        harmless.count("inconclusive") >= 5
    )  # at the 5% level, six experiments give two false verdicts 3% of the time
    assert [simulation.verdict(runs, seed, gain=0.2) for seed in range(3)] == ["better"] * 3


@pytest.mark.parametrize(
    ("gain", "diverging", "least", "most"), [(0, 0, 0, 0.05), (0, 0.15, 0, 0.05), (0.2, 0, 0.9, 1)]
)
def test_the_rate_of_verdicts_in_a_thousand_drawn_comparisons(gain, diverging, least, most):
    chance = random.Random(0)

    def arm(rate, diverging):
        drawn = chance.choices(range(3), [rate * (1 - diverging), (1 - rate) * (1 - diverging), diverging], k=5)
        return Tally(*map(drawn.count, range(3)))

    def experiment():
        rates = [chance.uniform(0.1, 0.6) for _ in range(30)]
        return stats.verdict([Pair(arm(rate, 0), arm(rate + gain, diverging), n) for n, rate in enumerate(rates)])[0]

    assert least <= sum(experiment() != "inconclusive" for _ in range(1000)) / 1000 <= most


def test_simulated_bisection():
    [run] = simulation.failed_runs(1, steps=10)

    found = [simulation.bisection(run, 0, lost, before=0.6) for lost in (2, 7)]

    assert [
        result.steps[0] <= lost <= result.steps[1] < result.steps[0] + 3
        for result, lost in zip(found, (2, 7), strict=True)
    ] == [True] * 2
    assert max(result.calls for result in found) <= 8 * sum(range(11))
    assert "does not reproduce" in simulation.bisection(run, 0, 10, before=1).reason
    assert [simulation.bisection(run, 0, 0, after=rate).steps for rate in (0, 0.4)] == [None, None]


def test_bisect_keeps_its_budget_and_needs_no_call_where_the_prefix_has_failed(cli):
    run_id, _ = shop.recorded(
        call("get_customer", order_id="1"),
        call("refund", order_id="1"),
        call("get_customer", order_id="2"),
        say("Done."),
    )

    with (provider := Provider(lambda _: say("No refund."))).listening() as url:
        found = cli("bisect", run_id, "--forbid-call", "refund", "--base-url", url, "--max-calls", 60, "--json").json

    assert (found["steps"], found["calls"] == len(provider.requests) <= 60) == ([2, 2], True)
    assert max(len(request["messages"]) for request in provider.requests) == 3


def test_the_arms_are_interleaved_and_the_original_is_not_counted(store):
    runs = failed_runs(6, store)

    result, sent = compare(runs, helped, concurrency=1, trials=3)

    assert (result.verdict, result.effect, result.control.failed, result.edited.passed) == ("better", 1, 18, 18)
    assert all(is_edited(first) != is_edited(second) for first, second in zip(sent[::2], sent[1::2], strict=True))
    assert (result.ids("fixed"), result.edited.cost_usd) == ([run.run_id for run in runs], pytest.approx(18 * 0.00045))
    assert len(store.select()) == 6


def test_concurrency_stays_within_its_limit_and_reaches_it(store):
    together, running, most = threading.Barrier(4, timeout=20), [], []

    def model(body):
        running.append(1)
        most.append(len(running))
        together.wait()
        running.pop()
        return say("right")

    assert compare(failed_runs(2, store), model, concurrency=4, trials=4)[0].edited.passed == 8
    assert max(most) == 4


def test_a_rate_limit_is_waited_out_within_the_trial(store, monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE_SECONDS", 0.01)
    calls = itertools.count()

    result, _ = compare(
        failed_runs(1, store), lambda body: error(429) if next(calls) in (1, 2, 3, 7) else helped(body), trials=6
    )

    assert (result.verdict, result.unknowns) == ("better", [])


def test_max_cost_stops_it_and_the_same_call_goes_on(store):
    runs = failed_runs(2, store)

    stopped, first = compare(runs, helped, trials=5, max_cost=0.002)
    finished, second = compare(runs, helped, trials=5)
    again, third = compare(runs, helped, trials=5)

    assert (stopped.verdict, len(first), "--max-cost" in stopped.notes[0]) == ("inconclusive", 5, True)
    assert (finished.verdict, len(second), third, again.edited.passed) == ("better", 15, [], 10)
    assert [
        len(compare(runs, helped, **other)[1])
        for other in ({"trials": 5, "fresh": True}, {"trials": 6}, {"trials": 5, "system": "New."})
    ] == [20, 24, 20]


def test_a_comparison_is_rebuilt_from_the_store(store):
    runs, calls = failed_runs(7, store), itertools.count()

    def model(body):
        if "tools" not in body:
            return say("Yes.")
        return {1: error(401), 2: call("get_customer", order_id="9")}.get(next(calls)) or helped(body)

    first, _ = compare(runs, model, trials=3, judge="claude-haiku-4-5=Is it polite?")
    second, _ = compare(runs[:2], helped, system="New.", trials=4)

    assert (first.verdict, {item.cause for item in first.unknowns}) == ("better", {"HTTP 401", "tool get_customer"})
    for result in (first, second):
        rebuilt = replay.comparison(result.id)
        for arm in ("control", "edited"):
            assert vars(getattr(rebuilt, arm)) == pytest.approx(vars(getattr(result, arm)))
        assert vars(rebuilt) | {"control": 0, "edited": 0} == vars(result) | {"control": 0, "edited": 0}
    assert [(item.id, item.edits, item.runs, item.trials, item.is_finished) for item in replay.comparisons()] == [
        (second.id, ["describe refund: Better.", "system: New."], 2, 4, True),
        (first.id, ["describe refund: Better."], 7, 3, True),
    ]
    assert [item.id for item in replay.comparisons(limit=1)] == [second.id]
    with pytest.raises(RunbackError, match="no comparison"):
        replay.comparison(first.id[:-1])


def test_a_rebuilt_comparison_keeps_the_runs_that_it_never_reached_and_outlasts_pruning(store):
    stopped, _ = compare(failed_runs(6, store), helped, max_cost=0.001, concurrency=1)
    store.prune(replays=True, before="0s")

    rebuilt = replay.comparison(stopped.id)

    assert (rebuilt.runs, rebuilt.unknowns, rebuilt.runs[-1].edited) == (stopped.runs, stopped.unknowns, Tally(0, 0, 5))
    assert [(item.stored, item.is_finished) for item in replay.comparisons()] == [(3, False)]
    assert replay.comparisons()[0].spec == {}
    assert replay.comparisons()[0].arms == {"control": {}, "edited": {}}


def test_trials_are_not_lent_to_runs_that_were_picked_or_added_on_seeing_them(store):
    runs = failed_runs(4, store)
    stopped, _ = compare(runs[:2], helped, trials=5, max_cost=0.002)

    grown, picked, added = (compare(runs[:count], helped, trials=5) for count in (3, 1, 4))

    assert [(result.id == stopped.id, len(sent)) for result, sent in (grown, picked, added)] == [
        (True, 25),
        (False, 10),
        (False, 40),
    ]
    assert replay.comparison(stopped.id).runs == grown[0].runs


def test_an_interrupted_fresh_comparison_goes_on_without_the_older_trials(store):
    runs = failed_runs(1, store)
    compare(runs, helped, trials=5)
    compare(runs, lambda _: say("wrong"), trials=5, fresh=True, max_cost=0.001)

    result, sent = compare(runs, lambda _: say("wrong"), trials=5)

    assert (result.edited.passed, len(sent)) == (0, 7)


def test_a_few_unknowns_do_not_stop_a_gate_that_could_still_be_met(store):
    runs = failed_runs(10, store)

    def sent(**gate):
        calls = itertools.count()
        stray = call("get_customer", order_id="9")
        return compare(
            runs, lambda _: stray if next(calls) in range(84, 90) else say("right"), concurrency=1, fresh=True, **gate
        )[1]

    assert (len(sent()) < 100, len(sent(margin=20))) == (True, 100)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_or_a_crash_loses_no_finished_trial(stop, store, cli):
    failed_runs(2, store)
    provider = Provider(lambda body: (time.sleep(0.05), helped(body))[1])
    with provider.listening() as url:
        arguments = [
            "compare",
            "--failed",
            "--describe",
            "refund=Better.",
            "--expect-text",
            "right",
            "--base-url",
            url,
            "--concurrency",
            "1",
            "--json",
        ]
        with subprocess.Popen(
            [Path(sys.executable).with_name("runback"), *arguments],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while len(provider.requests) < 6:
                assert process.poll() is None
                time.sleep(0.01)
            os.kill(process.pid, stop)
            assert b"Traceback" not in process.communicate()[1]

        result = cli(*arguments).json

    assert (result["verdict"], result["edited"]["passed"], result["control"]["failed"]) == ("better", 20, 20)
    assert len(provider.requests) <= 40 + (stop == signal.SIGKILL)


def test_unknowns_stop_it_early_and_name_their_flag(store):
    result, sent = compare(failed_runs(10, store), lambda _: call("get_customer", order_id="9"), concurrency=1)

    assert (result.verdict, result.control.failed, len(sent) < 60) == ("inconclusive", 0, True)
    assert "--fixture get_customer=JSON" in next(
        item.remedy for item in result.unknowns if item.cause == "tool get_customer"
    )


def test_a_cheaper_model_is_gated_on_the_same_writes(cli):
    for number in range(14):
        shop.recorded(call("refund", order_id=str(number)), say("Done."), question=str(number))

    def model(body):
        careless = body["model"] == "claude-3-haiku" and body["messages"][0]["content"] < "4"
        return (
            say("Done.")
            if len(body["messages"]) > 1
            else call("refund", order_id="x" if careless else body["messages"][0]["content"])
        )

    gate = ["compare", "--ok", "--expect-same-writes", "--require", "no-worse", "--margin", 30, "--base-url"]
    with Provider(model).listening() as url:
        safe = cli(*gate, url, "--model", "anthropic:claude-haiku-4-5")
        unsafe = cli(*gate, url, "--model", "anthropic:claude-3-haiku", "--json", status=1).json
        cli(*gate[:3], "--require", "better", "--base-url", url, "--model", "anthropic:claude-haiku-4-5", status=1)

    assert ("costs 67% less" in safe.stdout, "140 trials to run: about $" in safe.stderr) == (True, True)
    assert "could still break up to 19% of other runs without showing in these 14" in safe.stdout
    assert (unsafe["verdict"], len(unsafe["broken"])) == ("worse", 8)


def test_no_worse_is_not_met_where_nothing_passes(store):
    runs = failed_runs(6, store)

    nothing, everything = (
        compare(runs, lambda _: say("right"), expect_text=text, trials=2)[0] for text in ("x", "right")
    )

    assert nothing.interval == everything.interval
    assert [result.why_not("no-worse", 60) for result in (nothing, everything)] == ["no edited trial passed", None]
    assert "is not ruled out" in everything.why_not("no-worse", 5)


def test_each_run_is_judged_by_its_own_mark_from_its_own_step(cli, store):
    for step, tool in ((1, "refund"), (2, "get_customer")):
        cli("mark", shop.recorded()[0], "--failed", "--step", step, "--expect-call", tool)
    unjudged = store.mark(shop.recorded()[0], "failed").run_id

    def model(body):
        return (
            call("refund" if len(body["messages"]) == 1 else "get_customer", order_id="9")
            if is_edited(body)
            else say("No.")
        )

    result = replay.compare(failed=True, client=Provider(model).client("anthropic"), **EDIT)

    assert (result.verdict, [run.from_step for run in result.runs], list(result.skipped)) == (
        "better",
        [1, 2],
        [unjudged],
    )
    with pytest.raises(RunbackError, match="has no check"):
        replay.compare(unjudged, **EDIT)


@pytest.mark.parametrize("typo", [["--forbid-call", "refnud"], ["--expect-call", 'refund={"order": "1"}']])
def test_a_mistyped_mark_is_reported_and_not_judged_by(typo, store):
    checks = Spec.of({typo[0][2:].replace("-", "_"): typo[1]}).checks.expectations
    run_id, _ = shop.recorded()
    store.add_labels([Label(run=run_id, name="mark", given_by="person", passed=False, expectations=checks)])
    run = store.load(run_id)

    with pytest.raises(RunbackError, match=r"does not fit it.*Did you mean (refund|order_id)"):
        compare([run], helped, expect_text=None)


def test_runs_that_never_call_the_tool_are_skipped_in_one_line(store):
    runs = [*failed_runs(3, store), store.load(shop.recorded()[0])]

    result, _ = compare(runs, helped, from_step="first:get_customer", trials=1)

    [line] = [line for line in result.remarks() if line.startswith("Skipped")]
    assert line.startswith("Skipped 3 runs") and f"{runs[0].run_id} never calls get_customer" in line


def test_a_turn_with_no_call_due_fails_on_a_wrong_write_but_not_on_a_later_turns(store):
    from runback.runs.records import CallPattern, Expectations

    provider = Provider(
        call("refund", order_id="1"), say("Done."), say("Hello."), call("refund", order_id="2"), say("Done.")
    )
    with tracer.run() as scope:
        client, messages = tracer.record(provider.client("anthropic")), []
        tools = [{"name": "refund", "input_schema": {"type": "object"}}]
        for text in ("One", None, "Hi", "Two", None):
            answered = [
                {"type": "tool_result", "tool_use_id": block["id"], "content": "ok"}
                for block in (messages[-1]["content"] if not text else ())
            ]
            messages.append({"role": "user", "content": text or answered})
            reply = ask(client, messages=messages, tools=tools)
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
    expected = [CallPattern("refund", {"order_id": order}) for order in "13"]
    run = store.mark(scope.id, "failed", checks=Expectations(expected, [CallPattern("refund", {"order_id": "9"})]))

    def outcome(order):
        client = Provider(call("refund", order_id=order)).client("anthropic")
        return replay.replay(run, client=client, from_step=3, until="turn", writes="refund").outcome

    assert [outcome(order) for order in "143"] == ["failed", "failed", "diverged"]


def test_the_edits_leave_out_what_both_arms_share(store):
    runs = failed_runs(1, store)

    moved, _ = compare(runs, helped, control_model="claude-haiku-4-5", trials=1)
    same, _ = compare(runs, helped, describe=None, trials=1)

    assert moved.edits == replay.comparison(moved.id).edits == ["describe refund: Better."]
    assert ["Both sides are the same" in repr(result) for result in (moved, same)] == [False, True]
    assert "No trial passed, with or without the edit" in repr(same)


def test_bisect_says_when_it_could_learn_nothing(store):
    run = store.load(shop.recorded()[0])

    def reason(model, **options):
        return replay.bisect(run, client=Provider(model).client("anthropic"), expect_text="right", **options).reason

    assert reason(helped, max_calls=5).startswith("No rerun fits in --max-calls 5")
    assert reason(lambda _: error(401)).startswith("No rerun passed or failed")
    assert "--max-calls above 12" in reason(helped, max_calls=12)


def test_one_run_exported_with_two_marks_is_two_cases(cli, tmp_path):
    run_id, _ = shop.recorded()
    for tool in ("get_customer", "refund"):
        cli("mark", run_id, "--failed", "--step", 1, "--expect-call", tool)
        cli("export", run_id, "--as", "bundle", "-o", f"{tool}.json")

    client = Provider(lambda _: call("refund", order_id="9")).client("anthropic")

    assert [case.outcome for case in replay.test(["get_customer.json", "refund.json"], client=client).cases] == [
        "failed",
        "passed",
    ]


def test_playback_names_a_bundle_that_is_missing():
    with pytest.raises(RunbackError, match="Cannot read"), replay.playback("cases/missing.json"):
        pass


def test_without_a_check_a_clean_ending_fixes_an_unclean_one_and_a_passing_original_is_pointed_out(store):
    capped, _ = shop.recorded(max_steps=1)
    result, _ = compare(
        [store.load(capped)], lambda body: say("ok", finish=None if is_edited(body) else "max_tokens"), expect_text=None
    )
    assert result.verdict == "better"

    assert "already passes" in compare(failed_runs(1, store), helped, expect_text="wrong")[0].notes[0]


def test_the_control_gets_the_same_forced_adaptations(store):
    from providers import Raw, spell

    turn = spell("anthropic", call("get_customer", order_id="1"), "m")
    turn["content"].insert(0, {"type": "thinking", "thinking": "Hmm.", "signature": "s"})
    run = store.load(shop.recorded(Raw(turn), say("Done."))[0])

    _, sent = compare([run], helped, from_step=2, trials=1)

    assert [("Hmm." in json.dumps(request), is_edited(request)) for request in sorted(sent, key=is_edited)] == [
        (False, False),
        (False, True),
    ]


def test_tau_benchs_own_checks_pass_its_passing_runs_and_fail_most_failed_ones(corpus, store):
    from runback.replay.engine import prepared
    from runback.replay.sending import connections

    import_files(
        corpus / "runs/tau-bench/gpt-4o-airline.json",
        tools=corpus / "runs/tau-bench/airline-tools.json",
        model="gpt-4o",
    )
    passes = {"ok": [], "failed": []}
    for run in store.load_all():
        passes[run.status].append(
            prepared.PreparedReplay(
                run, Spec(), store, connections.Connections(), focused=True
            ).standard.original_passes
        )

    # 8 passing runs make a wrong write that the tool rejects, and a call is judged before it is answered. 12 failed
    # ones go wrong outside the judged turn or in the answer, or make one write too many to an expected tool.
    assert {status: (sum(passed), len(passed)) for status, passed in passes.items()} == {
        "ok": (76, 84),
        "failed": (12, 116),
    }


def test_bundles_are_regression_cases_with_junit_xml(cli, tmp_path, store):
    (tmp_path / "cases").mkdir()
    for name, tool in (("a", "refund"), ("b", "warehouse_status"), ("c", None)):
        run_id, _ = shop.recorded(question=name)
        cli("mark", run_id, "--failed", "--step", 1, "--note", "<\x1b>", *(["--expect-call", tool] if tool else []))
        cli("export", run_id, "--as", "bundle", "-o", f"cases/{name}.json")
    (tmp_path / "prompt.txt").write_text("Today's prompt.\n")
    tracer.configure(store=tmp_path / "elsewhere")

    with (provider := Provider(lambda _: call("refund", order_id="9"))).listening() as url:
        flags = ["--tools", "shop:TOOLS", "--system", "@prompt.txt", "--base-url", url]
        shown = cli("test", "cases", *flags, "--junit", "out/junit.xml", status=1).stdout
        cli("test", "cases/a.json", *flags)

    suite = ElementTree.parse(tmp_path / "out/junit.xml").getroot()[0]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"]]
    assert ("1 of 3 cases passed" in shown, provider.requests[0]["system"], shop.ran) == (True, "Today's prompt.", [])


def test_the_playback_fixture(playback, store):
    import anthropic

    run_id, _ = shop.recorded(say("Recorded."))

    playback(run_id)

    agent = tracer.Agent(anthropic.Anthropic(), model="claude-sonnet-4-6", system="Be brief.", tools=shop.TOOLS)
    assert agent.run(shop.QUESTION).text == "Recorded."


@pytest.mark.parametrize(("extent", "passed"), [({}, 2), ({"until": "turn"}, 0)])
def test_naming_a_user_lets_trials_go_past_the_first_turn(extent, passed):
    client = tracer.record(Provider(say("Which?"), say("wrong")).client("anthropic"))
    messages = [{"role": "user", "content": "Refund it."}]
    with tracer.run() as run:
        ask(client, messages=messages)
        messages += [{"role": "assistant", "content": "Which?"}, {"role": "user", "content": "The red one."}]
        ask(client, messages=messages)

    def model(body):
        return say("Which one?" if len(body["messages"]) == 1 else "right" if body.get("system") else "wrong")

    found = replay.compare(
        run.id,
        client=Provider(model).client("anthropic"),
        system="Better.",
        expect_text="right",
        trials=2,
        from_step=1,
        user="recorded",
        **extent,
    )

    assert (found.control.passed, found.edited.passed) == (0, passed)
