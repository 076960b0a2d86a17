"""What meets a check, and what happens when a check gives no verdict."""

import itertools
import sys
from xml.etree import ElementTree

import pytest
import shop
from providers import Provider, Turn, ask, call, say
from reruns import conversation, rerun

from runback import replay, tracer
from runback.wire.errors import RunbackError


@pytest.fixture
def run_id():
    return conversation(say("Hi."))


@pytest.mark.parametrize(
    ("wanted", "answer", "outcome"),
    [
        ("3 days", "It takes 13 days.", "failed"),
        ("3 days", "It takes 1.3 days.", "failed"),
        ("$30", "That is $300.", "failed"),
        ("$30", "That is $30.50.", "failed"),
        ("$30", "That is $30,000.", "failed"),
        ("valid", "The code is invalid.", "failed"),
        ("3 days", "Not 13 days, but **3 days**.", "passed"),
        ("$30", "That is $30.00.", "passed"),
        ("$30", "That is $30.", "passed"),
        ("1204", "Order A1204", "passed"),
        ("refund", "It was refunded.", "passed"),
        ("三天", "需要三天时间", "passed"),
    ],
)
def test_a_text_is_not_met_inside_another_number_or_word(run_id, wanted, answer, outcome):
    assert rerun(run_id, say(answer), expect_text=wanted).outcome == outcome


@pytest.mark.parametrize("until", ["step", "end"])
def test_a_structured_answer_is_read_by_its_values(until):
    with tracer.run() as run:
        tools = [{"name": "final_result", "input_schema": {"type": "object"}}]
        ask(tracer.record(Provider(call("final_result", late="no")).client("anthropic")), tools=tools)

    assert rerun(run.id, call("final_result", late="no"), expect_text="late", until=until).outcome == "failed"
    assert rerun(run.id, call("final_result", late="Late"), expect_text="late", until=until).outcome == "passed"


def test_the_order_of_calls_and_checks_does_not_decide_whether_they_are_met(run_id):
    calls = [("look", {"a": 1, "b": 1}), ("look", {"a": 1}), ("look", {})]
    patterns = ["look", 'look={"a": 1}', 'look={"b": 1}']

    for order in itertools.permutations(calls):
        assert rerun(run_id, Turn("", list(order)), expect_call=patterns).outcome == "passed"
    too_few = rerun(run_id, Turn("", calls[:2]), say("Done."), expect_call=patterns, fixture={"look": "x"})
    assert too_few.outcome == "failed"


def test_an_id_without_its_quotes_is_refused_since_it_would_forbid_nothing():
    run_id, _ = shop.recorded(call("refund", order_id="7"), say("Done."))

    with pytest.raises(RunbackError, match='Write 7 as "7"'):
        rerun(run_id, call("refund", order_id="7"), say("Done."), forbid_call='refund={"order_id": 7}')


def test_an_async_check_is_awaited(run_id):
    async def is_right(run):
        return run.text == "Right."

    assert rerun(run_id, say("Wrong."), check=is_right).outcome == "failed"
    assert rerun(run_id, say("Right."), check=is_right).outcome == "passed"


def test_a_check_may_return_the_runs_own_text_as_a_true_value(run_id):
    assert rerun(run_id, say("Right."), check=lambda run: run.text).outcome == "passed"


def test_a_check_function_sees_the_steps_before_the_live_ones_with_their_edited_results():
    run_id = conversation(call("look"), call("pay", amount=1000), say("Paid."), result="10")

    def pays_the_total(run):
        look, pay = run.tool_calls
        assert (look.step, pay.step, len(run.branch())) == (1, 2, 2)
        return pay.arguments["amount"] == look.result_json

    def outcome(amount, **options):
        options |= {"from_step": 2, "until": "step", "check": pays_the_total}
        return rerun(run_id, call("pay", amount=amount), **options).outcome

    assert [outcome(1000), outcome(10), outcome(20, result={"1.1": 20})] == ["failed", "passed", "passed"]


def test_an_async_fixture_is_awaited(run_id):
    async def look(n):
        return n + 1

    result = rerun(run_id, call("look", n=1), say("Done."), fixture={"look": look})

    assert result.run.tool_calls[0].result.text == "2"


@pytest.mark.parametrize(
    "check",
    [
        lambda run: run.tool_calls[0],
        lambda run: sys.exit(0),
        lambda run: (False, "wrong order"),
        lambda run: (made for made in run.tool_calls),
        lambda run: run.text.isdigit,
        lambda run: "the refund is too big",
        lambda run: {"passed": False},
    ],
)
def test_a_check_that_gives_no_verdict_is_an_error(run_id, check):
    result = rerun(run_id, say("Hi."), check=check)

    assert result.outcome == "error"
    assert result.cause == "check"


def test_a_check_that_takes_no_run_is_refused_before_any_call(run_id):
    provider = Provider(say("Hi."))

    with pytest.raises(RunbackError, match="takes one argument"):
        replay.replay(run_id, client=provider.client("anthropic"), check=lambda: True)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("opinion", "outcome"),
    [
        ("YES or NO? It is hard to say.", "error"),
        ("Yes/No", "error"),
        ("No doubt: YES.", "error"),
        ("**Yes** it was.", "passed"),
        ("NO the agent was rude.", "failed"),
        ("No it was not.", "failed"),
        ("No, and it was rude.", "failed"),
    ],
)
def test_a_judge_is_not_read_by_its_first_word_alone(run_id, opinion, outcome):
    assert rerun(run_id, say("Hi."), say(opinion), judge="anthropic:judge=Was it polite?").outcome == outcome


def test_a_simulated_user_who_says_nothing_does_not_fail_the_model():
    run_id = conversation(call("look"), say("One."), say("Two."))

    result = rerun(run_id, say("Which?"), say(""), user="simulate:anthropic:u", expect_text="two")

    assert result.outcome == "error"


def test_a_broken_check_costs_one_case_and_the_others_are_reported(cli):
    for name in "ab":
        cli("export", shop.recorded(say("Hi."), question=name)[0], "--as", "bundle", "-o", f"{name}.json")
    client = Provider(lambda body: say("1" if "b" in str(body["messages"]) else "0")).client("anthropic")

    suite = replay.test(["a.json", "b.json"], client=client, check=lambda run: 1 / int(run.text))

    cases = ElementTree.fromstring(suite.junit())[0]
    assert [[child.tag for child in case] for case in cases] == [["error"], []]


def test_a_file_with_no_case_is_not_passed_over_and_a_marked_replay_is_a_case(run_id, cli):
    marked, unmarked = rerun(run_id, say("Hi.")), rerun(run_id, say("Hi."))
    cli("mark", marked.run_id, "--expect-text", "bye")
    files = {"a.json": run_id, "b.json": marked.run_id, "c.json": unmarked.run_id}
    for file, exported in files.items():
        cli("export", exported, "--as", "bundle", "-o", file)

    suite = replay.test(files, client=Provider(lambda _: say("Hi.")).client("anthropic"))

    assert [case.outcome for case in suite.cases] == ["passed", "failed", "error"]


def test_a_case_says_what_its_pass_rests_on(run_id, cli):
    cli("mark", run_id, "--failed", "--expect-text", "hi")
    cli("export", run_id, "--as", "bundle", "-o", "case.json")
    client = Provider(call("look"), say("Hi.")).client("anthropic")

    suite = replay.test("case.json", client=client, fixture={"look": "x"})

    assert ElementTree.fromstring(suite.junit()).findtext(".//system-out").splitlines() == [
        "a result of look came from a fixture",
        "the original failed, but passes these checks too",
    ]
