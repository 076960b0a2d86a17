"""What other processes see of work that runs, has stopped or is finished."""

import shutil
import threading

import desk
import pytest
from providers import error

from runback import replay
from runback.replay.experiments.tracking import Tracker
from runback.replay.work import find_work, go_on, list_work, result_of, why_it_cannot_go_on
from runback.wire.errors import RunbackError


@pytest.fixture
def server():
    """`before(number)` is called ahead of each answer, and may give one in its place."""

    def model(seen):
        return provider.before(len(provider.requests)) or desk.takes_the_hint(seen)

    provider = desk.provider_of(model)
    provider.before = lambda number: None
    with provider.listening() as url:
        provider.url = f"{url}/v1"
        yield provider


def go_on_with(store, id, server):
    go_on(find_work(store, id), Tracker(), more_usd=5, store=store, base_url=server.url, key_env=None)
    return find_work(store, id)


def stopped_comparison(server, **more):
    run_ids = list(desk.stock_runs(2, 0).values())
    keywords = {"system_append": "HELPS", "trials": 3, "max_cost": 0.001, "fresh": True} | more
    return replay.compare(run_ids, base_url=server.url, **keywords)


def test_going_on_finishes_that_comparison_and_not_an_equal_newer_one(store, server):
    older = stopped_comparison(server)
    newer = replay.compare(
        failed=True, base_url=server.url, system_append="HELPS", trials=3, max_cost=0.001, fresh=True
    )
    assert [work.stop for work in list_work(store, 9)] == ["max_cost", "max_cost"]

    finished = go_on_with(store, older.id, server)

    result = result_of(finished, store)
    assert (finished.state, result.verdict, finished.note.done) == ("finished", "better", 12)
    assert finished.note.spent_usd == pytest.approx(result.control.cost_usd + result.edited.cost_usd)
    assert find_work(store, newer.id).state == "stopped"


def test_a_comparison_whose_check_has_changed_does_not_go_on(store, server):
    stopped = stopped_comparison(server)
    store.mark(stopped.runs[0].run_id, "failed", step=1, checks=desk.expects("stock", site="RTM"))

    with pytest.raises(RunbackError, match="cannot go on"):
        go_on_with(store, stopped.id, server)


def test_work_goes_on_only_to_the_same_server_and_with_its_whole_text(store, server):
    stopped = find_work(store, stopped_comparison(server).id)
    secret = "sk-ant-api03-" + "aB3dE6gH9j" * 9
    masked = find_work(store, stopped_comparison(server, system_append=f"Use {secret}").id)

    assert why_it_cannot_go_on(stopped, server.url, None) is None
    assert "another server" in why_it_cannot_go_on(stopped, None, None)
    assert "masked" in why_it_cannot_go_on(masked, server.url, None)
    assert secret not in repr(masked)


def test_trials_that_the_provider_refused_are_tried_again(store, server):
    server.before = lambda number: error(401, "The key was revoked.")
    refused = stopped_comparison(server, max_cost=5)
    assert refused.verdict == "none"

    server.before = lambda number: None

    assert result_of(go_on_with(store, refused.id, server), store).verdict == "better"


def test_the_same_comparison_is_refused_while_it_runs(store, server):
    stopped, refusals = stopped_comparison(server), []
    keywords = {"failed": True, "base_url": server.url, "system_append": "HELPS", "trials": 3, "concurrency": 1}

    def start_again(number):
        if not refusals:
            with pytest.raises(RunbackError) as refused:
                replay.compare(**keywords)
            refusals.append(str(refused.value))

    server.before = start_again
    replay.compare(**keywords)

    assert refusals == [f"The same work is running already, as {stopped.id}. Let it end first."]


def test_a_fix_that_is_cancelled_while_its_proposer_hangs_goes_on_to_its_proof(store, server):
    desk.stock_runs(14, 4, temperature=0)
    tracker, released = Tracker(), threading.Event()

    def hang(brief):
        tracker.cancel()
        released.wait(60)
        return "No idea."

    server.proposes = hang
    cancelled = replay.fix(failed=True, base_url=server.url, proposer="gpt-4o", tracker=tracker)
    assert find_work(store, cancelled.id).stop == "cancelled"
    server.proposes = lambda brief: "No idea."
    released.set()

    finished = go_on_with(store, cancelled.id, server)

    assert (finished.state, result_of(finished, store).verdict) == ("finished", "fixed")
    assert len(list_work(store, 9)) == 1


def test_a_replay_that_reaches_its_limit_is_stopped(store, server):
    [run_id], tracker = desk.stock_runs(1, 0).values(), Tracker()

    played = replay.replay(run_id, base_url=server.url, max_cost=0.0001, tracker=tracker)

    work = find_work(store, tracker.id)
    assert (work.stop, work.note.limit_usd, work.replay_id) == ("max_cost", 0.0001, played.run_id)


@pytest.mark.parametrize("erase", ["forget", "prune"])
def test_erasing_the_trials_erases_the_edit_from_the_note(erase, store, server, files_holding):
    stopped = stopped_comparison(server, system_append="A private remark")
    assert f"{stopped.id}.texts" in files_holding("A private remark")

    getattr(store, erase)([row["run_id"] for row in store.sql("FROM runs WHERE origin = 'replay'")])

    assert files_holding("A private remark") == []


def test_with_no_note_the_trials_still_tell_stopped_from_finished(store, server):
    stopped, finished = stopped_comparison(server), stopped_comparison(server, max_cost=5)
    shutil.rmtree(store.folder / "work")

    assert {work.id: work.stop for work in list_work(store, 9)} == {stopped.id: "unknown", finished.id: None}
