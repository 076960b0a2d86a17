"""A search finds the same runs whether it reads all of them, only the selected ones, or the newest first."""

import json
import random

import pytest
import shop
from providers import call, say

from runback.store import selection

WORDS = ["B-1205", "b-1206", "12:30", "José", "JOSÉ", "a/b", "<q>", 'say "7"', "o'brien 2", "İzmir", "100%", "東京"]
SHARED = "This sentence is long enough for every run that has it to share one stored copy of it."


@pytest.mark.parametrize("searched_first", [1, 4, 100])
def test_a_search_finds_what_python_finds(store, monkeypatch, searched_first):
    monkeypatch.setattr(selection, "_SEARCHED_FIRST", searched_first)
    chance, runs = random.Random(3), {}
    for number in range(12):
        asked, answered = (" ".join(chance.sample(WORDS, 2)) for _ in range(2))
        question = SHARED if number % 3 == 0 else json.dumps({"about": asked})
        turns = call("warehouse_status", region="AMS"), say(answered)
        run_id, _ = shop.recorded(*turns, question=question, tags={"half": str(number // 6)})
        runs[run_id] = f"{SHARED if number % 3 == 0 else asked}\n{answered}".lower(), str(number // 6)

    with store.database.reading():
        for text in [*WORDS, "1205", "one stored copy", "in no run 77"]:
            holders = [run_id for run_id, (said, _) in runs.items() if text.lower() in said]
            later = [run_id for run_id in holders if runs[run_id][1] == "1"]
            assert store.select(containing=text) == holders, text
            assert store.select(containing=text, limit=2) == holders[-2:], text
            assert store.select(containing=text, tags={"half": "1"}) == later, text


def test_an_accent_is_found_whether_it_is_part_of_its_letter_or_follows_it(store):
    names = ["Jos\u00e9 Pe\u00f1a", "Jose\u0301 Pen\u0303a"]
    run_ids = [shop.recorded(say("Yes."), question=f"Is {name} in?")[0] for name in names]

    assert [store.select(containing=name.upper()) for name in names] == [run_ids, run_ids]
