"""Where marks go, held against a stand-in that was written from the provider's rules."""

import copy
import random

import pytest
import shop
from claude_stand_in import Claude, Refused, marks_of, positions_of, say

from runback.replay.caching.ledger import Ledger
from runback.replay.caching.prefixes import Fork
from runback.replay.caching.trial_cache import TrialCache
from runback.replay.sending.request_plan import RequestPlan
from runback.replay.spec import Edits
from runback.wire.dialects import DIALECTS

MODEL = "claude-sonnet-4-6"
LONG = "Some words that take up room. " * 200


@pytest.fixture
def fork_of(store):
    requests = RequestPlan(store.load(shop.recorded()[0]), 1, Edits())

    def make(body, server="http://127.0.0.1:9"):
        fork = Fork(requests, requests.steps, server, is_one_step=True)
        fork.first_request = body
        return fork

    return make


def play(forks):
    """One after another. Gives the stand-in's record of the calls."""
    ledger, claude = Ledger(), Claude(lambda body: say("Yes."))
    ledger.expect(forks)
    for fork in forks:
        cache = TrialCache(ledger, fork)
        status, response = claude.respond(cache.marked(fork.first_request, cache.first_use))
        assert status == 200, response
        ledger.see_answer(fork.prefixes, cache.first_use)
        cache.close()
    return claude


def random_requests(chance):
    """Several that share some of their start, as forks of one run and of different runs do."""

    def own(block):
        lifetime = chance.choice([None] * 12 + ["5m", "1h"])
        return block | {"cache_control": {"type": "ephemeral", "ttl": lifetime}} if lifetime else block

    def content():
        blocks = [
            own({"type": "text", "text": LONG[: chance.randrange(1, len(LONG))]}),
            own({"type": "tool_result", "tool_use_id": "a", "content": "Done."}),
            {"type": "thinking", "thinking": "Hm.", "signature": "x"},
            {"type": "text", "text": ""},
        ]
        return chance.choice([LONG, chance.sample(blocks, 2), blocks[2:] * 12])

    tools = [own({"name": name, "description": LONG, "input_schema": {}}) for name in "ab"]
    system = chance.choice([LONG, [own({"type": "text", "text": LONG})]])
    history = [{"role": ("user", "assistant")[number % 2], "content": content()} for number in range(7)]
    for _ in range(4):
        body = {"model": MODEL, "tools": tools, "system": system, "messages": history[: chance.randint(1, 7)]}
        yield body | chance.choice(
            [{}] * 4
            + [{"system": "Another."}, {"tool_choice": {"type": "any"}}, {"thinking": {"type": "adaptive"}}]
            + [{"cache_control": {"type": "ephemeral"}}]
        )


def is_accepted(body):
    try:
        marks_of(body, positions_of(body))
    except Refused:
        return False
    return True


def test_marks_are_accepted_change_no_text_keep_the_requests_own_and_never_cost_more(fork_of):
    saved = 0
    for seed in range(100):
        chance = random.Random(seed)
        bodies = [body for body in random_requests(chance) if is_accepted(body) for _ in range(chance.randint(1, 3))]
        untouched, plain = copy.deepcopy(bodies), Claude(lambda body: say("Yes."))
        for body in bodies:
            plain.respond(body)

        claude = play([fork_of(body) for body in bodies])

        assert bodies == untouched
        for body, sent in zip(bodies, claude.calls, strict=True):
            for before, after in zip(positions_of(body), positions_of(sent.body), strict=True):
                assert before.digest == after.digest
                assert before.lifetime in (None, after.lifetime)
        assert claude.bill <= plain.bill + 1e-9, seed
        saved += claude.bill < plain.bill
    assert saved > 65


def test_an_entry_far_behind_the_end_is_still_found(fork_of):
    short = {"model": MODEL, "messages": [{"role": "user", "content": LONG * 2}]}
    long = short | {"messages": short["messages"] + [{"role": "user", "content": "And?"}] * 30}

    first, second, third = play([fork_of(short), fork_of(long), fork_of(long)]).calls

    assert second.read == first.written > 0
    assert third.read == second.read + second.written > second.read


def test_an_images_encoding_does_not_make_a_short_request_long(fork_of):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 100_000}}
    body = {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": [image]}]}

    assert fork_of(body).prefixes.listed == []


def test_another_seller_that_answers_to_claudes_name_gets_no_mark(fork_of):
    body = {"model": MODEL, "messages": [{"role": "user", "content": LONG}]}

    assert fork_of(body, "https://api.deepseek.com/anthropic").prefixes is None  # nothing is sent


@pytest.mark.parametrize(
    ("api", "model", "least_tokens"),
    [
        ("anthropic", "claude-opus-5-5", 512),
        ("anthropic", "claude-sonnet-5", 1024),
        ("anthropic", "claude-sonnet-4-5@20250929", 1024),
        ("anthropic", "claude-opus-4-7", 2048),
        ("anthropic", "claude-haiku-4-5-20251001", 4096),
        ("anthropic", "claude-distilled-8b", None),
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", 4096),
        ("bedrock", "anthropic.claude-3-haiku-20240307-v1:0", None),
        ("openai", "gpt-4o-2024-08-06", 1024),
        ("openai", "gpt-oss-20b", None),
        ("openai", "claude-sonnet-4-6", None),
        ("gemini", "gemini-2.5-flash", 2048),
        ("cohere", "command-a-03-2025", None),
    ],
)
def test_each_model_has_its_least_length(api, model, least_tokens):
    rules = DIALECTS[api].cache.rules({"model": model})

    assert (rules and rules.least_tokens) == least_tokens


def test_the_stand_in_follows_the_documented_examples():
    def blocks(count, *marked):
        content = [{"type": "text", "text": f"{number} {LONG}"} for number in range(1, count + 1)]
        for number in marked:
            content[number - 1]["cache_control"] = {"type": "ephemeral"}
        return {"model": MODEL, "messages": [{"role": "user", "content": content}]}

    claude = Claude(lambda body: say("Yes."), output_tokens=0)

    def send(body, after=0):
        claude.now += after
        assert claude.respond(body)[0] == 200
        return claude.calls[-1]

    first = send(blocks(10, 10))
    assert first.cost_usd == pytest.approx(1.25 * first.written * 3e-6)
    assert send(blocks(15, 15)).read == first.written
    assert send(blocks(35, 35)).read == 0  # block 15 is just out of reach
    assert send(blocks(34, 34)).read > first.written
    assert send(blocks(10, 10), after=299).cost_usd == pytest.approx(0.1 * first.written * 3e-6)
    assert send(blocks(10, 10), after=299).read == first.written
    assert send(blocks(10, 10), after=301).read == 0
    assert claude.respond(blocks(5, 1, 2, 3, 4, 5))[0] == 400


@pytest.mark.parametrize("api", ["anthropic", "bedrock", "openai", "openai-responses", "gemini"])
def test_marks_change_nothing_else_in_real_requests(cassettes, api):
    dialect = DIALECTS[api]

    def unmarked(body):
        return [block.content for block in dialect.cache.blocks(dialect, body)]

    bodies = [exchange["request"] for exchanges in cassettes(api).values() for exchange in exchanges]
    assert len(bodies) > 20
    for body in bodies:
        places = [block.place for block in dialect.cache.blocks(dialect, body) if block.place and not block.marks]
        marked = dialect.cache.marked(body, places, "key")

        assert unmarked(marked) == unmarked(body)
        assert all(block.marks for block in dialect.cache.blocks(dialect, marked) if block.place)
        assert dialect.tools(marked) == dialect.tools(body)
        assert dialect.system(marked) == dialect.system(body)
