import csv
import gzip
import io
import json

import duckdb
import pytest
import shop
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from providers import APIS, Provider, Raw, call, say, spell

from runback import replay, tracer
from runback.store import Store, import_files
from runback.store.importers import reading
from runback.wire.dialects import DIALECTS
from runback.wire.messages import Thinking

CHAT = [{"role": "user", "content": "Où?"}, {"role": "assistant", "content": "Ici."}]
TOTALS = """SELECT count(*) runs, count(*) FILTER (status = 'failed') failed, sum(steps)::INT steps,
            sum(tool_calls)::INT calls, sum(input_tokens)::INT tokens, round(sum(cost_usd), 2) usd FROM runs"""


def totals(store):
    return tuple(store.sql(TOTALS)[0].values())


def save(value, name="file.json"):
    with open(name, "w") as file:
        json.dump(value, file)
    return name


def calls_of(run):
    return [(made.call.key, made.result and made.result.text) for made in run.tool_calls]


def test_tau_bench_imports_once_and_says_what_a_replay_lacks(corpus, store, cli):
    results, tools = corpus / "runs/tau-bench/gpt-4o-airline.json", corpus / "runs/tau-bench/airline-tools.json"

    assert cli("import", results).stdout == "Imported 200 runs.\n"
    assert cli("import", results).stdout == "Imported 0 runs, 200 already there.\n"
    assert "--model" in cli("replay", "last", "--dry-run", status=2).stderr
    assert "--tools" in cli("replay", "last", "--model", "gpt-4o", status=2).stderr
    marked = store.mark("last", note="kept").run_id
    assert "200 updated" in cli("import", results, "--tools", tools, "--model", "gpt-4o").stdout

    assert totals(store) == (200, 116, 2454, 1164, None, None)
    assert store.sql("SELECT steps FROM runs WHERE failure = 'step_cap'") == [{"steps": 30}] * 5
    assert (store.load(marked).note, len(replay.dry_run(marked).request["tools"])) == ("kept", 14)
    assert store.sql("FROM tool_calls WHERE result_bytes IS NULL") == []
    [run] = store.load_all(tags={"task": "0", "trial": "0"})
    assert run.messages == json.loads(results.read_text())[0]["traj"]
    assert [pattern.tool for pattern in run.checks.expect_calls] == ["book_reservation"]


def test_tau2_bench_counts_the_agents_calls_alone_at_their_stated_cost(corpus, store):
    files = sorted((corpus / "runs/tau2-bench").glob("*.json"))
    simulations = [simulation for file in files for simulation in json.loads(file.read_text())["simulations"]]
    turns = [m for simulation in simulations for m in simulation["messages"] if m["role"] == "assistant" and m["usage"]]

    assert import_files(corpus / "runs/tau2-bench").problems == []

    calls, tokens = (
        sum(len(turn["tool_calls"] or []) for turn in turns),
        sum(turn["usage"]["prompt_tokens"] for turn in turns),
    )
    assert totals(store) == (200, 64, len(turns), calls, tokens, round(sum(s["agent_cost"] for s in simulations), 2))
    assert store.sql("FROM steps WHERE turn IS NULL") == store.sql("FROM tool_calls WHERE result_bytes IS NULL") == []
    assert store.sql("SELECT DISTINCT api FROM runs WHERE model LIKE 'claude%'") == [{"api": "anthropic"}]


def test_atif_counts_no_copied_step(corpus, store):
    files = sorted((corpus / "runs/harbor-atif").glob("*.json"))
    made = [step for file in files for step in json.loads(file.read_text())["steps"] if "metrics" in step]

    assert import_files(files).problems == []

    calls, tokens = (
        sum(len(step.get("tool_calls", [])) for step in made),
        sum(step["metrics"]["prompt_tokens"] for step in made),
    )
    assert totals(store)[:5] == (9, 0, len(made), calls, tokens)
    assert all(replay.as_request(run, api).request for run in store.load_all() for api in APIS)


@pytest.mark.parametrize(
    "name", ["anthropic-sdk", "otel", "openllmetry", "logfire", "mlflow", "openinference", "openinference-cohere"]
)
def test_an_otlp_export_gives_the_requests_that_were_sent(name, corpus, store):
    sent = json.loads((corpus / f"otlp/{name}.requests.json").read_text())

    [run_id] = import_files(corpus / f"otlp/{name}.json").added

    run = store.load(run_id)
    dialect = run.steps[0].dialect

    def held(body):
        """Without what some exports lack: signatures, redacted thinking and error flags."""
        parts = (part for raw in body["messages"] for part in dialect.read_message(raw).parts)
        kept = [
            getattr(part, "content", part)
            for part in parts
            if not isinstance(part, Thinking) or "THINKING" in part.text
        ]
        return body["model"], dialect.system(body), kept, dialect.tools(body) if name != "anthropic-sdk" else None

    assert (len(run.steps), len(run.branch())) == (len(sent), len(sent))
    assert [held(step.request) for step in run.steps] == list(map(held, sent))
    assert run.steps[1].usage.input == (90 if "cohere" in name else 3513)
    if name in ("mlflow", "openinference"):
        assert [step.request for step in run.steps] == sent
    if name != "anthropic-sdk":
        assert ("signature" in json.dumps(replay.dry_run(run, from_step="last").request)) == (
            name in ("mlflow", "openinference", "logfire")
        )


def test_openinference_is_read_from_its_flat_attributes_where_the_bodies_are_hidden(corpus, store):
    text = (corpus / "otlp/openinference.json").read_text()
    import_files(save(json.loads(text.replace('"input.value"', '"a"').replace('"output.value"', '"b"'))))

    sent, step = json.loads((corpus / "otlp/openinference.requests.json").read_text())[2], store.load("last").steps[2]
    assert (step.request["messages"][1], step.request["tools"]) == (sent["messages"][1], sent["tools"])


def test_earlier_openllmetry_attributes(store):
    attributes = {
        "llm.request.type": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Weather?",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "weather",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"city": "Oslo"}',
        "llm.request.functions.0.name": "weather",
        "llm.request.functions.0.parameters": '{"type": "object"}',
    }
    span = {
        "traceId": "AB" * 16,
        "spanId": "01" * 8,
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }

    import_files(save({"resourceSpans": [{"scopeSpans": [{"spans": [span, span]}]}]}))

    [step] = store.load("last").steps
    assert ([str(made.call) for made in step.calls], step.usage.input) == (['weather(city="Oslo")'], None)
    assert (step.request["messages"][0]["content"], step.dialect.tools(step.request)[0].name) == ("Weather?", "weather")


@pytest.mark.parametrize("content", ["full", "steps"])
def test_runbacks_own_spans_come_back_with_each_token_counted_once(content, spans, store, tmp_path):
    tracer.configure(span_content=content)
    last = spell("anthropic", say("Done."), "claude-sonnet-4-6")
    last["usage"] = {
        "input_tokens": 5,
        "cache_read_input_tokens": 128955,
        "cache_creation_input_tokens": 1253,
        "output_tokens": 1,
    }
    run_id, _ = shop.recorded(*shop.usual_turns()[:2], Raw(last))
    export, other = save(MessageToDict(encode_spans(spans()))), Store(tmp_path / "other")

    assert import_files(export, store=other).added == import_files(export).unchanged == [run_id]

    query = "SELECT step, turn, plan, input_tokens, cache_read_tokens, output_tokens, cost_usd FROM steps ORDER BY step"
    assert other.sql(query) == store.sql(query)
    assert (calls_of(other.load(run_id)) == calls_of(store.load(run_id))) == (content == "full")


@pytest.mark.parametrize("api", APIS)
def test_a_request_and_a_message_array_of_each_api_are_recognised(api, store):
    run_id, requests = shop.recorded(api=api)
    original = store.load(run_id)

    from_request, from_array = (
        store.load(import_files(save(value)).added[0]) for value in (requests[-1], original.messages)
    )

    assert [(run.steps[0].api, len(run.branch()), calls_of(run)) for run in (from_request, from_array)] == [
        (api, 3, calls_of(original))
    ] * 2
    assert [step.request for step in from_request.steps] == requests
    assert (from_array.messages, from_array.steps[0].usage.input) == (original.messages, None)


def test_cohere_as_the_javascript_sdk_spells_it(store):
    made = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"orderId": 1}'}}
    result = {
        "role": "tool",
        "toolCallId": "c1",
        "content": [{"type": "document", "document": {"data": {"delayDays": 3}}}],
    }

    import_files(save([CHAT[0], {"role": "assistant", "toolPlan": "Look.", "toolCalls": [made]}, result, CHAT[1]]))

    run = store.load("last")
    assert (run.steps[0].api, run.steps[0].reply.message.plan) == ("cohere", "Look.")
    assert calls_of(run) == [(("find", '{"orderId":1}'), '{"delayDays": 3}')]


PRETTY = json.dumps(CHAT, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + PRETTY.replace("\n", "\r\n").encode(),
        PRETTY.encode("utf-16"),
        gzip.compress(PRETTY.encode(), mtime=0),
        f"\n\n{PRETTY}\n\n{PRETTY}\n".encode(),
        "\r\n\r\n".join(map(json.dumps, CHAT)).encode(),
        json.dumps([CHAT], sort_keys=True).encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_run(saved, tmp_path):
    clean = import_files(save(CHAT)).added
    (tmp_path / "saved").write_bytes(saved)

    again = import_files("saved")

    assert (again.unchanged, again.added, again.problems) == (clean, [], [])


def test_a_tau_bench_role_or_reward_that_is_spelled_otherwise_is_read_or_refused(tmp_path, store):
    def result(role, reward):
        return {"reward": reward, "traj": [{"role": "user", "content": "Hi."}, {"role": role, "content": "Hello."}]}

    file = tmp_path / "results.json"
    file.write_text(json.dumps([result("Assistant ", 0), result("agent", 0), result("assistant", "0.0")]))

    unknown_role, quoted_reward = import_files(file).problems

    assert store.sql("SELECT status, steps FROM runs") == [{"status": "failed", "steps": 1}]
    assert "the role 'agent'" in unknown_role
    assert "its reward is the text '0.0'" in quoted_reward


def test_a_bad_record_is_named_and_the_good_ones_import(tmp_path, cli, store):
    lines = [
        json.dumps(CHAT),
        '{"messages": [',
        '{"what": 1}',
        "[" * 200 + "]" * 200,
        '{"traj": 1}',
        "[" * 5000,
        json.dumps(CHAT[:1]),
    ]
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))

    finished = cli("import", "runs.jsonl", status=2)

    said = [
        "line 2, column 15: it is not JSON",
        "line 3: it is in no format",
        "line 4: it nests deeper",
        "line 5: its `traj`",
        "line 6: it nests",
    ]
    for text, line in zip(said, finished.stderr.splitlines()[:-1], strict=True):
        assert f"runs.jsonl, {text}" in line
    assert (finished.stdout, len(store.select())) == ("Imported 2 runs, 5 skipped.\n", 2)


def test_past_the_size_limit_a_file_is_refused_without_unpacking_it_all(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 2**20)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b" " * 2**24))

    assert import_files("bomb.gz").problems == ["bomb.gz is larger than 1 MiB unpacked. Split it into smaller files."]


def test_an_import_is_masked_and_never_names_an_endpoint(store, files_holding):
    import_files(
        save(
            {
                "model": "gpt-4o",
                "messages": CHAT,
                "api_key": "hidden",
                "base_url": "https://example.com",
                "metadata": {"password": "hidden"},
            }
        )
    )

    assert files_holding("hidden") == files_holding("example.com") == []


def test_a_bundle_restores_runs_with_their_marks_and_replays(cli, store, tmp_path):
    for api in APIS:
        run_id, _ = shop.recorded(api=api)
    cli("mark", run_id, "--failed", "--step", 2, "--note", "half \ud83d", "--expect-call", 'refund={"order_id": "1"}')
    replay.replay(run_id, client=Provider(say("No.")).client(api))
    cli("export", "--replays", "--as", "bundle", "-o", "all.bundle")
    other = Store(tmp_path / "other")

    assert len(import_files("all.bundle", store=other).added) == len(APIS) + 1

    messages = "(SELECT * REPLACE (json(body) AS body) FROM messages)"  # a bundle keeps no spaces between values
    for view in ("runs", "steps", "tool_calls", messages):
        assert other.sql(f"FROM {view} ORDER BY ALL") == store.sql(f"FROM {view} ORDER BY ALL")
    assert (other.load(run_id).checks, replay.as_wire(run_id, store=other)) == (
        store.load(run_id).checks,
        replay.as_wire(run_id),
    )
    store.forget(run_id)
    assert run_id in import_files("all.bundle").added
    assert store.load(run_id).marked_step == 2


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"runback_bundle":2', '"runback_bundle":99', "has format 99"),
        ('"messages":[1,1]', '"messages":[1,999999]', "does not hold"),
        ('"step":1', '"step":"x"', "damaged"),
    ],
)
def test_a_bundle_that_cannot_be_trusted_is_refused(old, new, said, cli, tmp_path):
    shop.recorded()
    (tmp_path / "b.json").write_text(cli("export", "last", "--as", "bundle").stdout.replace(old, new))

    assert said in cli("import", "b.json", status=2).stderr


@pytest.mark.parametrize("form", ["atif", "wire", *APIS])
def test_what_is_exported_imports_with_the_same_calls(form, cli, store):
    run_id, _ = shop.recorded(api="cohere")
    cli("export", run_id, "--as", form, "-o", "out.json")

    again = store.load(import_files("out.json").added[0])

    assert (calls_of(again), len(again.steps)) == (calls_of(store.load(run_id)), 3)
    assert [tool.name for tool in again.steps[0].dialect.tools(again.steps[0].request)] == [
        "get_customer",
        "warehouse_status",
        "refund",
    ]
    assert form not in DIALECTS or again.steps[0].api == form


@pytest.mark.parametrize("api", APIS)
def test_an_exported_script_sends_the_request_and_its_text_stays_text(api, cli, python, tmp_path):
    hostile = "\"\"\"'''\\\n; raise SystemExit(9) # {request} \u2028 \x00"
    run_id, requests = shop.recorded(
        call("get_customer", plan=hostile, order_id=hostile), say("ok"), api=api, name=hostile, a_new_field=1
    )
    cli("export", run_id, "--as", "python", "-o", "send.py")

    with (provider := Provider(say("Sent."))).listening() as url:
        urls = {"ANTHROPIC_BASE_URL": url, "CO_API_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
        urls |= {"GOOGLE_GEMINI_BASE_URL": url, "AWS_ENDPOINT_URL": url, "AWS_DEFAULT_REGION": "us-east-1"}
        keys = "ANTHROPIC_API_KEY CO_API_KEY OPENAI_API_KEY GEMINI_API_KEY AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY"
        done = python(tmp_path / "send.py", **dict.fromkeys(keys.split(), "k"), **urls)

    added = {"stream": False, "generationConfig": {}}  # by the SDKs' methods
    assert "Sent." in done.stdout
    assert added | provider.requests[0] == added | requests[-1]
    assert "import runback" not in (tmp_path / "send.py").read_text()


def test_the_views_export_as_parquet_and_as_csv_without_formulas(cli, store):
    shop.recorded(call("get_customer", plan='=HYPERLINK("x")', order_id="1"), say("-2 days,\nsorry"))

    rows = list(csv.DictReader(io.StringIO(cli("export", "--as", "csv", "--view", "steps").stdout)))
    cli("export", "--as", "parquet", "-o", "it's")

    assert (rows[0]["plan"], rows[1]["text"], rows[0]["input_tokens"]) == (
        '\'=HYPERLINK("x")',
        "'-2 days,\nsorry",
        "100",
    )
    assert duckdb.read_parquet("it's/steps.parquet").select("plan").fetchall()[0] == ('=HYPERLINK("x")',)
    assert [len(duckdb.read_parquet(f"it's/{view}.parquet")) for view in ("runs", "tool_calls", "messages")] == [
        1,
        1,
        4,
    ]


def test_roles_are_read_in_any_usual_spelling_or_refused(store):
    import_files(save([{"role": "Human", "content": "a"}, {"role": "AI", "content": "b"}]))

    assert store.load("last").text == "b"
    assert "the role 'narrator'" in import_files(save([{"role": "narrator", "content": "a"}])).problems[0]


def test_a_wire_export_of_several_runs_stays_several(cli):
    shop.recorded(), shop.recorded()
    cli("export", "--as", "wire", "-o", "wire.json")

    assert len(import_files("wire.json").added) == 2


def test_a_second_import_corrects_the_model_and_its_api(store):
    turn = {
        "role": "assistant",
        "content": "Look.",
        "tool_calls": [{"id": "a", "function": {"name": "t", "arguments": "{}"}}],
    }
    file, tools = save([CHAT[0], turn]), save([{"name": "t", "input_schema": {"type": "object"}}], "tools.json")
    import_files(file, tools=tools, model="gpt-4o-typo-and-longer-than-the-next")

    assert len(import_files(file, tools=tools, model="anthropic:claude-opus-5-6").completed) == 1

    request = replay.dry_run("last").request
    assert (request["model"], request["tools"][0]["input_schema"]["type"]) == ("claude-opus-5-6", "object")
