"""Agents that parse their own actions, as smolagents' do, do not send the model's reply back as it came."""

import pytest
from providers import Provider, Raw, ask, call, say, spell

from runback import tracer

LONG = "Thought: the warehouse's status will say how long the delay is, so I will look it up first."


def recorded_client(*script):
    return tracer.record(Provider(*script).client("anthropic"))


def retelling(client, task, steps):
    messages = [{"role": "user", "content": task}]
    for _ in range(steps):
        block = ask(client, messages=messages).content[0]
        said = f"{block.text.strip()}</code>" if block.type == "text" else ""
        told = f"{said}\nCalling tools:\n[{{'id': '{getattr(block, 'id', 'call_1')}'}}]"
        messages += [{"role": "assistant", "content": told}, {"role": "user", "content": "Observation: None"}]
        yield messages


def shapes(store):
    return [(len(run.steps), len(run.branch())) for run in store.load_all()]


def test_replies_that_are_added_to_or_written_out_as_text_make_one_run(store):
    client = recorded_client(say("<code>a() "), say("3"), call("lookup"), say("3"), say("<code>final_answer(3)"))

    list(retelling(client, "How late?", 5))

    assert shapes(store) == [(5, 5)]


def test_a_servers_requests_stay_apart_though_their_replies_and_observations_are_equal(store):
    client = recorded_client(lambda _: say(LONG))
    tasks = ["Order A?", "Order B?", "Order B?"]

    list(zip(*(retelling(client, task, 3) for task in tasks), strict=True))

    assert shapes(store) == [(3, 3)] * 3
    for run in store.load_all():
        assert len({step.request["messages"][0]["content"] for step in run.steps}) == 1


def test_a_history_from_elsewhere_joins_no_run_whose_short_reply_it_begins_with(store):
    client = recorded_client(lambda _: say("Yes."))
    mine, theirs = ([{"role": "user", "content": name}, {"role": "user", "content": "Late?"}] for name in "AB")

    ask(client, messages=mine)
    ask(client, messages=[*theirs, {"role": "assistant", "content": "Yes. By a day."}, *mine[1:]])

    assert shapes(store) == [(1, 1), (1, 1)]


def test_a_last_request_with_another_opening_joins_by_a_reply_that_is_no_other_runs(store):
    client = recorded_client(say(LONG), say("Three days."))

    [messages] = retelling(client, "How late?", 1)
    ask(client, messages=[{"role": "user", "content": "An agent got stuck. Answer for it."}, *messages])

    assert shapes(store) == [(2, 2)]


@pytest.mark.parametrize(("call_id", "steps"), [("call_1", [1, 1]), ("toolu_01Xq7GkT4mWb9ZrPc2", [2])])
def test_after_another_opening_a_call_is_known_only_by_an_id_that_is_no_other_runs(call_id, steps, store):
    reply = spell("anthropic", call("lookup", LONG), "m")
    reply["content"][1]["id"] = call_id
    client = recorded_client(Raw(reply), say("Three days."))
    question = {"role": "user", "content": "How late?"}

    ask(client, messages=[question])
    told = {"role": "assistant", "content": f"Calling tools: {call_id}"}
    ask(client, messages=[{"role": "user", "content": "Answer for another agent."}, question, told, question])

    assert [len(run.steps) for run in store.load_all()] == steps
