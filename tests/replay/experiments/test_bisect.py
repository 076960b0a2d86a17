"""`bisect` names a range only where the reruns support one."""

import itertools

import pytest
from providers import Provider, call, error, say
from reruns import conversation

from runback import replay
from runback.wire.errors import RunbackError

STEPS = [call("look", n=1), call("look", n=2), call("look", n=3), say("wrong")]


def bisect(run_id, model, **options):
    return replay.bisect(run_id, client=Provider(model).client("anthropic"), concurrency=1, **options)


def step_of(body):
    return (len(body["messages"]) + 1) // 2


def test_a_check_function_sees_the_recorded_steps_too():
    run_id = conversation(call("look"), call("pay"), call("look", n=2), say("Paid."))

    def never_pays(run):
        assert [step.number for step in run.branch()] == list(range(1, len(run.steps) + 1))
        return all(made.call.name != "pay" for made in run.tool_calls)

    assert bisect(run_id, lambda _: say("Done."), check=never_pays).steps == (2, 2)


def test_no_step_is_blamed_when_the_reruns_that_diverged_explain_the_difference():
    """From any step, one rerun in five passes. The others fail at the last step, and diverge from earlier ones."""
    fates = {step: itertools.cycle([False, True, False, False, False]) for step in range(1, 5)}

    def model(body):
        if next(fates[step_of(body)]):
            return say("right")
        return say("wrong") if step_of(body) == 4 else call("look", n=0)

    found = bisect(conversation(*STEPS), model, expect_text="right")

    assert found.steps is None


def test_a_clear_step_is_found_in_spite_of_a_few_reruns_that_diverge():
    diverges = itertools.cycle([False] * 9 + [True])

    def model(body):
        if next(diverges):
            return call("look", n=0)
        return say("right" if step_of(body) <= 2 else "wrong")

    assert bisect(conversation(*STEPS), model, expect_text="right").steps == (2, 2)


def test_one_pass_among_errors_does_not_disprove_the_failure():
    replies = itertools.chain([say("right")], itertools.repeat(error(500)))

    found = bisect(conversation(*STEPS), lambda _: next(replies), expect_text="right")

    assert "does not reproduce" not in found.reason


def test_errors_alone_teach_nothing_even_where_recorded_steps_have_failed():
    run_id = conversation(call("look"), call("pay"), say("Paid."))

    found = bisect(run_id, lambda _: error(401, "bad key"), forbid_call="pay")

    assert found.reason.startswith("No rerun passed or failed")
    assert "bad key" in found.failure


def test_reruns_that_stop_at_different_places_are_not_compared():
    with pytest.raises(RunbackError, match="reruns to the end"):
        bisect(conversation(*STEPS), lambda _: say("wrong"), expect_text="right", until="step")
