"""One runner plays the trials of every command, and an experiment has any number of arms."""

import json
import threading
from dataclasses import replace

import pytest
import shop
from providers import Provider, call, say

from runback import replay
from runback.replay.experiments.batch import Batch
from runback.replay.experiments.lineup import Job
from runback.replay.experiments.reporting import Place
from runback.replay.experiments.runner import Budget
from runback.replay.experiments.stored import ExperimentLog
from runback.replay.spec import Edits, Spec
from runback.runs.records import ExperimentPlan, PlannedArm, PlannedRun
from runback.wire.errors import RunbackError

TRY = {"system": "Try.", "expect_text": "right"}


def model(body):
    return say("right" if body.get("system") == "Try." else "wrong")


def client(answer=model):
    return Provider(answer).client("anthropic")


@pytest.fixture
def run(store):
    return store.load(shop.recorded(say("wrong"))[0])


def test_progress_counts_trials_calls_and_money(run):
    seen = []

    result = replay.compare([run], trials=2, client=client(), on_progress=seen.append, **TRY)

    assert [(progress.done, progress.total) for progress in seen] == [(done, 4) for done in range(5)]
    assert seen[-1].calls == 4
    assert seen[-1].spent_usd == pytest.approx(result.control.cost_usd + result.edited.cost_usd)
    assert result.stop_reason is None


def test_a_cancelled_comparison_says_so_and_goes_on_later(run):
    cancel, provider = threading.Event(), Provider(model)
    options = {"trials": 4, "concurrency": 1, "client": provider.client("anthropic"), **TRY}

    stopped = replay.compare([run], cancel=cancel, on_progress=lambda now: now.done == 3 and cancel.set(), **options)

    assert stopped.stop_reason == "cancelled"
    assert stopped.control.not_run + stopped.edited.not_run == 5
    finished = replay.compare([run], **options)
    assert finished.id == stopped.id
    assert finished.verdict == "better"
    assert len(provider.requests) == 8


def test_cancelling_does_not_wait_for_a_call_that_hangs_and_no_tool_runs_after_it(run):
    cancel, released, ran = threading.Event(), threading.Event(), []

    def hanging(body):
        cancel.set()
        released.wait(30)
        return call("refund", order_id="1")

    def refund(order_id: str) -> str:
        ran.append(order_id)
        return "done"

    live = {"tools": [refund], "live": "refund"}
    result = replay.compare([run], concurrency=1, client=client(hanging), cancel=cancel, **live, **TRY)
    [trial] = [thread for thread in threading.enumerate() if thread.name.startswith("runback-trial")]
    released.set()
    trial.join()

    assert result.stop_reason == "cancelled"
    assert ran == []
    assert replay.comparison(result.id).edited.not_run == result.trials
    assert replay.comparisons()[0].stored == 0


def test_a_judges_calls_count_toward_max_calls(run):
    provider = Provider(lambda body: say("YES"))

    result = replay.compare(
        [run], judge="anthropic:j=Fine?", max_steps=1, max_calls=7, client=provider.client("anthropic")
    )

    assert result.stop_reason == "max_calls"
    assert len(provider.requests) == 6


def test_a_round_leaves_what_is_kept_back_for_the_next(run):
    batch = Batch({"client": client(), "max_steps": 1, "max_calls": 5, **TRY})
    jobs = [Job(number, batch.prepare(run, batch.spec)) for number in range(4)]

    assert len(list(batch.runner.play(jobs, keep_back=Budget(calls=3)))) == 2
    assert batch.runner.stopped is None
    assert len(list(batch.runner.play(jobs))) == 3
    assert batch.runner.stopped.reason == "max_calls"


def test_an_experiment_gains_arms_and_any_two_are_compared(run):
    batch = Batch({"client": client(), "expect_text": "right"})
    prompts = {"plain": "No.", "short": "Go.", "best": "Try."}
    planned = [PlannedRun(run.run_id, "", 1, 0)]
    log = ExperimentLog(ExperimentPlan(4, planned))

    for names in (["plain", "short"], ["plain", "short", "best"]):
        log.revise(ExperimentPlan(4, planned, arms=[PlannedArm(name, {"system": prompts[name]}) for name in names]))
        prepared = {name: batch.prepare(run, replace(batch.spec, edits=Edits(system=prompts[name]))) for name in names}
        places = [Place(run.run_id, name, number) for name in names for number in range(4)]
        for place, played in batch.runner.play(log.job(at, prepared[at.arm]) for at in places if log.is_due(at)):
            log.add(place, played)

    [stored] = replay.comparisons()
    assert list(stored.arms) == list(prompts)
    assert stored.stored == stored.planned == 12
    assert replay.comparison(log.id).verdict == "better"
    assert replay.comparison(log.id, arms=("plain", "short")).verdict == "inconclusive"
    assert replay.comparison(log.id, arms=("best", "short")).verdict == "worse"
    with pytest.raises(RunbackError, match="Did you mean best"):
        replay.comparison(log.id, arms=("plain", "bset"))


def test_a_stored_experiment_gives_its_spec_back_with_secrets_masked(run):
    secret = "sk-ant-api03-" + "a1B2" * 20
    replay.compare([run], trials=1, client=client(), **TRY)
    replay.compare([run], trials=1, client=client(), system=f"Use {secret}", expect_text="right")

    with_secret, plain = replay.comparisons()

    assert Spec.of(plain.spec) == Spec.of(TRY)
    assert secret not in json.dumps([with_secret.spec, with_secret.arms])
