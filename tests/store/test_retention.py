import random

import pytest
import shop
from providers import Provider, ask, call, error, say

from runback import replay, tracer
from runback.store import Store
from runback.wire.errors import RunbackError


def test_keep_failed_leaves_an_ok_run_its_figures_and_a_failed_run_everything(store, files_holding):
    tracer.configure(keep="failed")
    passing, _ = shop.recorded(question="A private question")
    failing, requests = shop.recorded(call("refund", order_id="B-2"), max_steps=1)

    assert store.sql(
        "SELECT status, steps, tool_calls, input_tokens, cost_usd > 0 AS priced FROM runs WHERE run_id = ?", [passing]
    ) == [{"status": "ok", "steps": 3, "tool_calls": 2, "input_tokens": 300, "priced": True}]
    assert files_holding("private question") == files_holding("find the customer") == []
    assert store.load(failing).steps[0].request == requests[0]
    assert store.mark(passing, "failed").status == "failed"
    with pytest.raises(RunbackError, match="only its figures"):
        replay.dry_run(passing)


@pytest.mark.parametrize("fails", [False, True])
def test_under_keep_failed_an_open_runs_text_waits_outside_the_database(fails, store, files_holding):
    tracer.configure(keep="failed")
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))

    with tracer.run() as run:
        ask(client, "A private question")
        assert (store.load(run.id).status, store.load(run.id).text) == ("running", "Hi.")
        assert files_holding("private question") == [f"{run.id}.v2.journal"]
        ask(client, "Another")
        if fails:
            run.fail()

    assert store.list_runs()[0]["steps"] == 2
    assert files_holding("private question") == ["runs.duckdb"] * fails


def test_forget_leaves_the_text_in_no_file(store, cli, files_holding):
    secret = "Zoë Quist"
    kept, _ = shop.recorded()
    with tracer.run("outer", tags={"user": "u1"}):
        inner, _ = shop.recorded(
            call("get_customer", order_id=secret), say(f"Hello {secret}"), question=f"I am {secret}"
        )
    again = replay.replay(inner, client=Provider(say("Hi.")).client("anthropic"))
    borrower = replay.replay(
        kept,
        borrow="get_customer",
        client=Provider(call("get_customer", order_id=secret), say("ok")).client("anthropic"),
    )
    assert borrower.run.tool_calls[0].source == "borrowed"

    listed = cli("forget", "--tag", "user=u1", "--dry-run", "--json").json["runs"]
    assert {inner, again.run_id, borrower.run_id} < set(listed)
    cli("forget", "--tag", "user=u1", "--dry-run")
    assert files_holding(secret) == ["runs.duckdb"]
    done = cli("forget", "--tag", "user=u1", "--yes")

    assert files_holding(secret) == files_holding("Quist") == []
    assert store.select(replays=True) == [kept]
    assert "spans" in done.stdout
    assert "bundles" in done.stdout
    assert store.load(kept).text == "The delay is 3 days."
    cli("forget", "--tag", "user=u1", "--yes", status=1)


@pytest.mark.parametrize("keep", ["all", "failed"])
def test_forget_reaches_a_run_that_is_still_being_written(keep, store, files_holding):
    tracer.configure(keep=keep)
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))

    with tracer.run() as run:
        ask(client, "I am Zoë")
        assert store.forget(containing="zoë") == [run.id]
        assert files_holding("Zoë") == []
        ask(client, "Zoë again")
        run.fail()

    assert store.select() == files_holding("Zoë") == []


def test_containing_sees_through_escapes_and_stream_fragments(store):
    nested, _ = shop.recorded(call("get_customer", order_id='Zoë "Z" <q>'), say("ok"), api="openai")
    ask(tracer.record(Provider(say("A streamed surname")).client("anthropic")), stream=True).response.read()

    assert store.select(containing='zoë "z" <q>') == [nested]
    assert len(store.select(containing="streamed surname")) == 1
    assert store.select(containing="%") == []


def test_prune_keeps_figures_and_asks_first(store, cli, files_holding, monkeypatch):
    import io

    passing, _ = shop.recorded(question="Old and fine")
    with pytest.raises(Exception, match="no"):
        shop.agent(Provider(error(400))).run("Old and failed")
    before = store.sql("SELECT run_id, step, input_tokens, cost_usd FROM steps ORDER BY ALL")

    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert "--yes" in cli("prune", "--ok", status=2).stderr
    assert "Say what to prune" in cli("prune", "--yes", status=2).stderr
    assert cli("prune", "--ok", "--yes", "--json").json["runs"] == [passing]

    assert (files_holding("Old and fine"), files_holding("Old and failed")) == ([], ["runs.duckdb"])
    assert store.sql("SELECT run_id, step, input_tokens, cost_usd FROM steps ORDER BY ALL") == before
    assert "only its figures" in cli("show", passing).stdout


def test_max_bytes_drops_the_oldest_passing_transcripts_first(store, monkeypatch):
    chance = random.Random(1)
    failed, _ = shop.recorded(say("No.", finish="refusal"), question=chance.randbytes(200_000).hex())
    passing = [shop.recorded(say("Yes."), question=chance.randbytes(200_000).hex())[0] for _ in range(20)]
    monkeypatch.setenv("RUNBACK_MAX_BYTES", "3.5MB")

    whole = [row["run_id"] for row in Store().sql("FROM runs WHERE has_transcript ORDER BY started_at")]

    assert store.database.path.stat().st_size <= 3_500_000
    assert 2 < len(whole) < 15
    assert whole == [failed, *passing[-len(whole) + 1 :]]
    assert len(store.select()) == 21


def test_what_comes_after_a_transcript_was_dropped_still_counts(store, files_holding):
    tracer.configure(keep="failed")
    client = tracer.record(Provider(lambda _: say("Hi.")).client("anthropic"))
    with tracer.run() as run:
        ask(client)
    assert store.load(run.id).figures

    run.bind(ask)(client, "A late question")
    run.fail()

    assert store.sql("SELECT status, steps, input_tokens FROM runs") == [
        {"status": "failed", "steps": 2, "input_tokens": 200}
    ]
    assert files_holding("late question") == []


def test_containing_finds_the_text_of_a_check(store, cli):
    run_id, _ = shop.recorded()
    cli("mark", run_id, "--expect-text", "Alice Smith")

    assert (store.select(containing="alice smith"), store.select(containing="kind")) == ([run_id], [])


def test_pruning_a_run_drops_the_copy_that_its_judge_read_and_keeps_the_cost(store, files_holding):
    pruned, _ = shop.recorded(question="A private question")
    shop.recorded(question="A public question")
    judge = Provider(lambda _: say("Yes.")).client("anthropic")
    replay.scan(judge="anthropic:claude-haiku-4-5=Was it polite?", client=judge)

    assert store.prune(pruned) == [pruned]

    assert files_holding("private question") == []
    calls = {row["replay_of"]: row for row in store.list_runs(name="judge", replays=True)}
    assert calls.pop(pruned)["cost_usd"] > 0
    assert [row["has_transcript"] for row in calls.values()] == [True]
    assert store.prune(pruned) == []


def test_forgetting_an_edits_text_takes_the_control_trials_that_name_it(store, files_holding):
    run_id, _ = shop.recorded()
    client = Provider(lambda request: say("Done.")).client("anthropic")
    replay.compare(run_id, client=client, system_append="Ask for Zoltan.", expect_text="Done", trials=2, from_step=1)

    store.forget(containing="Ask for Zoltan")

    assert files_holding("Zoltan") == []
    assert store.select() == [run_id]
