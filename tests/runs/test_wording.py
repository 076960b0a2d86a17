"""Figures in words."""

import pytest

from runback.runs.display.wording import percent


@pytest.mark.parametrize(
    ("share", "said"),
    [(None, "–"), (0, "0%"), (1 / 200, "<1%"), (0.5, "50%"), (199 / 200, ">99%"), (sum([0.1] * 10), "100%")],
)
def test_a_share_is_not_rounded_to_none_or_all(share, said):
    assert percent(share) == said
