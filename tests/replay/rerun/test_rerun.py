"""`replay RUN -- COMMAND`: which requests the recording answers, and which tools run."""

import json
import sys

import pytest
from providers import Provider, call, error, say
from reruns import changes_of

from runback import replay
from runback.wire.errors import RunbackError


def test_an_unchanged_program_calls_no_model_and_runs_no_tool(desk, cli, store):
    run_id = desk.record(
        say("Late order."),
        call("delay", region="Utrecht"),
        call("delay", region="UTR"),
        call("refund", order_id="A-1"),
        say("3 days."),
        flags=["classifies"],
    )
    done = cli("replay", run_id, "--expect-text", "3 days", "--", *desk.command("classifies"))
    assert "cannot stop its other code" in done.stderr
    assert "no model was called" in done.stdout
    assert "passed" in done.stdout
    assert desk.model.requests == []
    assert desk.ran == []
    assert len(store.select()) == 2  # the run and its classifier, and none of the program's


def test_the_model_is_live_from_the_request_that_a_change_to_the_code_alters(desk, cli, store):
    run_id = desk.record()
    desk.will_say(call("refund", order_id="A-1"), say("Refunded."))
    result = cli("replay", run_id, "--json", "--", *desk.command("new-format")).json
    assert result["outcome"] == "finished"
    assert result["live_from"] == 2
    assert result["request_differences"] == [
        {"field": "messages[2].content[0].content", "recorded": '"{\\"days\\": 3}"', "sent": '"3 days"'}
    ]
    assert result["output"] == "Refunded.\n"
    assert [headers["x-api-key"] for headers in desk.model.headers] == ["the-programs-key"] * 2
    assert desk.ran == []
    stored = store.load(result["run_id"])
    assert stored.replay.from_step == 2
    assert [made.source for made in stored.tool_calls] == ["recorded"]
    assert "messages[2].content[0].content" in cli("show", stored.run_id).stdout


@pytest.mark.parametrize("flags", [["new-format", "keeps-receipt"], ["labels-results"]])
def test_a_program_that_rewords_its_results_gets_what_the_functions_returned(desk, flags):
    result = replay.replay(desk.record(flags=flags), command=desk.command(*flags))
    assert result.outcome == "finished"
    assert result.live_from is None
    assert ("Receipt 7" in result.output) == ("keeps-receipt" in flags)
    assert desk.ran == []


def test_a_returned_value_is_stored_only_if_no_request_shows_it(desk, store):
    run = store.load(desk.record(flags=["new-format"]))
    assert run.step(1).returned[1]["result"] == {"days": 3}
    assert run.step(2).returned == {}


def test_steps_before_from_step_are_served_whatever_they_hold_and_then_the_edits_apply(desk):
    run_id = desk.record(flags=["clock"])
    desk.will_say(say("It is 3 days."))

    def saw_it_all(run):
        return [step.number for step in run.branch()] == [1, 2, 3] and run.tool_calls[0].result_json == {"days": 9}

    edits = {"system_append": "Be kind.", "result": {"1.1": '{"days": 9}'}}
    result = replay.replay(run_id, command=desk.command("clock"), from_step=3, check=saw_it_all, **edits)
    assert result.outcome == "passed"
    (request,) = desk.model.requests
    assert request["system"].endswith("\n\nBe kind.")
    assert changes_of(result, "served_by_position")[0].startswith("step 1 came from the recording")


def test_a_program_that_takes_another_course_is_not_served_by_position(desk):
    result = replay.replay(desk.record(), command=desk.command("classifies"), from_step=3, expect_text="3 days")
    assert result.outcome == "diverged"
    assert "--from-step 1" in result.detail
    assert desk.model.requests == []


def test_an_edit_makes_the_model_live_and_can_move_it_to_another_api(desk):
    other = Provider(call("delay", region="UTR"), say("Three days."))
    options = {"model": "openai:gpt-4o", "client": other.client("openai"), "describe": {"delay": "By code."}}
    result = replay.replay(desk.record(), command=desk.command(), **options)
    assert result.outcome == "finished"
    assert result.live_from == 1
    assert result.output == "Three days.\n"
    assert other.requests[1]["tools"][0]["function"]["description"] == "By code."
    assert other.requests[1]["messages"][-1]["content"] == '{"days": 3}'


def test_a_new_call_to_a_decorated_tool_runs_only_with_live(desk):
    run_id = desk.record()
    desk.will_say(call("refund", order_id="B-2"))
    result = replay.replay(run_id, command=desk.command("described"))
    assert result.outcome == "diverged"
    assert "--live refund if it is safe" in result.detail
    assert desk.ran == []

    desk.will_say(call("refund", order_id="A-1"), call("refund", order_id="B-2"), call("email", to="ann"), say("Done."))
    result = replay.replay(run_id, command=desk.command("described"), live="refund")
    assert [made.source for made in result.run.tool_calls] == ["recorded", "live", None]
    assert desk.ran == ["refund", "email"]


def test_a_tool_that_only_reads_shows_a_change_to_its_body_with_live(desk):
    run_id = desk.record()
    desk.will_say(say("4 days."))
    result = replay.replay(run_id, command=desk.command("mended-tool"), live="read-only", expect_text="4 days")
    assert result.outcome == "passed"
    assert result.live_from == 2
    assert desk.ran == ["delay"]


def test_a_forbidden_call_never_reaches_the_program(desk):
    run_id = desk.record()
    desk.will_say(call("email", to="all"))
    result = replay.replay(run_id, command=desk.command("described"), forbid_call="email")
    assert result.outcome == "failed"
    assert desk.ran == []


def test_calls_in_a_models_code_are_answered_and_judged(desk):
    run_id = desk.record(say("Code: refund('A-1')"), say("Done."), flags=["writes-code"])
    desk.will_say(say("Code: refund('A-1')"), say("Code: refund(order_id='B-2')"))
    forbidden = 'refund={"order_id": "B-2"}'
    result = replay.replay(
        run_id, command=desk.command("writes-code"), from_step=1, live="refund", forbid_call=forbidden
    )
    assert result.detail == 'it made the forbidden call refund(order_id="B-2")'
    assert desk.model.requests[1]["messages"][-1]["content"] == '{"refunded":true}'
    assert desk.ran == []


def test_a_program_that_stops_before_it_answers_a_call_has_failed(desk):
    result = replay.replay(desk.record(), command=desk.command("gives-up"))
    assert result.outcome == "failed"
    assert changes_of(result, "ended_early") == ["the program ended without asking for step 2"]


def test_a_program_that_gives_up_does_not_pass_by_never_coming_to_the_forbidden_call(desk):
    result = replay.replay(desk.record(), command=desk.command("gives-up"), forbid_call="refund")
    assert result.outcome == "failed"
    assert result.detail == "the program ended before it answered the call to delay"


def test_the_checks_decide_for_a_program_that_always_ends_on_a_call(desk):
    run_id = desk.record(call("refund", order_id="A-1"), flags=["gives-up"])
    desk.will_say(call("email", to="ann"))
    result = replay.replay(run_id, command=desk.command("gives-up", "described"), forbid_call="refund")
    assert result.outcome == "passed"


def test_limits_and_the_providers_errors_end_it_as_they_do_a_replay(desk):
    run_id = desk.record()
    desk.will_say(lambda request: call("email", to="ann"))
    assert "no answer within 2 steps" in replay.replay(run_id, command=desk.command(), from_step=1, max_steps=2).detail
    desk.will_say(error(429), error(400, "too long"))
    result = replay.replay(run_id, command=desk.command(), from_step=1)
    assert result.outcome == "error"
    assert result.detail == "HTTP 400: too long"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "no-such-program x"}, "Cannot run no-such-program"),
        ({"command": []}, "The command is empty"),
        ({"command": "python 'x"}, "cannot be split"),
        ({"command": 3}, "command takes a list of words"),
        ({"proxy": True}, "are for a program"),
        ({"command": [sys.executable], "timeout": 0}, "above zero"),
        ({"command": [sys.executable], "user": "recorded"}, "Leave out --impl and --user"),
        ({"command": [sys.executable], "forbid_call": "refnud"}, "refund"),
        ({"command": [sys.executable], "describe": {"dealy": "x"}}, "delay"),
        ({"edit": {"command": ["sh"]}}, "no edit named 'command'"),
    ],
)
def test_a_mistake_is_reported_before_anything_runs(desk, options, message):
    with pytest.raises(RunbackError, match=message):
        replay.replay(desk.record(), **options)


def test_a_rerun_with_no_live_step_can_be_shown_and_compared(desk, cli, web, store):
    run_id = desk.record(say("Hello."), tags={"shop": "north"}, conversation="c-1")
    post = 'curl -sS "$ANTHROPIC_BASE_URL/v1/messages" -d "$0" >/dev/null; cat "$RUNBACK_REPLAY_INPUT"'
    request = json.dumps(store.load(run_id).steps[0].request)
    result = replay.replay(run_id, command=["sh", "-c", post, request], proxy=True)
    assert result.outcome == "finished"
    assert result.live_from is None
    assert json.loads(result.output) == {
        "run_id": run_id,
        "name": "desk",
        "question": "Order A-1 is late.",
        "tags": {"shop": "north"},
        "conversation": "c-1",
        "messages": [{"role": "user", "content": "Order A-1 is late."}],
        "later_turns": [],
    }
    assert "0 steps" in cli("show", result.run_id).stdout
    assert "The transcripts are the same." in cli("diff", run_id, result.run_id).stdout
    assert web().get(f"/runs/{result.run_id}").status_code == 200
