"""A support desk for `fix`. Its model is a function of the request, which heeds what the tools and the prompt say."""

import json
import random
from typing import NamedTuple

from providers import Provider, call, say

from runback import tracer
from runback.runs.records import CallPattern, Expectations, Label, now
from runback.store import Store

SYSTEM = "You are a support agent."
CODES = {"Amsterdam": "AMS", "Rotterdam": "RTM", "Utrecht": "UTR"}
HELPS = {"describe": {"stock": "Gets the stock. HELPS"}}


class Seen(NamedTuple):
    question: str
    instructions: str  # the prompt and the tools, as one text
    results: list


def read(request):
    messages = request["messages"]
    results = [
        json.loads(message["content"])
        for message in messages
        if message["role"] == "tool" and message["content"][0] == "{"
    ]
    results += [
        message["content"] for message in messages if message["role"] == "tool" and message["content"][0] != "{"
    ]
    return Seen(messages[1]["content"], messages[0]["content"] + json.dumps(request["tools"]), results)


def provider_of(model):
    """A request with no tools is a proposer's, and goes to `provider.proposes`."""

    def answer(request):
        if "tools" not in request:
            provider.briefs.append(request["messages"][0]["content"])
            return say(provider.proposes(provider.briefs[-1]))
        return model(read(request))

    provider = Provider(answer)
    provider.briefs = []
    return provider


def record(model, questions, tools, name="desk", **parameters):
    """Gives each question's run id. Each is a conversation of its own, so its side of the split is always the same."""
    agent = tracer.Agent(
        provider_of(model).client("openai"), model="gpt-4o", system=SYSTEM, tools=tools, name=name, **parameters
    )
    return {question: agent.run(question, conversation=question).run_id for question in questions}


def label(failures):
    """Fails each of these runs, with what should have happened in it."""
    Store().add_labels(
        Label(run=run_id, name="right", given_by="check", at=now(), passed=False, expectations=wanted)
        for run_id, wanted in failures.items()
    )


def expects(tool, /, **arguments):
    return Expectations([CallPattern(tool, arguments)])


def stock(site: str) -> dict:
    """Gets the stock."""
    return {"boxes": 7 if site in CODES.values() else 0}


def city_in(question):
    return next(city for city, code in CODES.items() if city in question or code in question)


def takes_the_hint(seen):
    """It passes a city's name on as it is, unless it has been shown a code or the word HELPS."""
    if seen.results:
        return say(f"{seen.results[0]['boxes']} boxes.")
    city = city_in(seen.question)
    knows = any(hint in seen.instructions for hint in ("HELPS", *CODES.values())) or CODES[city] in seen.question
    return call("stock", site=CODES[city] if knows else city)


def stock_runs(failed=16, passing=8, **parameters):
    cities = list(CODES)
    wrong = [f"Stock in {cities[number % 3]}? #{number}" for number in range(failed)]
    right = [f"Stock at {CODES[cities[number % 3]]}? #{number}" for number in range(passing)]
    run_ids = record(takes_the_hint, wrong + right, [stock], **parameters)
    label({run_ids[question]: expects("stock", site=CODES[city_in(question)]) for question in wrong})
    return run_ids


def by_chance(rate_of, seed=0):
    """`rate_of(seen, is_a_failure)` is how often it gives the right code."""
    chance = random.Random(seed)

    def model(seen):
        if seen.results:
            return say("Done.")
        city = city_in(seen.question)
        return call("stock", site=CODES[city] if chance.random() < rate_of(seen, city in seen.question) else city)

    return model
