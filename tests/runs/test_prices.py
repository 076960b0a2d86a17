import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage as Billed
from genai_prices.data_snapshot import get_snapshot

from runback.runs import prices
from runback.runs.sellers import listing
from runback.wire.reply import Usage


@pytest.mark.parametrize("provider", ["anthropic", "openai", "cohere", "aws", "google", "deepseek", "perplexity"])
def test_every_price_is_the_one_that_the_list_computes(provider):
    chance, compared = random.Random(provider), 0
    [seller] = [seller for seller in get_snapshot().providers if seller.id == provider]
    for model in (model.id for model in seller.models if prices.is_priced(model.id, provider) for _ in range(6)):
        total = chance.choice([0, 900, 200_000, 200_001, 272_000, 272_001, chance.randrange(10**6)])
        read = chance.randint(0, total)
        written = chance.choice([0, chance.randint(0, total - read)])
        counts = {"input": total, "output": chance.randrange(999), "cache_read": read, "cache_write": written}
        counts["cache_write_1h"], searches = chance.randint(0, written), chance.randrange(2)
        variant = chance.choice([None, {"processing": "batch"}, {"speed": "fast"}, {"service_tier": "flex"}])
        at = chance.randrange(1_700_000_000, 1_800_000_000)

        ours = prices.price(Usage(**counts, web_searches=searches, tier=variant), model, provider, at * 10**6)

        billed = Billed(**{f"{name}_tokens": count for name, count in counts.items()}, web_searches=searches)
        found, listed = listing(model, provider)
        when = datetime.fromtimestamp(at, UTC)
        theirs = listed.calc_price(billed, found, genai_request_timestamp=when, price_context=variant)
        assert ours == pytest.approx((float(theirs.total_price), float(theirs.input_price)), rel=1e-12), model
        compared += 1
    assert compared > 10


def test_counts_that_contradict_each_other_have_no_price():
    assert prices.price(Usage(10, 1, cache_read=11), "claude-sonnet-4-6", "anthropic") is None


@pytest.mark.parametrize(
    ("model", "is_priced"),
    [
        ("claude-3-opus-20240229", True),
        ("anthropic/claude-3-opus-latest", True),
        ("claude-sonnet-4-5@20250929", True),
        ("gpt-4o-mini-2024-07-18", True),
        ("gemini-2.5-pro-preview-05-06", True),
        ("claude-3-opus-distill-qwen:8b", False),
    ],
)
def test_a_private_host_gets_a_closed_models_price_only_for_a_version_of_it(model, is_priced):
    assert (listing(model, "openai", "http://127.0.0.1:11434/v1") is not None) == is_priced
