"""How often `why` names a planted cause first, and how often it reports a difference where there is none.

python benchmarks/differences.py [SIMULATIONS] [RUNS]

Scripted support runs are recorded once, through the real SDK. Each simulation then decides afresh which of them failed,
and gives that to the code that `why` uses. The first of each kind goes through stored labels and `why` itself.
"""

import random
import sys
import tempfile
from collections import Counter

from openai_http import client_making

from runback import analysis, tracer
from runback.analysis.findings.differences import Seen, find_differences
from runback.analysis.findings.features import features_of_figures, features_of_transcript
from runback.runs.records import Label
from runback.store import Store

CURRENCIES = ["EUR"] * 4 + ["USD"] * 3 + ["GBP", "JPY", "CHF"]
REGIONS = ["north", "south", "east", "west", "islands", "abroad"]
REASONS = ["late", "broken", "wrong size", "missing", "changed mind", "duplicate"]
DESCRIPTIONS = ["Refund an order.", "Refund an order in full.", "Give the money back.", "Refund.", "Pay back."]


def record_runs(count, seed=0):
    """Half of the conversations have one run, and the rest up to twenty. Returns each run's facts by its id."""
    chance, facts, calls = random.Random(seed), {}, []

    client = client_making(calls, then_saying="Done.")
    order = {}
    look_up = tracer.Tool(lambda **_: order, name="get_order", schema={"type": "object"})
    agents = [
        tracer.Agent(
            client,
            model="gpt-4o",
            name="support",
            tools=[look_up, tracer.Tool(lambda **_: "ok", name="refund", description=text, schema={"type": "object"})],
        )
        for text in DESCRIPTIONS
    ]
    while len(facts) < count:
        conversation, region, tools = f"c{len(facts)}", chance.choice(REGIONS), chance.randrange(len(agents))
        customer = {"tier": chance.choice(["gold", "silver", "none"]), "age_days": chance.randrange(900)}
        for turn in range(min(chance.choice([1, chance.randint(2, 20)]), count - len(facts))):
            order_id, reason = f"A-{len(facts)}", chance.choice(REASONS)
            order = {"id": order_id, "currency": chance.choice(CURRENCIES), "total": chance.randrange(5, 500)}
            order |= {"customer": customer, "items": [{"sku": f"S{chance.randrange(40)}"} for _ in range(3)]}
            calls += [("get_order", {"order_id": order_id}), ("refund", {"amount": order["total"], "reason": reason})]
            tags = {"region": region, "channel": chance.choice(["web", "app", "phone"]), "turn": turn}
            run_id = agents[tools].run(f"Refund {order_id}.", conversation=conversation, tags=tags).run_id
            facts[run_id] = {"tag": region, "argument": reason, "result": order["currency"], "version": tools}
    return facts


def plant(kind, runs, facts, chance):
    """Runs with the cause fail 6 to 10 times in 10, and 2 in 100 of the rest do. Gives the feature and the failures."""
    example = chance.choice(runs)
    cause, rate = facts[example.run_id][kind], chance.uniform(0.6, 1)
    feature = {
        "tag": f'tag region = "{cause}"',
        "argument": f'refund argument reason = "{cause}"',
        "result": f'get_order result currency = "{cause}"',
        "version": f'tools version = "{example.tools_version}"',
    }[kind]
    return feature, {id for id, known in facts.items() if chance.random() < (rate if known[kind] == cause else 0.02)}


def at_random(kind, runs, chance):
    rate = chance.choice([0.02, 0.1, 0.5, 0.8])
    unit = {run.run_id: run.conversation_id if kind == "by conversation" else run.run_id for run in runs}
    failed = {one for one in sorted(set(unit.values())) if chance.random() < rate}
    return {run_id for run_id, one in unit.items() if one in failed}


class Why:
    def __init__(self, runs):
        self._runs = [(run, features_of_figures(run), features_of_transcript(run)) for run in runs]

    def in_memory(self, failed):
        populations = {("support", "all"): [], ("support", "whole"): []}
        for run, *features in self._runs:
            for seen, found in zip(populations.values(), features, strict=True):
                seen.append(Seen(run.run_id in failed, run.unit, found))
        return find_differences(populations)

    def through_the_store(self, failed):
        store = Store()
        store.add_labels([Label(run=run_id, name="planted", given_by="check", passed=False) for run_id in failed])
        found = analysis.contrast().differences
        store.remove_labels("planted")
        return found


def simulate(simulations, count):
    facts = record_runs(count)
    runs, chance = list(Store().load_all()), random.Random(1)
    why, named, reported = Why(runs), Counter(), Counter()
    for number in range(simulations):
        ask = why.in_memory if number else why.through_the_store
        for kind in ("tag", "argument", "result", "version"):
            feature, failed = plant(kind, runs, facts, chance)
            named[kind] += [one.feature for one in ask(failed)[:1]] == [feature]
        for kind in ("by run", "by conversation"):
            reported[kind] += bool(ask(at_random(kind, runs, chance)))
    return named, reported


if __name__ == "__main__":
    simulations, count = [*map(int, sys.argv[1:]), *(100, 2000)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        tracer.configure(store=folder, auto_fold=False)
        named, reported = simulate(simulations, count)
    for kind, times in named.items():
        print(f"a cause in the {kind}: named first {times} times in {simulations}")
    for kind, times in reported.items():
        print(f"failures at random, {kind}: a difference {times} times in {simulations}")
