"""What a mark may expect, and what it leaves of an import's expectations."""

import json

import pytest
import shop
from providers import Provider, call, say

from runback import replay
from runback.analysis.findings.expectations import expectations_of
from runback.runs.corrections import combine
from runback.runs.records import CallPattern, Expectations
from runback.store import import_files
from runback.wire.errors import RunbackError

BOOKING = {"flight": "KL1", "seat": "2A", "card": "visa"}


def imported(tmp_path, store):
    """A tau-bench run of two turns. It books too early and with the wrong card, and never cancels."""

    def calling(name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return [
            {"role": "assistant", "content": None, "tool_calls": [{"id": name, "function": function}]},
            {"role": "tool", "tool_call_id": name, "name": name, "content": "done"},
        ]

    messages = [
        {"role": "user", "content": "Book KL1."},
        *calling("book_flight", BOOKING | {"card": "amex"}),
        {"role": "assistant", "content": "Booked."},
        {"role": "user", "content": "Now cancel the old one."},
        {"role": "assistant", "content": "No."},
    ]
    actions = [{"name": "book_flight", "kwargs": BOOKING}, {"name": "cancel_flight", "kwargs": {"flight": "KL9"}}]
    result = {"task_id": 1, "trial": 0, "reward": 0, "info": {"task": {"actions": actions}}, "traj": messages}
    (tmp_path / "tau.json").write_text(json.dumps([result]))
    [run_id] = import_files(tmp_path / "tau.json", store=store).added
    return run_id


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--forbid-call", "refnud"], "Did you mean refund?"),
        (["--expect-call", 'warehouse_status={"regoin": "AMS"}'], "Did you mean region?"),
        (["--expect-call", 'refund={"order_id": 7}'], 'Write 7 as "7"'),
        (["--expect-call", 'refund={"order_id": "7"}', "--forbid-call", "refund"], "both expected and forbidden"),
    ],
)
def test_a_mark_that_no_replay_could_be_judged_by_is_refused(flags, said, cli, store):
    run_id, _ = shop.recorded()

    assert said in cli("mark", run_id, "--failed", *flags, status=2).stderr
    assert store.load(run_id).mark is None


def test_without_definitions_only_a_near_miss_is_taken_for_a_typo(tmp_path, store):
    run_id = imported(tmp_path, store)

    with pytest.raises(RunbackError, match="Did you mean book_flight"):
        store.mark(run_id, checks=Expectations([CallPattern("book_flights")]))
    with pytest.raises(RunbackError, match="Did you mean card"):
        store.mark(run_id, checks=Expectations([CallPattern("book_flight", {"cart": "visa", "crd": "visa"})]))
    unseen = CallPattern("ask_a_person", {"why": "unsure"})
    assert unseen in store.mark(run_id, checks=Expectations([unseen])).checks.expect_calls


def test_a_correction_keeps_the_benchmarks_other_expectations(tmp_path, store):
    run_id = imported(tmp_path, store)
    corrected = CallPattern("book_flight", BOOKING | {"card": "debit"})

    run = store.mark(run_id, "failed", step=1, checks=Expectations([corrected], expect_texts=["Booked"]))

    assert run.checks.expect_calls == [corrected, CallPattern("cancel_flight", {"flight": "KL9"})]
    assert [(one.is_met, one.is_imported) for one in expectations_of(run)] == [
        (False, False),
        (False, True),
        (True, False),
    ]
    assert store.mark(run_id, clear=True).checks == run.imported_checks


@pytest.mark.parametrize(
    ("personal", "together"),
    [
        (Expectations([CallPattern("pay", {"to": "a"})]), [{"to": "a", "sum": 1}, {"to": "b", "sum": 2}]),
        (Expectations([CallPattern("pay", {"to": "c"})]), [{"to": "c"}, {"to": "a", "sum": 1}, {"to": "b", "sum": 2}]),
        (Expectations(forbid_calls=[CallPattern("pay", {"to": "a"})]), [{"to": "b", "sum": 2}]),
    ],
)
def test_a_person_restates_adds_or_overrules_an_expected_call(personal, together):
    of_import = Expectations([CallPattern("pay", {"to": "a", "sum": 1}), CallPattern("pay", {"to": "b", "sum": 2})])

    combined = combine(personal, of_import, [], at_a_step=False)

    assert [pattern.arguments for pattern in combined.together.expect_calls] == together


def test_what_a_person_forbids_at_a_step_is_allowed_where_the_benchmark_expects_it(tmp_path, store):
    run_id = imported(tmp_path, store)
    store.mark(run_id, "failed", step=1, checks=Expectations(forbid_calls=[CallPattern("book_flight")]))
    book, cancel = call("book_flight", **BOOKING), call("cancel_flight", flight="KL9")

    def played(*turns):
        client = Provider(*turns).client("openai")
        results = {"book_flight": "done", "cancel_flight": "done"}
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in results]
        options = {"model": "openai:gpt-4o", "tools": tools, "fixture": results, "user": "recorded"}
        return replay.replay(run_id, client=client, from_step=1, until="end", **options)

    assert played(say("Are you sure?"), book, cancel, say("Done.")).outcome == "passed"
    assert "forbidden call book_flight" in played(book).detail
    assert "never called cancel_flight" in played(say("Are you sure?"), book, say("Done.")).detail
