"""Refreshing a playback case after an intended change."""

import sys
from pathlib import Path
from typing import Literal

import pytest
import shop
from providers import Provider, ask, call, say

from runback import replay, tracer
from runback.runs.records import CallPattern, Expectations
from runback.store.exporters import bundle
from runback.store.importers.bundle import read_runs
from runback.wire.errors import RunbackError

CASE = Path("cases/late.json")


def export(store, *run_ids):
    CASE.parent.mkdir(exist_ok=True)
    CASE.write_bytes(b"".join(bundle.export(store, list(run_ids))))
    return CASE.read_bytes()


@tracer.tool(name="warehouse_status", read_only=True)
def mended_status(region: Literal["AMS", "UTR"]) -> dict:
    """Gets status."""
    return {"delay_days": 4}


def mended(provider):
    return shop.agent(provider, tools=[shop.get_customer, mended_status, shop.refund]).run(shop.QUESTION).text


def test_a_refresh_asks_the_model_only_what_changed_and_the_case_then_plays_again(store):
    run_id, _ = shop.recorded()
    checks = Expectations([CallPattern("warehouse_status", {"region": "UTR"})])
    store.mark(run_id, "failed", step=2, note="Wrong delay.", checks=checks)
    export(store, run_id)
    with pytest.raises(replay.PlaybackMiss, match="--refresh-playback"), replay.playback(CASE):
        mended(Provider())

    provider = Provider(say("It is 4 days."))
    with replay.playback(CASE, refresh=True):
        assert mended(provider) == "It is 4 days."
    assert len(provider.requests) == 1

    with replay.playback(CASE):
        assert mended(Provider()) == "It is 4 days."
    (run,) = read_runs(CASE)
    assert (run.checks, run.marked_step, run.note) == (checks, 2, "Wrong delay.")
    assert run.status == "ok"
    assert store.select() == [run_id]


def test_a_marked_step_that_has_moved_is_dropped_and_its_checks_are_kept(store):
    run_id, _ = shop.recorded()
    store.mark(run_id, "failed", step=3, checks=Expectations(expect_texts=["days"]))
    export(store, run_id)
    with replay.playback(CASE, refresh=True):
        shop.agent(Provider(say("4 days.")), system="Guess.").run(shop.QUESTION)
    (run,) = read_runs(CASE)
    assert run.marked_step is None
    assert run.checks.expect_texts == ["days"]


def test_a_case_that_still_plays_or_whose_block_fails_is_left_as_it_was(store):
    before = export(store, shop.recorded()[0])
    with replay.playback(CASE, refresh=True):
        shop.agent(Provider()).run(shop.QUESTION)
    assert CASE.read_bytes() == before
    with pytest.raises(AssertionError), replay.playback(CASE, refresh=True):
        assert mended(Provider(say("No idea."))) == "It is 4 days."
    assert CASE.read_bytes() == before
    with pytest.raises(RunbackError, match="no model call"), replay.playback(CASE, refresh=True):
        pass
    assert CASE.read_bytes() == before


def test_a_missing_case_is_recorded_from_a_client_that_nobody_records(monkeypatch):
    monkeypatch.setenv("RUNBACK_REFRESH_PLAYBACK", "1")
    with replay.playback(CASE):
        ask(Provider(say("Hello.")).client("anthropic"), "My key is sk-ant-api03-" + "aB3x" * 20)
    assert "aB3x" not in CASE.read_text()
    with replay.playback(CASE, refresh=False):
        reply = ask(Provider().client("anthropic"), "My key is sk-ant-api03-" + "aB3x" * 20)
    assert reply.content[0].text == "Hello."


def test_each_run_of_a_bundle_keeps_its_own_checks(store):
    first, second = (shop.recorded(say("Yes."), question=question)[0] for question in ("One?", "Two?"))
    store.mark(second, checks=Expectations(expect_texts=["yes"]))
    before = export(store, first, second)
    with pytest.raises(RunbackError, match="its checks would be lost"), replay.playback(CASE, refresh=True):
        shop.agent(Provider()).run("One?")
    assert CASE.read_bytes() == before
    with replay.playback(CASE, refresh=True):
        shop.agent(Provider()).run("Two?")
    (run,) = read_runs(CASE)
    assert run.checks.expect_texts == ["yes"]


def test_a_stored_run_is_never_refreshed(monkeypatch):
    run_id, _ = shop.recorded()
    with pytest.raises(RunbackError, match="Only a bundle"), replay.playback(run_id, refresh=True):
        pass
    monkeypatch.setenv("RUNBACK_REFRESH_PLAYBACK", "1")
    with pytest.raises(replay.PlaybackMiss), replay.playback(run_id):
        mended(Provider(call("refund", order_id="A")))


def test_pytest_refreshes_the_cases_of_the_tests_that_pass(monkeypatch):
    Path("test_cases.py").write_text("""
import pytest
from providers import Provider, ask, say

@pytest.mark.parametrize("answer", ["right", "wrong"])
def test_case(playback, answer):
    playback(f"cases/{answer}.json")
    assert ask(Provider(say(answer)).client("anthropic")).content[0].text == "right"
""")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    status = pytest.main(["-q", "-p", "runback.app.pytest_plugin", "--refresh-playback", "test_cases.py"])
    assert status == pytest.ExitCode.TESTS_FAILED
    assert [path.name for path in Path("cases").iterdir()] == ["right.json"]


def test_pytest_reports_a_miss_once_and_a_skip_not_at_all(monkeypatch, capsys):
    with replay.playback("case.json", refresh=True):
        ask(Provider(say("Yes.")).client("anthropic"))
    Path("test_misses.py").write_text("""
import pytest
from providers import Provider, ask

def test_differs(playback):
    playback("case.json")
    try:
        ask(Provider().client("anthropic"), system="Be brief.")
    except Exception as error:  # an older SDK hides the miss in a connection error
        raise error if isinstance(error, AssertionError) else error.__cause__

def test_skips(playback):
    playback("case.json")
    pytest.skip()
""")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    pytest.main(["-q", "-p", "runback.app.pytest_plugin", "test_misses.py"])
    summary = capsys.readouterr().out.splitlines()[-1]
    assert summary.startswith("1 failed, 1 skipped")
    assert "error" not in summary
