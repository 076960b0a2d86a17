"""Seeded simulations of `compare`, `test` and `bisect` through the real engine, recorder and OpenAI SDK. Only the model is made up.

python benchmarks/simulation.py [EXPERIMENTS [PART...]]
"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import openai
from openai_http import HTTP

from runback import replay, tracer
from runback.store import Store, import_files

BETTER = "A better description."


def client_of(model, seconds=0):
    """`model(messages, edited)` gives an answer's text, or a call's arguments."""

    def respond(request):
        body = json.loads(request.content)
        said = model(body["messages"], body["tools"][0]["function"]["description"] == BETTER)
        made = {
            "id": f"c{len(body['messages'])}",
            "type": "function",
            "function": {"name": "look", "arguments": json.dumps(said)},
        }
        message = {"content": said} if isinstance(said, str) else {"content": None, "tool_calls": [made]}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        if seconds:
            time.sleep(seconds)
        return HTTP.Response(200, json={"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 1}})

    return openai.OpenAI(
        api_key="none",
        base_url="http://127.0.0.1:9",
        http_client=HTTP.Client(transport=HTTP.MockTransport(respond)),
    )


def look(n: int) -> int:
    """Looks."""
    return n


def failed_runs(count, steps=1):
    client = client_of(lambda messages, _: {"n": len(messages)} if len(messages) < 2 * steps - 1 else "wrong")
    agent = tracer.Agent(client, model="simulated", tools=[look], max_steps=steps)
    return [Store().load(agent.run(str(number)).run_id) for number in range(count)]


def verdict(runs, seed, gain=0.0, diverges=(0.0, 0.0), trials=5):
    """Each run has a pass rate of its own, from 10% to 60%."""
    chance = random.Random(seed)
    rates = [chance.uniform(0.1, 0.6) for _ in runs]

    def model(messages, edited):
        if chance.random() < diverges[edited]:
            return {"n": -1}
        return "right" if chance.random() < rates[int(messages[0]["content"])] + gain * edited else "wrong"

    options = {"describe": {"look": BETTER}, "expect_text": "right", "trials": trials}
    return replay.compare(runs, client=client_of(model), concurrency=1, fresh=True, **options).verdict


def bisection(run, seed, lost, before=0.3, after=0.03):
    """A rerun's fate is drawn at its first live step, and it then makes the recorded calls to the end."""
    chance, steps, trial = random.Random(seed), len(run.steps), {}

    def model(messages, _):
        step = (len(messages) + 1) // 2
        if trial.get("next") != step:
            trial["passes"] = chance.random() < (before if step <= lost else after)
        trial["next"] = step + 1
        return {"n": len(messages)} if step < steps else "right" if trial["passes"] else "wrong"

    return replay.bisect(run, client=client_of(model), concurrency=1, expect_text="right")


def verdicts(experiments):
    runs = failed_runs(30)
    scenarios = {
        "no effect": {},
        "no effect, but 15% of edited trials diverge": {"diverges": (0, 0.15)},
        "+20 points": {"gain": 0.2},
    }
    for name, scenario in scenarios.items():
        print(
            f"30 runs × 5 trials, {name}:",
            dict(Counter(verdict(runs, seed, **scenario) for seed in range(experiments))),
            flush=True,
        )


def bisections(experiments):
    [run] = failed_runs(1, steps=20)
    found = [(lost, bisection(run, seed, lost)) for seed in range(experiments) for lost in [seed % 19 + 1]]
    held = sum(bool(result.steps) and result.steps[0] <= lost <= result.steps[1] for lost, result in found)
    width = statistics.median(result.steps[1] - result.steps[0] + 1 if result.steps else 20 for _, result in found)
    calls = [result.calls / (16 * sum(range(1, 21))) for _, result in found]
    print(f"bisect: the range held the step in {held} of {experiments}, with a median width of {width}")
    print(f"bisect: calls ÷ a scan's: {statistics.mean(calls):.2f} on average, {max(calls):.2f} at most")


def suites(experiments):
    """Each experiment has a proof of its own, whose rates the suite then knows only from its few trials."""
    runs, steady = failed_runs(16), [0.95] * 16
    mixed = [0.99] * 12 + [0.6, 0.5, 0.2, 0]
    falls = {"unchanged": steady, "all fall to 60%": [0.6] * 16, "one breaks wholly": [0, *steady[1:]]}
    scenarios = [  # the proof's trials and rates, and today's rates
        ("16 cases at 95%", 3, steady, falls),
        ("16 cases at 95%", 5, steady, falls),
        ("12 cases at 99% and 4 from 60% to 0", 3, mixed, {"unchanged": mixed, "one breaks wholly": [0, *mixed[1:]]}),
    ]
    for name, proof_trials, proved, todays in scenarios:
        red, spent = Counter(), Counter()
        for seed in range(experiments):
            chance = random.Random(f"{name} {proof_trials} {seed}")
            with tempfile.TemporaryDirectory() as folder:
                options = {"describe": {"look": BETTER}, "concurrency": 1}
                cases = proved_cases(runs, Path(folder), passing_at(proved, chance), proof_trials, options)
                for today, rates in todays.items():
                    for trials in (1, 5) if (proof_trials, proved) == (3, steady) else (1,):
                        client = passing_at(rates, chance)
                        suite = replay.test(cases, client=client, trials=trials, store=folder, **options)
                        red[today, trials] += not suite.passed
                        spent[today, trials] += sum(case.trials for case in suite.cases)
        for today, trials in spent:
            print(
                f"{name}, proved in {proof_trials} trials, {today}, --trials {trials}: "
                f"red in {red[today, trials]} of {experiments}, with {spent[today, trials] / experiments:.0f} trials",
                flush=True,
            )


def passing_at(rates, chance):
    def model(messages, edited):
        return "right" if edited and chance.random() < rates[int(messages[0]["content"])] else "wrong"

    return client_of(model)


def proved_cases(runs, folder, client, trials, options):
    """In a store of its own, so that earlier experiments do not slow it down."""
    file = folder / "cases.json"
    file.write_bytes(replay.as_bundle([run.run_id for run in runs]))
    import_files(file, store=folder)
    proof = replay.compare(runs, client=client, expect_text="right", trials=trials, store=folder, **options)
    file.write_bytes(replay.as_bundle(proved=proof.id, store=folder))
    return file


def concurrency(_):
    runs, client = failed_runs(32), client_of(lambda *_: "right", seconds=0.2)
    replay.compare(runs[:1], client=client, expect_text="right", trials=1)  # start-up aside
    started = time.perf_counter()
    replay.compare(runs, client=client, expect_text="right", trials=5, concurrency=16)
    print(
        f"320 trials of 200 ms, 16 at a time: {(time.perf_counter() - started) / (320 / 16 * 0.2):.2f}× the ideal time"
    )


if __name__ == "__main__":
    for part in sys.argv[2:] or ("concurrency", "verdicts", "suites", "bisections"):
        with tempfile.TemporaryDirectory() as folder:
            tracer.configure(store=folder, auto_fold=False)
            globals()[part](int(sys.argv[1]) if sys.argv[1:] else 200)
