"""LangSmith's runs and feedback, in each form that it gives them."""

import json
from random import Random

import pytest
from platform_exports import SCHEMA, conversation, imported, labels, runs, scattered, time_at

ROOT = "00000000-0000-0000-0000-000000000001"
QUESTION = {"role": "user", "content": "Hi"}
USAGE = {"input_tokens": 100, "output_tokens": 10}


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def from_cli(row):
    renamed = {"run_id": row["id"], "custom_metadata": row["extra"].get("metadata")}
    return without(row, "id", "extra", "dotted_order", "total_cost") | renamed | {"costs": {"total_cost": 0.25}}


def post_and_patch(row):
    patch = {key: row.get(key) for key in ("id", "trace_id", "dotted_order", "end_time", "outputs")}
    return [without(row, "end_time", "outputs") | {"operation": "post"}, patch | {"operation": "patch", "inputs": None}]


FORMS = {
    "list_runs": lambda rows: rows,
    "post and patch": lambda rows: [line for row in rows for line in post_and_patch(row)],
    "child_runs": lambda rows: [
        rows[0] | {"child_runs": [without(row, "trace_id", "dotted_order", "parent_run_id") for row in rows[1:]]}
    ],
    "api pages": lambda rows: [{"runs": [row], "cursors": {}} for row in rows],
    "v2 pages": lambda rows: [
        {"items": [without(row, "parent_run_id") | {"run_type": row["run_type"].upper()}]} for row in rows
    ],
    "table": lambda rows: [
        row | {key: json.dumps(row[key]) for key in ("inputs", "outputs", "extra") if key in row} for row in rows
    ],
    "cli": lambda rows: list(map(from_cli, rows)),
}


def call(inputs, outputs, **fields):
    run = {"id": ROOT, "name": "answer", "run_type": "llm", "start_time": time_at(0), "end_time": time_at(1)}
    return run | {"inputs": inputs, "outputs": outputs} | fields


def feedback(key, at=100, **fields):
    return {"id": f"{key}-{at}", "run_id": ROOT, "key": key, "created_at": time_at(at)} | fields


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_every_form_gives_the_same_run_in_any_order_and_over_any_files(form, seed, store):
    random = Random(f"{form}{seed}")
    talk = conversation(random, random.choice(["gpt-4o", "claude-haiku-4-5"]))

    [run] = imported(store, *scattered(random, FORMS[form](runs(talk))))

    talk.check(run)
    assert (run.name, run.conversation_id, run.trace_id) == ("support", "s1", ROOT)
    assert run.tags == {"beta": "true", "plan": "pro", "session_id": "s1"}
    assert {step.cost_usd for step in run.steps} == {0.25}


def test_a_wrapped_anthropic_call_is_put_back_as_it_was_sent(store):
    tool, thinking = {"name": "track", "input_schema": SCHEMA}, {"type": "enabled", "budget_tokens": 1024}
    sent = {"model": "claude-haiku-4-5", "max_tokens": 2000, "tools": [tool], "thinking": thinking}
    logged = sent | {"messages": [{"role": "system", "content": "Be brief."}, QUESTION], "metadata": {"user_id": "7"}}
    made = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"order":"7"}'}}
    reply = {"role": "assistant", "content": None, "stop_reason": "tool_use", "tool_calls": [made]}

    [run] = imported(store, call(logged, reply | {"usage_metadata": USAGE}))

    assert run.steps[0].request == sent | {"system": "Be brief.", "messages": [QUESTION]}
    assert [(made.name, made.arguments) for made in run.tool_calls] == [("track", {"order": "7"})]
    assert run.steps[0].usage.input == 100


@pytest.mark.parametrize(
    "outputs",
    [
        {"output": "Hello"},
        {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]},
        {"message": {"role": "assistant", "content": "Hello"}},
        {"messages": [{"role": "assistant", "content": [{"type": "text", "text": "Hello"}]}]},
        {"output": ["assistant", "Hello"]},
        {"generations": [[{"text": "Hello"}]]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}, "stopReason": "end_turn"},
    ],
)
def test_a_traced_function_gives_its_conversation_and_none_of_its_other_arguments(outputs, store):
    inputs = {"messages": [QUESTION | {"sent_by": "private"}], "model": "gpt-4o", "account": "private"}

    [run] = imported(store, call(inputs, outputs, prompt_tokens=100, completion_tokens=10))

    assert run.steps[0].request == {"model": "gpt-4o", "messages": [QUESTION]}
    assert run.text == "Hello"
    assert run.steps[0].usage.input == 100


def test_an_error_fails_the_run_and_a_pause_for_a_person_does_not(store):
    failed, paused = runs(conversation()), runs(conversation(), ROOT[:-1] + "2")
    failed[0]["error"] = "KeyError('city')\n\nTraceback (most recent call last):\n  File ..."
    paused[0]["error"] = "GraphInterrupt((Interrupt(value='Refund?'),))"

    first, second = imported(store, failed, paused)

    assert (first.failure, first.detail) == ("exception", "KeyError('city')")
    assert second.failure is None


def test_a_time_in_milliseconds_is_read_and_an_ambiguous_one_is_refused(store):
    timed = call({"messages": [QUESTION]}, {"output": "Hello"}, start_time=1772323200000, end_time=1772323200500)

    [run] = imported(store, timed)

    assert (run.started_at, run.steps[0].duration_ms) == (1772323200000000, 500)
    assert imported(store, timed | {"start_time": "01/03/2026"}, problems=["'01/03/2026' is no start time"]) == []


def test_feedback_and_its_summaries_become_labels(store):
    rows = runs(conversation())
    rows[0]["feedback_stats"] = {
        "correct": {"n": 2, "avg": 0.5},
        "speed": {"n": 3, "avg": 0.25},
        "tone": {"n": 3, "avg": None, "values": {"curt": 2, "kind": 1}},
    }
    records = [
        feedback("correct", 102, score=0, comment="Wrong city.", correction={"city": "Gouda"}),
        feedback("correct", 101, score=True, run_id=rows[1]["id"], trace_id=ROOT),
        feedback("user", value="👎"),
    ]

    [run] = imported(store, rows, records)

    assert labels(run) == {
        "correct": (True, 1, None),
        "correct #2": (None, 0, None),
        "speed": (None, 0.25, None),
        "tone": (None, None, "curt"),
        "tone #2": (None, None, "kind"),
        "user": (False, 0, "👎"),
    }
    assert run.labels[1].reason == 'Wrong city.\nCorrection: {"city": "Gouda"}'


def test_a_summary_of_more_or_edited_feedback_replaces_the_earlier_one(store):
    rows = runs(conversation())
    for count, mean in [(1, 1.0), (2, 0.75), (2, 0.25), (2, 0.5), (1, 1.0)]:
        rows[0]["feedback_stats"] = {"correct": {"n": count, "avg": mean}}
        [run] = imported(store, rows)

    assert labels(run) == {"correct": (None, 0.5, None)}


def test_what_langsmith_fetch_saves_is_one_run_with_its_cost_and_feedback(store):
    talk = conversation()
    summary = {"status": "success", "custom_metadata": {"thread_id": "s1"}, "costs": {"total_cost": "0.5"}}
    saved = {"trace_id": ROOT, "messages": talk.messages, "metadata": summary}

    [run] = imported(store, saved | {"feedback": [{"id": "f", "key": "correct", "score": 1.0}]})

    talk.check(run)
    assert (run.conversation_id, run.stated_cost) == ("s1", 0.5)
    assert labels(run) == {"correct": (None, 1, None)}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (runs(conversation())[0], "not only its root"),
        (feedback("correct", score=1), "feedback without its runs"),
        ({"id": "e", "dataset_id": "d", "inputs": {"input": "Hi"}, "outputs": {}}, "examples of a LangSmith dataset"),
        (call(None, None), "--full"),
    ],
)
def test_an_export_without_model_calls_says_what_to_export(document, message, store):
    assert imported(store, document, problems=[message]) == []


@pytest.mark.parametrize(
    ("provider", "model", "settings"),
    [
        ("openai", "gpt-4o", {"tool_choice": "required", "response_format": {"type": "json_object"}}),
        ("anthropic", "claude-haiku-4-5", {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ],
)
def test_what_langchain_asked_of_the_reply_is_in_the_request(provider, model, settings, store):
    rows = runs(talk := conversation(model=model))
    for row in rows[1:]:
        row["extra"]["invocation_params"] |= settings | {"base_url": "private"}
        row["extra"]["metadata"] = {"ls_provider": provider}

    [run] = imported(store, rows)

    talk.check(run)
    request = run.steps[0].request
    assert run.steps[0].dialect.api == provider
    assert without(request, "messages", "system", "tools") == settings | {"model": model}


def test_an_agent_inside_a_tool_is_a_sub_run(store):
    outer, inner = runs(talk := conversation()), runs(conversation(), ROOT[:-1] + "2")
    tool = outer[1] | {"id": "tool", "name": "track", "run_type": "tool", "inputs": {"order": "0"}, "outputs": None}
    tool |= {"start_time": time_at(3), "end_time": time_at(9), "extra": {"tool_call_id": "call_1_0"}}
    inner[0] |= {"parent_run_id": "tool", "name": "tracker", "extra": {"metadata": {"lc_agent_name": "tracker"}}}
    for row, (start, end) in zip(inner, [(4, 8), (4, 5), (6, 7)], strict=True):
        row |= {"trace_id": ROOT, "start_time": time_at(start), "end_time": time_at(end)}

    parent, child = imported(store, [*outer, tool, *inner])

    talk.check(parent)
    talk.check(child)
    assert (child.name, child.parent_id) == ("tracker", parent.run_id)
    assert parent.tool_calls[0].ran.ms == 6000


def test_a_call_that_had_not_ended_has_no_reply_until_a_later_export(store):
    talk = conversation()
    lines = [line for row in runs(talk) for line in post_and_patch(row)]

    [early] = imported(store, lines[:-1])
    [late] = imported(store, lines)

    assert [bool(step.reply) for step in early.steps] == [True, False]
    assert "had not ended" in early.detail
    assert late.run_id == early.run_id
    talk.check(late)
