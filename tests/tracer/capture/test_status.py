"""A run's status is right, or unknown."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cohere
import pytest
import shop
from providers import Provider, Raw, ask, call, http_library, say, sdk_client, spell

from runback import replay, tracer

HTTP = http_library("anthropic")

RUNBACK = str(Path(sys.executable).with_name("runback"))


def offered(*names, description="Does it."):
    return [{"name": name, "description": description, "input_schema": {"type": "object"}} for name in names]


@pytest.mark.parametrize("name", ["get_customer", "Bash", "finish_task"])
def test_a_turn_limit_that_is_caught_leaves_the_run_unfinished(name, store):
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent, Tool, UsageLimitExceeded, UsageLimits
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = tracer.record(Provider(lambda _: call(name, order_id="A-1")).client("anthropic", True))
    model = AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=client))

    with tracer.run(), pytest.raises(UsageLimitExceeded):
        Agent(model, tools=[Tool(shop.get_customer, name=name)]).run_sync(
            "Late?", usage_limits=UsageLimits(request_limit=2)
        )

    run = store.load("last")
    assert run.failure == "unfinished"
    assert name in run.detail


@pytest.mark.parametrize(
    ("tool", "request_fields", "status"),
    [
        ("find", {"tools": offered("find")}, "failed"),
        ("find", {"tools": offered("find", "final_answer"), "tool_choice": {"type": "any"}}, "failed"),
        ("Bash", {"tools": offered("Bash", "Read")}, "failed"),
        ("finalize_order", {"tools": offered("finalize_order")}, "failed"),
        ("final_answer", {"tools": offered("find", "final_answer")}, "ok"),
        ("final_result", {"tools": offered("find", "final_result"), "tool_choice": {"type": "any"}}, "ok"),
        ("Search", {"tools": offered("find", "Search")}, "failed"),
        ("get_final_price", {"tools": offered("get_final_price", description="Gives the final result.")}, "failed"),
        ("Invoice", {"tools": offered("Invoice")}, "ok"),
        ("Invoice", {"tools": offered("find", "Invoice"), "tool_choice": {"type": "any"}}, "ok"),
        ("extract", {"tools": offered("find", "extract"), "tool_choice": {"type": "tool", "name": "extract"}}, "ok"),
        ("extract", {"tools": offered("extract"), "tool_choice": {"type": "any"}}, "ok"),
        ("reply", {"tools": offered("reply", description="Gives the final answer.")}, "ok"),
    ],
)
def test_a_last_call_is_a_clean_ending_only_if_it_is_the_answer(tool, request_fields, status, store):
    with tracer.run():
        ask(tracer.record(Provider(call(tool)).client("anthropic")), **request_fields)

    assert store.list_runs()[0]["status"] == status


def test_a_run_with_no_recorded_call_says_why(cli, store):
    with tracer.run():
        ask(Provider(say("Hi.")).client("anthropic"))

    assert store.load("last").status == "unknown"
    assert "tracer.record" in cli("show", "last").stdout


def test_a_run_whose_calls_are_all_in_sub_runs_is_ok(store):
    with tracer.run() as outer:
        shop.recorded()

    assert store.load(outer.id).status == "ok"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["true"], "started no Python"),
        ([sys.executable, "-c", "pass"], "never imported httpx"),
        ([sys.executable, "-c", "import httpx"], "sent nothing"),
    ],
)
def test_exec_says_why_it_recorded_nothing(command, cause):
    done = subprocess.run([RUNBACK, "exec", "--", *command], capture_output=True, text=True)

    assert done.returncode == 0
    assert cause in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", sys.executable, "absent.py"], "exited with status 2"),
        (["--", sys.executable, "-c", "import httpx, absent"], "exited with status 1"),
        (["--", sys.executable, "-c", "import os; os.kill(os.getpid(), 15)"], "a signal ended the program"),
        (["--proxy", "--", "false"], "exited with status 1"),
        (["--", "false"], "started no Python"),
    ],
)
def test_exec_does_not_blame_the_imports_of_a_program_that_failed_early(arguments, cause):
    done = subprocess.run([RUNBACK, "exec", *arguments], capture_output=True, text=True)

    assert done.returncode != 0
    assert cause in " ".join(done.stderr.split())


def test_exec_passes_a_signal_on_and_ends_as_its_program_does():
    program = [sys.executable, "-uc", "import os, time; print(os.getpid()); time.sleep(30)"]
    with subprocess.Popen([RUNBACK, "exec", "--", *program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        parent.terminate()

        assert parent.wait(20) == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def test_playback_adds_no_run_and_no_span(store, spans):
    run_id, _ = shop.recorded()
    before = len(spans())

    with replay.playback(run_id), tracer.run("test"):
        answer = shop.agent(Provider()).run(shop.QUESTION).text

    assert answer == "The delay is 3 days."
    assert store.select(replays=True) == [run_id]
    assert len(spans()) == before


@pytest.mark.parametrize("scoped", [True, False])
@pytest.mark.parametrize(("status", "location"), [(307, "/eu/v1/messages"), (308, "/moved"), (303, "/results/1")])
def test_a_redirect_is_followed_to_its_reply(status, location, scoped, store):
    def answer(request):
        if request.url.path == "/v1/messages":
            return HTTP.Response(status, headers={"location": location})
        return HTTP.Response(200, json=spell("anthropic", say("Hi."), "claude-sonnet-4-6"))

    http = HTTP.Client(transport=HTTP.MockTransport(answer), follow_redirects=True)

    (tracer.run()(ask) if scoped else ask)(tracer.record(sdk_client("anthropic", http)))

    [run] = store.load_all()
    assert run.failure is None
    assert [step.reply.message.text for step in run.steps] == ["Hi."]


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ("An error occurred while running the tool.", True),
        ("Encountered error: no such depot", True),
        ("1 validation error: …\n\nFix the errors and try again.", True),
        ('{"content": [], "isError": true}', True),
        ('{"content": [], "isError": false}', False),
        ("The log says that an error occurred on Monday.", False),
    ],
)
def test_frameworks_words_for_a_failed_tool_are_known(result, is_error, store):
    client = tracer.record(Provider(call("find"), say("Sorry.")).client("openai"))
    messages = [{"role": "user", "content": "Late?"}]

    with tracer.run():
        reply = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": result}]
        client.chat.completions.create(model="gpt-4o", messages=messages)

    assert store.load("last").tool_calls[0].is_error is is_error


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_cohere_error_is_stored_as_its_reason_without_headers(wrapped, store, files_holding):
    refusal = Raw({"message": "invalid request: tool_plan is not allowed"}, 400, {"x-trace": "edge-41"})
    client = tracer.record(Provider(refusal).client("cohere"))

    with pytest.raises((cohere.BadRequestError, RuntimeError)), tracer.run():
        try:
            client.chat(model="command-a-03-2025", messages=[{"role": "user", "content": "Hi"}])
        except cohere.BadRequestError as error:
            if wrapped:
                raise RuntimeError(f"The model failed: {error}") from error
            raise

    assert "tool_plan is not allowed" in store.load("last").detail[:120]
    assert files_holding("edge-41") == []


def responses_client(answer):
    def respond(request):
        return library.Response(200, json=answer(request))

    library = http_library("openai")
    return tracer.record(sdk_client("openai", library.Client(transport=library.MockTransport(respond))))


def test_compaction_counts_in_its_runs_tokens_and_is_no_turn(store):
    def answer(request):
        if not request.url.path.endswith("/compact"):
            return spell("openai-responses", say("Hi."), "gpt-4o")
        output = [*json.loads(request.content)["input"][:1], {"type": "compaction", "encrypted_content": "gAAA"}]
        usage = {"input_tokens": 80_000, "output_tokens": 700}
        return {"id": "cmp_1", "object": "response.compaction", "output": output, "usage": usage}

    client, history = responses_client(answer), [{"role": "user", "content": "Hello"}]
    with tracer.run():
        history += [item.to_dict() for item in client.responses.create(model="gpt-4o", input=history).output]
        client.post("/responses/compact", body={"model": "gpt-4o", "input": history}, cast_to=object)

    [row] = store.list_runs()
    assert (row["input_tokens"], row["output_tokens"]) == (80_100, 710)
    assert row["cost_usd"] == pytest.approx(80_100 * 2.5e-6 + 710 * 10e-6)
    assert store.load("last").text == "Hi."


@pytest.mark.parametrize("fetched_inside", [True, False])
def test_a_background_response_completes_its_step_when_it_is_fetched(fetched_inside, store):
    done = spell("openai-responses", say("Hi.", tokens=(900, 40)), "gpt-4o")
    queued = done | {"status": "queued", "output": [], "usage": None}
    bodies = iter([queued, queued, done, done])
    client = responses_client(lambda _: next(bodies))

    def fetch():
        return [client.responses.retrieve(done["id"]).status for _ in range(3)]

    with tracer.run():
        client.responses.create(model="gpt-4o", input="Hello", background=True)
        statuses = fetch() if fetched_inside else None

    assert (statuses or fetch()) == ["queued", "completed", "completed"]
    [row] = store.list_runs()
    assert (row["status"], row["steps"], row["input_tokens"], row["output_tokens"]) == ("ok", 1, 900, 40)
    with replay.playback(row["run_id"]):
        client.responses.create(model="gpt-4o", input="Hello", background=True)
        assert client.responses.retrieve(done["id"]).output_text == "Hi."
