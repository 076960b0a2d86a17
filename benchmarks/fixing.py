"""Seeded simulations of `fix` through the real engine, recorder and OpenAI SDK. Only the model is made up.

python benchmarks/fixing.py [EXPERIMENTS [SCENARIO...]]

Each experiment records 40 failed and 20 passing runs afresh, so that its split is its own, and races 8 candidates.
"""

import json
import random
import statistics
import sys
import tempfile
from collections import Counter

from openai_http import client_of, reply_with

from runback import replay, tracer

FAILED, PASSING = 40, 20
CANDIDATES = [{"describe": {"look": f"Looks, in way {number}."}} for number in range(8)]


def no_help(chance, rates):
    return [rates] * len(CANDIDATES)


def reshuffled(chance, rates):
    """Each candidate passes as many runs as before, but other ones."""
    return [chance.sample(rates, len(rates)) for _ in CANDIDATES]


def one_helps(points):
    def scenario(chance, rates):
        helped = [rate + points / 100 for rate in rates[:FAILED]] + rates[FAILED:]
        return chance.sample([helped] + [rates] * (len(CANDIDATES) - 1), len(CANDIDATES))

    return scenario


SCENARIOS = {"none": no_help, "reshuffled": reshuffled, "+30": one_helps(30), "+20": one_helps(20)}


def look(n: int) -> int:
    """Looks."""
    return n


def client_passing(rate_of):
    def answer(request):
        body = json.loads(request.content)
        passes = rate_of(int(body["messages"][-1]["content"]), body["tools"][0]["function"]["description"])
        return reply_with({"role": "assistant", "content": "right" if passes else "wrong"})

    return client_of(answer)


def experiment(name, seed):
    """When they are rerun, failures pass from 0 to 50% of the time, and passing runs from 80 to 100%."""
    chance = random.Random(f"{name} {seed}")
    rates = [chance.uniform(0, 0.5) for _ in range(FAILED)] + [chance.uniform(0.8, 1) for _ in range(PASSING)]
    by_text = dict(zip((one["describe"]["look"] for one in CANDIDATES), SCENARIOS[name](chance, rates), strict=True))

    agent = tracer.Agent(client_passing(lambda number, _: number >= FAILED), model="simulated", tools=[look])
    for number in range(len(rates)):
        agent.run(str(number), conversation=f"{seed}-{number}")
    client = client_passing(lambda number, text: chance.random() < by_text.get(text, rates)[number])
    result = replay.fix(client=client, candidates=CANDIDATES, expect_text="right", concurrency=1)
    text = (result.edit or {}).get("describe", {}).get("look")
    return result, sum(by_text.get(text, rates)) > sum(rates) + 1e-6


if __name__ == "__main__":
    for name in sys.argv[2:] or SCENARIOS:
        verdicts, calls = Counter(), []
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 100):
            with tempfile.TemporaryDirectory() as folder:
                tracer.configure(store=folder, auto_fold=False)
                result, does_help = experiment(name, seed)
            is_false = result.verdict == "fixed" and not does_help
            verdicts["fixed, falsely" if is_false else result.verdict] += 1
            calls.append(result.calls)
        print(f"{name}: {dict(verdicts)}, {statistics.mean(calls):.0f} calls on average", flush=True)
