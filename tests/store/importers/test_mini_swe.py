import json

import pytest

from runback import replay
from runback.store import import_files


def response(number, message):
    usage = {"prompt_tokens": 100 * number, "completion_tokens": 10}
    choice = {"message": message, "finish_reason": "stop"}
    return {"id": f"reply-{number}", "created": 1_780_000_000 + number, "choices": [choice], "usage": usage}


def turn(number):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    said = {"role": "assistant", "content": "Looking.", "tool_calls": [call], "provider_specific_fields": None}
    return [
        said | {"extra": {"response": response(number, said), "cost": 0.5}},
        {"role": "tool", "tool_call_id": call["id"], "content": "cart.py", "extra": {"raw_output": "private"}},
    ]


def save(messages, status="Submitted", model="anthropic/claude-sonnet-4-6"):
    config = {"model": {"model_name": model, "model_kwargs": {"temperature": 0, "drop_params": True}}}
    info = {"exit_status": status, "submission": "private", "config": config | {"agent": {"step_limit": 2}}}
    opening = [{"role": "system", "content": "Use bash."}, {"role": "user", "content": "Mend the cart."}]
    trajectory = {"info": info | {"model_stats": {"api_calls": 2}}, "messages": opening + messages}
    with open("task.traj.json", "w") as file:
        json.dump(trajectory | {"trajectory_format": "mini-swe-agent-1.1"}, file)
    return "task.traj.json"


@pytest.mark.parametrize(
    ("model", "api"), [("anthropic/claude-sonnet-4-6", "anthropic"), ("google/gemini-3", "openai")]
)
def test_a_replay_sends_the_conversation_alone(model, api, store):
    import_files(save([*turn(1), *turn(2), {"role": "exit", "content": "private"}], model=model))

    run, request = store.load("last"), replay.dry_run("last", from_step=2).request
    assert [(step.api, step.usage.input, step.cost_usd) for step in run.steps] == [(api, 100, 0.5), (api, 200, 0.5)]
    assert run.status == "ok"
    assert request["temperature"] == 0
    assert "cart.py" in str(request)
    assert "private" not in str(request)


def test_a_trajectory_that_has_grown_updates_its_run(store):
    [run_id] = import_files(save(turn(1), status="")).added
    import_files(save(turn(1) + turn(2), status=""))

    assert import_files(save(turn(1) + turn(2), status="LimitsExceeded")).completed == [run_id]

    assert store.load(run_id).failure == "step_cap"


def test_a_reply_in_the_wrong_format_counts_but_is_not_in_the_history(store):
    rejected = response(1, {"role": "assistant", "content": "No call."})

    import_files(save([{"role": "user", "content": "Call a tool.", "extra": {"response": rejected}}, *turn(2)]))

    first, second = store.load("last").steps
    assert (first.reply.message.text, first.usage.input) == ("No call.", 100)
    assert "No call." not in str(second.request)


def test_the_responses_api(store):
    call = {"type": "function_call", "call_id": "c1", "name": "bash", "arguments": "{}"}
    reply = {"object": "response", "id": "r1", "status": "completed", "output": [call], "usage": {"input_tokens": 7}}
    result = {"type": "function_call_output", "call_id": "c1", "output": "cart.py", "extra": {}}

    import_files(save([reply | {"extra": {"cost": 0.1}}, result], model="openai/gpt-5.4"))

    [step] = store.load("last").steps
    assert (step.api, step.usage.input, step.calls[0].result.text) == ("openai-responses", 7, "cart.py")


def test_the_patches_that_a_batch_saves_beside_its_trajectories_are_passed_over(tmp_path):
    (tmp_path / "results/task").mkdir(parents=True)
    (tmp_path / save(turn(1))).rename("results/task/task.traj.json")
    (tmp_path / "results/preds.json").write_text('{"task": {"model_patch": ""}}')

    result = import_files("results")

    assert (len(result.added), result.problems) == (1, [])
