"""Per-run text makes no version of a prompt, and an edit does."""

import json
import random

import pytest

from runback.runs.versions.template import template_of

RULES = "You are a support agent. Gold members ship free. Refund at most 50 dollars."
PEOPLE = [
    {"name": "Ann Lee", "city": "Leeds", "tier": "gold", "day": "Monday, 4 January", "id": "c_10442"},
    {"name": "bob van der berg", "city": "den haag", "tier": "silver", "day": "May 12, 2027", "id": "c_9f3a71b2"},
    {"name": "李明", "city": "北京", "tier": "basic", "day": "2027年3月5日", "id": "88123"},
    {"name": "Ольга Иванова", "city": "Нижний Новгород", "tier": "Premium", "day": "05.03.2027 14:02", "id": "AB12CD"},
    {"name": "MAX O'NEIL", "city": "St. Louis", "tier": "free", "day": "2027-01-04T09:30:00+01:00", "id": "u-77"},
]


def templates(prompt, tagged=()):
    found = set()
    for person in PEOPLE:
        text = prompt.format(**person, json=json.dumps(person), literal=person)
        found.add(template_of(f"{RULES}\n{text}", {key: person[key] for key in tagged}, "Where is my order?"))
    return found


@pytest.mark.parametrize(
    "prompt",
    [
        "You are helping {name}. Today is {day}.",
        "You are talking to {name} from {city}, a {tier} member.",
        "Customer: {name}\nTier: {tier}\n- **City:** {city}\ncustomer_id={id}",
        "Customer: {name}, tier: {tier}, city: {city}. Be brief.",
        "The customer's name is {name}. They are on the {tier} plan. Their account id is {id}.",
        "Context:\n```json\n{json}\n```",
        "Here is the user's profile: {literal}",
        "<customer id='{id}'><name>{name}</name><likes>{city}</likes></customer>",
        "## Customer details\n- Known as {name}\n- Favourite shop: {city}\n\nBe brief.",
        "Du sprichst mit {name} aus {city}. Heute ist {day}.",
        "客户：{name}\n今天是 {day}。",
    ],
)
def test_per_run_text_makes_no_version(prompt):
    assert len(templates(prompt)) == 1


def test_a_full_name_makes_no_version_in_a_sentence_of_any_wording():
    found = {template_of(f"Be patient with {name}.", {}, "") for name in ("Ann Lee", "Иван Петров", "李明")}

    assert found == {"Be patient with …."}


def test_a_value_that_a_tag_holds_makes_no_version_wherever_it_stands():
    assert len(templates("Make {name} feel welcome in {city}. The perks are {tier}.", ["name", "city", "tier"])) == 1


def test_a_name_that_the_first_message_gives_makes_no_version():
    found = {template_of(f"Make {name} feel welcome.", {}, f"hi, my name is {name}.") for name in ("ann lee", "Kofi")}

    assert found == {"Make … feel welcome."}


def test_a_tag_or_a_message_that_shares_a_word_with_the_rules_makes_no_version():
    assert template_of("Ask before calling.", {}, "I'm calling Acme.") == "Ask before calling."

    tags = {"topic": "refund", "tier": "gold", "team": "support", "task": "50"}

    assert template_of(RULES, tags, "I am a gold member, refund 50 dollars") == template_of(RULES, {}, "")


@pytest.mark.parametrize(
    ("prompt", "old", "new"),
    [
        ("Refund at most {} dollars.", 50, 500),
        ("Refund at most {} yen.", 50000, 500000),
        ("Refund limit: {}", "$50", "$500"),
        ("Tone: {}", "formal", "casual"),
        ("Customer: {} ask for a receipt", "always", "never"),
        ("Answer in {}.", "English", "French"),
        ("Your name is {}.", "Aria", "Max"),
        ("You are helping Ann Lee with refunds up to {} dollars.", 50, 500),
        ("You are helping customers with {}.", "refunds", "returns"),
        ("We are open from 9:00 to {}.", "17:00", "18:00"),
        ("Refuse orders placed before {}.", "2026-01-01", "2026-06-01"),
        ('Reply in this format: {{"name": "{}"}}', "text", "list"),
        ('Context: {{"name": "Ann", "max_refund": {}}}', 50, 500),
        ("<context>You work for a {}.</context>", "bank", "shop"),
        ("Be brief.{}", "", " Be kind."),
    ],
)
def test_an_edit_makes_a_version(prompt, old, new):
    assert template_of(prompt.format(old), {}, "") != template_of(prompt.format(new), {}, "")


def test_any_text_has_a_template():
    chance = random.Random(1)
    parts = [*"{}[]<>\"':=\n\\…(", "</user>", "<user>", "Name: ", "helping ", "\ud83d", "Ann", " ", "12", "様"]
    for _ in range(500):
        prompt, tag, question = ("".join(chance.choices(parts, k=length)) for length in (30, 2, 5))

        assert template_of(f"Begin.\n{prompt}", {"name": tag}, question).startswith("Begin")
