import asyncio
import copy
import itertools
import json
import threading
import time

import anthropic
import cohere
import pytest
import shop
from providers import APIS, MODELS, Provider, Raw, Turn, call, error, say, spell

from runback import tracer
from runback.wire.dialects import DIALECTS
from runback.wire.rules import problems


def run_agent(provider, api, asynchronous, **options):
    agent = shop.agent(provider, api, asynchronous, **options)
    return asyncio.run(agent.arun(shop.QUESTION)) if asynchronous else agent.run(shop.QUESTION)


def results_sent(provider):
    return provider.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_two_tools_in_a_row_give_a_stored_run(api, asynchronous, store):
    provider = Provider(*shop.usual_turns())

    result = run_agent(provider, api, asynchronous)

    assert (result.text, result.steps) == ("The delay is 3 days.", 3)
    assert shop.ran == [("get_customer", "A-1204"), ("warehouse_status", "UTR")]
    assert [problems(DIALECTS[api], request) for request in provider.requests] == [[]] * 3
    run = store.load(result.run_id)
    assert [step.whole_request() for step in run.steps] == provider.requests
    assert run.messages == result.messages
    assert store.sql("SELECT status, steps, input_tokens, output_tokens FROM runs") == [
        {"status": "ok", "steps": 3, "input_tokens": 300, "output_tokens": 30}
    ]
    assert [row["plan"] for row in store.sql("FROM steps ORDER BY step")] == [
        "I will find the customer.",
        "Now the warehouse.",
        None,
    ]
    assert [made.result.text for made in run.tool_calls] == [
        '{"region": "UTR", "order": "A-1204"}',
        '{"delay_days": 3}',
    ]


def test_cohere_gets_its_turn_back_verbatim_and_documents_to_cite():
    turn = spell("cohere", call("get_customer", plan="Look it up.", order_id="A-1"), None)
    turn["message"]["a_new_field"] = 1
    call_id = turn["message"]["tool_calls"][0]["id"]
    answer = spell("cohere", say("UTR", finish="TOOL_CALL"), None)
    citation = {"start": 0, "end": 3, "text": "UTR", "sources": [{"type": "tool", "id": f"{call_id}:0"}]}
    answer["message"]["citations"] = [citation]
    provider = Provider(Raw(turn), Raw(answer))

    result = shop.agent(provider, "cohere").run("Where?")

    document = {"type": "document", "document": {"data": {"region": "UTR", "order": "A-1"}}}
    assert provider.requests[1]["messages"][2:] == [
        turn["message"],
        {"role": "tool", "tool_call_id": call_id, "content": [document]},
    ]
    assert (result.text, result.citations) == ("UTR", [citation])


@pytest.mark.parametrize("empty", ["", "null", None])
def test_cohere_empty_arguments_go_back_as_an_object(empty):
    turn = spell("cohere", call("now"), None)
    turn["message"]["tool_calls"][0]["function"]["arguments"] = empty
    provider = Provider(Raw(turn), say("Noon."))

    shop.agent(provider, "cohere", tools=[tracer.Tool(lambda: "noon", name="now")]).run("When?")

    assert provider.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_cohere_v1_echoes_the_call_with_its_result():
    provider = Provider(*shop.usual_turns())

    shop.agent(provider, "cohere-v1").run(shop.QUESTION)

    last = provider.requests[-1]
    assert last["tool_results"] == [
        {"call": {"name": "warehouse_status", "parameters": {"region": "UTR"}}, "outputs": [{"delay_days": 3}]}
    ]
    assert (last["message"], [turn["role"] for turn in last["chat_history"]]) == (
        "",
        ["USER", "CHATBOT", "TOOL", "CHATBOT"],
    )


@pytest.mark.parametrize(
    ("api", "finish", "failure"),
    [
        ("anthropic", "max_tokens", "truncated"),
        ("anthropic", "model_context_window_exceeded", "truncated"),
        ("anthropic", "refusal", "refused"),
        ("anthropic", "schema_enforcement_failed", "provider_error"),
        ("anthropic", "server_timeout", "provider_error"),
        ("anthropic", "a_reason_from_next_year", "unfinished"),
        ("cohere", "MAX_TOKENS", "truncated"),
        ("cohere", "ERROR", "provider_error"),
        ("cohere-v1", "MAX_TOKENS", "truncated"),
        ("openai", "length", "truncated"),
        ("openai-responses", "max_output_tokens", "truncated"),
    ],
)
def test_a_call_in_an_unclean_reply_never_runs(api, finish, failure, store):
    provider = Provider(Turn("", [("refund", {"order_id": "A-1"})], finish))

    with pytest.raises(tracer.RunFailed) as raised:
        shop.agent(provider, api).run("Refund it.")

    assert shop.ran == []
    assert raised.value.result.failure == store.load("last").failure == failure


def test_a_paused_turn_is_sent_back_unchanged():
    paused = spell("anthropic", say("Searching. ", finish="pause_turn"), "m")
    paused["content"].append({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}})
    provider = Provider(Raw(paused), say("Found it."))

    result = shop.agent(provider).run("Search.")

    assert provider.requests[1]["messages"][1:] == [{"role": "assistant", "content": paused["content"]}]
    assert result.text == "Searching. Found it."


@pytest.mark.parametrize("asynchronous", [False, True])
def test_calls_run_together_and_answer_in_call_order(asynchronous):
    both = threading.Barrier(2, timeout=10)

    def slow() -> str:
        both.wait()
        time.sleep(0.05)
        return "first"

    async def quick() -> str:
        await asyncio.to_thread(both.wait)
        return "second"

    provider = Provider(Turn("", [("slow", {}), ("quick", {})]), say("Done."))
    run_agent(provider, "anthropic", asynchronous, tools=[slow, quick])

    ids = [block["id"] for block in provider.requests[1]["messages"][1]["content"]]
    assert [(r["tool_use_id"], r["content"], r["is_error"]) for r in results_sent(provider)] == [
        (ids[0], "first", False),
        (ids[1], "second", False),
    ]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_fault_of_a_call_goes_back_as_data(asynchronous, store):
    release = threading.Event()

    def broken() -> None:
        raise KeyError("gone")

    def hangs() -> None:
        release.wait(20)

    calls = [
        ("nope", {}),
        ("refund", '{"order_id": '),
        ("refund", {"order_id": 7}),
        ("warehouse_status", {"region": "X"}),
    ]
    provider = Provider(Turn("", [*calls, ("broken", {}), ("hangs", {})]), say("Sorry."))
    run_agent(provider, "openai", asynchronous, tools=[*shop.TOOLS, broken, hangs], tool_timeout=0.5)
    release.set()

    said = [json.loads(message["content"])["error"] for message in provider.requests[1]["messages"][3:]]
    wanted = [
        "no tool named nope",
        "not a JSON object",
        "order_id: 7 is not",
        "'X' is not one of",
        "KeyError: 'gone'",
        "0.5 seconds",
    ]
    assert [part in text for part, text in zip(wanted, said, strict=True)] == [True] * 6, said
    assert shop.ran == []
    assert store.sql("SELECT count(*) n FROM tool_calls WHERE is_error") == [{"n": 6}]


def test_a_result_is_cut_to_its_cap_between_characters():
    provider = Provider(call("big"), say("ok"))

    shop.agent(provider, tools=[tracer.Tool(lambda: "é" * 5000, name="big")], max_result_bytes=101).run("Go.")

    text = results_sent(provider)[0]["content"]
    assert len(text.encode()) <= 101
    assert text.endswith("é\n[truncated from 10,000 bytes]")


@pytest.mark.parametrize(
    ("limits", "steps", "failure"),
    [
        ({}, 8, "step_cap"),
        ({"max_steps": 2}, 2, "step_cap"),
        ({"max_total_tokens": 300}, 3, "budget"),
        ({"max_cost": 0.0008}, 2, "budget"),
    ],
)
def test_a_limit_stops_the_run_before_tools_whose_results_nobody_would_read(limits, steps, failure):
    provider = Provider(lambda _: call("refund", order_id="A-1"))

    with pytest.raises(tracer.RunFailed) as raised:
        shop.agent(provider, **limits).run("Go.")

    assert (len(provider.requests), len(shop.ran), raised.value.failure) == (steps, steps - 1, failure)


def test_a_cost_budget_needs_a_price():
    with pytest.raises(ValueError, match="no known price"):
        shop.agent(Provider(), model="home-made", max_cost=1)


@pytest.mark.parametrize(
    ("api", "choice"), [("anthropic", {"type": "any"}), ("cohere", "REQUIRED"), ("openai", "required")]
)
def test_a_forced_choice_is_for_the_first_request(api, choice):
    _, requests = shop.recorded(api=api, tool_choice=choice)

    assert [request.get("tool_choice") for request in requests] == [choice, None, None]


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_goes_on_even_from_a_failed_run(api):
    provider = Provider(say("Hello."), call("refund", order_id="A-1"), say("Bye."))
    agent = shop.agent(provider, api, max_steps=1)
    first = agent.run("Hi.")
    before = copy.deepcopy(first.messages)
    with pytest.raises(tracer.RunFailed) as raised:
        agent.run("Refund.", messages=first.messages)

    agent.run("Never mind.", messages=raised.value.result.messages)

    assert first.messages == before
    assert problems(DIALECTS[api], provider.requests[-1]) == []
    assert [json.dumps(provider.requests[-1]).count(text) for text in ("Be brief.", "Hello.", "was not run")] == [
        1,
        1,
        1,
    ]


def test_a_check_fails_the_run_by_its_value_or_its_assertion(store):
    def asserting(answer):
        assert "5" in answer, "it should be five"

    for check, detail in ((lambda answer: "5" in answer, "did not pass"), (asserting, "it should be five")):
        with pytest.raises(tracer.RunFailed, match=detail) as raised:
            shop.agent(Provider(say("4")), check=check).run("2 + 3?")
        assert (raised.value.result.text, store.load("last").failure) == ("4", "check")


@pytest.mark.parametrize(
    ("api", "raised"), [("anthropic", anthropic.BadRequestError), ("cohere", cohere.BadRequestError)]
)
def test_a_refused_request_raises_the_sdks_error_and_is_kept_whole(api, raised, store):
    provider = Provider(shop.usual_turns()[0], error(400, "too long"))

    with pytest.raises(raised):
        shop.agent(provider, api).run(shop.QUESTION)

    run = store.load("last")
    assert (run.failure, run.steps[-1].error) == ("provider_error", "HTTP 400: too long")
    assert [json.loads(row["body"]) for row in store.sql("FROM messages ORDER BY position")] == provider.requests[-1][
        "messages"
    ]


def test_a_cancelled_run_is_stored_as_cancelled(store):
    async def main():
        started = asyncio.Event()

        async def waits() -> None:
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task(shop.agent(Provider(call("waits")), asynchronous=True, tools=[waits]).arun("Go."))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())

    assert store.load("last").failure == "cancelled"


def test_an_agent_does_not_record_its_clients_other_calls(store):
    client = Provider(lambda _: say("Hi.")).client("anthropic")
    tracer.Agent(client, model=MODELS["anthropic"]).run("One.")

    client.messages.create(model="m", max_tokens=5, messages=[{"role": "user", "content": "Private."}])

    assert len(store.select()) == 1


@pytest.mark.parametrize("api", ["anthropic", "cohere", "openai"])
def test_the_loop_pairs_calls_and_results_as_the_accepted_requests_did(api, cassettes):
    def pairing(messages):
        """Read from the raw JSON: each message's role, with the ids that it calls or answers."""
        found = []
        for message in messages:
            blocks = [block for block in message.get("content") or [] if isinstance(block, dict)]
            ids = [block["id"] for block in blocks if block.get("type") == "tool_use"]
            ids += [block["tool_use_id"] for block in blocks if block.get("type") == "tool_result"]
            ids += [made["id"] for made in message.get("tool_calls") or []]
            ids += [message["tool_call_id"]] if "tool_call_id" in message else []
            found += [(message["role"], sorted(ids))] if ids else []
        return found

    dialect, compared = DIALECTS[api], 0
    for exchanges in cassettes(api, "loop").values():
        for first, second in itertools.pairwise(exchanges):
            before, after = (dialect.history(exchange["request"]) for exchange in (first, second))
            accepted = pairing(after[len(before) :])
            ids = {id for _, listed in accepted for id in listed}
            if (
                second["status"] != 200
                or len(accepted) < 2
                or not all(id in json.dumps(first["response"]) for id in ids)
            ):
                continue
            if "tool_search" in json.dumps(after[len(before) :]):
                continue  # the client rewrote a call as the provider's own kind
            provider = Provider(Raw(first["response"]), say("Done."))
            tracer.Agent(provider.client(api), api=api, model="m").run(before)
            assert sorted(pairing(dialect.history(provider.requests[1])[len(before) :])) == sorted(accepted)
            compared += 1
    assert compared >= {"anthropic": 125, "cohere": 14, "openai": 70}[api]
