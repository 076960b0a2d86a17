import itertools

from hypothesis import given
from hypothesis import strategies as st

from runback.runs.matching import Made, Match, says, unmet
from runback.runs.records import CallPattern
from runback.wire.masked import MASK
from runback.wire.messages import ToolCall

TEXTS = st.text("ab1 .", min_size=1, max_size=10)


def masked(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start + 1, len(text)))
    return text[:start] + MASK + text[end:]


@given(TEXTS, st.booleans(), st.data())
def test_masking_part_of_a_true_match_leaves_it_open(text, on_both_sides, data):
    live = ToolCall("", "login", {"form": [masked(text, data) if on_both_sides else text]})
    stored = {"form": [masked(text, data)]}

    assert Made(live, live).fits(CallPattern("login", stored)) is Match.UNSURE
    assert Made(live, live).equals(ToolCall("", "login", stored)) is Match.UNSURE
    assert says(text, text, masked(text, data)) is Match.UNSURE


@given(st.lists(st.sets(st.integers(0, 3)), max_size=4))
def test_as_many_expected_calls_are_met_as_any_pairing_meets(wanted):
    pairings = itertools.permutations(range(4))
    best = max(sum(call in fitting for fitting, call in zip(wanted, calls, strict=False)) for calls in pairings)

    left = unmet(wanted, range(4), lambda fitting, call: call in fitting)

    assert len(wanted) - len(left) == best
