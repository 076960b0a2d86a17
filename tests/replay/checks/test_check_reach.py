"""A check speaks only for the steps that a replay covers."""

import json

import pytest
import shop
from providers import Provider, Turn, call, say
from reruns import changes_of, conversation, rerun

from runback import replay
from runback.wire.errors import RunbackError

TWO_PAYMENTS = (call("pay", n=1), say("Paid."), call("look"), say("Seen."), call("pay", n=2), say("Paid."), say("Bye."))


@pytest.mark.parametrize(
    ("extent", "turns"),
    [
        ({"until": "turn"}, TWO_PAYMENTS[:2]),
        ({"from_step": 3, "until": "step"}, [call("look")]),
        ({"from_step": 7}, [say("Bye.")]),
    ],
)
def test_a_marked_check_does_not_apply_to_a_replay_that_never_covers_its_step(cli, extent, turns):
    run_id = conversation(*TWO_PAYMENTS)
    cli("mark", run_id, "--failed", "--step", 5, "--expect-call", 'pay={"n": 3}')

    result = rerun(run_id, *turns, **extent)

    assert result.outcome == "finished"
    assert "marked at step 5 do not apply" in result.detail
    assert changes_of(result, "check_not_applied") == [result.detail]


@pytest.mark.parametrize("status", ["--ok", "--failed"])
def test_a_case_whose_checks_all_fall_away_does_not_pass(cli, status):
    run_id = conversation(*TWO_PAYMENTS)
    cli("mark", run_id, status, "--step", 5, "--expect-call", "pay")
    cli("export", run_id, "--as", "bundle", "-o", "case.json")

    with pytest.raises(RunbackError, match="No check is left"):
        replay.test("case.json", client=Provider(say("Bye.")).client("anthropic"), from_step="last")


def test_a_marked_check_is_not_failed_by_an_earlier_turn(cli):
    run_id = conversation(*TWO_PAYMENTS[:6])
    cli("mark", run_id, "--failed", "--step", 5, "--forbid-call", "pay")

    assert rerun(run_id, *TWO_PAYMENTS[:4], say("Not twice.")).outcome == "passed"
    assert rerun(run_id, *TWO_PAYMENTS[:5]).outcome == "failed"


@pytest.mark.parametrize("check", [["--expect-call", "look"], ["--expect-text", "seen"]])
def test_a_marked_check_is_not_met_by_an_earlier_turn(cli, check):
    run_id = conversation(*TWO_PAYMENTS[:6])
    cli("mark", run_id, "--failed", "--step", 5, *check)

    assert rerun(run_id, *TWO_PAYMENTS[:6]).outcome == "failed"


def test_imported_checks_stay_about_the_whole_run_when_a_step_is_marked(cli, store, tmp_path):
    def booking(seat):
        function = {"name": "book_seat", "arguments": json.dumps({"seat": seat})}
        return [
            {"role": "user", "content": "Book a seat."},
            {"role": "assistant", "tool_calls": [{"id": seat, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": seat, "content": "ok"},
            {"role": "assistant", "content": f"Booked {seat}."},
        ]

    task = {"actions": [{"name": "book_seat", "kwargs": {"seat": seat}} for seat in ("1A", "2B")]}
    result = {"task_id": 1, "reward": 0, "info": {"task": task}, "traj": [*booking("1A"), *booking("9Z")]}
    (tmp_path / "results.json").write_text(json.dumps([result]))
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "book_seat", "input_schema": {"type": "object"}}]))
    cli("import", "results.json", "--tools", "tools.json", "--model", "openai:gpt-4o")
    run = store.mark("last", step=3)
    client = Provider(call("book_seat", seat="2B")).client("openai")

    assert replay.replay(run, client=client, from_step="marked").outcome == "passed"


def test_a_stored_text_of_a_later_turn_does_not_fail_an_earlier_one(cli):
    run_id = conversation(*TWO_PAYMENTS)
    cli("mark", run_id, "--ok", "--expect-call", 'pay={"n": 1}', "--expect-text", "bye")

    result = rerun(run_id, *TWO_PAYMENTS[:2], until="turn")

    assert result.outcome == "passed"
    assert "the text 'bye'" in changes_of(result, "check_not_applied")[0]


def test_a_case_does_not_pass_on_the_turn_that_was_right_all_along(cli):
    run_id = conversation(call("look"), say("Seen."), say("I will not pay."))
    cli("mark", run_id, "--failed", "--expect-call", "look", "--expect-call", "pay")
    cli("export", run_id, "--as", "bundle", "-o", "case.json")

    def unchanged(body):
        return call("look") if len(body["messages"]) == 1 else say("I will not pay.")

    [case] = replay.test("case.json", client=Provider(unchanged).client("anthropic")).cases

    assert case.detail == "it never called pay"


@pytest.mark.parametrize(("until", "turns"), [("step", [call("look")]), ("turn", [call("look"), say("Seen.")])])
def test_stopping_before_the_forbidden_calls_place_is_no_pass(until, turns):
    run_id = conversation(call("look"), say("Seen."), call("pay"), say("Paid."))

    result = rerun(run_id, *turns, forbid_call="pay", until=until)

    assert result.outcome == "diverged"
    assert "does not cover step 3" in result.detail


def test_a_last_answer_without_the_forbidden_call_passes_at_any_step():
    run_id = conversation(call("look"), call("pay"), say("Paid."))

    assert rerun(run_id, say("No."), forbid_call="pay", until="step").outcome == "passed"


def test_starting_after_the_only_stored_forbidden_call_is_no_pass(cli):
    run_id = conversation(call("pay"), say("Paid."))
    cli("mark", run_id, "--failed", "--forbid-call", "pay")

    assert rerun(run_id, say("Paid."), from_step=2).outcome == "diverged"


def test_an_expected_call_alone_is_no_pass_where_the_original_made_it_and_then_went_wrong():
    run_id, _ = shop.recorded(call("get_customer", order_id="1"), call("refund", order_id="1"), say("Done."))
    checks = {"expect_call": "get_customer", "forbid_call": "refund"}
    other_lookup = call("get_customer", order_id="2")
    live = {"live": "read-only", "impl": shop.TOOLS}

    assert rerun(run_id, other_lookup, **checks).outcome == "diverged"
    assert rerun(run_id, other_lookup, call("refund", order_id="2"), **checks, **live).outcome == "failed"
    assert rerun(run_id, other_lookup, say("No refund."), **checks, **live).outcome == "passed"


def test_an_expected_call_does_not_excuse_a_wrong_write_beside_it():
    run_id = conversation(say("No."))
    both = Turn("", [("pay", {"n": 7}), ("pay", {"n": 8})])

    result = rerun(run_id, both, expect_call='pay={"n": 7}', writes="pay")

    assert result.detail == "it made an unexpected write: pay(n=8)"


def test_repeating_a_write_that_the_original_never_had_answered_is_no_failure():
    run_id, _ = shop.recorded(call("refund", order_id="1"), max_steps=1)

    result = rerun(run_id, call("refund", order_id="1"), expect_same_writes=True, writes="refund")

    assert result.outcome == "diverged"


def test_an_expected_call_before_the_start_is_said_not_to_count():
    result = rerun(conversation(call("look"), say("Seen.")), say("Seen."), expect_call="look", from_step=2)

    assert "does not count" in changes_of(result, "before_start")[0]


def test_one_step_does_not_show_that_a_run_which_ran_out_of_steps_now_ends(cli):
    run_id, _ = shop.recorded(max_steps=2)
    cli("export", run_id, "--as", "bundle", "-o", "case.json")

    with pytest.raises(RunbackError, match="would stop before its ending"):
        replay.test("case.json", client=Provider(*shop.usual_turns()).client("anthropic"), until="step")
