"""How far a judge's figures can be trusted.

python benchmarks/judges.py [EXPERIMENTS]    a seeded simulation of the corrected rate
"""

import random
import statistics
import sys
from typing import NamedTuple

from runback.replay.scanning.correction import Checked, Outcome, corrected_rate, plain_rate

RUNS = 2000
SAMPLED = 100


class Setting(NamedTuple):
    true_rate: float
    wrong: float = 0.2  # how often the judge errs
    runs_a_conversation: int = 1  # which all go the same way, and which the judge gets all right or all wrong
    unknown_failures: float = 0  # the share of failures on which it gives no verdict


class Figures(NamedTuple):
    coverage: float
    width: float
    sample_coverage: float
    sample_width: float
    narrower: float  # the share of experiments
    bias: float
    judge_rate: float


def draw_runs(setting, runs, chance):
    drawn = []
    for conversation in range(runs // setting.runs_a_conversation):
        failed = chance.random() < setting.true_rate
        flagged = failed != (chance.random() < setting.wrong)
        if failed and chance.random() < setting.unknown_failures:
            flagged = False
        drawn += [Checked(conversation, flagged, failed)] * setting.runs_a_conversation
    return drawn


def simulate(setting, experiments, runs=RUNS):
    chance = random.Random(1)
    corrected, alone, judge_rates = [], [], []
    for _ in range(experiments):
        population = draw_runs(setting, runs, chance)
        sample = chance.sample(population, SAMPLED)
        corrected.append(corrected_rate([Outcome(run.conversation, run.flagged) for run in population], sample))
        alone.append(plain_rate([Outcome(run.conversation, run.failed) for run in sample]))
        judge_rates.append(statistics.fmean(run.flagged for run in population))

    def coverage(estimates):
        return statistics.fmean(low <= setting.true_rate <= high for _, (low, high) in estimates)

    def widths(estimates):
        return [high - low for _, (low, high) in estimates]

    return Figures(
        coverage=coverage(corrected),
        width=statistics.fmean(widths(corrected)),
        sample_coverage=coverage(alone),
        sample_width=statistics.fmean(widths(alone)),
        narrower=statistics.fmean(ours < its for ours, its in zip(widths(corrected), widths(alone), strict=True)),
        bias=statistics.fmean(rate for rate, _ in corrected) - setting.true_rate,
        judge_rate=statistics.fmean(judge_rates),
    )


def report_simulations(experiments):
    settings = {f"{rate:.0%}": Setting(rate) for rate in (0.05, 0.1, 0.3, 0.5)} | {
        "1%": Setting(0.01),
        "10%, judge wrong 1% of the time": Setting(0.1, wrong=0.01),
        "30%, judge tosses a coin": Setting(0.3, wrong=0.5),
        "30%, half of failures unknown": Setting(0.3, unknown_failures=0.5),
        "30%, 20 runs a conversation": Setting(0.3, runs_a_conversation=20),
    }
    print("| True rate | Judge's rate | Holds the truth | Width | Sample alone: holds | Width | Narrower in | Bias |")
    for name, setting in settings.items():
        found = simulate(setting, experiments)
        print(
            f"| {name} | {found.judge_rate:.0%} | {found.coverage:.1%} | {100 * found.width:.1f} "
            f"| {found.sample_coverage:.1%} | {100 * found.sample_width:.1f} | {found.narrower:.0%} "
            f"| {100 * found.bias:+.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    report_simulations(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
