"""How often a prompt's version errs, on real system prompts with per-run text and edits put into them.

RUNBACK_CORPUS=DIR python benchmarks/versions.py [--misses]
"""

import json
import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runback.runs.versions.template import template_of

PEOPLE = [
    ("Priya Raman", "Chennai", "gold"),
    ("joão da silva", "são paulo", "silver"),
    ("田中太郎", "大阪", "basic"),
    ("Игорь Петров", "Казань", "premium"),
    ("ZOE WRIGHT", "New York", "free"),
    ("ليلى حسن", "عمان", "gold"),
    ("Will Green", "Reading", "pro"),
]
CAPITALISED = [("Priya Raman", "Chennai", "gold"), ("Zoe Wright", "New York", "free"), ("Luis Peña", "Lima", "pro")]
SETTINGS = {"any name": (PEOPLE, False), "any name, tagged": (PEOPLE, True), "capitalised names": (CAPITALISED, False)}
PER_RUN = {
    "dates and ids": [
        "The current date is {iso}.",
        "It's {weekday} the {day}th of March, {clock} local time.",
        "Timestamp: {iso}T{clock}:00Z",
        "This conversation has the reference {uuid}.",
        "Send the receipt to {email} when you are done.",
        "The open ticket is TCK-{number}.",
        "For relative dates, assume that today is {day} March 2027.",
    ],
    "labels": [
        "Caller name: {name}\nHome city: {city}\nLoyalty level: {tier}",
        "* user = {name}\n* plan = {tier}",
        "Guest: {name} | Location: {city} | Status: {tier}",
        "Shipping to: {city}\nAccount holder: {name}",
        "Nom : {name}\nVille : {city}",
    ],
    "blocks": [
        "Session data:\n{json}",
        "{json}",
        "<user_profile>\n{name}, {city}, {tier}\n</user_profile>",
        "<crm>{json}</crm>",
        "# About the user\n- {name}\n- Based in {city}",
    ],
    "sentences": [
        "You're chatting with {name}, who lives in {city}.",
        "You are assisting {name} ({tier} tier).",
        "The user is {name}. The user is located in {city}.",
        "The person you are speaking to is called {name}.",
        "Greet {name} warmly.",
        "{name} has contacted us from {city}.",
        "This request comes from {name}, a {tier} subscriber.",
        "Vous parlez avec {name}.",
        "Klienten heter {name} och bor i {city}.",
        "{name}様からのお問い合わせです。",
    ],
    # Keep these out of any tuning of the rules.
    "held-out forms": [
        "You're speaking with {name} today, {weekday}.",
        "Your customer for this session is {name}.",
        "Please help {name} with their booking.",
        "The caller, {name}, is a {tier} member based in {city}.",
        "Remember that {name} prefers short messages.",
        "Weather and shops are for {city}.",
        "Signed-in user: {name} <{email}>",
        "Membership tier: {tier}\nNearest store: {city}",
        "[user: {name}] [date: {iso}]",
        "Now: {weekday} {iso} {clock}",
        '<session id="{uuid}">{name}</session>',
        "CRM record follows.\n{json}",
        "Estás hablando con {name}, de {city}.",
        "Der Kunde heißt {name}.",
    ],
}
RULE_LINES = [
    ("Maximum discount: 10%", "Maximum discount: 15%"),
    ("Reply language: English", "Reply language: Dutch"),
    ("Return window: 30 days", "Return window: 60 days"),
    ("Escalation team: Billing", "Escalation team: Legal"),
    ("Verify identity: yes", "Verify identity: no"),
    ("Hand disputes to Customer Care.", "Hand disputes to Legal Affairs."),
    ("Currency: USD", "Currency: EUR"),
    ("Reading level: simple", "Reading level: expert"),
    ("The customer is entitled to 50 dollars.", "The customer is entitled to 500 dollars."),
]


def prompts_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from prompts_in(item)
    elif isinstance(value, dict):
        found = [value.get(key) for key in ("system", "instructions", "preamble", "policy")]
        if value.get("role") in ("system", "developer"):
            found.append(value.get("content"))
        for text in found:
            if isinstance(text, list):
                text = "\n\n".join(str(block.get("text", "")) for block in text if isinstance(block, dict))
            if isinstance(text, str) and len(text) >= 80:
                yield text
        yield from prompts_in(list(value.values()))


def real_prompts(corpus: Path) -> list[str]:
    documents = [json.loads(line) for path in corpus.glob("wire/*.jsonl") for line in path.read_bytes().splitlines()]
    documents += [json.loads(path.read_bytes()) for path in corpus.glob("runs/*/*.json")]
    by_opening = {prompt[:60]: prompt for prompt in sorted(set(prompts_in(documents)))}  # many are near copies
    return list(by_opening.values())


def values(chance: random.Random, name: str, city: str, tier: str) -> dict[str, str]:
    day = chance.randint(10, 20)
    return {
        "name": name,
        "city": city,
        "tier": tier,
        "day": str(day),
        "iso": f"2027-03-{day}",
        "weekday": chance.choice(["Monday", "Tuesday", "Friday"]),
        "clock": f"{chance.randint(10, 23)}:{chance.randint(10, 59)}",
        "number": str(chance.randint(1000, 99999)),
        "uuid": f"{chance.getrandbits(128):032x}",
        "email": f"person{chance.randint(1, 99)}@example.com",
        "json": json.dumps({"name": name, "city": city, "tier": tier, "orders": [day]}),
    }


def is_split(prompt: str, form: str, chance: random.Random, setting: str) -> bool:
    people, tagged = SETTINGS[setting]
    paragraphs = prompt.split("\n\n")
    at = chance.randint(0, len(paragraphs))
    templates = set()
    for name, city, tier in people:
        text = "\n\n".join([*paragraphs[:at], form.format(**values(chance, name, city, tier)), *paragraphs[at:]])
        tags = {"customer": name, "city": city, "tier": tier} if tagged else {}
        templates.add(" ".join(template_of(text, tags, "Hello").split()))
    return len(templates) > 1


def edits(prompt: str, chance: random.Random) -> Iterator[tuple[str, str, str]]:
    for kind, pattern, new in (
        ("a word changed", r"\b[A-Za-z]{3,}\b", "never"),
        ("a number changed", r"\b\d+\b", "{}0"),
    ):
        found = [match for match in re.finditer(pattern, prompt) if match[0] != new]
        for match in chance.sample(found, min(len(found), 5)):
            yield kind, prompt, prompt[: match.start()] + new.format(match[0]) + prompt[match.end() :]
    lines = prompt.split("\n")
    at = chance.randint(1, len(lines))
    yield "a sentence added", prompt, "\n".join([*lines[:at], "Apologise once for any delay.", *lines[at:]])
    for old, new in RULE_LINES:
        yield "a rule added by the benchmark, changed", f"{prompt}\n\n{old}", f"{prompt}\n\n{new}"


def main() -> None:
    prompts = real_prompts(Path(os.environ["RUNBACK_CORPUS"]))
    chance = random.Random(0)
    tried, wrong, misses = Counter[str](), Counter[str](), Counter[str]()
    started = time.process_time()
    for prompt in prompts:
        for kind, forms in PER_RUN.items():
            for form in forms:
                for setting in SETTINGS:
                    case = f"split by {kind}, {setting}"
                    tried[case] += 1
                    if is_split(prompt, form, chance, setting):
                        wrong[case] += 1
                        misses[f"{case}: {form!r}"] += 1
        for kind, before, after in edits(prompt, chance):
            tried[f"missed {kind}"] += 1
            if template_of(before, {}, "") == template_of(after, {}, ""):
                wrong[f"missed {kind}"] += 1
                misses[repr(sorted(set(after.splitlines()) - set(before.splitlines())))[:150]] += 1
    print(f"{len(prompts)} prompts, {time.process_time() - started:.0f} s of CPU")
    for case in sorted(tried):
        print(f"{case:50} {wrong[case]:5} of {tried[case]:5}  {wrong[case] / tried[case]:.1%}")
    if "--misses" in sys.argv:
        for miss, times in misses.most_common(60):
            print(times, miss)


if __name__ == "__main__":
    main()
