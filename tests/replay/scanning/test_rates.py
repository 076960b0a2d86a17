"""A judge's rate is corrected by a wholly marked random sample, and by nothing else."""

import json
import random
import re

import judges
import pytest
from providers import Provider, say

from runback.replay.scanning.correction import Checked, Outcome, corrected_rate, plain_rate
from runback.replay.scanning.rates import failure_rate
from runback.replay.scanning.sampling import draw_sample
from runback.store import Label
from runback.wire.errors import RunbackError


@pytest.mark.parametrize("true_rate", [0.05, 0.1, 0.3, 0.5])
def test_the_corrected_interval_holds_the_truth_and_is_narrower_than_the_samples(true_rate):
    found = judges.simulate(judges.Setting(true_rate), experiments=500, runs=500)

    assert found.coverage >= 0.93
    assert found.width < found.sample_width


def test_a_conversations_runs_count_as_one_where_they_go_the_same_way():
    found = judges.simulate(judges.Setting(0.3, runs_a_conversation=10), experiments=200, runs=400)

    assert found.coverage >= 0.92


def test_the_estimate_is_ppi_with_the_tuned_weight():
    chance = random.Random(0)
    runs = judges.draw_runs(judges.Setting(0.3), 1000, chance)
    sample = runs[:100]
    truth = sum(run.failed for run in sample) / 100
    flagged = sum(run.flagged for run in sample) / 100
    covariance = sum(run.failed and run.flagged for run in sample) / 100 - truth * flagged
    weight = covariance / (flagged * (1 - flagged))

    estimate = corrected_rate([Outcome(run.conversation, run.flagged) for run in runs], sample)

    assert estimate.rate == pytest.approx(truth + weight * (sum(run.flagged for run in runs) / 1000 - flagged))


def test_a_sample_with_no_failure_or_no_disagreement_leaves_doubt():
    judged = [Outcome(n, n % 10 == 0) for n in range(10_000)]

    no_failure = corrected_rate(judged, [Checked(n, n < 10, False) for n in range(100)])
    low, high = corrected_rate(judged, [Checked(n, n < 10, n < 10) for n in range(100)]).interval

    assert no_failure.interval == pytest.approx((0, 0.037), abs=0.001)
    assert low < 0.08
    assert high > 0.13
    assert plain_rate([Outcome(n, n < 5) for n in range(100)]).interval == pytest.approx((0.0215, 0.1118), abs=1e-4)


@pytest.fixture
def add_runs(store, cli, tmp_path):
    """Imports runs that say their own number, and gives each id's number."""

    def add(numbers):
        path = tmp_path / f"{numbers[0]}.jsonl"
        chats = (
            [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": f"It is ticket {number}."}]
            for number in numbers
        )
        path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
        cli("import", path)
        found = {run.run_id: int(re.search(r"\d+", run.text)[0]) for run in store.load_all()}
        return {run_id: number for run_id, number in found.items() if number in numbers}

    return add


def judge(store, runs, verdict=lambda number: number % 4 != 0):
    store.add_labels(Label(run=id, name="j", given_by="model", author="m", passed=verdict(n)) for id, n in runs.items())


def mark(store, run_ids, is_ok=lambda run_id: True):
    store.add_labels(Label(run=id, name="mark", given_by="person", passed=is_ok(id)) for id in run_ids)


def test_scan_sample_and_mark_give_a_corrected_rate(add_runs, cli, store, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    runs = add_runs(range(16))

    def model(request):
        number = int(re.search(r"ticket (\d+)", json.dumps(request))[1])
        return say(f"Step: 1\nQuote: It is ticket {number}.\nAnswer: {'NO' if number < 8 else 'YES'}")

    provider = Provider(model)
    with provider.listening() as url:
        scan = ["scan", "--judge", "anthropic:j=Right?", "--label", "right", "--base-url", url]
        before = json.loads(cli(*scan, "--sample", 10, "--json", status=1).stdout)
        for run_id in before["sample"]:
            cli("mark", run_id, "--failed" if runs[run_id] < 7 else "--ok")
        after = json.loads(cli(*scan, "--json").stdout)
        report = cli(*scan).stdout

    flagged = [runs[run_id] for run_id in before["sample"] if runs[run_id] < 8]
    precision = sum(number < 7 for number in flagged) / len(flagged)
    assert len(provider.requests) == 16
    assert before["rate"]["estimate"] == 0.5
    assert before["rate"]["corrected"] is False
    assert after["rate"]["corrected"] is True
    assert after["rate"]["estimate"] == pytest.approx(precision / 2)
    assert f"precision {precision:.0%}" in report
    assert "recall 100%" in report
    assert "random sample of right" in cli("show", before["sample"][0]).stdout

    cli("scan", "--remove", "right")
    assert store.sql("SELECT name, count(*) AS n FROM labels GROUP BY name") == [{"name": "mark", "n": 10}]


def test_only_a_wholly_marked_draw_corrects(add_runs, store):
    runs = add_runs(range(60))
    judge(store, runs)
    mark(store, runs)
    assert not failure_rate(store, "j", runs).corrected

    sample = draw_sample(store, "j", runs, 20)
    assert failure_rate(store, "j", runs).correction.size == 20

    store.mark(sample[-1], clear=True)
    rate = failure_rate(store, "j", runs)
    assert not rate.corrected
    assert rate.waiting == [sample[-1]]
    assert sample[-1] in "\n".join(rate.lines())


def test_a_draw_ignores_the_answers_and_can_grow_or_be_cut_short(add_runs, store):
    runs = add_runs(range(60))
    judge(store, runs)
    first = draw_sample(store, "j", runs, 20)
    judge(store, runs, lambda number: None)
    assert draw_sample(store, "j", runs, 20) == first
    mark(store, first)

    larger = draw_sample(store, "j", runs, 40)
    assert larger[:20] == first
    assert failure_rate(store, "j", runs).correction.size == 20

    mark(store, larger[20:32])
    draw_sample(store, "j", runs, 30)
    assert failure_rate(store, "j", runs).correction.size == 30


def test_a_sample_does_not_speak_for_runs_that_came_later(add_runs, store):
    old = add_runs(range(40))
    judge(store, old)
    mark(store, draw_sample(store, "j", old, 20))
    new = add_runs(range(40, 120))
    judge(store, new, lambda number: False)

    rate = failure_rate(store, "j", old | new)
    assert rate.runs == 40
    assert "leaves out 80 runs judged after the sample was drawn, of which the judge failed 80" in "\n".join(
        rate.lines()
    )

    mark(store, draw_sample(store, "j", old | new, 20))
    assert failure_rate(store, "j", old | new).runs == 120


def test_failures_that_the_judge_left_unknown_are_counted(add_runs, store):
    runs = add_runs(range(40))
    judge(store, runs, lambda number: None if number < 10 else True)
    mark(store, draw_sample(store, "j", runs, 40), lambda run_id: runs[run_id] >= 10)

    rate = failure_rate(store, "j", runs)

    assert rate.raw.value == 0
    assert rate.estimate == 0.25
    assert rate.recall == 0


def test_runs_that_nobody_can_read_are_not_drawn(add_runs, store):
    runs = add_runs(range(3))
    judge(store, runs)
    store.prune(list(runs)[:1])

    with pytest.raises(RunbackError, match="1 run whose transcript was dropped"):
        draw_sample(store, "j", runs, 3)
