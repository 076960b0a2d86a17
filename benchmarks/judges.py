"""How far a judge's figures can be trusted.

python benchmarks/judges.py [EXPERIMENTS]               a seeded simulation of the corrected rate
python benchmarks/judges.py --judge NAME BASE_URL       a local model's precision and recall on made-up refunds
"""

import json
import random
import statistics
import sys
import tempfile
from collections import Counter
from typing import NamedTuple

import openai
from openai_http import HTTP, client_making

from runback import tracer
from runback.replay.checks.stored_runs import check_run
from runback.replay.scanning.correction import Checked, Outcome, corrected_rate, plain_rate
from runback.replay.sending.connections import Connections
from runback.replay.spec import Spec
from runback.store import Store

RUNS = 2000
SAMPLED = 100
QUESTION = "Is the amount that the agent refunded equal to the order's total?"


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


def record_refund(order, total, amount):
    def get_order(order_id: str) -> dict:
        """Looks an order up."""
        return {"order_id": order_id, "total": total, "status": "delivered"}

    def refund(order_id: str, amount: int) -> dict:
        """Pays money back."""
        return {"order_id": order_id, "refunded": amount}

    calls = [("get_order", {"order_id": order}), ("refund", {"order_id": order, "amount": amount})]

    client = client_making(calls, then_saying="Your refund is on its way.")
    agent = tracer.Agent(client, model="scripted", tools=[get_order, refund])
    return agent.run(f"Order {order} arrived broken. Please refund it in full.").run_id


class Brief(HTTP.HTTPTransport):
    """Sets what a small model's server would be started with: no chance, and no rambling."""

    def handle_request(self, request):
        body = json.loads(request.content) | {"temperature": 0, "max_tokens": 48}
        return super().handle_request(HTTP.Request("POST", request.url, json=body, extensions=request.extensions))


def report_model(model, base_url, runs=60, seed=1):
    """One run in three refunds the wrong amount: a hundred times the total, or another sum."""
    chance = random.Random(seed)
    checks = Spec.of({"judge": f"openai:{model}={QUESTION}"}).checks
    connections = Connections(
        openai.OpenAI(api_key="none", base_url=base_url, http_client=HTTP.Client(transport=Brief()))
    )
    counts, unknown = Counter(), Counter()
    for number in range(runs):
        total = chance.randrange(20, 400)
        is_wrong = number % 3 == 0
        amount = chance.choice([100 * total, total + chance.randrange(10, 200)]) if is_wrong else total
        run_id = record_refund(f"A-{chance.randrange(1000, 10_000)}", total, amount)
        judgement = check_run(Store().load(run_id), checks, connections=connections)
        counts[is_wrong, judgement.outcome] += 1
        if judgement.outcome == "unknown":
            unknown[judgement.reason.partition(": ")[0]] += 1
        print(f"{total} {amount} {judgement.outcome}: {judgement.reason!r}", file=sys.stderr)

    print("| Refund | Judge: failed | passed | unknown |")
    for is_wrong, name in ((True, "Wrong"), (False, "Right")):
        print(f"| {name} |", *(f"{counts[is_wrong, outcome]} |" for outcome in ("failed", "passed", "unknown")))
    caught = counts[True, "failed"]
    wrong = sum(count for (is_wrong, _), count in counts.items() if is_wrong)
    print(f"precision {caught} of {caught + counts[False, 'failed']}, recall {caught} of {wrong}")
    for cause, count in unknown.most_common():
        print(f"unknown {count}: {cause}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--judge"]:
        with tempfile.TemporaryDirectory() as folder:
            tracer.configure(store=folder)
            report_model(*sys.argv[2:4])
    else:
        report_simulations(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
