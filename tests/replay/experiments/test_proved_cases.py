"""Cases that carry the pass rate that they were proved at."""

import json
import random
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
import shop
from providers import Provider, call, error, say

from runback import replay
from runback.replay.experiments.drops import Count, Record, judge
from runback.wire.errors import RunbackError

EDIT = {"system": "Better."}


def answering(**scripts):
    """A model that is right, but for the questions whose first answers are given. The last of those repeats."""
    asked = Counter()

    def model(body):
        if body["system"] != "Better.":
            return say("wrong")
        question = body["messages"][0]["content"]
        script = scripts.get(question, ["right"])
        turn = script[min(asked[question], len(script) - 1)]
        asked[question] += 1
        return say(turn) if isinstance(turn, str) else turn

    return Provider(model)


def prove(count=6, trials=3, checks=None, **scripts):
    runs = [shop.recorded(say("wrong"), question=f"q{n}", check=lambda _: False)[0] for n in range(count)]
    client = answering(**scripts).client("anthropic")
    result = replay.compare(runs, client=client, trials=trials, **EDIT, **checks or {"expect_text": "right"})
    Path("cases.json").write_bytes(replay.as_bundle(proved=result.id))
    return result


def run_suite(provider, **options):
    return replay.test("cases.json", client=provider.client("anthropic"), **EDIT, **options)


def outcomes(suite):
    return [case.outcome for case in suite.cases]


def test_terminal_json_and_junit_agree_with_the_exit_status(cli):
    proof = prove(q5=["wrong"])
    exported = cli("export", "--as", "bundle", "--proved", proof.id, "-o", "cases/fix.json")

    def report(status, *flags, **scripts):
        with answering(q5=["wrong"], **scripts).listening() as url:
            done = cli(
                "test", "cases", "--system", "Better.", "--base-url", url, "--junit", "j.xml", *flags, status=status
            )
        return done, ElementTree.parse("j.xml").getroot()[0].attrib

    green, green_junit = report(0, q0=["wrong", "right"])
    red, red_junit = report(1, "--json", q0=["wrong"])

    assert "15 of 18 trials passed" in exported.stderr
    assert "4 of 6 cases passed" in green.stdout
    assert "1 flaky and 1 unfixed. The suite passes." in green.stdout
    assert [green_junit[key] for key in ("failures", "errors", "skipped")] == ["0", "0", "1"]
    assert red.json["passed"] is False
    assert [case["outcome"] for case in red.json["cases"]] == ["failed", *["passed"] * 4, "unfixed"]
    assert [red_junit[key] for key in ("failures", "errors", "skipped")] == ["1", "0", "1"]


def test_only_a_case_that_fails_gets_more_trials():
    prove(q5=["wrong"])

    suite = run_suite(answering(q0=["wrong", "right"], q5=["wrong"]))

    assert suite.cases[0].trials > 1
    assert [case.trials for case in suite.cases[1:]] == [1] * 5


def test_a_run_that_was_not_fixed_is_no_plain_pass_on_a_lucky_day():
    prove(2, q1=["right", "wrong"])

    assert outcomes(run_suite(answering())) == ["passed", "unfixed"]


def test_unknown_outcomes_are_never_passes():
    prove()
    lost = call("get_customer", order_id="9")

    diverging = run_suite(answering(q0=[lost]))
    refused = run_suite(answering(q0=[error(400), "right"]))
    cut_short = run_suite(answering(q0=["wrong"]), max_steps=1, max_calls=7)

    assert outcomes(diverging)[0] == "diverged"
    assert outcomes(refused)[0] == "error"
    assert outcomes(cut_short) == ["error", *["passed"] * 5]
    assert cut_short.stop_reason == "max_calls"
    assert not any(suite.passed for suite in (diverging, refused, cut_short))


def test_a_proof_counts_diverged_trials_and_no_errors():
    prove(2, trials=4, q0=[call("get_customer", order_id="9"), error(400), "right"])

    first = run_suite(answering()).cases[0]

    assert (first.proved_passes, first.proved_trials) == (2, 3)


def test_another_check_has_no_proved_rate():
    prove(2, q1=["wrong"])

    same = run_suite(answering(q1=["wrong"]), expect_text="right")
    other = run_suite(answering(q1=["wrong"]), expect_text="wrong")

    assert outcomes(same) == ["passed", "unfixed"]
    assert outcomes(other) == ["failed", "passed"]
    assert "other checks" in other.cases[0].notes[0]


def test_a_bundle_never_loads_the_function_that_it_was_proved_with():
    prove(1, checks={"check": "shop:mentions_three"}, q0=["3"])

    with pytest.raises(RunbackError, match="proved with --check shop:mentions_three"):
        run_suite(answering())
    assert outcomes(run_suite(answering(q0=["3"]), check=shop.mentions_three)) == ["passed"]
    assert not run_suite(answering(q0=["3"]), check=[shop.mentions_three, lambda run: False]).passed


def test_passing_runs_are_held_to_their_own_calls_as_in_the_proof():
    shop.recorded(call("refund", order_id="1"), say("Done."), question="q0")
    shop.recorded(say("Hello."), question="q1")
    careful = answering(q0=[call("refund", order_id="1")])
    proof = replay.compare(ok=True, client=careful.client("anthropic"), expect_own_calls=True, trials=5, **EDIT)
    Path("cases.json").write_bytes(replay.as_bundle(proved=proof.id))

    assert outcomes(run_suite(careful)) == ["passed", "passed"]
    assert outcomes(run_suite(answering(q1=[call("refund", order_id="1")]))) == ["failed", "failed"]


def test_exporting_says_which_runs_have_no_rate(cli):
    proof = prove(1)
    other, _ = shop.recorded()
    export = ["export", "--as", "bundle", "--proved"]

    assert "no rate for 1 run" in cli(*export, proof.id, "--ok", "--failed", "-o", "cases/").stderr
    assert "tried none of these runs" in cli(*export, proof.id, other, status=2).stderr
    assert "no comparison" in cli(*export, "nothing", status=2).stderr
    assert "--as bundle" in cli("export", "--as", "wire", "--proved", proof.id, status=2).stderr


def test_a_pruned_proof_keeps_no_check_and_is_refused(store, files_holding):
    proof = prove(1, checks={"expect_text": "ERASE_ME"})

    store.prune(replays=True, limit=100)

    assert not files_holding("ERASE_ME")
    with pytest.raises(RunbackError, match="pruned"):
        replay.as_bundle(proved=proof.id)


@pytest.mark.parametrize("damage", [{"passed": 4}, {"trials": 0}, {"all_runs": [[]]}, {"until": "never"}])
def test_a_damaged_proof_is_an_error(damage):
    prove(1)
    bundle = json.loads(Path("cases.json").read_text())
    Path("cases.json").write_text(json.dumps(bundle | {"proof": bundle["proof"] | damage}))

    with pytest.raises(RunbackError, match="in its proof"):
        run_suite(answering())


def is_red(chance, before, after, proof_trials=3, trials=1):
    def play(rate, times):
        return Count(sum(chance.random() < rate for _ in range(times)), times)

    proved, today = [play(rate, proof_trials) for rate in before], [play(rate, trials) for rate in after]
    while True:
        records = [Record("id", one, 2 * one.passed > one.trials, now) for one, now in zip(proved, today, strict=True)]
        dropped, in_doubt = judge(records, {"id": Counter(proved)}, trials)
        if not in_doubt:
            return bool(dropped)
        for place in in_doubt:
            today[place] = Count(today[place].passed + play(after[place], 1).passed, today[place].trials + 1)


@pytest.mark.parametrize("trials", [1, 10])
def test_chance_is_seldom_red_and_a_drop_nearly_always(trials):
    chance, steady = random.Random(0), [0.95] * 16

    assert sum(is_red(chance, steady, steady, trials=trials) for _ in range(40)) <= 2
    assert sum(is_red(chance, steady, [0.6] * 16, trials=trials) for _ in range(20)) >= 18
    assert sum(is_red(chance, steady, [0, *steady[1:]], trials=trials) for _ in range(10)) == 10


def test_one_pass_in_the_proof_is_not_taken_for_certainty():
    def after(today, proved):
        return judge([Record("id", proved, True, today)], {"id": {proved: 1}}, 1)

    assert after(Count(0, 2), Count(1, 1)).in_doubt == [0]
    assert after(Count(0, 2), Count(100, 100)).dropped == [0]
    assert after(Count(600, 1000), Count(1, 1)).dropped == []
