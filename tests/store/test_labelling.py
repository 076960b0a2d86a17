"""Labels in a store: adding, showing, removing and erasing them."""

import pytest
import shop

from runback.runs.records import Label
from runback.wire.errors import NotFound, RunbackError


def judged(run_id, passed=False, **fields):
    return Label(run=run_id, name="polite", given_by="model", author="openai:judge", passed=passed, **fields)


def test_clearing_a_mark_restores_the_run_also_after_a_prune(cli, store):
    run_id, _ = shop.recorded()
    cli("mark", run_id, "--failed", "--step", 2, "--note", "wrong region", "--expect-text", "3 days")
    store.prune(run_id)

    said = cli("mark", run_id, "--clear").stdout

    [row] = store.list_runs()
    assert said == f"Removed the mark from {run_id}: ok\n"
    assert row["status"] == "ok"
    assert row["note"] is None
    assert not store.load(run_id).checks
    assert store.sql("FROM labels") == []
    assert cli("mark", run_id, "--clear").stdout == f"There was no mark on {run_id}: ok\n"


def test_a_batch_of_labels_is_listed_shown_and_taken_back(cli, web, store):
    first, second = shop.recorded()[0], shop.recorded()[0]
    sampled = Label(run=second, name="polite", given_by="person", passed=True, sample="draw-1")

    added = store.add_labels([judged(first, step=2, reason="<b>curt</b>", fingerprint="f1"), judged(second), sampled])

    assert added == 3
    assert store.select(failed=True) == [first]
    assert store.sql("SELECT run_id FROM labels WHERE fingerprint = 'f1'") == [{"run_id": first}]
    assert "polite: failed at step 2, by the model openai:judge" in cli("show", first).stdout
    assert "by a person, in a random sample" in web().get(f"/runs/{second}").text
    assert "&lt;b&gt;curt" in web().get(f"/runs/{first}").text

    assert sorted(store.remove_labels("polite")) == sorted([first, second])
    assert store.select(failed=True) == []
    assert store.sql("SELECT given_by FROM labels") == [{"given_by": "person"}]


def test_the_run_page_removes_a_mark(web, store):
    run_id, _ = shop.recorded()
    store.mark(run_id, "failed")
    client = web()
    assert "Remove the mark" in client.get(f"/runs/{run_id}").text

    page = client.post(f"/runs/{run_id}/mark", data={"clear": "yes"})

    assert "Remove the mark" not in page.text
    assert store.load(run_id).status == "ok"


def test_a_bad_label_is_refused_and_one_of_no_run_makes_none(store):
    run_id, _ = shop.recorded()

    with pytest.raises(RunbackError, match=r"\$\.step"):
        store.add_labels([judged(run_id, step=-1)])
    with pytest.raises(NotFound, match="zzz"):
        store.add_labels([judged("z" * 18), judged(run_id)])

    assert store.select() == [run_id]
    assert store.load(run_id).failure == "judge"


def test_a_judges_quote_is_found_even_once_removed_and_goes_with_the_transcript(store):
    removed, kept = shop.recorded()[0], shop.recorded()[0]
    store.add_labels([judged(run_id, reason="It called Ada Quill a fool") for run_id in (removed, kept)])
    store.remove_labels("polite", removed)
    store.mark(kept, note="seen by support")
    assert set(store.select(containing="Ada Quill")) == {removed, kept}

    store.prune([removed, kept])

    assert store.select(containing="Ada Quill") == []
    assert store.load(kept).failure == "judge"
    assert store.load(kept).note == "seen by support"


def test_only_a_person_s_step_is_shown_as_marked(cli, store):
    run_id, _ = shop.recorded()
    store.add_labels([Label(run=run_id, name="region", given_by="check", passed=False, step=1)])
    assert "◀ went wrong here" in cli("show", run_id).stdout

    store.mark(run_id, "failed", step=2)
    assert "◀ marked" in cli("show", run_id).stdout
