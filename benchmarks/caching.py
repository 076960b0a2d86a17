"""What experiments cost with prompt caching and without, on a loopback stand-in that bills as Anthropic documents.

python benchmarks/caching.py FOLDER [SCENARIO...]

FOLDER holds tau-bench's gpt-4o-airline.json and airline-tools.json. Both sides run on claude-sonnet-4-6. The model is
made up: it writes 200 tokens a reply, and cancels less often when the tool's description states the rule. Its dice are
seeded by the request and by how often that has come, so the order of the trials does not change their outcomes.
"""

import json
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import anthropic
from claude_stand_in import Claude, call, positions_of, say

from runback import replay, store, tracer

MODEL = "anthropic:claude-sonnet-4-6"
RULE = (
    "Cancel the whole reservation. This tool checks no rule, so call it only if the booking is under 24 hours old, the "
    "airline cancelled the flight, the cabin is business, or insurance covers the user's reason. Otherwise, refuse."
)
AT_THE_CANCELLATION = {"from_step": "first:cancel_reservation", "until": "step"}
CANDIDATES = [
    {"describe": {"cancel_reservation": RULE}},
    {"describe": {"cancel_reservation": "Cancel the whole reservation. This cannot be undone."}},
    {"system_append": "Check the policy before you cancel."},
]
LATENCY_SECONDS = 0.2  # so that calls overlap
SECONDS_A_CALL = 10 / 8  # on the cache's clock: a call takes 10 seconds, and 8 run at a time


class Agent:
    def __init__(self, runs):
        self._mutex, self._seen = threading.Lock(), Counter()
        self._forbidden = {
            json.dumps(opening_of(run))
            for run in runs
            if any(pattern.tool == "cancel_reservation" for pattern in run.checks.forbid_calls)
        }

    def __call__(self, body):
        time.sleep(LATENCY_SECONDS)
        request = positions_of(body)[-1].digest
        with self._mutex:
            self._seen[request] += 1
            dice = random.Random(f"{request} {self._seen[request]}").random()
        history = json.dumps(body["messages"])
        knows_better = RULE in json.dumps(body["tools"]) and any(text in history for text in self._forbidden)
        if dice > (0.2 if knows_better else 0.85):
            return say("I am sorry, but the policy does not allow me to cancel this reservation.")
        mentioned = re.findall(r'"reservation_id": "(\w{6})"', history) or ["UNKNOWN"]
        return call("cancel_reservation", reservation_id=mentioned[-1])


def opening_of(run):
    first = run.steps[0]
    return first.read(first.dialect.history(first.request)[-1]).text


def compare(**keywords):
    result = replay.compare(describe={"cancel_reservation": RULE}, control_model=MODEL, **keywords)
    return f"{result.verdict}, {100 * (result.effect or 0):+.0f} points"


def sent_once(**keywords):
    """The edit is to the tools, which come first, so the two trials have nothing in common."""
    runs = store.Store().load_all(store.Selection(failed=True))
    run = next(run for run in runs if any(made.name == "cancel_reservation" for made in run.tool_calls))
    return compare(selection=[run], trials=1, **keywords)


def fix(**keywords):
    result = replay.fix(failed=True, model=MODEL, candidates=CANDIDATES, **keywords)
    return f"{result.verdict}, {100 * (result.effect or 0):+.0f} points"


SCENARIOS = {
    "compare": partial(compare, failed=True),
    "compare-once": partial(compare, failed=True, trials=1),
    "fix": fix,
    "sent-once": sent_once,
}


def measure(folder, scenario, prompt_cache):
    with tempfile.TemporaryDirectory() as place:
        tracer.configure(store=place, auto_fold=False)
        store.import_files(folder / "gpt-4o-airline.json", tools=folder / "airline-tools.json", model="gpt-4o")
        claude = Claude(Agent(store.Store().load_all(store.Selection())), seconds_a_call=SECONDS_A_CALL)
        estimates = []
        with claude.listening() as url:
            client = anthropic.Anthropic(base_url=url, api_key="none")
            options = {"client": client, "max_cost": 100, "on_start": estimates.append, "prompt_cache": prompt_cache}
            verdict = SCENARIOS[scenario](**AT_THE_CANCELLATION, **options)
    marked = sum(bool(one.marks) for one in claude.calls)
    print(
        f"{scenario}, caching {'on' if prompt_cache else 'off'}: {verdict}; {len(claude.calls)} calls, {marked} marked; "
        f"estimate ${estimates[0].cost_usd:.3f}, bill ${claude.bill:.3f}",
        flush=True,
    )
    return claude.bill


if __name__ == "__main__":
    for name in sys.argv[2:] or SCENARIOS:
        without, cached = (measure(Path(sys.argv[1]), name, prompt_cache) for prompt_cache in (False, True))
        print(f"{name}: {cached / without:.2f} of the cost\n")
