"""Runs that a scan never saw do not count as good ones."""

import pytest
import shop
from providers import say

from runback import analysis, replay
from runback.replay import Fault


def is_polite(run):
    if run.text == "Go away.":
        return Fault("rude")


def recorded(system, polite, rude):
    replies = ["Gladly."] * polite + ["Go away."] * rude
    return [shop.recorded(say(reply), system=system)[0] for reply in replies]


def prompt_rows(cli):
    return [row for row in cli("versions", "--json").json if row["kind"] == "prompt"]


def test_a_scan_of_recent_runs_does_not_blame_the_recent_version(store, cli):
    old = recorded("Be brief.", polite=14, rude=14)
    new = recorded("Be kind.", polite=8, rude=8)
    replay.scan(new, check=is_polite)

    found = analysis.contrast()

    assert found.differences == []
    assert found.others == 8
    assert "never checked: 28 runs" in found.headline()
    assert [row["failure_rate"] for row in prompt_rows(cli)] == [None, 0.5]
    assert [row["unchecked"] for row in prompt_rows(cli)] == [28, 0]
    assert "unchecked" in cli("versions").stdout

    replay.scan(old, check=is_polite)

    assert analysis.contrast().others == 22
    assert "unchecked" not in cli("versions").stdout


@pytest.mark.parametrize(("marked", "others", "set_aside"), [(1, 2, 1), (3, 3, 2)])
def test_failures_of_two_kinds_are_set_against_runs_that_were_checked_alike(marked, others, set_aside, store, cli):
    for run_id in recorded("Be kind.", polite=marked + 1, rude=0)[:marked]:
        store.mark(run_id, "failed")
    replay.scan(recorded("Be kind.", polite=2, rude=2), check=is_polite)

    found = analysis.contrast()

    assert found.failed == marked + 2
    assert found.others == others
    assert found.failed_set_aside == set_aside
    [row] = prompt_rows(cli)
    assert row["failure_rate"] == pytest.approx((marked + 5 / 2) / (marked + 5))
