"""Langfuse's exports, in each form that it gives them."""

import json
from pathlib import Path
from random import Random

import pytest
from platform_exports import TOOL, conversation, imported, labels, observations, scattered, snake_case, time_at

TRACE = {"id": "t1", "timestamp": time_at(0), "name": "support", "bookmarked": False, "public": False}
ABOUT = {"sessionId": "s1", "userId": "ada", "tags": ["beta"]}
QUESTION = [{"role": "user", "content": "Hi"}]


def as_text(row, *keys):
    return row | {key: json.dumps(row[key]) for key in keys if key in row}


def ui_download(rows):
    bare = [{key: row[key] for key in row.keys() - {"input", "output"}} | {"metadata": "{}"} for row in rows]
    full = [as_text(row, "input", "output", "metadata") for row in rows]
    return [{"trace": TRACE | ABOUT | {"observations": bare}, "observations": full}]


def blob_row(row):
    row = snake_case(as_text(row, "input", "output"))
    row |= {key: row[key].replace("T", " ").replace("Z", ".000000") for key in ("start_time", "end_time")}
    row["usage_details"] = {name: str(tokens) for name, tokens in row.get("usage_details", {}).items()}
    return {"parent_observation_id": "", "provided_model_name": row.pop("model", "")} | row


FORMS = {
    "ui download": ui_download,
    "api trace": lambda rows: [TRACE | ABOUT | {"observations": rows}],
    "sdk dump": lambda rows: [snake_case(TRACE | ABOUT) | {"observations": list(map(snake_case, rows))}],
    "batch tables": lambda rows: [snake_case(TRACE | ABOUT), *map(blob_row, rows)],
    "observations_v2": lambda rows: [blob_row(row | ABOUT | {"traceName": "support"}) for row in rows],
    "v2 pages": lambda rows: [
        *({"data": [as_text(row, "input", "output") | ABOUT], "meta": {"cursor": "c"}} for row in rows),
        {"data": [], "meta": {}},
    ],
}


def generation(**fields):
    row = {"id": "g", "traceId": "t1", "type": "GENERATION", "name": "answer", "model": "gpt-4o"}
    return row | {"startTime": time_at(1), "endTime": time_at(2), "input": QUESTION, "output": "Hello"} | fields


def score(name, value, kind="NUMERIC", at=100, **fields):
    record = {"id": f"{name}-{at}", "traceId": "t1", "name": name, "value": value, "dataType": kind}
    return record | {"timestamp": time_at(at)} | fields


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_every_form_gives_the_same_run_in_any_order_and_over_any_files(form, seed, store):
    random = Random(f"{form}{seed}")
    talk = conversation(random, random.choice(["gpt-4o", "claude-haiku-4-5"]))

    [run] = imported(store, *scattered(random, FORMS[form](observations(talk))))

    talk.check(run)
    assert (run.name, run.conversation_id, run.trace_id) == ("support", "s1", "t1")
    assert run.tags == {"beta": "true", "user": "ada"}
    assert {step.cost_usd for step in run.steps} == {0.25}
    assert [tool.name for tool in run.steps[0].dialect.tools(run.steps[0].request)] == ["track"]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"input": 20, "input_cached_tokens": 80, "output": 9, "reasoning_tokens": 4, "total": 113}, (100, 9, 80)),
        ({"input": 100, "input_cache_read": 80, "output": 9, "total": 109}, (100, 9, 80)),
        ({"input": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output": 9}, (100, 9, 80)),
        ({"input": 100, "prompt_details.cache_read": 80, "output": 9, "total": 189}, (100, 9, 80)),
        ({"input": 20, "input_cache_read": 80, "input_priority": 100, "output": 9}, (100, 9, 80)),
        ({"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 80}}, (100, 9, 80)),
        ({"input": 0, "output": 0, "total": 0}, (None, None, None)),
    ],
)
def test_each_token_counts_once(details, expected, store):
    [run] = imported(store, generation(usageDetails=details))

    usage = run.steps[0].usage
    assert (usage.input, usage.output, usage.cache_read) == expected


def test_a_wrapper_around_several_generations_is_no_call_and_an_embedding_is_none(store):
    rows = observations(talk := conversation())
    rows[0] |= {"type": "GENERATION", "input": "Where?", "output": "There."}
    rows.append(generation(model="text-embedding-3-small", usageDetails={"input": 5}))

    [run] = imported(store, rows)

    talk.check(run)


@pytest.mark.parametrize("text", ['{"content": "x", "title": "y"}', '{"role":"admin"}', "[1, 2]", "42", '"Hi", I said'])
def test_an_answer_that_looks_like_json_stays_its_text(text, store):
    [run] = imported(store, generation(output=text))

    assert run.text == text


def test_only_the_conversation_and_its_settings_are_in_the_request(store):
    image = {"type": "image_url", "image_url": {"url": "@@@langfuseMedia:type=image/png|id=1|source=bytes@@@"}}
    given = {
        "messages": [{"role": "user", "content": [image], "account": "private"}],
        "tools": [TOOL],
        "crm": "private",
    }
    filled_in = {
        "temperature": "0.5",
        "max_tokens": "Infinity",
        "top_p": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }

    [run] = imported(store, generation(input=given, modelParameters=filled_in | {"base_url": "private"}))

    said = {"role": "user", "content": "[image/png, which the export leaves out]"}
    assert run.steps[0].request == {"model": "gpt-4o", "temperature": 0.5, "tools": [TOOL], "messages": [said]}


def test_a_result_whose_role_is_the_tools_name_is_paired_with_its_call(store):
    call = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": "{}"}}
    asked = {"content": "", "role": "assistant", "additional_kwargs": {"tool_calls": [call]}}
    second = generation(id="h", startTime=time_at(3), endTime=time_at(4))
    second["input"] = [*QUESTION, asked, {"content": "Utrecht", "additional_kwargs": {}, "role": "track"}]

    [run] = imported(store, [generation(output=asked), second])

    assert [made.result.text for made in run.tool_calls] == ["Utrecht"]


@pytest.mark.parametrize(("model", "api"), [("gemini-2.5-flash", "gemini"), ("openai/gpt-4o", "openai")])
def test_google_adks_calls_are_written_for_their_model(model, api, store):
    config = {"system_instruction": "Be brief.", "http_options": {"headers": {"x-team": "private"}}}
    config["tools"] = [{"function_declarations": [TOOL["function"]]}]
    asked = {"role": "model", "parts": [{"function_call": {"name": "track", "args": {"order": "7"}}}]}
    result = {"role": "user", "parts": [{"function_response": {"name": "track", "response": {"city": "Utrecht"}}}]}
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}, asked, result]
    first = generation(input={"model": model, "config": config, "contents": contents[:1]}, output={"content": asked})
    second = generation(id="h", startTime=time_at(3), input=first["input"] | {"contents": contents})

    [run] = imported(store, [first | {"model": model}, second | {"model": model}])

    dialect, request = run.steps[1].dialect, run.steps[1].request
    assert dialect.api == api
    assert [(made.arguments, made.result_json) for made in run.tool_calls] == [({"order": "7"}, {"city": "Utrecht"})]
    assert dialect.system_prompt(request) == "Be brief."
    assert [tool.name for tool in dialect.tools(request)] == ["track"]
    assert "private" not in str(request)


@pytest.mark.parametrize("with_text", [False, True])
def test_the_vercel_ai_sdks_calls_and_results_are_paired(with_text, store):
    call = {"type": "tool-call", "toolCallId": "c1", "toolName": "track", "input": {"order": "7"}}
    result = {"type": "tool-result", "toolCallId": "c1", "output": {"type": "text", "value": "Utrecht"}}
    calls, said = json.dumps([call | {"input": '{"order":"7"}'}]), [{"type": "text", "text": "Looking."}]
    output = {"role": "assistant", "content": "Looking.", "tool_calls": calls} if with_text else calls
    asked = {"role": "assistant", "content": [*said, call] if with_text else [call]}
    second = generation(id="h", startTime=time_at(3), input=[*QUESTION, asked, {"role": "tool", "content": [result]}])

    [run] = imported(store, [generation(output=output), second])

    assert [(made.arguments, made.result.text) for made in run.tool_calls] == [({"order": "7"}, "Utrecht")]


def test_an_error_is_kept(store):
    [run] = imported(store, generation(output=None, level="ERROR", statusMessage="Rate limit reached"))

    assert run.status == "failed"
    assert "Rate limit reached" in run.detail


def test_scores_of_every_kind_become_labels_and_decide_nothing(store):
    newest = {"id": "n", "name": "safe", "value": True, "dataType": "BOOLEAN", "timestamp": time_at(1)}
    scores = [
        score("quality", 0.5, at=102),
        score("quality", 0, at=101, observationId="g"),
        score("hallucination", 0, "BOOLEAN", stringValue="False"),
        snake_case(score("tone", 0, "CATEGORICAL", stringValue="curt")),
        score("user-thumbs", 0),
        score("note", 0, "TEXT", stringValue="Too long."),
        newest | {"subject": {"kind": "observation", "id": "g", "traceId": "t1"}},
    ]
    [unscored] = imported(store, generation())

    [run] = imported(store, generation(), {"data": scores, "meta": {}})

    assert labels(run) == {
        "quality": (None, 0, None),
        "quality #2": (None, 0.5, None),
        "hallucination": (False, 0, None),
        "tone": (None, None, "curt"),
        "user-thumbs": (False, 0, None),
        "note": (None, None, None),
        "safe": (True, 1, None),
    }
    assert [label.reason for label in run.labels if label.reason] == ["Too long."]
    assert run.status == unscored.status


def test_the_uis_columns_of_scores_become_labels(store):
    row = generation(tags=["beta"], toolCallNames=["track"], comments=[], quality=[0.5, 1], tone=["curt"], unused=None)

    [run] = imported(store, row)

    assert labels(run) == {"quality": (None, 0.5, None), "quality #2": (None, 1, None), "tone": (None, None, "curt")}


def test_a_changed_score_updates_its_label_and_the_same_export_changes_nothing(store):
    old, new = score("quality", 1, comment="Fine."), score("quality", 0.2, updatedAt=time_at(200))
    imported(store, [generation(), old])

    [run] = imported(store, [generation(), new])
    stored = store.sql("SELECT count(*) FROM events")
    imported(store, [generation(), new])
    [again] = imported(store, [generation(), old])

    assert [(label.score, label.reason) for label in run.labels] == [(0.2, None)]
    assert again.labels == run.labels
    assert store.sql("SELECT count(*) FROM events") == stored


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (TRACE | {"input": "Hi", "observations": ["g"]}, "traces without their observations"),
        (score("quality", 1), "scores without their observations"),
        (score("quality", 1, traceId=None, sessionId="s1"), "scores that name no trace"),
        ({"id": "d", "datasetId": "x", "input": "Hi", "expectedOutput": "Hello"}, "datasets or sessions"),
        (generation(input=None, output=None), "field groups"),
    ],
)
def test_an_export_without_model_calls_says_what_to_export(document, message, store):
    assert imported(store, document, problems=[message]) == []


def test_the_manuals_check_turns_a_score_into_failures(cli, store):
    manual = (Path(__file__).parents[4] / "docs/platforms.md").read_text()
    Path("checks.py").write_text(manual.partition("# checks.py\n")[2].partition("```")[0])
    other = {"traceId": "t2"}
    scores = [score("hallucination", 1, "BOOLEAN"), score("hallucination", 0, "BOOLEAN") | other]
    wrong, _ = imported(store, [generation(), generation() | other, *scores])

    cli("scan", "--check", "checks:grounded", status=1)

    assert store.select(failed=True) == [wrong.run_id]


def test_a_correction_in_the_uis_download_becomes_a_label(store):
    correction = score("output", 0, "CORRECTION", longStringValue="Hello, Ada")

    [run] = imported(store, {"trace": TRACE | {"corrections": [correction]}, "observations": [generation()]})

    assert [(label.name, label.reason) for label in run.labels] == [("output", "Hello, Ada")]


@pytest.mark.parametrize(
    "named",
    [{"name": "execute_tool track"}, {"name": "running tool", "metadata": {"attributes": {"tool.name": "track"}}}],
)
def test_a_tool_that_has_its_spans_name_answers_its_call(named, store):
    call = {"id": "c", "type": "function", "function": {"name": "track", "arguments": "{}"}}
    tool = {"id": "r", "traceId": "t1", "type": "TOOL", "startTime": time_at(3), "endTime": time_at(4)}

    [run] = imported(
        store, [generation(output={"role": "assistant", "tool_calls": [call]}), tool | named | {"output": "In Leeds"}]
    )

    assert [made.result.text for made in run.tool_calls] == ["In Leeds"]
