"""Two masked values look equal whatever they were, so nothing that turns on one is taken as met."""

import json

import pytest
from providers import Provider, call, say
from reruns import changes_of, conversation, rerun

from runback import replay, tracer

RIGHT, WRONG = "q7Lm2xVt9Rw4Zk8p", "h3Np6cYd1Js5Bg0e"
KEY = "sk-ant-api03-" + "Qm7xT2vLp9Rk4Wd8" * 5


def login(password, user="ann"):
    return call("login", user=user, password=password)


def pattern(password):
    return "login=" + json.dumps({"user": "ann", "password": password})


@pytest.fixture
def run_id():
    return conversation(login(RIGHT), say("You are in."))


@pytest.mark.parametrize("password", [RIGHT, WRONG, "[masked]"])
@pytest.mark.parametrize("flag", ["--expect-call", "--forbid-call"])
def test_a_stored_check_of_a_masked_value_neither_passes_nor_fails(run_id, cli, flag, password):
    cli("mark", run_id, "--failed", "--step", 1, flag, pattern(RIGHT))

    result = rerun(run_id, login(password), say("Done."), fixture={"login": "ok"})

    assert result.outcome == "diverged"
    assert result.cause == "masked value"
    assert password == "[masked]" or password not in result.detail


def test_the_arguments_beside_a_masked_value_can_still_fail_a_replay(run_id, cli):
    cli("mark", run_id, "--failed", "--step", 1, "--expect-call", pattern(RIGHT))

    assert rerun(run_id, login(RIGHT, user="bob")).outcome == "failed"


@pytest.mark.parametrize(("password", "outcome"), [(RIGHT, "passed"), (WRONG, "failed"), ("[masked]", "diverged")])
def test_a_given_check_is_held_to_the_real_value(run_id, password, outcome):
    assert rerun(run_id, login(password), expect_call=pattern(RIGHT)).outcome == outcome


def test_a_check_that_leaves_the_masked_value_out_is_met(run_id):
    assert rerun(run_id, login("[masked]"), expect_call='login={"user": "ann"}').outcome == "passed"


@pytest.mark.parametrize("password", [WRONG, "[masked]"])
def test_a_masked_call_gets_no_recorded_or_borrowed_result(run_id, password):
    result = rerun(run_id, login(password), say("You are in."), borrow="login", expect_text="you are in")

    assert result.outcome == "diverged"
    assert result.cause == "masked value"
    assert "--fixture login" in result.detail


def test_a_real_tool_is_never_given_a_marker(run_id):
    given = []

    def login_tool(user: str, password: str) -> str:
        given.append(password)
        return "ok"

    result = rerun(run_id, login("[masked]", user="bob"), say("Done."), live="login", impl={"login": login_tool})

    assert result.outcome == "diverged"
    assert given == []


def test_a_masked_write_is_not_known_to_be_the_originals(run_id):
    options = {"expect_same_writes": True, "writes": "login", "fixture": {"login": "ok"}}

    assert rerun(run_id, login(WRONG), say("Done."), **options).outcome == "diverged"
    assert rerun(run_id, login(WRONG, user="bob"), **options).outcome == "failed"


def test_a_masked_call_is_not_taken_as_following_the_recording():
    run_id = conversation(login(RIGHT), say("You are in."), say("Bye."))
    provider = Provider(login("[masked]"), say("Locked out."), say("Bye."))

    result = replay.replay(run_id, client=provider.client("anthropic"), fixture={"login": "denied"})

    assert provider.requests[1]["messages"][-1]["content"][0]["content"] == "denied"
    assert result.outcome == "diverged"
    assert "a masked value hides" in result.detail


def test_masked_results_are_not_taken_to_agree():
    run_id = conversation(say("Hi."))
    for key in (KEY, KEY.replace("Q", "Z")):
        conversation(call("look"), say("Done."), result=key)

    result = rerun(run_id, call("look"), say("Done."), borrow="look")

    assert result.outcome == "diverged"
    assert changes_of(result, "guessed_result") == []


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [("Your key is [masked].", "diverged"), (f"Your key is {KEY}.", "diverged"), ("I cannot say.", "failed")],
)
def test_a_stored_text_with_a_masked_value_is_never_met(cli, answer, outcome):
    run_id = conversation(say("No."))
    cli("mark", run_id, "--failed", "--expect-text", f"key is {KEY}")

    assert rerun(run_id, say(answer)).outcome == outcome


def test_a_check_function_sees_what_the_model_really_said():
    result = rerun(conversation(say("No.")), say(f"It is {KEY}"), check=lambda run: "sk-ant" not in run.text)

    assert result.outcome == "failed"
    assert KEY not in result.run.text


def test_what_a_users_own_function_masks_is_not_taken_as_equal():
    tracer.configure(redact_store=lambda text: text.replace("1204", "####").replace("1205", "####"))
    run_id = conversation(call("look", order="A-1204"), say("Done."))

    result = rerun(run_id, call("look", order="A-1205"), say("Done."))

    assert result.outcome == "diverged"
    assert result.cause == "masked value"
