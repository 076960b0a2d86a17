import pytest
from providers import call, say
from reruns import changes_of, conversation, rerun

TURNS = (call("look", n=2), say("Done."))


@pytest.mark.parametrize(
    ("options", "source"), [({"fixture": {"look": "x"}}, "fixture"), ({"borrow": "look"}, "borrowed")]
)
def test_a_guessed_result_stays_a_guess(options, source):
    conversation(*TURNS)
    first = rerun(conversation(say("Hi.")), *TURNS, **options)

    second = rerun(first.run_id, *TURNS)
    third = rerun(second.run_id, *TURNS)

    assert third.run.tool_calls[0].source == source
    assert changes_of(third, "guessed_result") == changes_of(first, "guessed_result")


def test_an_edited_result_stays_edited():
    first = rerun(conversation(*TURNS), *TURNS, result={"1.1": "Made up."})

    assert rerun(first.run_id, *TURNS).run.tool_calls[0].source == "edited"


def test_a_guess_in_the_history_is_listed_however_often_it_is_replayed():
    first = rerun(conversation(say("Hi.")), *TURNS, fixture={"look": "x"})

    second = rerun(first.run_id, say("Done."), from_step=2)
    third = rerun(second.run_id, say("Done."))

    assert changes_of(third, "earlier_guess") == ["before the live steps, a result of look came from a fixture"]
    assert rerun(first.run_id, say("No call.")).changes == []


def test_a_guessed_user_stays_a_guess():
    run_id = conversation(call("look"), say("One."), say("Two."))
    first = rerun(run_id, say("Which?"), say("Red."), say("Done."), say("###STOP###"), user="simulate:anthropic:u")

    fed_back = rerun(first.run_id, say("Which?"), say("Done."))
    in_history = rerun(first.run_id, say("Done."), from_step=2)

    assert changes_of(fed_back, "guessed_user") == ["the user was played by anthropic:u"]
    assert changes_of(in_history, "earlier_guess") == ["before the live steps, the user was played by anthropic:u"]


def test_the_call_that_a_replay_diverged_on_is_not_taken_for_an_answer():
    diverged = rerun(conversation(say("Hi.")), call("pay", amount=5))

    assert rerun(diverged.run_id, call("pay", amount=5)).outcome == "diverged"
